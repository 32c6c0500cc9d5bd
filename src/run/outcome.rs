//! How a run that was not cut short has ended: the only place that decides such a phase.

use crate::words::{count, few};
use crate::{
    api::{Phase, Reason, RunStatus, show_bytes},
    engine::{BrokerReport, Ending, Report, Settings},
    pinot::Class,
    retention::{Summary, Usage},
};

/// `status` has the final counts.
pub fn outcome(
    status: &RunStatus,
    report: &Report,
    settings: &Settings,
) -> (Phase, Reason, String) {
    let brokers = || report.brokers.values();
    let any_listed = brokers().any(|broker| broker.remaining.is_some());
    let failed = if any_listed {
        Phase::PartiallyFailed
    } else {
        Phase::Failed
    };

    let mut troubled: Vec<_> = report
        .brokers
        .iter()
        .filter(|(_, broker)| broker.has_failed())
        .collect();
    troubled.sort_by_key(|(_, broker)| broker.failure().is_none());
    let errors = troubled
        .iter()
        .map(|(name, broker)| format!("{name}: {}", broker.error().unwrap_or_default()));
    let errors = few(errors, "; ");

    let failures: Vec<_> = brokers().filter_map(BrokerReport::failure).collect();
    if !failures.is_empty() {
        let refused = failures
            .iter()
            .all(|failure| failure.class == Class::Unauthorized);
        let reason = if refused {
            Reason::Unauthorized
        } else {
            Reason::BrokersFailed
        };
        let all = count(report.brokers.len() as u64, "broker");
        return (
            failed,
            reason,
            format!("{} of {all} failed: {errors}", failures.len()),
        );
    }
    let missed = missed_target(report, settings);
    if status.counters.failed > 0 {
        let responses = count(status.counters.failed, "response");
        let cause = format!("{responses} could not be deleted: {errors}");
        return match missed {
            Some(missed) => (failed, Reason::TargetMissed, format!("{missed}; {cause}")),
            None => (failed, Reason::DeletesFailed, cause),
        };
    }
    // A retry whose brokers are no longer the policy's, or a guard run that none came to need.
    let nothing_to_do = report.brokers.is_empty();
    if !nothing_to_do && !brokers().any(|broker| broker.ending == Some(Ending::Swept)) {
        let (reason, step) = match any_listed {
            true => (Reason::BrokersFailed, "swept to the end"),
            false => (Reason::NoBrokers, "listed"),
        };
        let message = format!(
            "every broker left before it could be {step}: check that the brokers are running"
        );
        return (failed, reason, message);
    }

    let summary = summary(status, report);
    match missed {
        Some(missed) => (failed, Reason::TargetMissed, format!("{missed}; {summary}")),
        None if settings.dry_run => (Phase::Succeeded, Reason::DryRun, summary),
        None => (Phase::Succeeded, Reason::Succeeded, summary),
    }
}

fn missed_target(report: &Report, settings: &Settings) -> Option<String> {
    let target = settings.rules.free_to?;
    let size = |disk: u128| show_bytes(disk.try_into().unwrap_or(u64::MAX));
    let missed = |name: &str, brokers: &[&BrokerReport]| {
        let listings = || brokers.iter().flat_map(|broker| &broker.first);
        let overview = listings().find_map(|listing| listing.origin.overview);
        let left = brokers.iter().map(|broker| broker.disk_left).sum::<u128>()
            + overview.map_or(0, |seen| seen.other_bytes.into());
        let cause = brokers.iter().find_map(|broker| why_kept(broker));
        let pinned = listings().map(|listing| listing.undeletable).max();
        let least = (pinned.filter(|&pinned| pinned > target.into())).map(|pinned| {
            format!(
                ", so the smallest size that can be reached is {}",
                size(pinned)
            )
        });
        (left > target.into()).then(|| {
            let (cause, least) = (cause.unwrap_or(WRITTEN), least.unwrap_or_default());
            format!(
                "{name} keeps {}, above {}: {cause}{least}",
                size(left),
                show_bytes(target)
            )
        })
    };
    if settings.shared_store {
        return missed("the shared store", &Vec::from_iter(report.brokers.values()));
    }
    let each = (report.brokers.iter()).filter_map(|(name, broker)| missed(name, &[broker]));
    Some(few(each, "; ")).filter(|missed| !missed.is_empty())
}

const WRITTEN: &str = "more was written during the run";

fn why_kept(broker: &BrokerReport) -> Option<&'static str> {
    [
        (broker.has_left(), "it left during the run"),
        (broker.counters.failed > 0, "deletes failed"),
        (
            broker.first.as_ref().is_some_and(Summary::is_partial),
            "it has more responses than the memory limit holds at once",
        ),
        (
            broker.protected.responses > 0,
            "responses that are not known to be its own, or whose tables are unreadable, are kept",
        ),
        (
            broker.counters.skipped > 0,
            "entries with a senseless id or time are kept",
        ),
        (
            (broker.first.iter()).any(|it| it.origin.overview.is_some_and(|it| it.other_bytes > 0)),
            "files that are no response cannot be deleted",
        ),
    ]
    .into_iter()
    .find_map(|(holds, cause)| holds.then_some(cause))
}

fn summary(status: &RunStatus, report: &Report) -> String {
    let counters = status.counters;
    let (verb, taken, bytes) = match status.dry_run {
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
    let brokers = report.brokers.values().filter(|it| it.remaining.is_some());
    let mut summary = format!(
        "{verb} {taken} of {}{size} on {}",
        count(counters.listed, "response"),
        count(brokers.count() as u64, "broker")
    );
    let listings = report.brokers.values().flat_map(|broker| &broker.first);
    let foreign = listings
        .map(|listing| listing.foreign_selected)
        .sum::<Usage>();
    let would_reclaim = foreign.responses * u64::from(status.dry_run);
    for (number, what) in [
        (
            counters.reclaimed,
            "of them reclaimed from departed brokers",
        ),
        (
            would_reclaim,
            "of them to be reclaimed from departed brokers",
        ),
        (counters.already_gone, "already gone"),
        (counters.skipped, "skipped for a senseless id or time"),
    ] {
        if number > 0 {
            summary += &format!(", {number} {what}");
        }
    }
    summary
}
