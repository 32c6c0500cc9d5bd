//! Prometheus metrics. Series are made at each scrape, so they go when their subject does.

mod exposition;
mod families;
mod series;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use kube::{ResourceExt, api::ObjectMeta};
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::histogram::{Histogram, exponential_buckets},
    registry::Registry,
};

use crate::{
    api::{CleanupRun, ResponseStorePolicy},
    engine::{Fleet, Report},
    leader::Leadership,
};
pub use series::Counted;
use series::{Facts, Series};

/// A policy's namespace and name.
type Key = (String, String);

pub struct Metrics {
    registry: Registry,
    state: Arc<State>,
    durations: Histogram,
    /// Whether tables are named also for policies that have credentials.
    names_all_tables: bool,
}

#[derive(Debug, Default)]
struct State {
    leadership: OnceLock<Leadership>,
    policies: Mutex<BTreeMap<Key, Series>>,
    /// For each of `--watch-namespaces`, whether each kind may be watched there.
    namespaces: Mutex<BTreeMap<String, BTreeMap<String, bool>>>,
}

impl Metrics {
    pub fn new(names_all_tables: bool) -> Self {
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
            names_all_tables,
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
    pub fn observe(
        &self,
        key: Key,
        metadata: &ObjectMeta,
        policy: Option<&ResponseStorePolicy>,
        fleet: &Arc<Fleet>,
    ) {
        let mut policies = self.state.policies.lock();
        let series = policies.entry(key).or_default();
        if series.uid != metadata.uid {
            *series = Series::default();
            series.uid = metadata.uid.clone();
        }
        (series.policy, series.fleet) = (Facts::new(metadata, policy), fleet.clone());
        series.policy.names_tables |= self.names_all_tables;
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
        let reason = run.status.as_ref().map(|status| status.reason.clone());
        let ending = (format!("{:?}", run.phase()), reason.unwrap_or_default());
        self.update(run, |series| *series.runs.entry(ending).or_default() += 1);
    }

    pub fn count_progress(&self, run: &CleanupRun, report: &Report, counted: &mut Counted) {
        let dry = run.status.as_ref().is_some_and(|status| status.dry_run);
        self.update(run, |series| series.count(report, dry, counted));
    }

    pub fn time_run(&self, took: Duration) {
        self.durations.observe(took.as_secs_f64());
    }
}
