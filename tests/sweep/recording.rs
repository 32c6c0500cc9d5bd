//! Which deleted responses a run's status names.

use std::time::Duration;

use serde_json::json;
use testkit::pinot::{Broker, Fault, On, Response};

use crate::sweep_of;

fn old() -> Response {
    Response::live().age(Duration::from_secs(600))
}

#[tokio::test]
async fn sweep_says_that_it_leaves_no_record_unless_nobody_can_miss_what_it_deleted() {
    let broker = Broker::holding(3, 0);
    let sweep = || sweep_of([&broker], json!({"retention": {"maxAge": "5m"}}));
    let expired = sweep().run().await;
    broker.add(1, old());
    let dry = sweep().args(["--dry-run"]).run().await;
    let aged = sweep().run().await;

    for swept in [&expired, &dry] {
        assert!(swept.succeeded().status["deletions"].is_null(), "{swept}");
        assert!(!swept.stderr.contains("no record"), "{swept}");
    }
    assert!(aged.succeeded().stderr.contains("leaves no record"));
}

#[tokio::test]
async fn a_response_that_is_still_stored_is_not_named_whatever_the_broker_said() {
    let broker = Broker::start();
    let ids = broker.add(4, old());
    let [gone, lied_about, doubted, refused] = [0, 1, 2, 3].map(|place| ids[place].clone());
    let lie = format!("Query Results for {lied_about} deleted.");
    broker.fail(On::DeleteOf(lied_about), Fault::status(200, &lie));
    broker.fail(On::DeleteOf(doubted), Fault::status(200, "OK"));
    broker.fail(On::DeleteOf(refused), Fault::status(500, "broken"));

    let spec = json!({"retention": {"maxAge": "5m"}});
    let swept = sweep_of([&broker], spec).run().await;

    let named = swept.status["deletions"]["responses"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(named.iter().map(|it| &it["id"])),
        [&json!(gone)]
    );
}
