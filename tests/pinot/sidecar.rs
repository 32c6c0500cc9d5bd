//! The sidecar on the directory of a real broker.

use serde_json::json;
use testkit::cluster::eventually;
use testkit::pinot::Response;
use testkit::real::RealBroker;
use testkit::sidecar::TOKEN;

use crate::shared::{cluster, sharing_a_directory};
use crate::sweep_of;

#[tokio::test]
async fn it_sees_what_pinot_writes_with_the_size_that_du_gives() {
    let broker = &cluster().await.brokers[0];
    let sidecar = broker.sidecar().await;
    for bytes in [1, 5000, 3 << 20] {
        broker.cursor(Some("clicks"), bytes).await;
    }
    sidecar.until_it_holds(|count| count == 3).await;
    let disk = broker.disk_bytes();

    let sweep = sweep_of(
        [broker.url()],
        json!({"sidecar": {}, "retention": {"maxAge": "1ms", "minAge": "0s"}}),
    );
    let swept = sweep.env("SIDECAR_TOKEN", TOKEN).run().await;

    swept
        .succeeded()
        .has("/bytesFreed", disk)
        .has("/evicted/0/name", "clicks");
    assert!(
        swept.status["notes"].is_null() && broker.is_empty(),
        "{swept}"
    );
}

#[tokio::test]
async fn a_page_that_follows_its_query_at_once_counts_and_the_query_and_a_list_do_not() {
    let broker = &cluster().await.brokers[0];
    let sidecar = broker.sidecar().await;
    broker.cursor(None, 16 << 20).await;
    let paged = broker.cursor(None, 16 << 20).await;

    assert_eq!(broker.page(&paged, 0).await.status, 200);
    assert_eq!(broker.client().get("/responseStore").await.status, 200);

    let is_seen = || async {
        let seen = sidecar.paged().await;
        let is_right = seen == [paged.as_str()];
        is_right.then_some(()).ok_or(format!("{seen:?}"))
    };
    eventually("the one page to be seen", is_seen).await;
}

#[tokio::test]
async fn what_a_dead_broker_left_in_a_shared_store_is_reclaimed_by_those_that_remain() {
    let brokers = sharing_a_directory().await;
    brokers[2].add(10, Response::expired());
    let live = brokers[2].add(5, Response::live());
    brokers[0].add(4, Response::live());
    brokers[2].kill();
    let _sidecars = [brokers[0].sidecar().await, brokers[1].sidecar().await];

    let spec = json!({"sharedStore": true, "sidecar": {}, "retention": {"maxAge": "1m"}});
    let sweep = sweep_of(brokers[..2].iter().map(RealBroker::url), spec);
    let swept = sweep.env("SIDECAR_TOKEN", TOKEN).run().await;

    swept.succeeded().has("/deleted", 14).has("/reclaimed", 10);
    assert_eq!(brokers[0].ids(), live);
}
