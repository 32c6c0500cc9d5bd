//! Keeps the index true to the disk. Notifications say where to look, and the directory is the truth.

use std::{
    collections::HashMap,
    ffi::{OsStr, OsString},
    fs,
    io::ErrorKind,
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use inotify::Inotify;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{
    disk::{self, Files, Found, parse_id},
    index::Index,
    notifications::{Change, Notifications},
};
use crate::protocol::Overview;

/// How often it looks at writes in progress, at the most, and at an idle store's free space.
const BUSY_TICK: Duration = Duration::from_millis(20);
const IDLE_TICK: Duration = Duration::from_millis(500);
/// How often all names are compared with the index, whatever notifications say.
const SCAN_EVERY: Duration = Duration::from_secs(45);
/// Further entries that are no response are not measured.
const MAX_OTHERS: usize = 10_000;
/// The query that wrote a response reads its first page.
const FIRST_READ_MS: i64 = 500;

pub struct Watcher {
    data: PathBuf,
    temporary: PathBuf,
    pub index: Arc<Mutex<Index>>,
    notifications: Notifications,
    /// The entries of the data directory that are no response, or not yet, and when to look again.
    others: HashMap<OsString, (Files, Instant)>,
    /// The temporary files: those that have been abandoned, as of the last scan.
    abandoned: HashMap<OsString, Files>,
    /// Responses that were written just now.
    written_ms: HashMap<u64, i64>,
    truncated: bool,
    last_scan: Option<(Instant, Duration)>,
    /// When every response was last read anew, and whether a change may have been missed since.
    last_read: (Instant, bool),
    /// Whether names may have come or gone unreported since the last scan.
    is_behind: bool,
}

impl Watcher {
    pub fn new(data: PathBuf, temporary: PathBuf, max_responses: usize) -> Self {
        Self {
            data,
            temporary,
            index: Mutex::new(Index::new(max_responses)).into(),
            notifications: Notifications::new(Inotify::init().ok()),
            others: HashMap::new(),
            abandoned: HashMap::new(),
            written_ms: HashMap::new(),
            truncated: false,
            last_scan: None,
            last_read: (Instant::now(), false),
            is_behind: true,
        }
    }

    pub fn run(mut self) -> ! {
        loop {
            let is_busy = self.tick();
            thread::sleep(BUSY_TICK);
            if !is_busy {
                self.notifications.wait(IDLE_TICK);
            }
        }
    }

    /// Brings the index up to date. Returns whether a write is in progress.
    fn tick(&mut self) -> bool {
        let began = Instant::now();
        let is_complete = self.notifications.watch([&self.data, &self.temporary]);
        if !is_complete {
            (self.is_behind, self.last_read.1) = (true, self.last_scan.is_some());
        }
        while self.apply_changes() && began.elapsed() < IDLE_TICK {}

        // Without notifications, scanning takes up to a fifth of the time.
        let is_due = |(at, took): (Instant, Duration)| {
            at.elapsed() >= SCAN_EVERY || self.is_behind && at.elapsed() >= 5 * took
        };
        if self.last_scan.is_none_or(is_due)
            && let Err(problem) = self.scan()
        {
            self.index.lock().state = Err(problem);
            return false;
        }
        let due = self.others.iter().filter(|(_, (_, due))| *due <= began);
        for name in Vec::from_iter(due.map(|(name, _)| name.clone())) {
            self.examine(&name, true);
        }
        let now_ms = Timestamp::now().as_millisecond();
        self.written_ms.retain(|_, at| now_ms - *at < FIRST_READ_MS);

        let overview = self.overview();
        let scanned = self.last_scan.map_or(began, |(at, _)| at);
        let true_at = match self.is_behind {
            true => scanned,
            false => scanned.max(self.notifications.drained_at),
        };
        self.index.lock().state = Ok((overview, true_at));
        overview.writing_bytes > 0
    }

    /// Returns whether there were any.
    fn apply_changes(&mut self) -> bool {
        let (changes, now_ms) = (
            self.notifications.changes(),
            Timestamp::now().as_millisecond(),
        );
        for change in &changes {
            match change {
                Change::Entry(name) => self.examine(name, true),
                Change::Temporary(Some(id)) => self.examine(id.to_string().as_ref(), true),
                Change::Temporary(None) => {}
                Change::Read(id) if self.written_ms.contains_key(id) => {}
                Change::Read(id) => {
                    let mut index = self.index.lock();
                    let is_held = index.responses.contains_key(id);
                    index.read_ms.extend(is_held.then_some((*id, now_ms)));
                }
                Change::Lost => (self.is_behind, self.last_read.1) = (true, true),
            }
        }
        !changes.is_empty()
    }

    /// `is_new` says that the entry has changed just now.
    fn examine(&mut self, name: &OsStr, is_new: bool) {
        let id = parse_id(name);
        let found = disk::examine(&self.data.join(name), id);
        let mut index = self.index.lock();
        self.others.remove(name);
        match (found, id) {
            (Found::Response(stored, result), Some(id)) => {
                let disk = stored.disk.next_multiple_of(1024);
                let is_held = index.insert(id, stored);
                self.truncated |= !is_held;
                drop(index);
                if is_new {
                    self.written_ms
                        .insert(id, Timestamp::now().as_millisecond());
                }
                let result = result.filter(|_| is_held);
                let unwatched =
                    result.and_then(|it| self.notifications.watch_result(id, disk, &it));
                unwatched.map(|id| self.index.lock().read_ms.remove(&id));
            }
            (found, id) => {
                id.map(|id| index.remove(id));
                if let Found::Files(files) = found
                    && self.others.len() < MAX_OTHERS
                {
                    // The longer a write has stood still, the less often it is looked at.
                    let still = files.changed.elapsed().unwrap_or_default();
                    let rest = if files.is_abandoned() {
                        SCAN_EVERY
                    } else {
                        still / 4
                    };
                    self.others
                        .insert(name.into(), (files, Instant::now() + rest));
                }
            }
        }
    }

    /// Compares all names with the index. Only new ones are read, unless a change may have been
    /// missed: Pinot 1.3 and 1.4 can write a new response under an old name.
    fn scan(&mut self) -> Result<(), String> {
        let began = Instant::now();
        let reads_all = self.last_read.1 && self.last_read.0.elapsed() >= SCAN_EVERY;
        if reads_all {
            self.last_read = (began, false);
        }
        let unreadable = |error| format!("it cannot read {}: {error}", self.data.display());
        let names = match fs::read_dir(&self.data) {
            Ok(names) => Some(names),
            // The sidecar starts before Pinot makes the directory.
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(unreadable(error)),
        };
        self.index.lock().begin_scan();
        (self.is_behind, self.truncated) = (false, false);
        self.abandoned.clear();
        for (count, entry) in names.into_iter().flatten().enumerate() {
            let name = entry
                .map_err(|error| format!("it cannot read the store: {error}"))?
                .file_name();
            let (id, mut index) = (parse_id(&name), self.index.lock());
            let (is_known, is_full) = (id.is_some_and(|id| index.mark_found(id)), index.is_full());
            drop(index);
            match is_known {
                false if is_full && id.is_some() && !self.others.contains_key(&name) => {
                    self.truncated = true
                }
                true if !reads_all => {}
                _ => self.examine(&name, false),
            }
            // The kernel's queue overflows within seconds if it is not read.
            if count % 1024 == 1023 {
                self.apply_changes();
                self.keep_alive();
            }
        }
        let missing = self.index.lock().not_found();
        (missing.into_iter()).for_each(|id| self.examine(id.to_string().as_ref(), false));
        self.watch_largest();
        self.last_scan = Some((
            began,
            if reads_all {
                Duration::ZERO
            } else {
                began.elapsed()
            },
        ));
        Ok(())
    }

    /// A long scan does not make the index old, as long as notifications keep it up to date.
    fn keep_alive(&self) {
        if let Ok((_, at)) = &mut self.index.lock().state
            && !self.last_read.1
        {
            *at = self.notifications.drained_at.max(*at);
        }
    }

    /// Gives the watches that deletes have freed to the next largest responses.
    fn watch_largest(&mut self) {
        let mut largest = std::collections::BTreeSet::new();
        for (&id, record) in &self.index.lock().responses {
            if self.notifications.wants(id, record.disk()) {
                largest.insert((record.disk(), id));
                (largest.len() > 1024).then(|| largest.pop_first());
            }
        }
        for (disk, id) in largest.into_iter().rev() {
            if self.notifications.wants(id, disk) {
                self.examine(id.to_string().as_ref(), false);
            }
        }
    }

    fn overview(&mut self) -> Overview {
        let mut temporary = Vec::new();
        for entry in fs::read_dir(&self.temporary)
            .into_iter()
            .flatten()
            .take(MAX_OTHERS)
            .flatten()
        {
            let name = entry.file_name();
            let files =
                (self.abandoned.get(&name).copied()).or_else(|| disk::measure(&entry.path()));
            self.abandoned
                .extend(files.filter(Files::is_abandoned).map(|files| (name, files)));
            temporary.extend(files);
        }
        let mut overview = Overview {
            truncated: self.truncated,
            file_system: disk::file_system(&self.data),
            ..Overview::default()
        };
        for files in temporary
            .iter()
            .chain(self.others.values().map(|(files, _)| files))
        {
            let sum = match files.is_abandoned() {
                true => &mut overview.other_bytes,
                false => &mut overview.writing_bytes,
            };
            *sum = sum.saturating_add(files.disk);
            overview.other_inodes += files.inodes;
        }
        overview
    }
}

#[cfg(test)]
mod tests;
