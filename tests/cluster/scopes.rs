//! Which namespaces a release serves, under the chart's own RBAC.

use serde_json::json;
use testkit::cluster::{ControlPlane, Kind, Namespace, RELEASE, assert_has, chart};

use crate::trust::{account, can};

#[tokio::test]
async fn a_cluster_wide_release_serves_a_namespace_that_is_created_later() {
    let plane = ControlPlane::start_with_crds().await;
    let ops = Namespace::on(&plane, "ops").await;
    ops.install(json!({"watchNamespaces": []})).await;

    let team = Namespace::on(&plane, "team").await;
    let broker = team.broker(20, 3).await;
    team.policy("pinot", json!({})).await;

    team.until_ready("pinot").await;
    team.until_event("RunSucceeded").await;
    assert_eq!((broker.expired(), broker.live()), (0, 3));
    assert!(!can(&team, &account(&ops), "create leases").await);
}

#[tokio::test]
async fn a_release_with_roles_only_serves_its_namespaces_and_no_other() {
    let (ops, first, second) = (
        Namespace::new().await,
        Namespace::new().await,
        Namespace::new().await,
    );
    let mut brokers = Vec::new();
    for ns in [&ops, &first, &second] {
        brokers.push(ns.broker(10, 0).await);
        ns.policy("pinot", json!({})).await;
    }

    ops.install(json!({"watchNamespaces": [first.name(), second.name()]}))
        .await;

    first.until_ready("pinot").await;
    second.until_ready("pinot").await;
    assert_eq!(
        brokers
            .iter()
            .map(|broker| broker.expired())
            .collect::<Vec<_>>(),
        [10, 0, 0]
    );
    assert_has(
        &ops.get(Kind::POLICY, "pinot").await,
        json!({"status": null}),
    );
    assert!(!can(&ops, &account(&ops), "get secrets").await);
    let manifest = ops
        .tool("helm", &["get", "manifest", RELEASE])
        .await
        .succeeded();
    assert!(manifest.contains("kind: Role") && !manifest.contains("kind: Cluster"));
}

#[tokio::test]
async fn two_releases_side_by_side_each_lead_their_own_namespace() {
    let (ops, red, blue) = (
        Namespace::new().await,
        Namespace::new().await,
        Namespace::new().await,
    );
    let teams = [
        ("red", &red, red.broker(10, 0).await),
        ("blue", &blue, blue.broker(10, 0).await),
    ];
    for (name, ns, _) in &teams {
        let values = format!(
            "--set=crds.enabled=false,replicaCount=1,watchNamespaces={{{}}}",
            ns.name()
        );
        ops.tool("helm", &["install", name, &chart(), &values])
            .await
            .succeeded();
        ns.policy("pinot", json!({})).await;
    }

    for (name, ns, broker) in &teams {
        ns.until_ready("pinot").await;
        let fullname = format!("{name}-{RELEASE}");
        let leader = ops.release(&fullname).leader().await;
        assert_has(
            &ns.last_run("pinot").await,
            json!({"deleted": 10, "runner": {"lease": format!("{}/{fullname}", ops.name())}}),
        );
        assert!(broker.requests().iter().all(|request| {
            request
                .sender()
                .is_some_and(|(identity, _)| leader.is(identity))
        }));
    }
}
