//! The responses that a broker holds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::log::Outcome;

const HOUR_MS: i64 = 3_600_000;
/// Like Pinot's ids, these are past 2^53, where a float would round them.
const FIRST_ID: u64 = 236_490_978_000_000_000;

pub(super) fn now_ms() -> i64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().expect("a clock past 1970"))
}

fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().expect("a sane duration")
}

/// A kind of response to add to a broker: 1,000 bytes from the table `events`, unless changed.
#[derive(Clone, Debug)]
pub struct Response {
    age_ms: i64,
    expires_in_ms: i64,
    bytes: u64,
    tables: Arc<str>,
    undeletable: bool,
}

impl Response {
    /// Two hours old, and expired for one.
    pub fn expired() -> Self {
        Self {
            age_ms: 2 * HOUR_MS,
            expires_in_ms: -HOUR_MS,
            ..Self::live()
        }
    }

    /// Ten minutes old, so past the default `minAge`, and good for another hour.
    pub fn live() -> Self {
        Self {
            age_ms: HOUR_MS / 6,
            expires_in_ms: HOUR_MS,
            bytes: 1000,
            tables: r#"["events"]"#.into(),
            undeletable: false,
        }
    }

    /// Submitted this long before it is added. Its expiry stays as it is.
    pub fn age(mut self, age: Duration) -> Self {
        self.age_ms = millis(age);
        self
    }

    /// Expires this long after it is added.
    pub fn expires_in(mut self, time: Duration) -> Self {
        self.expires_in_ms = millis(time);
        self
    }

    /// Of this size.
    pub fn bytes(mut self, bytes: u64) -> Self {
        self.bytes = bytes;
        self
    }

    /// From a query on these tables.
    pub fn tables(mut self, tables: &[&str]) -> Self {
        self.tables = Value::from(tables).to_string().into();
        self
    }

    /// Listed, but every DELETE gives 500 with `Permission denied`, and the files stay.
    pub fn undeletable(mut self) -> Self {
        self.undeletable = true;
        self
    }
}

#[derive(Clone)]
pub(super) struct Stored {
    pub id: u64,
    pub submitted: i64,
    pub expires: i64,
    pub bytes: u64,
    /// A JSON array.
    pub tables: Arc<str>,
    undeletable: bool,
}

impl Stored {
    pub(super) fn is_live(&self, now: i64) -> bool {
        self.expires > now
    }
}

#[derive(Default)]
pub(super) struct Store {
    pub responses: BTreeMap<u64, Stored>,
    /// Entries that are listed exactly as a test wrote them.
    pub verbatim: Vec<Value>,
    /// Another cleaner gets to some of the expired responses first.
    pub raced: bool,
    issued: u64,
}

impl Store {
    /// Adds responses a millisecond apart, oldest first; the last has exactly the given age.
    pub(super) fn add(&mut self, count: usize, response: &Response) -> std::ops::Range<u64> {
        let now = now_ms();
        let first = FIRST_ID + self.issued;
        self.issued += count as u64;
        let ids = first..FIRST_ID + self.issued;
        for (id, earlier) in ids.clone().zip((0..count as i64).rev()) {
            let stored = Stored {
                id,
                submitted: now - response.age_ms - earlier,
                expires: now + response.expires_in_ms,
                bytes: response.bytes,
                tables: response.tables.clone(),
                undeletable: response.undeletable,
            };
            self.responses.insert(id, stored);
        }
        ids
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
        Some(stored).filter(|_| !id.starts_with(['0', '+']))
    }

    pub(super) fn delete(&mut self, id: &str) -> Outcome {
        let Some(stored) = self.get(id).cloned() else {
            return self.delete_verbatim(id);
        };
        if stored.undeletable {
            return Outcome::Undeletable;
        }
        self.responses.remove(&stored.id);
        let live = stored.is_live(now_ms());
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

    /// Removes what had expired at `cutoff`, and says how many that was.
    pub(super) fn remove_expired(&mut self, cutoff: i64) -> usize {
        let before = self.responses.len();
        self.responses
            .retain(|_, stored| stored.is_live(cutoff) || stored.undeletable);
        before - self.responses.len()
    }
}
