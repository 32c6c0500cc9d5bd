//! A scan: it finds whatever notifications have left out.

use std::{
    ffi::OsStr,
    fs,
    io::{self, ErrorKind},
    time::Instant,
};

use super::Watcher;
use crate::sidecar::{disk::parse_id, scans::Depth, volume};

impl Watcher {
    pub(super) fn scan(&mut self, depth: Depth, now: Instant) -> io::Result<()> {
        let began = Instant::now();
        let last_began = self.scans.last_began();
        self.scans.begin(depth, now);
        self.temporary
            .scan(&self.data, last_began.is_some(), &mut self.writes);
        // Listing a large store is most of an idle sidecar's work, and then it can find nothing.
        let is_idle = depth == Depth::Routine && !self.has_changed && volume::is_local(&self.data);
        self.has_changed = false;
        // What did not fit into the index before is no new write.
        let absent_at = last_began.filter(|_| !self.truncated);
        self.others.begin_scan();
        for name in self.others.names() {
            self.examine(&name, None);
        }
        if !is_idle {
            self.compare_names(depth, absent_at)?;
            self.give_out_free_watches();
        }
        self.scans.finish(depth, now, began.elapsed());
        Ok(())
    }

    fn compare_names(&mut self, depth: Depth, absent_at: Option<Instant>) -> io::Result<()> {
        let entries = match fs::read_dir(&self.data) {
            Ok(entries) => Some(entries),
            // The sidecar starts before Pinot makes the directory.
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        self.index.lock().begin_scan();
        self.truncated = false;
        for (count, entry) in entries.into_iter().flatten().enumerate() {
            self.compare(&entry?.file_name(), depth, absent_at);
            // A scan can take minutes, and the index has to stay up to date meanwhile.
            if count % 1024 == 1023 {
                self.apply_changes();
                self.keep_alive();
            }
        }
        let missing = self.index.lock().not_found();
        for id in missing {
            self.examine(id.to_string().as_ref(), None);
        }
        Ok(())
    }

    fn compare(&mut self, name: &OsStr, depth: Depth, absent_at: Option<Instant>) {
        let id = parse_id(name);
        let is_held = id.is_some_and(|id| self.index.lock().mark_found(id));
        if (is_held && depth != Depth::Contents) || self.others.contains(name) {
            return;
        }
        if !is_held && id.is_some() && self.index.lock().is_full() {
            self.truncated = true;
        } else {
            self.examine(name, absent_at);
        }
    }

    /// A long scan does not make the index old, as long as notifications keep it up to date.
    pub(super) fn keep_alive(&self) {
        if let Ok((_, at)) = &mut self.index.lock().state
            && self.scans.has_lost_nothing()
        {
            *at = self.applied_at.max(*at);
        }
    }
}
