//! Large exports on a real broker, under a guard that is told only its capacity.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::join_all;
use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, condition};
use testkit::pinot::Response;
use testkit::real::{Options, Pinot, RealBroker, Tuning};
use tokio::time::{interval, sleep};

use crate::install::{Installed, namespace};
use crate::mount::Mount;
use crate::report::Report;

const SECOND: Duration = Duration::from_secs(1);
const MIB: usize = 1 << 20;

async fn guard(broker: &RealBroker, capacity: &str, has_sidecar: bool) -> (Namespace, Installed) {
    let ns = namespace().await;
    let operator = Installed::new(&ns).await;
    ns.sidecar_token().await;
    // A pod with no volume would say that the store is on the node's disk, of which some stays free.
    let brokers = json!({"urls": [format!("http://{}", broker.address())]});
    let mut spec = json!({"brokers": brokers, "guard": {"capacity": capacity}, "interval": "1h"});
    if has_sidecar {
        spec["sidecar"] = json!({"tokenSecret": "response-store-sidecar"});
    }
    ns.apply(Kind::POLICY, "pinot", json!({"spec": spec})).await;
    ns.until_ready("pinot").await;
    ns.until_condition("pinot", "Guarded", "True").await;
    (ns, operator)
}

/// Pinot repeats a string at most 20,000,000 times, so a large result has several columns.
async fn export(broker: &RealBroker, bytes: usize) -> Option<String> {
    let letters = &["v", "w", "x", "y", "z"][..bytes.div_ceil(19 * MIB)];
    let column = |letter| {
        format!(
            "distinctcount(repeat('{letter}', {}))",
            bytes / letters.len()
        )
    };
    let columns = Vec::from_iter(letters.iter().map(column)).join(", ");
    let sql = format!("select {columns} from exports");
    broker
        .try_cursor(&sql)
        .await
        .inspect_err(|why| println!("  {why:.200}"))
        .ok()
}

/// The most that `size` gives while `work` goes on, in MiB.
async fn peak_during(size: impl Fn() -> u64, work: impl Future<Output = ()>) -> f64 {
    let mut peak = 0;
    let sampling = async {
        loop {
            peak = peak.max(size());
            sleep(SECOND / 50).await;
        }
    };
    tokio::select! {
        () = work => {}
        () = sampling => {}
    }
    peak as f64 / MIB as f64
}

async fn print_status(ns: &Namespace) {
    let policy = ns.get(Kind::POLICY, "pinot").await;
    let (status, guarded) = (&policy["status"], condition(&policy, "Guarded"));
    println!(
        "  surge {}, high mark {}, {}",
        status["surge"], status["fullest"]["highMark"], guarded["reason"]
    );
}

/// Four exports of 30 MiB at once, every three seconds, into 500Mi.
pub async fn four_at_once(report: &mut Report) -> Result<()> {
    let broker = Pinot::tuned(Tuning::Chart).await.broker().await;
    for has_sidecar in [true, false] {
        broker.wipe();
        let _sidecar = broker.sidecar().await;
        let (ns, _operator) = guard(&broker, "500Mi", has_sidecar).await;
        let failed = Cell::new(0);
        let exporting = async {
            let mut ticks = interval(3 * SECOND);
            for _ in 0..20 {
                ticks.tick().await;
                let ids = join_all((0..4).map(|_| export(&broker, 30 * MIB))).await;
                failed.update(|failed| failed + ids.iter().filter(|id| id.is_none()).count());
            }
        };
        let peak = peak_during(|| broker.disk_bytes(), exporting).await;

        let how = if has_sidecar { "with" } else { "without" };
        report.at_most(
            &format!("the store's peak {how} the sidecar"),
            peak,
            "MiB",
            500.0,
        );
        ensure!(failed.get() == 0, "exports failed");
        print_status(&ns).await;
        ns.delete(Kind::POLICY, "pinot").await;
    }
    Ok(())
}

/// Six exports of 90 MiB, each too large for what a store below its high mark has left of 400Mi.
pub async fn into_too_little_room(report: &mut Report) -> Result<()> {
    let volume = Mount::volume("400m")?;
    let options = Options::default().data_in(volume.path());
    let broker = Pinot::tuned(Tuning::Chart).await.broker_with(options).await;
    for has_sidecar in [true, false] {
        broker.wipe();
        let _sidecar = broker.sidecar().await;
        let (ns, _operator) = guard(&broker, "400Mi", has_sidecar).await;
        if !has_sidecar {
            ensure!(
                export(&broker, 90 * MIB).await.is_some(),
                "the earlier export failed"
            );
            let has_surge = |policy: &Value| policy["status"]["surge"] != "0";
            ns.until_it(Kind::POLICY, "pinot", "the surge", has_surge)
                .await;
            broker.wipe();
        }
        broker.add(31, Response::live().bytes(10 * MIB as u64 + 100_000));
        let (mut ticks, mut failed) = (interval(3 * SECOND), 0);
        ticks.tick().await;
        for _ in 0..6 {
            ticks.tick().await;
            failed += u32::from(export(&broker, 90 * MIB).await.is_none());
        }

        let (how, allowed) = match has_sidecar {
            true => ("with the sidecar, which sees the first fail", 1.0),
            false => ("without it, after an earlier export", 0.0),
        };
        report.at_most(&format!("failures {how}"), failed.into(), "", allowed);
        print_status(&ns).await;
        ns.delete(Kind::POLICY, "pinot").await;
    }
    Ok(())
}

/// Three clients export 1 to 35 MiB as fast as they can, beside five small cursors a second.
pub async fn on_a_gibibyte(report: &mut Report) -> Result<()> {
    let volume = Mount::volume("1g")?;
    let options = Options::default().data_in(volume.path());
    let broker = Pinot::tuned(Tuning::Chart).await.broker_with(options).await;
    let _sidecar = broker.sidecar().await;
    let (ns, _operator) = guard(&broker, "1Gi", true).await;

    let (end, failed, written) = (Instant::now() + 300 * SECOND, Cell::new(0), Cell::new(0));
    let exporting = async |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        while Instant::now() < end {
            let bytes = rng.usize(MIB..=35 * MIB);
            match export(&broker, bytes).await {
                Some(_) => written.update(|written| written + bytes),
                None => failed.update(|failed| failed + 1),
            }
        }
    };
    let mut small = Vec::new();
    let clicking = async {
        let mut ticks = interval(SECOND / 5);
        while ticks.tick().await.into_std() < end {
            match broker.try_cursor("select count(*) from clicks").await {
                Ok(id) => small.push(id),
                Err(_) => failed.update(|failed| failed + 1),
            }
        }
    };
    let used = || {
        let disk = rustix::fs::statvfs(volume.path()).expect("a file system");
        (disk.f_blocks - disk.f_bfree) * disk.f_frsize
    };
    let all = async { drop(tokio::join!(join_all((0..3).map(exporting)), clicking)) };
    let peak = peak_during(used, all).await;

    report.note(
        "the rate that was reached",
        (written.get() / MIB) as f64 / 300.0,
        "MiB/s",
    );
    report.at_most("the file system's peak", peak, "MiB", 1024.0);
    report.at_most("queries that failed", f64::from(failed.get()), "", 0.0);
    let lost = small.iter().filter(|id| !broker.has(id)).count();
    report.at_most(
        &format!("small cursors lost, of {}", small.len()),
        lost as f64,
        "",
        0.0,
    );
    print_status(&ns).await;
    Ok(())
}
