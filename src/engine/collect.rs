//! Turns the entries of one list into a [`Listing`], deciding for each whose it is.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Link, Member,
    clock::ahead_of,
    ledger::{Ledger, Sighting, Treatment},
    member::writer_among,
};
use crate::{
    api::ApiDuration,
    pinot::{Class, Entry, Failure, Sink},
    protocol::{BrokerId, Overview},
    retention::{Listing, Origin, Owner},
};

/// A sidecar that has not been up to date for this long is stuck, or cannot keep up.
const MAX_AGE: Duration = Duration::from_secs(5);
/// Time for a delete that was answered to show on the disk.
pub(super) const DELETE_LAG: Duration = Duration::from_secs(1);
/// More than a sidecar names for one look.
const MAX_READS: usize = 4096;
/// A broker that has had more ids than this has the sizes under the others left out.
const MAX_BROKER_IDS: usize = 64;

/// Refuses a sidecar's answer that is too old, or leaves out what it may not read.
pub(super) fn vet(overview: &Overview) -> Result<(), Failure> {
    if overview.unreadable > 0 {
        let message = "it has no permission to read all of the store";
        return Err(Failure::new(Class::Unreadable, message));
    }
    let age = Duration::from_millis(overview.age_ms);
    if age > MAX_AGE {
        let age = ApiDuration(Duration::from_secs(age.as_secs()));
        let message = format!("it last saw the disk {age} ago: the file system may hang");
        return Err(Failure::new(Class::TimedOut, message));
    }
    Ok(())
}

/// Tells which of a policy's brokers wrote an entry.
pub(super) struct Writers<'a> {
    own: &'a Member,
    /// The broker's id, if one of Pinot's lists has shown it.
    pub own_id: Option<BrokerId>,
    /// The brokers that give listings of their own, this one included.
    peers: Arc<[Member]>,
}

impl<'a> Writers<'a> {
    /// The `covered` brokers count as having left.
    pub fn new(link: &'a Link, covered: &[String]) -> Self {
        let mut peers = link.context.members.lock().clone();
        if !covered.is_empty() {
            let listed = peers.iter().filter(|it| !covered.contains(&it.name));
            peers = listed.cloned().collect();
        }
        let own_id = link
            .broker
            .known()
            .pinot_list
            .as_ref()
            .and_then(|it| it.broker);
        Self {
            own: &link.member,
            // On a shared store the others would not know it, and would count its responses again.
            own_id: own_id.filter(|_| !link.settings().shared_store),
            peers,
        }
    }

    /// Whether the link's own broker wrote it. `None` if none of the policy's brokers did.
    pub fn is_own(&self, entry: &Entry) -> Option<bool> {
        match self.own_id.is_some() && entry.broker == self.own_id {
            true => Some(true),
            false => writer_among(&self.peers, entry).map(|it| it.name == self.own.name),
        }
    }
}

pub(super) struct Collector<'a> {
    link: &'a Link,
    writers: Writers<'a>,
    /// `None` if it has nothing to look for.
    ledger: Option<&'a Mutex<Ledger>>,
    began: Instant,
    own_ms: i64,
    /// The reads that the broker's last listing had, and those that this one has.
    reads_before: Arc<HashMap<u64, i64>>,
    reads: HashMap<u64, i64>,
    listing: Listing,
    origin: Origin,
    sighting: Sighting,
    /// The ids that the sidecar was asked to name, and whether it has summed up any responses.
    asked_ids: BTreeSet<u64>,
    has_batches: bool,
    /// The entry of Pinot's list that was submitted last.
    pub newest: Option<Entry>,
}

impl<'a> Collector<'a> {
    pub fn new(
        link: &'a Link,
        ledger: &'a Mutex<Ledger>,
        covered: &[String],
        asked_ids: BTreeSet<u64>,
        clock_ahead_ms: Option<i64>,
    ) -> Self {
        let (began, own_ms) = (Instant::now(), link.network.now_ms());
        let reads_before = link.broker.known().reads.clone();
        Self {
            link,
            writers: Writers::new(link, covered),
            ledger: Some(ledger).filter(|it| !it.lock().is_empty()),
            began,
            own_ms,
            reads_before,
            reads: HashMap::new(),
            listing: empty_listing(link, own_ms, clock_ahead_ms),
            origin: Origin {
                clock_ahead_ms,
                ..Origin::default()
            },
            sighting: Sighting {
                as_of: began,
                shown: HashSet::new(),
                only: None,
            },
            asked_ids,
            has_batches: false,
            newest: None,
        }
    }

    /// The listing, with the first three rules applied.
    pub fn complete(mut self) -> (Listing, Sighting) {
        self.origin.took = self.began.elapsed();
        if self.has_batches {
            // A response that a sample does not name may still be stored.
            for (&key, &read_ms) in self.reads_before.iter().take(MAX_READS - self.reads.len()) {
                self.reads.entry(key).or_insert(read_ms);
            }
        }
        self.link.broker.known().reads = self.reads.into();
        self.sighting.only = match self.origin.overview {
            Some(seen) if seen.truncated => Some(BTreeSet::new()),
            // A sidecar that gives no version ignores the ids.
            Some(seen) if self.has_batches => {
                Some(seen.version.map(|_| self.asked_ids).unwrap_or_default())
            }
            _ => None,
        };
        self.listing.complete(self.origin);
        (self.listing, self.sighting)
    }

    /// `None` for a response that another broker's own listing covers.
    fn owner(&mut self, entry: &Entry) -> Option<Owner> {
        let member = &self.link.member;
        let shared = self.link.settings().shared_store;
        let own = Some(member.owner_by_address(entry));
        let is_pinots = self.origin.overview.is_none();
        if !shared && (is_pinots || member.owns_volume) {
            return own;
        }
        match self.writers.is_own(entry) {
            Some(true) => own,
            _ if is_pinots => {
                self.origin.misnamed = true;
                own
            }
            Some(false) if !shared => Some(Owner::Peer),
            None if !shared => Some(Owner::Stranger),
            None if member.confirmed => Some(Owner::Departed),
            _ => None,
        }
    }

    /// Pinot's list has no reads, and a sidecar that has just started has missed the earlier ones.
    fn recall_read(&mut self, key: u64, entry: &mut Entry) {
        entry.recall(self.reads_before.get(&key).copied());
        let read_ms = entry.read_ms.filter(|_| self.reads.len() < MAX_READS);
        self.reads.extend(read_ms.map(|read_ms| (key, read_ms)));
    }

    fn count_by_broker_id(&mut self, entry: &Entry) {
        let sums = &mut self.origin.by_broker_id;
        let (disk, has_room) = (
            u128::from(entry.disk.unwrap_or(0)),
            sums.len() < MAX_BROKER_IDS,
        );
        match sums.iter_mut().find(|(id, _)| *id == entry.broker) {
            Some((_, sum)) => *sum += disk,
            None => sums.extend(has_room.then_some((entry.broker, disk))),
        }
    }

    /// Tells the ledger's responses from the others, and notes that the listing shows them.
    fn treat(&mut self, key: u64) -> Option<Treatment> {
        let ledger = self.ledger?.lock();
        let treatment = ledger.treatment(self.began, key, self.sighting.as_of)?;
        self.sighting.shown.insert(key);
        Some(treatment)
    }
}

fn empty_listing(link: &Link, own_ms: i64, clock_ahead_ms: Option<i64>) -> Listing {
    let now_ms = own_ms.saturating_add(clock_ahead_ms.unwrap_or(0));
    let permit = link.context.resources.memory.permit();
    Listing::new(link.settings().rules.clone(), now_ms, permit)
}

impl Sink for Collector<'_> {
    fn overview(&mut self, overview: Overview) -> Result<(), Failure> {
        vet(&overview)?;
        let clock_ahead_ms = ahead_of(overview.now_ms, self.own_ms);
        let behind = Duration::from_millis(overview.age_ms) + DELETE_LAG;
        self.listing = empty_listing(self.link, self.own_ms, clock_ahead_ms);
        self.sighting.as_of = self.began.checked_sub(behind).unwrap_or(self.link.since);
        self.origin = Origin {
            clock_ahead_ms,
            overview: Some(overview),
            ..Origin::default()
        };
        Ok(())
    }

    fn entry(&mut self, mut entry: Entry) {
        self.link.broker.activity.fetch_add(1, Relaxed);
        self.has_batches |= entry.batch.is_some();
        let is_sidecars = self.origin.overview.is_some();
        let has_reads = entry.read_ms.is_some() || !self.reads_before.is_empty();
        let needs_key = entry.batch.is_none() && (has_reads || self.ledger.is_some());
        let key = needs_key.then(|| entry.key()).flatten();
        if let Some(key) = key {
            self.recall_read(key, &mut entry);
        }
        let treatment = key.and_then(|key| self.treat(key));
        if treatment == Some(Treatment::Omit) {
            return;
        }
        if let Some(owner) = self.owner(&entry) {
            let is_stuck = treatment == Some(Treatment::SetAside);
            self.listing.add(&entry, owner, is_stuck);
        }
        if is_sidecars && self.link.member.owns_volume {
            self.count_by_broker_id(&entry);
        }
        let is_newer = |newest: &Entry| entry.submitted_ms > newest.submitted_ms;
        if !is_sidecars && entry.id.is_some() && self.newest.as_ref().is_none_or(is_newer) {
            self.newest = Some(entry);
        }
    }

    fn make_room(&mut self) -> BoxFuture<'_, ()> {
        self.listing.make_room().boxed()
    }
}
