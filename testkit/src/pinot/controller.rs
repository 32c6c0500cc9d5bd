//! A controller, which knows the brokers of each tenant.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use futures::future::{BoxFuture, ready};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::broker::Broker;
use super::endpoint::Endpoint;
use super::front::Resources;
use super::log::{Outcome, Request};
use super::reply::{self, Reply};
use super::server;

/// A simulated Pinot controller. A broker is online, at its present address, while it runs.
pub struct Controller {
    // Stops before the brokers are let go, so that no request is left to drop one.
    endpoint: Endpoint,
    tenants: Arc<Tenants>,
}

const UNTAGGED: &str = "broker_untagged";

#[derive(Default)]
struct Tenants(Mutex<BTreeMap<String, Vec<Broker>>>);

impl Deref for Controller {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Controller {
    /// The path and query that list the online brokers of all tenants.
    pub const BROKERS: &str = "/v2/brokers/tenants?state=ONLINE";

    /// A controller with these brokers in `DefaultTenant`, on port 9000 of an address of its own.
    pub fn of<'a>(brokers: impl IntoIterator<Item = &'a Broker>) -> Self {
        let tenants = Arc::new(Tenants::default());
        let brokers = brokers.into_iter().cloned().collect();
        tenants.0.lock().insert("DefaultTenant".into(), brokers);
        Self {
            endpoint: Endpoint::start(server::bind_anew(9000), tenants.clone()),
            tenants,
        }
    }

    /// Adds a broker to a tenant. It may be in others too.
    pub fn tag(&self, tenant: &str, broker: &Broker) {
        let mut tenants = self.tenants.0.lock();
        let brokers = tenants.entry(tenant.into()).or_default();
        brokers.push(broker.clone());
    }

    /// Adds a broker that is in no tenant.
    pub fn join_untagged(&self, broker: &Broker) {
        self.tag(UNTAGGED, broker);
    }

    /// The URL that lists its brokers, for a redirect to name.
    pub fn brokers_url(&self) -> String {
        format!("{}{}", self.url(), Self::BROKERS)
    }
}

impl Tenants {
    fn find(&self, target: &str) -> Option<Value> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let state = query
            .split('&')
            .find_map(|pair| pair.strip_prefix("state="));
        let describe = |brokers: &Vec<Broker>| -> Value {
            let wanted = |broker: &&Broker| match state {
                Some("ONLINE") => broker.is_running(),
                Some("OFFLINE") => !broker.is_running(),
                _ => true,
            };
            brokers.iter().filter(wanted).map(instance).collect()
        };
        let mut tenants = self.0.lock().clone();
        if path == "/liveinstances" {
            let live = tenants
                .values()
                .flatten()
                .filter(|broker| broker.is_running());
            let mut names: BTreeSet<_> = live.map(Broker::instance_name).collect();
            names.insert("Controller_localhost_9000".into());
            return Some(json!({"instances": names}));
        }
        tenants.remove(UNTAGGED);
        match path.strip_prefix("/v2/brokers/tenants")? {
            "" | "/" => Some(tenants.iter().map(|(t, b)| (t, describe(b))).collect()),
            tenant => tenants.get(tenant.strip_prefix('/')?).map(describe),
        }
    }
}

fn instance(broker: &Broker) -> Value {
    json!({
        "instanceName": broker.instance_name(),
        "host": broker.ip(),
        "port": broker.port(),
        "grpcPort": -1,
    })
}

impl Resources for Tenants {
    fn answer<'a>(&'a self, _: &'a Request, path: &'a str) -> BoxFuture<'a, (Outcome, Reply)> {
        Box::pin(ready(match self.find(path) {
            Some(brokers) => (Outcome::Listed, reply::text(200, brokers.to_string())),
            None => (Outcome::Other, not_found(path)),
        }))
    }
}

fn not_found(target: &str) -> Reply {
    let path = target.split('?').next().unwrap_or_default();
    let Some(tenant) = path.strip_prefix("/v2/brokers/tenants/") else {
        return reply::error(404);
    };
    let body = json!({"code": 404, "error": format!("Tenant '{tenant}' not found.")});
    reply::text(404, body.to_string())
}
