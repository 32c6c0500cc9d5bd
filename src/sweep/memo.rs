//! A broker's last listing, remembered so that its responses can be reclaimed if it leaves.

use crate::{
    pinot::{BrokerId, Entry, ResponseId},
    retention::{MemoryPermit, Response, TableNames, TableSet},
};

#[derive(Debug, Default)]
pub struct Memo {
    pub broker: Option<BrokerId>,
    /// By id, once the listing is complete.
    entries: Vec<Remembered>,
    names: TableNames,
    permit: MemoryPermit,
    weight: usize,
}

#[derive(Debug)]
struct Remembered {
    id: ResponseId,
    submitted_ms: i64,
    expires_ms: i64,
    bytes: u64,
    tables: Option<TableSet>,
    own: bool,
    gone: bool,
}

impl Memo {
    pub fn new(permit: MemoryPermit) -> Self {
        Self {
            permit,
            ..Self::default()
        }
    }

    /// What the memory limit has no room for is not remembered.
    pub fn add(&mut self, entry: &Entry, own: bool) {
        let Some(id) = entry.id.clone() else { return };
        let weight = self.weight + size_of::<Remembered>() + id.heap_size();
        if !self.permit.covers(weight / size_of::<Response>()) {
            return;
        }
        (self.weight, self.broker) = (weight, self.broker.or(entry.broker));
        self.entries.push(Remembered {
            id,
            submitted_ms: entry.submitted_ms.unwrap_or(0),
            expires_ms: entry.expires_ms.unwrap_or(0),
            bytes: entry.bytes.unwrap_or(0),
            tables: entry
                .tables
                .as_ref()
                .map(|tables| self.names.learn(tables).0),
            own,
            gone: false,
        });
    }

    pub fn complete(&mut self) {
        self.entries.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        self.entries.shrink_to_fit();
    }

    pub fn is_empty(&self) -> bool {
        self.entries.iter().all(|entry| entry.gone)
    }

    pub fn forget(&mut self, id: &ResponseId) {
        let first = self.entries.partition_point(|entry| entry.id < *id);
        let repeats = self.entries[first..]
            .iter_mut()
            .take_while(|entry| entry.id == *id);
        repeats.for_each(|entry| entry.gone = true);
    }

    /// Lists what is left of it, with whether each entry was known to be the broker's own.
    pub fn replay(&self, mut each: impl FnMut(Entry, bool)) {
        for stored in self.entries.iter().filter(|entry| !entry.gone) {
            let entry = Entry {
                id: Some(stored.id.clone()),
                submitted_ms: Some(stored.submitted_ms),
                expires_ms: Some(stored.expires_ms),
                bytes: Some(stored.bytes),
                broker: self.broker,
                tables: stored
                    .tables
                    .and_then(|set| self.names.listed(set))
                    .map(Vec::from),
                ..Entry::default()
            };
            each(entry, stored.own);
        }
    }
}
