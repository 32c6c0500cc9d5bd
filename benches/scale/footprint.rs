//! What one policy costs: at rest, with many brokers, and in a crowded cluster.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace};
use testkit::pinot::{Fault, On};
use tokio::time::sleep;

use crate::install::{Installed, namespace};
use crate::report::Report;

const SECOND: Duration = Duration::from_secs(1);

pub async fn idle(report: &mut Report) -> Result<()> {
    let ns = namespace().await;
    let _brokers = ns.brokers(3, 1000, 1000).await;
    let operator = Installed::new(&ns).await;
    ns.policy("pinot", json!({})).await;
    ns.until_event("RunSucceeded").await;
    sleep(2 * SECOND).await;

    let (before, cpu) = (ns.writes().len(), operator.process.cpu()?);
    sleep(30 * SECOND).await;
    let writes = ns.writes().split_off(before);
    let others = writes.iter().filter(|write| write.resource != "leases");
    ensure!(!writes.is_empty(), "the audit log shows no Lease renewal");

    let millicores = (operator.process.cpu()? - cpu).as_secs_f64() * 1000.0 / 30.0;
    report.at_most("RSS", operator.process.rss()?, "MiB", 20.0);
    report.note("CPU", millicores, "m");
    report.at_most(
        "API writes in 30 s, the Lease aside",
        others.count() as f64,
        "",
        0.0,
    );
    Ok(())
}

pub async fn with_200_brokers(report: &mut Report) -> Result<()> {
    let ns = namespace().await;
    let brokers = ns.brokers(200, 100, 100).await;
    for broker in &brokers {
        broker.set_workers(4, Duration::from_millis(10));
    }
    let operator = Installed::new(&ns).await;
    let at_rest = operator.process.open_files()?;

    ns.policy("pinot", json!({})).await;
    let mut ready = std::pin::pin!(ns.until_ready("pinot"));
    let mut most_files = at_rest;
    loop {
        tokio::select! {
            _ = &mut ready => break,
            () = sleep(SECOND / 200) => most_files = most_files.max(operator.process.open_files()?),
        }
    }
    let clean = ns.last_run("pinot").await;
    ensure!(clean["deleted"] == 20_000, "a wrong result: {clean}");

    for broker in &brokers {
        broker.fail(On::List, Fault::EndlessBody(400));
    }
    let failed = ns.run("failing", json!({"policy": "pinot"})).await;
    ensure!(failed["phase"] == "Failed", "a wrong result: {failed}");

    let kib = |status: &Value| status.to_string().len() as f64 / 1024.0;
    report.at_most("a run's status", kib(&clean), "KiB", 32.0);
    report.at_most(
        "the same, with a long error from each",
        kib(&failed),
        "KiB",
        32.0,
    );
    // brokersAtOnce times concurrency, and a few for the API server.
    let sockets = (most_files - at_rest) as f64;
    report.at_most(
        "most sockets beyond those at rest",
        sockets,
        "",
        32.0 * 4.0 + 8.0,
    );
    report.note("peak RSS", operator.process.peak_rss()?, "MiB");
    Ok(())
}

pub async fn among_unrelated_pods(report: &mut Report) -> Result<()> {
    let ns = namespace().await;
    let _brokers = ns.brokers(3, 0, 100).await;
    ns.policy("pinot", json!({"interval": "1s"})).await;
    let operator = Installed::new(&ns).await;
    operator.until_runs(10, SECOND).await?;
    let without = operator.process.peak_rss()?;

    // They are in the policy's own namespace, and the process is a new one, which has to list
    // whatever it caches.
    operator.replica.lose_node();
    let pods = stream::iter(0..10_000);
    pods.for_each_concurrent(16, |n| unrelated_pod(&ns, n))
        .await;
    operator.replica.regain_node();
    operator.until_runs(10, SECOND).await?;
    let with = crate::process::Process(operator.replica.operator().pid()).peak_rss()?;

    report.note("peak RSS over ten runs, without them", without, "MiB");
    report.note("peak RSS over ten runs, with them", with, "MiB");
    report.at_most("their ratio", with / without, "x", 1.05);
    Ok(())
}

async fn unrelated_pod(ns: &Namespace, number: usize) {
    let restricted = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": true,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let pod = json!({
        "metadata": {"name": format!("web-{number}"), "labels": {"component": "web"}},
        "spec": {"containers": [{"name": "web", "image": "web", "securityContext": restricted}]},
    });
    let created = ns.api().post(&Kind::POD.path(ns.name()), &pod).await;
    created.expect("a new pod");
}
