//! Bursts of cursors on real brokers with 300Mi of `ephemeral-storage`.

use serde_json::json;
use testkit::cluster::{Kind, Signal, assert_has, condition, text, until};
use testkit::node::{BrokerPod, Burst, KIB, LIMIT, MIB, STORE, Site};

/// A burst that outweighs the limit costs neither the broker nor another table's older cursor.
async fn assert_withstands(site: &Site, broker: &BrokerPod<'_>, burst: Burst) {
    let small = broker.cursor("clicks", KIB).await.unwrap();

    let written = broker.withstand(burst).await.unwrap();

    println!("{}: {written:?}", site.name());
    assert!(broker.disk_use() < LIMIT);
    broker.page(&small).await.unwrap();
    assert!(!site.guard_runs().await.is_empty());
}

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

#[tokio::test]
async fn a_guarded_broker_withstands_30_000_tiny_cursors() {
    // Beside other bursts on two cores, Pinot takes over half a minute to list them.
    let site = Site::alone("tiny").await;
    let broker = site.guarded_broker().await;
    assert_withstands(&site, &broker, Burst::tiny(30_000)).await;
}

#[tokio::test]
async fn a_guarded_broker_withstands_a_burst_beside_a_dead_one() {
    let site = Site::new("beside-dead").await;
    let dead = site.real_broker("pinot-broker-1").await;
    let broker = site.guarded_broker().await;
    // The worst death: its pod stays ready, and it takes connections but never answers.
    site.signal(dead.name(), Signal::STOP).await;

    assert_withstands(&site, &broker, Burst::large(25, 60)).await;

    let policy = site.until_condition("pinot", "Guarded", "False").await;
    let guarded = condition(&policy, "Guarded");
    assert_has(guarded, json!({"reason": "BrokerUnseen"}));
    assert!(text(&guarded["message"]).contains(dead.name()), "{guarded}");
}

async fn assert_withstands_a_handover_and_an_edit(source: &str) {
    let site = Site::new(&format!("handover-{source}")).await;
    let broker = site.guarded_broker().await;
    if source == "urls" {
        let brokers = json!({"service": null, "urls": [format!("http://{}", broker.address())]});
        site.edit_policy(
            "pinot",
            json!({"brokers": brokers, "guard": {"capacity": "300Mi"}}),
        )
        .await;
        site.until_condition("pinot", "Guarded", "True").await;
    }
    let until_evicting = async || {
        let guard_run = json!({"labels": {"responsestore.dev/trigger": "guard"}});
        site.until_any(
            Kind::RUN,
            json!({"metadata": guard_run, "status": {"phase": "Running"}}),
        )
        .await;
    };
    let disturb = async {
        until_evicting().await;
        site.edit_policy("pinot", json!({"interval": "6m"})).await;
        site.until_any(Kind::RUN, json!({"status": {"reason": "Superseded"}}))
            .await;
        until_evicting().await;
        site.upgrade_operator().await;
    };

    // More than the limit is written after the upgrade begins, so the old leader cannot suffice.
    tokio::join!(
        disturb,
        assert_withstands(&site, &broker, Burst::large(25, 60))
    );

    let runs = site.guard_runs().await;
    assert!(
        runs.iter()
            .any(|run| run["status"]["reason"] == "Interrupted")
    );
    assert!(runs.len() >= 3, "{}", json!(runs));
}

#[tokio::test]
async fn a_broker_behind_a_service_withstands_a_burst_through_an_edit_and_a_handover() {
    assert_withstands_a_handover_and_an_edit("service").await;
}

#[tokio::test]
async fn a_broker_at_a_url_withstands_a_burst_through_an_edit_and_a_handover() {
    assert_withstands_a_handover_and_an_edit("urls").await;
}

#[tokio::test]
async fn an_empty_dir_smaller_than_the_pods_limit_is_the_capacity() {
    let site = Site::new("empty-dir").await;
    let volume = Some(json!({"sizeLimit": "100Mi"}));
    let (broker, ()) = tokio::join!(
        site.real_broker_with("pinot-broker-0", "", volume),
        site.install_operator(json!({})),
    );
    site.guard(json!({"capacity": "auto", "path": STORE})).await;

    broker.write(Burst::large(8, 15)).await.unwrap();

    // A kubelet measures a volume too seldom to wait for.
    until("the high mark", || broker.disk_use() < 81 * MIB).await;
    assert!(broker.disk_use() > 50 * MIB);
    site.until_ready("pinot").await;
    let sized = json!({"brokers": [{"capacityBytes": 100 * MIB}]});
    site.until_any(Kind::RUN, json!({"status": sized})).await;
}
