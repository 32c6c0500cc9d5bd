//! The plain job: what has expired goes, exactly once, and nothing else does.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::json;
use testkit::pinot::{Broker, Fault, On, Response, Version};

use crate::{impatient, sweep, sweep_of};

#[tokio::test]
async fn every_version_of_pinot_loses_what_has_expired_and_keeps_the_rest() {
    for version in Version::WITH_CURSORS {
        let broker = Broker::start();
        broker.set_version(version);
        broker.add(120, Response::expired().bytes(500));
        let live = broker.add(30, Response::live());

        let swept = sweep_of([&broker], json!({})).run().await;

        swept.succeeded().has("/listed", 150).has("/deleted", 120);
        swept.has("/bytesFreed", 120 * 12_288);
        assert_eq!(broker.ids(), live, "{version:?}");
        assert_eq!((broker.lists().len(), broker.deletes().len()), (1, 120));
    }
}

#[tokio::test]
async fn pinot_before_cursors_fails_at_once_and_says_which_version_is_needed() {
    let broker = Broker::start();
    broker.set_version(Version::V1_2);

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.ended("Failed", "BrokersFailed").says("1.3");
    assert_eq!(broker.lists().len(), 1);
}

#[tokio::test]
async fn an_empty_store_is_a_success() {
    let broker = Broker::start();

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.succeeded().has("/listed", 0).has("/brokerCount", 1);
}

#[tokio::test]
async fn racing_with_another_cleaner_is_a_success() {
    let broker = Broker::holding(100, 10);
    broker.race_with_cleaner();

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.succeeded().has("/listed", 110).has("/failed", 0);
    swept.has("/deleted", 50).has("/alreadyGone", 50);
    swept.has("/bytesFreed", broker.bytes_freed());
    assert_eq!((broker.expired(), broker.live()), (0, 10));
}

#[tokio::test]
async fn an_undeletable_response_gets_three_attempts_and_all_the_others_go() {
    let broker = Broker::holding(20, 0);
    let stuck = broker.add(1, Response::expired().undeletable());
    broker.add(20, Response::expired());

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.ended("PartiallyFailed", "DeletesFailed");
    swept.says("Permission denied");
    swept.has("/deleted", 40).has("/failed", 1);
    assert_eq!(broker.ids(), stuck);
    let attempts = broker.requests_that(|request| request.id() == Some(&stuck[0]));
    assert_eq!(attempts.len(), 3);
}

#[tokio::test]
async fn undeletable_responses_never_use_up_the_retry_budget() {
    let broker = Broker::start();
    broker.add(40, Response::expired().undeletable());
    broker.add(5, Response::expired().age(Duration::from_secs(4000)));
    broker.set_workers(4, Duration::from_millis(50));

    let spec = json!({"limits": {"retryFor": "500ms"}});
    let swept = sweep_of([&broker], spec).run().await;

    swept.ended("PartiallyFailed", "DeletesFailed");
    swept.has("/deleted", 5).has("/failed", 40);
}

#[tokio::test]
async fn a_404_from_a_proxy_does_not_mean_that_the_response_is_gone() {
    let broker = Broker::holding(3, 0);
    broker.fail(On::Delete, Fault::html(404));

    let swept = sweep_of([&broker], impatient()).run().await;

    swept.has("/phase", "PartiallyFailed").says("404");
    swept.has("/deleted", 0).has("/alreadyGone", 0);
}

#[tokio::test]
async fn entries_with_a_senseless_id_or_time_are_skipped() {
    let broker = Broker::start();
    // Here an empty id would be the batch delete.
    broker.set_version(Version::V1_6);
    let entry = |id, time| json!({"requestId": id, "submissionTimeMs": time, "expirationTimeMs": time, "bytesWritten": 1});
    for id in ["", "..", "../query/sql", "1?x=1", "1 2", "é"] {
        broker.add_verbatim(entry(id, 1000));
    }
    broker.add_verbatim(entry("7", 0));
    broker.add_verbatim(entry("8", -1));
    broker.add_verbatim(json!({"requestId": "9"}));
    broker.add_verbatim(entry("plain_id-10", 1000));

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.succeeded().has("/skipped", 9).has("/deleted", 1);
    let paths: Vec<_> = broker.deletes().into_iter().map(|d| d.path).collect();
    assert_eq!(paths, ["/responseStore/plain_id-10"]);
}

#[tokio::test]
async fn an_entry_with_a_huge_trace_is_read_like_any_other() {
    let broker = Broker::holding(2, 0);
    let decoy =
        json!({"requestId": "2", "expirationTimeMs": 9e15, "text": "\"}]\\".repeat(500_000)});
    broker.add_verbatim(json!({
        "requestId": "1", "submissionTimeMs": 1000, "expirationTimeMs": 2000, "bytesWritten": 1,
        "traceInfo": {"stages": [decoy]},
    }));

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.succeeded().has("/listed", 3).has("/deleted", 3);
}

#[tokio::test]
async fn deletes_are_bounded_per_broker_and_share_kept_alive_connections() {
    let broker = Broker::holding(200, 0);
    broker.hold_deletes_after(0);

    let sweeping = sweep_of([&broker], json!({"limits": {"concurrency": 3}})).start();
    broker.until_held(3).await;
    broker.release();

    sweeping.finish().await.succeeded();
    assert_eq!(broker.peak_in_flight(), 3);
    let connections: HashSet<_> = broker.deletes().iter().map(|d| d.connection).collect();
    assert_eq!(connections.len(), 3);
}

#[tokio::test]
async fn connections_that_pinot_ends_in_good_order_cost_no_second_listing() {
    let broker = Broker::holding(600, 0);
    broker.fail_times(1, On::Delete, Fault::status(500, "disk error"));

    let spec = json!({"limits": {"concurrency": 1}});
    let swept = sweep_of([&broker], spec).run().await;

    swept.succeeded().has("/deleted", 600);
    // One ends with the 500, and two more with their 257th request.
    assert_eq!((broker.connections(), broker.lists().len()), (4, 1));
}

#[tokio::test]
async fn brokers_are_swept_side_by_side() {
    let brokers = [(); 3].map(|()| Broker::holding(10, 0));
    brokers.iter().for_each(|b| b.hold_deletes_after(0));

    let sweeping = sweep_of(brokers.each_ref(), json!({})).start();
    for broker in &brokers {
        broker.until_held(1).await;
    }
    brokers.iter().for_each(Broker::release);

    sweeping.finish().await.succeeded().has("/deleted", 30);
}

#[tokio::test]
async fn brokers_that_share_storage_can_be_swept_one_at_a_time() {
    let brokers = [(); 3].map(|()| Broker::holding(50, 0));

    let spec = json!({"limits": {"brokersAtOnce": 1}});
    sweep_of(brokers.each_ref(), spec).run().await.succeeded();

    let mut turns = brokers.map(|broker| broker.requests());
    turns.sort_by_key(|requests| requests[0].at);
    assert!(turns.windows(2).all(|pair| pair[0][51].at < pair[1][0].at));
}

#[tokio::test]
async fn deletes_keep_to_the_rate_limit() {
    let broker = Broker::holding(41, 0);

    let spec = json!({"limits": {"deletesPerSecond": 20}});
    sweep_of([&broker], spec).run().await.succeeded();

    // A slow machine only makes deletes later, so this bound holds under any load.
    let listed = broker.lists()[0].at;
    for (earlier, delete) in broker.deletes().iter().enumerate() {
        let due = Duration::from_millis(50) * earlier.saturating_sub(1) as u32;
        assert!(delete.at - listed >= due, "delete {earlier} came early");
    }
    assert_eq!(broker.deleted(), 41);
}

#[tokio::test]
async fn a_url_may_have_a_path_prefix_and_a_trailing_slash() {
    let broker = Broker::holding(5, 0);
    broker.serve_under("/pinot/broker-0");

    let spec = json!({"brokers": {"urls": [format!("{}/", broker.url())]}});

    sweep(spec).run().await.succeeded().has("/deleted", 5);
}

#[tokio::test]
async fn a_broker_that_is_named_twice_is_swept_once() {
    let broker = Broker::holding(5, 0);

    let spec = json!({"brokers": {"urls": [broker.url(), format!("{}/", broker.url())]}});

    sweep(spec).run().await.succeeded().has("/listed", 5);
    assert_eq!(broker.deletes().len(), 5);
}

#[tokio::test]
async fn every_request_says_who_sent_it() {
    let broker = Broker::holding(1, 0);

    sweep_of([&broker], json!({})).run().await.succeeded();

    let agent = format!(
        "response-store-operator/{} (sweep)",
        env!("CARGO_PKG_VERSION")
    );
    let agents: Vec<_> = broker
        .requests()
        .into_iter()
        .map(|r| r.user_agent)
        .collect();
    assert_eq!(agents, [agent.as_str(); 4]);
}
