//! A broker as discovery finds it, and whose response an entry is.

use url::Host;

use crate::{
    pinot::{Endpoint, Entry, Failure},
    retention::{Limit, Owner, Volume},
};

/// "Where are the brokers now?"
pub trait Discover: Sync {
    fn brokers(&self) -> impl Future<Output = Result<Members, Failure>> + Send;

    /// What a run should mention of brokers that the source leaves out.
    fn notes(&self) -> impl Future<Output = Vec<String>> + Send {
        async { Vec::new() }
    }
}

/// The brokers of a source that are running.
pub struct Members {
    pub brokers: Vec<Member>,
    pub waiting: Vec<Waiting>,
    /// Why there is none, or what keeps another from starting.
    pub missing: Option<String>,
}

impl From<Vec<Member>> for Members {
    fn from(brokers: Vec<Member>) -> Self {
        Self {
            brokers,
            waiting: Vec::new(),
            missing: None,
        }
    }
}

/// A broker's pod that is not running yet.
#[derive(Debug, Clone, PartialEq)]
pub struct Waiting {
    pub name: String,
    pub transition: Transition,
}

/// The state of a pod that is not Ready, or is being deleted.
#[derive(Debug, Clone, PartialEq)]
pub struct Transition {
    /// Its deletion, or else the last change of its Ready condition, or else its creation.
    pub since_ms: i64,
    pub is_stopping: bool,
    /// What keeps it from starting, if it says. This continues a sentence that begins with its name.
    pub obstacle: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Member {
    pub name: String,
    /// A broker that cannot be addressed fails alone.
    pub endpoint: Result<Endpoint, Failure>,
    /// The values of `brokerHost` that prove a response to be this broker's. Empty unless its
    /// address can pass to another.
    pub own_hosts: Vec<String>,
    /// Whether the address is known to be still this broker's.
    pub confirmed: bool,
    pub transition: Option<Transition>,
    /// Under a guard: the room that its store has, or why that is unknown.
    pub capacity: Option<Result<u64, String>>,
    /// Why that capacity may be too large, and what to write instead.
    pub capacity_doubt: Option<String>,
    pub volume: Volume,
    /// Whether its store is on a volume that belongs to its pod. Every response there is then its
    /// own, under whatever name it was written.
    pub owns_volume: bool,
    /// The room that its pod gives its store, if that is known, with or without a guard.
    pub pod_limit: Option<u64>,
}

impl Member {
    pub fn new(name: String, endpoint: Result<Endpoint, Failure>) -> Self {
        Self {
            name,
            endpoint,
            own_hosts: Vec::new(),
            confirmed: true,
            transition: None,
            capacity: None,
            capacity_doubt: None,
            volume: Volume::Unknown,
            owns_volume: false,
            pod_limit: None,
        }
    }

    pub fn limit(&self) -> Limit {
        Limit {
            capacity: self.capacity.clone().and_then(Result::ok),
            volume: self.volume,
        }
    }

    /// The broker as it is when it cannot be looked up again.
    pub fn unconfirmed(&self) -> Self {
        Self {
            confirmed: self.own_hosts.is_empty(),
            ..self.clone()
        }
    }

    /// For a response that is this broker's, if the address is.
    pub fn owner_by_address(&self, entry: &Entry) -> Owner {
        let host = entry.broker_host.as_ref();
        match self.confirmed || host.is_some_and(|host| self.own_hosts.contains(host)) {
            true => Owner::Own,
            false => Owner::Unconfirmed,
        }
    }

    /// Whether this is its pod's name, its address or its host.
    fn has_host(&self, host: &str) -> bool {
        let is_dialled = |endpoint: &Endpoint| match (host.parse(), endpoint.url.host()) {
            (Ok(address), Some(Host::Ipv6(own))) if std::net::IpAddr::V6(own) == address => true,
            (Ok(address), _) if endpoint.address == Some(address) => true,
            _ => (endpoint.url.host_str()).is_some_and(|own| own.eq_ignore_ascii_case(host)),
        };
        self.name == host
            || self.own_hosts.iter().any(|own| own == host)
            || self.endpoint.as_ref().is_ok_and(is_dialled)
    }
}

/// The one of `brokers` that an entry names as its writer. The port decides if they share a host.
pub(super) fn writer_among<'a>(brokers: &'a [Member], entry: &Entry) -> Option<&'a Member> {
    let host = entry.broker_host.as_deref()?;
    let on_host = || brokers.iter().filter(|broker| broker.has_host(host));
    let has_port = |broker: &&Member| {
        let port = broker
            .endpoint
            .as_ref()
            .map(|it| it.url.port_or_known_default());
        port == Ok(entry.broker_port)
    };
    match on_host().count() {
        1 => on_host().next(),
        _ => on_host().find(has_port),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_of_the_one_broker_with_its_host_and_else_of_the_one_with_its_port_too() {
        let brokers = ["http://a:1", "http://b:1", "http://b:2"].map(|url| {
            let endpoint = Endpoint {
                url: url.parse().unwrap(),
                address: None,
            };
            Member::new(url.into(), Ok(endpoint))
        });
        for (host, port, writer) in [
            ("A", 9, Some("http://a:1")),
            ("b", 2, Some("http://b:2")),
            ("b", 3, None),
            ("c", 1, None),
        ] {
            let entry = Entry {
                broker_host: Some(host.into()),
                broker_port: Some(port),
                ..Entry::default()
            };
            let found = writer_among(&brokers, &entry);
            assert_eq!(found.map(|broker| broker.name.as_str()), writer);
        }
    }
}
