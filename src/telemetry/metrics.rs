//! Prometheus metrics. Series are made at each scrape, so they go when their subject does.

mod exposition;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, api::ObjectMeta};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::histogram::{Histogram, exponential_buckets},
    registry::Registry,
};

use crate::{
    api::{CleanupRun, Counters, PolicyStatus, READY, ResponseStorePolicy, Truth},
    leader::Leadership,
    retention::Usage,
    sweep::{Report, Settings},
};

/// A policy's namespace and name.
type Key = (String, String);

pub struct Metrics {
    registry: Registry,
    state: Arc<State>,
    durations: Histogram,
}

#[derive(Debug, Default)]
struct State {
    leadership: OnceLock<Leadership>,
    policies: Mutex<BTreeMap<Key, Series>>,
    /// For each of `--watch-namespaces`, whether each kind may be watched there.
    namespaces: Mutex<BTreeMap<String, BTreeMap<String, bool>>>,
}

/// What is known of one policy.
#[derive(Debug, Default)]
struct Series {
    uid: Option<String>,
    /// In the order of `POLICY_GAUGES`.
    gauges: [Option<i64>; POLICY_GAUGES.len()],
    runs: BTreeMap<(String, String), u64>,
    counted: Counted,
    /// In the order of `BROKER_GAUGES`.
    brokers: Vec<(String, [Option<i64>; BROKER_GAUGES.len()])>,
}

/// How much of a run's progress is already in the counters.
#[derive(Debug, Default)]
pub struct Counted {
    counters: Counters,
    retries: u64,
}

const POLICY_GAUGES: [(&str, &str); 8] = [
    (
        "policy_ready",
        "Whether the policy's Ready condition is True; absent while it is Unknown",
    ),
    ("policy_suspended", "Whether the policy is suspended"),
    ("policy_dry_run", "Whether the policy is a dry run"),
    (
        "policy_created_timestamp_seconds",
        "When the policy was created",
    ),
    (
        "last_success_timestamp_seconds",
        "When a run last succeeded that was not dry",
    ),
    (
        "next_run_timestamp_seconds",
        "When the next scheduled run is due",
    ),
    (
        "consecutive_failures",
        "Runs that failed since the last success",
    ),
    (
        "consecutive_interruptions",
        "Runs that were interrupted in a row",
    ),
];

const BROKER_GAUGES: [(&str, &str); 4] = [
    (
        "broker_listed",
        "Whether the last run could list the broker",
    ),
    (
        "broker_responses",
        "Responses left on the broker by the last run",
    ),
    ("broker_bytes", "Bytes left on the broker by the last run"),
    (
        "broker_over_budget",
        "Whether the last run left the broker over budget",
    ),
];

fn policy_gauges(metadata: &ObjectMeta, policy: Option<&ResponseStorePolicy>) -> [Option<i64>; 8] {
    let status = policy.and_then(|policy| policy.status.as_ref());
    let seconds = |time: &Option<Time>| time.as_ref().map(|time| time.0.as_second());
    let ready = |status: &PolicyStatus| {
        status
            .condition(READY)
            .map(|ready| ready.status)
            .filter(|&ready| ready != Truth::Unknown)
    };
    [
        policy
            .map_or(Some(Truth::False), |_| status.and_then(ready))
            .map(|ready| (ready == Truth::True).into()),
        Some(
            policy
                .is_some_and(|policy| policy.spec.is_suspended())
                .into(),
        ),
        Some(policy.is_some_and(|policy| policy.spec.is_dry()).into()),
        seconds(&metadata.creation_timestamp),
        status.and_then(|status| seconds(&status.last_success_time)),
        status.and_then(|status| seconds(&status.next_run_time)),
        status.map(|status| status.consecutive_failures as i64),
        status.map(|status| status.scheduling.interruptions as i64),
    ]
}

impl Metrics {
    pub fn new() -> Self {
        let (state, durations) = (
            Arc::<State>::default(),
            Histogram::new(exponential_buckets(0.05, 3.0, 11)),
        );
        let mut registry = Registry::with_prefix("response_store");
        registry.register(
            "run_duration_seconds",
            "How long runs took",
            durations.clone(),
        );
        registry.register_collector(Box::new(state.clone()));
        Self {
            registry,
            state,
            durations,
        }
    }

    pub fn follow(&self, leadership: Leadership) {
        self.state.leadership.get_or_init(|| leadership);
    }

    pub fn render(&self) -> String {
        let mut page = String::new();
        text::encode(&mut page, &self.registry).expect("writing to a string cannot fail");
        page
    }

    /// `policy` is `None` if it cannot be decoded.
    pub fn observe(&self, key: Key, metadata: &ObjectMeta, policy: Option<&ResponseStorePolicy>) {
        let mut policies = self.state.policies.lock();
        let series = policies.entry(key).or_default();
        if series.uid != metadata.uid {
            *series = Series {
                uid: metadata.uid.clone(),
                ..Series::default()
            };
        }
        series.gauges = policy_gauges(metadata, policy);
    }

    pub fn observe_namespace(&self, namespace: &str, kind: &str, watched: bool) {
        let mut namespaces = self.state.namespaces.lock();
        let kinds = namespaces.entry(namespace.into()).or_default();
        kinds.insert(kind.into(), watched);
    }

    pub fn retain(&self, keep: impl Fn(&Key) -> bool) {
        self.state.policies.lock().retain(|key, _| keep(key));
    }

    /// Only a watched policy has series: a run that ends late brings none back.
    fn update(&self, run: &CleanupRun, change: impl FnOnce(&mut Series)) {
        self.state
            .policies
            .lock()
            .get_mut(&(
                run.namespace().unwrap_or_default(),
                run.spec.policy.to_string(),
            ))
            .map(change);
    }

    pub fn count_run(&self, run: &CleanupRun) {
        let reason = run
            .status
            .as_ref()
            .map(|status| status.reason.clone())
            .unwrap_or_default();
        self.update(run, |series| {
            *series
                .runs
                .entry((format!("{:?}", run.phase()), reason))
                .or_default() += 1
        });
    }

    pub fn count_progress(&self, run: &CleanupRun, report: &Report, counted: &mut Counted) {
        let now = report.counters();
        self.update(run, |series| {
            let (total, before) = (&mut series.counted, &mut counted.counters);
            for (total, before, now) in [
                (
                    &mut total.counters.deleted,
                    &mut before.deleted,
                    now.deleted,
                ),
                (
                    &mut total.counters.already_gone,
                    &mut before.already_gone,
                    now.already_gone,
                ),
                (&mut total.counters.failed, &mut before.failed, now.failed),
                (
                    &mut total.counters.bytes_freed,
                    &mut before.bytes_freed,
                    now.bytes_freed,
                ),
                (&mut total.retries, &mut counted.retries, report.retries()),
            ] {
                *total = total.saturating_add(now.saturating_sub(*before));
                *before = now.max(*before);
            }
        });
    }

    pub fn observe_sweep(
        &self,
        run: &CleanupRun,
        report: &Report,
        settings: &Settings,
        took: Duration,
    ) {
        self.durations.observe(took.as_secs_f64());
        let stopped = run
            .status
            .as_ref()
            .is_some_and(|status| status.was_stopped());
        if run.has_overrides() || stopped {
            return;
        }
        let gauges = |left: Option<Usage>| {
            let over = left
                .filter(|_| settings.rules.has_budget())
                .map(|left| settings.rules.is_over_budget(left).into());
            [
                Some(left.is_some().into()),
                left.map(|left| left.responses as i64),
                left.map(|left| left.amount().bytes as i64),
                over,
            ]
        };
        let present = report.present();
        self.update(run, |series| {
            series.brokers = present
                .map(|(name, broker)| (name.clone(), gauges(broker.remaining)))
                .collect()
        });
    }
}
