//! What a guard costs while nothing happens, and for one burst.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use testkit::cluster::{Kind, Namespace, is_final, until};
use testkit::pinot::{Broker, Response};
use testkit::real::{Pinot, RealBroker, Tap, Tuning};
use tokio::time::{interval, sleep};

use crate::install::{Installed, namespace};
use crate::process::Process;
use crate::report::Report;

const SECOND: Duration = Duration::from_secs(1);
const MIB: usize = 1 << 20;

/// Applies a guard of 10Gi, and waits until it and the policy's first run have settled.
async fn guard(ns: &Namespace) {
    let spec = json!({"guard": {"capacity": "10Gi"}, "interval": "1h"});
    ns.policy("pinot", spec).await;
    ns.until_ready("pinot").await;
    ns.until_condition("pinot", "Guarded", "True").await;
    sleep(2 * SECOND).await;
}

/// Measures from one moment: the share of a core that a process uses, and the operator's writes.
struct Meter<'a> {
    ns: &'a Namespace,
    process: Process,
    started: Instant,
    cpu: Duration,
    writes: usize,
}

impl<'a> Meter<'a> {
    fn start(ns: &'a Namespace, process: Process) -> Result<Self> {
        Ok(Self {
            writes: ns.writes().len(),
            started: Instant::now(),
            cpu: process.cpu()?,
            ns,
            process,
        })
    }

    fn percent(&self) -> Result<f64> {
        Ok((self.process.cpu()? - self.cpu).div_duration_f64(self.started.elapsed()) * 100.0)
    }

    fn writes(&self) -> Result<f64> {
        let writes = self.ns.writes().split_off(self.writes);
        ensure!(!writes.is_empty(), "the audit log shows no Lease renewal");
        Ok(writes.iter().filter(|w| w.resource != "leases").count() as f64)
    }
}

pub async fn of_a_real_broker(report: &mut Report) -> Result<()> {
    let ns = namespace().await;
    let broker = Pinot::tuned(Tuning::Chart).await.broker().await;
    broker.add(1000, Response::live().bytes(50_000).tables(&["clicks"]));
    // So that the compiler's work is not taken for the guard's.
    for _ in 0..60 {
        broker.client().get("/responseStore").await;
    }
    let tap = Tap::before(broker.address()).await;
    ns.brokers_at([tap.address()]).await;
    let _operator = Installed::new(&ns).await;
    guard(&ns).await;

    // From 2 s after one look until 2 s after the next.
    let meter = Meter::start(&ns, Process(broker.process().pid()))?;
    let looks = tap.lists().len();
    until("a look", || tap.lists().get(looks) == Some(&200)).await;
    sleep(2 * SECOND).await;
    report.note(
        "from one look to the next",
        meter.started.elapsed().as_secs_f64(),
        "s",
    );
    report.at_most(
        "the broker's CPU, its own idling included",
        meter.percent()?,
        "%",
        1.0,
    );
    report.at_most("API writes, the Lease aside", meter.writes()?, "", 0.0);

    burst(&ns, &broker, report).await
}

/// 25 MiB a second for 30 s, into 300Mi.
async fn burst(ns: &Namespace, broker: &RealBroker, report: &mut Report) -> Result<()> {
    ns.edit_policy("pinot", json!({"guard": {"capacity": "300Mi"}}))
        .await;
    ns.until_ready("pinot").await;
    let (mut ticks, mut peak) = (interval(SECOND / 5), 0);
    for _ in 0..150 {
        ticks.tick().await;
        broker.cursor(Some("exports"), 5 * MIB).await;
        peak = peak.max(broker.disk_bytes());
    }

    let mut runs = ns.list(Kind::RUN).await;
    runs.retain(|run| run["metadata"]["labels"]["responsestore.dev/trigger"] == "guard");
    ensure!(
        runs.iter().any(|run| !is_final(run)),
        "no guard run is under way"
    );
    report.at_most(
        "guard runs for a burst of 750 MiB",
        runs.len() as f64,
        "",
        1.0,
    );
    report.at_most(
        "the store's peak on disk",
        peak as f64 / MIB as f64,
        "MiB",
        300.0,
    );
    Ok(())
}

pub async fn of_500_brokers(report: &mut Report) -> Result<()> {
    let ns = namespace().await;
    let brokers = ns.brokers(500, 0, 1000).await;
    let operator = Installed::new(&ns).await;
    guard(&ns).await;

    // Long enough for one look at each: they are at most a minute apart.
    let looks = |broker: &Broker| broker.lists().len();
    let before: Vec<_> = brokers.iter().map(looks).collect();
    let meter = Meter::start(&ns, operator.process)?;
    sleep(60 * SECOND).await;
    let percent = meter.percent()?;
    let since: Vec<_> = brokers
        .iter()
        .zip(before)
        .map(|(b, n)| looks(b) - n)
        .collect();
    ensure!(!since.contains(&0), "a broker was not looked at");

    report.note("looks in a minute", since.iter().sum::<usize>() as f64, "");
    report.at_most("CPU, of a core", percent, "%", 5.0);
    report.at_most("peak RSS", operator.process.peak_rss()?, "MiB", 80.0);
    report.at_most("API writes, the Lease aside", meter.writes()?, "", 0.0);
    Ok(())
}

pub async fn of_many_tables(report: &mut Report) -> Result<()> {
    let ns = namespace().await;
    let brokers = ns.brokers(200, 0, 0).await;
    for (number, broker) in brokers.iter().enumerate() {
        for table in 0..3000 {
            broker.add(
                1,
                Response::live().tables(&[&format!("table_{number}_{table}")]),
            );
        }
    }
    let operator = Installed::new(&ns).await;

    ns.policy("pinot", json!({"guard": {"capacity": "1Gi"}}))
        .await;
    ns.until_ready("pinot").await;
    until("three looks at each", || {
        brokers.iter().all(|it| it.lists().len() > 3)
    })
    .await;

    report.at_most("peak RSS", operator.process.peak_rss()?, "MiB", 128.0);
    Ok(())
}
