//! All that the engine asks of a broker and its sidecar. The simulation has no sockets behind it.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;

use super::{
    Access, BrokerClient, Deletion, Endpoint, Failure, Fence, Probe, ResponseId, Sink,
    sidecar::SidecarClient,
};
use crate::{api::SidecarSpec, protocol::Query};

/// The way to a policy's brokers, with one set of credentials.
pub trait Network: Send + Sync {
    fn api(&self, endpoint: &Endpoint) -> Arc<dyn BrokerApi>;

    /// The operator's own clock.
    fn now_ms(&self) -> i64;

    /// A fingerprint of the credentials, which is only ever compared.
    fn credentials(&self) -> u64;
}

/// One broker, at one address.
pub trait BrokerApi: Send + Sync {
    fn start_time(&self) -> BoxFuture<'_, Probe>;

    fn uptime(&self) -> BoxFuture<'_, Option<Duration>>;

    /// Streams Pinot's list to `sink`. The entries are all of them only if this succeeds.
    fn list<'a>(&'a self, sink: &'a mut dyn Sink) -> BoxFuture<'a, Result<(), Failure>>;

    /// The same from the sidecar. With a limit, most responses beyond it come in batches.
    fn list_sidecar<'a>(
        &'a self,
        query: Query,
        sink: &'a mut dyn Sink,
    ) -> BoxFuture<'a, Result<(), Failure>>;

    /// Whether Pinot has this response. That costs it one file, whatever the size of its store.
    fn has<'a>(
        &'a self,
        id: &'a ResponseId,
        submitted_ms: i64,
    ) -> BoxFuture<'a, Result<bool, Failure>>;

    fn delete<'a>(&'a self, id: &'a ResponseId, fence: &'a dyn Fence) -> BoxFuture<'a, Deletion>;

    /// How many connections to the broker it has found broken.
    fn breaks(&self) -> u64;

    /// Closes the idle connections.
    fn hang_up(&self);
}

/// Real brokers and sidecars.
pub struct Http {
    pub brokers: Arc<Access>,
    pub sidecars: Option<(SidecarSpec, Arc<Access>)>,
    pub credentials: u64,
}

struct Clients {
    broker: BrokerClient,
    sidecar: Option<SidecarClient>,
}

impl Network for Http {
    fn api(&self, endpoint: &Endpoint) -> Arc<dyn BrokerApi> {
        Arc::new(Clients {
            broker: BrokerClient::new(endpoint.clone(), self.brokers.clone()),
            sidecar: (self.sidecars.as_ref())
                .map(|(spec, access)| SidecarClient::beside(endpoint, spec, access.clone())),
        })
    }

    fn now_ms(&self) -> i64 {
        Timestamp::now().as_millisecond()
    }

    fn credentials(&self) -> u64 {
        self.credentials
    }
}

impl BrokerApi for Clients {
    fn start_time(&self) -> BoxFuture<'_, Probe> {
        self.broker.start_time().boxed()
    }

    fn uptime(&self) -> BoxFuture<'_, Option<Duration>> {
        self.broker.uptime().boxed()
    }

    fn list<'a>(&'a self, sink: &'a mut dyn Sink) -> BoxFuture<'a, Result<(), Failure>> {
        self.broker.list(sink).boxed()
    }

    fn list_sidecar<'a>(
        &'a self,
        query: Query,
        sink: &'a mut dyn Sink,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        async move {
            let absent = || Failure::new(super::Class::Fatal, "the policy has no sidecar");
            let sidecar = self.sidecar.as_ref().ok_or_else(absent)?;
            sidecar.list(query, sink).await
        }
        .boxed()
    }

    fn has<'a>(
        &'a self,
        id: &'a ResponseId,
        submitted_ms: i64,
    ) -> BoxFuture<'a, Result<bool, Failure>> {
        self.broker.has(id, submitted_ms).boxed()
    }

    fn delete<'a>(&'a self, id: &'a ResponseId, fence: &'a dyn Fence) -> BoxFuture<'a, Deletion> {
        self.broker.delete(id, fence).boxed()
    }

    fn breaks(&self) -> u64 {
        self.broker.breaks()
    }

    fn hang_up(&self) {
        self.broker.hang_up();
        self.sidecar.iter().for_each(SidecarClient::hang_up);
    }
}
