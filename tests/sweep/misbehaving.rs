//! A broker that misbehaves costs only itself, and the message names the cause.

use serde_json::json;
use testkit::pinot::{Broker, Fault, LoadBalancer, On, Response};
use testkit::sweep::Swept;

use crate::{impatient, sweep, sweep_of};

/// Sweeps a broker whose every list meets `fault` beside a healthy one, and asserts that only the
/// healthy one lost anything. Returns how often the faulty one was listed.
async fn sweep_beside_a_healthy_broker(fault: Fault) -> (Swept, usize) {
    let (faulty, healthy) = (Broker::holding(100, 0), Broker::holding(10, 0));
    faulty.fail(On::List, fault);

    let spec = json!({"limits": {"listTimeout": "20s"}});
    let swept = sweep_of([&faulty, &healthy], spec).run().await;

    swept.ended("PartiallyFailed", "BrokersFailed");
    swept.says(&faulty.url()).has("/deleted", 10);
    assert_eq!((faulty.deletes().len(), healthy.expired()), (0, 0));
    assert!(swept.stdout.len() < 8192, "{swept}");
    (swept, faulty.lists().len())
}

#[tokio::test]
async fn a_list_that_hangs_or_trickles_times_out_and_is_not_repeated() {
    let [hung, trickling, healthy] = [(); 3].map(|()| Broker::holding(10, 0));
    hung.fail(On::List, Fault::Hang);
    trickling.fail(On::List, Fault::Trickle);

    let spec = json!({"limits": {"listTimeout": "3s"}});
    let swept = sweep_of([&hung, &trickling, &healthy], spec).run().await;

    swept.ended("PartiallyFailed", "BrokersFailed");
    swept.says("2 of 3").says("listTimeout").has("/deleted", 10);
    assert_eq!((hung.lists().len(), trickling.lists().len()), (1, 1));
}

#[tokio::test]
async fn a_list_that_is_cut_off_gets_three_attempts_and_deletes_nothing() {
    for fault in [Fault::CutShort, Fault::Truncate] {
        let (swept, lists) = sweep_beside_a_healthy_broker(fault).await;

        swept.says("cut");
        assert_eq!(lists, 3);
    }
}

#[tokio::test]
async fn a_list_that_gives_500_gets_three_attempts_and_the_brokers_words_are_quoted() {
    let fault = Fault::status(500, "/tmp/broker/responseStore/data does not exist");

    let (swept, lists) = sweep_beside_a_healthy_broker(fault).await;

    swept.says("500").says("data does not exist");
    assert_eq!(lists, 3);
}

#[tokio::test]
async fn a_list_that_fails_twice_and_then_works_is_counted_once() {
    let broker = Broker::holding(100, 5);
    broker.fail_times(1, On::List, Fault::CutShort);
    broker.fail_times(1, On::List, Fault::status(500, "an entry vanished"));

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.succeeded().has("/listed", 105).has("/deleted", 100);
}

#[tokio::test]
async fn what_is_not_pinots_list_fails_the_broker_at_once() {
    let others = [r#"{"status":"ok"}"#, "[1,2,3]", "OK"].map(|body| Fault::status(200, body));
    for fault in others.into_iter().chain([Fault::html(200)]) {
        let (swept, lists) = sweep_beside_a_healthy_broker(fault).await;

        swept.says("Pinot");
        assert_eq!(lists, 1);
    }
}

#[tokio::test]
async fn an_endless_entry_is_given_up_at_its_size_limit() {
    let (swept, lists) = sweep_beside_a_healthy_broker(Fault::EndlessEntry).await;

    swept.says("entry");
    assert_eq!(lists, 1);
}

#[tokio::test]
async fn only_the_start_of_an_endless_error_is_read() {
    let (swept, _) = sweep_beside_a_healthy_broker(Fault::EndlessBody(500)).await;

    swept.says("StackOverflowError");
}

#[tokio::test]
async fn a_quoted_reply_is_cleaned_of_control_characters() {
    let fault = Fault::status(500, "disk\u{1b}[2J\r\nfull\u{0}");

    let (swept, _) = sweep_beside_a_healthy_broker(fault).await;

    let message = swept.says("disk").status["message"].as_str().unwrap();
    assert!(!message.contains(char::is_control), "{message:?}");
}

#[tokio::test]
async fn an_unknown_status_is_a_failure() {
    let (swept, _) = sweep_beside_a_healthy_broker(Fault::status(418, "[]")).await;

    swept.says("418");
}

#[tokio::test]
async fn a_brokers_redirect_is_never_followed() {
    let elsewhere = Broker::holding(5, 0);
    let fault = Fault::redirect(format!("{}/responseStore", elsewhere.url()));

    let (swept, _) = sweep_beside_a_healthy_broker(fault).await;

    swept.says("redirect");
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn a_delete_that_hangs_or_never_ends_gets_three_attempts_and_the_others_go() {
    for fault in [Fault::Hang, Fault::EndlessBody(500)] {
        let broker = Broker::holding(10, 0);
        let stuck = broker.add(1, Response::expired());
        broker.fail(On::DeleteOf(stuck[0].clone()), fault);

        let spec = json!({"limits": {"requestTimeout": "2s"}});
        let swept = sweep_of([&broker], spec).run().await;

        swept.ended("PartiallyFailed", "DeletesFailed");
        swept.has("/deleted", 10).has("/failed", 1);
        assert_eq!(broker.deletes().len(), 13);
    }
}

#[tokio::test]
async fn a_broker_that_only_answers_429_is_given_up_without_being_pressed() {
    let broker = Broker::holding(1000, 0);
    broker.fail(On::Delete, Fault::status(429, "slow down"));

    let swept = sweep_of([&broker], impatient()).run().await;

    swept.has("/phase", "PartiallyFailed").says("429");
    assert!(broker.deletes().len() < 100);
}

#[tokio::test]
async fn a_repeated_id_is_counted_and_deleted_once() {
    let broker = Broker::holding(20, 5);
    broker.repeat_entries();

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.succeeded().has("/listed", 25).has("/deleted", 20);
    assert_eq!(broker.deletes().len(), 20);
}

#[tokio::test]
async fn an_id_that_is_listed_as_both_live_and_expired_is_kept() {
    let broker = Broker::start();
    let live = broker.add(1, Response::live());
    broker
        .add_verbatim(json!({"requestId": live[0], "submissionTimeMs": 1, "expirationTimeMs": 2}));

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.succeeded().has("/skipped", 1);
    assert_eq!(broker.ids(), live);
}

#[tokio::test]
async fn a_load_balancer_is_called_by_its_name() {
    let brokers = [Broker::holding(21, 0), Broker::start()];
    let balancer = LoadBalancer::before(&brokers);

    let swept = sweep(json!({"brokers": {"urls": [balancer.url()]}}))
        .run()
        .await;

    swept.has("/phase", "PartiallyFailed").says("load balancer");
}

#[tokio::test]
async fn a_load_balancer_is_noticed_when_the_second_list_is_another_brokers() {
    let brokers = [Broker::holding(20, 0), Broker::start()];
    let entry = json!({"requestId": "1", "brokerId": "another", "submissionTimeMs": 1, "expirationTimeMs": i64::MAX});
    brokers[1].add_verbatim(entry);
    let balancer = LoadBalancer::before(&brokers);

    let swept = sweep(json!({"brokers": {"urls": [balancer.url()]}}))
        .run()
        .await;

    swept.has("/phase", "PartiallyFailed").says("load balancer");
}
