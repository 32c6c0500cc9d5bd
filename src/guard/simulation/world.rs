//! The brokers and their disks, and a record of all that has happened to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    disk::{Disk, File},
    story::{Fault, Story},
};
use crate::{guard::GuardState, retention::Writes, source::Stores};

pub const EPOCH_MS: i64 = 1_800_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Guard,
    Run,
    Free,
}

/// Where the guard has put the marks, less what it takes to be undeletable.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Marks {
    pub low: u64,
    pub high: u64,
    pub halfway: u64,
    pub pinned: u64,
    /// Its reading of the broker's clock.
    pub now_ms: i64,
}

/// The true store at a moment when the guard was shown it, or a part of it.
pub struct Snapshot {
    /// By the broker's clock, when the listing was asked for.
    pub now_ms: i64,
    pub responses: BTreeMap<u64, File>,
    pub writing: u64,
    /// Only a sidecar sees reads and writes in progress.
    pub is_sidecars: bool,
    pub is_sampled: bool,
    /// What the model takes from it. The model is slow, and one look leads to many deletes.
    pub taken: Mutex<Option<(Marks, BTreeSet<u64>)>>,
}

/// One of our deletes that took effect.
#[derive(Debug)]
pub struct Deleted {
    pub time: Duration,
    pub role: Role,
    pub id: u64,
    pub file: File,
    /// Whether its answer came in time.
    pub is_answered: bool,
}

#[derive(Default)]
pub struct BrokerLog {
    pub next_id: u64,
    pub restarts: u64,
    /// When it was busy with each of the guard's lists.
    pub lists: Vec<Range<Duration>>,
    /// When the guard sent each request other than a delete that worked.
    pub requests: Vec<Duration>,
    pub deletes_sent: u64,
    /// When the guard could first have seen that it lies.
    pub lie_shown: Option<Duration>,
}

#[derive(Default)]
pub struct StoreLog {
    /// The latest first.
    pub snapshots: Vec<Arc<Snapshot>>,
    pub first_shown: Option<Duration>,
    /// By the time of the story.
    pub writes: Writes,
    /// Those of them that a listing has shown the guard.
    pub writes_shown: Writes,
    /// The most that it has held since the guard last saw it at or below the lowest low mark.
    pub crest: u64,
    pub last_overflow: Option<Duration>,
    /// The responses that a delete has not removed at once.
    pub failed: BTreeSet<u64>,
    /// Those of them that were still there when another delete worked.
    pub outlived: BTreeSet<u64>,
    /// Those of them whose delete hung, with their sizes.
    pub unanswered: BTreeMap<u64, u64>,
}

pub struct World {
    pub story: Story,
    pub start: Instant,
    pub disks: Vec<Disk>,
    pub stores: Vec<StoreLog>,
    pub brokers: Vec<BrokerLog>,
    pub deleted: Vec<Deleted>,
    /// The sender of each delete that got no answer, and so cannot know what it did.
    pub unanswered: Vec<Role>,
    /// The lies that no listing has shown up yet: by sender and response, with the time.
    pub lies: BTreeMap<(Role, u64), Duration>,
    /// Why some of those deletes should not have been sent.
    pub wrongs: Vec<String>,
    /// What the product says. The checks hold it against the disks.
    pub guard: watch::Receiver<GuardState>,
    pub reported: Arc<Stores>,
}

impl World {
    pub fn new(story: Story, guard: watch::Receiver<GuardState>, reported: Arc<Stores>) -> Self {
        let stores = if story.shared { 1 } else { story.brokers() };
        Self {
            start: Instant::now(),
            disks: (0..stores).map(|_| Disk::new()).collect(),
            stores: (0..stores).map(|_| StoreLog::default()).collect(),
            brokers: (0..story.brokers()).map(|_| BrokerLog::default()).collect(),
            deleted: Vec::new(),
            unanswered: Vec::new(),
            lies: BTreeMap::new(),
            wrongs: Vec::new(),
            story,
            guard,
            reported,
        }
    }

    pub fn time(&self) -> Duration {
        self.start.elapsed()
    }

    /// By a broker's own clock.
    pub fn now_ms(&self, broker: usize) -> i64 {
        EPOCH_MS + self.time().as_millis() as i64 + self.story.clocks_ahead_ms[broker]
    }

    pub fn store_of(&self, broker: usize) -> usize {
        if self.story.shared { 0 } else { broker }
    }

    pub fn disk(&mut self, broker: usize) -> &mut Disk {
        let store = self.store_of(broker);
        &mut self.disks[store]
    }

    /// The faults that a broker has now.
    pub fn faults(&self, broker: usize) -> impl Iterator<Item = Fault> {
        let second = self.time().as_secs();
        let spells = self.story.spells.iter();
        spells
            .filter(move |it| it.broker == broker && it.seconds.contains(&second))
            .map(|it| it.fault)
    }

    pub fn has(&self, broker: usize, fault: Fault) -> bool {
        self.faults(broker).any(|it| it == fault)
    }

    pub fn is_down(&self, broker: usize) -> bool {
        self.has(broker, Fault::Dead) || self.has(broker, Fault::Absent)
    }

    /// How often the token has changed.
    pub fn token(&self) -> usize {
        let spells = self.story.spells.iter();
        spells
            .filter(|it| it.fault == Fault::NewToken && it.seconds.start <= self.time().as_secs())
            .count()
    }

    pub fn new_id(&mut self, broker: usize) -> u64 {
        self.brokers[broker].next_id += 1;
        (broker as u64) << 32 | self.brokers[broker].next_id
    }

    pub fn restart(&mut self, broker: usize) {
        self.brokers[broker].restarts += 1;
        if !self.story.shared {
            self.brokers[broker].next_id = 0;
            let disk = self.disk(broker);
            for id in Vec::from_iter(disk.responses.keys().copied()) {
                disk.remove(id);
            }
        }
    }
}
