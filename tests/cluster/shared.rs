//! Brokers that share a directory, and what those that leave it leave behind.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, assert_has, condition, until};
use testkit::pinot::{Broker, Response};

const MI: u64 = 1 << 20;
const CLAIM: Kind = Kind("v1", "PersistentVolumeClaim");

/// Two broker pods on one directory, and an operator.
async fn two_brokers(ns: &Namespace) -> [Broker; 2] {
    let first = Broker::start();
    let brokers = [first.sharing_its_store(), first];
    ns.brokers_at(brokers.iter().map(|broker| broker.address()))
        .await;
    ns.install(json!({})).await;
    brokers
}

/// A broker counts as gone as soon as it is missed.
async fn share(ns: &Namespace, mut spec: Value) {
    (spec["sharedStore"], spec["interval"]) = (true.into(), "1d".into());
    spec["limits"] = json!({"retryFor": "0s"});
    ns.policy("pinot", spec).await;
    ns.until_ready("pinot").await;
}

fn ten_minutes_old() -> Response {
    Response::live().age(Duration::from_secs(600))
}

fn older_than_five_minutes() -> Value {
    json!({"policy": "pinot", "retention": {"maxAge": "5m"}})
}

#[tokio::test]
async fn a_departed_brokers_responses_go_when_a_rule_selects_them_and_they_are_still_its_own() {
    let ns = Namespace::new().await;
    let [survivor, leaver] = two_brokers(&ns).await;
    let ids = leaver.add(10, ten_minutes_old());
    share(&ns, json!({})).await;
    leaver.stop();
    ns.delete(Kind::POD, "pinot-broker-1").await;
    survivor.add_as(&ids[0], Response::live().age(Duration::ZERO));
    leaver.add_as(&ids[1], Response::live().age(Duration::ZERO));

    let unselected = ns.run("unselected", json!({"policy": "pinot"})).await;
    let selected = ns.run("selected", older_than_five_minutes()).await;
    let again = ns.run("again", older_than_five_minutes()).await;

    assert_has(
        &unselected,
        json!({"phase": "Succeeded", "deleted": 0, "brokerCount": 1}),
    );
    let row = json!({"name": "pinot-broker-1 (gone)", "reclaimed": 8, "alreadyGone": 2});
    assert_has(
        &selected,
        json!({"phase": "Succeeded", "deleted": 8, "reclaimed": 8, "brokers": [row]}),
    );
    assert_has(&again, json!({"listed": 1, "deleted": 0, "alreadyGone": 0}));
    assert_eq!([survivor.ids(), leaver.ids()].concat(), ids[..2]);
}

#[tokio::test]
async fn a_broker_that_an_edit_takes_out_of_the_policy_has_not_departed() {
    let ns = Namespace::new().await;
    let [kept, dropped] = two_brokers(&ns).await;
    dropped.add(10, ten_minutes_old());
    share(&ns, json!({})).await;

    ns.edit_policy(
        "pinot",
        json!({"brokers": {"service": null, "urls": [kept.url()]}}),
    )
    .await;
    ns.until_ready("pinot").await;

    let run = ns.run("later", older_than_five_minutes()).await;
    assert_has(&run, json!({"phase": "Succeeded", "listed": 0}));
    assert_eq!(dropped.live(), 10);
}

#[tokio::test]
async fn a_guard_counts_what_a_departed_broker_left_and_takes_it_first_if_it_is_the_oldest() {
    let ns = Namespace::new().await;
    let [survivor, leaver] = two_brokers(&ns).await;
    leaver.add(50, ten_minutes_old().bytes(MI - 8192));
    share(&ns, json!({"guard": {"capacity": "100Mi"}})).await;
    ns.until_condition("pinot", "Guarded", "True").await;
    leaver.stop();
    ns.delete(Kind::POD, "pinot-broker-1").await;

    survivor.add(40, Response::live().age(Duration::ZERO).bytes(MI - 8192));

    until("the low mark", || survivor.disk_bytes() <= 60 * MI).await;
    ns.until_any(
        Kind::RUN,
        json!({"status": {"phase": "Running", "reclaimed": 30}}),
    )
    .await;
    assert_eq!((leaver.live(), survivor.live()), (20, 40));
}

#[tokio::test]
async fn pods_on_one_claim_get_its_capacity_once_the_policy_says_that_they_share_it() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 0, 0).await;
    let claim =
        json!({"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}});
    ns.apply(CLAIM, "cursors", json!({"spec": claim})).await;
    ns.patch(
        CLAIM,
        "cursors/status",
        json!({"status": {"capacity": {"storage": "1.1Gi"}}}),
    )
    .await;
    let restricted = ns.get(Kind::POD, "pinot-broker-0").await;
    let pod = json!({"spec": {
        "volumes": [{"name": "cursors", "persistentVolumeClaim": {"claimName": "cursors"}}],
        "containers": [{
            "name": "broker", "image": "pinot", "ports": [{"name": "broker", "containerPort": 8099}],
            "securityContext": restricted["spec"]["containers"][0]["securityContext"],
            "volumeMounts": [{"name": "cursors", "mountPath": "/cursors"}],
        }],
    }});
    for (name, broker) in ["pinot-broker-0", "pinot-broker-1"].iter().zip(&brokers) {
        ns.delete(Kind::POD, name).await;
        ns.broker_pod(name, broker, pod.clone()).await;
    }
    ns.install(json!({})).await;

    ns.policy(
        "pinot",
        json!({"guard": {"capacity": "auto", "path": "/cursors/data"}}),
    )
    .await;
    let unknown = ns.until_condition("pinot", "Guarded", "False").await;
    ns.edit_policy("pinot", json!({"sharedStore": true})).await;
    ns.until_ready("pinot").await;

    assert!(
        condition(&unknown, "Guarded")["message"]
            .to_string()
            .contains("sharedStore: true")
    );
    assert_has(
        &ns.last_run("pinot").await,
        json!({"brokers": [{"capacityBytes": 1_181_116_006}]}),
    );
}
