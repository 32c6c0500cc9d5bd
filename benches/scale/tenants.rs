//! What clients get from a real broker while a runaway script fills its store.
//!
//! The workload is seeded, and is judged only by the answers to the clients' requests.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::future::join_all;
use serde_json::json;
use testkit::cluster::Namespace;
use testkit::real::{Options, Pinot, RealBroker, Tuning};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until};

use crate::install::{Installed, namespace};
use crate::mount::Mount;
use crate::report::Report;

const CAPACITY_MIB: u64 = 1024;
/// Every cursor on `exports` has this size, so neither table nor size tells the runaway's apart.
const EXPORT_BYTES: usize = 2 << 20;
const PLAY: Duration = Duration::from_secs(150);
const RUNAWAY_AFTER: Duration = Duration::from_secs(10);
const RUNAWAY_CLIENTS: usize = 2;
/// With its two clients, the runaway writes up to 40 MiB a second.
const RUNAWAY_EVERY: Duration = Duration::from_millis(100);

/// One cursor, and its client's visits.
struct Session {
    start: Duration,
    table: &'static str,
    bytes: usize,
    /// The wait before each page but the query's own.
    pauses: Vec<Duration>,
}

impl Session {
    /// It starts at a random time that lets it end within the play.
    fn new(rng: &mut Rng, table: &'static str, bytes: usize, pauses_ms: Vec<u64>) -> Self {
        let latest_ms = PLAY.as_millis() as u64 - pauses_ms.iter().sum::<u64>();
        Self {
            start: Duration::from_millis(rng.u64(..latest_ms)),
            table,
            bytes,
            pauses: pauses_ms.into_iter().map(Duration::from_millis).collect(),
        }
    }

    /// A page every two seconds.
    fn steady(rng: &mut Rng) -> Self {
        let pauses_ms = vec![2000; rng.usize(10..20)];
        Self::new(rng, "exports", EXPORT_BYTES, pauses_ms)
    }

    /// The second page at once, and the third after longer than the default `minAge`.
    fn pausing(rng: &mut Rng) -> Self {
        let pauses_ms = vec![0, rng.u64(65_000..90_000)];
        Self::new(rng, "exports", EXPORT_BYTES, pauses_ms)
    }

    fn dashboard(rng: &mut Rng) -> Self {
        let pauses_ms = vec![rng.u64(1000..30_000)];
        Self::new(rng, "clicks", 20_000, pauses_ms)
    }

    async fn play(&self, broker: &RealBroker, began: Instant, tally: &Tally) {
        sleep_until(began + self.start).await;
        let id = query(broker, self.table, self.bytes).await;
        tally.queries.count(id.is_some());
        let Some(id) = id else {
            return;
        };
        for (earlier_pages, &pause) in self.pauses.iter().enumerate() {
            sleep(pause).await;
            let is_there = broker.page(&id, 0).await.status == 200;
            match earlier_pages {
                0 => tally.second_pages.count(is_there),
                _ => tally.later_pages.count(is_there),
            }
            if !is_there {
                return;
            }
        }
    }
}

#[derive(Default)]
struct Requests {
    sent: Cell<u32>,
    failed: Cell<u32>,
}

impl Requests {
    fn count(&self, has_worked: bool) {
        self.sent.update(|sent| sent + 1);
        self.failed.update(|failed| failed + u32::from(!has_worked));
    }
}

#[derive(Default)]
struct Tally {
    queries: Requests,
    second_pages: Requests,
    /// Of cursors that had been paged.
    later_pages: Requests,
}

async fn query(broker: &RealBroker, table: &str, bytes: usize) -> Option<String> {
    let sql = format!("select distinctcount(repeat('x', {bytes})) from {table}");
    broker.try_cursor(&sql).await.ok()
}

/// Writes cursors, and never comes back for one.
async fn run_away(broker: &RealBroker, began: Instant, tally: &Tally) {
    sleep_until(began + RUNAWAY_AFTER).await;
    let mut ticks = interval(RUNAWAY_EVERY);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while ticks.tick().await < began + PLAY {
        let id = query(broker, "exports", EXPORT_BYTES).await;
        tally.queries.count(id.is_some());
    }
}

/// The policy that `setup` writes, for a pod that shows the store's volume.
async fn protect(broker: &RealBroker) -> (Namespace, Installed) {
    let ns = namespace().await;
    let operator = Installed::new(&ns).await;
    ns.sidecar_token().await;
    let limit = format!("{CAPACITY_MIB}Mi");
    let volume = json!({"name": "store", "emptyDir": {"medium": "Memory", "sizeLimit": limit}});
    let mount = json!({"name": "store", "mountPath": "/tmp/broker/responseStore/data"});
    let ports = json!([{"name": "broker", "containerPort": broker.address().port()}]);
    let restricted = json!({
        "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"},
    });
    let container = json!({
        "name": "broker", "image": "pinot", "ports": ports, "volumeMounts": [mount],
        "securityContext": restricted,
    });
    let pod = json!({"spec": {"containers": [container], "volumes": [volume]}});
    ns.pod_at("pinot-broker-0", broker.address(), pod).await;
    ns.broker_service().await;
    let sidecar = json!({"tokenSecret": "response-store-sidecar"});
    ns.policy("pinot", json!({"guard": {}, "sidecar": sidecar}))
        .await;
    ns.until_condition("pinot", "Guarded", "True").await;
    (ns, operator)
}

pub async fn beside_a_runaway(report: &mut Report, is_protected: bool) -> Result<()> {
    let volume = Mount::volume(&format!("{CAPACITY_MIB}m"))?;
    let options = Options::default().data_in(volume.path());
    let broker = Pinot::tuned(Tuning::Chart).await.broker_with(options).await;
    let _protection = match is_protected {
        true => Some((broker.sidecar().await, protect(&broker).await)),
        false => None,
    };

    let rng = &mut Rng::with_seed(1);
    let mut clients = |count, session: fn(&mut Rng) -> Session| {
        let sessions = Vec::from_iter((0..count).map(|_| session(rng)));
        (sessions, Tally::default())
    };
    let tenants = [
        ("steady clients", clients(25, Session::steady)),
        ("pausing clients", clients(40, Session::pausing)),
        ("the dashboard", clients(200, Session::dashboard)),
    ];
    let (began, runaway) = (Instant::now(), Tally::default());
    let visits = tenants.iter().flat_map(|(_, (sessions, tally))| {
        sessions.iter().map(|it| it.play(&broker, began, tally))
    });
    let flood = (0..RUNAWAY_CLIENTS).map(|_| run_away(&broker, began, &runaway));
    tokio::join!(join_all(visits), join_all(flood));

    let asked_mib = u64::from(runaway.queries.sent.get()) * (EXPORT_BYTES as u64 >> 20);
    let fills = asked_mib as f64 / CAPACITY_MIB as f64;
    report.note("what the runaway asked to write", fills, "stores");
    let tallies = tenants.iter().map(|(name, (_, tally))| (*name, tally));
    for (name, tally) in tallies.chain([("the runaway", &runaway)]) {
        let kinds = [
            ("queries", &tally.queries, is_protected),
            ("second pages", &tally.second_pages, false),
            ("later pages", &tally.later_pages, is_protected),
        ];
        for (kind, requests, has_target) in kinds {
            let (sent, failed) = (requests.sent.get(), requests.failed.get().into());
            let what = format!("{name}: {kind} that failed, of {sent}");
            match has_target {
                _ if sent == 0 => {}
                true => report.at_most(&what, failed, "", 0.0),
                false => report.note(&what, failed, ""),
            }
        }
    }
    ensure!(fills >= 3.0, "this machine is too slow for the runaway");
    Ok(())
}
