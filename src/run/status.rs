//! From a sweep's report to a run's status.

use std::{cmp::Reverse, time::Duration};

use k8s_openapi::jiff::Timestamp;

use super::{Cause, budget, notes::notes, outcome::outcome};
use crate::{
    api::{ApiDuration, BrokerStatus, EvictedStatus, Phase, Reason, RunStatus, TableStatus, clip},
    engine::{BrokerReport, Report, Settings},
    retention::{NO_TABLE, Usage},
};

const MAX_BROKERS: usize = 50;
const MAX_TABLES: usize = 10;
const MAX_ERROR: usize = 400;

/// Brings the counts up to date, but not the record of deletions.
pub fn update(status: &mut RunStatus, report: &Report, settings: &Settings) {
    status.dry_run = settings.dry_run;
    status.counters = report.counters();
    status.rules = Some(report.rules());
    status.broker_count = report.found.map(|_| report.brokers.len() as u64);
    status.message = trouble(report)
        .map(|trouble| format!("retrying: {trouble}"))
        .unwrap_or_default();

    let mut brokers: Vec<_> = report.brokers.iter().collect();
    // Of many brokers, those that are left out must not be the fullest.
    let crowded = brokers.len() > MAX_BROKERS;
    brokers.sort_by_key(|(_, broker)| {
        (
            !broker.has_failed(),
            broker.over_budget.is_none(),
            Reverse(crowded.then_some(broker.disk_left)),
        )
    });
    status.brokers = (brokers.into_iter().take(MAX_BROKERS))
        .map(|(name, broker)| broker_status(name, broker))
        .collect();

    let mut tables: Vec<_> = report.tables().into_iter().collect();
    tables.retain(|(name, usage)| usage.responses > 0 && name.as_str() != NO_TABLE);
    tables.sort_by_key(|(_, usage)| Reverse(usage.disk));
    status.largest_tables = (tables.into_iter().take(MAX_TABLES))
        .map(|(name, usage)| TableStatus {
            name: name.to_string(),
            amount: usage.amount(),
        })
        .collect();

    let evicted = report.evicted();
    let mut evicted: Vec<_> = evicted.iter().collect();
    evicted.sort_by_key(|(_, evicted)| Reverse(evicted.usage.responses));
    status.evicted = (evicted.into_iter().take(MAX_TABLES))
        .map(|(name, evicted)| EvictedStatus {
            name: name.into(),
            amount: evicted.usage.amount(),
            youngest_age: ApiDuration(Duration::from_secs(evicted.youngest.as_secs())).to_string(),
        })
        .collect();
}

fn broker_status(name: &str, broker: &BrokerReport) -> BrokerStatus {
    let remaining = broker.remaining;
    BrokerStatus {
        name: name.into(),
        counters: broker.counters,
        rules: remaining.map(|_| broker.rules),
        remaining_responses: remaining.map(|remaining| remaining.responses),
        remaining_bytes: remaining.map(Usage::written_bytes),
        disk_bytes: broker
            .first
            .as_ref()
            .map(|listing| listing.total().disk_bytes()),
        remaining_disk_bytes: broker.remaining.map(Usage::disk_bytes),
        capacity_bytes: broker.capacity.clone().and_then(Result::ok),
        error: broker
            .error()
            .or(broker.trouble.as_deref())
            .map(|error| clip(error, MAX_ERROR)),
    }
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
    status.deletions = report.deletions();
    status.budget = budget::verdict(report, settings);
    status.notes = notes(report, settings);
    let (phase, reason, message) = match cause {
        Some(Cause {
            reason: Reason::Timeout,
            message,
        }) => {
            let doing = trouble(report).map(|trouble| format!("; still retrying {trouble}"));
            (
                Phase::Failed,
                Reason::Timeout,
                message + &doing.unwrap_or_default(),
            )
        }
        Some(Cause {
            reason: Reason::NoBrokers,
            message,
        }) => {
            let said = [message].into_iter().chain(report.notes.clone());
            (
                Phase::Failed,
                Reason::NoBrokers,
                Vec::from_iter(said).join("; "),
            )
        }
        Some(cause) => (Phase::Failed, cause.reason, cause.message),
        None => {
            let (phase, reason, message) = outcome(status, report, settings);
            let said = [message]
                .into_iter()
                .chain(budget::complaint(report, settings));
            (
                phase,
                reason,
                Vec::from_iter(said.chain(status.notes.clone())).join("; "),
            )
        }
    };
    status.finish(phase, reason, &message, now);
}

fn trouble(report: &Report) -> Option<String> {
    let of_broker = || {
        (report.brokers.iter())
            .find_map(|(name, broker)| Some(format!("{name}: {}", broker.trouble.as_ref()?)))
    };
    (report.discovery_trouble.clone().or_else(of_broker)).map(|trouble| clip(&trouble, MAX_ERROR))
}

#[cfg(test)]
mod tests;
