//! Keeps the index true to the disk. Notifications say where to look, and the directory is the truth.

mod scan;

use std::{
    collections::HashMap,
    ffi::OsStr,
    mem,
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::warn;

use super::{
    disk::{self, BLOCKS_COUNTED_AFTER, Files, Found, Response, parse_id},
    index::Index,
    notifications::{Change, Notifications, Rank},
    others::{ABANDONED_AFTER, Others},
    problems::Problems,
    scans::Scans,
    temporary::{Part, Temporary},
    volume,
    writes::OpenWrites,
};
use crate::protocol::Overview;

/// How often it looks at writes in progress, at the most, and at an idle store's free space.
const BUSY_TICK: Duration = Duration::from_millis(20);
const IDLE_TICK: Duration = Duration::from_millis(500);

pub struct Watcher {
    data: PathBuf,
    pub index: Arc<Mutex<Index>>,
    notifications: Notifications,
    /// The entries of the data directory that are no response, or not yet.
    others: Others,
    temporary: Temporary,
    writes: OpenWrites,
    /// The responses that count as their length for now, and when to read their blocks again.
    provisional: HashMap<u64, Instant>,
    truncated: bool,
    scans: Scans,
    /// Whether a name has come or gone in either directory since the last scan.
    has_changed: bool,
    problems: Problems,
}

impl Watcher {
    pub fn new(data: PathBuf, temporary: PathBuf, max_responses: usize) -> Self {
        let index = Arc::new(Mutex::new(Index::new(max_responses)));
        Self {
            data,
            writes: OpenWrites::new(index.clone()),
            index,
            notifications: Notifications::new(),
            others: Others::default(),
            temporary: Temporary::new(temporary),
            provisional: HashMap::new(),
            truncated: false,
            scans: Scans::new(Instant::now()),
            has_changed: false,
            problems: Problems::default(),
        }
    }

    pub fn run(mut self) -> ! {
        loop {
            self.tick(Instant::now());
            thread::sleep(BUSY_TICK);
            let now = Instant::now();
            let due = [self.others.next_due(), self.temporary.files.next_due()];
            let due = due
                .into_iter()
                .flatten()
                .fold(now + IDLE_TICK, Instant::min);
            self.notifications.wait(due - now);
        }
    }

    /// Brings the index up to date.
    fn tick(&mut self, now: Instant) {
        let began = Instant::now();
        let temporary = &self.temporary.path;
        if !self.notifications.watch_directories(&self.data, temporary) {
            self.scans.note_lost_changes();
        }
        while self.apply_changes() && began.elapsed() < IDLE_TICK {}
        self.look_again(now);
        if let Some(depth) = self.scans.due(now, self.problems.any())
            && let Err(error) = self.scan(depth, now)
        {
            self.scans.note_lost_changes();
            return self.fail(format!("it cannot read {}: {error}", self.data.display()));
        }
        self.publish();
    }

    /// Callers are refused, with this as the reason, so that none takes the store to be empty.
    fn fail(&mut self, problem: String) {
        let before = mem::replace(&mut self.index.lock().state, Err(problem.clone()));
        if before.err().as_ref() != Some(&problem) {
            warn!("{problem}");
        }
    }

    fn publish(&mut self) {
        let overview = self.overview();
        let problems = Problems::of(&overview, self.notifications.refusal());
        problems.log_changes_since(self.problems);
        self.problems = problems;
        let true_at = self.scans.true_at(self.notifications.drained_at);
        self.index.lock().state = Ok((overview, true_at));
    }

    /// Returns whether there were any.
    fn apply_changes(&mut self) -> bool {
        let changes = self.notifications.changes();
        for change in &changes {
            self.has_changed |= !matches!(change, Change::Opened(_) | Change::Closed(_));
            match change {
                Change::Entry(name) => self.examine(name, true),
                Change::Temporary(name) => {
                    self.temporary.examine(name, true, &mut self.writes);
                    if let Some(Part::Metadata(id)) = Part::named(name) {
                        self.examine(id.to_string().as_ref(), true);
                    }
                }
                Change::Opened(id) => self.note_read(*id),
                Change::Closed(id) => self.writes.end_first_page(*id),
                Change::Lost => self.scans.note_lost_changes(),
            }
        }
        !changes.is_empty()
    }

    fn note_read(&mut self, id: u64) {
        let mut index = self.index.lock();
        if !self.writes.awaits_first_page(id) {
            index.note_page(id, Timestamp::now().as_millisecond());
        }
    }

    /// Follows what changes with no notification: the sizes of files.
    fn look_again(&mut self, now: Instant) {
        for name in self.temporary.files.due(now) {
            self.temporary.examine(&name, false, &mut self.writes);
        }
        for name in self.others.due(now) {
            self.examine(&name, false);
        }
        for (id, _) in Vec::from_iter(self.provisional.extract_if(|_, due| *due <= now)) {
            self.examine(id.to_string().as_ref(), false);
        }
        self.writes.expire(now);
    }

    /// `is_news` says that an entry that was not known has been made while the sidecar watched.
    fn examine(&mut self, name: &OsStr, is_news: bool) {
        let id = parse_id(name);
        let found = disk::examine(&self.data.join(name), id);
        let before = self.others.remove(name);
        let is_news = is_news && before.is_none();
        if let Found::Files(files) = found {
            self.others.insert(name, files, Instant::now());
        }
        let Some(id) = id else { return };
        match found {
            Found::Response(response) => self.found_response(id, response, is_news),
            Found::Files(files) => self.found_part(id, before, files, is_news),
            Found::Nothing => drop(self.index.lock().remove(id)),
        }
    }

    /// The directory of a response that is being written, or deleted, or that has failed.
    fn found_part(&mut self, id: u64, before: Option<Files>, files: Files, is_news: bool) {
        let was_whole = self.index.lock().remove(id).is_some();
        let has_grown = before.map_or(is_news && !was_whole, |before| files.disk > before.disk);
        if has_grown && files.still_for < ABANDONED_AFTER {
            self.writes.grow(id, files.disk);
        }
    }

    fn found_response(&mut self, id: u64, response: Response, is_news: bool) {
        let stored = response.stored;
        let known = self.index.lock().responses.get(&id).copied();
        let is_written = match known {
            // Pinot 1.3 and 1.4 can write a new response under an old name.
            Some(known) => known.submitted_ms != stored.submitted_ms,
            None => self.writes.is_open(id) || is_news && !self.writes.has_just_completed(id),
        };
        if is_written {
            self.writes.complete(id, &stored);
        }
        let rank = Rank {
            disk: stored.disk.max(1).next_multiple_of(1024),
            id,
        };
        if !self.index.lock().insert(id, stored) {
            self.truncated = true;
            return;
        }
        if response.is_provisional {
            let due = Instant::now() + BLOCKS_COUNTED_AFTER;
            self.provisional.insert(id, due);
        }
        if let Some(result) = response.result
            && let Some(displaced) = self.notifications.watch_result(rank, &result)
        {
            self.index.lock().set_watched(displaced.id, false);
        }
        let is_watched = self.notifications.is_watched(rank);
        self.index.lock().set_watched(id, is_watched);
    }

    fn overview(&self) -> Overview {
        let totals = self.others.totals().plus(self.temporary.totals());
        Overview {
            truncated: self.truncated,
            writing_bytes: totals.writing_bytes,
            other_bytes: totals.abandoned_bytes,
            other_inodes: totals.inodes,
            file_system: volume::file_system(&self.data),
            unreadable: totals.unreadable,
            unmeasured: totals.unmeasured,
            reads_unseen: self.notifications.refusal().is_some(),
            ..Overview::default()
        }
    }
}

#[cfg(test)]
mod tests;
