//! What one broker's sweep has seen and done, and the report that follows from it.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use super::{
    Settings,
    evictions::{Evicted, Evictions},
    ledger::{Fate, Ledger, Reconciled},
    report::{BrokerReport, Ending, OverBudgetCause},
};
use crate::{
    api::{ByRule, Counters},
    pinot::Failure,
    retention::{Response, Summary, TableNames, Usage, Verdict},
};

/// Further failures are only counted.
const MAX_WARNINGS: u64 = 5;

/// Something for the log, and for what the leader knows of the store.
#[derive(Debug)]
pub enum Record {
    Deleted {
        response: Response,
        tables: Arc<[String]>,
        age: Duration,
    },
    Gone(Response),
    Failed(Response, Failure),
}

#[derive(Default)]
pub struct Books {
    pub ledger: Ledger,
    /// Of the latest complete listing.
    pub summary: Summary,
    names: TableNames,
    /// `None` until there is one.
    first: Option<Summary>,
    /// What the ledger had as removed, and as gone, at the latest listing.
    at_listing: (Usage, u64),
    listed: u64,
    matched_rules: BTreeSet<usize>,
    evictions: Evictions,
    pub retries: u64,
    /// Whether a list lost a race with a delete.
    pub raced: bool,
    pub doubtful_reply: String,
    /// Why the first response that failed did.
    failed_delete: Option<String>,
    warnings: u64,
    /// Not yet handed to the driver.
    pub records: VecDeque<Record>,
}

impl Books {
    /// Counts from the latest listing on, for a guard run that begins with it.
    pub fn start_again(&mut self) {
        self.ledger.start_again();
        *self = Self {
            ledger: std::mem::take(&mut self.ledger),
            first: Some(self.summary.clone()),
            listed: (self.summary.total() + self.summary.of(Verdict::Skipped)).responses,
            summary: self.summary.clone(),
            names: std::mem::take(&mut self.names),
            ..Self::default()
        };
    }

    /// Lets go of all that only a further listing would need.
    pub fn close(&mut self) {
        self.ledger.close();
        self.names = TableNames::default();
    }

    /// What has left the broker since its latest listing.
    pub fn removed(&self) -> Usage {
        self.ledger.removed() - self.at_listing.0
    }

    /// What is still there, less skipped entries.
    pub fn remaining(&self) -> Usage {
        self.summary.total() - self.removed()
    }

    pub fn waiting(&self) -> Usage {
        self.ledger.total(Fate::Waiting)
    }

    pub fn has_progressed(&self) -> bool {
        self.removed().responses > 0 || self.has_doubts()
    }

    /// A 404 is also what another broker behind the same address would say.
    pub fn found_gone(&self) -> bool {
        self.ledger.total(Fate::Gone).responses > self.at_listing.1
    }

    /// Whether only another listing can tell what became of some response.
    pub fn needs_checking(&self) -> bool {
        self.found_gone() || self.has_doubts()
    }

    pub fn has_doubts(&self) -> bool {
        self.ledger.total(Fate::Doubted).responses > 0
    }

    pub fn blame(&mut self, cause: impl FnOnce() -> String) {
        self.failed_delete.get_or_insert_with(cause);
    }

    pub fn record(&mut self, response: Response, fate: Fate) {
        self.ledger.record(&response, fate, None);
        let record = match fate {
            Fate::Deleted => self.deleted(response),
            Fate::Gone => Record::Gone(response),
            _ => return,
        };
        self.records.push_back(record);
    }

    pub fn give_up(&mut self, response: Response, failure: &Failure) {
        self.ledger.record(&response, Fate::Failed, None);
        self.blame(|| format!("response {}: {failure}", response.id));
        self.warnings += 1;
        if self.warnings <= MAX_WARNINGS {
            self.records
                .push_back(Record::Failed(response, failure.clone()));
        }
    }

    fn deleted(&mut self, response: Response) -> Record {
        let tables = self.names.shown(response.tables);
        let age = self.summary.now_ms.saturating_sub(response.submitted_ms);
        let age = Duration::from_millis(age.try_into().unwrap_or(0));
        if response.verdict != Verdict::Expired {
            let evicted = Evicted {
                usage: response.usage(),
                youngest: age,
            };
            self.evictions.add(response.tables, &tables, evicted);
        }
        Record::Deleted {
            response,
            tables,
            age,
        }
    }

    /// Takes a complete listing, and returns what is to be deleted. See [`Ledger::reconcile`].
    pub fn reconcile(
        &mut self,
        selected: Vec<Response>,
        names: TableNames,
        summary: Summary,
        anew: bool,
    ) -> Reconciled {
        let mut found = self.ledger.reconcile(selected, anew);
        for response in found.confirmed.drain(..) {
            let record = self.deleted(response);
            self.records.push_back(record);
        }
        for (set, usage) in found.undeleted.drain() {
            self.evictions.take_back(set, usage);
        }
        if found.returned(Fate::Doubted) > 0 {
            let said = self.doubtful_reply.clone();
            self.blame(|| format!("deletes got {said}, which is not Pinot's answer, and did nothing: is a proxy in the way?"));
        }
        let (removed, skipped) = (self.ledger.removed(), summary.of(Verdict::Skipped));
        self.at_listing = (removed, self.ledger.total(Fate::Gone).responses);
        self.listed = self
            .listed
            .max((removed + skipped + summary.total()).responses);
        self.matched_rules.extend(&summary.matched_rules);
        self.first.get_or_insert_with(|| summary.clone());
        (self.summary, self.names) = (summary, names);
        found
    }

    /// Notes whose responses a dry run would take.
    pub fn rehearse(&mut self, selected: Vec<Response>) {
        selected
            .into_iter()
            .for_each(|response| drop(self.deleted(response)));
    }

    pub fn report(&self, settings: &Settings, ending: Option<Ending>) -> BrokerReport {
        let (ledger, summary, dry) = (&self.ledger, &self.summary, settings.dry_run);
        let open = self.waiting() + ledger.total(Fate::Doubted);
        let given_up = matches!(ending, Some(Ending::Failed(_) | Ending::Stuck));
        let (deleted, would) = (
            ledger.total(Fate::Deleted).amount(),
            summary.selected().amount(),
        );
        let counters = Counters {
            listed: self.listed,
            deleted: deleted.responses,
            reclaimed: 0,
            already_gone: ledger.total(Fate::Gone).responses,
            failed: ledger.total(Fate::Failed).responses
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
                ledger.of(rule, Fate::Deleted)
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
                .filter(|&remaining| settings.rules.is_over_budget(remaining))
                .map(|_| self.why_over(settings, counters.failed, open.responses)),
            protected: summary.of(Verdict::Unowned) + summary.of(Verdict::Unreadable),
            partial: summary.partial,
            matched_rules: self.matched_rules.clone(),
            evictions: self.evictions.clone(),
            retries: self.retries,
            raced: self.raced,
            failed_delete: self.failed_delete.clone().filter(|_| counters.failed > 0),
            ending,
            ..BrokerReport::default()
        }
    }

    fn why_over(&self, settings: &Settings, failed: u64, open: u64) -> OverBudgetCause {
        let (summary, rules) = (&self.summary, &settings.rules);
        let held_back = !summary.partial && rules.is_over_budget(summary.kept());
        let young_fit = !rules.is_over_budget(summary.of(Verdict::Young));
        let blamed = |verdict| young_fit && summary.of(verdict).responses > 0;
        match () {
            () if held_back && blamed(Verdict::Unowned) => OverBudgetCause::Unready,
            () if held_back && blamed(Verdict::Unreadable) => OverBudgetCause::Unreadable,
            () if held_back => OverBudgetCause::MinAge,
            () if settings.dry_run => OverBudgetCause::DryRun,
            () if failed > 0 => OverBudgetCause::DeletesFailed,
            () if open > 0 => OverBudgetCause::CutShort,
            () if summary.partial => OverBudgetCause::Memory,
            () => OverBudgetCause::Refilled,
        }
    }
}
