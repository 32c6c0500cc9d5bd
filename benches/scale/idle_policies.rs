//! What many policies cost between their runs.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use serde_json::json;
use testkit::cluster::{Kind, Namespace};
use tokio::time::sleep;

use crate::install::{Installed, namespace};
use crate::report::Report;

const POLICIES: usize = 10_000;
/// Every policy is reconciled once in this time, whether or not anything has changed.
const MINUTE: Duration = Duration::from_secs(60);

/// A policy as three runs have left it, with its next far away. Running them would take an hour.
async fn plant(ns: &Namespace, number: usize) {
    let name = format!("p{number:05}");
    let uid = ns.policy(&name, json!({"interval": "1d"})).await["metadata"]["uid"].take();
    let status = json!({
        "observedGeneration": 1,
        "nextRunTime": "2100-01-01T00:00:00Z",
        "scheduling": {"sequence": 3},
        "totals": {"freed": "0"},
    });
    ns.patch(
        Kind::POLICY,
        &format!("{name}/status"),
        json!({"status": status}),
    )
    .await;
    let owner = json!({"apiVersion": Kind::POLICY.0, "kind": Kind::POLICY.1, "name": name, "uid": uid, "controller": true});
    for sequence in 1..=3 {
        let run = format!("{name}-{sequence}-1a2b3");
        let fields = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"policy": name}});
        ns.apply(Kind::RUN, &run, fields).await;
        let ended = json!({"status": {"phase": "Succeeded", "reason": "Succeeded"}});
        ns.patch(Kind::RUN, &format!("{run}/status"), ended).await;
    }
}

pub async fn ten_thousand(report: &mut Report) -> Result<()> {
    let ns = namespace().await;
    stream::iter(0..POLICIES)
        .for_each_concurrent(16, |number| plant(&ns, number))
        .await;
    let operator = Installed::new(&ns).await;
    // Its run shows that both kinds have been listed.
    ns.broker(0, 0).await;
    ns.policy("last", json!({"interval": "1d"})).await;
    ns.until_ready("last").await;
    sleep(MINUTE / 4).await;

    let (before, cpu) = (ns.writes().len(), operator.process.cpu()?);
    sleep(MINUTE).await;

    let cpu = (operator.process.cpu()? - cpu).as_secs_f64();
    let writes = ns.writes().split_off(before);
    ensure!(
        writes.iter().all(|write| write.resource == "leases"),
        "the operator was not idle"
    );
    report.at_most("CPU in a minute", cpu, "s", 2.0);
    report.note("RSS", operator.process.rss()?, "MiB");
    Ok(())
}
