//! What the kernel says has changed. It is a shortcut, since a scan finds whatever it leaves out,
//! except for reads: nothing else shows those.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    io::{self, ErrorKind},
    path::Path,
    sync::Once,
    time::{Duration, Instant},
};

use inotify::{Event, EventMask, Inotify, WatchDescriptor, WatchMask};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};
use tracing::info;

use crate::protocol::MAX_WATCHED_RESULTS;

/// The size of an event that has the longest name.
const MAX_EVENT: usize = 16 + 256;

#[derive(Debug, PartialEq)]
pub enum Change {
    /// This name in the data directory has come or gone.
    Entry(OsString),
    /// This name in the temporary directory has come or gone.
    Temporary(OsString),
    /// This response's result has been opened, or closed. Pinot does each once for a page.
    Opened(u64),
    Closed(u64),
    /// Some changes were not reported.
    Lost,
}

/// Why the kernel does not report all that it was asked to.
#[derive(Debug, Clone, Copy, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the node has no inotify instance left: raise fs.inotify.max_user_instances")]
    NoInstance,
    #[error("the node has no inotify watch left: raise fs.inotify.max_user_watches")]
    NoWatch,
    #[error("the kernel refused a watch: {0}")]
    Other(ErrorKind),
}

/// The two calls that the kernel may refuse.
#[derive(Clone, Copy)]
pub struct Kernel {
    pub instance: fn() -> io::Result<Inotify>,
    pub watch: fn(&Inotify, &Path, WatchMask) -> io::Result<WatchDescriptor>,
}

impl Kernel {
    pub const REAL: Self = Self {
        instance: Inotify::init,
        watch: |inotify, path, mask| inotify.watches().add(path, mask),
    };
}

/// A response's place in the order in which watches are given out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub disk: u64,
    pub id: u64,
}

pub struct Notifications {
    pub kernel: Kernel,
    inotify: Option<Inotify>,
    data: Result<Option<WatchDescriptor>, Refusal>,
    temporary: Result<Option<WatchDescriptor>, Refusal>,
    /// The results that are watched for reads.
    by_rank: BTreeMap<Rank, WatchDescriptor>,
    by_watch: HashMap<WatchDescriptor, Rank>,
    /// Set if a result has been refused a watch since the last [`Self::try_again`].
    refused_result: Option<Refusal>,
    crowded: Once,
    buffer: Vec<u8>,
    /// All that the kernel had reported by this time has been handed out.
    pub drained_at: Instant,
}

impl Notifications {
    pub fn new() -> Self {
        Self {
            kernel: Kernel::REAL,
            inotify: None,
            data: Ok(None),
            temporary: Ok(None),
            by_rank: BTreeMap::new(),
            by_watch: HashMap::new(),
            refused_result: None,
            crowded: Once::new(),
            buffer: vec![0; 64 << 10],
            drained_at: Instant::now(),
        }
    }

    /// Returns `None` if nothing is at the path.
    fn watch(&self, path: &Path, mask: WatchMask) -> Result<Option<WatchDescriptor>, Refusal> {
        let inotify = self.inotify.as_ref().ok_or(Refusal::NoInstance)?;
        // Without MASK_ADD, the kernel loses events while it replaces the mask of a watch that exists.
        match (self.kernel.watch)(inotify, path, mask | WatchMask::MASK_ADD) {
            Ok(watch) => Ok(Some(watch)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(match Errno::from_io_error(&error) {
                Some(Errno::NOSPC) => Refusal::NoWatch,
                _ => Refusal::Other(error.kind()),
            }),
        }
    }

    /// Watches the two directories, or whatever has taken their places. Returns whether all changes
    /// since the last call were reported.
    pub fn watch_directories(&mut self, data: &Path, temporary: &Path) -> bool {
        if self.inotify.is_none() {
            self.inotify = (self.kernel.instance)().ok();
        }
        let mask = WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE | WatchMask::ONLYDIR;
        let data = self.watch(data, mask);
        let temporary = self.watch(temporary, mask);
        let is_unchanged = data == self.data && temporary == self.temporary;
        self.data = data;
        self.temporary = temporary;
        is_unchanged && self.data.is_ok() && self.temporary.is_ok()
    }

    /// Why reads may go unseen. Without the directory's watch, a result is found too late to tell.
    pub fn refusal(&self) -> Option<Refusal> {
        self.data.clone().err().or(self.refused_result)
    }

    /// Forgets a refusal. The caller then offers the results that have no watch again.
    pub fn try_again(&mut self) {
        self.refused_result = None;
    }

    /// Whether a response is among the largest, and is not watched yet.
    pub fn wants(&self, rank: Rank) -> bool {
        let has_room = self.by_rank.len() < MAX_WATCHED_RESULTS && self.refusal().is_none();
        let smallest = self.by_rank.keys().next();
        let is_large_enough = has_room || smallest.is_some_and(|smallest| *smallest < rank);
        is_large_enough && !self.by_rank.contains_key(&rank)
    }

    pub fn is_watched(&self, rank: Rank) -> bool {
        self.by_rank.contains_key(&rank)
    }

    /// Returns the response that is no longer watched, to make room.
    pub fn watch_result(&mut self, rank: Rank, path: &Path) -> Option<Rank> {
        if !self.wants(rank) {
            return None;
        }
        let mask = WatchMask::OPEN | WatchMask::CLOSE_NOWRITE | WatchMask::DONT_FOLLOW;
        let mut watched = self.watch(path, mask);
        let mut displaced = None;
        self.refused_result = watched.clone().err().or(self.refused_result);
        if watched == Err(Refusal::NoWatch) && self.wants(rank) {
            displaced = self.unwatch_smallest();
            watched = self.watch(path, mask);
        }
        if let Ok(Some(watch)) = watched {
            if let Some(before) = self.by_watch.insert(watch.clone(), rank) {
                self.by_rank.remove(&before);
            }
            if let Some(before) = self.by_rank.insert(rank, watch) {
                self.by_watch.remove(&before);
            }
        }
        if self.by_rank.len() > MAX_WATCHED_RESULTS {
            displaced = self.unwatch_smallest();
            self.crowded.call_once(|| {
                info!("it sees reads of the {MAX_WATCHED_RESULTS} largest responses only");
            });
        }
        displaced
    }

    fn unwatch_smallest(&mut self) -> Option<Rank> {
        let (rank, watch) = self.by_rank.pop_first()?;
        self.by_watch.remove(&watch);
        self.inotify.as_ref()?.watches().remove(watch).ok()?;
        Some(rank)
    }

    /// Waits until there is a change, or for `limit`.
    pub fn wait(&self, limit: Duration) {
        let readable = |inotify| PollFd::new(inotify, PollFlags::IN);
        let mut waited_for = Vec::from_iter(self.inotify.as_ref().map(readable));
        let _ = poll(&mut waited_for, Timespec::try_from(limit).ok().as_ref());
    }

    /// Some of the changes that are waiting, without blocking.
    pub fn changes(&mut self) -> Vec<Change> {
        let asked = Instant::now();
        let inotify = self.inotify.as_mut();
        let events = inotify.and_then(|inotify| inotify.read_events(&mut self.buffer).ok());
        let events = Vec::from_iter(events.into_iter().flatten().map(|event| event.to_owned()));
        if events.len() < self.buffer.len() / MAX_EVENT {
            self.drained_at = asked;
        }
        let changes = events.into_iter().filter_map(|event| self.interpret(event));
        changes.collect()
    }

    fn interpret(&mut self, event: Event<OsString>) -> Option<Change> {
        if event.mask.contains(EventMask::Q_OVERFLOW) {
            return Some(Change::Lost);
        }
        if event.mask.contains(EventMask::IGNORED) {
            let rank = self.by_watch.remove(&event.wd)?;
            self.by_rank.remove(&rank);
            return None;
        }
        if let Some(rank) = self.by_watch.get(&event.wd) {
            return Some(match event.mask.contains(EventMask::OPEN) {
                true => Change::Opened(rank.id),
                false => Change::Closed(rank.id),
            });
        }
        match Ok(Some(event.wd)) {
            watch if watch == self.data => event.name.map(Change::Entry),
            watch if watch == self.temporary => event.name.map(Change::Temporary),
            _ => None,
        }
    }
}
