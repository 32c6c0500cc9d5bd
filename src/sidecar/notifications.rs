//! What the kernel says has changed. It is a shortcut, since a scan finds whatever it leaves out,
//! except for reads: nothing else shows those.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    fs,
    io::{self, ErrorKind},
    path::Path,
    time::{Duration, Instant},
};

use inotify::{Event, EventMask, Inotify, WatchDescriptor, WatchMask};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

use super::disk::{Part, now_ms, parse_id};

const BUFFER: usize = 64 << 10;
/// The size of an event that has the longest name.
const MAX_EVENT: usize = 16 + 256;
/// What kernels before 5.11 allow.
const LEAST_USER_WATCHES: usize = 8192;

#[derive(Debug, PartialEq)]
pub enum Change {
    /// This name in the data directory has come or gone.
    Entry(OsString),
    /// This name in the temporary directory has come or gone.
    Temporary(OsString),
    /// Something has happened in the directory of this response.
    Inside(u64, Activity),
    /// Some changes were not reported.
    Lost,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activity {
    /// A file has been begun.
    Created,
    /// The result or the metadata has been written.
    Written,
    /// A read of the result has begun.
    Opened { at_ms: i64 },
    /// A read of the result has ended.
    Closed,
}

impl Change {
    /// The response that it concerns.
    pub fn id(&self) -> Option<u64> {
        match self {
            Self::Entry(name) => parse_id(name),
            Self::Temporary(name) => Part::of_temporary(name).map(|(_, id)| id),
            Self::Inside(id, _) => Some(*id),
            Self::Lost => None,
        }
    }
}

impl Activity {
    fn of(mask: EventMask, name: &OsStr) -> Option<Self> {
        let is_written = mask.intersects(EventMask::CLOSE_WRITE | EventMask::MOVED_TO);
        match Part::named(name) {
            _ if mask.contains(EventMask::CREATE) => Some(Self::Created),
            Some(_) if is_written => Some(Self::Written),
            Some(Part::Result) if mask.contains(EventMask::OPEN) => {
                Some(Self::Opened { at_ms: now_ms() })
            }
            Some(Part::Result) => Some(Self::Closed),
            Some(Part::Metadata) | None => None,
        }
    }
}

/// How many watches the node allows to each user.
pub fn max_user_watches() -> usize {
    let text = fs::read_to_string("/proc/sys/fs/inotify/max_user_watches").unwrap_or_default();
    text.trim().parse().unwrap_or(LEAST_USER_WATCHES)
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

pub struct Notifications {
    pub kernel: Kernel,
    inotify: Option<Inotify>,
    data: Result<Option<WatchDescriptor>, Refusal>,
    temporary: Result<Option<WatchDescriptor>, Refusal>,
    /// The watches on responses' directories.
    by_id: BTreeMap<u64, WatchDescriptor>,
    by_watch: BTreeMap<i32, u64>,
    /// Set if a response has been refused a watch since the last [`Self::try_again`].
    refused_response: Option<Refusal>,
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
            by_id: BTreeMap::new(),
            by_watch: BTreeMap::new(),
            refused_response: None,
            buffer: vec![0; BUFFER],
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

    /// Why reads may go unseen. Without the directory's watch, a response is found too late to tell.
    pub fn refusal(&self) -> Option<Refusal> {
        self.data.clone().err().or(self.refused_response)
    }

    /// Forgets a refusal. The caller then offers the responses that have no watch again.
    pub fn try_again(&mut self) {
        self.refused_response = None;
    }

    /// Returns whether there is a directory at the path that the sidecar may read.
    pub fn watch_response(&mut self, id: u64, directory: &Path) -> Result<bool, Refusal> {
        // The kernel merges equal events that wait side by side, so a read needs both of its own.
        let reads = WatchMask::OPEN | WatchMask::CLOSE_NOWRITE;
        let writes = WatchMask::CREATE | WatchMask::CLOSE_WRITE | WatchMask::MOVED_TO;
        let mask = reads | writes | WatchMask::ONLYDIR | WatchMask::DONT_FOLLOW;
        match self.watch(directory, mask) {
            Ok(Some(watch)) => {
                if self.by_id.get(&id) != Some(&watch) {
                    self.unwatch_response(id);
                    // A directory that has been renamed keeps its watch.
                    if let Some(former) = self.by_watch.insert(watch.get_watch_descriptor_id(), id)
                    {
                        self.by_id.remove(&former);
                    }
                    self.by_id.insert(id, watch);
                }
                Ok(true)
            }
            Ok(None)
            | Err(Refusal::Other(ErrorKind::NotADirectory | ErrorKind::PermissionDenied)) => {
                Ok(false)
            }
            Err(refusal) => Err(*self.refused_response.insert(refusal)),
        }
    }

    pub fn unwatch_response(&mut self, id: u64) {
        if let Some((watch, inotify)) = self.by_id.remove(&id).zip(self.inotify.as_ref()) {
            self.by_watch.remove(&watch.get_watch_descriptor_id());
            // This fails if the watch has ended with its directory.
            let _ = inotify.watches().remove(watch);
        }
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
        if events.len() < BUFFER / MAX_EVENT {
            self.drained_at = asked;
        }
        let changes = events.into_iter().filter_map(|event| self.interpret(event));
        changes.collect()
    }

    fn interpret(&self, event: Event<OsString>) -> Option<Change> {
        if event.mask.contains(EventMask::Q_OVERFLOW) {
            return Some(Change::Lost);
        }
        if let Some(&id) = self.by_watch.get(&event.wd.get_watch_descriptor_id()) {
            return Some(Change::Inside(id, Activity::of(event.mask, &event.name?)?));
        }
        match Ok(Some(event.wd)) {
            watch if watch == self.data => event.name.map(Change::Entry),
            watch if watch == self.temporary => event.name.map(Change::Temporary),
            _ => None,
        }
    }
}
