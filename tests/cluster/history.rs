//! How long runs are kept.

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, has, text};
use testkit::pinot::{Fault, On, Response};

#[tokio::test]
async fn history_keeps_the_newest_of_each_kind_and_never_a_users_run() {
    let ns = Namespace::new().await;
    let broker = ns.broker(10, 0).await;
    broker.fail_times(3, On::List, Fault::status(403, "not yet"));
    ns.install(json!({})).await;
    let history = json!({"succeeded": 2, "failed": 1});
    ns.policy("pinot", json!({"interval": "1s", "history": history}))
        .await;
    ns.until_ready("pinot").await;
    broker.add(5, Response::expired());
    ns.run("mine", json!({"policy": "pinot"})).await;
    broker.until_asked(9, On::List).await;

    broker.hold_lists();
    broker.until_held(1).await;

    let runs = ns.until_count(Kind::RUN, 5).await;
    let count = |pattern: Value| runs.iter().filter(|run| has(run, &pattern)).count();
    assert_eq!(count(json!({"status": {"phase": "Failed"}})), 1);
    assert_eq!(count(json!({"metadata": {"name": "mine"}})), 1);
    let status = ns
        .until_status("pinot", json!({"totals": {"deleted": 15}}))
        .await;
    assert_eq!(
        count(json!({"metadata": {"name": status["lastRun"]["name"]}})),
        1
    );
}

#[tokio::test]
async fn with_no_history_the_policy_still_knows_its_last_run_and_is_not_due_again() {
    let ns = Namespace::new().await;
    let broker = ns.broker(10, 0).await;
    let release = ns.install(json!({})).await;

    ns.policy("pinot", json!({"history": {"succeeded": 0}}))
        .await;
    ns.until_status("pinot", json!({"lastRun": {"deleted": 10}}))
        .await;
    ns.until_count(Kind::RUN, 0).await;
    release.until_renewed(2).await;

    assert_eq!(broker.lists().len(), 1);
}

#[tokio::test]
async fn a_deleted_policy_takes_its_scheduled_runs_along_and_leaves_the_users() {
    let ns = Namespace::new().await;
    ns.broker(1, 0).await;
    ns.install(json!({})).await;
    ns.policy("pinot", json!({})).await;
    ns.until_ready("pinot").await;
    ns.run("mine", json!({"policy": "pinot"})).await;

    ns.kubectl(&["delete", "rsp", "pinot"]).await;

    let left = ns.until_count(Kind::RUN, 1).await;
    assert_eq!(left[0]["metadata"]["name"], "mine");
}

#[tokio::test]
async fn policies_with_the_longest_names_get_runs_and_labels_of_their_own() {
    let ns = Namespace::new().await;
    ns.broker(1, 0).await;
    ns.install(json!({})).await;

    for last in ["a", "b"] {
        let name = format!("{}xx{last}", "long.".repeat(50));
        ns.policy(&name, json!({})).await;
        ns.until_ready(&name).await;
    }

    let runs = ns.until_count(Kind::RUN, 2).await;
    let [a, b] = [0, 1].map(|i| text(&runs[i]["metadata"]["labels"]["responsestore.dev/policy"]));
    assert!(a.starts_with("long.") && a != b, "{a} {b}");
}

#[tokio::test]
async fn a_policy_whose_history_fills_a_quota_prunes_it_to_make_room() {
    let ns = Namespace::new().await;
    ns.broker(0, 0).await;
    let (quota, count) = (
        Kind("v1", "ResourceQuota"),
        "count/cleanupruns.responsestore.dev",
    );
    ns.apply(quota, "runs", json!({"spec": {"hard": {count: "2"}}}))
        .await;
    ns.install(json!({})).await;
    ns.until(quota, "runs", json!({"status": {"used": {count: "0"}}}))
        .await;

    ns.policy("pinot", json!({"interval": "1s"})).await;

    ns.until_forbidden("cleanupruns").await;
    let has_gone_on =
        |policy: &Value| policy["status"]["scheduling"]["sequence"].as_u64() > Some(3);
    ns.until_it(Kind::POLICY, "pinot", "a fourth run", has_gone_on)
        .await;
}

#[tokio::test]
async fn a_run_that_evicted_outlives_idle_ones_and_its_event_names_the_rule() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 4).await;
    ns.install(json!({})).await;

    let retention = json!({"maxResponsesPerBroker": 1});
    let history = json!({"succeeded": 0});
    ns.policy(
        "pinot",
        json!({"interval": "1s", "retention": retention, "history": history}),
    )
    .await;
    broker.until_asked(4, On::List).await;

    let note = ns.until_event("RunSucceeded").await;
    assert!(note.contains("3 by the rule overBudget"), "{note}");
    ns.until_any(Kind::RUN, json!({"status": {"deleted": 3}}))
        .await;
}
