//! What one run has done on one broker. All of its counts are sums of one table.

use std::{sync::Arc, time::Duration};

use tracing::{Span, info, warn};

use super::{BrokerReport, Settings};
use crate::{
    api::{ApiDuration, ByRule, Counters},
    pinot::Failure,
    retention::{
        Details, Evicted, EvictedByTable, Listing, Record, Response, Summary, TableSets, Usage,
        Verdict,
    },
};

/// Further failures are only counted.
const MAX_WARNINGS: u32 = 5;

/// What has become of a response that was sent a delete.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// Its delete got an answer that is not believed. A look decides.
    Doubted,
    /// Its delete has failed, and another may work.
    Retrying,
    Failed,
    Deleted,
    /// Somebody else has removed it.
    Gone,
}

impl Fate {
    const COUNT: usize = Self::Gone as usize + 1;

    pub fn is_removed(self) -> bool {
        matches!(self, Self::Deleted | Self::Gone)
    }
}

#[derive(Debug)]
pub struct Tally {
    broker: String,
    settings: Arc<Settings>,
    /// Names the run in log lines.
    span: Span,
    /// By rule and by fate.
    fates: [[Usage; Fate::COUNT]; Verdict::RULES.len()],
    /// The first complete listing, and the latest.
    first: Option<Summary>,
    pub latest: Summary,
    /// What had been removed by the time of the latest listing.
    removed_before: Usage,
    listed: u64,
    reclaimed: u64,
    evicted: EvictedByTable,
    record: Arc<Record>,
    /// Deleted responses that the record would name, had a look shown them to be gone.
    pub unconfirmed: u64,
    /// Why the last delete that failed did, and whether none has worked since.
    failure: Option<(Failure, bool)>,
    /// Whether a response that the broker did not find was listed again.
    pub has_found_the_unfound: bool,
    pub retries: u64,
    warnings: u32,
}

impl Tally {
    pub fn new(broker: &str, settings: Arc<Settings>, span: Span) -> Self {
        Self {
            broker: broker.into(),
            settings,
            span,
            fates: Default::default(),
            first: None,
            latest: Summary::default(),
            removed_before: Usage::default(),
            listed: 0,
            reclaimed: 0,
            evicted: EvictedByTable::default(),
            record: Arc::default(),
            unconfirmed: 0,
            failure: None,
            has_found_the_unfound: false,
            retries: 0,
            warnings: 0,
        }
    }

    pub fn total(&self, fate: Fate) -> Usage {
        self.fates.iter().map(|rule| rule[fate as usize]).sum()
    }

    pub fn removed(&self) -> Usage {
        self.total(Fate::Deleted) + self.total(Fate::Gone)
    }

    /// What has left the broker since its latest listing.
    pub fn removed_since_listing(&self) -> Usage {
        self.removed() - self.removed_before
    }

    /// Why the last delete that failed did, if none has worked since.
    pub fn unmended_failure(&self) -> Option<&Failure> {
        let (failure, is_unmended) = self.failure.as_ref()?;
        is_unmended.then_some(failure)
    }

    /// Takes in a complete listing, against which the ledger has been settled.
    pub fn listed(&mut self, summary: &Summary) {
        self.removed_before = self.removed();
        let all = self.removed_before + summary.total() + summary.of(Verdict::Skipped);
        self.listed = self.listed.max(all.responses);
        self.first.get_or_insert_with(|| summary.clone());
        self.latest = summary.clone();
    }

    /// An id that has been given out again must leave the record, since it fetches rows once more.
    pub fn forget_reused_ids(&mut self, listing: &Listing) {
        for response in listing.responses() {
            if self.record.names(&response.id) {
                Arc::make_mut(&mut self.record).forget(&response.id);
            }
        }
    }

    /// For selected responses that went before they were sent a delete.
    pub fn count_gone(&mut self, usage: Usage) {
        self.fates[Verdict::Expired as usize][Fate::Gone as usize] += usage;
    }

    /// Notes which tables lose a response or, in a dry run, would.
    pub fn count_eviction(&mut self, response: &Response, details: &Details) {
        if response.verdict != Verdict::Expired {
            let evicted = Evicted {
                usage: response.usage(),
                youngest: details.age(response),
            };
            self.evicted
                .add(details.sets.names(response.tables), evicted);
        }
    }

    /// Moves a response from one count to another. `None` is not being counted at all.
    pub(super) fn recount(
        &mut self,
        response: &Response,
        details: &Details,
        from: Option<Fate>,
        to: Option<Fate>,
    ) {
        if from == to {
            return;
        }
        let is_missed = || u64::from(Record::is_missed(response, details));
        if let Some(from) = from {
            self.uncount(response, &details.sets, from);
        }
        if from == Some(Fate::Deleted) {
            self.unconfirmed -= is_missed();
        }
        if let Some(to) = to {
            self.fates[response.verdict as usize][to as usize] += response.usage();
        }
        if to == Some(Fate::Deleted) {
            self.unconfirmed += is_missed();
            self.reclaimed += u64::from(response.foreign);
            self.count_eviction(response, details);
            self.failure
                .iter_mut()
                .for_each(|failure| failure.1 = false);
            self.log_deletion(response, details);
        }
    }

    /// For a response that was counted on Pinot's word, and is listed again.
    pub(super) fn take_back(&mut self, response: &Response, sets: &TableSets, from: Fate) {
        self.uncount(response, sets, from);
        self.fates[response.verdict as usize][Fate::Failed as usize] += response.usage();
        self.has_found_the_unfound |= from == Fate::Gone;
    }

    fn uncount(&mut self, response: &Response, sets: &TableSets, from: Fate) {
        let count = &mut self.fates[response.verdict as usize][from as usize];
        *count = *count - response.usage();
        if from == Fate::Deleted {
            self.reclaimed = self.reclaimed.saturating_sub(response.foreign.into());
        }
        if from == Fate::Deleted && response.verdict != Verdict::Expired {
            self.evicted
                .take_back(sets.names(response.tables), response.usage());
        }
    }

    /// Whether the record has room for a response, and somebody may miss it.
    pub(super) fn would_name(&self, response: &Response, details: &Details) -> bool {
        self.record.would_name(response, details)
    }

    /// A look has shown that a response which counts as deleted is gone. Only now may it be named.
    pub(super) fn confirm(&mut self, response: &Response, details: &Details, after: Duration) {
        if Record::is_missed(response, details) {
            self.unconfirmed -= 1;
            Arc::make_mut(&mut self.record).add(response, details, after);
        }
    }

    /// A delete has failed. `given_up` is its response, if that was its last try.
    pub(super) fn blame(&mut self, failure: &Failure, given_up: Option<&Response>) {
        self.failure = Some((failure.clone(), true));
        if let Some(response) = given_up.filter(|_| self.warnings < MAX_WARNINGS) {
            self.warnings += 1;
            let (_entered, broker) = (self.span.enter(), &self.broker);
            warn!(id = %response.id, broker, "cannot delete a response: {failure}");
        }
    }

    fn log_deletion(&self, response: &Response, details: &Details) {
        let kind = match response.verdict {
            Verdict::Expired if !self.settings.log_expired => return,
            Verdict::Expired => "expired",
            _ => "unexpired",
        };
        let last_read = details.since_read(response).map(ApiDuration);
        let _entered = self.span.enter();
        info!(
            id = %response.id,
            broker = self.broker,
            age = %ApiDuration(details.age(response)),
            last_read = last_read.map(tracing::field::display),
            rule = response.verdict.rule(),
            tables = details.sets.joined(response.tables),
            bytes = response.bytes,
            disk_bytes = response.usage().disk_bytes(),
            "deleted an {kind} response"
        );
    }

    /// The report, in which `given_up` more responses count as failed.
    pub fn report(&self, given_up: u64) -> BrokerReport {
        let deleted = self.total(Fate::Deleted).amount();
        let failed = self.total(Fate::Failed).responses + given_up;
        let [expired, too_old, over_budget, pressure] =
            self.fates.map(|rule| rule[Fate::Deleted as usize].amount());
        let remaining = self.latest.total() - self.removed_since_listing();
        let skipped = self.latest.of(Verdict::Skipped);
        let failure = self.failure.as_ref().filter(|_| failed > 0);
        BrokerReport {
            counters: Counters {
                listed: self.listed.max(self.removed().responses + failed),
                deleted: deleted.responses,
                reclaimed: self.reclaimed.min(deleted.responses),
                already_gone: self.total(Fate::Gone).responses,
                failed,
                skipped: skipped.responses,
                bytes_freed: deleted.bytes,
                ..Counters::default()
            },
            rules: ByRule {
                expired,
                too_old,
                over_budget,
                pressure,
            },
            first: self.first.clone(),
            remaining: self.first.as_ref().map(|_| remaining),
            disk_left: (remaining + skipped).disk,
            protected: self.latest.of(Verdict::Unowned) + self.latest.of(Verdict::Unreadable),
            evicted: self.evicted.clone(),
            record: self.record.clone(),
            unconfirmed: self.unconfirmed,
            retries: self.retries,
            failed_delete: failure.map(|(failure, _)| failure.to_string()),
            ..BrokerReport::default()
        }
    }
}
