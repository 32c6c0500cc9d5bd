//! A real broker keeps no log of requests. This relay does, and changes no byte.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::cluster::unused_ip;

/// A request without a body, and what came of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exchange {
    /// Its method and path, such as `GET /responseStore`.
    pub request: String,
    /// The status of its reply, if it has had one.
    pub status: Option<u16>,
}

type Log = Arc<Mutex<Vec<Exchange>>>;

/// Another address for a server. It closes when dropped.
pub struct Tap {
    address: SocketAddr,
    log: Log,
    _listener: JoinSet<()>,
}

impl Tap {
    /// A relay to `server`, on the same port of a new address.
    pub async fn before(server: SocketAddr) -> Self {
        let address = SocketAddr::from((unused_ip(), server.port()));
        let socket = TcpListener::bind(address).await.expect("a free address");
        let (log, mut listener) = (Log::default(), JoinSet::new());
        let shared = log.clone();
        listener.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = socket.accept().await {
                connections.spawn(relay(client, server, shared.clone()));
            }
        });
        Self {
            address,
            log,
            _listener: listener,
        }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The status of each listing so far, or 0 for one that has had no reply.
    pub fn lists(&self) -> Vec<u16> {
        let log = self.log.lock();
        let lists = log.iter().filter(|e| e.request == "GET /responseStore");
        lists.map(|list| list.status.unwrap_or(0)).collect()
    }

    /// Every DELETE so far.
    pub fn deletes(&self) -> Vec<Exchange> {
        let log = self.log.lock();
        let deletes = log.iter().filter(|e| e.request.starts_with("DELETE "));
        deletes.cloned().collect()
    }
}

/// A client waits for each reply, so requests and replies begin where the direction changes.
async fn relay(mut client: TcpStream, server: SocketAddr, log: Log) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut up, mut down) = (vec![0; 1 << 12], vec![0; 1 << 16]);
    let mut unanswered = None;
    loop {
        tokio::select! {
            read = client.read(&mut up) => {
                let bytes = some(&up[..read?])?;
                unanswered.get_or_insert_with(|| {
                    let request = words(bytes)[..2].join(" ");
                    let mut log = log.lock();
                    log.push(Exchange { request, status: None });
                    log.len() - 1
                });
                server.write_all(bytes).await?;
            }
            read = server.read(&mut down) => {
                let bytes = some(&down[..read?])?;
                if let Some(line) = unanswered.take() {
                    log.lock()[line].status = words(bytes)[1].parse().ok();
                }
                client.write_all(bytes).await?;
            }
        }
    }
}

fn some(bytes: &[u8]) -> io::Result<&[u8]> {
    match bytes {
        [] => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(bytes),
    }
}

fn words(head: &[u8]) -> Vec<String> {
    let words = head.split(|&byte| byte == b' ').take(2);
    words
        .map(|word| String::from_utf8_lossy(word).into())
        .collect()
}
