//! A guard run: the record under which all of one burst's deletes are sent. Its result is the sum
//! of those deletes, and no look can fail it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::events::Pick;
use crate::{
    api::add_counts,
    pinot::{Class, Failure},
    retention::{Evicted, EvictedByTable, Record, Rules, Summary, Usage, Verdict},
    run::GRACE,
    source::Broker,
    sweep::{BrokerReport, Ending, Fate, Fates, Report},
};

/// A burst is over when no broker has needed a delete for this long.
const QUIET: Duration = Duration::from_secs(60);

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
    fates: Fates,
    reclaimed: u64,
    failure: Option<Failure>,
    evicted: EvictedByTable,
    record: Arc<Record>,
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
            tally.capacity = broker.capacity.clone();
            tally.remaining = summary.total();
            tally.listed = tally
                .listed
                .max((tally.fates.removed() + summary.total()).responses);
        }
    }

    fn tally(&mut self, pick: &Pick) -> &mut Tally {
        self.brokers.entry(pick.broker.to_string()).or_default()
    }

    pub fn count(&mut self, pick: &Pick, fate: Fate) {
        let (tally, response) = (self.tally(pick), &pick.response);
        // It was picked, so a look has found it, even if an earlier one did not.
        Arc::make_mut(&mut tally.record).forget(&response.id);
        tally.fates.transfer(
            response.verdict as usize,
            None,
            Some(fate),
            response.usage(),
        );
        if matches!(fate, Fate::Deleted | Fate::Gone) {
            tally.remaining = tally.remaining - response.usage();
        }
        if fate == Fate::Deleted {
            tally.reclaimed += u64::from(response.foreign);
            tally.evicted.merge(&eviction(pick));
        }
    }

    /// Undoes [`count`](Self::count), when more has become known.
    pub fn take_back(&mut self, pick: &Pick, fate: Fate) {
        let (tally, response) = (self.tally(pick), &pick.response);
        tally.fates.transfer(
            response.verdict as usize,
            Some(fate),
            None,
            response.usage(),
        );
        if fate == Fate::Deleted {
            tally.reclaimed -= u64::from(response.foreign);
            tally.evicted.take_back(&eviction(pick));
        }
    }

    /// A look has shown that a response which counts as deleted is gone. Only now may it be named.
    pub fn confirm(&mut self, pick: &Pick, rules: &Rules) {
        let record = Arc::make_mut(&mut self.tally(pick).record);
        // Its delete followed the look that picked it at once.
        record.add(&pick.response, &pick.details, Duration::ZERO, rules);
    }

    pub fn blame(&mut self, pick: &Pick, failure: &Failure) {
        self.tally(pick).failure = Some(failure.clone());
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

/// What a pick's tables lose by it, unless it has expired.
fn eviction(
    Pick {
        response, details, ..
    }: &Pick,
) -> EvictedByTable {
    let mut by_table = EvictedByTable::default();
    if response.verdict != Verdict::Expired {
        let evicted = Evicted {
            usage: response.usage(),
            youngest: details.age(response),
        };
        by_table.add(details.sets.names(response.tables), evicted);
    }
    by_table
}

impl Tally {
    fn report(&self) -> BrokerReport {
        let mut report = BrokerReport::default();
        let (counters, rules) = (&mut report.counters, &mut report.rules);
        let deleted = self.fates.total(Fate::Deleted).amount();
        [
            rules.expired,
            rules.too_old,
            rules.over_budget,
            rules.pressure,
        ] = Verdict::RULES.map(|rule| self.fates.of(rule, Fate::Deleted).amount());
        counters.deleted = deleted.responses;
        counters.bytes_freed = deleted.bytes;
        counters.already_gone = self.fates.total(Fate::Gone).responses;
        counters.failed = self.fates.total(Fate::Failed).responses;
        counters.reclaimed = self.reclaimed;
        let tried = add_counts(self.fates.removed().responses, counters.failed);
        counters.listed = self.listed.max(tried);
        let failure = self.failure.clone().filter(|_| counters.failed > 0);
        let refusal = failure.clone().filter(|it| it.class == Class::Unauthorized);
        BrokerReport {
            first: self.first.clone(),
            remaining: Some(self.remaining),
            disk_left: self.remaining.disk,
            capacity: self.capacity.clone(),
            evicted: self.evicted.clone(),
            record: self.record.clone(),
            failed_delete: failure.map(|failure| failure.message),
            ending: Some(refusal.map_or(Ending::Swept, Ending::Failed)),
            ..report
        }
    }
}
