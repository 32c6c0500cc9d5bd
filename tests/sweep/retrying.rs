//! One retry window, whether a failure meets the connection, the list or a delete.

use std::time::Duration;

use serde_json::json;
use testkit::pinot::{Broker, Controller, Fault, On, Response, Version};

use crate::{impatient, sweep, sweep_of, sweep_through, unresolvable};

fn passing_faults() -> [Fault; 5] {
    [
        Fault::Close,
        Fault::status(429, ""),
        Fault::html(502),
        Fault::status(
            503,
            "upstream connect error or disconnect/reset before headers",
        ),
        Fault::html(504),
    ]
}

#[tokio::test]
async fn a_passing_fault_is_retried_alike_when_finding_listing_and_deleting() {
    for fault in passing_faults() {
        let broker = Broker::holding(10, 2);
        let controller = Controller::of([&broker]);
        controller.fail_times(1, On::List, fault.clone());
        broker.fail_times(1, On::List, fault.clone());
        broker.fail_times(1, On::Delete, fault);

        let swept = sweep_through([controller.url()], json!({})).run().await;

        swept.succeeded().has("/listed", 12).has("/deleted", 10);
        assert_eq!((broker.expired(), broker.live()), (0, 2));
    }
}

#[tokio::test]
async fn a_connection_that_is_closed_at_once_is_retried() {
    let broker = Broker::holding(10, 0);
    broker.drop_connections(2);

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.succeeded().has("/deleted", 10);
}

#[tokio::test]
async fn a_broker_that_refuses_connections_at_first_is_awaited() {
    let (late, witness) = (Broker::holding(10, 0), Broker::holding(10, 0));
    late.stop();

    let sweeping = sweep_of([&late, &witness], json!({})).start();
    witness.until_clean().await;
    late.restart();

    sweeping.finish().await.succeeded().has("/deleted", 20);
}

#[tokio::test]
async fn a_dead_broker_is_given_up_and_costs_the_others_nothing() {
    let (dead, healthy) = (Broker::start(), Broker::holding(10, 0));
    dead.stop();

    let swept = sweep_of([&healthy, &dead], impatient()).run().await;

    swept.ended("PartiallyFailed", "BrokersFailed");
    swept.says("1 of 2").says(&dead.url()).says("refused");
    swept.has("/brokers/0/name", dead.url()).has("/deleted", 10);
}

#[tokio::test]
async fn a_name_that_does_not_resolve_is_retried_and_then_named_as_the_cause() {
    let mut spec = impatient();
    spec["brokers"] = json!({"urls": [unresolvable()]});
    let started = std::time::Instant::now();

    let swept = sweep(spec).run().await;

    swept.ended("Failed", "BrokersFailed").says("resolve");
    assert!(started.elapsed() >= Duration::from_secs(1), "{swept}");
}

#[tokio::test]
async fn retry_after_is_honoured_for_lists_and_deletes() {
    let broker = Broker::holding(1, 0);
    broker.fail_times(1, On::List, Fault::throttle(2));
    broker.fail_times(1, On::Delete, Fault::throttle(2));

    sweep_of([&broker], json!({})).run().await.succeeded();

    for requests in [broker.lists(), broker.deletes()] {
        assert!(requests[1].at - requests[0].at >= Duration::from_secs(2));
    }
}

#[tokio::test]
async fn a_retry_after_beyond_the_budget_is_not_waited_for() {
    let broker = Broker::holding(1, 0);
    broker.fail(On::Any, Fault::throttle(86_400));

    let swept = sweep_of([&broker], impatient()).run().await;

    swept.ended("Failed", "BrokersFailed").says("429");
}

#[tokio::test]
async fn the_budget_is_not_renewed_by_a_list() {
    let broker = Broker::holding(5, 0);
    // With no start time to rule out a restart, each broken connection causes another list.
    broker.fail(On::StartTime, Fault::status(403, ""));
    broker.fail(On::Delete, Fault::Close);

    let swept = sweep_of([&broker], impatient()).run().await;

    swept
        .has("/phase", "PartiallyFailed")
        .has("/listed", 5)
        .has("/deleted", 0);
    assert!(broker.lists().len() > 1);
}

#[tokio::test]
async fn a_delete_whose_reply_is_lost_counts_its_response_once() {
    let broker = Broker::holding(10, 0);
    broker.fail_times(1, On::Delete, Fault::LoseReply);

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.succeeded().has("/listed", 10).has("/failed", 0);
    assert_eq!(swept.count("deleted") + swept.count("alreadyGone"), 10);
    assert_eq!(broker.expired(), 0);
}

#[tokio::test]
async fn a_broker_that_moves_is_looked_up_and_listed_again() {
    let broker = Broker::holding(50, 5);
    let controller = Controller::of([&broker]);
    broker.hold_deletes_after(10);

    let sweeping = sweep_through([controller.url()], json!({})).start();
    broker.until_held(4).await;
    broker.restart_elsewhere();
    broker.release();

    let swept = sweeping.finish().await;
    swept.succeeded().has("/listed", 55).has("/deleted", 50);
    let there = broker.requests_that(|request| request.host == broker.address().to_string());
    assert!(
        there[0].is_start_time()
            && there
                .iter()
                .find(|it| !it.is_about_time())
                .unwrap()
                .is_list()
    );
}

#[tokio::test]
async fn a_restarted_broker_that_reuses_ids_for_live_responses_keeps_them() {
    let broker = Broker::start();
    broker.set_version(Version::V1_4);
    let expired = broker.add(50, Response::expired());
    broker.hold_deletes_after(10);

    let sweeping = sweep_of([&broker], json!({})).start();
    broker.until_held(4).await;
    broker.stop();
    broker.wipe();
    let live = broker.add(50, Response::live());
    broker.release();
    broker.restart();

    sweeping.finish().await.succeeded().has("/deleted", 10);
    assert_eq!((&live, broker.ids()), (&expired, live.clone()));
}

#[tokio::test]
async fn a_restart_between_two_deletes_is_noticed_too() {
    let broker = Broker::start();
    broker.set_version(Version::V1_3);
    broker.add(3, Response::expired());

    // The sweep is pausing for its rate limit, so no request of its own meets the restart.
    let sweeping = sweep_of([&broker], json!({"limits": {"deletesPerSecond": 1}})).start();
    broker.until_asked(1, On::Delete).await;
    broker.stop();
    broker.wipe();
    let live = broker.add(3, Response::live());
    broker.restart();

    sweeping.finish().await.succeeded();
    assert_eq!(broker.ids(), live);
}

#[tokio::test]
async fn a_broker_that_leaves_for_good_is_a_note_and_one_that_joins_is_swept() {
    let (leaving, joining) = (Broker::holding(20, 0), Broker::holding(7, 0));
    let controller = Controller::of([&leaving]);
    leaving.hold_deletes_after(5);

    let spec = json!({"limits": {"retryFor": "2s"}});
    let sweeping = sweep_through([controller.url()], spec).start();
    leaving.until_held(4).await;
    controller.tag("DefaultTenant", &joining);
    leaving.stop();

    let swept = sweeping.finish().await;
    swept.succeeded().has("/deleted", 12);
    assert!(
        swept.status["notes"]
            .to_string()
            .contains(&leaving.instance_name())
    );
}

#[tokio::test]
async fn the_run_timeout_ends_a_sweep_and_keeps_its_counts() {
    let broker = Broker::holding(20, 0);
    broker.hold_deletes_after(5);

    let spec = json!({"limits": {"runTimeout": "3s"}});
    let swept = sweep_of([&broker], spec).run().await;

    swept.ended("Failed", "Timeout").has("/deleted", 5);
}
