//! A real broker's list, which is costly and breaks easily.

use std::time::Duration;

use serde_json::json;
use testkit::cluster::until;
use testkit::pinot::Response;
use testkit::real::{Options, RealBroker, Tap};

use crate::shared::{cluster, own_broker};
use crate::sweep_of;

const RACE: &str = "lost a race";

/// Clients close these cursors, one every so often, for as long as `work` takes.
async fn while_clients_close<T>(
    broker: &RealBroker,
    cursors: &[String],
    every: Duration,
    work: impl Future<Output = T>,
) -> T {
    let close = async {
        let (mut client, mut ticks) = (broker.client(), tokio::time::interval(every));
        for id in cursors {
            ticks.tick().await;
            client.delete(&format!("/responseStore/{id}")).await;
        }
    };
    tokio::select! {
        done = work => done,
        () = close => panic!("the clients ran out of cursors"),
    }
}

#[tokio::test]
async fn a_full_broker_whose_clients_close_two_cursors_a_second_is_cleaned_or_the_race_is_named() {
    let broker = &cluster().await.brokers[0];
    let expired = broker.add(1000, Response::expired());
    let cursors = broker.add(9000, Response::live());

    let sweep = sweep_of([broker.url()], json!({"limits": {"retryFor": "15s"}}));
    let twice_a_second = Duration::from_millis(500);
    let swept = while_clients_close(broker, &cursors, twice_a_second, sweep.run()).await;

    // Whether some list gets through is luck.
    let left = expired.iter().filter(|id| broker.has(id)).count();
    if swept.code == Some(0) {
        assert_eq!((swept.count("deleted"), left), (1000, 0));
    } else {
        swept.ended("Failed", "BrokersFailed").says(RACE);
        assert_eq!(left, 1000);
    }
}

#[tokio::test]
async fn a_list_that_lost_a_race_is_tried_until_the_clients_pause() {
    let broker = &cluster().await.brokers[0];
    broker.add(100, Response::expired());
    let cursors = broker.add(3000, Response::live());
    let tap = Tap::before(broker.address()).await;
    let often = Duration::from_millis(10);

    let brief = sweep_of([tap.url()], json!({"limits": {"retryFor": "2s"}}));
    let (first, rest) = cursors.split_at(1500);
    let gave_up = while_clients_close(broker, first, often, brief.run()).await;
    gave_up.ended("Failed", "BrokersFailed").says(RACE);

    let failed = || tap.lists().iter().filter(|&&status| status == 500).count();
    let (before, patient) = (failed(), sweep_of([tap.url()], json!({})).start());
    let four_more = until("four lists to fail", || failed() >= before + 4);
    while_clients_close(broker, rest, often, four_more).await;
    patient.finish().await.succeeded().has("/deleted", 100);
}

#[tokio::test]
async fn a_list_that_ran_the_broker_out_of_heap_is_not_asked_for_again() {
    let broker = own_broker(Options::default().heap(64)).await;
    broker.add(100, Response::expired().tables(&[&"x".repeat(1 << 20)]));
    let tap = Tap::before(broker.address()).await;

    let swept = sweep_of([tap.url()], json!({})).run().await;

    swept.ended("Failed", "BrokersFailed").says("heap");
    assert_eq!(tap.lists(), [500]);
}
