//! Whose cursors a burst costs when all are of one table and one size, and what is told of them.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, eventually, text};
use testkit::pinot::Response;
use testkit::sidecar::Sidecar;

use crate::why::why;

const BEING_READ: &str = "response_store_broker_responses_being_read";
const TAKEN: &str = "response_store_evicted_idle_seconds_count";

#[tokio::test]
async fn paused_readers_outlast_a_runaway_in_a_sampled_store_and_every_victim_is_explained() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    let export = || Response::live().bytes(56 << 10).tables(&["exports"]);
    let paused = broker.add(20, export());
    let _sidecar = Sidecar::beside(&broker).await;
    ns.sidecar_token().await;
    let leader = ns.install(json!({})).await.leader().await;
    let spec = json!({
        "guard": {"capacity": "100Mi", "highPercent": 80}, "retention": {"minAge": "5s"},
        "sidecar": {"tokenSecret": "response-store-sidecar"}, "interval": "1d",
    });
    ns.policy("pinot", spec).await;
    eventually("the pages to be seen", || async {
        for id in &paused {
            fs::read(broker.on_disk().join(format!("data/{id}/resultTable.json"))).unwrap();
        }
        let seen = leader.metrics().await.value(BEING_READ, &[]);
        (seen == Some(20.0))
            .then_some(())
            .ok_or(format!("{seen:?}"))
    })
    .await;
    leader.until_metric(BEING_READ, &[], 0.0).await;
    let runs = ns.journal(Kind::RUN).await;

    // All are newer than the last page, and even the first 1,024 do not fill the store.
    let flood = broker.add(1700, export().age(Duration::ZERO));

    let has_compact_ids = |run: &Value| run["status"]["deletions"]["compact"].is_array();
    let run = runs
        .first_that("a long record", has_compact_ids)
        .await
        .object;
    let stored = broker.ids();
    assert!(paused.iter().all(|id| stored.contains(id)));
    eventually("every delete to be counted", || async {
        let taken = leader.metrics().await.value(TAKEN, &[("paged", "false")]);
        let gone = paused.len() + flood.len() - broker.ids().len();
        (taken == Some(gone as f64))
            .then_some(())
            .ok_or(format!("{taken:?} of {gone}"))
    })
    .await;
    assert_eq!(
        leader.metrics().await.value(TAKEN, &[("paged", "true")]),
        Some(0.0)
    );

    let record = &run["status"]["deletions"];
    let detailed = why(&ns, text(&record["responses"][0]["id"])).run().await;
    let compact = why(&ns, text(&record["compact"][0]["firstId"])).run().await;
    detailed.exited(0).says("pressure").says("exports");
    compact
        .exited(0)
        .says("pressure")
        .says("in the minute from");
    assert!(!format!("{detailed}{compact}").contains("weight"));
}
