//! What the sidecar costs and withstands, beside what Pinot's own list costs.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, condition, scratch};
use testkit::pinot::Response;
use testkit::real::{Pinot, RealBroker, Tuning, home};
use testkit::sidecar::Sidecar;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::install::{Installed, namespace};
use crate::mount::Mount;
use crate::process::Process;
use crate::report::Report;

const SECOND: Duration = Duration::from_secs(1);
const MIB: u64 = 1 << 20;
const SMALL: u64 = 12 << 10;
const RESPONSES: usize = 200_000;

async fn guard(ns: &Namespace, capacity: &str) -> Installed {
    let operator = Installed::new(ns).await;
    ns.sidecar_token().await;
    let sidecar = json!({"tokenSecret": "response-store-sidecar"});
    let spec = json!({"guard": {"capacity": capacity}, "sidecar": sidecar, "interval": "1h"});
    ns.policy("pinot", spec).await;
    operator
}

/// The share of a core, in percent, that each process uses while `work` goes on.
async fn percents<const N: usize>(of: [Process; N], work: impl Future<Output = ()>) -> [f64; N] {
    let (started, cpu) = (Instant::now(), |it: Process| it.cpu().expect("a process"));
    let before = of.map(cpu);
    work.await;
    std::array::from_fn(|at| (cpu(of[at]) - before[at]).div_duration_f64(started.elapsed()) * 100.0)
}

/// What the JVM has taken for its heap, in MiB. It starts with 256.
fn heap(jvm: Process) -> Result<f64> {
    let mut jcmd = Command::new(home().join("jdk/bin/jcmd"));
    let said = jcmd.args([&jvm.0.to_string(), "GC.heap_info"]).output()?;
    let said = String::from_utf8(said.stdout)?;
    let total = said
        .split_once("total ")
        .and_then(|it| it.1.split_once('K'));
    Ok(total.context("jcmd named no total")?.0.parse::<f64>()? / 1024.0)
}

pub async fn beside_a_real_broker(report: &mut Report) -> Result<()> {
    let broker = Pinot::tuned(Tuning::Chart).await.broker().await;
    let (jvm, mut small) = (Process(broker.process().pid()), Vec::new());
    for (responses, lists) in [(1000, 40), (30_000, 3), (RESPONSES, 1)] {
        small.extend(broker.add(
            responses - small.len(),
            Response::live().tables(&["clicks"]),
        ));
        // The last list is measured, after the others have warmed the JVM.
        let (mut cpu, mut status) = (Duration::ZERO, 0);
        for _ in 0..lists {
            let before = jvm.cpu()?;
            status = broker
                .client()
                .ask("HEAD", "/responseStore", "")
                .await
                .status;
            cpu = jvm.cpu()? - before;
        }
        let what = format!("Pinot's CPU for one list of {responses} (HTTP {status})");
        report.note(&what, cpu.as_secs_f64(), "s");
        report.note("  the size that its heap has grown to", heap(jvm)?, "MiB");
        let sidecar = broker.sidecar().await;
        let own = Process(sidecar.process.pid());
        report.note("  a sidecar's peak RSS", own.peak_rss()?, "MiB");
    }

    let started = Instant::now();
    let sidecar = broker.sidecar().await;
    report.note(
        "the sidecar's first scan, warm",
        started.elapsed().as_secs_f64(),
        "s",
    );
    let (ns, own) = (namespace().await, Process(sidecar.process.pid()));
    let [unwatched] = percents([jvm], sleep(20 * SECOND)).await;
    ns.brokers_at([broker.address()]).await;
    let operator = guard(&ns, "4Gi").await;
    ns.until_ready("pinot").await;
    ns.until_condition("pinot", "Guarded", "True").await;
    let [watched, idle] = percents([jvm, own], sleep(45 * SECOND)).await;
    report.note("the idle broker's CPU, unwatched", unwatched, "%");
    report.at_most("what being watched adds", watched - unwatched, "%", 0.5);
    report.at_most("the idle sidecar's CPU", idle, "%", 0.5);

    let (journal, mut outcome) = (ns.journal(Kind::POLICY).await, (0.0, 0));
    let bursting = async { outcome = burst(&broker, &mut small).await };
    let [busy, leader] = percents([own, operator.process], bursting).await;
    let is_lapse = |policy: &Value| condition(policy, "Guarded")["status"] != "True";
    let lapses = journal
        .changes()
        .into_iter()
        .filter(|it| is_lapse(&it.object));
    let lapses = lapses.inspect(|it| println!("  {}", condition(&it.object, "Guarded")));
    report.at_most(
        "status writes with Guarded not True",
        lapses.count() as f64,
        "",
        0.0,
    );
    report.note(
        "the rate that was reached, for five minutes",
        outcome.0,
        "MiB/s",
    );
    report.at_most("the store's peak", (outcome.1 / MIB) as f64, "MiB", 4096.0);
    report.note("small responses left", broker.ids().len() as f64, "");
    report.at_most("the sidecar's CPU meanwhile", busy, "%", 5.0);
    report.at_most("the sidecar's peak RSS", own.peak_rss()?, "MiB", 32.0);
    report.note("the operator's CPU meanwhile", leader, "%");
    Ok(())
}

/// 70 MiB/s for five minutes, beside five deletes a second. Returns the rate, and the store's peak.
async fn burst(broker: &RealBroker, small: &mut Vec<String>) -> (f64, u64) {
    // Walking the store takes seconds, so its size is taken from what its file system has used.
    let used =
        || rustix::fs::statvfs(broker.path()).map(|it| (it.f_blocks - it.f_bfree) * it.f_frsize);
    let used = || used().expect("a file system");
    let (others, started, mut peak) = (used() - small.len() as u64 * SMALL, Instant::now(), 0);
    let mut pace = interval(SECOND / 14);
    pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let ticks = stream::poll_fn(|context| pace.poll_tick(context).map(Some));
    let queries = ticks
        .take_until(sleep(300 * SECOND))
        .map(|_| broker.cursor(Some("exports"), 5 << 20));
    let closing = async {
        let mut ticks = interval(SECOND / 5);
        while let Some(id) = small.pop() {
            ticks.tick().await;
            broker
                .client()
                .delete(&format!("/responseStore/{id}"))
                .await;
            peak = peak.max(used().saturating_sub(others));
        }
    };
    let written = tokio::select! {
        written = queries.buffer_unordered(4).count() => written,
        () = closing => 0,
    };
    (5.0 * written as f64 / started.elapsed().as_secs_f64(), peak)
}

/// Three clients make cursors of 1 MiB, and fetch a page of every second one at once.
pub async fn with_quick_pages(report: &mut Report) -> Result<()> {
    const CURSORS: usize = 1000;
    let broker = &Pinot::tuned(Tuning::Chart).await.broker().await;
    let sidecar = broker.sidecar().await;
    let queries = stream::iter(0..CURSORS).map(|number| async move {
        let id = broker.cursor(None, 1 << 20).await;
        let is_paged = number % 2 == 0 && broker.page(&id, 0).await.status == 200;
        (id, is_paged)
    });
    let cursors: Vec<_> = queries.buffer_unordered(3).collect().await;
    sleep(SECOND).await;

    let seen = sidecar.paged().await;
    let percent_seen = |is_paged: bool| {
        let side = cursors.iter().filter(|cursor| cursor.1 == is_paged);
        let count = side.filter(|(id, _)| seen.contains(id)).count();
        100.0 * count as f64 / (CURSORS / 2) as f64
    };
    report.at_least("second pages seen", percent_seen(true), "%", 99.0);
    report.at_most("unpaged taken for paged", percent_seen(false), "%", 1.0);
    Ok(())
}

/// A store of tiny responses, with no broker. Each takes 8 KiB, since its result is empty.
fn store_of(responses: usize) -> Result<PathBuf> {
    let data = scratch();
    let now = jiff::Timestamp::now().as_millisecond();
    for id in 1..=responses as i64 {
        let folder = data.join(id.to_string());
        fs::create_dir(&folder)?;
        fs::write(folder.join("resultTable.json"), "")?;
        let metadata = json!({
            "requestId": id.to_string(), "brokerId": "b", "tablesQueried": [format!("t{}", id % 20)],
            "submissionTimeMs": now - 1_800_000 + id, "expirationTimeMs": now + 3_600_000,
        });
        fs::write(folder.join("response.json"), metadata.to_string())?;
    }
    Ok(data)
}

pub async fn with_a_million(report: &mut Report) -> Result<()> {
    let (data, started) = (store_of(1_000_000)?, Instant::now());
    let sidecar = Sidecar::start(Ipv4Addr::new(127, 0, 81, 99).into(), &data, &scratch()).await;
    sidecar.until_it_holds(|count| count == 1_000_000).await;
    report.note("the first scan, warm", started.elapsed().as_secs_f64(), "s");
    report.at_most(
        "peak RSS",
        Process(sidecar.process.pid()).peak_rss()?,
        "MiB",
        128.0,
    );
    Ok(fs::remove_dir_all(data)?)
}

pub async fn five_hundred_idle(report: &mut Report) -> Result<()> {
    let ns = namespace().await;
    let brokers = ns.brokers(500, 0, 200).await;
    let sidecars = stream::iter(&brokers).map(Sidecar::beside).buffered(8);
    let _sidecars: Vec<_> = sidecars.collect().await;
    let operator = guard(&ns, "10Gi").await;
    ns.until_ready("pinot").await;
    ns.until_condition("pinot", "Guarded", "True").await;
    sleep(2 * SECOND).await;
    let [cpu] = percents([operator.process], sleep(60 * SECOND)).await;

    report.at_most("the operator's CPU", cpu, "%", 5.0);
    report.at_most("its peak RSS", operator.process.peak_rss()?, "MiB", 64.0);
    Ok(())
}

/// The 30 sidecars read one directory. The simulated brokers claim to have each of its responses,
/// answer each delete with 404 and free nothing. So every store stays above its high mark, and the
/// guard goes on looking and trying.
pub async fn thirty_at_once(report: &mut Report) -> Result<()> {
    // Each sidecar takes an eighth of the limit that it reads, and here all 30 are on one node.
    let _limit = Mount::over_file("/proc/sys/fs/inotify/max_user_watches", "8192")?;
    let (data, ns) = (store_of(RESPONSES)?, namespace().await);
    let (brokers, mut sidecars) = (ns.brokers(30, 0, 0).await, Vec::new());
    for broker in &brokers {
        broker.deny_responses(true);
        sidecars.push(Sidecar::start(broker.address().ip(), &data, &scratch()).await);
    }
    let operator = guard(&ns, "1800Mi").await;
    ns.until_ready("pinot").await;
    let [cpu] = percents([operator.process], sleep(45 * SECOND)).await;

    ensure!(
        brokers.iter().all(|it| it.deletes().len() > 50),
        "a broker was not evicted from"
    );
    report.note("the operator's CPU", cpu, "%");
    report.at_most("its peak RSS", operator.process.peak_rss()?, "MiB", 128.0);
    drop(sidecars);
    Ok(fs::remove_dir_all(data)?)
}
