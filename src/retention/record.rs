//! Which deleted responses a run names in its status, so that their owners can learn why they went.
//!
//! Whoever has the id of a stored response can fetch its rows. So a response is added only once it
//! is gone, and is forgotten if its id is seen again.

mod compact;

use std::{cmp::Reverse, collections::HashSet, time::Duration};

use super::{Details, IdleTimes, Response, ResponseId, Verdict, tables::OTHER_TABLES};
use crate::api::{ApiDuration, DeletedResponse, Deletions, RuleName, clip};
use compact::{Log, time};

const MAX_DETAILED: usize = 200;
/// An expired response that was read this recently may still be missed.
const RECENTLY_READ: Duration = Duration::from_secs(600);
/// Names come from outside, and a record must fit in one object of the API.
const MAX_TABLES: usize = 4;
const MAX_NAME: usize = 128;

/// What one broker has lost in one run.
#[derive(Debug, Clone, Default)]
pub struct Record {
    log: Log,
    /// Those of the log that matter most, in the order of their priority.
    detailed: Vec<Detailed>,
    /// What the log had no room for.
    omitted: u64,
    /// Of all that rule 4 took, whether it is named or not.
    pub idle_times: IdleTimes,
}

/// The greatest keep their detail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Priority {
    read_ms: Option<i64>,
    bytes: u64,
}

#[derive(Debug, Clone)]
struct Detailed {
    id: ResponseId,
    priority: Priority,
    rule: RuleName,
    tables: Vec<String>,
    submitted_ms: i64,
    deleted_ms: i64,
    is_watched: bool,
}

impl Record {
    /// Whether somebody may miss this response once it is deleted.
    pub fn is_missed(response: &Response, details: &Details) -> bool {
        rule_of(response, details).is_some()
    }

    pub fn names(&self, id: &ResponseId) -> bool {
        self.log.has(id)
    }

    /// Whether [`Self::add`] may name this response. If not, it will not later either.
    pub fn would_name(&self, response: &Response, details: &Details) -> bool {
        Self::is_missed(response, details) && self.log.has_room()
    }

    /// Notes a response that is gone. It was deleted `after` the listing that `details` are of.
    pub fn add(&mut self, response: &Response, details: &Details, after: Duration) {
        let Some(rule) = rule_of(response, details) else {
            return;
        };
        if rule == RuleName::Pressure {
            let since_read = details.since_read(response);
            let idle = since_read.unwrap_or(details.age(response));
            self.idle_times.add(since_read.is_some(), idle + after);
        }
        self.forget(&response.id);
        if !self.log.has_room() {
            self.omitted += 1;
            return;
        }
        let deleted_ms = details.now_ms.saturating_add(after.as_millis() as i64);
        self.log.push(&response.id, rule, deleted_ms);

        let priority = Priority {
            read_ms: details.extras.read_ms(response),
            bytes: response.usage().disk_bytes(),
        };
        let is_before = |it: &Detailed| it.rank() < (Reverse(priority), &response.id);
        let place = self.detailed.partition_point(is_before);
        if place < MAX_DETAILED {
            let detailed = Detailed {
                id: response.id.clone(),
                priority,
                rule,
                tables: tables_of(response, details),
                submitted_ms: response.submitted_ms,
                deleted_ms,
                is_watched: details.extras.of(response).is_watched,
            };
            self.detailed.truncate(MAX_DETAILED - 1);
            self.detailed.insert(place, detailed);
        }
    }

    /// A response with this id is stored: it was not deleted after all, or the id has been reused.
    pub fn forget(&mut self, id: &ResponseId) {
        if self.log.forget(id) {
            self.detailed.retain(|it| it.id != *id);
        }
    }

    /// The records of a run's brokers, as its status has them. Returns `None` if all are empty.
    ///
    /// An id that this has named once, it names from then on, however much is added to any record.
    pub fn combine<'a>(records: impl Iterator<Item = (&'a str, &'a Self)>) -> Option<Deletions> {
        let records = Vec::from_iter(records.map(|(name, it)| (clip(name, MAX_NAME), it)));
        let logs = Vec::from_iter(records.iter().map(|(name, it)| (name.as_str(), &it.log)));
        compact::share_room(&logs);

        let mut deletions = Deletions::default();
        let mut detailed = Vec::new();
        for (place, (_, record)) in records.iter().enumerate() {
            let unnamed = HashSet::<_>::from_iter(record.log.unnamed().map(|it| &it.id));
            deletions.omitted += record.omitted + unnamed.len() as u64;
            let named = record
                .detailed
                .iter()
                .filter(|it| !unnamed.contains(&it.id));
            detailed.extend(named.map(|it| (place, it)));
        }
        detailed.sort_by_key(|(_, it)| it.rank());
        detailed.truncate(MAX_DETAILED);

        let has_detail = HashSet::<_>::from_iter(detailed.iter().map(|(at, it)| (*at, &it.id)));
        for (place, (broker, log)) in logs.into_iter().enumerate() {
            let others = log
                .named()
                .filter(|it| !has_detail.contains(&(place, &it.id)));
            deletions.compact.extend(compact::groups(broker, others));
        }
        let status = |(place, it): (usize, &Detailed)| it.status(&records[place].0);
        deletions.responses = detailed.into_iter().map(status).collect();
        Some(deletions).filter(|all| *all != Deletions::default())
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

fn tables_of(response: &Response, details: &Details) -> Vec<String> {
    let mut names = details.sets.names(response.tables);
    let first = names.by_ref().take(MAX_TABLES);
    let mut tables: Vec<_> = first.map(|name| clip(name.as_str(), MAX_NAME)).collect();
    tables.extend(names.next().map(|_| OTHER_TABLES.to_owned()));
    tables.shrink_to_fit();
    tables
}

impl Detailed {
    fn rank(&self) -> (Reverse<Priority>, &ResponseId) {
        (Reverse(self.priority), &self.id)
    }

    fn status(&self, broker: &str) -> DeletedResponse {
        let age_ms = self.deleted_ms.saturating_sub(self.submitted_ms).max(0);
        DeletedResponse {
            id: self.id.to_string(),
            broker: broker.into(),
            rule: self.rule,
            time: time(self.deleted_ms),
            tables: self.tables.clone(),
            bytes: self.priority.bytes,
            age: ApiDuration(Duration::from_secs(age_ms as u64 / 1000)).to_string(),
            last_read_time: self.priority.read_ms.map(time),
            watched: self.is_watched,
        }
    }
}

#[cfg(test)]
mod tests;
