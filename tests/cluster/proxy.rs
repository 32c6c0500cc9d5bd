//! Reaching the API server from a machine that has `HTTPS_PROXY` set.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use serde_json::{Value, json};
use testkit::cluster::{Namespace, Operator};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

/// The URL of a proxy that tunnels to `server`, whatever it is asked for.
async fn proxy_to(server: SocketAddr) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let tunnel = async move |client| {
        let (mut client, mut head) = (BufReader::new(client), String::new());
        while client.read_line(&mut head).await? > "\r\n".len() {}
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(async move { tunnel(client).await });
        }
    });
    url
}

#[tokio::test]
async fn the_api_server_is_reached_through_the_proxy_unless_it_is_on_loopback() {
    let ns = Namespace::new().await;
    let server = ns.control_plane().address();
    let mut far: Value = serde_json::from_slice(&fs::read(ns.kubeconfig()).unwrap()).unwrap();
    let cluster = &mut far["clusters"][0]["cluster"];
    (cluster["server"], cluster["tls-server-name"]) =
        (json!("https://api.invalid"), json!(server.ip()));
    let far = Namespace::file(&far.to_string());
    let closed = TcpListener::bind("127.0.0.1:0").await.unwrap().local_addr();

    for (kubeconfig, proxy) in [
        (Path::new(&far), proxy_to(server).await),
        (ns.kubeconfig(), format!("http://{}", closed.unwrap())),
    ] {
        let env = [
            ("HTTPS_PROXY", proxy.as_str()),
            ("NO_PROXY", ".svc,10.0.0.0/8"),
        ];
        let watch = format!("--watch-namespaces={}", ns.name());
        let operator = Operator::start(kubeconfig, &[&watch], &env);
        operator.until_logged("started").await;
    }
}
