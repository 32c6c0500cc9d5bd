//! A guard run: the record under which all of one burst's deletes are sent. Its result is the sum
//! of those deletes, and no look can fail it.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use super::broker::Pick;
use crate::{
    api::{Amount, add_counts},
    pinot::{Class, Failure},
    retention::{Evicted, EvictedByTable, Summary, Usage, Verdict},
    run::GRACE,
    source::Broker,
    sweep::{BrokerReport, Ending, Report},
};

/// A burst is over when no broker has needed a delete for this long.
const QUIET: Duration = Duration::from_secs(60);
/// Further responses that fail are not counted.
const MAX_FAILED: usize = 100_000;

#[derive(Debug)]
pub enum Outcome {
    Deleted,
    Gone,
    Failed(Failure),
    /// It was counted as deleted, and is still there.
    Returned,
}

pub struct GuardRun {
    last_needed: Instant,
    /// No delete is sent after this.
    pub deadline: Instant,
    brokers: BTreeMap<String, Tally>,
}

#[derive(Default)]
struct Tally {
    first: Option<Summary>,
    capacity: Option<Result<u64, String>>,
    listed: u64,
    remaining: Usage,
    deleted: [Usage; Verdict::RULES.len()],
    reclaimed: u64,
    gone: u64,
    /// The keys of the responses that failed, and have not been deleted since.
    failed: HashSet<u64>,
    failure: Option<Failure>,
    evicted: EvictedByTable,
}

impl GuardRun {
    pub fn new(now: Instant, timeout: Duration) -> Self {
        Self {
            last_needed: now,
            deadline: now + timeout,
            brokers: BTreeMap::new(),
        }
    }

    pub fn is_open(&self, now: Instant) -> bool {
        now < self.deadline.min(self.last_needed + QUIET)
    }

    /// When it ends, even if deletes are still in flight.
    pub fn end(&self) -> Instant {
        self.deadline.min(self.last_needed + QUIET) + GRACE
    }

    /// A delete is sent to a broker, whose last listing was `summary`.
    pub fn sending(&mut self, now: Instant, broker: &Broker, summary: &Summary) {
        self.last_needed = now;
        if !self.brokers.contains_key(&broker.name) {
            self.brokers.insert(broker.name.clone(), Tally::default());
            self.listed(broker, summary);
        }
    }

    pub fn listed(&mut self, broker: &Broker, summary: &Summary) {
        if let Some(tally) = self.brokers.get_mut(&broker.name) {
            tally.first.get_or_insert_with(|| summary.clone());
            (tally.capacity, tally.remaining) = (broker.capacity.clone(), summary.total());
            let deleted: Usage = tally.deleted.into_iter().sum();
            tally.listed = (tally.listed).max((deleted + summary.total()).responses + tally.gone);
        }
    }

    /// Returns whether this is news.
    pub fn count(&mut self, pick: &Pick, outcome: &Outcome) -> bool {
        let tally = self.brokers.entry(pick.broker.to_string()).or_default();
        let Pick { response, sets, .. } = pick;
        let (usage, rule) = (response.usage(), response.verdict as usize);
        let tables = sets
            .sets
            .names(response.tables)
            .filter(|_| response.verdict != Verdict::Expired);
        let youngest = response.age(pick.now_ms);
        match outcome {
            Outcome::Deleted => {
                tally.deleted[rule] += usage;
                tally.reclaimed += u64::from(response.foreign);
                tally.evicted.add(tables, Evicted { usage, youngest });
            }
            Outcome::Gone => tally.gone += 1,
            Outcome::Returned => {
                let mut undeleted = EvictedByTable::default();
                undeleted.add(tables, Evicted { usage, youngest });
                tally.evicted.take_back(&undeleted);
                tally.deleted[rule] = tally.deleted[rule] - usage;
                return true;
            }
            Outcome::Failed(failure) => {
                tally.failure = Some(failure.clone());
                return tally.failed.len() < MAX_FAILED && tally.failed.insert(response.key());
            }
        }
        tally.remaining = tally.remaining - usage;
        tally.failed.remove(&response.key());
        true
    }

    pub fn report(&self, found: usize) -> Report {
        let brokers = self.brokers.iter();
        Report {
            found: Some(found),
            brokers: brokers
                .map(|(name, it)| (name.clone(), it.report()))
                .collect(),
            ..Report::default()
        }
    }
}

impl Tally {
    fn report(&self) -> BrokerReport {
        let mut report = BrokerReport::default();
        let (counters, rules) = (&mut report.counters, &mut report.rules);
        let deleted: Amount = self.deleted.map(Usage::amount).into_iter().sum();
        [
            rules.expired,
            rules.too_old,
            rules.over_budget,
            rules.pressure,
        ] = self.deleted.map(Usage::amount);
        (counters.deleted, counters.bytes_freed) = (deleted.responses, deleted.bytes);
        (counters.already_gone, counters.failed) = (self.gone, self.failed.len() as u64);
        counters.reclaimed = self.reclaimed.min(deleted.responses);
        counters.listed = self
            .listed
            .max(add_counts(deleted.responses, self.gone + counters.failed));
        let failure = self.failure.clone().filter(|_| !self.failed.is_empty());
        let refusal = failure.clone().filter(|it| it.class == Class::Unauthorized);
        BrokerReport {
            first: self.first.clone(),
            remaining: Some(self.remaining),
            disk_left: self.remaining.disk,
            capacity: self.capacity.clone(),
            evicted: self.evicted.clone(),
            failed_delete: failure.map(|failure| failure.message),
            ending: Some(refusal.map_or(Ending::Swept, Ending::Failed)),
            ..report
        }
    }
}
