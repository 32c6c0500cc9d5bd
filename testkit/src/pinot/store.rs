//! The data directory of a broker, or of several that share it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde_json::Value;

use super::log::Outcome;
use super::response::{Damage, Response, now_ms};

/// Like Pinot's ids, these are past 2^53, where a float would round them.
const FIRST_ID: u64 = 236_490_978_000_000_000;

/// Which of a store's brokers wrote a response.
pub(super) type Owner = usize;

#[derive(Clone)]
pub(super) struct Stored {
    pub id: u64,
    pub owner: Owner,
    pub submitted: i64,
    pub expires: i64,
    pub bytes: u64,
    /// A JSON array.
    pub tables: Arc<str>,
    pub damage: Option<Damage>,
    undeletable: bool,
}

impl Stored {
    pub(super) fn is_live(&self, now: i64) -> bool {
        self.expires > now
    }

    pub(super) fn disk_bytes(&self) -> u64 {
        disk_bytes(self.bytes)
    }
}

/// A result in blocks of 4 KiB, a block of metadata, and one for its directory.
pub(super) fn disk_bytes(bytes: u64) -> u64 {
    (bytes.div_ceil(4096) + 2).saturating_mul(4096)
}

#[derive(Default)]
pub(super) struct Store {
    pub responses: BTreeMap<u64, Stored>,
    /// Entries that are listed exactly as a test wrote them.
    pub verbatim: Vec<Value>,
    /// Another cleaner gets to some of the expired responses first.
    pub raced: bool,
    /// The directory itself is gone, until the next write.
    pub removed: bool,
    /// The host name of each owner.
    pub hosts: Vec<String>,
    /// How many milliseconds an owner's clock is ahead of this machine's.
    pub skews: BTreeMap<Owner, i64>,
    /// Where it is kept on a real disk too.
    pub on_disk: Option<std::path::PathBuf>,
    issued: u64,
}

impl Store {
    pub(super) fn skew(&self, owner: Owner) -> i64 {
        self.skews.get(&owner).copied().unwrap_or(0)
    }

    /// The time on the clock of `owner`.
    pub(super) fn now(&self, owner: Owner) -> i64 {
        now_ms() + self.skew(owner)
    }

    /// Adds responses a millisecond apart, oldest first; the last has exactly the given age.
    pub(super) fn add(&mut self, owner: Owner, count: usize, response: &Response) -> Range<u64> {
        let first = FIRST_ID + self.issued;
        self.issued += count as u64;
        let ids = first..FIRST_ID + self.issued;
        self.write(owner, ids.clone(), response);
        ids
    }

    /// The same under these ids, in place of any responses that have them.
    pub(super) fn write(&mut self, owner: Owner, ids: Range<u64>, response: &Response) {
        let now = self.now(owner);
        self.removed = false;
        for (id, earlier) in ids.rev().zip(0..) {
            let stored = Stored {
                id,
                owner,
                submitted: now - response.age_ms - earlier,
                expires: now + response.expires_in_ms,
                bytes: response.bytes,
                tables: response.tables.clone(),
                damage: None,
                undeletable: response.undeletable,
            };
            self.responses.insert(id, stored);
        }
    }

    pub(super) fn owned_by(&self, owner: Owner) -> impl Iterator<Item = &Stored> {
        let responses = self.responses.values();
        responses.filter(move |stored| stored.owner == owner)
    }

    pub(super) fn wipe(&mut self, reuse_ids: bool) {
        self.responses.clear();
        self.verbatim.clear();
        if reuse_ids {
            self.issued = 0;
        }
    }

    pub(super) fn get(&self, id: &str) -> Option<&Stored> {
        // Ids are file names to Pinot, so `007` is not `7`.
        let stored = self.responses.get(&id.parse().ok()?)?;
        let found = !id.starts_with(['0', '+']) && stored.damage != Some(Damage::Misnamed);
        found.then_some(stored)
    }

    pub(super) fn delete(&mut self, id: &str) -> Outcome {
        let Some(stored) = self.get(id).cloned() else {
            return self.delete_verbatim(id);
        };
        if stored.undeletable {
            return Outcome::Undeletable;
        }
        self.responses.remove(&stored.id);
        let live = stored.is_live(self.now(stored.owner));
        match stored.id % 4 {
            1 if self.raced && !live => Outcome::NotFound,
            3 if self.raced && !live => Outcome::Raced,
            _ => Outcome::Deleted {
                live,
                bytes: stored.bytes,
            },
        }
    }

    fn delete_verbatim(&mut self, id: &str) -> Outcome {
        let named = |entry: &mut Value| entry["requestId"] == id;
        match self.verbatim.extract_if(.., named).last() {
            Some(entry) => Outcome::Deleted {
                live: entry["expirationTimeMs"].as_i64() > Some(now_ms()),
                bytes: entry["bytesWritten"].as_u64().unwrap_or(0),
            },
            None => Outcome::NotFound,
        }
    }

    /// Removes what `owner` lists and had expired at `cutoff`, and says how many that was.
    pub(super) fn remove_expired(&mut self, owner: Owner, cutoff: i64) -> usize {
        let removable = |_: &u64, stored: &mut Stored| {
            let listed = stored.owner == owner && stored.damage.is_none();
            listed && !stored.is_live(cutoff) && !stored.undeletable
        };
        self.responses.extract_if(.., removable).count()
    }
}
