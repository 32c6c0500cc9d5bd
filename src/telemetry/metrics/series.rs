//! What is kept of one policy between scrapes.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::ObjectMeta;
use tokio::time::Instant;

use crate::{
    api::{GUARDED, READY, ResponseStorePolicy, Truth},
    engine::{Fleet, Report},
    retention::{IdleTimes, Rules},
};

/// How long an eviction's age is shown: long enough for any scrape and alert to see it.
const RECENT: Duration = Duration::from_secs(600);
/// What further tables lose is counted together.
const MAX_EVICTED_TABLES: usize = 20;

#[derive(Debug, Default)]
pub(super) struct Series {
    pub uid: Option<String>,
    pub policy: Facts,
    pub fleet: Arc<Fleet>,
    /// By phase and reason.
    pub runs: BTreeMap<(String, String), u64>,
    pub counted: Counted,
    /// When a run evicted, and the youngest that it had taken by then. Both only rise.
    evictions: Vec<(Instant, Duration)>,
}

/// What the policy's object says.
#[derive(Debug, Default)]
pub(super) struct Facts {
    pub rules: Rules,
    /// Anyone may read the metrics, so by default they name no table that Pinot has a login for.
    pub names_tables: bool,
    pub has_sidecar: bool,
    pub suspended: bool,
    pub dry: bool,
    pub ready: Option<bool>,
    pub guarded: Option<bool>,
    pub created: Option<i64>,
    pub last_success: Option<i64>,
    pub next_run: Option<i64>,
    pub failures: Option<u64>,
    pub interruptions: Option<u64>,
}

/// A policy's counters, or how much of one run's progress is already in them.
#[derive(Debug, Default, Clone)]
pub struct Counted {
    /// Unexpired responses that were deleted, by table.
    pub(super) by_table: BTreeMap<String, u64>,
    pub(super) idle_times: IdleTimes,
    pub(super) deleted: u64,
    pub(super) already_gone: u64,
    pub(super) failed: u64,
    pub(super) bytes_freed: u64,
    pub(super) retries: u64,
    pub(super) too_old: u64,
    pub(super) over_budget: u64,
    pub(super) pressure: u64,
}

impl Facts {
    /// `policy` is `None` if it cannot be decoded.
    pub fn new(metadata: &ObjectMeta, policy: Option<&ResponseStorePolicy>) -> Self {
        let seconds = |time: &Option<Time>| time.as_ref().map(|time| time.0.as_second());
        let created = seconds(&metadata.creation_timestamp);
        let Some(ResponseStorePolicy { spec, status, .. }) = policy else {
            return Self {
                created,
                ready: Some(false),
                ..Self::default()
            };
        };
        let status = status.as_ref();
        let holds = |kind| {
            let truth = status?.condition(kind)?.status;
            (truth != Truth::Unknown).then_some(truth == Truth::True)
        };
        Self {
            rules: Rules::from(&spec.retention.clone().unwrap_or_default()),
            names_tables: spec
                .connection
                .iter()
                .all(|it| it.credentials_secret.is_none() && it.tls_secret.is_none()),
            has_sidecar: spec.sidecar.is_some(),
            suspended: spec.is_suspended(),
            dry: spec.is_dry(),
            ready: holds(READY),
            guarded: holds(GUARDED),
            created,
            last_success: status.and_then(|status| seconds(&status.last_success_time)),
            next_run: status.and_then(|status| seconds(&status.next_run_time)),
            failures: status.map(|status| status.consecutive_failures),
            interruptions: status.map(|status| status.scheduling.interruptions),
        }
    }
}

impl Counted {
    fn of(report: &Report, dry: bool) -> Self {
        let counters = report.counters();
        // A dry run's rules count what it would delete.
        let rules = if dry {
            Default::default()
        } else {
            report.rules()
        };
        let mut idle_times = IdleTimes::default();
        for broker in report.brokers.values() {
            idle_times.add_since(&broker.record.idle_times, &IdleTimes::default());
        }
        Self {
            by_table: BTreeMap::new(),
            idle_times,
            deleted: counters.deleted,
            already_gone: counters.already_gone,
            failed: counters.failed,
            bytes_freed: counters.bytes_freed,
            retries: report.retries(),
            too_old: rules.too_old.responses,
            over_budget: rules.over_budget.responses,
            pressure: rules.pressure.responses,
        }
    }

    fn each(&mut self) -> [&mut u64; 8] {
        let Self {
            deleted,
            already_gone,
            failed,
            bytes_freed,
            retries,
            too_old,
            over_budget,
            pressure,
            by_table: _,
            idle_times: _,
        } = self;
        [
            deleted,
            already_gone,
            failed,
            bytes_freed,
            retries,
            too_old,
            over_budget,
            pressure,
        ]
    }

    fn evicted(&self) -> [u64; 3] {
        [self.too_old, self.over_budget, self.pressure]
    }
}

impl Series {
    /// Adds what a run has done beyond `before`. A run may take a count back; a counter cannot.
    pub fn count(&mut self, report: &Report, dry: bool, before: &mut Counted) {
        let (mut now, evicted) = (Counted::of(report, dry), before.evicted());
        for ((total, before), now) in self
            .counted
            .each()
            .into_iter()
            .zip(before.each())
            .zip(now.each())
        {
            *total = total.saturating_add(now.saturating_sub(*before));
            *before = (*now).max(*before);
        }
        (self.counted.idle_times).add_since(&now.idle_times, &before.idle_times);
        before.idle_times = now.idle_times;
        if before.evicted() == evicted {
            return;
        }
        let tables = report.evicted();
        let mut tables: Vec<_> = tables.iter().collect();
        tables.sort_by_key(|(_, evicted)| Reverse(evicted.usage.responses));
        for (table, evicted) in tables {
            let before = before.by_table.entry(table.into()).or_default();
            let more = evicted.usage.responses.saturating_sub(*before);
            let totals = &mut self.counted.by_table;
            let has_room = totals.len() < MAX_EVICTED_TABLES || totals.contains_key(table);
            *totals
                .entry(if has_room { table } else { "(other)" }.into())
                .or_default() += more;
            *before += more;
            self.evicted_at(evicted.youngest);
        }
    }

    fn evicted_at(&mut self, age: Duration) {
        self.evictions
            .retain(|&(at, earlier)| at.elapsed() < RECENT && earlier < age);
        self.evictions.push((Instant::now(), age));
    }

    pub fn youngest_evicted(&self) -> Option<Duration> {
        let recent = self.evictions.iter().find(|(at, _)| at.elapsed() < RECENT);
        recent.map(|&(_, age)| age)
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_youngest_eviction_is_shown_for_ten_minutes_whatever_follows_it() {
        let (mut series, seconds) = (Series::default(), Duration::from_secs);
        for age in [90, 5, 30] {
            advance(RECENT / 4).await;
            series.evicted_at(seconds(age));
        }
        assert_eq!(series.youngest_evicted(), Some(seconds(5)));

        advance(RECENT * 3 / 4).await;
        assert_eq!(series.youngest_evicted(), Some(seconds(30)));

        advance(RECENT / 4).await;
        assert_eq!(series.youngest_evicted(), None);
    }
}
