//! When a policy runs.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, Signal, assert_has, condition, short_lease, time, until};
use testkit::pinot::{Fault, On, Response};

/// Comes once in four years, so never during a test.
const LEAP_DAY: &str = "0 3 29 2 *";

/// Makes a policy's status that of one that has not run for ten years.
async fn age(ns: &Namespace, policy: &str) {
    let then = SystemTime::now() - Duration::from_secs(10 * 365 * 86_400);
    let then = humantime::format_rfc3339_seconds(then).to_string();
    let status = json!({
        "lastRun": {"time": then},
        "nextRunTime": then,
        "scheduling": {"regularRunTime": then},
    });
    let part = format!("{policy}/status");
    ns.patch(Kind::POLICY, &part, json!({"status": status}))
        .await;
}

async fn until_next_run_is_ahead(ns: &Namespace, policy: &str) -> Value {
    let ahead = |policy: &Value| {
        let next = &policy["status"]["nextRunTime"];
        policy["status"]["activeRun"].is_null() && !next.is_null() && time(next) > SystemTime::now()
    };
    ns.until_it(Kind::POLICY, policy, "a next run", ahead).await
}

#[tokio::test]
async fn an_interval_keeps_a_filling_broker_clean() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 3).await;
    ns.install(json!({})).await;
    ns.policy("pinot", json!({"interval": "1s"})).await;

    for total in [10, 20, 30] {
        broker.add(10, Response::expired());
        ns.until_status("pinot", json!({"totals": {"deleted": total}}))
            .await;
    }

    assert_eq!((broker.expired(), broker.live()), (0, 3));
}

#[tokio::test]
async fn the_first_run_under_a_schedule_is_dry() {
    let ns = Namespace::new().await;
    let broker = ns.broker(10, 0).await;
    ns.install(json!({})).await;

    ns.policy(
        "pinot",
        json!({"schedule": LEAP_DAY, "timeZone": "Asia/Tokyo"}),
    )
    .await;
    let policy = ns.until_ready("pinot").await;

    let dry = json!({"lastRun": {"dryRun": true, "wouldDelete": 10}, "lastSuccessTime": null});
    assert_has(&policy["status"], dry);
    let next = policy["status"]["nextRunTime"].to_string();
    assert!(next.contains("-02-28T18:00:00Z"), "{next}");
    assert_eq!(broker.deletes().len(), 0);
}

#[tokio::test]
async fn a_schedule_that_cannot_work_says_why_and_runs_nothing() {
    let ns = Namespace::new().await;
    let broker = ns.broker(10, 0).await;
    ns.install(json!({})).await;

    for (spec, field) in [
        (json!({"schedule": "61 * * * *"}), "schedule"),
        (json!({"schedule": "0 0 30 2 *"}), "schedule"),
        (
            json!({"schedule": "@daily", "timeZone": "Mars/Olympus"}),
            "timeZone",
        ),
    ] {
        ns.policy("pinot", spec).await;
        let (reason, message) = ns.until_failing("pinot").await;
        assert_eq!(reason, "InvalidSpec");
        assert!(message.contains(field), "{message}");
    }

    assert_eq!(broker.requests().len(), 0);
}

#[tokio::test]
async fn long_downtime_is_caught_up_with_one_real_run() {
    for spec in [json!({"interval": "1h"}), json!({"schedule": LEAP_DAY})] {
        let ns = Namespace::new().await;
        let broker = ns.broker(0, 0).await;
        let release = ns.install(short_lease(1)).await;
        ns.policy("pinot", spec).await;
        ns.until_ready("pinot").await;
        let replica = release.leader().await;

        replica.lose_node();
        age(&ns, "pinot").await;
        broker.add(10, Response::expired());
        replica.regain_node();

        broker.until_clean().await;
        until_next_run_is_ahead(&ns, "pinot").await;
        release.until_renewed(4).await;
        assert_eq!(broker.lists().len(), 2);
    }
}

#[tokio::test]
async fn a_long_suspend_is_followed_by_one_run_and_then_the_schedule() {
    for spec in [json!({"interval": "1h"}), json!({"schedule": LEAP_DAY})] {
        let ns = Namespace::new().await;
        let broker = ns.broker(0, 0).await;
        let release = ns.install(short_lease(1)).await;
        ns.policy("pinot", spec).await;
        ns.until_ready("pinot").await;
        ns.edit_policy("pinot", json!({"suspend": true})).await;
        let suspended = ns.until_ready("pinot").await;
        assert_eq!(condition(&suspended, "Ready")["reason"], "Suspended");
        age(&ns, "pinot").await;

        ns.edit_policy("pinot", json!({"suspend": false})).await;

        ns.until_ready("pinot").await;
        until_next_run_is_ahead(&ns, "pinot").await;
        release.until_renewed(4).await;
        assert_eq!(broker.lists().len(), 2);
    }
}

#[tokio::test]
async fn a_failover_does_not_make_a_policy_due() {
    let ns = Namespace::new().await;
    let broker = ns.broker(1, 0).await;
    let release = ns.install(short_lease(2)).await;
    ns.policy("pinot", json!({})).await;
    let before = ns.until_ready("pinot").await;
    let leader = release.leader().await;

    leader.keep_down();
    leader.signal(Signal::TERM);
    release.successor(&leader).await;
    release.until_renewed(6).await;

    assert_eq!(broker.lists().len(), 1);
    assert_eq!(ns.get(Kind::POLICY, "pinot").await, before);
}

#[tokio::test]
async fn a_failed_run_is_retried_after_a_pause_long_before_the_next_regular_one() {
    let ns = Namespace::new().await;
    let broker = ns.broker(5, 0).await;
    broker.fail_times(1, On::List, Fault::status(403, "not yet"));
    ns.install(json!({})).await;

    ns.policy("pinot", json!({"interval": "1d"})).await;
    ns.until_status("pinot", json!({"consecutiveFailures": 1}))
        .await;
    let policy = ns.until_ready("pinot").await;

    assert_eq!(
        policy["status"]["consecutiveFailures"]
            .as_u64()
            .unwrap_or(0),
        0
    );
    let lists = broker.lists();
    assert!(lists[1].at - lists[0].at >= Duration::from_secs(9));
}

#[tokio::test]
async fn a_run_that_keeps_killing_the_operator_is_repeated_at_once_and_then_after_a_pause() {
    let ns = Namespace::new().await;
    let broker = ns.broker(5, 0).await;
    broker.hold_lists();
    let replica = ns.install(json!({})).await.leader().await;
    let journal = ns.journal(Kind::POLICY).await;
    ns.policy("pinot", json!({"interval": "1d"})).await;

    for runs in [1, 2] {
        until("the next run", || broker.lists().len() == runs).await;
        replica.kill();
    }
    broker.release();
    ns.until_ready("pinot").await;

    for (interruptions, ready, paused) in [(1, "Unknown", false), (2, "False", true)] {
        let status = json!({"status": {"scheduling": {"interruptions": interruptions}}});
        let policy = journal.first(status).await.object;
        assert_eq!(condition(&policy, "Ready")["status"], ready);
        let ended = time(&policy["status"]["lastRun"]["time"]);
        let due = time(&policy["status"]["nextRunTime"]);
        assert_eq!(due >= ended + Duration::from_secs(9), paused, "{policy}");
        assert!(broker.lists()[interruptions].time >= due);
    }
}

#[tokio::test]
async fn under_a_schedule_only_the_broker_that_failed_is_retried() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 5, 0).await;
    ns.install(json!({})).await;
    ns.policy("pinot", json!({"schedule": LEAP_DAY})).await;
    ns.until_ready("pinot").await;
    brokers[1].fail_times(1, On::List, Fault::status(403, "not yet"));

    age(&ns, "pinot").await;
    ns.until_failing("pinot").await;
    brokers[0].add(3, Response::expired());

    ns.until_ready("pinot").await;
    assert_eq!((brokers[0].expired(), brokers[1].expired()), (3, 0));
}

#[tokio::test]
async fn a_dead_broker_does_not_hold_back_the_runs_that_clean_its_neighbour() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 5, 0).await;
    brokers[0].stop();
    ns.install(json!({})).await;

    ns.policy(
        "pinot",
        json!({"interval": "1s", "limits": {"retryFor": "1h"}}),
    )
    .await;

    for _ in 0..3 {
        brokers[1].add(5, Response::expired());
        brokers[1].until_clean().await;
    }
    assert_eq!(ns.until_failing("pinot").await.0, "BrokersFailed");
}
