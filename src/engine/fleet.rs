//! What the leader knows of one policy's brokers, from one run or look to the next.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Broker, Key, LastListing, Member, Membership, Settings};
use crate::{
    api::{Refusal, show_bytes},
    pinot::{Class, Failure},
    retention::Usage,
};

const MAX_DEPARTURES: usize = 50;

#[derive(Debug)]
pub struct Fleet {
    /// Names the store, if the brokers share one.
    pub(super) shared_key: Key,
    /// Only the operator knows of other policies.
    pub membership: Mutex<Option<Membership>>,
    brokers: Mutex<BTreeMap<String, Enrolled>>,
    departures: Mutex<Vec<String>>,
    /// What an earlier leader has met, until the brokers have been found.
    inherited: Mutex<Vec<Refusal>>,
    /// What the policy's guard has learned. `None` without one.
    pub surge: Mutex<Option<u64>>,
    /// How often the guard has found a store full.
    pub overruns: AtomicU64,
}

#[derive(Debug)]
struct Enrolled {
    broker: Arc<Broker>,
    absent_since: Option<Instant>,
}

impl Default for Fleet {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            shared_key: Key::Shared(NEXT.fetch_add(1, Relaxed)),
            membership: Mutex::default(),
            brokers: Mutex::default(),
            departures: Mutex::default(),
            inherited: Mutex::default(),
            surge: Mutex::default(),
            overruns: AtomicU64::default(),
        }
    }
}

impl Fleet {
    pub fn inheriting(refusals: Vec<Refusal>) -> Self {
        Self {
            inherited: refusals.into(),
            ..Self::default()
        }
    }

    /// Those that the next leader could learn of only by sending a delete.
    pub fn refusals(&self) -> Vec<Refusal> {
        let brokers = self.brokers.lock();
        let mut refusals = self.inherited.lock().clone();
        for (name, enrolled) in brokers.iter() {
            let known = enrolled.broker.known();
            let is_hidden = enrolled.absent_since.is_none() && known.refuses_credentials.is_none();
            let Some((credentials, failure)) = known.deletes.refusal.as_ref().filter(|_| is_hidden)
            else {
                continue;
            };
            let fingerprint = credentials.to_string();
            match refusals.iter_mut().find(|it| it.fingerprint == fingerprint) {
                Some(refusal) => refusal.brokers.push(name.clone()),
                None => refusals.push(Refusal {
                    brokers: vec![name.clone()],
                    message: failure.message.clone(),
                    fingerprint,
                }),
            }
        }
        refusals
    }

    /// By broker. `None` for one that has failed to be listed, and never has been.
    pub fn last_listings(&self) -> BTreeMap<String, Option<LastListing>> {
        let last_listing = |(name, enrolled): (&String, &Enrolled)| {
            let known = enrolled.broker.known();
            let stale = known.error.is_some();
            let last = known.last_listing.clone();
            let is_shown = enrolled.absent_since.is_none() && (stale || last.is_some());
            is_shown.then(|| (name.clone(), last.map(|it| LastListing { stale, ..it })))
        };
        self.brokers
            .lock()
            .iter()
            .filter_map(last_listing)
            .collect()
    }

    /// A sentence for each broker that has gone for good since the last call, and held something.
    pub fn take_departures(&self) -> Vec<String> {
        std::mem::take(&mut self.departures.lock())
    }

    /// The other policies that delete from these brokers. `None` until the brokers have been found.
    pub fn overlaps(&self) -> Option<Vec<String>> {
        self.membership.lock().as_ref()?.others()
    }

    /// Takes in the brokers that have been found, and returns what is known of each.
    pub(super) fn enrol(&self, found: &[Member], settings: &Settings) -> Vec<Arc<Broker>> {
        if let Some(membership) = &mut *self.membership.lock() {
            membership.found(found, settings.is_live_policy);
        }
        let (now, mut brokers) = (Instant::now(), self.brokers.lock());
        for enrolled in brokers.values_mut() {
            enrolled.absent_since.get_or_insert(now);
        }
        let enrol = |member: &Member| {
            let enrolled = brokers.entry(member.name.clone());
            let enrolled = enrolled.or_insert_with(|| Enrolled {
                broker: Broker::new(member, None),
                absent_since: None,
            });
            if enrolled.broker.endpoint != member.endpoint {
                enrolled.broker = Broker::new(member, Some(&enrolled.broker));
            }
            enrolled.absent_since = None;
            enrolled.broker.clone()
        };
        let present = found.iter().map(enrol).collect();
        for refusal in self.inherited.lock().drain(..) {
            let failure = Failure::new(Class::Unauthorized, refusal.message);
            let refused = refusal.fingerprint.parse().ok().zip(Some(failure));
            for enrolled in refusal.brokers.iter().filter_map(|it| brokers.get(it)) {
                enrolled.broker.known().deletes.refusal.clone_from(&refused);
            }
        }

        let has_left = |it: &Enrolled| {
            it.absent_since
                .is_some_and(|at| now - at >= settings.retry_for)
        };
        let mut departures = self.departures.lock();
        for (name, left) in brokers.extract_if(.., |_, it| has_left(it)) {
            let last = left.broker.known().last_listing.take();
            let held = last.map(|it| it.remaining()).filter(|it| it.responses > 0);
            departures.extend(held.map(|held| departure(&name, held, settings)));
        }
        departures.truncate(MAX_DEPARTURES);
        present
    }
}

fn departure(name: &str, held: Usage, settings: &Settings) -> String {
    let advice = match (settings.shared_store, settings.sidecar) {
        (true, true) => "They are reclaimed when they expire, or when the guard needs their room",
        (true, false) => {
            "They are still in the shared store, and no broker lists them: add the sidecar, which reclaims them, or remove them by hand"
        }
        (false, _) => {
            "If the brokers share a directory, they are still there: set sharedStore: true and add the sidecar, or remove them by hand"
        }
    };
    let size = show_bytes(held.disk_bytes());
    format!(
        "{name} has left, and held {} responses ({size}) when last seen. {advice}",
        held.responses
    )
}
