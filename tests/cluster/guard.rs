//! The guard as the leader hosts it: its runs, their records and the `Guarded` condition.

use serde_json::{Value, json};
use testkit::cluster::{
    Kind, Namespace, Signal, assert_has, condition, eventually, short_lease, text, until,
};
use testkit::pinot::{Broker, On, Response};

const MI: u64 = 1 << 20;

/// With marks at 60Mi and 80Mi, and one regular run a day.
fn guarded() -> Value {
    json!({"guard": {"capacity": "100Mi"}, "interval": "1d", "limits": {"requestTimeout": "5m"}})
}

/// Takes a nearly empty store past the high mark.
fn burst(broker: &Broker) {
    broker.add(90, Response::live().bytes(MI).tables(&["exports"]));
}

async fn until_relieved(broker: &Broker) {
    until("the low mark", || broker.disk_bytes() <= 60 * MI).await;
}

/// Applies a guarded policy, and waits until its first run is over and it is guarded.
async fn guard(ns: &Namespace) -> Value {
    ns.policy("pinot", guarded()).await;
    ns.until_ready("pinot").await;
    ns.until_condition("pinot", "Guarded", "True").await
}

async fn until_guard_run(ns: &Namespace) -> String {
    let labels = json!({"responsestore.dev/trigger": "guard"});
    let pattern = json!({"metadata": {"labels": labels}, "status": {"phase": "Running"}});
    text(&ns.until_any(Kind::RUN, pattern).await["metadata"]["name"]).into()
}

async fn until_unguarded(ns: &Namespace, reason: &str) -> String {
    let holds = |policy: &Value| condition(policy, "Guarded")["reason"] == reason;
    let policy = ns.until_it(Kind::POLICY, "pinot", reason, holds).await;
    assert_eq!(condition(&policy, "Guarded")["status"], "False");
    text(&condition(&policy, "Guarded")["message"]).into()
}

#[tokio::test]
async fn one_guard_run_covers_a_burst_on_two_brokers_and_is_counted_once() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 0, 5).await;
    ns.install(json!({})).await;
    let before = guard(&ns).await;

    for broker in &brokers {
        burst(broker);
        until_relieved(broker).await;
    }
    let run = until_guard_run(&ns).await;
    let during = ns
        .until_status("pinot", json!({"activeGuardRun": run}))
        .await;
    let record = ns.get(Kind::RUN, &run).await;
    ns.edit_policy("pinot", json!({"suspend": true})).await;

    assert_eq!(record["spec"]["brokers"], json!(["pinot-broker-0"]));
    assert_has(
        &during,
        json!({"activeRun": null, "nextRunTime": before["status"]["nextRunTime"]}),
    );
    let deleted = brokers[0].deleted() + brokers[1].deleted();
    let evicted = json!({"reason": "Cancelled", "deleted": deleted, "rules": {"pressure": {"responses": deleted}}});
    assert_has(&ns.until_final(&run).await, evicted);
    let counted = json!({"activeGuardRun": null, "totals": {"deleted": deleted}, "fullest": {"limit": "100.0Mi"}});
    ns.until_status("pinot", counted).await;
    assert!(ns.until_event("RunStopped").await.contains("rule pressure"));
    assert_eq!(ns.list(Kind::RUN).await.len(), 2);
    until_unguarded(&ns, "Suspended").await;
}

#[tokio::test]
async fn a_guard_run_goes_beside_a_regular_one_that_is_stuck_on_another_broker() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 100, 0).await;
    ns.install(json!({})).await;
    let regular = ns.stalled_run(&brokers[0], guarded()).await;
    brokers[1].until_clean().await;

    burst(&brokers[1]);

    until_relieved(&brokers[1]).await;
    let both = json!({"activeRun": regular, "activeGuardRun": until_guard_run(&ns).await});
    ns.until_status("pinot", both).await;
    brokers[0].release();
    ns.until_ready("pinot").await;
}

#[tokio::test]
async fn a_backlog_of_small_expired_responses_does_not_delay_the_large_ones() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    ns.install(json!({})).await;
    let mut slow = guarded();
    slow["limits"]["deletesPerSecond"] = 20.into();
    ns.policy("pinot", slow).await;
    ns.until_ready("pinot").await;

    broker.add(300, Response::expired());
    burst(&broker);

    until("an eviction", || broker.live() < 90).await;
    assert!(broker.expired() > 200, "{}", broker.expired());
}

#[tokio::test]
async fn an_idle_guard_looks_and_writes_nothing() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 5).await;
    ns.install(json!({})).await;
    guard(&ns).await;
    let (writes, looks) = (ns.writes().len(), broker.lists().len());

    broker.add(20, Response::expired().bytes(MI));
    broker.until_asked(looks + 12, On::List).await;

    let since = ns.writes().split_off(writes);
    assert!(since.iter().all(|w| w.resource == "leases"), "{since:?}");
    assert_eq!(broker.deletes().len(), 0);
}

#[tokio::test]
async fn nothing_is_evicted_until_a_guard_run_is_running_and_the_policy_says_so_meanwhile() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 5).await;
    let release = ns.install(json!({})).await;
    guard(&ns).await;
    let rules = release.forbid("cleanupruns/status").await;

    burst(&broker);

    let message = until_unguarded(&ns, "CannotEvict").await;
    assert!(message.contains("cleanupruns/status"), "{message}");
    assert_eq!(broker.deletes().len(), 0);
    release.permit(rules).await;
    until_relieved(&broker).await;
    ns.until_condition("pinot", "Guarded", "True").await;
}

#[tokio::test]
async fn a_deposed_leaders_guard_run_is_reaped_and_the_next_leader_guards_at_once() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 5).await;
    let release = ns.install(short_lease(2)).await;
    guard(&ns).await;
    burst(&broker);
    until_relieved(&broker).await;
    let (orphan, deleted) = (until_guard_run(&ns).await, broker.deleted());
    ns.until(Kind::RUN, &orphan, json!({"status": {"deleted": deleted}}))
        .await;
    let leader = release.leader().await;

    leader.signal(Signal::STOP);
    assert_has(
        &ns.until_final(&orphan).await,
        json!({"reason": "Interrupted"}),
    );
    burst(&broker);
    leader.signal(Signal::CONT);

    until_relieved(&broker).await;
    let later = broker.deletes().split_off(deleted);
    assert!(
        later
            .iter()
            .all(|delete| !leader.is(delete.sender().unwrap().0))
    );
    let counted =
        json!({"activeGuardRun": until_guard_run(&ns).await, "totals": {"deleted": deleted}});
    ns.until_status("pinot", counted).await;
    let policy = ns.get(Kind::POLICY, "pinot").await;
    assert_eq!(condition(&policy, "Ready")["status"], "True");
}

#[tokio::test]
async fn a_run_that_is_labelled_as_the_guards_by_hand_never_runs() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 5).await;
    ns.install(json!({})).await;
    let policy = guard(&ns).await;
    let owner = json!({"apiVersion": Kind::POLICY.0, "kind": Kind::POLICY.1, "name": "pinot", "uid": policy["metadata"]["uid"], "controller": true});

    for (name, owners) in [("owned", json!([owner])), ("loose", json!([]))] {
        let metadata =
            json!({"labels": {"responsestore.dev/trigger": "guard"}, "ownerReferences": owners});
        let spec = json!({"policy": "pinot", "retention": {"maxAge": "1m"}});
        ns.apply(Kind::RUN, name, json!({"metadata": metadata, "spec": spec}))
            .await;
    }

    assert_has(
        &ns.until_final("loose").await,
        json!({"reason": "OwnerLost"}),
    );
    ns.until_count(Kind::RUN, 2).await;
    assert_eq!(broker.live(), 5);
}

#[tokio::test]
async fn an_unknown_capacity_makes_the_policy_unready_until_the_pod_has_a_limit() {
    let ns = Namespace::new().await;
    let broker = ns.broker(3, 0).await;
    ns.install(json!({})).await;

    ns.policy(
        "pinot",
        json!({"guard": {"capacity": "auto"}, "interval": "1d"}),
    )
    .await;

    assert!(
        until_unguarded(&ns, "CapacityUnknown")
            .await
            .contains("pinot-broker-0")
    );
    ns.until_status("pinot", json!({"totals": {"deleted": 3}}))
        .await;
    assert_eq!(ns.until_failing("pinot").await.0, "CapacityUnknown");

    let mut containers = ns.get(Kind::POD, "pinot-broker-0").await["spec"]["containers"].take();
    containers[0]["resources"] = json!({"limits": {"ephemeral-storage": "1Gi"}});
    containers[0]["volumeMounts"].take();
    ns.delete(Kind::POD, "pinot-broker-0").await;
    ns.broker_pod(
        "pinot-broker-0",
        &broker,
        json!({"spec": {"containers": containers}}),
    )
    .await;
    ns.until_condition("pinot", "Guarded", "True").await;
    ns.until_ready("pinot").await;
}

#[tokio::test]
async fn a_dry_policy_looks_and_starts_no_guard_run() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    burst(&broker);
    ns.install(json!({})).await;
    let mut spec = guarded();
    spec["dryRun"] = true.into();

    ns.policy("pinot", spec).await;

    until_unguarded(&ns, "DryRun").await;
    ns.until_status("pinot", json!({"lastRun": {"wouldDelete": 31}}))
        .await;
    broker.until_asked(broker.lists().len() + 4, On::List).await;
    assert_eq!(
        (ns.list(Kind::RUN).await.len(), broker.deletes().len()),
        (1, 0)
    );
}

#[tokio::test]
async fn a_broker_that_dies_is_unseen_and_once_it_has_left_an_event_says_what_it_held() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 0, 7).await;
    ns.install(json!({})).await;
    let mut spec = guarded();
    (spec["interval"], spec["limits"]) = (json!("2s"), json!({"retryFor": "1s"}));
    ns.policy("pinot", spec).await;
    ns.until_ready("pinot").await;

    brokers[1].stop();
    assert!(
        until_unguarded(&ns, "BrokerUnseen")
            .await
            .contains("pinot-broker-1")
    );
    ns.delete(Kind::POD, "pinot-broker-1").await;

    ns.until_condition("pinot", "Guarded", "True").await;
    let says_it = |event: &Value| text(&event["note"]).contains("held 7 responses");
    eventually("the event", || async {
        let events = ns.list(Kind::EVENT).await;
        events
            .iter()
            .any(says_it)
            .then_some(())
            .ok_or(json!(events).to_string())
    })
    .await;
}

#[tokio::test]
async fn a_capacity_above_the_pods_limit_is_uncertain_and_the_policy_is_still_ready() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 5).await;
    let mut containers = ns.get(Kind::POD, "pinot-broker-0").await["spec"]["containers"].take();
    containers[0]["resources"] = json!({"limits": {"ephemeral-storage": "50Mi"}});
    containers[0]["volumeMounts"].take();
    ns.delete(Kind::POD, "pinot-broker-0").await;
    ns.broker_pod(
        "pinot-broker-0",
        &broker,
        json!({"spec": {"containers": containers}}),
    )
    .await;
    ns.install(json!({})).await;

    ns.policy("pinot", guarded()).await;

    assert!(
        until_unguarded(&ns, "CapacityUncertain")
            .await
            .contains("allows 50.0Mi")
    );
    ns.until_ready("pinot").await;
}
