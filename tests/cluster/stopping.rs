//! What cuts a run short. `scripts/takeover` measures how soon.

use serde_json::json;
use testkit::cluster::{
    Kind, Link, Namespace, Signal, assert_has, condition, long_lease, text, until,
};
use testkit::pinot::{Broker, Response};

/// The deletes of a stalled run: ten done, and four held.
const SENT: usize = 14;

/// Lets the broker answer again, and checks that the stalled run sends it nothing more.
async fn assert_stopped(ns: &Namespace, broker: &Broker) {
    until("the run to hang up", || broker.held() == 0).await;
    broker.release();
    let witness = json!({"dryRun": true});
    ns.policy("witness", witness).await;
    ns.until_ready("witness").await;
    assert_eq!(broker.deletes().len(), SENT);
}

#[tokio::test]
async fn a_changed_spec_supersedes_the_run() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 100).await;
    ns.install(json!({})).await;
    let slip = json!({"retention": {"maxAge": "5m"}});
    let run = ns.stalled_run(&broker, slip).await;

    ns.edit_policy("pinot", json!({"retention": {"maxAge": "5h"}}))
        .await;

    let superseded = json!({"phase": "Failed", "reason": "Superseded", "deleted": 10});
    assert_has(&ns.until_final(&run).await, superseded);
    assert_stopped(&ns, &broker).await;
    let policy = ns.until_ready("pinot").await;
    assert_has(&policy["status"], json!({"totals": {"deleted": 10}}));
}

#[tokio::test]
async fn suspending_cancels_the_run_and_those_that_wait_and_is_no_failure() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 0).await;
    ns.install(json!({})).await;
    let run = ns.stalled_run(&broker, json!({})).await;
    ns.create_run("behind", json!({"policy": "pinot"})).await;
    let message = format!("waiting for the run {run} to end");
    let waiting = json!({"status": {"phase": "Pending", "message": message}});
    ns.until(Kind::RUN, "behind", waiting).await;

    ns.edit_policy("pinot", json!({"suspend": true})).await;

    for run in [&run, "behind"] {
        assert_has(&ns.until_final(run).await, json!({"reason": "Cancelled"}));
    }
    assert_stopped(&ns, &broker).await;
    let ready = json!([{"type": "Ready", "status": "True", "reason": "Suspended"}]);
    ns.until_status("pinot", json!({"activeRun": null, "conditions": ready}))
        .await;
}

#[tokio::test]
async fn deleting_the_policy_stops_the_run() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 0).await;
    ns.install(json!({})).await;
    let run = ns.stalled_run(&broker, json!({})).await;

    // Otherwise the run would go with it, and that too would stop the deletes.
    ns.kubectl(&["delete", "rsp", "pinot", "--cascade=orphan"])
        .await;

    assert_has(&ns.until_final(&run).await, json!({"reason": "Cancelled"}));
    assert_stopped(&ns, &broker).await;
}

#[tokio::test]
async fn deleting_the_run_stops_it_and_frees_the_policy() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 0).await;
    ns.install(json!({})).await;
    let run = ns.stalled_run(&broker, json!({"interval": "1d"})).await;
    let stalled = broker.deletes().pop().expect("a delete").connection;

    ns.delete(Kind::RUN, &run).await;
    ns.until_it(Kind::POLICY, "pinot", "its release", |policy| {
        policy["status"]["activeRun"] != run.as_str()
    })
    .await;
    broker.release();

    let next = ns.run("next", json!({"policy": "pinot"})).await;
    assert_has(&next, json!({"phase": "Succeeded", "alreadyGone": 0}));
    let later = broker.deletes().split_off(SENT);
    assert_eq!((later.len(), broker.expired()), (90, 0));
    assert!(later.iter().all(|delete| delete.connection != stalled));
}

#[tokio::test]
async fn run_timeout_ends_a_run_that_a_broker_holds_up() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 0).await;
    ns.install(json!({})).await;

    let limits = json!({"limits": {"runTimeout": "5s"}});
    let run = ns.stalled_run(&broker, limits).await;

    let timeout = json!({"phase": "Failed", "reason": "Timeout", "deleted": 10});
    assert_has(&ns.until_final(&run).await, timeout);
    let (reason, message) = ns.until_failing("pinot").await;
    assert_eq!(reason, "Timeout");
    assert!(message.contains("runTimeout"), "{message}");
}

#[tokio::test]
async fn a_policy_made_again_under_the_same_name_starts_clean() {
    let ns = Namespace::new().await;
    let (old, new) = (ns.broker(100, 0).await, Broker::start());
    new.add(3, Response::expired());
    let leader = ns.install(json!({})).await.leader().await;
    ns.stalled_run(&old, json!({})).await;

    // The operator never sees the moment at which there is no policy.
    leader.signal(Signal::STOP);
    ns.delete(Kind::POLICY, "pinot").await;
    ns.policy("pinot", json!({"brokers": {"urls": [new.url()]}}))
        .await;
    leader.signal(Signal::CONT);

    let policy = ns.until_ready("pinot").await;
    assert_eq!(condition(&policy, "Ready")["reason"], "Succeeded");
    assert_has(&policy["status"], json!({"totals": {"deleted": 3}}));
    assert_stopped(&ns, &old).await;
}

#[tokio::test]
async fn a_run_stops_when_its_policy_cannot_be_read_though_the_lease_holds() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 0).await;
    let leader = ns.install(long_lease()).await.leader().await;
    let run = ns.stalled_run(&broker, json!({})).await;

    leader.set_link(Link::Hung);

    until("the run to hang up", || broker.held() == 0).await;
    assert!(leader.operator().leads().await);
    leader.set_link(Link::Up);
    let status = ns.until_final(&run).await;
    assert!(
        text(&status["message"]).contains("read the policy"),
        "{status}"
    );
}

#[tokio::test]
async fn when_connections_die_silently_suspend_still_stops_the_run_and_watches_recover() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 0).await;
    let leader = ns.install(long_lease()).await.leader().await;
    ns.stalled_run(&broker, json!({})).await;

    leader.strand_connections();
    ns.edit_policy("pinot", json!({"suspend": true})).await;

    assert_stopped(&ns, &broker).await;
    let next = ns.run("next", json!({"policy": "pinot"})).await;
    assert_has(&next, json!({"phase": "Succeeded", "deleted": 90}));
}

#[tokio::test]
async fn a_run_that_frees_a_broker_supersedes_the_regular_one_which_is_then_due_again() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 0).await;
    ns.install(json!({})).await;
    let run = ns.stalled_run(&broker, json!({"interval": "1d"})).await;

    ns.create_run("free", json!({"policy": "pinot", "freeTo": "1Gi"}))
        .await;

    assert_has(&ns.until_final(&run).await, json!({"reason": "Superseded"}));
    broker.release();
    assert_has(
        &ns.until_final("free").await,
        json!({"phase": "Succeeded", "deleted": 90}),
    );
    ns.until_ready("pinot").await;
}
