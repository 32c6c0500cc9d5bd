//! Rule 4 in a run, on a broker's own store and on a shared one.

use std::time::Duration;

use serde_json::json;
use testkit::pinot::{Broker, Fault, On, Response};

use crate::sweep_of;

/// A response of this table that takes 1Mi on disk, and is this many minutes old.
fn mebibyte(table: &str, minutes: u64) -> Response {
    let age = Duration::from_secs(60 * minutes);
    Response::live()
        .tables(&[table])
        .bytes((1 << 20) - 8192)
        .age(age)
}

#[tokio::test]
async fn the_table_that_fills_the_store_pays_and_the_run_says_so() {
    let broker = Broker::start();
    let mut kept = broker.add(10, mebibyte("dashboards", 30));
    kept.extend(broker.add(75, mebibyte("exports", 10)).split_off(25));

    let swept = sweep_of([&broker], json!({"guard": {"capacity": "100Mi"}}))
        .run()
        .await;

    swept.succeeded().has("/rules/pressure/responses", 25);
    swept
        .has("/evicted/0/name", "exports")
        .has("/evicted/0/responses", 25);
    swept
        .has("/brokers/0/diskBytes", 85 << 20)
        .has("/brokers/0/remainingDiskBytes", 60 << 20);
    assert_eq!(broker.ids(), kept);
    assert!(
        swept
            .stderr
            .contains(r#"rule="pressure" tables="exports" bytes=1040384"#),
        "{swept}"
    );
}

#[tokio::test]
async fn below_the_high_mark_and_with_no_guard_nothing_goes() {
    let broker = Broker::start();
    broker.add(79, mebibyte("exports", 10));

    for spec in [
        json!({"guard": {"capacity": "100Mi"}}),
        json!({"sharedStore": true}),
    ] {
        sweep_of([&broker], spec)
            .run()
            .await
            .succeeded()
            .has("/deleted", 0);
    }
}

#[tokio::test]
async fn tiny_responses_count_as_the_disk_counts_them() {
    let broker = Broker::start();
    broker.add(100, Response::live().bytes(70).age(Duration::ZERO));

    let budgeted = sweep_of([&broker], json!({"retention": {"maxSizePerBroker": "1Mi"}}))
        .run()
        .await;
    let guarded = sweep_of([&broker], json!({"guard": {"capacity": "1Mi"}}))
        .run()
        .await;

    budgeted
        .succeeded()
        .has("/deleted", 0)
        .has("/budget/reason", "MinAge");
    guarded.succeeded().has("/brokers/0/remainingResponses", 68);
}

#[tokio::test]
async fn a_failed_delete_never_makes_it_take_another() {
    let broker = Broker::start();
    let ids = broker.add(80, mebibyte("exports", 10));
    broker.fail(
        On::DeleteOf(ids[0].clone()),
        Fault::status(500, "disk error"),
    );

    let swept = sweep_of([&broker], json!({"guard": {"capacity": "100Mi"}}))
        .run()
        .await;

    swept.has("/deleted", 19).has("/failed", 1);
}

#[tokio::test]
async fn a_shared_store_is_judged_whole_however_few_brokers_go_at_once() {
    let busy = Broker::start();
    let idle = busy.sharing_its_store();
    busy.add(70, mebibyte("exports", 10));
    let spec = json!({"guard": {"capacity": "100Mi"}, "sharedStore": true, "limits": {"brokersAtOnce": 1}});
    sweep_of([&busy, &idle], spec.clone())
        .run()
        .await
        .succeeded()
        .has("/deleted", 0);

    idle.add(15, mebibyte("dashboards", 30));
    let swept = sweep_of([&busy, &idle], spec).run().await;

    swept.succeeded().has("/deleted", 25);
    assert_eq!((busy.live(), idle.live()), (45, 15));
}

#[tokio::test]
async fn on_a_shared_store_no_list_meets_our_own_deletes() {
    let first = Broker::start();
    let brokers = [first.sharing_its_store(), first.sharing_its_store(), first];
    for (broker, cost) in brokers.iter().zip([0, 300, 900]) {
        broker.add(200, Response::expired());
        broker.set_list_cost(Duration::from_micros(cost));
    }

    let swept = sweep_of(brokers.each_ref(), json!({"sharedStore": true}))
        .run()
        .await;

    swept.succeeded().has("/deleted", 600);
    assert_eq!(brokers.map(|broker| broker.lists().len()), [1; 3]);
}
