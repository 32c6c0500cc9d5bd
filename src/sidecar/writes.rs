//! The writes that the sidecar has seen begin, and has not yet seen end.
//!
//! Nothing on the disk says that a write has failed. So one that has not become a response ends when
//! nothing has been seen of it for a minute.

use std::{
    collections::HashMap,
    fs::File,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags, open};

use super::{
    disk::{Response, now_ms},
    index::Index,
    others::ABANDONED_AFTER,
};

/// The last steps of a write, from the end of the result's copy on, are noticed within this time.
const LAST_STEPS: Duration = Duration::from_millis(500);
/// Far more than a broker writes at once, and far fewer than a process may have open.
const MAX_HELD: usize = 256;

pub struct OpenWrites {
    index: Arc<Mutex<Index>>,
    open: HashMap<u64, OpenWrite>,
    /// Temporary files, by the id of their response. See [`Self::hold`].
    held: HashMap<u64, File>,
    /// When each write became a response, for [`LAST_STEPS`].
    completed: HashMap<u64, Instant>,
}

struct OpenWrite {
    seen_at: Instant,
    /// The size of its result's temporary file.
    temporary_bytes: u64,
    /// When that file went, until what is left of it has been counted.
    temporary_went: Option<(Instant, i64)>,
}

impl OpenWrites {
    pub fn new(index: Arc<Mutex<Index>>) -> Self {
        Self {
            index,
            open: HashMap::new(),
            held: HashMap::new(),
            completed: HashMap::new(),
        }
    }

    pub fn is_open(&self, id: u64) -> bool {
        self.open.contains_key(&id)
    }

    pub fn has_just_completed(&self, id: u64) -> bool {
        self.completed.contains_key(&id)
    }

    fn see(&mut self, id: u64) -> &mut OpenWrite {
        let seen_at = Instant::now();
        let write = self.open.entry(id).or_insert(OpenWrite {
            seen_at,
            temporary_bytes: 0,
            temporary_went: None,
        });
        write.seen_at = seen_at;
        write
    }

    /// A response's directory has this size. If it has not been measured before, it counts only if
    /// it is known to have been absent at some time.
    pub fn measure_directory(&mut self, id: u64, bytes: u64, absent_ms: Option<i64>) {
        self.see(id);
        let (mut index, now_ms) = (self.index.lock(), now_ms());
        match absent_ms {
            Some(absent_ms) => index.surge.begin(id, absent_ms, 0),
            None => index.surge.begin(id, now_ms, bytes),
        }
        index.note_writing(id, now_ms, bytes);
    }

    /// A result's temporary file has grown to this size.
    pub fn measure_temporary(&mut self, id: u64, bytes: u64) {
        self.see(id).temporary_bytes = bytes;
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
            self.measure_temporary(id, metadata.len());
        }
        if let Some(write) = self.open.get_mut(&id) {
            write.temporary_went = Some((Instant::now(), now_ms()));
        }
    }

    pub fn complete(&mut self, id: u64, response: &Response) {
        self.completed.insert(id, Instant::now());
        self.open.remove(&id);
        self.held.remove(&id);
        // A file server's clock may be ahead of this one.
        let written_ms = response.written_ms.min(now_ms());
        (self.index.lock()).note_write_ended(id, written_ms, Some(&response.stored));
    }

    /// Counts and ends the writes that have failed, or whose response was deleted unseen.
    pub fn expire(&mut self, now: Instant) {
        self.completed.retain(|_, at| now - *at < LAST_STEPS);
        let mut index = self.index.lock();
        self.open.retain(|&id, write| {
            let no_response_followed = |(at, _): &mut (Instant, i64)| now - *at >= LAST_STEPS;
            if let Some((_, went_ms)) = write.temporary_went.take_if(no_response_followed) {
                index.surge.count_rest(id, went_ms, write.temporary_bytes);
            }
            let is_over = now - write.seen_at >= ABANDONED_AFTER;
            if is_over {
                self.held.remove(&id);
                index.note_write_ended(id, now_ms(), None);
            }
            !is_over
        });
    }
}
