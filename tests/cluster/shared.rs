//! Brokers that share a directory, and what those that leave it leave behind.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, assert_has, condition, until};
use testkit::pinot::{Broker, On, Response};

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
async fn a_pod_that_is_relabelled_out_of_the_policy_keeps_its_responses() {
    let ns = Namespace::new().await;
    let [_kept, dropped] = two_brokers(&ns).await;
    dropped.add(10, ten_minutes_old());
    share(&ns, json!({})).await;

    let relabelled = json!({"metadata": {"labels": {"component": "other"}}});
    ns.patch(Kind::POD, "pinot-broker-1", relabelled).await;

    let run = ns.run("later", older_than_five_minutes()).await;
    assert_has(&run, json!({"phase": "Succeeded", "listed": 0}));
    assert_eq!(dropped.live(), 10);
    assert!(
        ns.until_event("BrokerLeft")
            .await
            .contains("held 10 responses")
    );
}

#[tokio::test]
async fn a_guard_counts_only_what_the_brokers_list_now_and_asks_for_the_sidecar() {
    let ns = Namespace::new().await;
    let [survivor, leaver] = two_brokers(&ns).await;
    let ids = leaver.add(60, ten_minutes_old().bytes(MI - 8192));
    share(&ns, json!({"guard": {"capacity": "100Mi"}})).await;
    let policy = ns.until_condition("pinot", "Guarded", "False").await;
    leaver.stop();
    ns.delete(Kind::POD, "pinot-broker-1").await;
    ids.iter().for_each(|id| survivor.remove(id));

    survivor.add(25, ten_minutes_old().bytes(MI - 8192));

    survivor
        .until_asked(survivor.lists().len() + 4, On::List)
        .await;
    assert_eq!(condition(&policy, "Guarded")["reason"], "SidecarRequired");
    assert_eq!(survivor.live(), 25);
    survivor.add(60, ten_minutes_old().bytes(MI - 8192));
    until("the low mark", || survivor.disk_bytes() <= 60 * MI).await;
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
