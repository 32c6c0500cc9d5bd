//! What a guarded policy remembers, and what it does not: overruns, the surge, refusals and runs' notes.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, assert_has, condition, eventually, text, until};
use testkit::pinot::{Broker, Fault, On, Response};
use testkit::sidecar::Sidecar;

const MI: u64 = 1 << 20;

/// A response that takes so many MiB of disk.
fn export(mebibytes: u64) -> Response {
    Response::live().bytes(mebibytes * MI - 8192)
}

/// By URL, since a pod would put the store on a node's disk, of which a kubelet wants 15 % free.
async fn guard_with_sidecars(ns: &Namespace, brokers: &[&Broker]) {
    ns.sidecar_token().await;
    let spec = json!({
        "brokers": {"urls": Vec::from_iter(brokers.iter().map(|broker| broker.url()))},
        "guard": {"capacity": "100Mi"},
        "sidecar": {"tokenSecret": "response-store-sidecar"},
        "interval": "1d",
    });
    ns.policy("pinot", spec).await;
    ns.until_ready("pinot").await;
}

/// Waits until `Guarded` has this reason, and returns its message.
pub async fn until_reason(ns: &Namespace, policy: &str, reason: &str) -> String {
    let holds = |policy: &Value| condition(policy, "Guarded")["reason"] == reason;
    let policy = ns.until_it(Kind::POLICY, policy, reason, holds).await;
    text(&condition(&policy, "Guarded")["message"]).into()
}

#[tokio::test]
async fn each_time_that_a_store_is_full_gives_one_event_and_one_count_however_long_it_lasts() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    let leader = ns.install(json!({})).await.leader().await;
    let spec = json!({"guard": {"capacity": "100Mi"}, "interval": "1d"});
    ns.policy("pinot", spec).await;
    ns.until_ready("pinot").await;
    let overruns = |count| leader.until_metric("response_store_overruns_total", &[], count);
    let looks = |count| broker.until_asked(broker.lists().len() + count, On::List);
    overruns(0.0).await;

    broker.add(99, export(1));
    until("the low mark", || broker.disk_bytes() <= 60 * MI).await;
    looks(2).await;
    overruns(1.0).await;
    let note = ns.until_event("Overrun").await;

    broker.fail(On::Delete, Fault::status(500, "Read-only file system"));
    broker.add(50, export(1));
    looks(5).await;

    overruns(2.0).await;
    let events = eventually("the second event", || async {
        let mut events = ns.list(Kind::EVENT).await;
        events.retain(|event| event["reason"] == "Overrun" && event["type"] == "Warning");
        (events.len() >= 2)
            .then_some(events)
            .ok_or_else(String::new)
    });
    assert_eq!(events.await.len(), 2);
    assert!(note.contains("pinot-broker-0 was found full"), "{note}");
}

#[tokio::test]
async fn each_brokers_refused_delete_outlasts_a_new_leader_until_a_delete_works() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 1, 0).await;
    for broker in &brokers {
        broker.fail(On::Delete, Fault::html(403));
    }
    let release = ns.install(json!({"replicaCount": 2})).await;
    let spec = json!({"guard": {"capacity": "100Mi"}, "interval": "1d"});
    ns.policy("pinot", spec).await;
    until_reason(&ns, "pinot", "CannotEvict").await;
    ns.until_condition("pinot", "Ready", "False").await;
    let refused_by = |names: &[&str]| json!({"scheduling": {"refusals": [{"brokers": names}]}});
    let both = refused_by(&["pinot-broker-0", "pinot-broker-1"]);
    ns.until_status("pinot", both).await;
    // The next leader's runs find nothing to delete, so they cannot meet the refusal.
    brokers.iter().for_each(Broker::wipe);
    let (journal, first) = (ns.journal(Kind::POLICY).await, release.leader().await);

    ns.delete(Kind::POD, first.name()).await;
    release.successor(&first).await;
    brokers[0].add(1, export(10));

    let looked = json!({"fullest": {"used": "10.0Mi"}});
    ns.until_status("pinot", looked).await;
    let said = until_reason(&ns, "pinot", "CannotEvict").await;
    assert!(said.contains("DeleteResponseStore"), "{said}");

    let mend = |broker: &Broker, interval: &str| {
        broker.heal();
        broker.add(1, Response::expired());
        ns.edit_policy("pinot", json!({"interval": interval}))
    };
    mend(&brokers[0], "2h").await;
    ns.until_status("pinot", refused_by(&["pinot-broker-1"]))
        .await;
    let was_guarded = |policy: &Value| condition(policy, "Guarded")["status"] == "True";
    assert!(!journal.changes().iter().any(|it| was_guarded(&it.object)));

    mend(&brokers[1], "1h").await;
    ns.until_condition("pinot", "Guarded", "True").await;
    let forgotten = json!({"scheduling": {"refusals": null}});
    ns.until_status("pinot", forgotten).await;
}

#[tokio::test]
async fn a_surge_that_is_too_large_outlasts_a_new_leader_and_suspending_forgets_it() {
    let ns = Namespace::new().await;
    let broker = Broker::holding(0, 1);
    let earlier = broker.add(1, export(10));
    let _sidecar = Sidecar::beside(&broker).await;
    let release = ns.install(json!({"replicaCount": 2})).await;
    guard_with_sidecars(&ns, &[&broker]).await;
    ns.until_status("pinot", json!({"surge": "0"})).await;
    // The sidecar spreads a write over the time since it last looked at the disk, and only the part
    // after the guard's first look counts. So it must have looked since.
    broker.remove(&earlier[0]);
    let is_emptied = |it: &Value| text(&it["status"]["fullest"]["used"]).ends_with("Ki");
    (ns.until_it(Kind::POLICY, "pinot", "emptied", is_emptied)).await;
    broker.add(1, export(30).age(Duration::ZERO));
    until_reason(&ns, "pinot", "HeadroomTooSmall").await;
    let remembered = json!({"scheduling": {"surge": {"bytes": 30 * MI}}});
    let before = ns.until_status("pinot", remembered).await;
    let (journal, first) = (ns.journal(Kind::POLICY).await, release.leader().await);

    ns.delete(Kind::POD, first.name()).await;
    release.successor(&first).await;
    broker.add(1, export(10));

    let looked = json!({"fullest": {"used": "40.0Mi", "highMark": "50.0Mi"}});
    let after = ns.until_status("pinot", looked).await;
    assert_has(
        &after,
        json!({"surge": "30.0Mi", "surgeTime": before["surgeTime"]}),
    );
    until_reason(&ns, "pinot", "HeadroomTooSmall").await;
    let was_guarded = |policy: &Value| condition(policy, "Guarded")["status"] == "True";
    assert!(!journal.changes().iter().any(|it| was_guarded(&it.object)));

    ns.edit_policy("pinot", json!({"suspend": true})).await;
    let forgotten = json!({"surge": null, "surgeTime": null, "scheduling": {"surge": null}});
    ns.until_status("pinot", forgotten).await;
    ns.edit_policy("pinot", json!({"suspend": false})).await;
    ns.until_condition("pinot", "Guarded", "True").await;
}

#[tokio::test]
async fn the_note_of_a_past_run_stays_in_that_run() {
    let ns = Namespace::new().await;
    let broker = Broker::holding(0, 5);
    ns.operator(&[]);
    guard_with_sidecars(&ns, &[&broker]).await;

    let _sidecar = Sidecar::beside(&broker).await;

    let is_current = |policy: &Value| {
        condition(policy, "Guarded")["status"] == "True"
            && !policy["status"].to_string().contains("sidecar")
    };
    ns.until_it(Kind::POLICY, "pinot", "no word of the sidecar", is_current)
        .await;
    let notes = ns.last_run("pinot").await["notes"].to_string();
    assert!(notes.contains("sidecar"), "{notes}");
}

#[tokio::test]
async fn brokers_that_share_a_directory_are_uncertain_until_the_policy_says_that_they_do() {
    let (ns, first) = (Namespace::new().await, Broker::start());
    let brokers = [&first, &first.sharing_its_store()];
    let mut sidecars = Vec::new();
    for broker in brokers {
        broker.add(1, Response::live());
        sidecars.push(Sidecar::beside(broker).await);
    }
    ns.operator(&[]);

    guard_with_sidecars(&ns, &brokers).await;

    let message = until_reason(&ns, "pinot", "CapacityUncertain").await;
    assert!(message.contains("set sharedStore: true"), "{message}");
    ns.edit_policy("pinot", json!({"sharedStore": true})).await;
    ns.until_condition("pinot", "Guarded", "True").await;
}
