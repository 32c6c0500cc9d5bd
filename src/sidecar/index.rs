//! What the sidecar holds of a store: 40 bytes for each response, and each writer once.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use super::surge::Surge;
use crate::protocol::{Item, Overview, Version, Writer};

/// Past this, the tables of new writers count as unreadable, and then their responses are left out.
const MAX_WRITER_BYTES: usize = 16 << 20;

/// A complete response.
#[derive(Debug, Clone, PartialEq)]
pub struct Stored {
    pub submitted_ms: i64,
    pub expires_ms: i64,
    pub bytes: u64,
    pub disk: u64,
    pub writer: Writer,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Record {
    pub submitted_ms: i64,
    pub expires_ms: i64,
    pub bytes: u64,
    disk_kib: u32,
    pub writer: u16,
    /// Whether the scan that is under way has found it.
    is_found: bool,
    pub is_watched: bool,
}

impl Record {
    pub fn disk(&self) -> u64 {
        u64::from(self.disk_kib) << 10
    }
}

pub struct Index {
    max_responses: usize,
    pub responses: BTreeMap<u64, Record>,
    /// Rises whenever anything that an [`Item`] says has changed.
    pub changes: u64,
    unwatched: u64,
    /// Each writer that is in use, and how many responses it has.
    writers: HashMap<u16, (Arc<Writer>, u32)>,
    numbers: HashMap<Arc<Writer>, u16>,
    next_number: u16,
    writer_bytes: usize,
    /// When each of the paged responses was last read.
    read_ms: HashMap<u64, i64>,
    pub surge: Surge,
    /// What the watcher last found besides responses, and when. An error says why it found nothing.
    pub state: Result<(Overview, Instant), String>,
}

fn size_of_writer(writer: &Writer) -> usize {
    let tables = writer.tables.iter().flatten().map(|table| table.len() + 32);
    400 + tables.sum::<usize>()
}

impl Index {
    pub fn new(max_responses: usize) -> Self {
        Self {
            max_responses,
            responses: BTreeMap::new(),
            changes: 0,
            unwatched: 0,
            writers: HashMap::new(),
            numbers: HashMap::new(),
            next_number: 0,
            writer_bytes: 0,
            read_ms: HashMap::new(),
            surge: Surge::default(),
            state: Err("it is still reading the store".into()),
        }
    }

    pub fn is_full(&self) -> bool {
        self.responses.len() >= self.max_responses
    }

    /// Returns whether there was room for it. It counts as watched until [`Self::set_watched`].
    pub fn insert(&mut self, id: u64, stored: Stored) -> bool {
        let is_same = |old: &Record| old.submitted_ms == stored.submitted_ms;
        let read_ms = self
            .responses
            .get(&id)
            .filter(|old| is_same(old))
            .and(self.read_ms.get(&id).copied());
        self.remove(id);
        let Some(writer) = (!self.is_full())
            .then(|| self.intern(stored.writer))
            .flatten()
        else {
            return false;
        };
        let record = Record {
            submitted_ms: stored.submitted_ms,
            expires_ms: stored.expires_ms,
            bytes: stored.bytes,
            disk_kib: stored.disk.div_ceil(1024).clamp(1, u32::MAX.into()) as u32,
            writer,
            is_found: true,
            is_watched: true,
        };
        self.responses.insert(id, record);
        self.changes += 1;
        self.read_ms.extend(read_ms.map(|read_ms| (id, read_ms)));
        true
    }

    fn intern(&mut self, mut writer: Writer) -> Option<u16> {
        let is_crowded = self.writer_bytes > MAX_WRITER_BYTES || self.writers.len() > 60_000;
        if is_crowded && !self.numbers.contains_key(&writer) {
            writer.tables = None;
        }
        let number = match self.numbers.get(&writer) {
            Some(&number) => number,
            None if self.writers.len() > 65_000 => return None,
            None => {
                while self.writers.contains_key(&self.next_number) {
                    self.next_number = self.next_number.wrapping_add(1);
                }
                self.writer_bytes += size_of_writer(&writer);
                let writer = Arc::new(writer);
                self.numbers.insert(writer.clone(), self.next_number);
                self.writers.insert(self.next_number, (writer, 0));
                self.next_number
            }
        };
        self.writers.get_mut(&number)?.1 += 1;
        Some(number)
    }

    pub fn remove(&mut self, id: u64) -> Option<Record> {
        let record = self.responses.remove(&id)?;
        self.changes += 1;
        self.unwatched -= u64::from(!record.is_watched);
        self.read_ms.remove(&id);
        let (writer, uses) = self.writers.get_mut(&record.writer)?;
        *uses -= 1;
        if *uses == 0 {
            self.writer_bytes -= size_of_writer(writer);
            self.numbers.remove(writer);
            self.writers.remove(&record.writer);
        }
        Some(record)
    }

    pub fn set_watched(&mut self, id: u64, is_watched: bool) {
        if let Some(record) = self.responses.get_mut(&id)
            && record.is_watched != is_watched
        {
            record.is_watched = is_watched;
            self.unwatched = self.unwatched + u64::from(!is_watched) - u64::from(is_watched);
            self.changes += 1;
        }
    }

    /// A page of this response has been fetched, other than the query's own first one.
    pub fn note_page(&mut self, id: u64, now_ms: i64) {
        if self.responses.contains_key(&id) {
            self.read_ms.insert(id, now_ms);
            self.changes += 1;
        }
    }

    /// The response has been written again.
    pub fn forget_pages(&mut self, id: u64) {
        self.changes += u64::from(self.read_ms.remove(&id).is_some());
    }

    /// When each of the paged responses was last read.
    pub fn read_ms(&self) -> &HashMap<u64, i64> {
        &self.read_ms
    }

    pub fn used_ms(&self, id: u64, submitted_ms: i64) -> i64 {
        self.read_ms.get(&id).copied().unwrap_or(submitted_ms)
    }

    /// A response is being written, and its directory has reached this size.
    pub fn note_writing(&mut self, id: u64, now_ms: i64, bytes: u64) {
        self.surge.measure(id, now_ms, bytes);
    }

    /// A write has ended: in this response, or else in nothing. Call it once for each write.
    pub fn note_write_ended(&mut self, id: u64, at_ms: i64, stored: Option<&Stored>) {
        if let Some(stored) = stored {
            self.surge.begin(id, stored.submitted_ms.min(at_ms), 0);
            self.surge.measure(id, at_ms, stored.disk);
        }
        self.surge.end(id);
    }

    pub fn begin_scan(&mut self) {
        (self.responses.values_mut()).for_each(|record| record.is_found = false);
    }

    /// A scan has come across this name. Returns whether it is a known response.
    pub fn mark_found(&mut self, id: u64) -> bool {
        (self.responses.get_mut(&id)).is_some_and(|record| {
            record.is_found = true;
            true
        })
    }

    /// The responses that a whole scan did not come across.
    pub fn not_found(&self) -> Vec<u64> {
        let missing = self.responses.iter().filter(|(_, record)| !record.is_found);
        missing.map(|(&id, _)| id).collect()
    }

    pub fn overview(&self, now_ms: i64, since_ms: Option<i64>) -> Result<Overview, String> {
        let (overview, at) = self.state.clone()?;
        let mut brokers = self.numbers.keys().map(|writer| writer.broker);
        let first = brokers.next();
        Ok(Overview {
            version: Some(Version::own()),
            now_ms,
            age_ms: at.elapsed().as_millis() as u64,
            responses: self.responses.len() as u64,
            unwatched: Some(self.unwatched),
            several_brokers: brokers.any(|broker| Some(broker) != first),
            surge_bytes: since_ms.map_or(0, |since_ms| self.surge.largest(since_ms, now_ms)),
            ..overview
        })
    }

    pub fn item(&self, id: u64, record: &Record) -> Item<Arc<Writer>> {
        let writer = self.writers.get(&record.writer);
        Item {
            id: id.to_string(),
            submitted_ms: record.submitted_ms,
            expires_ms: record.expires_ms,
            bytes: record.bytes,
            disk_bytes: record.disk(),
            read_ms: self.read_ms.get(&id).copied(),
            watched: Some(record.is_watched),
            batch: None,
            writer: writer.map(|(writer, _)| writer.clone()).unwrap_or_default(),
        }
    }
}
