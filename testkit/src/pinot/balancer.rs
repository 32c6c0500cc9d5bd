//! A load balancer: the wrong way to reach brokers, since a response lives on only one.

use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::BoxFuture;

use super::broker::Broker;
use super::endpoint::Endpoint;
use super::front::Resources;
use super::log::{Outcome, Request};
use super::reply::Reply;
use super::routes::{PORT, Routes};
use super::server;

/// One address that hands each request to the next of its brokers. The requests are in its own
/// log, not in theirs.
pub struct LoadBalancer(Endpoint);

struct RoundRobin {
    brokers: Vec<Arc<Routes>>,
    turn: AtomicUsize,
}

impl Deref for LoadBalancer {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.0
    }
}

impl LoadBalancer {
    /// A load balancer before these brokers.
    pub fn before<'a>(brokers: impl IntoIterator<Item = &'a Broker>) -> Self {
        let round_robin = RoundRobin {
            brokers: brokers.into_iter().map(|b| b.routes.clone()).collect(),
            turn: AtomicUsize::new(0),
        };
        let socket = server::bind_anew(PORT);
        Self(Endpoint::start(socket, Arc::new(round_robin)))
    }
}

impl Resources for RoundRobin {
    fn answer<'a>(
        &'a self,
        request: &'a Request,
        path: &'a str,
    ) -> BoxFuture<'a, (Outcome, Reply)> {
        // Questions about the time take no turn, so that the first broker gets the first list.
        let turn = self
            .turn
            .fetch_add(usize::from(!request.is_about_time()), Ordering::Relaxed);
        self.brokers[turn % self.brokers.len()].answer(request, path)
    }
}
