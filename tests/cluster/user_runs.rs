//! Runs that users create.

use serde_json::json;
use testkit::cluster::{Kind, Link, Namespace, assert_has, condition};
use testkit::pinot::Response;

#[tokio::test]
async fn a_suspended_policy_runs_only_when_a_user_asks() {
    let ns = Namespace::new().await;
    let broker = ns.broker(20, 1).await;
    ns.install(json!({})).await;
    ns.policy("pinot", json!({"suspend": true, "interval": "1s"}))
        .await;
    let suspended = json!([{"type": "Ready", "reason": "Suspended"}]);
    ns.until_status(
        "pinot",
        json!({"conditions": suspended, "nextRunTime": null}),
    )
    .await;

    let run = ns.run("now", json!({"policy": "pinot"})).await;

    assert_has(&run, json!({"phase": "Succeeded", "deleted": 20}));
    ns.until_status(
        "pinot",
        json!({"conditions": suspended, "totals": {"deleted": 20}}),
    )
    .await;
    assert_eq!(
        (ns.list(Kind::RUN).await.len(), broker.lists().len()),
        (1, 1)
    );
}

#[tokio::test]
async fn users_runs_wait_as_pending_and_go_one_at_a_time_oldest_first() {
    let ns = Namespace::new().await;
    let broker = ns.broker(20, 0).await;
    let release = ns.install(json!({})).await;
    let journal = ns.journal(Kind::RUN).await;
    let scheduled = ns.stalled_run(&broker, json!({"interval": "1s"})).await;
    for name in ["z-older", "a-newer"] {
        ns.create_run(name, json!({"policy": "pinot"})).await;
        ns.until(Kind::RUN, name, json!({"status": {"phase": "Pending"}}))
            .await;
        // Creation times have whole seconds.
        release.until_renewed(2).await;
    }
    assert_eq!(ns.list(Kind::RUN).await.len(), 3);

    broker.release();

    let mut revisions = Vec::new();
    for name in [&scheduled, "z-older", "a-newer"] {
        for phase in ["Running", "Succeeded"] {
            let version = json!({"metadata": {"name": name}, "status": {"phase": phase}});
            revisions.push(journal.first(version).await.revision);
        }
    }
    assert!(revisions.is_sorted(), "{revisions:?}");
}

#[tokio::test]
async fn a_run_for_a_policy_that_does_not_exist_fails_and_names_it() {
    let ns = Namespace::new().await;
    ns.install(json!({})).await;

    let status = ns.run("lost", json!({"policy": "pinto"})).await;

    assert_has(
        &status,
        json!({"phase": "Failed", "reason": "PolicyNotFound"}),
    );
    let run = ns.get(Kind::RUN, "lost").await;
    assert_eq!(condition(&run, "Failed")["status"], "True");
    assert!(status["message"].to_string().contains("pinto"), "{status}");
}

#[tokio::test]
async fn a_run_created_right_after_dry_run_was_set_is_dry() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    broker.add(20, Response::expired());
    let leader = ns.install(json!({})).await.leader().await;

    for round in 0..5 {
        ns.policy("pinot", json!({"suspend": true, "dryRun": false}))
            .await;
        let generation = ns.get(Kind::POLICY, "pinot").await["metadata"]["generation"].take();
        ns.until_status("pinot", json!({"observedGeneration": generation}))
            .await;
        // Both watches then deliver at once, in either order.
        leader.set_link(Link::Hung);
        ns.edit_policy("pinot", json!({"dryRun": true})).await;
        let name = format!("careful-{round}");
        ns.create_run(&name, json!({"policy": "pinot"})).await;
        leader.set_link(Link::Up);

        let dry = json!({"reason": "DryRun", "wouldDelete": 20});
        assert_has(&ns.until_final(&name).await, dry);
    }
    assert_eq!(broker.deletes().len(), 0);
}

#[tokio::test]
async fn a_users_run_that_sees_a_broker_over_the_policys_budget_tells_the_policy() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 1).await;
    ns.install(json!({})).await;
    let budget = json!({"maxResponsesPerBroker": 2});
    ns.policy("pinot", json!({"interval": "1d", "retention": budget}))
        .await;
    ns.until_condition("pinot", "WithinBudget", "True").await;
    broker.add(29, Response::live());

    ns.run("look", json!({"policy": "pinot", "dryRun": true}))
        .await;
    ns.until_condition("pinot", "WithinBudget", "False").await;

    ns.run(
        "trim",
        json!({"policy": "pinot", "brokers": ["pinot-broker-0"]}),
    )
    .await;
    ns.until_condition("pinot", "WithinBudget", "True").await;
}
