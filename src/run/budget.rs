//! Whether a run left its brokers within their budgets, and if not, why.

use super::status::{count, few};
use crate::{
    api::{ApiDuration, BudgetStatus, Reason, Truth, show_bytes},
    sweep::{BrokerReport, OverBudgetCause, Report, Settings},
};

pub fn is_over(broker: &BrokerReport, settings: &Settings) -> bool {
    broker
        .remaining
        .is_some_and(|remaining| settings.rules.is_over_budget(remaining))
}

/// `None` without a budget.
pub fn verdict(report: &Report, settings: &Settings, cut_short: bool) -> Option<BudgetStatus> {
    if !settings.rules.has_budget() {
        return None;
    }
    let status = |within, reason: Reason, message| {
        Some(BudgetStatus {
            within,
            reason: reason.to_string(),
            message,
        })
    };
    let present = || report.brokers.iter().filter(|(_, broker)| !broker.departed);

    let over: Vec<_> = present()
        .filter(|(_, broker)| is_over(broker, settings))
        .collect();
    if let Some((_, first)) = over.first() {
        let each = over.iter().map(|(name, broker)| {
            let remaining = broker.remaining.unwrap_or_default();
            format!(
                "{name} is over budget with {} in {}: {}",
                show_bytes(remaining.bytes),
                count(remaining.responses, "response"),
                why(broker, settings, cut_short).1
            )
        });
        return status(
            Truth::False,
            why(first, settings, cut_short).0,
            few(each, "; "),
        );
    }

    let unknown = present().filter(|(_, broker)| {
        broker.remaining.is_none() || broker.obstacle == OverBudgetCause::Unknown
    });
    match few(unknown.map(|(name, _)| name.clone()), ", ") {
        _ if present().next().is_none() => status(
            Truth::Unknown,
            Reason::NotListed,
            "no broker was listed".into(),
        ),
        names if !names.is_empty() => status(
            Truth::Unknown,
            Reason::NotListed,
            format!("{names} could not be listed"),
        ),
        _ => status(
            Truth::True,
            Reason::WithinBudget,
            "every broker is within budget".into(),
        ),
    }
}

fn why(broker: &BrokerReport, settings: &Settings, cut_short: bool) -> (Reason, String) {
    match broker.obstacle {
        OverBudgetCause::MinAge => {
            let min_age = ApiDuration(settings.rules.min_age);
            (Reason::MinAge, format!("what no rule takes is younger than minAge ({min_age}), so lower minAge or raise the budget"))
        }
        OverBudgetCause::Unproven => (Reason::BrokerUnready, "its pod is not ready, and responses that do not bear the pod's name are kept until it is".into()),
        _ if settings.dry_run => (Reason::DryRun, "a dry run deletes nothing".into()),
        OverBudgetCause::Memory if !broker.has_failed() => (Reason::MemoryLimit, "it lists more than the memory limit holds at once, and the next run goes on".into()),
        _ if cut_short && !broker.has_failed() => (Reason::DeletesFailed, "the run was cut short".into()),
        _ => (Reason::DeletesFailed, format!("{} could not be deleted", count(broker.counters.failed, "response"))),
    }
}
