//! Whether a run left its brokers within their budgets, and if not, why.

use crate::words::{count, few};
use crate::{
    api::{ApiDuration, BudgetStatus, Reason, Truth, show_bytes},
    engine::{BrokerReport, OverBudgetCause, Report, Settings},
};

/// `None` without a budget.
pub fn verdict(report: &Report, settings: &Settings) -> Option<BudgetStatus> {
    if !settings.rules.has_budget() {
        return None;
    }
    let unlisted = report
        .present()
        .filter(|(_, broker)| broker.remaining.is_none());
    let unlisted = few(unlisted.map(|(name, _)| name.clone()), ", ");
    let (within, reason, message) = match over(report, settings, |_| true) {
        Some((reason, message)) => (Truth::False, reason, message),
        None if report.present().next().is_none() => (
            Truth::Unknown,
            Reason::NotListed,
            "no broker was listed".into(),
        ),
        None if !unlisted.is_empty() => (
            Truth::Unknown,
            Reason::NotListed,
            format!("{unlisted} could not be listed"),
        ),
        None => (
            Truth::True,
            Reason::WithinBudget,
            "every broker is within budget".into(),
        ),
    };
    Some(BudgetStatus {
        within,
        reason: reason.to_string(),
        message,
    })
}

/// What the run's own message must say. That a dry run or a failure freed nothing goes without saying.
pub fn complaint(report: &Report, settings: &Settings) -> Option<String> {
    let is_news = |cause| {
        !matches!(
            cause,
            OverBudgetCause::DryRun | OverBudgetCause::DeletesFailed
        )
    };
    over(report, settings, is_news).map(|(_, message)| message)
}

fn over(
    report: &Report,
    settings: &Settings,
    wanted: impl Fn(OverBudgetCause) -> bool,
) -> Option<(Reason, String)> {
    let (reasons, each): (Vec<_>, Vec<_>) = (report.present())
        .filter_map(|(name, broker)| {
            let (reason, why) = explain(
                broker.over_budget.filter(|&cause| wanted(cause))?,
                broker,
                settings,
            );
            let left = broker.remaining?.amount();
            let (size, responses) = (show_bytes(left.bytes), count(left.responses, "response"));
            Some((
                reason,
                format!("{name} is over budget with {size} in {responses}: {why}"),
            ))
        })
        .unzip();
    Some((*reasons.first()?, few(each.into_iter(), "; ")))
}

fn explain(cause: OverBudgetCause, broker: &BrokerReport, settings: &Settings) -> (Reason, String) {
    use OverBudgetCause::*;

    let (reason, why) = match cause {
        MinAge => {
            let min_age = ApiDuration(settings.rules.min_age);
            (
                Reason::MinAge,
                &*format!(
                    "what no rule takes is younger than minAge ({min_age}), so lower minAge or raise the budget"
                ),
            )
        }
        Unready => (
            Reason::BrokerUnready,
            "its pod is not known to be ready, and responses that do not bear the pod's name are kept until it is",
        ),
        Unreadable => (
            Reason::TablesUnreadable,
            "responses whose tablesQueried cannot be read are kept until they expire",
        ),
        DryRun => (Reason::DryRun, "a dry run deletes nothing"),
        DeletesFailed => (
            Reason::DeletesFailed,
            &*format!(
                "{} could not be deleted",
                count(broker.counters.failed, "response")
            ),
        ),
        CutShort => (Reason::DeletesFailed, "the run was cut short"),
        Memory => (
            Reason::MemoryLimit,
            "it lists more than the memory limit holds at once, and the next run goes on",
        ),
        Refilled => (
            Reason::Refilled,
            "more was written, or came of age, during the run, and the next run goes on",
        ),
    };
    (reason, why.into())
}
