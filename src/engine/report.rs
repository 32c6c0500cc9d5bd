//! What a run has found and done.

use std::{collections::BTreeMap, sync::Arc};

use super::Settings;
use crate::{
    api::{ByRule, Counters, Deletions, TableName},
    pinot::Failure,
    retention::{EvictedByTable, Record, Summary, Usage},
};

#[derive(Debug, Clone, Default)]
pub struct Report {
    /// How many brokers discovery first found.
    pub found: Option<usize>,
    /// Why it found none, or what kept another from starting.
    pub missing: Option<String>,
    /// Why discovery is being retried.
    pub discovery_trouble: Option<String>,
    pub discovery_retries: u64,
    /// What discovery has to say of the brokers that it leaves out.
    pub notes: Vec<String>,
    /// Why a run that names its brokers found none of them.
    pub unmatched: Option<String>,
    pub brokers: BTreeMap<String, BrokerReport>,
}

#[derive(Debug, Clone, Default)]
pub struct BrokerReport {
    pub counters: Counters,
    pub rules: ByRule,
    /// Its first complete listing.
    pub first: Option<Summary>,
    /// What is still there, less skipped entries. `None` until the broker has been listed.
    pub remaining: Option<Usage>,
    /// The disk size of all that is left of its listing or, in a dry run, would be.
    pub disk_left: u128,
    /// The part of it that only expiry may take.
    pub protected: Usage,
    /// Responses that are selected, and have neither gone nor failed.
    pub unfinished: u64,
    pub capacity: Option<Result<u64, String>>,
    pub over_budget: Option<OverBudgetCause>,
    pub evicted: EvictedByTable,
    /// Shared, because a report is made each time that progress is shown.
    pub record: Arc<Record>,
    /// Deleted responses that the record would name, had a look shown them to be gone.
    pub unconfirmed: u64,
    pub retries: u64,
    /// Whether a list lost a race with a delete.
    pub raced: bool,
    /// Why it is being retried.
    pub trouble: Option<String>,
    /// Why the first response that failed did.
    pub failed_delete: Option<String>,
    /// `None` while it is under way, and if it was cut short.
    pub ending: Option<Ending>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Ending {
    Swept,
    /// All went but some that the broker kept refusing.
    Stuck,
    Failed(Failure),
    /// It is no longer among the policy's brokers.
    Left,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OverBudgetCause {
    MinAge,
    Unready,
    Unreadable,
    DryRun,
    DeletesFailed,
    CutShort,
    Memory,
    /// More was written during the run, as its closing listing showed.
    Refilled,
}

/// What to say of lists that lose races.
pub fn race(settings: &Settings) -> &'static str {
    match (settings.shared_store, settings.sidecar) {
        (_, true) => "its list lost a race with deletes",
        (true, false) => {
            "its list lost a race with deletes, as happens when clients delete their cursors (add the sidecar, which needs no list)"
        }
        (false, false) => {
            "its list lost a race with deletes (if clients delete their cursors, add the sidecar, which needs no list; if the brokers share a directory, set sharedStore: true)"
        }
    }
}

impl Report {
    pub fn counters(&self) -> Counters {
        self.brokers.values().map(|broker| broker.counters).sum()
    }

    pub fn rules(&self) -> ByRule {
        self.brokers.values().map(|broker| broker.rules).sum()
    }

    pub fn retries(&self) -> u64 {
        self.discovery_retries
            + self
                .brokers
                .values()
                .map(|broker| broker.retries)
                .sum::<u64>()
    }

    /// From each broker's first listing.
    pub fn tables(&self) -> BTreeMap<&TableName, Usage> {
        let mut tables = BTreeMap::<_, Usage>::new();
        let listings = self.brokers.values().flat_map(|broker| &broker.first);
        for (name, usage) in listings.flat_map(|listing| listing.tables.iter()) {
            *tables.entry(name).or_default() += *usage;
        }
        tables
    }

    /// The unexpired responses that went, by table.
    pub fn evicted(&self) -> EvictedByTable {
        let mut all = EvictedByTable::default();
        (self.brokers.values()).for_each(|broker| all.merge(&broker.evicted));
        all
    }

    /// The deleted responses that somebody may miss, if there are any.
    pub fn deletions(&self) -> Option<Deletions> {
        let brokers = self.brokers.iter();
        let named = Record::combine(brokers.map(|(name, broker)| (name.as_str(), &*broker.record)));
        let mut deletions = named.unwrap_or_default();
        deletions.omitted += self.brokers.values().map(|it| it.unconfirmed).sum::<u64>();
        Some(deletions).filter(|it| *it != Deletions::default())
    }

    /// The brokers that the policy has, or had when they were last looked for.
    pub fn present(&self) -> impl Iterator<Item = (&String, &BrokerReport)> {
        (self.brokers.iter()).filter(|(_, broker)| !broker.has_left())
    }
}

impl BrokerReport {
    pub fn failure(&self) -> Option<&Failure> {
        match &self.ending {
            Some(Ending::Failed(failure)) => Some(failure),
            _ => None,
        }
    }

    pub fn has_failed(&self) -> bool {
        self.failure().is_some() || self.counters.failed > 0
    }

    pub fn has_left(&self) -> bool {
        self.ending == Some(Ending::Left)
    }

    /// What went wrong.
    pub fn error(&self) -> Option<&str> {
        (self.failure().map(|failure| failure.message.as_str())).or(self.failed_delete.as_deref())
    }
}
