//! Inputs that must never cost a live cursor, or give a false size.

use std::time::Duration;

use serde_json::json;
use testkit::pinot::{Broker, Fault, On, Response};

use crate::sweep_of;

#[tokio::test]
async fn ages_go_by_the_brokers_clock_and_a_run_notes_the_difference() {
    let broker = Broker::start();
    broker.set_clock_behind(Duration::from_secs(7200));
    broker.add(10, Response::live().age(Duration::ZERO));
    broker.add(2, Response::expired());

    let swept = sweep_of([&broker], json!({"retention": {"maxAge": "5m"}}))
        .run()
        .await;

    swept.succeeded().has("/deleted", 2).says("behind this one");
    assert_eq!(broker.live(), 10);
}

#[tokio::test]
async fn a_clock_that_is_ahead_is_believed_only_if_it_says_so_every_time() {
    let broker = Broker::holding(0, 10);
    // As from a load balancer that hands this request to a broker that has run for a day.
    broker.fail_times(1, On::Uptime, Fault::status(200, "86400"));

    sweep_of([&broker], json!({}))
        .run()
        .await
        .succeeded()
        .has("/deleted", 0);

    let ahead = Broker::start();
    ahead.set_clock_ahead(Duration::from_secs(7200));
    ahead.add(2, Response::expired());
    sweep_of([&ahead], json!({}))
        .run()
        .await
        .has("/deleted", 2)
        .says("ahead of this one");
}

#[tokio::test]
async fn a_table_has_one_rule_however_it_is_spelt() {
    let broker = Broker::start();
    for table in ["MONTHLYREPORT", "default.monthlyreport_OFFLINE", "other"] {
        broker.add(1, Response::live().tables(&[table]));
    }
    let tables = json!([{"name": "monthlyReport", "maxAge": "50m"}]);
    let guard = json!({"capacity": "1Gi", "tables": [{"name": "finance", "weight": 9}]});
    let spec = json!({"retention": {"maxAge": "5m", "tables": tables}, "guard": guard});

    let swept = sweep_of([&broker], spec).run().await;

    swept
        .succeeded()
        .has("/deleted", 1)
        .has("/largestTables/0/responses", 2);
    swept.has(
        "/notes",
        json!(["no response matched the weight for finance"]),
    );
}

#[tokio::test]
async fn a_budget_and_what_was_freed_count_the_size_on_disk() {
    let broker = Broker::start();
    broker.add(1000, Response::live().bytes(75));
    let before = broker.disk_bytes();

    let swept = sweep_of([&broker], json!({"retention": {"maxSizePerBroker": "6Mi"}}))
        .run()
        .await;

    assert_eq!(broker.disk_bytes(), 6 << 20);
    swept.succeeded().has("/bytesFreed", before - (6 << 20));
    swept.has("/brokers/0/remainingBytes", 512 * 75);
}
