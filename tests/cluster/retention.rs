//! Budgets, dry runs and emergency runs, as a policy's status shows them.

use std::time::Duration;

use serde_json::json;
use testkit::cluster::{Kind, Namespace, assert_has, condition, text};
use testkit::pinot::Response;

const MI: u64 = 1 << 20;

#[tokio::test]
async fn a_budget_takes_the_oldest_logs_each_and_sets_within_budget() {
    let ns = Namespace::new().await;
    let broker = ns.broker(2, 0).await;
    let live = broker.add(10, Response::live().bytes(MI - 8192).tables(&["clicks"]));
    let release = ns.install(json!({})).await;

    ns.policy("pinot", json!({"retention": {"maxSizePerBroker": "4Mi"}}))
        .await;

    ns.until_condition("pinot", "WithinBudget", "True").await;
    assert_eq!(broker.ids(), live[6..]);
    let run = json!({
        "rules": {"expired": {"responses": 2}, "overBudget": {"responses": 6, "bytes": 6 * MI}},
        "brokers": [{"name": "pinot-broker-0", "remainingDiskBytes": 4 * MI}],
        "largestTables": [{"name": "clicks", "responses": 10}],
    });
    assert_has(&ns.last_run("pinot").await, run);
    let line = release.leader().await.until_logged(&live[0]).await;
    assert!(
        ["pinot-broker-0", "age=", "rule="]
            .iter()
            .all(|field| line.contains(field)),
        "{line}"
    );
}

#[tokio::test]
async fn a_broker_that_min_age_leaves_over_budget_is_named_until_the_budget_goes() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    broker.add(5, Response::live().age(Duration::ZERO));
    ns.install(json!({})).await;

    let retention = json!({"maxResponsesPerBroker": 2, "minAge": "1h"});
    ns.policy("pinot", json!({"retention": retention})).await;

    let policy = ns.until_ready("pinot").await;
    let budget = condition(&policy, "WithinBudget");
    assert_has(budget, json!({"status": "False", "reason": "MinAge"}));
    assert!(
        text(&budget["message"]).contains("pinot-broker-0"),
        "{budget}"
    );
    assert_eq!(broker.live(), 5);

    ns.edit_policy("pinot", json!({"retention": null})).await;
    assert!(condition(&ns.until_ready("pinot").await, "WithinBudget").is_null());
}

#[tokio::test]
async fn a_broker_that_failed_deletes_leave_over_budget_says_so() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 2).await;
    broker.add(3, Response::expired().undeletable());
    ns.install(json!({})).await;

    ns.policy("pinot", json!({"retention": {"maxResponsesPerBroker": 2}}))
        .await;

    let policy = ns.until_condition("pinot", "WithinBudget", "False").await;
    assert_eq!(
        condition(&policy, "WithinBudget")["reason"],
        "DeletesFailed"
    );
    assert_eq!(broker.live(), 2);
}

#[tokio::test]
async fn a_dry_run_policy_deletes_nothing_until_it_is_made_real() {
    let ns = Namespace::new().await;
    let broker = ns.broker(4, 3).await;
    ns.install(json!({})).await;

    ns.policy(
        "pinot",
        json!({"dryRun": true, "retention": {"maxAge": "5m"}}),
    )
    .await;

    let policy = ns.until_ready("pinot").await;
    assert_eq!(condition(&policy, "Ready")["reason"], "DryRun");
    let status =
        json!({"lastRun": {"wouldDelete": 7}, "totals": {"deleted": 0}, "lastSuccessTime": null});
    assert_has(&policy["status"], status);
    let insisting = ns
        .run("now", json!({"policy": "pinot", "dryRun": false}))
        .await;
    assert_has(
        &insisting,
        json!({"dryRun": true, "rules": {"tooOld": {"responses": 3}}}),
    );
    assert_eq!(broker.deletes().len(), 0);

    ns.edit_policy("pinot", json!({"dryRun": false})).await;
    ns.until_status("pinot", json!({"totals": {"deleted": 7}}))
        .await;
}

#[tokio::test]
async fn one_dry_run_tries_other_rules_and_leaves_the_policys_conditions_alone() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 10).await;
    ns.install(json!({})).await;
    ns.policy("pinot", json!({"retention": {"maxResponsesPerBroker": 50}}))
        .await;
    let before = ns.until_ready("pinot").await;

    let spec =
        json!({"policy": "pinot", "dryRun": true, "retention": {"maxResponsesPerBroker": 4}});
    let run = ns.run("what-if", spec).await;

    let brokers =
        json!([{"name": "pinot-broker-0", "wouldDelete": 6, "wouldFreeBytes": 6 * 12_288}]);
    assert_has(&run, json!({"reason": "DryRun", "brokers": brokers}));
    assert_eq!(broker.deletes().len(), 0);
    let after = ns.until_status("pinot", json!({"activeRun": null})).await;
    for field in ["conditions", "lastSuccessTime"] {
        assert_eq!(after[field], before["status"][field]);
    }
}

#[tokio::test]
async fn an_emergency_run_lays_its_rules_over_the_policys_on_the_brokers_it_names() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 3, 10).await;
    let young = brokers[1].add(4, Response::live().age(Duration::from_secs(120)));
    ns.install(json!({})).await;
    ns.policy(
        "pinot",
        json!({"suspend": true, "retention": {"minAge": "5m"}}),
    )
    .await;

    let retention = json!({"maxResponsesPerBroker": 1});
    let spec = json!({"policy": "pinot", "brokers": ["pinot-broker-1"], "retention": retention});
    let run = ns.run("disk-full", spec).await;

    assert_has(
        &run,
        json!({"phase": "Succeeded", "deleted": 13, "budget": {"reason": "MinAge"}}),
    );
    assert_eq!((brokers[0].requests().len(), brokers[1].ids()), (0, young));
    ns.until_status("pinot", json!({"totals": {"deleted": 13}}))
        .await;
    assert!(condition(&ns.get(Kind::POLICY, "pinot").await, "WithinBudget").is_null());
}

#[tokio::test]
async fn an_emergency_run_that_misspells_a_broker_names_it_and_does_not_succeed() {
    let ns = Namespace::new().await;
    let broker = ns.broker(3, 0).await;
    ns.install(json!({})).await;
    ns.policy(
        "pinot",
        json!({"suspend": true, "limits": {"retryFor": "1s"}}),
    )
    .await;

    let run = ns
        .run(
            "disk-full",
            json!({"policy": "pinot", "brokers": ["pinot-brokr-0"]}),
        )
        .await;

    assert_eq!(run["phase"], "Failed");
    assert!(text(&run["message"]).contains("pinot-brokr-0"), "{run}");
    assert_eq!(broker.requests().len(), 0);
}
