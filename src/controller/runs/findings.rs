//! What is known of a policy's brokers when a run ends, beyond the 50 that its status lists.

use std::collections::BTreeMap;

use crate::{
    api::{BudgetStatus, Fullest, Reason, Retention, RunStatus, Truth, show_bytes},
    engine::{Fleet, LastListing, Report, Settings},
    retention::{Rules, Usage, storable},
};

#[derive(Debug, Default)]
pub struct Findings {
    /// The brokers that failed. Empty if it is not known which did.
    pub failed: Vec<String>,
    /// Whether the run had to wait for a broker that never answered.
    pub was_held_up: bool,
    /// Each broker at its last listing, by any run; `None` if that failed.
    pub stores: BTreeMap<String, Option<Store>>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Store {
    /// As budgets count it.
    pub held: Usage,
    pub disk: u64,
    pub capacity: Option<u64>,
    pub high_mark: Option<u64>,
}

impl Findings {
    pub fn of_report(report: &Report, fleet: &Fleet, settings: &Settings) -> Self {
        let (brokers, last_listings) = (|| report.brokers.iter(), fleet.last_listings());
        let all: Usage = last_listings
            .values()
            .flatten()
            .map(|seen| seen.remaining())
            .sum();
        let store = |seen: LastListing| Store {
            held: seen.remaining() - seen.summary.foreign_kept,
            disk: match settings.shared_store && seen.summary.fullness.is_none() {
                true => all.disk_bytes(),
                false => (seen.summary.store_bytes()).saturating_sub(seen.removed.disk_bytes()),
            },
            capacity: seen.capacity,
            high_mark: seen.summary.fullness.map(|it| storable(it.disk.high)),
        };
        Self {
            failed: brokers()
                .filter(|(_, broker)| broker.has_failed())
                .map(|(name, _)| name.clone())
                .collect(),
            was_held_up: brokers()
                .any(|(_, broker)| broker.has_left() || broker.failure().is_some()),
            stores: (last_listings.into_iter())
                .map(|(name, seen)| (name, seen.filter(|seen| !seen.stale).map(store)))
                .collect(),
        }
    }

    /// For a run that another process executed.
    pub fn of_status(result: &RunStatus) -> Self {
        let failed = result.brokers.iter().filter(|b| b.error.is_some());
        let mut failed: Vec<_> = failed.map(|broker| broker.name.clone()).collect();
        // Failures come first, so the list has them all unless it has nothing else.
        let listed = result.brokers.len();
        if failed.len() == listed && result.broker_count > Some(listed as u64) {
            failed.clear();
        }
        Self {
            failed,
            ..Self::default()
        }
    }

    fn listed(&self) -> impl Iterator<Item = (&String, Store)> {
        (self.stores.iter()).filter_map(|(name, store)| Some((name, (*store)?)))
    }

    /// What the listings say of the policy's own budget, if they settle it for all its `brokers`.
    pub fn budget(&self, retention: &Retention, brokers: u64, run: &str) -> Option<BudgetStatus> {
        let rules = Rules::from(retention);
        let over = || self.listed().filter(|(_, s)| rules.is_over_budget(s.held));
        let Some((name, Store { held, .. })) = over().max_by_key(|(_, s)| s.held.disk) else {
            let all = (self.stores.len() as u64).max(brokers).max(1);
            return (self.listed().count() as u64 == all).then(|| BudgetStatus {
                within: Truth::True,
                reason: Reason::WithinBudget.to_string(),
                message: "every broker is within budget".into(),
            });
        };
        let others = match over().count() - 1 {
            0 => String::new(),
            more => format!(", and so are {more} more"),
        };
        Some(BudgetStatus {
            within: Truth::False,
            reason: Reason::OverBudget.to_string(),
            message: format!(
                "after the run {run}, {name} is over budget with {} in {} responses{others}: the policy's next run applies the budget",
                show_bytes(held.amount().bytes),
                held.responses
            ),
        })
    }

    /// The broker that is nearest its capacity or, without one, its size budget.
    pub fn fullest(&self, budget: Option<u64>) -> Option<Fullest> {
        let measure = |store: Store| match (store.capacity, budget) {
            (None, Some(_)) => (store.held.disk_bytes(), budget),
            (capacity, _) => (store.disk, capacity),
        };
        let permille = |used, limit: u64| u128::from(used) * 1000 / u128::from(limit.max(1));
        let (broker, (used, limit)) = (self.listed())
            .map(|(name, store)| (name, measure(store)))
            .max_by_key(|&(_, (used, limit))| (limit.map(|limit| permille(used, limit)), used))?;
        Some(Fullest {
            broker: broker.clone(),
            used: show_bytes(used),
            limit: limit.map_or("none".into(), show_bytes),
            high_mark: self.stores[broker]
                .and_then(|store| store.high_mark)
                .map(show_bytes),
        })
    }
}
