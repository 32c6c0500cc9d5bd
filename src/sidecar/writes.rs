//! The writes that the sidecar has seen begin, and has not yet seen end.
//!
//! Nothing on the disk says that a write has failed. So one that has not become a response ends when
//! it has not grown for a minute. Until then it is part of the surge as a write in progress.

use std::{
    collections::HashMap,
    fs::File,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags, open};

use super::{
    index::{Index, Stored},
    others::ABANDONED_AFTER,
};

/// The query that wrote a response begins to read its first page within this time.
const FIRST_READ: Duration = Duration::from_millis(500);
/// Far more than a broker writes at once, and far fewer than a process may have open.
const MAX_HELD: usize = 256;

pub struct OpenWrites {
    index: Arc<Mutex<Index>>,
    grown_at: HashMap<u64, Instant>,
    /// Temporary files, by the id of their response. See [`Self::hold`].
    held: HashMap<u64, File>,
    completed: HashMap<u64, Completed>,
}

/// A write that became a response less than [`FIRST_READ`] ago.
struct Completed {
    at: Instant,
    awaits_first_page: bool,
}

fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

impl OpenWrites {
    pub fn new(index: Arc<Mutex<Index>>) -> Self {
        Self {
            index,
            grown_at: HashMap::new(),
            held: HashMap::new(),
            completed: HashMap::new(),
        }
    }

    pub fn is_open(&self, id: u64) -> bool {
        self.grown_at.contains_key(&id)
    }

    pub fn has_just_completed(&self, id: u64) -> bool {
        self.completed.contains_key(&id)
    }

    /// Whether a read of this response would be the one that its own query makes.
    pub fn awaits_first_page(&self, id: u64) -> bool {
        (self.completed.get(&id)).is_some_and(|it| it.awaits_first_page)
    }

    /// A read has ended. The end of the first page is seen even if its beginning came before the
    /// watch, as it mostly does.
    pub fn end_first_page(&mut self, id: u64) {
        if let Some(completed) = self.completed.get_mut(&id) {
            completed.awaits_first_page = false;
        }
    }

    /// A result has reached this size, as a temporary file or as its copy.
    pub fn grow(&mut self, id: u64, bytes: u64) {
        self.grown_at.insert(id, Instant::now());
        self.index.lock().note_writing(id, now_ms(), bytes);
    }

    /// When the store is full, Pinot removes a temporary file the moment that it is whole. A handle
    /// still gives its length then. It also keeps its blocks, so it is not for the store's volume.
    pub fn hold(&mut self, id: u64, temporary: &Path) {
        if self.held.len() < MAX_HELD && !self.held.contains_key(&id) {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let handle = open(temporary, flags, Mode::empty());
            self.held.extend(handle.map(|handle| (id, handle.into())));
        }
    }

    /// A result's temporary file has been removed.
    pub fn release(&mut self, id: u64) {
        if let Some(Ok(metadata)) = self.held.remove(&id).map(|file| file.metadata()) {
            self.grow(id, metadata.len());
        }
    }

    pub fn complete(&mut self, id: u64, stored: &Stored) {
        let completed = Completed {
            at: Instant::now(),
            awaits_first_page: true,
        };
        self.completed.insert(id, completed);
        self.end(id, Some(stored));
    }

    /// Ends the writes that have failed, or whose response was deleted before it could be read.
    pub fn expire(&mut self, now: Instant) {
        self.completed.retain(|_, it| now - it.at < FIRST_READ);
        let is_over = |_: &u64, at: &mut Instant| now - *at >= ABANDONED_AFTER;
        for (id, _) in Vec::from_iter(self.grown_at.extract_if(is_over)) {
            self.end(id, None);
        }
    }

    fn end(&mut self, id: u64, stored: Option<&Stored>) {
        self.grown_at.remove(&id);
        self.held.remove(&id);
        self.index.lock().note_write_ended(id, now_ms(), stored);
    }
}
