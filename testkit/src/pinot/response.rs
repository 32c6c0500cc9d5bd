//! What tests put into a broker's store, be it simulated or real.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde_json::Value;

const HOUR_MS: i64 = 3_600_000;

pub(crate) fn now_ms() -> i64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().expect("a clock past 1970"))
}

pub(super) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().expect("a sane duration")
}

/// A kind of response to add to a broker: 1,000 bytes from the table `events`, unless changed.
#[derive(Clone, Debug)]
pub struct Response {
    pub(crate) age_ms: i64,
    pub(crate) expires_in_ms: i64,
    pub(crate) bytes: u64,
    /// A JSON array.
    pub(crate) tables: Arc<str>,
    pub(crate) undeletable: bool,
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

/// What can be wrong with a response's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// Its metadata is cut short. It is not listed, and before 1.6 it cannot be deleted.
    CorruptMetadata,
    /// Its metadata is gone, with the same effect.
    MissingMetadata,
    /// Its directory has another name than its id, so every list fails.
    Misnamed,
}
