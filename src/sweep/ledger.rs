//! What became of a broker's selected responses, so that listing it again counts none of them twice.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::select::Response;
use crate::pinot::{Entry, ResponseId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Still to be deleted, after this many attempts.
    Waiting(u8),
    Failed,
    Deleted,
    Gone,
}

const FATES: [Fate; 6] = [
    Fate::Waiting(0),
    Fate::Waiting(1),
    Fate::Waiting(2),
    Fate::Failed,
    Fate::Deleted,
    Fate::Gone,
];
const FATE_BITS: u64 = 0b0111;
const LISTED_AGAIN: u64 = 0b1000;
const HASH_BITS: u64 = !(FATE_BITS | LISTED_AGAIN);

/// Eight bytes a response: a hash, its fate, and whether the latest listing had it. A collision
/// can miscount a response or keep it; it cannot delete one.
#[derive(Debug, Default)]
pub struct Ledger(Vec<u64>);

/// A restarted broker may reuse an id, but not with the same time.
fn hash(id: &ResponseId, submitted_ms: i64) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one((id, submitted_ms)) & HASH_BITS
}

fn fate(line: u64) -> Fate {
    FATES[(line & FATE_BITS) as usize]
}

impl Ledger {
    pub fn record(&mut self, response: &Response, fate: Fate) {
        let code = FATES.iter().position(|known| *known == fate).unwrap_or(0);
        self.0
            .push(hash(&response.id, response.submitted_ms) | code as u64);
    }

    pub fn begin_listing(&mut self) {
        self.0.iter_mut().for_each(|line| *line &= !LISTED_AGAIN);
        self.0.sort_unstable();
    }

    fn position(&self, id: &ResponseId, submitted_ms: i64) -> Option<usize> {
        if self.0.is_empty() {
            return None;
        }
        self.0
            .binary_search_by_key(&hash(id, submitted_ms), |line| line & HASH_BITS)
            .ok()
    }

    pub fn note_listed(&mut self, entry: &Entry) {
        if let Some(index) = entry
            .id
            .as_ref()
            .zip(entry.submitted_ms)
            .and_then(|(id, submitted)| self.position(id, submitted))
        {
            self.0[index] |= LISTED_AGAIN;
        }
    }

    /// Valid from `begin_listing` until the next `record`.
    pub fn fate_of(&self, response: &Response) -> Option<Fate> {
        self.position(&response.id, response.submitted_ms)
            .map(|index| fate(self.0[index]))
    }

    /// How many responses have a fate that `wanted` accepts, given whether they were listed again.
    pub fn count(&self, wanted: impl Fn(Fate, bool) -> bool) -> u64 {
        self.0
            .iter()
            .filter(|&&line| wanted(fate(line), line & LISTED_AGAIN != 0))
            .count() as u64
    }

    pub fn retain(&mut self, wanted: impl Fn(Fate, bool) -> bool) {
        self.0
            .retain(|&line| wanted(fate(line), line & LISTED_AGAIN != 0));
    }
}
