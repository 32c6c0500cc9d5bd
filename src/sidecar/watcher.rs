//! Keeps the index true to the disk. Notifications say where to look, and the directory is the truth.

mod reads;
mod scan;

use std::{
    collections::{BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    mem,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tracing::warn;

use super::{
    disk::{self, BLOCKS_COUNTED_AFTER, Files, Found, Part, Response, now_ms, parse_id},
    index::Index,
    notifications::{Activity, Change, Notifications, max_user_watches},
    others::{ABANDONED_AFTER, Others},
    problems::Problems,
    scans::Scans,
    temporary::Temporary,
    volume,
    watches::{self, Rank, Watches},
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
    /// The changes that have been taken from the kernel, and not yet applied.
    collected: Vec<Change>,
    /// All that the kernel had reported by this time has been applied.
    applied_at: Instant,
    watches: Watches,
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
            collected: Vec::new(),
            applied_at: Instant::now(),
            watches: Watches::new(watches::share_of(max_user_watches())),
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
            let rest_until = Instant::now() + BUSY_TICK;
            while let Some(left) = rest_until.checked_duration_since(Instant::now()) {
                self.notifications.wait(left);
                self.collect_changes();
            }
            let now = Instant::now();
            let due = [self.others.next_due(), self.temporary.files.next_due()];
            let due = due
                .into_iter()
                .flatten()
                .fold(now + IDLE_TICK, Instant::min);
            if self.collected.is_empty() {
                self.notifications.wait(due - now);
            }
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
        let true_at = self.scans.true_at(self.applied_at);
        self.index.lock().state = Ok((overview, true_at));
    }

    /// Returns whether there were any.
    fn apply_changes(&mut self) -> bool {
        self.collect_changes();
        let changes = mem::take(&mut self.collected);
        let drained_at = self.notifications.drained_at;
        // A write makes a dozen changes, and one look at its directory covers them all.
        let mut names = BTreeSet::<OsString>::new();
        for change in &changes {
            match change {
                Change::Entry(name) => drop(names.insert(name.clone())),
                Change::Temporary(name) => self.temporary.examine(name, true, &mut self.writes),
                Change::Inside(_, Activity::Created | Activity::Written) => {}
                Change::Inside(_, Activity::Opened { .. } | Activity::Closed) => continue,
                Change::Lost => self.scans.note_lost_changes(),
            }
            self.has_changed = true;
            names.extend(change.id().map(|id| id.to_string().into()));
        }
        let absent_at = self.applied_at;
        for name in names {
            self.examine(&name, Some(absent_at));
        }
        for change in &changes {
            match *change {
                Change::Inside(id, activity) => self.note_activity(id, activity),
                Change::Lost => self.watches.note_lost_changes(),
                Change::Entry(_) | Change::Temporary(_) => {}
            }
        }
        self.applied_at = drained_at;
        !changes.is_empty()
    }

    /// Follows what changes with no notification: the sizes of files.
    fn look_again(&mut self, now: Instant) {
        for name in self.temporary.files.due(now) {
            self.temporary.examine(&name, false, &mut self.writes);
            // The copy follows at once, and would be spread over the time since the last look.
            if let Some((_, id)) = Part::of_temporary(&name) {
                self.examine(id.to_string().as_ref(), None);
            }
        }
        for name in self.others.due(now) {
            self.examine(&name, None);
        }
        for (id, _) in Vec::from_iter(self.provisional.extract_if(|_, due| *due <= now)) {
            self.examine(id.to_string().as_ref(), None);
        }
        self.writes.expire(now);
    }

    fn directory_of(&self, id: u64) -> PathBuf {
        self.data.join(id.to_string())
    }

    /// `absent_at` says that an entry that was not known has been made since that time.
    fn examine(&mut self, name: &OsStr, absent_at: Option<Instant>) {
        let id = parse_id(name);
        let found = disk::examine(&self.data.join(name), id);
        let is_known = self.others.remove(name).is_some();
        let absent_at = absent_at.filter(|_| !is_known);
        if let Found::Files(files) = found {
            self.others.insert(name, files, Instant::now());
        }
        match (id, found) {
            (Some(id), Found::Response(it)) => self.found_response(id, it, absent_at.is_some()),
            (Some(id), Found::Files(files)) => self.found_part(id, files, absent_at),
            (Some(id), Found::Nothing) => {
                self.index.lock().remove(id);
                self.unwatch(id);
            }
            (None, _) => {}
        }
        // The kernel reports the sidecar's own reads too, and enough of them would fill its queue.
        self.collect_changes();
    }

    /// The directory of a response that is being written, or deleted, or that has failed.
    fn found_part(&mut self, id: u64, files: Files, absent_at: Option<Instant>) {
        let was_whole = self.index.lock().remove(id).is_some();
        if was_whole {
            return;
        }
        if files.still_for < ABANDONED_AFTER {
            let absent_ms = absent_at.map(|at| now_ms() - at.elapsed().as_millis() as i64);
            self.writes.measure_directory(id, files.disk, absent_ms);
        } else if !self.writes.is_open(id) {
            self.unwatch(id);
        }
    }

    fn found_response(&mut self, id: u64, response: Response, is_news: bool) {
        let known = self.index.lock().responses.get(&id).copied();
        let is_written = match known {
            // Pinot 1.3 and 1.4 can write a new response under an old name.
            Some(known) => known.submitted_ms != response.stored.submitted_ms,
            None => self.writes.is_open(id) || is_news && !self.writes.has_just_completed(id),
        };
        if is_written {
            self.writes.complete(id, &response);
        }
        let (disk, submitted_ms) = (response.stored.disk, response.stored.submitted_ms);
        let mut index = self.index.lock();
        let is_held = index.insert(id, response.stored);
        index.set_watched(id, self.watches.contains(id));
        let rank = Rank::of(disk, index.used_ms(id, submitted_ms));
        drop(index);
        if !is_held {
            self.truncated = true;
            return self.unwatch(id);
        }
        if response.is_provisional {
            let due = Instant::now() + BLOCKS_COUNTED_AFTER;
            self.provisional.insert(id, due);
        }
        if is_written || self.watches.contains(id) || self.deserves_watch(id, rank) {
            self.watch(id, rank);
        }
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
