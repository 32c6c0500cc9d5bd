//! Gives out the watches on responses' directories, and notes the pages that they show.

use std::collections::BTreeSet;

use super::Watcher;
use crate::sidecar::{
    disk::{self, Found, now_ms},
    notifications::{Activity, Change, Refusal},
    watches::Rank,
};

impl Watcher {
    /// Takes changes from the kernel, to be applied later. Only a watch on a new response cannot
    /// wait, because it has to be there before the response's metadata is.
    pub(super) fn collect_changes(&mut self) {
        for change in self.notifications.changes() {
            match change {
                Change::Entry(_) | Change::Temporary(_) => {
                    if let Some(id) = change.id() {
                        self.watch(id, Rank::of_write(now_ms()));
                    }
                }
                Change::Inside(..) | Change::Lost => {}
            }
            self.collected.push(change);
        }
    }

    pub(super) fn note_activity(&mut self, id: u64, activity: Activity) {
        match activity {
            Activity::Created => {}
            Activity::Written => {
                self.watches.note_written(id);
                self.index.lock().forget_pages(id);
            }
            Activity::Opened { at_ms } => {
                let directory = self.directory_of(id);
                let written_ms = || match disk::examine(&directory, Some(id)) {
                    Found::Response(response) => Some(response.written_ms),
                    Found::Files(_) | Found::Nothing => None,
                };
                if self.watches.note_opened(id, at_ms, written_ms) {
                    self.index.lock().note_page(id, at_ms);
                }
                // A backup reads every response, and each look at one adds to the kernel's queue.
                self.collect_changes();
            }
            Activity::Closed => self.watches.note_closed(id),
        }
    }

    /// Whether a watch is free for a response that is not new, or one of a lower rank would give way.
    pub(super) fn deserves_watch(&self, id: u64, rank: Rank) -> bool {
        let has_room = !self.watches.is_full() && self.notifications.refusal().is_none();
        has_room || self.watches.has_lower_than(id, rank)
    }

    /// Watches a response's directory, at another's cost if need be, or only changes its rank.
    pub(super) fn watch(&mut self, id: u64, rank: Rank) {
        let directory = self.directory_of(id);
        let mut watched = self.notifications.watch_response(id, &directory);
        if watched == Err(Refusal::NoWatch) && self.watches.has_lower_than(id, rank) {
            self.unwatch_lowest();
            watched = self.notifications.watch_response(id, &directory);
        }
        if watched != Ok(true) {
            return self.unwatch(id);
        }
        if self.watches.is_full() && !self.watches.contains(id) {
            self.unwatch_lowest();
        }
        self.watches.insert(id, rank);
        self.index.lock().set_watched(id, true);
    }

    /// The response stays paged, with its last read.
    pub(super) fn unwatch(&mut self, id: u64) {
        self.notifications.unwatch_response(id);
        self.watches.remove(id);
        self.index.lock().set_watched(id, false);
    }

    fn unwatch_lowest(&mut self) {
        if let Some(id) = self.watches.lowest() {
            self.unwatch(id);
        }
    }

    /// Gives the watches that have come free to the highest ranks that have none.
    pub(super) fn give_out_free_watches(&mut self) {
        self.notifications.try_again();
        let mut highest = BTreeSet::new();
        let index = self.index.lock();
        for (&id, record) in index.responses.iter().rev() {
            let rank = Rank::of(record.disk(), index.used_ms(id, record.submitted_ms));
            if !record.is_watched && self.deserves_watch(id, rank) {
                highest.insert((rank, id));
            }
            if highest.len() > self.watches.limit {
                highest.pop_first();
            }
        }
        drop(index);
        for (rank, id) in highest.into_iter().rev() {
            if self.deserves_watch(id, rank) {
                self.watch(id, rank);
                self.collect_changes();
            }
        }
    }
}
