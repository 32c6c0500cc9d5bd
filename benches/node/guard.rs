//! The fastest burst that the guard withstands.

use serde_json::json;
use testkit::node::{Burst, MIB, Site};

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
    site.edit_policy("pinot", json!({"guard": {"maxWriteRate": "500Mi"}}))
        .await;
    site.until_status("pinot", json!({"observedGeneration": 2}))
        .await;
    let burst = Burst::at_full_speed(clients, cursors, 5_000_000);
    let (written, samples) = broker.sampling(broker.withstand(burst)).await;
    let peak = samples.iter().map(|&(_, bytes)| bytes).max().unwrap_or(0);
    report.at_most("most on disk", peak as f64 / MIB as f64, "MiB", 300.0);
    let written = written.expect("a broker that survived");
    report.note("rate reached", written.rate, "MiB/s");
    report.at_least("for", written.took.as_secs_f64(), "s", 300.0);
}
