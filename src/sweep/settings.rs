//! What a sweep is given: its brokers, its rules and its limits.

use std::time::Duration;

use crate::{
    pinot::{Endpoint, Failure},
    retention::Rules,
};

/// "Where are the brokers now?"
pub trait Discover: Sync {
    fn brokers(&self) -> impl Future<Output = Result<Vec<Broker>, Failure>> + Send;

    /// What a run should mention of brokers that the source leaves out.
    fn notes(&self) -> impl Future<Output = Vec<String>> + Send {
        async { Vec::new() }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Broker {
    pub name: String,
    /// A broker that cannot be addressed fails alone.
    pub endpoint: Result<Endpoint, Failure>,
    /// The values of `brokerHost` that prove a response to be this broker's. Empty unless its
    /// address can pass to another.
    pub own_hosts: Vec<String>,
    /// Whether the address is known to be still this broker's.
    pub confirmed: bool,
    /// Under a guard: the room that its store has, or why that is unknown.
    pub capacity: Option<Result<u64, String>>,
    /// Why that capacity may be too large, and what to write instead.
    pub capacity_doubt: Option<String>,
    /// Whether its store is known to be on a claim, which no kubelet wants a part of kept free.
    pub on_claim: bool,
    /// The room that its pod gives its store, if that is known, with or without a guard.
    pub pod_limit: Option<u64>,
}

impl Broker {
    pub fn owns(&self, broker_host: Option<&str>) -> bool {
        self.confirmed
            || self
                .own_hosts
                .iter()
                .any(|own| Some(own.as_str()) == broker_host)
    }

    pub fn known_capacity(&self) -> Option<u64> {
        self.capacity.clone()?.ok()
    }

    /// The broker as it is when it cannot be looked up again.
    pub fn unconfirmed(&self) -> Self {
        Self {
            confirmed: self.own_hosts.is_empty(),
            ..self.clone()
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub rules: Rules,
    pub dry_run: bool,
    /// Only the brokers of these names.
    pub only: Option<Vec<String>>,
    /// Whether a name in `only` that no broker has is passed over.
    pub retry: bool,
    pub shared_store: bool,
    pub log_expired: bool,
    pub concurrency: usize,
    pub brokers_at_once: usize,
    pub deletes_per_second: Option<u64>,
    pub list_timeout: Duration,
    pub retry_for: Duration,
}
