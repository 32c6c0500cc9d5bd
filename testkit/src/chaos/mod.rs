//! Random faults against three replicas and three filling brokers, and a verdict on what they did.
//!
//! The seed fixes the faults and their lengths. It cannot fix how the processes interleave.

mod evidence;
mod faults;

use std::fmt;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::cluster::{
    ControlPlane, Kind, Namespace, eventually, is_final, short_lease, text, until,
};
use crate::pinot::{Broker, Response, Version};
use evidence::Evidence;
use faults::Faults;

/// Two policies on the same brokers, so that they also have to take turns.
const POLICIES: [&str; 2] = ["by-service", "by-pods"];
/// That of [`short_lease`].
const RENEW_DEADLINE: Duration = Duration::from_secs(4);
/// The default of `limits.concurrency`.
const CONCURRENCY: usize = 4;
/// How long a response that arrives during the faults stays live.
const LIFETIME: Duration = Duration::from_secs(2);

/// What happened, and which promises were broken.
#[derive(Debug, Default)]
pub struct Report {
    /// Faults injected.
    pub faults: usize,
    /// Terms in which something was deleted.
    pub terms: usize,
    /// Runs that ended.
    pub runs: usize,
    /// Those of them that ended as `Interrupted`.
    pub interrupted: usize,
    /// Responses deleted.
    pub deleted: usize,
    /// Deletes that a pause caught between the leader's check and the wire, and that came late.
    pub caught_by_a_pause: usize,
    /// One line for each broken promise.
    pub violations: Vec<String>,
    /// All that the operators printed.
    pub logs: String,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} faults, {} terms, {} runs ({} interrupted), {} responses deleted",
            self.faults, self.terms, self.runs, self.interrupted, self.deleted
        )?;
        let late = self.caught_by_a_pause;
        writeln!(f, "{late} late deletes were on their way during a pause")?;
        writeln!(f, "{} violations", self.violations.len())?;
        self.violations
            .iter()
            .try_for_each(|violation| writeln!(f, "  {violation}"))
    }
}

/// Injects faults for `duration` on a control plane of its own, printing each.
///
/// Panics if the operator does not finish its work once they have stopped.
pub async fn run(seed: u64, duration: Duration) -> Report {
    let ns = Namespace::on(&ControlPlane::start_with_crds().await, "chaos").await;
    let brokers = ns.brokers(3, 100, 20).await;
    for broker in &brokers {
        // 1.4 reuses ids after a restart. Slow deletes keep a run in progress most of the time.
        broker.set_version(Version::V1_4);
        broker.set_workers(CONCURRENCY, Duration::from_millis(40));
        let every = Duration::from_millis(50);
        broker.keep_filling(every, Response::live().expires_in(LIFETIME));
    }
    let (leases, runs) = (ns.journal(Kind::LEASE).await, ns.journal(Kind::RUN).await);
    let release = ns.install(short_lease(3)).await;
    let mut spec = json!({"interval": "1s", "limits": {"retryFor": "15s"}});
    // A run must outlast the gap that an API restart leaves in the watch, or it is never counted.
    spec["history"] = json!({"succeeded": 40, "failed": 40});
    ns.policy(POLICIES[0], spec.clone()).await;
    spec["brokers"] = json!({"pods": {"selector": {"matchLabels": {"component": "broker"}}}});
    ns.policy(POLICIES[1], spec).await;
    ns.until_ready(POLICIES[0]).await;

    let mut faults = Faults::new(seed, &ns, &release, &brokers, &leases);
    faults.inject_for(duration).await;
    settle(&ns, &brokers).await;

    let policies = ns.list(Kind::POLICY).await;
    let newest = ns.list(Kind::RUN).await;
    for run in &newest {
        let version = json!({"resourceVersion": run["metadata"]["resourceVersion"]});
        runs.first(json!({"metadata": version})).await;
    }
    let evidence = Evidence {
        deletes: brokers.iter().map(|broker| broker.deletes()).collect(),
        leases: leases.changes(),
        runs: runs.changes(),
        policies,
        resumes: faults.resumes.clone(),
    };
    let mut report = evidence.judge();
    report.faults = faults.injected;
    for replica in release.all_replicas() {
        let (name, logs) = (replica.name(), replica.logs());
        let kills = faults.kills.iter().filter(|pod| *pod == name).count();
        if replica.restarts() > kills || logs.contains("panicked") {
            report.violations.push(format!("{name} crashed by itself"));
        }
        report.logs += &format!("--- {name}\n{logs}");
    }
    report
}

/// Waits until nothing expired is left, no run is unfinished, and all are counted.
async fn settle(ns: &Namespace, brokers: &[Broker]) {
    brokers.iter().for_each(Broker::stop_filling);
    let all_expired = Instant::now() + LIFETIME;
    until("the brokers to be clean", || {
        Instant::now() > all_expired && brokers.iter().all(|broker| broker.expired() == 0)
    })
    .await;
    // The spec is changed only afterwards, since that would end a stuck run and so hide it.
    let unfinished = || async {
        let mut runs = ns.list(Kind::RUN).await;
        runs.retain(|run| !is_final(run));
        let names = runs.iter().map(|run| text(&run["metadata"]["name"]).into());
        names.collect::<Vec<String>>()
    };
    let before = unfinished().await;
    eventually("the runs from the time of the faults to end", || async {
        let mut left = unfinished().await;
        left.retain(|name| before.contains(name));
        left.is_empty().then_some(()).ok_or(left.join(", "))
    })
    .await;
    for policy in POLICIES {
        ns.edit_policy(policy, json!({"interval": "1d"})).await;
        ns.until_ready(policy).await;
        ns.until_status(policy, json!({"activeRun": null})).await;
    }
}
