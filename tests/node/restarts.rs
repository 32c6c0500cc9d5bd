//! `Guarded` while real brokers are replaced.

use serde_json::{Value, json};
use testkit::cluster::{Kind, condition, text};
use testkit::node::{Burst, Site};

#[tokio::test]
async fn a_rolling_restart_under_load_leaves_the_policy_guarded_throughout() {
    let site = Site::alone("rolling-restart").await;
    tokio::join!(
        site.real_brokers(2),
        site.install_operator(json!({})),
        site.disks(5, 200),
    );
    let flags = "--yes --size=200Mi --storage-class=rolling-restart";
    site.setup(flags).await.succeeded();
    let journal = site.journal(Kind::POLICY).await;
    let lives = site.broker_lives().await;

    // Each client stays with its broker until that goes away, as a cursor's client must.
    let load = async |name: &str| {
        loop {
            let broker = site.running_broker(name).await;
            let _ = broker.write(Burst::large(10, 600)).await;
            let is_replaced = |pod: &Value| !lives.contains(text(&pod["metadata"]["uid"]));
            site.until_it(Kind::POD, name, "a new pod", is_replaced)
                .await;
        }
    };
    let restart = async {
        let is_evicting = |policy: &Value| text(&policy["status"]["message"]).contains("evicting");
        journal.first_that("an eviction", is_evicting).await;
        site.change_brokers(json!({"revision": "2"})).await;
    };
    tokio::select! {
        () = restart => {}
        _ = async { tokio::join!(load("pinot-broker-0"), load("pinot-broker-1")) } => {}
    }

    let changes = journal.changes();
    let said = Vec::from_iter(changes.iter().map(|it| condition(&it.object, "Guarded")));
    assert!(said.iter().all(|it| it["status"] == "True"), "{said:#?}");
    for name in ["pinot-broker-0", "pinot-broker-1"] {
        assert!(said.iter().any(|it| text(&it["message"]).contains(name)));
    }
}
