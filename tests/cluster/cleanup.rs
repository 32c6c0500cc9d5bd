//! The main job.

use serde_json::json;
use testkit::cluster::{Namespace, assert_has};

#[tokio::test]
async fn the_smallest_policy_deletes_what_has_expired_and_nothing_else() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(3, 200, 7).await;
    ns.install(json!({"replicaCount": 2})).await;

    ns.policy("pinot", json!({})).await;
    ns.kubectl(&["wait", "rsp/pinot", "--for=condition=Ready", "--timeout=2m"])
        .await;

    for broker in &brokers {
        assert_eq!((broker.expired(), broker.live()), (0, 7));
    }
    let freed: u64 = brokers.iter().map(|broker| broker.bytes_freed()).sum();
    let totals = json!({"deleted": 600, "bytesFreed": freed});
    assert_has(&ns.last_run("pinot").await, totals.clone());
    ns.until_status("pinot", json!({"brokers": 3, "totals": totals}))
        .await;
}
