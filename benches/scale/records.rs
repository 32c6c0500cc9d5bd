//! What runs' records of deletions add to the operator's memory.

use anyhow::Result;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace};

use crate::install::{Installed, namespace};
use crate::report::Report;

const POLICIES: usize = 100;
const RUNS: u64 = 10;
const RESPONSES: u64 = 200;

fn full_record() -> Value {
    let response = |number: u64| {
        json!({
            "id": (236_490_978_000_000_000 + number).to_string(), "broker": "pinot-broker-0",
            "rule": "pressure", "time": "2026-06-01T12:00:01Z", "tables": ["exports"],
            "bytes": 4_202_496, "age": "1m30s", "lastReadTime": "2026-06-01T11:59:58Z",
        })
    };
    // Ten minutes of deletes, whose ids take the 100 KiB that they may.
    let minute = |number: u64| {
        json!({
            "broker": "pinot-broker-0", "rule": "pressure", "minute": format!("2026-06-01T12:0{number}:00Z"),
            "firstId": "236490978000001000", "gaps": "A1".repeat(5050),
        })
    };
    json!({
        "responses": Vec::from_iter((0..RESPONSES).map(response)),
        "compact": Vec::from_iter((0..10).map(minute)),
        "omitted": 1000,
    })
}

/// A policy as ten evicting runs have left it, with its next far away.
async fn plant(ns: &Namespace, number: usize, record: &Value) {
    let name = format!("p{number:03}");
    let uid = ns.policy(&name, json!({"interval": "1d"})).await["metadata"]["uid"].take();
    let status = json!({
        "observedGeneration": 1,
        "nextRunTime": "2100-01-01T00:00:00Z",
        "scheduling": {"sequence": RUNS},
    });
    let path = format!("{name}/status");
    ns.patch(Kind::POLICY, &path, json!({"status": status}))
        .await;
    let owner = json!({"apiVersion": Kind::POLICY.0, "kind": Kind::POLICY.1, "name": name, "uid": uid, "controller": true});
    let rules = json!({"pressure": {"responses": 1200, "bytes": 1}});
    let ended = json!({"status": {"phase": "Succeeded", "rules": rules, "deletions": record}});
    for sequence in 1..=RUNS {
        let run = format!("{name}-{sequence}-1a2b3");
        let fields = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"policy": name}});
        ns.apply(Kind::RUN, &run, fields).await;
        ns.patch(Kind::RUN, &format!("{run}/status"), ended.clone())
            .await;
    }
}

async fn peak_rss(record: Value) -> Result<f64> {
    let ns = namespace().await;
    let planting = |number| plant(&ns, number, &record);
    stream::iter(0..POLICIES)
        .for_each_concurrent(8, planting)
        .await;
    let operator = Installed::new(&ns).await;
    // Its run shows that both kinds have been listed.
    let _broker = ns.broker(0, 0).await;
    ns.policy("last", json!({"interval": "1d"})).await;
    ns.until_ready("last").await;
    operator.process.peak_rss()
}

pub async fn a_thousand_full_ones(report: &mut Report) -> Result<()> {
    let without = peak_rss(Value::Null).await?;
    let with = peak_rss(full_record()).await?;
    report.note("peak RSS without records", without, "MiB");
    report.at_most("what the records add", with - without, "MiB", 10.0);
    Ok(())
}
