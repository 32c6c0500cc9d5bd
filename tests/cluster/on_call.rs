//! Trouble shows where people look: in `kubectl get`, in events, in `check` and in `inspect`.

use std::process::Command;

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, Output, RELEASE, condition, operator_binary, text};
use testkit::pinot::{Fault, On, Response};

fn guarded() -> Value {
    json!({"guard": {"capacity": "100Mi"}, "interval": "1d"})
}

fn export() -> Response {
    Response::live()
        .bytes((1 << 20) - 8192)
        .tables(&["exports"])
}

async fn command(ns: &Namespace, args: &[&str]) -> Output {
    let mut command = Command::new(operator_binary());
    command
        .env_clear()
        .env("KUBECONFIG", ns.kubeconfig())
        .args(args);
    Output::of(command).await
}

async fn until_message(ns: &Namespace, words: &str) -> Value {
    let says = |policy: &Value| text(&policy["status"]["message"]).contains(words);
    ns.until_it(Kind::POLICY, "pinot", words, says).await
}

#[tokio::test]
async fn a_burst_shows_in_the_policy_its_run_one_event_and_the_metrics_while_it_lasts() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    let release = ns.install(json!({})).await;
    ns.policy("pinot", guarded()).await;
    ns.until_ready("pinot").await;

    broker.add(90, export());

    let told = "the guard is evicting on pinot-broker-0: it has deleted 30 responses (30.0Mi), most from table exports";
    until_message(&ns, told).await;
    ns.until_status("pinot", json!({"fullest": {"used": "60.0Mi"}}))
        .await;
    ns.until_any(
        Kind::RUN,
        json!({"status": {"phase": "Running", "message": told}}),
    )
    .await;
    assert!(ns.kubectl(&["get", "rsp"]).await.contains(told));
    assert!(ns.until_event("Evicting").await.contains("table exports"));
    let events = ns.list(Kind::EVENT).await;
    assert_eq!(
        events
            .iter()
            .filter(|it| it["reason"] == "Evicting")
            .count(),
        1
    );
    let leader = release.leader().await;
    let evicted = leader.metrics().await.value(
        "response_store_table_evictions_total",
        &[("table", "exports")],
    );
    assert_eq!(evicted, Some(30.0));
    assert!(
        leader
            .until_logged("deleted an unexpired")
            .await
            .contains("pinot-guard-")
    );
}

#[tokio::test]
async fn a_dry_guard_says_what_it_would_evict() {
    let ns = Namespace::new().await;
    ns.broker(0, 0).await.add(150, export());
    ns.install(json!({})).await;
    let mut spec = guarded();
    spec["dryRun"] = true.into();

    ns.policy("pinot", spec).await;

    until_message(
        &ns,
        "would evict 90 responses (90.0Mi) on pinot-broker-0, most from table exports",
    )
    .await;
}

#[tokio::test]
async fn check_fails_for_a_policy_that_is_ready_and_not_guarded() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    ns.install(json!({})).await;
    ns.policy("pinot", guarded()).await;
    ns.until_ready("pinot").await;
    let policy = format!("{}/pinot", ns.name());
    let check = async || command(&ns, &["check", "--watch-namespaces", ns.name(), &policy]).await;
    assert!(check().await.succeeded().contains("Ready and Guarded"));

    broker.fail(On::Delete, Fault::status(500, "Read-only file system"));
    broker.add(200, export());

    until_message(&ns, "at its capacity").await;
    ns.until_status("pinot", json!({"fullest": {"used": "200.0Mi"}}))
        .await;
    assert!(check().await.failed().contains("Overrun"));
}

#[tokio::test]
async fn the_last_replica_to_stop_leaves_guarded_unknown_and_a_handover_does_not() {
    let ns = Namespace::new().await;
    let _broker = ns.broker(0, 5).await;
    let release = ns.install(json!({"replicaCount": 2})).await;
    ns.policy("pinot", guarded()).await;
    ns.until_condition("pinot", "Guarded", "True").await;
    let (journal, first) = (ns.journal(Kind::POLICY).await, release.leader().await);

    ns.delete(Kind::POD, first.name()).await;
    release.successor(&first).await;
    first.operator().until_exit().await;
    assert!(
        journal
            .changes()
            .iter()
            .all(|it| condition(&it.object, "Guarded")["status"] == "True")
    );

    ns.patch(Kind::DEPLOYMENT, RELEASE, json!({"spec": {"replicas": 1}}))
        .await;
    ns.until_count(Kind::POD, 2).await;
    release.until_renewed(2).await;
    ns.patch(Kind::DEPLOYMENT, RELEASE, json!({"spec": {"replicas": 0}}))
        .await;
    let policy = ns.until_condition("pinot", "Guarded", "Unknown").await;
    assert_eq!(condition(&policy, "Guarded")["reason"], "NoOperator");
    assert!(
        command(&ns, &["inspect", "pinot", "--direct"])
            .await
            .stderr
            .contains("no operator")
    );
}

#[tokio::test]
async fn two_policies_on_one_broker_name_each_other() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 5).await;
    ns.install(json!({})).await;

    ns.policy("pinot", json!({"interval": "1s"})).await;
    ns.policy(
        "copy",
        json!({"interval": "1s", "brokers": {"urls": [broker.url()]}}),
    )
    .await;

    for (policy, other) in [("pinot", "copy"), ("copy", "pinot")] {
        ns.until_status(policy, json!({"overlapsWith": [other]}))
            .await;
        let naming = format!("own rules: {other}.");
        let run = ns
            .run(&format!("of-{policy}"), json!({"policy": policy}))
            .await;
        assert!(run["notes"].to_string().contains(&naming), "{run}");
        assert!(
            command(&ns, &["inspect", policy, "--direct"])
                .await
                .stderr
                .contains(&naming)
        );
    }
    let events = ns.list(Kind::EVENT).await;
    assert_eq!(
        events
            .iter()
            .filter(|it| it["reason"] == "PolicyOverlap")
            .count(),
        2
    );
}
