//! Each way to find brokers, from the chart to a real broker's disk.

use serde_json::{Value, json};
use testkit::cluster::{Namespace, assert_has};
use testkit::http::Client;
use testkit::pinot::Response;

use crate::shared::{Cluster, cluster};
use crate::sweep;

/// Asserts that a policy with this source cleans all three brokers, and calls the first by `name`.
async fn assert_cleans(ns: &Namespace, cluster: &Cluster, source: Value, name: &str) {
    let mut live = Vec::new();
    for broker in &cluster.brokers {
        broker.add(50, Response::expired());
        live.push(vec![broker.cursor(Some("clicks"), 1000).await]);
    }

    ns.policy("pinot", json!({"brokers": source})).await;
    ns.until_ready("pinot").await;

    let counts = json!({"listed": 153, "deleted": 150, "bytesFreed": 150 * 12_288});
    let run = ns.last_run("pinot").await;
    assert_has(&run, counts);
    assert_has(&run, json!({"brokers": [{"name": name, "deleted": 50}]}));
    let left: Vec<_> = cluster.brokers.iter().map(|b| b.ids()).collect();
    assert_eq!(left, live);
}

async fn installed() -> Namespace {
    let ns = Namespace::new().await;
    ns.install(json!({})).await;
    ns
}

#[tokio::test]
async fn a_service() {
    let (ns, cluster) = (installed().await, cluster().await);
    ns.brokers_at(cluster.brokers.iter().map(|b| b.address()))
        .await;

    let source = json!({"service": {"name": "pinot-broker"}});
    assert_cleans(&ns, &cluster, source, "pinot-broker-0").await;
}

#[tokio::test]
async fn pods() {
    let (ns, cluster) = (installed().await, cluster().await);
    ns.brokers_at(cluster.brokers.iter().map(|b| b.address()))
        .await;

    let source = json!({"pods": {"selector": {"matchLabels": {"app": "pinot"}}}});
    assert_cleans(&ns, &cluster, source, "pinot-broker-0").await;
}

#[tokio::test]
async fn a_controller_for_all_tenants_and_for_one() {
    for mut controllers in [json!({}), json!({"tenant": "DefaultTenant"})] {
        let (ns, cluster) = (installed().await, cluster().await);
        controllers["urls"] = json!([cluster.pinot.url()]);

        let source = json!({"controllers": controllers});
        assert_cleans(&ns, &cluster, source, &cluster.brokers[0].instance_name()).await;
    }
}

#[tokio::test]
async fn a_broker_that_has_lost_its_tag_is_mentioned() {
    let cluster = cluster().await;
    let name = cluster.brokers[2].instance_name();
    let tag = async |tag: &str| {
        let path = format!("/instances/{name}/updateTags?tags={tag}");
        Client::of(cluster.pinot.address())
            .ask("PUT", &path, "")
            .await
            .json();
    };
    let spec = json!({"brokers": {"controllers": {"urls": [cluster.pinot.url()]}}});

    tag("broker_untagged").await;
    let swept = sweep(spec).run().await;
    tag("DefaultTenant_BROKER").await;

    swept
        .succeeded()
        .has("/brokerCount", 2)
        .says(&format!("{name} is live but in no tenant"));
}

#[tokio::test]
async fn urls() {
    let (ns, cluster) = (installed().await, cluster().await);
    let urls: Vec<_> = cluster.brokers.iter().map(|b| b.url()).collect();

    assert_cleans(&ns, &cluster, json!({"urls": urls}), &urls[0]).await;
}
