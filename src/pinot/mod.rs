//! Pinot over HTTP: the clients, and the one classifier of failures.
//!
//! The clients sit directly on hyper's connections, not on a pooled client. A delete has to be
//! checked *after* connecting, a pod is dialled by IP under another name, addresses are vetted
//! after DNS, and a connection that the broker dropped is evidence of a restart.

mod access;
mod broker;
mod classify;
mod connection;
mod controller;
mod handshake;
mod hosts;
mod list;
mod lookup;
mod network;
mod sidecar;
mod sink;
mod tls;
mod tls_advice;
mod tls_errors;
mod tls_pin;
mod tunnel;

pub use access::{Access, Authorization, Endpoint};
pub use broker::{BrokerClient, Deletion, Fence, Probe};
pub use classify::{Class, Failure};
pub use controller::{Controllers, Instance};
pub use hosts::{AllowedHosts, HostPattern};
pub use list::ListParser;
pub use lookup::Lookup;
pub use network::{BrokerApi, Http, Network};
pub use sink::Sink;
pub use tls::Tls;
pub use tunnel::{Destination, Stream, Tunnel};

pub use crate::{
    api::clean,
    retention::{Entry, ResponseId},
};
