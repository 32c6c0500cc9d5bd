//! When a run that is under way writes its status, and with which record of deletions.
//!
//! etcd stores the whole object for each write, and a full record is ten times the rest. So the
//! record changes seldom, and the longer it is, the less often the progress beside it is written.

use std::time::Duration;

use tokio::time::Instant;

use crate::api::Deletions;

/// How often [`Cadence::due`] is asked.
pub const PROGRESS_EVERY: Duration = Duration::from_secs(2);
/// With the wait for the next question, and the write itself, this stays within 30 seconds.
const RECORD_EVERY: Duration = Duration::from_secs(24);
const PAUSE_FOR_EACH_RESPONSE: Duration = Duration::from_millis(120);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Due {
    /// The counts, with the record as it is stored.
    Progress,
    /// The counts, and the record as it is now.
    Record,
}

pub struct Cadence {
    progress_at: Instant,
    record_at: Instant,
}

impl Cadence {
    pub fn new(now: Instant) -> Self {
        Self {
            progress_at: now,
            record_at: now,
        }
    }

    pub fn due(&self, now: Instant, stored: Option<&Deletions>) -> Option<Due> {
        let responses = stored.map_or(0, |record| record.responses.len());
        if now - self.record_at >= RECORD_EVERY {
            Some(Due::Record)
        } else if now - self.progress_at >= PAUSE_FOR_EACH_RESPONSE * responses as u32 {
            Some(Due::Progress)
        } else {
            None
        }
    }

    /// The stored status has been brought up to date.
    pub fn note_written(&mut self, due: Due, now: Instant) {
        self.progress_at = now;
        if due == Due::Record {
            self.record_at = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    /// What is written in two minutes, beside a record of so many responses.
    fn writes(responses: usize) -> Vec<Due> {
        let response = json!({
            "id": "1", "broker": "b", "rule": "pressure", "time": "2026-06-01T12:00:00Z",
            "tables": [], "bytes": 1, "age": "1s",
        });
        let record = from_value(json!({"responses": vec![response; responses]})).unwrap();
        let start = Instant::now();
        let mut cadence = Cadence::new(start);
        let write = |tick| {
            let now = start + tick * PROGRESS_EVERY;
            let due = cadence.due(now, Some(&record))?;
            cadence.note_written(due, now);
            Some(due)
        };
        (1..=60).filter_map(write).collect()
    }

    #[test]
    fn the_record_is_renewed_within_30_seconds_and_a_long_one_is_written_no_more_often() {
        for (responses, in_all) in [(0, 60), (16, 60), (100, 10), (200, 5)] {
            let writes = writes(responses);
            let records = writes.iter().filter(|due| **due == Due::Record);
            assert_eq!(records.count(), 5, "{responses}");
            assert_eq!(writes.len(), in_all, "{responses}");
        }
    }
}
