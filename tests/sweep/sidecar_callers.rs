//! The real sidecar, and callers that misbehave.

use std::io::{Read, Write};
use std::net::TcpStream;

use testkit::http::Client;
use testkit::pinot::{Broker, Login, Response};
use testkit::sidecar::{Sidecar, TOKEN};

/// Asks for a sample, and reads no more than the status line.
fn slow_caller(sidecar: &Sidecar) -> TcpStream {
    let mut socket = TcpStream::connect(sidecar.address()).unwrap();
    let request = "GET /v1/responses?limit=16384 HTTP/1.1\r\nConnection: close";
    write!(socket, "{request}\r\nAuthorization: Bearer {TOKEN}\r\n\r\n").unwrap();
    let mut status = [0; 12];
    socket.read_exact(&mut status).unwrap();
    assert_eq!(String::from_utf8_lossy(&status), "HTTP/1.1 200");
    socket
}

#[tokio::test]
async fn callers_that_never_read_their_sample_are_cut_off_and_a_look_is_answered() {
    // Long names make a sample that no socket's buffers can hold.
    let broker = Broker::start();
    broker.add(2000, Response::live().tables(&[&"t".repeat(15_000)]));
    let sidecar = Sidecar::beside(&broker).await;
    let mut callers = Vec::from_iter((0..4).map(|_| slow_caller(&sidecar)));

    let mut operator = Client::of(sidecar.address()).with(Some(Login::bearer(TOKEN)));
    let look = operator.get("/v1/responses?limit=16").await;

    assert_eq!(look.status, 200, "{}", look.body);
    let mut rest = Vec::new();
    let _ = callers[0].read_to_end(&mut rest);
    assert!(!String::from_utf8_lossy(&rest).contains(r#"{"end":"#));
}
