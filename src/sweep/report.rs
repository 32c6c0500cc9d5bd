//! What a sweep has found and done so far.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;

use super::select::Verdict;
use crate::{
    api::{Amount, ByRule, Counters},
    pinot::Failure,
};

/// A report that can be read while it is being written.
#[derive(Debug, Default)]
pub struct Progress(Mutex<Report>);

#[derive(Debug, Clone, Default)]
pub struct Report {
    pub discovered: bool,
    /// Why discovery is being retried.
    pub discovery_trouble: Option<String>,
    /// Why a run that names its brokers found none of them.
    pub unmatched: Option<String>,
    pub brokers: BTreeMap<String, BrokerReport>,
    /// From each broker's first listing.
    pub tables: BTreeMap<String, Amount>,
    /// The indexes of the table rules that some response fell under.
    pub matched_rules: BTreeSet<usize>,
    pub retries: u64,
}

#[derive(Debug, Clone, Default)]
pub struct BrokerReport {
    pub counters: Counters,
    pub rules: ByRule,
    /// What is still there, less skipped entries. `None` until the broker has been listed.
    pub remaining: Option<Amount>,
    /// What keeps a budget from taking more, should the broker be left over it.
    pub obstacle: OverBudgetCause,
    /// Why the broker's sweep ended early.
    pub failure: Option<Failure>,
    /// Why it is being retried.
    pub trouble: Option<String>,
    /// Why the first response that failed did.
    pub failed_delete: Option<String>,
    /// It left the layout and stayed away.
    pub departed: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum OverBudgetCause {
    /// What is selected is enough.
    #[default]
    None,
    MinAge,
    Unproven,
    Memory,
    /// `remaining` cannot be trusted.
    Unknown,
}

impl Progress {
    pub fn read<T>(&self, read: impl FnOnce(&Report) -> T) -> T {
        read(&self.0.lock())
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Report)) {
        change(&mut self.0.lock());
    }

    pub(super) fn update_broker(&self, name: &str, change: impl FnOnce(&mut BrokerReport)) {
        let brokers = &mut self.0.lock().brokers;
        match brokers.get_mut(name) {
            Some(broker) => change(broker),
            None => change(brokers.entry(name.into()).or_default()),
        }
    }
}

impl Report {
    pub fn counters(&self) -> Counters {
        self.brokers.values().map(|broker| broker.counters).sum()
    }
}

impl BrokerReport {
    pub fn has_failed(&self) -> bool {
        self.failure.is_some() || self.counters.failed > 0
    }

    pub(super) fn credit(&mut self, verdict: Verdict, amount: Amount) {
        match verdict {
            Verdict::Expired => self.rules.expired += amount,
            Verdict::TooOld => self.rules.too_old += amount,
            _ => self.rules.over_budget += amount,
        }
    }
}
