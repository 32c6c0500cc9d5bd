//! From a sweep's report to a run's status: pure, and the only place that decides a phase.

use std::cmp::Reverse;

use k8s_openapi::jiff::Timestamp;

use super::{Cause, budget};
use crate::{
    api::{BrokerStatus, Counters, Phase, Reason, RunStatus, TableStatus, clip, show_bytes},
    pinot::Class,
    sweep::{BrokerReport, OverBudgetCause, Report, Settings},
};

const MAX_BROKERS: usize = 50;
const MAX_TABLES: usize = 10;
const MAX_ERROR: usize = 300;

/// Brings the counts up to date.
pub fn update(status: &mut RunStatus, report: &Report, settings: &Settings) {
    status.dry_run = settings.dry_run;
    status.counters = report.counters();
    status.rules = Some(report.brokers.values().map(|broker| broker.rules).sum());
    status.broker_count = report.discovered.then_some(report.brokers.len() as u64);
    status.message = trouble(report)
        .map(|trouble| format!("retrying: {trouble}"))
        .unwrap_or_default();

    let mut brokers: Vec<_> = report.brokers.iter().collect();
    brokers.sort_by_key(|(_, broker)| (!broker.has_failed(), !budget::is_over(broker, settings)));
    status.brokers = brokers
        .into_iter()
        .take(MAX_BROKERS)
        .map(|(name, broker)| BrokerStatus {
            name: name.clone(),
            counters: broker.counters,
            rules: broker.remaining.map(|_| broker.rules),
            remaining_responses: broker.remaining.map(|remaining| remaining.responses),
            remaining_bytes: broker.remaining.map(|remaining| remaining.bytes),
            error: error(broker)
                .or(broker.trouble.as_deref())
                .map(|error| clip(error, MAX_ERROR)),
            ..BrokerStatus::default()
        })
        .collect();

    let mut tables: Vec<_> = report
        .tables
        .iter()
        .filter(|(_, amount)| amount.responses > 0)
        .collect();
    tables.sort_by_key(|(_, amount)| Reverse(amount.bytes));
    status.largest_tables = tables
        .into_iter()
        .take(MAX_TABLES)
        .map(|(name, &amount)| TableStatus {
            name: name.clone(),
            amount,
        })
        .collect();
}

/// Makes the status final. `cause` is why the run failed as a whole, if it did.
pub fn conclude(
    status: &mut RunStatus,
    report: &Report,
    settings: &Settings,
    cause: Option<Cause>,
    now: Timestamp,
) {
    update(status, report, settings);
    status.budget = budget::verdict(report, settings, cause.is_some());
    status.notes = notes(report, settings);
    let (phase, reason, message) = match cause {
        Some(Cause {
            reason: Reason::Timeout,
            message,
        }) => {
            let doing = trouble(report)
                .map(|trouble| format!("; still retrying {trouble}"))
                .unwrap_or_default();
            (Phase::Failed, Reason::Timeout, message + &doing)
        }
        Some(cause) => (Phase::Failed, cause.reason, cause.message),
        None => outcome(report, settings, &status.notes),
    };
    status.finish(phase, reason, &message, now);
}

fn error(broker: &BrokerReport) -> Option<&str> {
    let failed_delete = broker
        .failed_delete
        .as_deref()
        .filter(|_| broker.counters.failed > 0);
    broker
        .failure
        .as_ref()
        .map(|failure| failure.message.as_str())
        .or(failed_delete)
}

fn trouble(report: &Report) -> Option<String> {
    let of_broker = || {
        report
            .brokers
            .iter()
            .find_map(|(name, broker)| Some(format!("{name}: {}", broker.trouble.as_ref()?)))
    };
    report
        .discovery_trouble
        .clone()
        .or_else(of_broker)
        .map(|trouble| clip(&trouble, MAX_ERROR))
}

fn outcome(report: &Report, settings: &Settings, notes: &[String]) -> (Phase, Reason, String) {
    let (counters, total) = (report.counters(), report.brokers.len());
    let listed = report
        .brokers
        .values()
        .filter(|broker| broker.remaining.is_some())
        .count();
    let phase = if listed > 0 {
        Phase::PartiallyFailed
    } else {
        Phase::Failed
    };
    let mut troubled: Vec<_> = report
        .brokers
        .iter()
        .filter(|(_, broker)| broker.has_failed())
        .collect();
    troubled.sort_by_key(|(_, broker)| broker.failure.is_none());
    let errors = few(
        troubled
            .iter()
            .map(|(name, broker)| format!("{name}: {}", error(broker).unwrap_or_default())),
        "; ",
    );

    let classes: Vec<_> = troubled
        .iter()
        .filter_map(|(_, broker)| Some(broker.failure.as_ref()?.class))
        .collect();
    if !classes.is_empty() {
        let refused = classes.iter().all(|&class| class == Class::Unauthorized);
        let reason = if refused {
            Reason::Unauthorized
        } else {
            Reason::BrokersFailed
        };
        return (
            phase,
            reason,
            format!(
                "{} of {} failed: {errors}",
                classes.len(),
                count(total as u64, "broker")
            ),
        );
    }
    if counters.failed > 0 {
        return (
            phase,
            Reason::DeletesFailed,
            format!(
                "{} could not be deleted: {errors}",
                count(counters.failed, "response")
            ),
        );
    }
    if listed == 0 {
        return (
            phase,
            Reason::NoBrokers,
            "every broker left before it could be listed: check that the brokers are running"
                .into(),
        );
    }
    let reason = if settings.dry_run {
        Reason::DryRun
    } else {
        Reason::Succeeded
    };
    let summary =
        std::iter::once(summary(counters, listed, settings.dry_run)).chain(notes.iter().cloned());
    (
        Phase::Succeeded,
        reason,
        summary.collect::<Vec<_>>().join("; "),
    )
}

fn summary(counters: Counters, brokers: usize, dry_run: bool) -> String {
    let (verb, taken, bytes) = match dry_run {
        true => (
            "dry run: would delete",
            counters.would_delete,
            counters.would_free_bytes,
        ),
        false => ("deleted", counters.deleted, counters.bytes_freed),
    };
    let size = if bytes > 0 {
        format!(" ({})", show_bytes(bytes))
    } else {
        String::new()
    };
    let mut summary = format!(
        "{verb} {taken} of {}{size} on {}",
        count(counters.listed, "response"),
        count(brokers as u64, "broker")
    );
    for (number, what) in [
        (counters.already_gone, "already gone"),
        (counters.skipped, "skipped for a senseless id or time"),
    ] {
        if number > 0 {
            summary += &format!(", {number} {what}");
        }
    }
    summary
}

fn notes(report: &Report, settings: &Settings) -> Vec<String> {
    let brokers = |wanted: fn(&BrokerReport) -> bool| {
        few(
            report
                .brokers
                .iter()
                .filter(|(_, broker)| wanted(broker))
                .map(|(name, _)| name.clone()),
            ", ",
        )
    };
    // An empty store matches no rule, and that says nothing of the rule.
    let rules = settings
        .rules
        .tables
        .iter()
        .enumerate()
        .filter(|_| report.counters().listed > 0);
    let unmatched = few(
        rules
            .filter(|(rule, _)| !report.matched_rules.contains(rule))
            .map(|(_, (name, _))| name.clone()),
        ", ",
    );
    [
        (unmatched, "no response matched the table rule for"),
        (
            brokers(|broker| broker.departed),
            "left during the run and did not come back:",
        ),
        (
            brokers(|broker| broker.obstacle == OverBudgetCause::Memory),
            "more is selected than the memory limit holds at once, so counts are lower bounds, on",
        ),
    ]
    .into_iter()
    .filter(|(names, _)| !names.is_empty())
    .map(|(names, note)| format!("{note} {names}"))
    .collect()
}

pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first three, and how many more there are.
pub(super) fn few(items: impl Iterator<Item = String>, separator: &str) -> String {
    let mut items: Vec<_> = items.collect();
    if items.len() > 3 {
        let more = items.split_off(3).len();
        items.push(format!("and {more} more"));
    }
    items.join(separator)
}
