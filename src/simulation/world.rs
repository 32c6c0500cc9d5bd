//! The brokers and their disks, and a record of all that has happened to them.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    disk::{Disk, File},
    story::{Fault, PENDING, Story},
};
use crate::{engine::Fleet, guard::GuardState, retention::Writes};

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
    /// What was gone and the sidecar still showed, and whether the guard has deleted it.
    pub lagging: BTreeMap<u64, (File, bool)>,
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
    /// When it was busy with each list, whoever asked.
    pub lists: Vec<Range<Duration>>,
    /// When the guard sent each request other than a delete that worked.
    pub requests: Vec<Duration>,
    pub deletes_sent: u64,
    /// When it took a delete again after it had refused one.
    pub refused_until: Duration,
    /// What it had written to its store when the guard was last shown that.
    pub last_shown: u64,
    /// When the guard could first have seen that it lies.
    pub lie_shown: Option<Duration>,
}

#[derive(Default)]
pub struct StoreLog {
    /// The latest first.
    pub snapshots: Vec<Arc<Snapshot>>,
    /// Those that the run which frees the store was shown.
    pub snapshots_for_free: Vec<Arc<Snapshot>>,
    pub first_shown: Option<Duration>,
    /// By the time of the story.
    pub writes: Writes,
    /// The same writes, as their bytes reached the disk.
    pub growth: Writes,
    /// Those of them that a listing has shown the guard.
    pub writes_shown: Writes,
    /// The most that it has held since the guard last saw it at or below the lowest low mark.
    pub crest: u64,
    pub last_overflow: Option<Duration>,
    /// Since when it has been found at its capacity at every check.
    pub full_since: Option<Duration>,
    /// The responses that a delete has not removed at once.
    pub failed: BTreeSet<u64>,
    /// Those of them that were still there when another delete worked.
    pub outlived: BTreeSet<u64>,
    /// Those that may be taken to be undeletable, with their sizes.
    pub suspects: BTreeMap<u64, u64>,
}

pub struct World {
    pub story: Story,
    pub start: Instant,
    pub rng: Rng,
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
    pub reported: Arc<Fleet>,
}

impl World {
    pub fn new(story: Story) -> Self {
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
            rng: Rng::with_seed(story.seed),
            story,
            guard: watch::Sender::default().subscribe(),
            reported: Arc::default(),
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
        let is_fatal = |fault| matches!(fault, Fault::Dead | Fault::Absent | Fault::Replaced);
        self.faults(broker).any(is_fatal)
    }

    pub fn has_any(&self, fault: Fault) -> bool {
        (0..self.story.brokers()).any(|broker| self.has(broker, fault))
    }

    /// For how many seconds a broker has had a fault, if it has it now.
    pub fn lasted(&self, broker: usize, fault: Fault) -> Option<u64> {
        let (second, mut spells) = (self.time().as_secs(), self.story.spells.iter());
        let spell = spells
            .find(|it| (it.broker, it.fault) == (broker, fault) && it.seconds.contains(&second));
        Some(second - spell?.seconds.start)
    }

    /// How many new pods a broker has had.
    pub fn address(&self, broker: usize) -> usize {
        let spells = self
            .story
            .spells
            .iter()
            .filter(|it| (it.broker, it.fault) == (broker, Fault::Replaced));
        spells
            .filter(|it| it.seconds.start + PENDING <= self.time().as_secs())
            .count()
    }

    /// What a broker has written to its store, and is still there.
    pub fn held_by(&self, broker: usize) -> u64 {
        let files = self.disks[self.store_of(broker)].responses.values();
        files
            .filter(|it| it.owner == broker)
            .map(|it| it.disk)
            .sum()
    }

    /// Removes a response, whoever asks for that.
    pub fn remove(&mut self, broker: usize, id: u64) -> Option<File> {
        let (store, lag) = (
            self.store_of(broker),
            Duration::from_millis(self.story.sidecar_lag_ms),
        );
        // Whoever removes it, a response that has been sent a delete makes that seem to have worked.
        let log = &mut self.stores[store];
        if log.failed.remove(&id) {
            log.outlived.clone_from(&log.failed);
        }
        self.disks[store].remove(id, Instant::now() + lag)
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
            for id in Vec::from_iter(self.disk(broker).responses.keys().copied()) {
                self.remove(broker, id);
            }
        }
    }
}
