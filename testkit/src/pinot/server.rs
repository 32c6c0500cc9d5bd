//! Listening on loopback, with or without TLS.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, copy, sink};
use tokio::net::{TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::front::Front;
use super::quiet::WithoutAlerts;
use super::reply;

// Grizzly, Pinot's HTTP server, ends a connection after so many requests, after so long without
// one, and after these statuses.
const REQUESTS_PER_CONNECTION: u32 = 257;
const IDLE: Duration = Duration::from_secs(30);
const CLOSING_STATUSES: [u16; 4] = [400, 408, 500, 503];

pub(super) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .thread_name("pinot")
        .enable_all()
        .build()
        .expect("a runtime for the simulator")
});

/// An address in 127.192.0.0/10 that this process has not used. The start is random, so that
/// processes running side by side do not take the address of each other's stopped servers.
fn unused_ip() -> Ipv4Addr {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..)));
    loop {
        let [_, b, c, d] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
        if d != 0 && d != 255 {
            return Ipv4Addr::new(127, b | 0b1100_0000, c, d);
        }
    }
}

/// A socket bound to `address`.
pub(super) fn bind(address: SocketAddr) -> std::io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket)
}

/// A socket bound to `port` of a new address.
pub(super) fn bind_anew(port: u16) -> TcpSocket {
    (0..100)
        .find_map(|_| bind((unused_ip(), port).into()).ok())
        .unwrap_or_else(|| panic!("port {port} is taken on every loopback address"))
}

/// A running server. Once it is dropped, its port and all its connections are closed.
pub(super) struct Server {
    stop: Option<oneshot::Sender<()>>,
    stopped: mpsc::Receiver<()>,
}

impl Server {
    pub(super) fn start(socket: TcpSocket, front: Arc<Front>) -> Self {
        let _runtime = RUNTIME.enter();
        let listener = socket.listen(4096).expect("a listening socket");
        let (stop, mut stopping) = oneshot::channel();
        let (done, stopped) = mpsc::channel();
        RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    _ = &mut stopping => break,
                    Some(_) = connections.join_next() => {}
                    accepted = listener.accept() => if let Ok((stream, _)) = accepted {
                        connections.spawn(connect(stream, front.clone()));
                    }
                }
            }
            drop(listener);
            connections.shutdown().await;
            // The front may hold brokers, whose own servers cannot be stopped from this thread.
            drop(front);
            drop(done);
        });
        Self {
            stop: Some(stop),
            stopped,
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.stop.take());
        let _ = self.stopped.recv();
    }
}

async fn connect(mut stream: TcpStream, front: Arc<Front>) {
    let Some(connection) = front.admit() else {
        return;
    };
    let _ = stream.set_nodelay(true);
    let quiet = front.is_quiet_about_tls();
    match front.acceptor() {
        None if quiet && begins_with_hello(&stream).await => {
            let _ = copy(&mut stream, &mut sink()).await;
        }
        None => serve(stream, front, connection).await,
        Some(tls) if quiet => accept(tls, WithoutAlerts(stream), front, connection).await,
        Some(tls) => accept(tls, stream, front, connection).await,
    }
}

async fn begins_with_hello(stream: &TcpStream) -> bool {
    const HANDSHAKE: u8 = 22;
    let mut first = [0];
    stream.peek(&mut first).await.is_ok() && first == [HANDSHAKE]
}

async fn accept(
    tls: tokio_rustls::TlsAcceptor,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    front: Arc<Front>,
    connection: usize,
) {
    match tls.accept(stream).into_fallible().await {
        Ok(stream) => serve(stream, front, connection).await,
        // Closing with unread bytes would reset the connection, and might lose the TLS alert.
        Err((_, mut stream)) => {
            let _ = stream.shutdown().await;
            let _ = copy(&mut stream, &mut sink()).await;
        }
    }
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, front: Arc<Front>, connection: usize) {
    let requests = AtomicU32::new(0);
    let service = service_fn(|request: http::Request<_>| {
        let (head, _) = request.into_parts();
        let last = requests.fetch_add(1, Ordering::Relaxed) + 1 == REQUESTS_PER_CONNECTION;
        let front = front.clone();
        async move {
            let mut reply = front.answer(&head, connection).await?;
            if last || CLOSING_STATUSES.contains(&reply.status().as_u16()) {
                let close = http::HeaderValue::from_static("close");
                reply.headers_mut().insert(http::header::CONNECTION, close);
            }
            std::io::Result::Ok(reply::framed(reply))
        }
    });
    // A broken connection is the client's business, and often the point of the test.
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE)
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
