//! A guard that reads its stores through sidecars.

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, condition, scratch, text, until};
use testkit::pinot::{Broker, Response};
use testkit::sidecar::Sidecar;

const MI: u64 = 1 << 20;

async fn guard(ns: &Namespace, shared: bool) {
    ns.sidecar_token().await;
    ns.install(json!({})).await;
    let sidecar = json!({"tokenSecret": "response-store-sidecar"});
    let spec = json!({"guard": {"capacity": "100Mi"}, "interval": "1d", "sidecar": sidecar, "sharedStore": shared});
    ns.policy("pinot", spec).await;
    ns.until_ready("pinot").await;
}

fn export() -> Response {
    Response::live().bytes(MI - 8192).tables(&["exports"])
}

#[tokio::test]
async fn it_evicts_with_no_list_and_goes_on_through_pinots_once_the_sidecar_has_gone() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    let small = broker.add(1500, Response::live());
    let sidecar = Sidecar::beside(&broker).await;
    guard(&ns, false).await;

    broker.add(70, export());
    until("the high mark", || broker.disk_bytes() < 80 * MI).await;
    assert_eq!(broker.lists().len(), 0);

    sidecar.process.kill();
    broker.add(30, export());
    until("the low mark", || broker.disk_bytes() <= 60 * MI).await;
    let says_so =
        |policy: &Value| text(&condition(policy, "Guarded")["message"]).contains("through Pinot");
    ns.until_it(Kind::POLICY, "pinot", "the fallback", says_so)
        .await;
    assert_eq!(broker.ids()[..1500], small);
}

#[tokio::test]
async fn a_sidecar_on_the_wrong_directory_is_a_mismatch_and_the_store_is_still_guarded() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 5).await;
    let _sidecar = Sidecar::start(broker.address().ip(), &scratch(), &scratch()).await;
    guard(&ns, false).await;

    let policy = ns.until_condition("pinot", "Guarded", "False").await;
    broker.add(90, export());

    assert_eq!(condition(&policy, "Guarded")["reason"], "SidecarMismatch");
    until("the low mark", || broker.disk_bytes() <= 60 * MI).await;
}

#[tokio::test]
async fn what_left_a_shared_store_before_the_operator_came_is_counted_once_and_reclaimed() {
    let ns = Namespace::new().await;
    let departed = Broker::start();
    let brokers = [departed.sharing_its_store(), departed.sharing_its_store()];
    departed.add(50, export());
    ns.brokers_at(brokers.iter().map(|broker| broker.address()))
        .await;
    let _sidecars = [
        Sidecar::beside(&brokers[0]).await,
        Sidecar::beside(&brokers[1]).await,
    ];
    guard(&ns, true).await;
    ns.until_condition("pinot", "Guarded", "True").await;
    assert_eq!(departed.live(), 50);

    brokers[1].add(30, export().age(std::time::Duration::ZERO));

    ns.until_any(
        Kind::RUN,
        json!({"status": {"phase": "Running", "reclaimed": 20}}),
    )
    .await;
    assert_eq!((departed.live(), brokers[1].live()), (30, 30));
}
