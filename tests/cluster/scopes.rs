//! Which namespaces a release serves, under the chart's own RBAC.

use std::fs;

use serde_json::json;
use testkit::cluster::{ControlPlane, Kind, Namespace, RELEASE, assert_has, chart, scratch};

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
        json!({"status": {"observedGeneration": -1}}),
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

#[tokio::test]
async fn a_watched_namespace_that_is_lost_stops_no_other_and_is_taken_up_when_it_returns() {
    let (kept, lost) = (Namespace::new().await, Namespace::new().await);
    let release = kept
        .install(json!({"watchNamespaces": [kept.name(), lost.name()]}))
        .await;
    let leader = release.leader().await;
    let until_watched = async |watched: f64| {
        let label = [("watched_namespace", lost.name())];
        leader
            .until_metric("response_store_namespace_watched", &label, watched)
            .await
    };

    // All that the operator sees of a deleted namespace is that its rights there have gone.
    let rules = lost.get(Kind::ROLE, RELEASE).await["rules"].take();
    lost.patch(Kind::ROLE, RELEASE, json!({"rules": []})).await;
    leader.kill();
    for ns in [&kept, &lost] {
        ns.broker(10, 0).await;
        ns.policy("pinot", json!({})).await;
    }

    kept.until_ready("pinot").await;
    until_watched(0.0).await;
    leader
        .until_logged(&format!("namespace {} is not served", lost.name()))
        .await;
    lost.patch(Kind::ROLE, RELEASE, json!({"rules": rules}))
        .await;
    lost.until_ready("pinot").await;
    until_watched(1.0).await;
}

#[tokio::test]
async fn helm_4_waits_for_a_policy_that_no_operator_has_seen() {
    let ns = Namespace::new().await;
    ns.broker(0, 0).await;
    let (chart, spec) = (
        scratch(),
        json!({"brokers": {"service": {"name": "pinot-broker"}}}),
    );
    let policy = json!({"apiVersion": Kind::POLICY.0, "kind": Kind::POLICY.1, "metadata": {"name": "pinot"}, "spec": spec});
    fs::create_dir(chart.join("templates")).unwrap();
    fs::write(chart.join("templates/policy.yaml"), policy.to_string()).unwrap();
    fs::write(
        chart.join("Chart.yaml"),
        "{apiVersion: v2, name: team, version: 1.0.0}",
    )
    .unwrap();
    let deploy = async |timeout| {
        let chart = chart.to_str().unwrap();
        ns.tool(
            "helm",
            &["upgrade", "--install", "team", chart, "--wait", timeout],
        )
        .await
    };

    let unseen = deploy("--timeout=5s").await;
    assert!(
        !unseen.success && unseen.stderr.contains("InProgress"),
        "{unseen:?}"
    );

    ns.operator(&[]);
    deploy("--timeout=2m").await.succeeded();
}
