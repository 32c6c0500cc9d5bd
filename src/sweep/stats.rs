//! What one broker's sweep has seen and done, and the report that follows from it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    ledger::{Fate, Ledger, Reconciled},
    report::{BrokerReport, Ending, OverBudgetCause},
};
use crate::{
    api::{ByRule, Counters},
    pinot::{Entry, Failure},
    retention::{
        Details, Evicted, EvictedByTable, Record, Response, Rules, Summary, Usage, Verdict,
    },
    source::Settings,
};

/// Further failures are only counted.
const MAX_WARNINGS: u64 = 5;

#[derive(Debug)]
pub enum LogLine {
    Deleted(Response, Arc<Details>),
    Failed(Response, Failure),
}

#[derive(Default)]
pub struct SweepStats {
    pub ledger: Ledger,
    /// Of the latest complete listing.
    pub summary: Summary,
    details: Arc<Details>,
    listed_at: Option<Instant>,
    /// `None` until there is one.
    first: Option<Summary>,
    /// What the ledger had as removed, and as gone, at the latest listing.
    at_listing: (Usage, u64),
    listed: u64,
    reclaimed: u64,
    evicted: EvictedByTable,
    record: Arc<Record>,
    rules: Arc<Rules>,
    log_expired: bool,
    pub retries: u64,
    /// Whether a list lost a race with a delete.
    pub raced: bool,
    /// What to say if a delete that is in doubt proves to have done nothing.
    pub doubt: String,
    /// Why the first response that failed did.
    failed_delete: Option<String>,
    warnings: u64,
    /// Not yet handed to the driver.
    pub log: VecDeque<LogLine>,
}

impl SweepStats {
    pub fn new(settings: &Settings) -> Self {
        Self {
            rules: settings.rules.clone(),
            log_expired: settings.log_expired,
            ..Self::default()
        }
    }

    /// Lets go of all that only a further listing would need.
    pub fn close(&mut self) {
        self.ledger.close();
        self.details = Arc::default();
    }

    /// What has left the broker since its latest listing.
    pub fn removed(&self) -> Usage {
        self.ledger.fates().removed() - self.at_listing.0
    }

    /// What is still there, less skipped entries.
    pub fn remaining(&self) -> Usage {
        self.summary.total() - self.removed()
    }

    pub fn waiting(&self) -> Usage {
        self.ledger.fates().total(Fate::Waiting)
    }

    pub fn has_progressed(&self) -> bool {
        self.removed().responses > 0 || self.has_doubts()
    }

    /// A 404 is also what another broker behind the same address would say.
    pub fn found_gone(&self) -> bool {
        self.ledger.fates().total(Fate::Gone).responses > self.at_listing.1
    }

    /// Whether only another listing can tell what became of some response.
    pub fn needs_checking(&self) -> bool {
        self.found_gone() || self.has_doubts()
    }

    pub fn has_doubts(&self) -> bool {
        self.ledger.fates().total(Fate::Doubted).responses > 0
    }

    pub fn blame(&mut self, cause: impl FnOnce() -> String) {
        self.failed_delete.get_or_insert_with(cause);
    }

    /// An entry of the listing that is under way.
    pub fn note_listed(&mut self, entry: &Entry) {
        self.ledger.note_listed(entry);
        if let Some(id) = &entry.id {
            Arc::make_mut(&mut self.record).forget(id);
        }
    }

    pub fn would_name(&self, response: &Response) -> bool {
        self.record.would_name(response, &self.details, &self.rules)
    }

    pub fn record(&mut self, now: Instant, response: Response, fate: Fate) {
        self.ledger.record(&response, fate, None);
        if fate == Fate::Deleted {
            self.deleted(now, response);
        }
    }

    pub fn give_up(&mut self, response: Response, failure: &Failure) {
        self.ledger.record(&response, Fate::Failed, None);
        self.blame(|| failure.to_string());
        self.warnings += 1;
        if self.warnings <= MAX_WARNINGS {
            self.log
                .push_back(LogLine::Failed(response, failure.clone()));
        }
    }

    fn deleted(&mut self, now: Instant, response: Response) {
        let after = self.listed_at.map_or(Duration::ZERO, |at| now - at);
        Arc::make_mut(&mut self.record).add(&response, &self.details, after, &self.rules);
        self.reclaimed += u64::from(response.foreign);
        self.count_eviction(&response);
        if response.verdict != Verdict::Expired || self.log_expired {
            self.log
                .push_back(LogLine::Deleted(response, self.details.clone()));
        }
    }

    /// Notes which tables lose the response or, in a dry run, would.
    pub fn count_eviction(&mut self, response: &Response) {
        if response.verdict != Verdict::Expired {
            let (usage, youngest) = (response.usage(), response.age(self.summary.now_ms));
            (self.evicted).add(
                self.details.sets.names(response.tables),
                Evicted { usage, youngest },
            );
        }
    }

    /// Takes a complete listing, and returns what is to be deleted. See [`Ledger::reconcile`].
    pub fn reconcile(
        &mut self,
        now: Instant,
        selected: Vec<Response>,
        details: Arc<Details>,
        summary: Summary,
        anew: bool,
    ) -> Reconciled {
        let mut found = self.ledger.reconcile(selected, anew);
        (found.confirmed.drain(..)).for_each(|response| self.deleted(now, response));
        self.evicted.take_back(&found.undeleted);
        if found.returned(Fate::Doubted) > 0 {
            let doubt = self.doubt.clone();
            self.blame(|| doubt);
        }
        let (removed, skipped) = (self.ledger.fates().removed(), summary.of(Verdict::Skipped));
        self.at_listing = (removed, self.ledger.fates().total(Fate::Gone).responses);
        self.listed = self
            .listed
            .max((removed + skipped + summary.total()).responses);
        self.first.get_or_insert_with(|| summary.clone());
        (self.summary, self.details) = (summary, details);
        self.listed_at = Some(now);
        found
    }

    pub fn report(&self, settings: &Settings, ending: Option<Ending>) -> BrokerReport {
        let (ledger, summary, dry) = (&self.ledger, &self.summary, settings.dry_run);
        let open = self.waiting() + ledger.fates().total(Fate::Doubted);
        let given_up = matches!(ending, Some(Ending::Failed(_) | Ending::Stuck));
        let (deleted, would) = (
            ledger.fates().total(Fate::Deleted).amount(),
            summary.selected().amount(),
        );
        let counters = Counters {
            listed: self.listed,
            deleted: deleted.responses,
            reclaimed: self.reclaimed.min(deleted.responses),
            already_gone: ledger.fates().total(Fate::Gone).responses,
            failed: ledger.fates().total(Fate::Failed).responses
                + if given_up { open.responses } else { 0 },
            skipped: summary.of(Verdict::Skipped).responses,
            bytes_freed: deleted.bytes,
            would_delete: if dry { would.responses } else { 0 },
            would_free_bytes: if dry { would.bytes } else { 0 },
        };
        let [expired, too_old, over_budget, pressure] = Verdict::RULES.map(|rule| {
            if dry {
                summary.of(rule)
            } else {
                ledger.fates().of(rule, Fate::Deleted)
            }
            .amount()
        });
        let remaining = self.first.as_ref().map(|_| self.remaining());
        BrokerReport {
            counters,
            rules: ByRule {
                expired,
                too_old,
                over_budget,
                pressure,
            },
            first: self.first.clone(),
            remaining,
            disk_left: (summary.total() + summary.of(Verdict::Skipped)
                - if dry {
                    summary.selected()
                } else {
                    self.removed()
                })
            .disk,
            unfinished: if given_up { 0 } else { open.responses },
            over_budget: remaining
                .filter(|&remaining| {
                    settings
                        .rules
                        .is_over_budget(remaining - summary.foreign_kept)
                })
                .map(|_| self.why_over(settings, counters.failed, open.responses)),
            protected: summary.of(Verdict::Unowned) + summary.of(Verdict::Unreadable),
            evicted: self.evicted.clone(),
            record: self.record.clone(),
            retries: self.retries,
            raced: self.raced,
            failed_delete: self.failed_delete.clone().filter(|_| counters.failed > 0),
            ending,
            ..BrokerReport::default()
        }
    }

    fn why_over(&self, settings: &Settings, failed: u64, open: u64) -> OverBudgetCause {
        let (summary, rules) = (&self.summary, &settings.rules);
        let held_back = rules.is_over_budget(summary.kept() - summary.foreign_kept);
        let young_fit = !rules.is_over_budget(summary.of(Verdict::Young));
        let blamed = |verdict| young_fit && summary.of(verdict).responses > 0;
        match () {
            () if held_back && blamed(Verdict::Unowned) => OverBudgetCause::Unready,
            () if held_back && blamed(Verdict::Unreadable) => OverBudgetCause::Unreadable,
            () if held_back => OverBudgetCause::MinAge,
            () if settings.dry_run => OverBudgetCause::DryRun,
            () if failed > 0 => OverBudgetCause::DeletesFailed,
            () if open > 0 => OverBudgetCause::CutShort,
            () if summary.is_partial() => OverBudgetCause::Memory,
            () => OverBudgetCause::Refilled,
        }
    }
}
