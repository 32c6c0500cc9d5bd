//! Many runs: of a thousand policies side by side, and in a row.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use testkit::cluster::{Change, Kind, Namespace, Write, text};

use crate::fleet::{Fleet, Plan};
use crate::install::{Installed, namespace};
use crate::report::{Report, quantile};

const SECOND: Duration = Duration::from_secs(1);
/// Policies are named `p0000` and so on, and their runs' names begin with that.
const NAME_LENGTH: usize = 5;

/// Creates so many policies, each with a broker of its own that gives every run work to do.
async fn create(ns: &Namespace, count: usize, interval: Duration) -> Result<Fleet> {
    let plan = Plan {
        expired: 1,
        live: 20,
        fills_every: Some(interval / 3),
        ..Plan::default()
    };
    let fleet = Fleet::start(&vec![plan; count])?;
    let interval = format!("{}s", interval.as_secs());
    let create = async |(number, url)| {
        let spec = json!({"brokers": {"urls": [url]}, "interval": interval});
        ns.policy(&format!("p{number:04}"), spec).await;
    };
    let brokers = stream::iter(fleet.urls.iter().enumerate());
    brokers.for_each_concurrent(8, create).await;
    Ok(fleet)
}

pub async fn a_thousand(report: &mut Report) -> Result<()> {
    let ns = namespace().await;
    // They are there before the operator, so that all are due at the same moment.
    let _fleet = create(&ns, 1000, 60 * SECOND).await?;
    let (policies, runs) = (ns.journal(Kind::POLICY).await, ns.journal(Kind::RUN).await);
    let operator = Installed::new(&ns).await;
    let started = std::time::Instant::now();

    // From the fourth round on, the history is full and every run prunes another.
    operator.until_runs(4100, 10 * SECOND).await?;

    let millicores = operator.process.cpu()?.div_duration_f64(started.elapsed()) * 1000.0;
    let lateness = lateness(policies.changes(), runs.changes())?;
    ensure!(
        lateness.len() >= 3000,
        "only {} starts were seen",
        lateness.len()
    );
    report.at_most("peak RSS", operator.process.peak_rss()?, "MiB", 64.0);
    report.note("CPU", millicores, "m");
    let median = quantile(lateness.clone(), 0.5);
    report.note("median from nextRunTime to Running", median, "s");
    report.at_most(
        "p99 from nextRunTime to Running",
        quantile(lateness, 0.99),
        "s",
        2.0,
    );
    let writes = writes_per_run(ns.writes())?;
    report.at_most(
        "API writes for a run, median",
        quantile(writes.clone(), 0.5),
        "",
        7.0,
    );
    report.at_most("API writes for a run, most", quantile(writes, 1.0), "", 7.0);
    Ok(())
}

/// For each run but a policy's first, the seconds from the `nextRunTime` that the policy announced
/// after its last run until a watch showed the run as `Running`.
fn lateness(mut changes: Vec<Change>, runs: Vec<Change>) -> Result<Vec<f64>> {
    changes.extend(runs);
    changes.sort_by_key(|change| change.revision);
    let (mut due, mut started, mut lateness) = (HashMap::new(), HashSet::new(), Vec::new());
    for Change { at, object, .. } in &changes {
        let (name, status) = (text(&object["metadata"]["name"]), &object["status"]);
        if status["lastRun"].is_object() && status["activeRun"].is_null() {
            let next: Timestamp = text(&status["nextRunTime"]).parse()?;
            // The announcement counts that came first: a later one may have moved the time.
            due.entry(name).or_insert(next);
        } else if status["phase"] == "Running"
            && started.insert(name)
            && let Some(due) = due.remove(text(&object["spec"]["policy"]))
        {
            let seen = Timestamp::try_from(SystemTime::now() - at.elapsed())?;
            lateness.push(seen.duration_since(due).as_secs_f64());
        }
    }
    Ok(lateness)
}

/// For each policy that has had five runs, its writes from creating the fourth to the fifth.
fn writes_per_run(writes: Vec<Write>) -> Result<Vec<f64>> {
    let mut rounds: HashMap<&str, Vec<f64>> = HashMap::new();
    let mut events = 0.0;
    for write in writes.iter().filter(|write| write.resource != "leases") {
        if write.resource == "events" {
            events += 1.0;
            continue;
        }
        ensure!(write.name.starts_with("p0"), "not a policy's: {write:?}");
        let rounds = rounds.entry(&write.name[..NAME_LENGTH]).or_default();
        if write.verb == "create" && write.resource == "cleanupruns" && write.code == 201 {
            rounds.push(0.0);
        }
        if let Some(round) = rounds.last_mut() {
            *round += 1.0;
        }
    }
    // The audit log has no name for a new event, so each run is charged the mean, rounded up.
    let events = f64::ceil(events / rounds.values().map(Vec::len).sum::<usize>() as f64);
    let complete = rounds.values().filter(|rounds| rounds.len() >= 5);
    Ok(complete.map(|rounds| rounds[3] + events).collect())
}

/// One policy would need 83 minutes at the shortest interval, so twenty share the work.
pub async fn runs_in_a_row(report: &mut Report) -> Result<()> {
    let ns = namespace().await;
    let _fleet = create(&ns, 20, SECOND).await?;
    let operator = Installed::new(&ns).await;
    let after = async |runs| {
        operator.until_runs(runs, 2 * SECOND).await?;
        // The fewest files, since those of the runs under way come and go.
        let mut files = usize::MAX;
        for _ in 0..200 {
            files = files.min(operator.process.open_files()?);
            tokio::time::sleep(SECOND / 100).await;
        }
        anyhow::Ok((operator.process.anonymous_rss()?, files as f64))
    };

    let (early_rss, early_files) = after(1000).await?;
    let (late_rss, late_files) = after(5000).await?;

    report.note("anonymous RSS after 1,000 runs", early_rss, "MiB");
    report.at_most("its growth by run 5,000", late_rss - early_rss, "MiB", 1.0);
    report.note("open files after 1,000 runs", early_files, "");
    // The pool of connections to the API server swells and shrinks by a few.
    report.at_most(
        "their growth by run 5,000",
        late_files - early_files,
        "",
        5.0,
    );
    Ok(())
}
