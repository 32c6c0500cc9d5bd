//! A scan: it finds whatever notifications have left out.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    io::{self, ErrorKind},
    time::Instant,
};

use super::Watcher;
use crate::{
    protocol::MAX_WATCHED_RESULTS,
    sidecar::{disk::parse_id, notifications::Rank, scans::Depth, volume},
};

impl Watcher {
    pub(super) fn scan(&mut self, depth: Depth, now: Instant) -> io::Result<()> {
        let began = Instant::now();
        let is_first = self.scans.is_first();
        self.scans.begin(depth, now);
        self.temporary.scan(&self.data, !is_first, &mut self.writes);
        // Listing a large store is most of an idle sidecar's work, and then it can find nothing.
        let is_idle = depth == Depth::Routine && !self.has_changed && volume::is_local(&self.data);
        self.has_changed = false;
        // What did not fit into the index before is no new write.
        let is_news = !is_first && !self.truncated;
        self.others.begin_scan();
        for name in self.others.names() {
            self.examine(&name, false);
        }
        if !is_idle {
            self.compare_names(depth, is_news)?;
            self.watch_largest();
        }
        self.scans.finish(depth, now, began.elapsed());
        Ok(())
    }

    fn compare_names(&mut self, depth: Depth, is_news: bool) -> io::Result<()> {
        let entries = match fs::read_dir(&self.data) {
            Ok(entries) => Some(entries),
            // The sidecar starts before Pinot makes the directory.
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        self.index.lock().begin_scan();
        self.truncated = false;
        for (count, entry) in entries.into_iter().flatten().enumerate() {
            self.compare(&entry?.file_name(), depth, is_news);
            // The kernel's queue overflows within seconds if it is not read.
            if count % 1024 == 1023 {
                self.apply_changes();
                self.keep_alive();
            }
        }
        let missing = self.index.lock().not_found();
        for id in missing {
            self.examine(id.to_string().as_ref(), false);
        }
        Ok(())
    }

    fn compare(&mut self, name: &OsStr, depth: Depth, is_news: bool) {
        let id = parse_id(name);
        let is_held = id.is_some_and(|id| self.index.lock().mark_found(id));
        if (is_held && depth != Depth::Contents) || self.others.contains(name) {
            return;
        }
        if !is_held && id.is_some() && self.index.lock().is_full() {
            self.truncated = true;
        } else {
            self.examine(name, is_news);
        }
    }

    /// A long scan does not make the index old, as long as notifications keep it up to date.
    pub(super) fn keep_alive(&self) {
        if let Ok((_, at)) = &mut self.index.lock().state
            && self.scans.has_lost_nothing()
        {
            *at = self.notifications.drained_at.max(*at);
        }
    }

    /// Gives the watches that have come free to the largest responses that have none.
    fn watch_largest(&mut self) {
        self.notifications.try_again();
        let mut largest = BTreeSet::new();
        for (&id, record) in &self.index.lock().responses {
            let disk = record.disk();
            let rank = Rank { disk, id };
            if self.notifications.wants(rank) {
                largest.insert(rank);
            }
            if largest.len() > MAX_WATCHED_RESULTS {
                largest.pop_first();
            }
        }
        for rank in largest.into_iter().rev() {
            if self.notifications.wants(rank) {
                self.examine(rank.id.to_string().as_ref(), false);
            }
        }
    }
}
