//! Age limits, budgets and dry runs.

use std::time::Duration;

use serde_json::json;
use testkit::pinot::{Broker, Fault, On, Response};

use crate::{impatient, sweep_of};

const MI: u64 = 1 << 20;

fn aged(minutes: u64) -> Response {
    Response::live().age(Duration::from_secs(60 * minutes))
}

#[tokio::test]
async fn max_age_takes_live_responses_and_logs_each() {
    let broker = Broker::start();
    let old = broker.add(3, aged(40));
    let young = broker.add(4, aged(20));

    let spec = json!({"retention": {"maxAge": "30m"}});
    let swept = sweep_of([&broker], spec).run().await;

    swept.succeeded().has("/rules/tooOld/responses", 3);
    assert_eq!(broker.ids(), young);
    assert!(old.iter().all(|id| swept.stderr.contains(id)), "{swept}");
}

#[tokio::test]
async fn a_table_rule_replaces_max_age_and_a_query_on_several_tables_gets_the_least() {
    let broker = Broker::start();
    broker.add(1, aged(10).tables(&["clicks"]));
    broker.add(1, aged(10).tables(&["clicks_REALTIME"]));
    broker.add(1, aged(10).tables(&["audit", "clicks_OFFLINE"]));
    broker.add(1, aged(40).tables(&["audit", "other"]));
    broker.add(1, aged(40).tables(&[]));
    let mut kept = broker.add(1, aged(40).tables(&["audit"]));
    kept.extend(broker.add(1, aged(10).tables(&["shop.clicks"])));

    let tables = json!([{"name": "clicks", "maxAge": "5m"}, {"name": "audit", "maxAge": "50m"}]);
    let spec = json!({"retention": {"maxAge": "30m", "tables": tables}});
    sweep_of([&broker], spec).run().await.succeeded();

    assert_eq!(broker.ids(), kept);
}

#[tokio::test]
async fn no_rule_keeps_what_pinot_has_expired() {
    let broker = Broker::holding(5, 0);

    let tables = json!([{"name": "events", "maxAge": "30d"}]);
    let spec = json!({"retention": {"minAge": "7d", "tables": tables}});
    let swept = sweep_of([&broker], spec).run().await;

    swept.succeeded().has("/rules/expired/responses", 5);
}

#[tokio::test]
async fn a_table_rule_that_matches_nothing_on_any_broker_is_mentioned() {
    let (first, second) = (Broker::holding(0, 1), Broker::start());
    second.add(1, aged(2).tables(&["views"]));

    let tables = json!([{"name": "clikcs", "maxAge": "5m"}, {"name": "views", "maxAge": "5m"}]);
    let spec = json!({"retention": {"tables": tables}});
    let swept = sweep_of([&first, &second], spec).run().await;

    let notes = swept.succeeded().status["notes"].to_string();
    assert!(
        notes.contains("clikcs") && !notes.contains("views"),
        "{notes}"
    );
}

#[tokio::test]
async fn a_size_budget_takes_the_oldest_and_no_more_than_it_needs_on_each_broker() {
    let (full, roomy) = (Broker::start(), Broker::start());
    full.add(2, Response::expired().bytes(MI - 8192));
    let live = full.add(10, aged(10).bytes(MI - 8192));
    roomy.add(4, aged(50).bytes(MI - 8192));

    let spec = json!({"retention": {"maxSizePerBroker": "4Mi"}});
    let swept = sweep_of([&full, &roomy], spec).run().await;

    swept.succeeded().has("/budget/within", "True");
    swept.has("/rules/expired", json!({"responses": 2, "bytes": 2 * MI}));
    swept.has(
        "/rules/overBudget",
        json!({"responses": 6, "bytes": 6 * MI}),
    );
    swept.has("/brokers/0/remainingDiskBytes", 4 * MI);
    assert_eq!(full.ids(), live[6..]);
    assert_eq!(roomy.deletes().len(), 0);
}

#[tokio::test]
async fn a_broker_must_be_within_both_budgets() {
    let broker = Broker::start();
    let live = broker.add(10, aged(10).bytes(MI));

    let spec = json!({"retention": {"maxSizePerBroker": "8Mi", "maxResponsesPerBroker": 3}});
    let swept = sweep_of([&broker], spec).run().await;

    swept.succeeded().has("/brokers/0/remainingResponses", 3);
    assert_eq!(broker.ids(), live[7..]);
}

#[tokio::test]
async fn min_age_protects_young_responses_and_the_run_says_that_the_budget_is_missed() {
    let broker = Broker::start();
    broker.add(3, aged(10));
    let young = broker.add(5, aged(0));

    let spec = json!({"retention": {"maxAge": "1ms", "maxResponsesPerBroker": 2, "minAge": "5m"}});
    let swept = sweep_of([&broker], spec).run().await;

    swept.succeeded().has("/budget/within", "False");
    swept.has("/budget/reason", "MinAge");
    assert_eq!(broker.ids(), young);
}

#[tokio::test]
async fn a_failed_delete_never_makes_a_budget_take_more() {
    let broker = Broker::start();
    let mut kept = broker.add(2, aged(30).undeletable());
    kept.extend(broker.add(4, aged(10)).split_off(1));

    let spec = json!({"retention": {"maxResponsesPerBroker": 3}});
    let swept = sweep_of([&broker], spec).run().await;

    swept.ended("PartiallyFailed", "DeletesFailed");
    swept.has("/budget/within", "False");
    swept.has("/budget/reason", "DeletesFailed");
    assert_eq!(broker.ids(), kept);
}

#[tokio::test]
async fn a_budget_counts_a_repeated_id_once_and_leaves_out_skipped_entries() {
    let broker = Broker::start();
    let live = broker.add(6, aged(10).bytes(MI - 8192));
    broker.repeat_entries();
    broker.add_verbatim(json!({"requestId": "7", "bytesWritten": 100 * MI}));

    let spec = json!({"retention": {"maxSizePerBroker": "4Mi"}});
    sweep_of([&broker], spec).run().await.succeeded();

    assert_eq!(broker.ids(), live[2..]);
}

#[tokio::test]
async fn a_budget_is_unknown_when_a_broker_cannot_be_listed() {
    let broker = Broker::holding(0, 100);
    broker.fail(On::List, Fault::CutShort);

    let mut spec = impatient();
    spec["retention"] = json!({"maxResponsesPerBroker": 1});
    let swept = sweep_of([&broker], spec).run().await;

    swept.has("/budget/within", "Unknown");
    assert_eq!(broker.deletes().len(), 0);
}

#[tokio::test]
async fn the_ten_largest_tables_are_reported_across_brokers() {
    let brokers = [Broker::start(), Broker::start()];
    for broker in &brokers {
        for size in 1..=12 {
            broker.add(
                1,
                aged(10)
                    .bytes(size << 12)
                    .tables(&[&format!("t{size}_OFFLINE")]),
            );
        }
    }

    let swept = sweep_of(brokers.each_ref(), json!({})).run().await;

    swept.has(
        "/largestTables/0",
        json!({"name": "t12", "responses": 2, "bytes": 2 * (14 << 12)}),
    );
    swept.has("/largestTables/9/name", "t3");
    assert!(swept.status["largestTables"][10].is_null());
}

#[tokio::test]
async fn a_dry_run_sends_no_delete_and_foretells_the_real_run_by_rule_and_by_broker() {
    let broker = Broker::holding(2, 7);
    broker.add(3, aged(40));
    let spec = json!({"retention": {"maxAge": "30m", "maxResponsesPerBroker": 3}});

    let dry = sweep_of([&broker], spec.clone())
        .args(["--dry-run"])
        .run()
        .await;

    dry.succeeded().has("/reason", "DryRun").has("/deleted", 0);
    dry.has("/wouldDelete", 9)
        .has("/wouldFreeBytes", 9 * 12_288);
    dry.has("/brokers/0/wouldDelete", 9);
    dry.has("/brokers/0/rules/overBudget/responses", 4);
    assert_eq!(broker.deletes().len(), 0);
    let real = sweep_of([&broker], spec).run().await;
    real.has("/deleted", 9)
        .has("/rules", dry.status["rules"].clone());
}

#[tokio::test]
async fn a_dry_run_policy_is_dry_without_the_flag() {
    let broker = Broker::holding(4, 0);

    let swept = sweep_of([&broker], json!({"dryRun": true})).run().await;

    swept
        .succeeded()
        .has("/dryRun", true)
        .has("/wouldDelete", 4);
    assert_eq!(broker.deletes().len(), 0);
}
