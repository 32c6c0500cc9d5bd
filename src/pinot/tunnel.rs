//! A way to servers that this machine's network may not reach.

use std::{fmt::Debug, net::IpAddr};

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};

use super::Failure;

/// Is asked before each connection.
pub trait Tunnel: Debug + Send + Sync {
    /// `None` for a server that is to be dialled.
    fn route<'a>(&'a self, to: Destination<'a>) -> BoxFuture<'a, Result<Option<Stream>, Failure>>;
}

#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub host: &'a str,
    /// Known only for a pod that discovery found.
    pub address: Option<IpAddr>,
    pub port: u16,
    /// Any controller is as good as another. A broker is not.
    pub is_broker: bool,
}

pub type Stream = Box<dyn Duplex>;

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}
