//! What the leader knows of one policy's brokers, from one run or look to the next.
//!
//! No response is ever selected on the strength of an earlier listing.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Broker, Member, Settings,
    clock::Clock,
    lock::{Key, PATIENCE},
    throttle::Throttle,
};
use crate::{
    api::show_bytes,
    pinot::Entry,
    protocol::BrokerId,
    retention::{Summary, Usage, storable},
};

const MAX_DEPARTURES: usize = 50;
/// A sidecar's answer may be some seconds old, so it can show a response this long after its delete.
const SIDECAR_LAG: Duration = Duration::from_secs(8);

#[derive(Debug)]
pub struct Stores {
    number: u64,
    /// Only the operator knows of other policies.
    pub member: Mutex<Option<Member>>,
    brokers: Mutex<BTreeMap<String, Known>>,
    departures: Mutex<Vec<String>>,
    deleted: Mutex<JustDeleted>,
    /// What the policy's guard has learned. `None` without one.
    pub surge: Mutex<Option<u64>>,
}

/// When each response was deleted, by its store and its key, for at least [`SIDECAR_LAG`].
#[derive(Debug)]
struct JustDeleted {
    since: Instant,
    newer: HashMap<(u64, u64), Instant>,
    older: HashMap<(u64, u64), Instant>,
}

/// What Pinot's last complete list has shown of a broker.
#[derive(Debug, Clone)]
pub(super) struct PinotList {
    /// When the broker had started. None of this holds after a restart.
    pub started: Option<Timestamp>,
    /// By the broker's clock.
    pub began_ms: i64,
    pub newest: Option<Entry>,
    /// From the last list that had any response.
    pub broker: Option<BrokerId>,
}

#[derive(Debug, Default)]
pub(super) struct Known {
    absent_since: Option<Instant>,
    served: Option<Instant>,
    last_listing: Option<LastListing>,
    /// Whether the last try to list it failed.
    failing: bool,
    throttle: Option<Arc<Throttle>>,
    pub clock: Option<Clock>,
    /// How long Pinot last took to answer for its list.
    pub list_time: Option<Duration>,
    pub pinot_list: Option<PinotList>,
    /// When its quiet sidecar may next be compared with Pinot's list.
    pub next_comparison: Option<Instant>,
    /// When its responses were last read, by their keys. This outlasts a restart of the sidecar.
    pub reads: Arc<HashMap<u64, i64>>,
}

/// A broker's last complete listing.
#[derive(Debug, Clone, Default)]
pub struct LastListing {
    pub summary: Summary,
    /// What has been deleted of it since.
    pub removed: Usage,
    pub capacity: Option<u64>,
    /// Whether the latest try to list the broker failed, so that all this is from an earlier one.
    pub stale: bool,
}

impl LastListing {
    pub fn remaining(&self) -> Usage {
        self.summary.total() - self.removed
    }
}

impl Default for Stores {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            number: NEXT.fetch_add(1, Relaxed),
            member: Mutex::default(),
            brokers: Mutex::default(),
            departures: Mutex::default(),
            deleted: Mutex::new(JustDeleted {
                since: Instant::now(),
                newer: HashMap::new(),
                older: HashMap::new(),
            }),
            surge: Mutex::default(),
        }
    }
}

impl Stores {
    /// By broker. `None` for one that has failed to be listed, and never has been.
    pub fn last_listings(&self) -> BTreeMap<String, Option<LastListing>> {
        let brokers = self.brokers.lock();
        let last = |known: &Known| {
            let stale = known.failing;
            (known.last_listing.clone()).map(|last| LastListing { stale, ..last })
        };
        (brokers
            .iter()
            .filter(|(_, known)| known.absent_since.is_none()))
        .filter(|(_, known)| known.failing || known.last_listing.is_some())
        .map(|(name, known)| (name.clone(), last(known)))
        .collect()
    }

    /// A sentence for each broker that has gone for good since the last call, and held something.
    pub fn take_departures(&self) -> Vec<String> {
        std::mem::take(&mut self.departures.lock())
    }

    pub fn discovered(&self, found: &[Broker], settings: &Settings) {
        (self.member.lock().iter_mut())
            .for_each(|member| member.found(found, settings.is_live_policy));
        let (mut brokers, mut departures) = (self.brokers.lock(), self.departures.lock());
        let mut before = std::mem::take(&mut *brokers);
        for broker in found {
            let mut known = before.remove(&broker.name).unwrap_or_default();
            known.absent_since = None;
            brokers.insert(broker.name.clone(), known);
        }
        for (name, mut known) in before {
            let absent = known
                .absent_since
                .get_or_insert_with(Instant::now)
                .elapsed();
            let held = known.last_listing.as_ref().map(LastListing::remaining);
            if absent < settings.retry_for {
                brokers.insert(name, known);
            } else if let Some(held) = held.filter(|held| held.responses > 0)
                && departures.len() < MAX_DEPARTURES
            {
                departures.push(departure(&name, held, settings));
            }
        }
    }

    /// The other policies that delete from these brokers. `None` until the brokers have been found.
    pub fn overlaps(&self) -> Option<Vec<String>> {
        self.member.lock().as_ref()?.others()
    }

    /// When the broker last had its turn in a run.
    pub fn served(&self, name: &str) -> Option<Instant> {
        self.with(name, |known| known.served)
    }

    pub fn serve(&self, name: &str) {
        self.with(name, |known| known.served = Some(Instant::now()));
    }

    /// How long the others on its store wait for a list of this broker before they go on without
    /// it. `unknown` serves until one of its lists has ended.
    pub fn patience(&self, name: &str, unknown: Duration) -> Duration {
        let usual = self.with(name, |known| known.list_time);
        usual.map_or(unknown, |usual| 3 * usual).max(PATIENCE)
    }

    pub fn listed(&self, broker: &Broker, summary: &Summary) {
        self.with(&broker.name, |known| {
            // A run that does not apply the marks leaves the store as the guard last judged it.
            let before = known
                .last_listing
                .take()
                .and_then(|last| last.summary.fullness);
            let (mut summary, written) = (summary.clone(), broker.limit().capacity);
            summary.fullness = summary.fullness.or(before.filter(|_| written.is_some()));
            let capacity = summary
                .fullness
                .map(|it| storable(it.disk.capacity))
                .or(written);
            known.failing = false;
            known.last_listing = Some(LastListing {
                summary,
                capacity,
                ..LastListing::default()
            });
        });
    }

    pub fn failed(&self, name: &str) {
        self.with(name, |known| known.failing = true);
    }

    /// Other brokers' listings now have its responses, which must not count twice for their tables.
    pub fn covered(&self, name: &str) {
        self.with(name, |known| {
            (known.last_listing.iter_mut()).for_each(|last| last.summary.tables = Arc::default());
        });
    }

    pub fn removed(&self, name: &str, usage: Usage) {
        self.with(name, |known| {
            (known.last_listing.iter_mut()).for_each(|last| last.removed += usage);
        });
    }

    /// The default, for a broker that has been forgotten.
    pub(super) fn with<T: Default>(&self, name: &str, action: impl FnOnce(&mut Known) -> T) -> T {
        (self.brokers.lock().get_mut(name).map(action)).unwrap_or_default()
    }

    pub(super) fn shared_key(&self) -> Key {
        Key::Shared(self.number)
    }

    pub(super) fn throttle(&self, name: &str, settings: &Settings) -> Arc<Throttle> {
        let new = || Arc::new(Throttle::new(settings));
        let shared = self.with(name, |known| {
            known.throttle.take_if(|old| !old.is_for(settings));
            Some(known.throttle.get_or_insert_with(new).clone())
        });
        shared.unwrap_or_else(new)
    }

    pub(super) fn last_pinot_list(
        &self,
        name: &str,
        started: Option<Timestamp>,
    ) -> Option<PinotList> {
        let list = self.with(name, |known| known.pinot_list.clone());
        list.filter(|list| started.is_none() || list.started == started)
    }

    pub(super) fn note_deleted(&self, broker: &str, key: u64, settings: &Settings) {
        let key = (store_number(broker, settings), key);
        self.just_deleted().newer.insert(key, Instant::now());
    }

    /// When a delete of this response was answered, if that was just now.
    pub(super) fn deleted_at(
        &self,
        broker: &str,
        key: u64,
        settings: &Settings,
    ) -> Option<Instant> {
        let key = (store_number(broker, settings), key);
        let deleted = self.just_deleted();
        deleted.newer.get(&key).or(deleted.older.get(&key)).copied()
    }

    fn just_deleted(&self) -> parking_lot::MutexGuard<'_, JustDeleted> {
        let mut deleted = self.deleted.lock();
        let age = deleted.since.elapsed();
        if age >= SIDECAR_LAG {
            deleted.older = std::mem::take(&mut deleted.newer);
            deleted.since = Instant::now();
            if age >= 2 * SIDECAR_LAG {
                deleted.older = HashMap::new();
            }
        }
        deleted
    }
}

/// Two brokers can give out the same id at the same time.
fn store_number(broker: &str, settings: &Settings) -> u64 {
    match settings.shared_store {
        true => 0,
        false => BuildHasherDefault::<DefaultHasher>::new().hash_one(broker),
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
