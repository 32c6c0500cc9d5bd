//! Nothing sick holds up anything healthy, or costs a listing that it need not.

use std::time::Duration;

use serde_json::json;
use testkit::pinot::{Broker, Controller, Fault, On, Response, Version};

use crate::{impatient, sweep_of, sweep_through};

#[tokio::test]
async fn dead_brokers_give_up_their_place_to_a_healthy_one() {
    let mut brokers = [(); 3].map(|()| Broker::holding(10, 0));
    brokers.sort_by_key(|broker| broker.url());
    let [dead, also_dead, healthy] = &brokers;
    dead.stop();
    also_dead.stop();

    let spec = json!({"limits": {"brokersAtOnce": 1, "retryFor": "1h"}});
    let sweeping = sweep_of(brokers.each_ref(), spec).start();
    healthy.until_clean().await;
    dead.restart();
    also_dead.restart();

    sweeping.finish().await.succeeded().has("/deleted", 30);
}

#[tokio::test]
async fn four_stuck_responses_cost_the_others_nothing_and_the_broker_no_listing() {
    let broker = Broker::holding(500, 0);
    for id in &broker.ids()[..4] {
        broker.fail(On::DeleteOf(id.clone()), Fault::html(504));
    }

    let swept = sweep_of([&broker], json!({"limits": {"retryFor": "1s"}}))
        .run()
        .await;

    swept.ended("PartiallyFailed", "DeletesFailed").says("504");
    swept.has("/deleted", 496).has("/failed", 4);
    assert_eq!(broker.lists().len(), 1);
}

#[tokio::test]
async fn a_reset_in_the_words_of_pinots_500_is_its_storages_and_gets_three_attempts() {
    let broker = Broker::holding(5, 0);
    let fault = Fault::status(500, "Unable to execute HTTP request: Connection reset");
    broker.fail(On::DeleteOf(broker.ids()[0].clone()), fault);

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.ended("PartiallyFailed", "DeletesFailed");
    assert_eq!((broker.lists().len(), broker.deletes().len()), (1, 7));
}

#[tokio::test]
async fn a_lost_connection_costs_a_listing_only_if_the_start_time_cannot_be_had() {
    for (hidden, lists) in [(None, 1), (Some(403), 2), (Some(200), 2)] {
        let broker = Broker::holding(20, 0);
        hidden.inspect(|&status| broker.fail(On::StartTime, Fault::html(status)));
        broker.fail_times(1, On::DeleteOf(broker.ids()[9].clone()), Fault::Close);

        let swept = sweep_of([&broker], json!({})).run().await;

        swept.succeeded().has("/listed", 20).has("/deleted", 20);
        assert_eq!(broker.lists().len(), lists, "{hidden:?}");
    }
}

#[tokio::test]
async fn a_restart_behind_a_proxy_is_told_by_the_start_time() {
    let broker = Broker::start();
    broker.set_version(Version::V1_4);
    broker.add(5, Response::expired());
    // No connection breaks: all that shows is a delete that is never answered.
    broker.fail_times(1, On::Delete, Fault::Hang);

    let spec = json!({"limits": {"concurrency": 1, "requestTimeout": "6s"}});
    let sweeping = sweep_of([&broker], spec).start();
    broker.until_asked(1, On::Delete).await;
    broker.wipe();
    let live = broker.add(5, Response::live());

    sweeping.finish().await.succeeded();
    assert_eq!(broker.ids(), live);
}

#[tokio::test]
async fn a_restart_is_noticed_also_while_a_deleted_response_is_looked_up() {
    for is_behind_a_proxy in [false, true] {
        let broker = Broker::start();
        broker.set_version(Version::V1_4);
        broker.add(5, Response::live().age(Duration::from_secs(600)));
        broker.fail_times(1, On::Response, Fault::Hang);

        // The broker is back before the rate limit lets the next delete go.
        let limits = json!({"concurrency": 1, "deletesPerSecond": 1});
        let spec = json!({"retention": {"maxAge": "5m"}, "limits": limits});
        let sweeping = sweep_of([&broker], spec).start();
        broker.until_asked(1, On::Response).await;
        broker.wipe();
        let young = broker.add(5, Response::live().age(Duration::ZERO));
        if !is_behind_a_proxy {
            broker.restart();
        }

        sweeping.finish().await.succeeded();
        assert_eq!(broker.ids(), young, "behind a proxy: {is_behind_a_proxy}");
    }
}

#[tokio::test]
async fn a_list_that_keeps_losing_races_names_the_race_and_the_field_for_a_shared_directory() {
    let broker = Broker::holding(1, 0);
    for id in 0..50 {
        let body = format!("/data/{id}/response.json (No such file or directory)");
        broker.fail_times(1, On::List, Fault::status(500, &body));
    }

    let swept = sweep_of([&broker], json!({"limits": {"retryFor": "3s"}}))
        .run()
        .await;

    swept
        .ended("Failed", "BrokersFailed")
        .says("lost a race")
        .says("sharedStore");
}

#[tokio::test]
async fn a_list_that_runs_the_broker_out_of_heap_is_not_repeated() {
    let broker = Broker::holding(11, 0);
    broker.set_heap(10);

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.ended("Failed", "BrokersFailed").says("heap");
    assert_eq!(broker.lists().len(), 1);
}

#[tokio::test]
async fn a_200_that_is_not_pinots_deletes_nothing_on_its_own_word() {
    for fault in [
        Fault::status(200, ""),
        Fault::status(204, ""),
        Fault::html(200),
    ] {
        let broker = Broker::holding(50, 0);
        broker.fail(On::Delete, fault);

        let swept = sweep_of([&broker], impatient()).run().await;

        swept
            .ended("PartiallyFailed", "DeletesFailed")
            .says("proxy");
        swept
            .has("/deleted", 0)
            .has("/bytesFreed", 0)
            .has("/failed", 50);
        swept.has("/brokers/0/remainingResponses", 50);
    }
}

#[tokio::test]
async fn a_run_whose_only_broker_leaves_midway_is_no_success() {
    let broker = Broker::holding(500, 0);
    let controller = Controller::of([&broker]);
    broker.hold_deletes_after(24);

    let sweeping = sweep_through([controller.url()], json!({"limits": {"retryFor": "2s"}})).start();
    broker.until_held(4).await;
    broker.stop();

    let swept = sweeping.finish().await;
    swept
        .ended("PartiallyFailed", "BrokersFailed")
        .has("/deleted", 24);
    swept.says("476 responses still selected");
}

#[tokio::test]
async fn a_broker_that_stays_over_budget_is_told_of_in_a_success() {
    let broker = Broker::start();
    broker.add(3, Response::live().age(Duration::ZERO).bytes(512 << 20));

    let spec = json!({"retention": {"maxSizePerBroker": "50Mi", "minAge": "1h"}});
    let swept = sweep_of([&broker], spec).run().await;

    swept
        .succeeded()
        .says("over budget with 1.5Gi")
        .says("minAge");
}

#[tokio::test]
async fn many_failed_deletes_give_a_few_warnings_and_a_count() {
    let broker = Broker::holding(2000, 0);
    broker.fail(On::Delete, Fault::html(404));

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.has("/failed", 2000);
    assert_eq!(swept.stderr.lines().count(), 6, "{}", swept.stderr);
    assert!(swept.stderr.contains("failed=2000"), "{}", swept.stderr);
}

#[tokio::test]
async fn a_server_that_closes_each_connection_without_warning_is_still_swept() {
    let broker = Broker::holding(200, 0);
    broker.fail(On::StartTime, Fault::html(403));
    let url = closing_after_each_reply(&broker).await;

    let swept = crate::sweep(json!({"brokers": {"urls": [url]}}))
        .run()
        .await;

    swept.succeeded().has("/deleted", 200);
    assert!(broker.lists().len() <= 4, "{}", broker.lists().len());
}

/// A proxy that takes one request on each connection.
async fn closing_after_each_reply(broker: &Broker) -> String {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::{TcpListener, TcpStream},
    };

    let (listener, address) = (
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
        broker.address(),
    );
    let url = format!("http://{}", listener.local_addr().unwrap());
    let serve = move |mut client: TcpStream| async move {
        let (mut request, mut reply) = (Vec::new(), String::new());
        while !request.ends_with(b"\r\n\r\n") {
            request.push(client.read_u8().await?);
        }
        request.splice(request.len() - 2.., *b"connection: close\r\n\r\n");
        let mut server = TcpStream::connect(address).await?;
        server.write_all(&request).await?;
        server.read_to_string(&mut reply).await?;
        client
            .write_all(reply.replace("connection: close\r\n", "").as_bytes())
            .await
    };
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client));
        }
    });
    url
}
