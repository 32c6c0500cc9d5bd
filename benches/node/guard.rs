//! The fastest burst that the guard withstands.

use std::future::pending;
use std::time::{Duration, Instant};

use serde_json::json;
use testkit::cluster::{Kind, has};
use testkit::node::{Burst, MIB, Site};
use tokio::time::sleep;

use crate::report::Report;

pub async fn bursts(report: &mut Report, rates: &[u64], seconds: u64) {
    let mut fastest = 0;
    for &rate in rates {
        println!("{rate} MiB/s for {seconds} s");
        let site = Site::new(&format!("burst-{rate}-{}", fastrand::u16(..))).await;
        let broker = site.guarded_broker().await;
        let (outcome, samples) = broker
            .sampling(broker.withstand(Burst::large(rate, seconds)))
            .await;
        let peak = samples.iter().map(|&(_, bytes)| bytes).max().unwrap_or(0);
        report.note("most on disk, of 300", peak as f64 / MIB as f64, "MiB");
        let written = match outcome {
            Ok(written) => written,
            Err(ending) => {
                println!("  {ending}");
                break;
            }
        };
        report.note("rate reached", written.rate, "MiB/s");
        report.at_most("guard runs", site.guard_runs().await.len() as f64, "", 1.0);
        fastest = fastest.max(written.rate.round() as u64);
        if written.rate < 0.9 * rate as f64 {
            println!("  this machine writes no faster");
            break;
        }
    }
    report.at_least("fastest burst survived", fastest as f64, "MiB/s", 60.0);
}

pub async fn at_full_speed(report: &mut Report, clients: usize, cursors: u64) {
    let site = Site::new("full-speed").await;
    let broker = site.broker_with_sidecar("300Mi").await;
    let burst = Burst::at_full_speed(clients, cursors, 5_000_000);
    let started = Instant::now();
    let mut warned_after = None;
    let listening = async {
        let warning = json!({"conditions": [{"type": "Guarded", "reason": "HeadroomTooSmall"}]});
        let policies = site.journal(Kind::POLICY).await;
        while !(policies.changes().iter()).any(|it| has(&it.object["status"], &warning)) {
            sleep(Duration::from_millis(20)).await;
        }
        warned_after = Some(started.elapsed().as_secs_f64());
        pending().await
    };
    let (written, samples) = tokio::select! {
        outcome = broker.sampling(broker.withstand(burst)) => outcome,
        never = listening => never,
    };

    let peak = |until: f64| {
        let before = samples.iter().filter(|&&(at, _)| at < until);
        before.map(|&(_, bytes)| bytes).max().unwrap_or(0) as f64 / MIB as f64
    };
    report.note("most on disk", peak(f64::MAX), "MiB");
    if let Some(seconds) = warned_after {
        report.note("HeadroomTooSmall came after", seconds, "s");
    }
    let unwarned = peak(warned_after.unwrap_or(f64::MAX));
    report.at_most(
        "most on disk before any such warning",
        unwarned,
        "MiB",
        300.0,
    );
    let written = written.expect("a broker that survived");
    report.note("rate reached", written.rate, "MiB/s");
    report.note("for", written.took.as_secs_f64(), "s");
}
