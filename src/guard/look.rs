//! One look at a store: whom it asks, and how long it waits.
//!
//! A look lists the store's brokers side by side. On a shared store it does not wait for one that
//! takes much longer than it usually does, and has the others' sidecars show what that one holds.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{broker::BrokerGuard, events::ListOrder, policy::Policy};
use crate::{protocol::Query, retention::Listing};

const LEAST_PATIENCE: Duration = Duration::from_secs(1);
/// About how many responses a sidecar names, beside those that are watched for.
const LIMIT: usize = 1024;

pub type Brokers = BTreeMap<String, BrokerGuard>;

pub struct Look {
    pub number: u64,
    pub since: Instant,
    /// The brokers whose listings it needs, and does not have yet.
    awaited: BTreeSet<String>,
    /// The brokers whose responses the others' sidecars show.
    pub covered: Arc<[String]>,
    pub listings: BTreeMap<String, Listing>,
    watched: Arc<HashMap<u64, bool>>,
    writes_since_ms: Option<i64>,
}

impl Look {
    pub fn begin(
        now: Instant,
        brokers: &mut Brokers,
        watched: HashMap<u64, bool>,
        writes_since_ms: Option<i64>,
        policy: &mut Policy,
    ) -> Self {
        let mut look = Self {
            number: policy.new_number(),
            since: now,
            awaited: BTreeSet::new(),
            covered: covered(now, brokers).into(),
            listings: BTreeMap::new(),
            watched: watched.into(),
            writes_since_ms,
        };
        for broker in brokers.values_mut().filter(|it| it.is_ready(now)) {
            look.ask(now, broker, policy);
        }
        look
    }

    fn ask(&mut self, now: Instant, broker: &mut BrokerGuard, policy: &mut Policy) {
        let found = broker.broker.clone();
        // A broker that is covered is asked too, so that it can show itself to be well again.
        if !self.covered.contains(&found.name) {
            self.awaited.insert(found.name.clone());
        }
        let query = Query {
            limit: Some(LIMIT + self.watched.len()),
            since_ms: self.writes_since_ms,
            ..Query::default()
        };
        let order = ListOrder {
            broker: found,
            query: broker.uses_sidecar().then_some(query),
            covered: self.covered.clone(),
            watched: self.watched.clone(),
        };
        broker.list(now, order, policy);
    }

    /// A broker's listing has come. One that this look did not ask for is of no use to it.
    pub fn add(&mut self, name: &str, listing: Listing) {
        if self.awaited.remove(name) {
            self.listings.insert(name.into(), listing);
        }
    }

    pub fn stop_waiting_for(&mut self, name: &str) {
        self.awaited.remove(name);
    }

    /// Stops waiting for brokers whose listings have failed. One that has only changed its source
    /// is asked again.
    pub fn follow_up(&mut self, now: Instant, brokers: &mut Brokers, policy: &mut Policy) {
        let is_pending = |name: &String| {
            brokers
                .get(name)
                .is_some_and(|it| it.listing_deadline().is_some())
        };
        for name in Vec::from_iter(self.awaited.extract_if(.., |name| !is_pending(name))) {
            let has_changed = |it: &&mut BrokerGuard| it.is_ready(now) && it.has_changed_source();
            if let Some(broker) = brokers.get_mut(&name).filter(has_changed) {
                self.ask(now, broker, policy);
            }
        }
    }

    /// When it ends, unless all that it awaits comes sooner.
    pub fn deadline(&self, brokers: &Brokers) -> Instant {
        let awaited = || self.awaited.iter().filter_map(|name| brokers.get(name));
        let Some(last_chance) = awaited().filter_map(BrokerGuard::listing_deadline).max() else {
            return self.since;
        };
        // With nothing in hand and nobody else to ask, ending sooner would gain nothing.
        if self.awaited.len() == brokers.len() {
            return last_chance;
        }
        let arrived = self.listings.values().map(|it| it.origin().took);
        let usual = awaited().map(BrokerGuard::usual_time).chain(arrived).max();
        last_chance.min(self.since + LEAST_PATIENCE.max(3 * usual.unwrap_or_default()))
    }
}

/// The brokers of a shared store that a look should not depend on, if a sidecar can stand in.
fn covered(now: Instant, brokers: &Brokers) -> Vec<String> {
    let can_stand_in =
        |it: &BrokerGuard| it.is_ready(now) && it.uses_sidecar() && it.broker.confirmed;
    let has_healthy = brokers
        .values()
        .any(|it| can_stand_in(it) && !it.is_troubled(now));
    if !brokers.values().any(can_stand_in) {
        return Vec::new();
    }
    let is_covered = |it: &&BrokerGuard| {
        !it.is_ready(now) || it.is_troubled(now) && (has_healthy || !can_stand_in(it))
    };
    brokers
        .values()
        .filter(is_covered)
        .map(|it| it.broker.name.clone())
        .collect()
}
