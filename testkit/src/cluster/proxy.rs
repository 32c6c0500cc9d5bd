//! A TCP proxy, to put a bad network between one client and the API server.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::{JoinHandle, JoinSet};

use super::runtime::RUNTIME;

/// The state of the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// All is well.
    Up,
    /// Connections are closed, and new ones too.
    Cut,
    /// Nothing moves. What was sent meanwhile arrives late, once the link is up.
    Hung,
    /// Requests on open connections arrive, but their replies never do.
    LosingReplies,
}

/// Listens on loopback until it is dropped.
pub struct Proxy {
    address: SocketAddr,
    link: watch::Sender<Link>,
    stranded: Arc<Notify>,
    task: JoinHandle<()>,
}

impl Proxy {
    /// A proxy to `server`, with the link up.
    pub fn to(server: SocketAddr) -> Self {
        Self::at(Ipv4Addr::LOCALHOST, server)
    }

    pub(crate) fn at(ip: Ipv4Addr, server: SocketAddr) -> Self {
        let _runtime = RUNTIME.enter();
        let listener = std::net::TcpListener::bind((ip, 0)).expect("a free port");
        listener.set_nonblocking(true).expect("a socket");
        let listener = TcpListener::from_std(listener).expect("a socket");
        let address = listener.local_addr().expect("a bound socket");
        let (link, state) = watch::channel(Link::Up);
        let stranded = Arc::new(Notify::new());
        let strand = stranded.clone();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(relay(client, server, state.clone(), strand.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Self {
            address,
            link,
            stranded,
            task,
        }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Changes the network, for open connections and new ones.
    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }

    /// Open connections go silent for good, as when a NAT forgets them. New ones work.
    pub fn strand(&self) {
        self.stranded.notify_waiters();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(
    client: TcpStream,
    server: SocketAddr,
    link: watch::Receiver<Link>,
    stranded: Arc<Notify>,
) -> io::Result<()> {
    let stranded = stranded.notified();
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut requests, mut to_client) = client.into_split();
    let (mut replies, mut to_server) = server.into_split();
    let mut cut = link.clone();
    tokio::select! {
        biased;
        _ = cut.wait_for(|&link| link == Link::Cut) => return Ok(()),
        () = stranded => {}
        ended = forward(&mut requests, &mut to_server, link.clone(), false) => return ended,
        ended = forward(&mut replies, &mut to_client, link, true) => return ended,
    }
    tokio::io::copy(&mut requests, &mut tokio::io::sink())
        .await
        .map(drop)
}

async fn forward(
    from: &mut OwnedReadHalf,
    to: &mut OwnedWriteHalf,
    mut link: watch::Receiver<Link>,
    carries_replies: bool,
) -> io::Result<()> {
    let mut buffer = vec![0; 16 * 1024];
    loop {
        let length = from.read(&mut buffer).await?;
        let moving = link.wait_for(|&link| link != Link::Hung).await;
        let state = moving.map(|link| *link).map_err(io::Error::other)?;
        if carries_replies && state == Link::LosingReplies {
            // TLS cannot go on past a gap, so the connection ends when the network heals.
            let _ = link.wait_for(|&link| link != Link::LosingReplies).await;
            return Ok(());
        }
        if length == 0 {
            return Ok(());
        }
        to.write_all(&buffer[..length]).await?;
    }
}
