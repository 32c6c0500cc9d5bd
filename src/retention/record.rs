//! Which deleted responses a run names in its status, so that their owners can learn why they went.
//!
//! Whoever has the id of a stored response can fetch its rows. So a response is added only once it
//! is gone, and is forgotten if its id is seen again.

use std::{cmp::Reverse, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use super::{Details, Response, ResponseId, Rules, Verdict, tables::OTHER_TABLES};
use crate::api::{ApiDuration, DeletedResponse, Deletions, RuleName, clip, whole_second};

const MAX_RESPONSES: usize = 200;
/// An expired response that was read this recently may still be missed.
const RECENTLY_READ: Duration = Duration::from_secs(600);
/// Names come from outside, and a record must fit in one object of the API.
const MAX_TABLES: usize = 4;
const MAX_NAME: usize = 128;

/// What one broker has lost in one run.
#[derive(Debug, Clone, Default)]
pub struct Record {
    /// In the order of their ids.
    entries: Vec<Entry>,
    omitted: u64,
}

/// When there is no room for all, the greatest are kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    was_being_read: bool,
    bytes: u64,
}

impl Priority {
    fn of(response: &Response, details: &Details, rules: &Rules) -> Self {
        Self {
            was_being_read: rules.is_being_read(read_ms(response, details), details.now_ms),
            bytes: response.usage().disk_bytes(),
        }
    }
}

#[derive(Debug, Clone)]
struct Entry {
    id: ResponseId,
    priority: Priority,
    rule: RuleName,
    tables: Vec<String>,
    submitted_ms: i64,
    deleted_ms: i64,
    read_ms: Option<i64>,
}

impl Record {
    /// Whether [`Self::add`] would name this response. If not, it will not later either.
    pub fn would_name(&self, response: &Response, details: &Details, rules: &Rules) -> bool {
        let outranks = |priority| self.entries.iter().any(|it| it.priority < priority);
        rule_of(response, details).is_some()
            && (self.entries.len() < MAX_RESPONSES
                || outranks(Priority::of(response, details, rules)))
    }

    /// Notes a response that is gone. It was deleted `after` the listing that `details` are of.
    pub fn add(&mut self, response: &Response, details: &Details, after: Duration, rules: &Rules) {
        let Some(rule) = rule_of(response, details) else {
            return;
        };
        let priority = Priority::of(response, details, rules);
        self.forget(&response.id);
        if !self.make_room_for(priority) {
            return;
        }
        let entry = Entry {
            id: response.id.clone(),
            priority,
            rule,
            tables: tables_of(response, details),
            submitted_ms: response.submitted_ms,
            deleted_ms: details.now_ms.saturating_add(after.as_millis() as i64),
            read_ms: read_ms(response, details),
        };
        let place = self.entries.partition_point(|other| other.id < entry.id);
        self.entries.insert(place, entry);
    }

    /// A response with this id is stored: it was not deleted after all, or the id has been reused.
    pub fn forget(&mut self, id: &ResponseId) {
        if let Ok(place) = self.entries.binary_search_by(|entry| entry.id.cmp(id)) {
            self.entries.remove(place);
        }
    }

    fn make_room_for(&mut self, priority: Priority) -> bool {
        if self.entries.len() < MAX_RESPONSES {
            return true;
        }
        self.omitted += 1;
        let places = 0..self.entries.len();
        let least = places.min_by_key(|&place| self.entries[place].priority);
        let least = least.filter(|&place| self.entries[place].priority < priority);
        least.map(|place| self.entries.remove(place)).is_some()
    }

    /// The records of a run's brokers, as its status has them. Returns `None` if all are empty.
    pub fn combine<'a>(records: impl Iterator<Item = (&'a str, &'a Self)>) -> Option<Deletions> {
        let mut all = Vec::new();
        let mut omitted = 0;
        for (broker, record) in records {
            all.extend(record.entries.iter().map(|entry| (broker, entry)));
            omitted += record.omitted;
        }
        all.sort_by_key(|(_, entry)| Reverse(entry.priority));
        omitted += all.len().saturating_sub(MAX_RESPONSES) as u64;
        let kept = all.into_iter().take(MAX_RESPONSES);
        let responses = kept.map(|(broker, entry)| entry.status(broker)).collect();
        Some(Deletions { responses, omitted }).filter(|all| *all != Deletions::default())
    }
}

/// `None` for a response that nobody will miss.
fn rule_of(response: &Response, details: &Details) -> Option<RuleName> {
    let since_read = details.since_read(response);
    let was_read_recently = since_read.is_some_and(|since| since < RECENTLY_READ);
    match response.verdict {
        Verdict::Expired if was_read_recently => Some(RuleName::Expired),
        Verdict::TooOld => Some(RuleName::TooOld),
        Verdict::OverBudget => Some(RuleName::OverBudget),
        Verdict::Pressure => Some(RuleName::Pressure),
        _ => None,
    }
}

fn read_ms(response: &Response, details: &Details) -> Option<i64> {
    let since_read = details.since_read(response)?;
    Some(details.now_ms - since_read.as_millis() as i64)
}

fn tables_of(response: &Response, details: &Details) -> Vec<String> {
    let mut names = details.sets.names(response.tables);
    let first = names.by_ref().take(MAX_TABLES);
    let mut tables: Vec<_> = first.map(|name| clip(name.as_str(), MAX_NAME)).collect();
    tables.extend(names.next().map(|_| OTHER_TABLES.to_owned()));
    tables.shrink_to_fit();
    tables
}

/// A broker's clock may say anything, and the API server refuses a time that it cannot write.
fn time(ms: i64) -> Time {
    let time = Timestamp::from_millisecond(ms.max(0));
    whole_second(time.unwrap_or(Timestamp::UNIX_EPOCH))
}

impl Entry {
    fn status(&self, broker: &str) -> DeletedResponse {
        let age_ms = self.deleted_ms.saturating_sub(self.submitted_ms).max(0);
        DeletedResponse {
            id: self.id.to_string(),
            broker: clip(broker, MAX_NAME),
            rule: self.rule,
            time: time(self.deleted_ms),
            tables: self.tables.clone(),
            bytes: self.priority.bytes,
            age: ApiDuration(Duration::from_secs(age_ms as u64 / 1000)).to_string(),
            last_read_time: self.read_ms.map(time),
        }
    }
}

#[cfg(test)]
mod tests;
