//! Real brokers on one directory.

use std::time::{Duration, SystemTime};

use futures::future::join_all;
use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, time};
use testkit::pinot::Response;
use testkit::real::{RealBroker, Tap};

use crate::shared::{Turn, sharing_a_directory};
use crate::sweep_of;

const MINUTE: Duration = Duration::from_secs(60);
const RETRY_FOR: Duration = Duration::from_secs(3);
const MIB: u64 = 1 << 20;

async fn taps(brokers: &[RealBroker]) -> Vec<Tap> {
    join_all(brokers.iter().map(|broker| Tap::before(broker.address()))).await
}

/// Three broker pods on one directory, and the operator.
struct Store {
    ns: Namespace,
    taps: Vec<Tap>,
    brokers: Turn<[RealBroker; 3]>,
}

impl Store {
    async fn new() -> Self {
        let ns = Namespace::new().await;
        ns.install(json!({})).await;
        let brokers = sharing_a_directory().await;
        let taps = taps(&*brokers).await;
        ns.brokers_at(taps.iter().map(Tap::address)).await;
        Self { ns, taps, brokers }
    }

    /// Applies a policy that runs every second, and waits until it has seen every broker.
    async fn watch(&self, mut spec: Value) {
        spec["sharedStore"] = true.into();
        spec["interval"] = "1s".into();
        spec["history"] = json!({"succeeded": 100, "failed": 100});
        spec["limits"] = json!({"retryFor": format!("{}s", RETRY_FOR.as_secs())});
        self.ns.policy("pinot", spec).await;
        self.ns.until_ready("pinot").await;
    }

    /// Deletes the last broker's pod, and waits until it counts as gone.
    async fn scale_down(&self) {
        self.ns.delete(Kind::POD, "pinot-broker-2").await;
        self.ns.until_status("pinot", json!({"brokers": 2})).await;
        self.run_after(RETRY_FOR).await;
    }

    /// Waits for a run that starts this much later and succeeds, and returns its status.
    async fn run_after(&self, wait: Duration) -> Value {
        // Times in a status are cut to the second.
        let after = SystemTime::now() + wait + Duration::from_secs(1);
        loop {
            let status = self.ns.until_ready("pinot").await["status"].take();
            let run = self.ns.last_run("pinot").await;
            if run["phase"] == "Succeeded" && time(&run["startTime"]) >= after {
                return run;
            }
            let last = &status["lastRun"]["name"];
            let next = |policy: &Value| policy["status"]["lastRun"]["name"] != *last;
            self.ns.until_it(Kind::POLICY, "pinot", "a run", next).await;
        }
    }
}

#[tokio::test]
async fn three_full_brokers_are_cleaned_in_one_run_and_no_list_fails() {
    let brokers = sharing_a_directory().await;
    for broker in brokers.iter() {
        broker.add(5000, Response::expired());
    }
    let taps = taps(&*brokers).await;

    let sweep = sweep_of(taps.iter().map(Tap::url), json!({"sharedStore": true}));

    sweep.run().await.succeeded().has("/deleted", 15_000);
    assert_eq!(Vec::from_iter(taps.iter().map(Tap::lists)), [[200]; 3]);
    assert!(brokers[0].is_empty());
}

#[tokio::test]
async fn what_a_departed_broker_held_counts_for_nothing_once_it_has_been_removed_by_hand() {
    let store = Store::new().await;
    let export = Response::live().bytes(MIB).tables(&["exports"]);
    let departed = store.brokers[2].add(60, export.clone());
    store.watch(json!({"guard": {"capacity": "100Mi"}})).await;
    store.scale_down().await;
    departed.iter().for_each(|id| store.brokers[0].remove(id));

    let live = store.brokers[0].add(25, export);

    store.run_after(RETRY_FOR).await;
    assert_eq!(store.brokers[0].ids(), live);
    assert!(store.taps.iter().all(|tap| tap.deletes().is_empty()));
}

#[tokio::test]
async fn under_a_guard_one_busy_broker_may_use_the_capacity_of_all() {
    let store = Store::new().await;
    let export = Response::live().bytes(MIB).tables(&["exports"]);
    let busy = store.brokers[0].add(70, export.clone());
    store.watch(json!({"guard": {"capacity": "100Mi"}})).await;
    store.run_after(Duration::ZERO).await;
    assert_eq!(store.brokers[0].ids(), busy);

    // Neither is at the high mark by itself, but together they are.
    let later = store.brokers[1].add(1, export.bytes(20 * MIB).age(2 * MINUTE));
    store.brokers[0].until_at_most(40).await;
    store.run_after(Duration::ZERO).await;

    assert_eq!(store.brokers[0].ids(), [&busy[31..], &later].concat());
    assert!(store.brokers[0].disk_bytes() <= 60 * MIB);
}
