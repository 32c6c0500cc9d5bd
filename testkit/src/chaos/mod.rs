//! Random faults against three replicas and five filling brokers, and a verdict on what they did.
//!
//! The seed fixes the faults and their lengths. It cannot fix how the processes interleave.

mod evidence;
mod faults;
mod report;
mod scene;
mod shared;

pub use report::Report;

use std::time::{Duration, Instant};

use serde_json::json;

use crate::cluster::{
    ControlPlane, Kind, Namespace, eventually, is_final, short_lease, text, until,
};
use crate::pinot::{Broker, Response, Version};
use evidence::Evidence;
use faults::Faults;
use scene::{CAPACITY, CONCURRENCY, EXPORT, LIFETIME, POLICIES};
use shared::SharedStore;

/// Injects faults for `duration` on a control plane of its own, printing each.
///
/// Panics if the operator does not finish its work once they have stopped.
pub async fn run(seed: u64, duration: Duration) -> Report {
    let ns = Namespace::on(&ControlPlane::start_with_crds().await, "chaos").await;
    let brokers = ns.brokers(3, 100, 20).await;
    let export = Response::live().bytes(EXPORT).tables(&["exports"]);
    for broker in &brokers {
        // 1.4 reuses ids after a restart. Slow deletes keep a run in progress most of the time.
        broker.set_version(Version::V1_4);
        broker.set_workers(CONCURRENCY, Duration::from_millis(40));
        broker.add(70, export.clone());
    }
    let (leases, runs) = (ns.journal(Kind::LEASE).await, ns.journal(Kind::RUN).await);
    let release = ns.install(short_lease(3)).await;
    let mut spec =
        json!({"interval": "1s", "limits": {"retryFor": "15s", "concurrency": CONCURRENCY}});
    // A run must outlast the gap that an API restart leaves in the watch, or it is never counted.
    spec["history"] = json!({"succeeded": 40, "failed": 40, "evicting": 40});
    let mut guarded = spec.clone();
    guarded["guard"] = json!({"capacity": format!("{CAPACITY}Mi")});
    // Or the last guard run would go on for its quiet minute.
    guarded["limits"]["runTimeout"] = "20s".into();
    let shared = SharedStore::start(&ns, guarded.clone()).await;
    ns.policy(POLICIES[0], guarded).await;
    spec["brokers"] = json!({"pods": {"selector": {"matchLabels": {"component": "broker"}}}});
    ns.policy(POLICIES[1], spec).await;
    ns.until_ready(POLICIES[0]).await;
    for broker in &brokers {
        // Without bounds, a busy machine's lists grow ever longer, and leave no time to delete.
        let every = Duration::from_millis(50);
        broker.keep_filling(every, Response::live().expires_in(LIFETIME), 250);
        broker.keep_filling(4 * every, export.clone(), 400);
    }

    let mut faults = Faults::new(seed, &ns, &release, &brokers, &leases);
    let mut overreach = None;
    let story = async {
        let halfway = async {
            tokio::time::sleep(duration / 2).await;
            shared.lose_a_sidecar();
        };
        tokio::join!(faults.inject_for(duration), halfway);
        shared.settle().await;
        settle(&ns, &brokers).await;
    };
    let watch = async {
        overreach = Some(until_overreach(&brokers).await);
        std::future::pending().await
    };
    tokio::select! {
        () = story => {}
        () = watch => {}
    }

    let policies = ns.list(Kind::POLICY).await;
    let newest = ns.list(Kind::RUN).await;
    for run in &newest {
        let version = json!({"resourceVersion": run["metadata"]["resourceVersion"]});
        runs.first(json!({"metadata": version})).await;
    }
    let evidence = Evidence {
        deletes: brokers
            .iter()
            .chain(&shared.brokers)
            .map(|broker| broker.deletes())
            .collect(),
        leases: leases.changes(),
        runs: runs.changes(),
        policies,
        resumes: faults.resumes.clone(),
    };
    let mut report = evidence.judge();
    report.faults = faults.injected;
    report.violations.extend(overreach);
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

/// Returns if a broker's exports, once above their share, are cut to well below it.
async fn until_overreach(brokers: &[Broker]) -> String {
    let (share, mut was_above) = (CAPACITY * 60 / 100 / 2, vec![false; brokers.len()]);
    loop {
        for (broker, was_above) in brokers.iter().zip(&mut was_above) {
            // A broker loses its store only after seconds of being stopped.
            let exports = broker.bytes() / EXPORT;
            *was_above = broker.is_running() && (*was_above || exports > share);
            if *was_above && exports + 2 < share {
                return format!("{} was left with {exports} exports", broker.url());
            }
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Waits until nothing expired is left, no store is above the high mark, no run is unfinished, and all are counted.
async fn settle(ns: &Namespace, brokers: &[Broker]) {
    brokers.iter().for_each(Broker::stop_filling);
    let all_expired = Instant::now() + LIFETIME;
    until("the brokers to be clean", || {
        let is_clean = |broker: &Broker| {
            broker.expired() == 0 && broker.disk_bytes() < (CAPACITY << 20) * 80 / 100
        };
        Instant::now() > all_expired && brokers.iter().all(is_clean)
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
    for policy in POLICIES.into_iter().chain([shared::POLICY]) {
        ns.edit_policy(policy, json!({"interval": "1d"})).await;
        ns.until_ready(policy).await;
        ns.until_status(policy, json!({"activeRun": null, "activeGuardRun": null}))
            .await;
    }
}
