//! Policies that point at nothing useful, and operators that are started in the wrong place.

use std::net::TcpListener;
use std::path::Path;

use serde_json::json;
use testkit::cluster::{ControlPlane, Kind, Namespace, Operator, RELEASE};
use testkit::pinot::{Fault, On};

/// The one line that an operator prints before it exits with 1.
async fn last_words(operator: &Operator) -> String {
    let (status, logs) = (operator.until_exit().await, operator.logs());
    assert_eq!(status.code(), Some(1), "{logs}");
    assert_eq!(logs.lines().count(), 1, "{logs}");
    logs
}

#[tokio::test]
async fn a_policy_that_finds_no_broker_says_where_it_looked() {
    let ns = Namespace::new().await;
    ns.brokers(0, 0, 0).await;
    ns.install(json!({})).await;
    let limits = json!({"retryFor": "1s"});
    let typo = json!({"service": {"name": "pinot-borker"}});

    ns.policy("empty", json!({"limits": limits})).await;
    ns.policy("typo", json!({"brokers": typo, "limits": limits}))
        .await;

    let (reason, message) = ns.until_failing("empty").await;
    assert_eq!(reason, "NoBrokers");
    assert!(message.contains("pinot-broker"), "{message}");
    let (reason, message) = ns.until_failing("typo").await;
    assert_eq!(reason, "DiscoveryFailed");
    assert!(message.contains("pinot-borker"), "{message}");
}

#[tokio::test]
async fn a_policy_that_points_at_a_web_server_says_that_it_is_not_pinot() {
    let ns = Namespace::new().await;
    let server = ns.broker(5, 0).await;
    server.fail(On::Any, Fault::html(200));
    ns.install(json!({})).await;

    ns.policy("pinot", json!({})).await;

    let (reason, message) = ns.until_failing("pinot").await;
    assert_eq!(reason, "BrokersFailed");
    assert!(message.contains("pinot-broker-0"), "{message}");
    assert!(message.contains("Pinot"), "{message}");
    assert_eq!(server.deletes().len(), 0);
}

#[tokio::test]
async fn without_a_cluster_one_line_says_how_to_name_one() {
    let operator = Operator::start(Path::new("/no/such/kubeconfig"), &[], &[]);

    let line = last_words(&operator).await;

    assert!(line.contains("KUBECONFIG"), "{line}");
}

#[tokio::test]
async fn with_the_api_server_down_one_line_says_so() {
    let closed = TcpListener::bind("127.0.0.1:0").and_then(|port| port.local_addr());
    let plane = ControlPlane::shared().await;
    let kubeconfig = plane.kubeconfig_for(closed.unwrap(), "token", "default");

    let line = last_words(&Operator::start(&kubeconfig, &[], &[])).await;

    assert!(line.contains("API server"), "{line}");
}

#[tokio::test]
async fn without_rbac_one_line_names_what_is_missing() {
    let ns = Namespace::new().await;
    let plane = ns.control_plane();
    let token = ns.kubectl(&["create", "token", "default"]).await;
    let kubeconfig = plane.kubeconfig_for(plane.address(), token.trim(), ns.name());

    let line = last_words(&Operator::start(&kubeconfig, &[], &[])).await;

    assert!(line.contains("RBAC"), "{line}");
    assert!(line.contains("leases") || line.contains("responsestorepolicies"));
}

#[tokio::test]
async fn without_the_crds_a_process_exits_but_a_pod_waits_for_them() {
    let ns = Namespace::on(&ControlPlane::start().await, "pinot").await;
    let line = last_words(&ns.operator(&[])).await;
    assert!(
        line.contains("CRD") && line.contains("kubectl apply"),
        "{line}"
    );

    let release = ns.install_without_waiting(json!({})).await;
    ns.until_any(Kind::POD, json!({"status": {"phase": "Running"}}))
        .await;
    let replica = release.replicas().remove(0);
    replica.until_logged("CRD").await;
    assert_eq!(replica.operator().probe("/readyz").await, 503);
    assert_eq!(replica.operator().probe("/healthz").await, 200);

    ns.control_plane().install_crds().await;
    release.until_rolled_out().await;
    assert_eq!(release.leader().await.restarts(), 0);
}

#[tokio::test]
async fn objects_that_cannot_be_decoded_say_so_and_do_not_stop_the_others() {
    let ns = Namespace::on(&ControlPlane::start_with_crds().await, "pinot").await;
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let path = "/spec/versions/0/schema/openAPIV3Schema";
    let loosen = json!([{"op": "replace", "path": path, "value": anything}]).to_string();
    let nonsense = json!({"spec": {"brokers": 7, "policy": []}});
    for (kind, plural) in [
        (Kind::POLICY, "responsestorepolicies"),
        (Kind::RUN, "cleanupruns"),
    ] {
        let crd = format!("crd/{plural}.responsestore.dev");
        ns.kubectl(&["patch", &crd, "--type=json", "--patch", &loosen])
            .await;
        ns.kubectl(&["wait", &crd, "--for=condition=Established"])
            .await;
        ns.apply(kind, "nonsense", nonsense.clone()).await;
    }
    let broker = ns.broker(5, 0).await;
    ns.install(json!({})).await;

    ns.apply(Kind::POLICY, "more-nonsense", nonsense).await;
    ns.policy("pinot", json!({})).await;
    ns.until_ready("pinot").await;

    assert_eq!(broker.expired(), 0);
    let run = ns.until_final("nonsense").await;
    assert_eq!(run["reason"], "InvalidSpec");
    assert!(run["message"].to_string().contains("spec.brokers"), "{run}");
    let (_, message) = ns.until_failing("nonsense").await;
    assert!(message.contains("cannot be read"), "{message}");
    ns.create_run("waiting", json!({"policy": "nonsense"}))
        .await;
    let queued = json!({"status": {"phase": "Pending", "reason": "Queued"}});
    ns.until(Kind::RUN, "waiting", queued).await;
    assert_eq!(ns.release(RELEASE).leader().await.restarts(), 0);
}
