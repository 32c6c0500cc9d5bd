//! The main job.

use std::collections::BTreeSet;

use serde_json::json;
use testkit::cluster::{Kind, Namespace, assert_has, text};
use testkit::pinot::{Broker, Fault, On, Outcome, Response};

#[tokio::test]
async fn the_smallest_policy_deletes_what_has_expired_and_nothing_else() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(3, 200, 7).await;
    ns.install(json!({"replicaCount": 2})).await;

    ns.policy("pinot", json!({})).await;
    ns.kubectl(&["wait", "rsp/pinot", "--for=condition=Ready", "--timeout=2m"])
        .await;

    for broker in &brokers {
        assert_eq!((broker.expired(), broker.live()), (0, 7));
    }
    let freed: u64 = brokers.iter().map(|broker| broker.bytes_freed()).sum();
    let totals = json!({"deleted": 600, "bytesFreed": freed});
    assert_has(&ns.last_run("pinot").await, totals.clone());
    ns.until_status("pinot", json!({"brokers": 3, "totals": totals}))
        .await;
}

#[tokio::test]
async fn of_three_replicas_one_sends_all_deletes_and_none_twice() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 150, 3).await;
    let release = ns.install(json!({"replicaCount": 3})).await;
    let policies = ["a", "b", "c", "d", "e"];

    futures::future::join_all(policies.map(|name| ns.policy(name, json!({})))).await;
    for name in policies {
        ns.until_ready(name).await;
    }

    let leader = release.leader().await;
    for broker in &brokers {
        let deletes = broker.deletes();
        let ids: BTreeSet<_> = deletes.iter().map(|delete| delete.id()).collect();
        assert_eq!((deletes.len(), ids.len(), broker.expired()), (150, 150, 0));
        assert!(deletes.iter().all(|d| leader.is(d.sender().unwrap().0)));
    }
}

#[tokio::test]
async fn policies_that_share_a_broker_take_turns_on_it() {
    let ns = Namespace::new().await;
    let (shared, other) = (ns.broker(40, 0).await, Broker::holding(40, 0));
    ns.install(json!({})).await;
    ns.stalled_run(&shared, json!({})).await;

    let both = json!({"urls": [shared.url(), other.url()]});
    ns.policy("second", json!({"brokers": both})).await;
    other.until_clean().await;
    assert_eq!((shared.lists().len(), shared.deletes().len()), (1, 14));

    shared.release();
    ns.until_ready("second").await;
    assert_eq!((shared.deletes().len(), shared.expired()), (40, 0));
}

#[tokio::test]
async fn a_run_is_on_record_before_its_first_delete() {
    let ns = Namespace::new().await;
    let broker = ns.broker(5, 0).await;
    let release = ns.install(json!({})).await;
    let rules = release.forbid("cleanupruns/status").await;

    ns.policy("pinot", json!({})).await;
    ns.until_forbidden("cleanupruns/status").await;
    release.until_renewed(1).await;
    assert_eq!(broker.deletes().len(), 0);

    release.permit(rules).await;
    ns.until_status("pinot", json!({"totals": {"deleted": 5}}))
        .await;
}

#[tokio::test]
async fn a_race_with_another_cleaner_is_a_success() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 5).await;
    broker.race_with_cleaner();
    ns.install(json!({})).await;

    ns.policy("pinot", json!({})).await;
    ns.until_ready("pinot").await;

    let met = |outcome| broker.deletes().iter().any(|d| d.outcome == outcome);
    assert!(met(Outcome::NotFound) && met(Outcome::Raced));
    assert_eq!((broker.expired(), broker.live()), (0, 5));
    let (deleted, gone) = (broker.deleted(), 100 - broker.deleted());
    let wanted = json!({"phase": "Succeeded", "deleted": deleted, "alreadyGone": gone});
    assert_has(&ns.last_run("pinot").await, wanted);
}

#[tokio::test]
async fn an_undeletable_response_is_reported_in_the_brokers_words_and_the_others_go() {
    let ns = Namespace::new().await;
    let broker = ns.broker(20, 0).await;
    let stuck = broker.add(1, Response::expired().undeletable());
    broker.add(20, Response::expired());
    ns.install(json!({})).await;

    ns.policy("pinot", json!({})).await;
    let (reason, message) = ns.until_failing("pinot").await;

    assert_eq!((reason.as_str(), broker.ids()), ("DeletesFailed", stuck));
    assert!(message.contains("Permission denied"), "{message}");
    let status = json!({"phase": "PartiallyFailed", "deleted": 40, "failed": 1});
    ns.until_any(Kind::RUN, json!({"status": status})).await;
}

#[tokio::test]
async fn a_dead_broker_and_a_failing_one_do_not_stop_the_third() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(3, 30, 0).await;
    brokers[0].stop();
    brokers[1].fail(On::List, Fault::status(500, "disk on fire"));
    ns.install(json!({})).await;

    ns.policy("pinot", json!({"limits": {"retryFor": "2s"}}))
        .await;
    ns.until_failing("pinot").await;

    let run = ns.last_run("pinot").await;
    let wanted = json!({"phase": "PartiallyFailed", "reason": "BrokersFailed"});
    assert_has(&run, wanted);
    assert!(text(&run["message"]).starts_with("2 of 3 brokers"), "{run}");
    assert_eq!(brokers[2].expired(), 0);
}
