//! One store as it really is, and the sidecar's index of it.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::{
    protocol::{BrokerId, Overview, Writer},
    sidecar::{Index, Stored},
};

#[derive(Debug, Clone)]
pub struct File {
    pub owner: usize,
    pub table: &'static str,
    pub submitted_ms: i64,
    pub expires_ms: i64,
    pub read_ms: Option<i64>,
    /// The last read that its owner's sidecar has told the operator of.
    pub told_read_ms: Option<i64>,
    pub disk: u64,
}

pub struct Disk {
    pub responses: BTreeMap<u64, File>,
    /// What each write in progress has reached.
    writing: BTreeMap<u64, u64>,
    stored: u64,
    pub index: Index,
    /// The responses that are gone, and when the index will know it.
    pub unnoticed: BTreeMap<u64, (Instant, File)>,
    pub peak: u64,
    /// How many responses have ever been removed.
    pub removals: u64,
}

impl File {
    pub fn as_stored(&self) -> Stored {
        let host = format!("b{}", self.owner);
        Stored {
            submitted_ms: self.submitted_ms,
            expires_ms: self.expires_ms,
            bytes: self.disk - 8192,
            disk: self.disk,
            writer: Writer {
                broker: Some(BrokerId::of(&host)),
                host: Some(host),
                port: None,
                tables: Some(vec![self.table.into()]),
            },
        }
    }
}

impl Disk {
    pub fn new() -> Self {
        let mut index = Index::new(usize::MAX);
        index.state = Ok((Overview::default(), Instant::now().into()));
        Self {
            responses: BTreeMap::new(),
            writing: BTreeMap::new(),
            stored: 0,
            index,
            unnoticed: BTreeMap::new(),
            peak: 0,
            removals: 0,
        }
    }

    pub fn writing(&self) -> u64 {
        self.writing.values().sum()
    }

    pub fn size(&self) -> u64 {
        self.stored + self.writing()
    }

    /// A response that was there before the sidecar started.
    pub fn hold(&mut self, id: u64, file: File) {
        if self.unnoticed.remove(&id).is_some() {
            self.index.remove(id);
        }
        self.index.insert(id, file.as_stored());
        self.stored += file.disk;
        self.responses.insert(id, file);
        self.peak = self.peak.max(self.size());
    }

    pub fn grow(&mut self, id: u64, now_ms: i64, bytes: u64) {
        self.writing.insert(id, bytes);
        self.index.note_writing(id, now_ms, bytes);
        self.peak = self.peak.max(self.size());
    }

    /// Ends a write, in a response or in nothing.
    pub fn end_write(&mut self, id: u64, now_ms: i64, file: Option<File>) {
        self.writing.remove(&id);
        let stored = file.as_ref().map(File::as_stored);
        self.index.note_write_ended(id, now_ms, stored.as_ref());
        if let Some(file) = file {
            self.hold(id, file);
        }
    }

    pub fn page(&mut self, id: u64, now_ms: i64) {
        if let Some(file) = self
            .responses
            .get_mut(&id)
            .filter(|it| now_ms > it.submitted_ms)
        {
            file.read_ms = Some(now_ms);
            self.index.note_page(id, now_ms);
        }
    }

    /// Brings the index as far up to date as a sidecar would be by now.
    pub fn catch_up(&mut self) {
        for (id, _) in self
            .unnoticed
            .extract_if(.., |_, (at, _)| *at <= Instant::now())
        {
            self.index.remove(id);
        }
    }

    pub fn remove(&mut self, id: u64, noticed: Instant) -> Option<File> {
        let file = self.responses.remove(&id)?;
        self.unnoticed.insert(id, (noticed, file.clone()));
        self.stored -= file.disk;
        self.removals += 1;
        Some(file)
    }
}
