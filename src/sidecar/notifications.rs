//! What the kernel says has changed. It is only a shortcut: a scan finds whatever it leaves out.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::{OsStr, OsString},
    path::Path,
    time::{Duration, Instant},
};

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::disk::parse_id;

/// The limit on watches is for each user on the whole node, and can be as low as 8,192.
const MAX_WATCHED_RESULTS: usize = 1024;
/// The size of an event that has the longest name.
const MAX_EVENT: usize = 16 + 256;

#[derive(Debug, PartialEq)]
pub enum Change {
    /// This name in the data directory has come or gone.
    Entry(OsString),
    /// A temporary file has come or gone. It belongs to this response, if its name says so.
    Temporary(Option<u64>),
    Read(u64),
    /// Some changes were not reported.
    Lost,
}

pub struct Notifications {
    inotify: Option<Inotify>,
    /// Of the data directory and of the temporary one.
    directories: [Option<WatchDescriptor>; 2],
    /// The results that are watched for reads: by disk size and id, and by watch.
    largest: BTreeMap<(u64, u64), WatchDescriptor>,
    results: HashMap<WatchDescriptor, (u64, u64)>,
    buffer: Vec<u8>,
    /// All that the kernel had reported by this time has been handed out.
    pub drained_at: Instant,
}

impl Notifications {
    /// Without `inotify`, it reports nothing.
    pub fn new(inotify: Option<Inotify>) -> Self {
        Self {
            inotify,
            directories: [None, None],
            largest: BTreeMap::new(),
            results: HashMap::new(),
            buffer: vec![0; 64 << 10],
            drained_at: Instant::now(),
        }
    }

    /// Watches the two directories, or whatever has taken their places. Returns whether all changes
    /// since the last call were reported.
    pub fn watch(&mut self, paths: [&Path; 2]) -> bool {
        let mask = WatchMask::CREATE | WatchMask::DELETE | WatchMask::MOVE | WatchMask::ONLYDIR;
        let now = paths.map(|path| self.inotify.as_ref()?.watches().add(path, mask).ok());
        let is_covered = |index: usize| {
            now[index] == self.directories[index]
                && (now[index].is_some() || !paths[index].exists())
        };
        let is_complete = is_covered(0) && is_covered(1);
        self.directories = now;
        is_complete
    }

    /// Whether a response of this size is among the largest, and is not watched yet.
    pub fn wants(&self, id: u64, disk: u64) -> bool {
        let smallest = self
            .largest
            .keys()
            .next()
            .filter(|_| self.largest.len() >= MAX_WATCHED_RESULTS);
        smallest.is_none_or(|smallest| *smallest < (disk, id))
            && !self.largest.contains_key(&(disk, id))
    }

    /// Returns the id of a response that is no longer watched, to make room.
    pub fn watch_result(&mut self, id: u64, disk: u64, path: &Path) -> Option<u64> {
        let mut watches = self
            .inotify
            .as_ref()
            .filter(|_| self.wants(id, disk))?
            .watches();
        let watch = watches
            .add(path, WatchMask::OPEN | WatchMask::DONT_FOLLOW)
            .ok()?;
        if let Some(before) = self.results.insert(watch.clone(), (disk, id)) {
            self.largest.remove(&before);
        }
        if let Some(before) = self.largest.insert((disk, id), watch) {
            self.results.remove(&before);
        }
        let is_over = self.largest.len() > MAX_WATCHED_RESULTS;
        let ((_, id), watch) = is_over.then(|| self.largest.pop_first())??;
        self.results.remove(&watch);
        watches.remove(watch).ok().map(|()| id)
    }

    /// Waits until there is a change, or for `limit`.
    pub fn wait(&self, limit: Duration) {
        let fds = self
            .inotify
            .iter()
            .map(|inotify| PollFd::new(inotify, PollFlags::IN));
        let _ = poll(
            &mut Vec::from_iter(fds),
            Timespec::try_from(limit).ok().as_ref(),
        );
    }

    /// Some of the changes that are waiting, without blocking.
    pub fn changes(&mut self) -> Vec<Change> {
        let (asked, mut room) = (Instant::now(), self.buffer.len() / MAX_EVENT);
        let events = self
            .inotify
            .as_mut()
            .and_then(|it| it.read_events(&mut self.buffer).ok());
        let mut changes = Vec::new();
        for event in events.into_iter().flatten() {
            room = room.saturating_sub(1);
            let directory = self
                .directories
                .iter()
                .position(|it| it.as_ref() == Some(&event.wd));
            changes.extend(match (directory, event.name) {
                _ if event.mask.contains(EventMask::Q_OVERFLOW) => Some(Change::Lost),
                (Some(0), Some(name)) => Some(Change::Entry(name.into())),
                (Some(_), Some(name)) => Some(Change::Temporary(id_of_temporary(name))),
                _ if event.mask.contains(EventMask::IGNORED) => {
                    self.results
                        .remove(&event.wd)
                        .map(|key| self.largest.remove(&key));
                    None
                }
                _ => self.results.get(&event.wd).map(|&(_, id)| Change::Read(id)),
            });
        }
        if room > 0 {
            self.drained_at = asked;
        }
        changes
    }
}

/// Pinot writes a response's metadata last, as `response_<id>_<thread>`.
fn id_of_temporary(name: &OsStr) -> Option<u64> {
    let (id, _) = name.to_str()?.strip_prefix("response_")?.split_once('_')?;
    parse_id(id.as_ref())
}
