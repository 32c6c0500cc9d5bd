//! Bursts of cursors on real brokers with 300Mi of `ephemeral-storage`.

use testkit::node::{Burst, Site};

#[tokio::test]
async fn a_burst_evicts_a_broker_with_no_policy() {
    let site = Site::new("no-policy").await;
    let broker = site.real_broker("pinot-broker-0").await;

    let ending = broker.withstand(Burst::large(25, 120)).await.unwrap_err();

    assert!(
        ending.starts_with("Evicted") && ending.contains("300Mi"),
        "{ending}"
    );
}
