//! Real brokers on one directory.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use futures::future::join_all;
use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, assert_has, is_final, time};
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

    /// Gives the last broker live responses of this age.
    fn add(&self, count: usize, minutes: u32) -> Vec<String> {
        self.brokers[2].add(count, Response::live().age(minutes * MINUTE))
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

    /// Changes the policy, and returns a run of the new one.
    async fn edit(&self, spec: Value) -> Value {
        self.ns.edit_policy("pinot", spec).await;
        self.run_after(Duration::ZERO).await
    }

    /// A counter's sum over all runs.
    async fn sum(&self, counter: &str) -> u64 {
        let runs = self.ns.list(Kind::RUN).await;
        let ended = runs.iter().filter(|run| is_final(run));
        ended
            .filter_map(|run| run["status"][counter].as_u64())
            .sum()
    }
}

fn max_age(age: &str) -> Value {
    json!({"retention": {"maxAge": age}})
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
async fn a_dead_brokers_responses_can_be_read_until_a_rule_takes_them() {
    let store = Store::new().await;
    let (old, young) = (store.add(20, 40), store.add(5, 10));
    let survivor = &store.brokers[0];
    store.watch(json!({})).await;

    store.brokers[2].kill();
    store.scale_down().await;
    assert_eq!(survivor.count(), 25);
    assert_eq!(survivor.page(&old[0], 1).await.status, 200);

    store.edit(max_age("30m")).await;
    assert_eq!(survivor.ids(), young);
    assert_eq!(survivor.page(&young[0], 1).await.status, 200);
    let sums = (store.sum("reclaimed").await, store.sum("deleted").await);
    assert_eq!(sums, (20, 20));
}

#[tokio::test]
async fn when_it_comes_back_nothing_is_deleted_or_counted_twice() {
    let store = Store::new().await;
    store.add(20, 40);
    store.add(10, 20);
    store.watch(json!({})).await;
    store.brokers[2].kill();
    store.scale_down().await;
    store.edit(max_age("30m")).await;

    store.brokers[2].restart().await;
    let address = store.taps[2].address();
    store.ns.pod_at("pinot-broker-2", address, json!({})).await;
    store.ns.until_status("pinot", json!({"brokers": 3})).await;
    store.edit(max_age("15m")).await;

    assert!(store.brokers[0].is_empty());
    let deletes: Vec<_> = store.taps.iter().flat_map(Tap::deletes).collect();
    let distinct: HashSet<_> = deletes.iter().map(|delete| &delete.request).collect();
    assert_eq!((deletes.len(), distinct.len()), (30, 30));
    assert_eq!(store.sum("reclaimed").await, 20);
    let policy = store.ns.get(Kind::POLICY, "pinot").await;
    assert_has(&policy["status"]["totals"], json!({"deleted": 30}));
}

#[tokio::test]
async fn a_remembered_id_that_now_belongs_to_another_response_is_kept() {
    let store = Store::new().await;
    let old = store.add(10, 40);
    store.watch(json!({})).await;
    store.scale_down().await;

    // One is a survivor's now, and one the same broker's from a later time.
    store.brokers[0].add_as(&old[0], Response::live());
    store.brokers[2].add_as(&old[1], Response::live());
    store.edit(max_age("30m")).await;

    assert_eq!(store.brokers[0].ids(), old[..2]);
    assert_eq!(store.sum("reclaimed").await, 8);
}

#[tokio::test]
async fn a_dry_run_reclaims_nothing_and_says_what_it_would() {
    let store = Store::new().await;
    let old = store.add(10, 40);
    store.watch(json!({"dryRun": true})).await;
    store.scale_down().await;

    let run = store.edit(max_age("30m")).await;

    let counters = json!({"wouldDelete": 10, "wouldFreeBytes": 10_000, "reclaimed": 0});
    assert_has(&run, counters);
    assert_eq!(store.brokers[0].ids(), old);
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
