//! More responses than the operator will hold in memory, with one core for it.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use testkit::cluster::{Change, Kind, RELEASE};

use crate::fleet::{Fleet, Plan};
use crate::install::{Installed, namespace};
use crate::report::{Report, quantile};

const EXPIRED: usize = 20_000;
/// The first broker is past the limit for one broker.
const LIVE: [usize; 3] = [2_180_000, 980_000, 980_000];

pub async fn on_one_core(report: &mut Report) -> Result<()> {
    let mut fleet = Fleet::start(&LIVE.map(|live| Plan {
        expired: EXPIRED,
        live,
        ..Plan::default()
    }))?;
    let ns = namespace().await;
    let operator = Installed::new(&ns).await;
    let mut pin = Command::new("taskset");
    pin.args(["--all-tasks", "--pid", "1", &operator.process.0.to_string()]);
    ensure!(
        pin.stdout(Stdio::null()).status()?.success(),
        "taskset failed"
    );
    let lease = ns.journal(Kind::LEASE).await;

    let started = Instant::now();
    let spec = json!({"brokers": {"urls": fleet.urls}});
    ns.policy("pinot", spec).await;
    operator.until_runs(1, Duration::from_millis(500)).await?;
    let seconds = started.elapsed().as_secs_f64();
    // The renewals after the run close the last gap.
    ns.release(RELEASE).until_renewed(2).await;

    let renewals = lease.changes();
    let gaps = renewals
        .windows(2)
        .map(|pair| (pair[1].at - pair[0].at).as_secs_f64());
    let term = |change: &Change| change.object["spec"]["leaseTransitions"].clone();
    ensure!(
        renewals.iter().all(|r| term(r) == term(&renewals[0])),
        "the Lease was lost"
    );
    let accounts = fleet.accounts()?;
    let expired: usize = accounts.iter().map(|account| account.expired).sum();

    report.note("one run", seconds, "s");
    report.at_most("expired responses left of 60,000", expired as f64, "", 0.0);
    report.at_most(
        "longest time between Lease renewals",
        quantile(gaps, 1.0),
        "s",
        10.0,
    );
    report.at_most(
        "peak RSS, against the chart's limit",
        operator.process.peak_rss()?,
        "MiB",
        256.0,
    );
    Ok(())
}
