//! What the leader knows of one policy's brokers, from one run or look to the next.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Broker, Settings, memo::Memo};
use crate::{
    api::show_bytes,
    pinot::{BrokerId, Class, Failure, ResponseId},
    retention::{Summary, Usage},
    sidecar::FileSystem,
};

const MAX_TABLES: usize = 10;
const MAX_DEPARTURES: usize = 50;

#[derive(Debug, Default)]
pub struct Stores(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    source: String,
    brokers: BTreeMap<String, Known>,
    departures: Vec<String>,
}

#[derive(Debug, Default)]
struct Known {
    discovered: bool,
    /// Since when it has been neither discovered nor reachable.
    absent_since: Option<Instant>,
    served: Option<Instant>,
    last_listing: Option<LastListing>,
    /// Whether the last try to list it failed.
    failing: bool,
    out_of_heap: Option<Instant>,
    memo: Option<Memo>,
}

/// A broker's last complete listing.
#[derive(Debug, Clone, Default)]
pub struct LastListing {
    pub listed: Usage,
    /// Less what has been deleted since.
    pub remaining: Usage,
    /// The disk size to set against the capacity: with skipped entries, and all of a shared store.
    pub store_bytes: u64,
    pub capacity: Option<u64>,
    /// The largest, by disk size.
    pub tables: Vec<(String, Usage)>,
    pub took: Duration,
    /// Whether the latest try to list the broker failed, so that all this is from an earlier one.
    pub stale: bool,
    /// What rule 4 picked from it. A dry guard deletes none of that.
    pub picked: Usage,
    /// The table that rule 4 picked the most from.
    pub picked_table: Option<String>,
    /// What only a sidecar can tell. `None` if this was Pinot's list.
    pub sidecar: Option<SidecarFindings>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct SidecarFindings {
    /// The disk size of files that are no response, and so cannot be deleted.
    pub other_bytes: u64,
    /// The responses that a client has read within `minAge`.
    pub being_read: u64,
    /// The inodes that the store takes, and those that it may take, if they are limited.
    pub inodes: Option<(u64, u64)>,
    pub file_system: Option<FileSystem>,
}

impl Known {
    fn is_gone(&self, settings: &Settings) -> bool {
        (self.absent_since).is_some_and(|since| since.elapsed() >= settings.retry_for)
    }

    fn has_orphans(&self) -> bool {
        self.memo.as_ref().is_some_and(|memo| !memo.is_empty())
    }
}

impl Stores {
    /// By broker. `None` for one that has failed to be listed, and never has been.
    pub fn last_listings(&self) -> BTreeMap<String, Option<LastListing>> {
        (self.0.lock().brokers.iter())
            .filter(|(_, known)| {
                known.discovered && (known.failing || known.last_listing.is_some())
            })
            .map(|(name, known)| {
                (
                    name.clone(),
                    known.last_listing.clone().map(|last| LastListing {
                        stale: known.failing,
                        ..last
                    }),
                )
            })
            .collect()
    }

    /// A sentence for each broker that has gone for good since the last call, and held something.
    pub fn take_departures(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().departures)
    }

    /// When a policy's source changes, the brokers that it no longer selects have not left: they
    /// are someone else's. Only what is known of those that were absent already still holds.
    pub fn use_source(&self, source: String) {
        let mut state = self.0.lock();
        if state.source != source {
            state.source = source;
            state
                .brokers
                .retain(|_, known| known.absent_since.is_some());
        }
    }

    pub fn discovered(&self, found: &[Broker], settings: &Settings) {
        let State {
            brokers,
            departures,
            ..
        } = &mut *self.0.lock();
        let mut before = std::mem::take(brokers);
        for broker in found {
            let mut known = before.remove(&broker.name).unwrap_or_default();
            if !std::mem::replace(&mut known.discovered, true) {
                known.absent_since = None;
            }
            brokers.insert(broker.name.clone(), known);
        }
        for (name, mut known) in before {
            known.discovered = false;
            known.absent_since.get_or_insert_with(Instant::now);
            let held = known
                .last_listing
                .as_ref()
                .map(|seen| seen.remaining)
                .unwrap_or_default();
            if !known.is_gone(settings) || settings.shared_store && known.has_orphans() {
                brokers.insert(name, known);
            } else if !settings.shared_store
                && held.responses > 0
                && departures.len() < MAX_DEPARTURES
            {
                departures.push(format!(
                    "{name} has left, and held {} responses ({}) when last seen. If the brokers share a directory they are still there: remove them by hand, and set sharedStore: true",
                    held.responses,
                    show_bytes(held.disk_bytes()),
                ));
            }
        }
        if !settings.shared_store {
            brokers.values_mut().for_each(|known| known.memo = None);
        }
    }

    /// The brokers that have been gone for `retryFor`, and whose responses are remembered.
    pub fn departed(&self, settings: &Settings) -> Vec<String> {
        (self.0.lock().brokers.iter())
            .filter(|(_, known)| known.is_gone(settings) && known.has_orphans())
            .map(|(name, _)| name.clone())
            .collect()
    }

    /// When a list last ran the broker out of heap.
    pub fn out_of_heap(&self, name: &str) -> Option<Instant> {
        self.with(name, |known| known.out_of_heap)?
    }

    /// How long it takes to list every broker once.
    pub fn listing_time(&self) -> Duration {
        let brokers = &self.0.lock().brokers;
        let present = brokers
            .values()
            .filter(|known| known.absent_since.is_none());
        present
            .flat_map(|known| &known.last_listing)
            .map(|seen| seen.took)
            .sum()
    }

    /// The name under which all of a shared store's lists and deletes take turns.
    pub(super) fn key(&self) -> Arc<str> {
        format!("{self:p}").into()
    }

    fn with<T>(&self, name: &str, action: impl FnOnce(&mut Known) -> T) -> Option<T> {
        self.0.lock().brokers.get_mut(name).map(action)
    }

    pub(super) fn served(&self, name: &str) -> Option<Instant> {
        self.with(name, |known| known.served)?
    }

    pub(super) fn serve(&self, name: &str) {
        self.with(name, |known| known.served = Some(Instant::now()));
    }

    /// Whether another's responses can be deleted through it.
    pub(super) fn is_sound(&self, name: &str) -> bool {
        self.with(name, |known| known.absent_since.is_none() && !known.failing) == Some(true)
    }

    pub(super) fn reached(&self, name: &str, reached: bool) {
        self.with(name, |known| {
            known.absent_since =
                (!reached).then(|| known.absent_since.unwrap_or_else(Instant::now));
        });
    }

    pub(super) fn failed(&self, name: &str, failure: &Failure) {
        self.with(name, |known| {
            known.failing = true;
            if failure.class == Class::OutOfHeap {
                known.out_of_heap = Some(Instant::now());
            }
        });
    }

    pub(super) fn listed(
        &self,
        name: &str,
        summary: &Summary,
        capacity: Option<u64>,
        took: Duration,
    ) {
        let mut tables: Vec<_> = summary.tables.iter().collect();
        tables.sort_by_key(|(_, usage)| Reverse(usage.disk));
        let tables = tables.into_iter().take(MAX_TABLES);
        let last_listing = LastListing {
            listed: summary.total(),
            remaining: summary.total(),
            store_bytes: summary.store().disk_bytes(),
            capacity,
            tables: tables.map(|(name, usage)| (name.clone(), *usage)).collect(),
            took,
            picked: summary.of(crate::retention::Verdict::Pressure),
            ..LastListing::default()
        };
        self.with(name, |known| {
            (known.last_listing, known.failing, known.absent_since) =
                (Some(last_listing), false, None);
        });
    }

    pub(super) fn removed(&self, name: &str, id: &ResponseId, remaining: Usage) {
        self.with(name, |known| {
            known
                .last_listing
                .iter_mut()
                .for_each(|seen| seen.remaining = remaining);
            known.memo.iter_mut().for_each(|memo| memo.forget(id));
        });
    }

    /// A broker that comes back under another name lists its old responses itself.
    pub(super) fn remember(&self, name: &str, mut memo: Memo) {
        memo.complete();
        for known in self.0.lock().brokers.values_mut() {
            known
                .memo
                .take_if(|old| old.broker.is_some() && old.broker == memo.broker);
        }
        self.with(name, |known| known.memo = Some(memo));
    }

    pub(super) fn id_of(&self, name: &str) -> Option<BrokerId> {
        self.with(name, |known| known.memo.as_ref()?.broker)?
    }

    /// Visits the remembered listings, with their brokers' names.
    pub(super) fn recall(&self, mut each: impl FnMut(&str, &Memo)) {
        for (name, known) in &self.0.lock().brokers {
            known.memo.iter().for_each(|memo| each(name, memo));
        }
    }
}
