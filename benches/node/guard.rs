//! What the guard withstands, and what it costs when nothing happens.

use std::time::Duration;

use serde_json::json;
use testkit::node::{Burst, KIB, MIB, Site};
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

pub async fn idle(report: &mut Report) {
    const WINDOW: Duration = Duration::from_secs(180);
    let site = Site::new("idle").await;
    let (guarded, alone, ()) = tokio::join!(
        site.real_broker("guarded"),
        site.real_broker("alone"),
        site.install_operator(json!({})),
    );
    for _ in 0..1000 {
        for broker in [&guarded, &alone] {
            broker.cursor("clicks", KIB).await.expect("a cursor");
        }
    }
    site.kubectl(&["label", "pod/alone", "component-"]).await;
    let spec = json!({"interval": "1h", "guard": {"capacity": "10Gi"}});
    site.policy("pinot", spec).await;
    site.until_condition("pinot", "Guarded", "True").await;
    site.until_ready("pinot").await;
    // The brokers' compilers are still at work on the queries.
    sleep(Duration::from_secs(20)).await;

    let writes = || {
        site.writes()
            .iter()
            .filter(|write| write.resource != "leases")
            .count()
    };
    let cpu = async || {
        [
            cpu_seconds(&site, "guarded").await,
            cpu_seconds(&site, "alone").await,
        ]
    };
    let (before, written) = (cpu().await, writes());
    sleep(WINDOW).await;
    let after = cpu().await;
    let [guarded, alone] = [0, 1].map(|i| 100.0 * (after[i] - before[i]) / WINDOW.as_secs_f64());
    report.note("CPU of a broker with 1,000 responses", alone, "%");
    report.note("CPU of a guarded one", guarded, "%");
    report.at_most("the guard's share", guarded - alone, "%", 1.0);
    report.at_most(
        "API writes, but for the Lease",
        (writes() - written) as f64,
        "",
        0.0,
    );
}

async fn cpu_seconds(site: &Site, pod: &str) -> f64 {
    let pid = site.process_of(pod).await.as_raw_nonzero();
    let cpu = crate::process::Process(pid.get() as u32).cpu();
    cpu.expect("a running broker").as_secs_f64()
}
