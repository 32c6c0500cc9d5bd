//! What the chart makes of its values, with Helm 3 and 4.

use serde_json::json;
use testkit::cluster::{Kind, Namespace, RELEASE, assert_has, chart};

#[tokio::test]
async fn a_bad_value_fails_and_is_named() {
    let ns = Namespace::new().await;
    for (value, words) in [
        ("replicas=2", "replicas"),
        ("watchNamespaces=pinot", "watchNamespaces"),
        ("rbac.readSecret=false", "readSecret"),
        ("resources.limit.memory=1Gi", "limit"),
        ("securityContext.runAsRoot=false", "runAsRoot"),
        ("leaderElection.leaseDuration=15", "leaseDuration"),
        ("brokerSources={url}", "brokerSources"),
        (
            "metrics.prometheusRule.alerts.NoLeader.enabled=false",
            "NoLeader",
        ),
        ("policies.pinot.brokers.urls={http://broker}", "spec"),
        (
            "policies.pinot.spec.brokers.urls={http://broker},watchNamespaces={other}",
            "does not watch",
        ),
        (
            "policies.pinot.spec.brokers.urls={http://broker},policies.pinot.namespaces={a,b},watchNamespaces={a}",
            "namespace b, which this release does not watch",
        ),
        (
            "policies.pinot.spec.brokers.urls={http://broker},policies.pinot.namespaces={a},policies.pinot.namespace=a",
            "keep one",
        ),
        ("serviceAccount.create=false", "set serviceAccount.name"),
        (
            "metrics.serviceMonitor.enabled=true,metrics.service.enabled=false",
            "set metrics.service.enabled",
        ),
    ] {
        for helm in ["helm3", "helm"] {
            let error = ns
                .tool(helm, &["template", &chart(), "--set", value])
                .await
                .failed();
            assert!(error.contains(words), "{helm} with {value}: {error}");
        }
    }
}

#[tokio::test]
async fn the_api_server_accepts_every_optional_object_under_restricted() {
    let ns = Namespace::new().await;
    let everything = format!("--values={}/tests/everything.yaml", chart());
    // This cluster has no Prometheus Operator.
    let without = "--set=metrics.serviceMonitor.enabled=false,metrics.prometheusRule.enabled=false,crds.enabled=false";
    let manifest = ns
        .tool(
            "helm",
            &[
                "template",
                "everything",
                &chart(),
                &everything,
                without,
                "--skip-tests",
            ],
        )
        .await
        .succeeded();

    let file = format!("--filename={}", Namespace::file(&manifest));
    let accepted = ns
        .kubectl(&[
            "create",
            &file,
            "--dry-run=server",
            "--validate=strict",
            "--warnings-as-errors",
        ])
        .await;

    for kind in [
        "networkpolicy",
        "poddisruptionbudget",
        "configmap",
        "responsestorepolicy",
        "deployment",
    ] {
        assert!(
            accepted.lines().any(|line| line.starts_with(kind)),
            "{accepted}"
        );
    }
}

#[tokio::test]
async fn pod_security_restricted_admits_the_pods_and_refuses_them_once_loosened() {
    let (ns, loose) = (Namespace::new().await, Namespace::new().await);

    ns.install(json!({})).await;
    loose
        .install_without_waiting(json!({"securityContext": {"allowPrivilegeEscalation": true}}))
        .await;

    let refused = json!({"status": {"conditions": [{"type": "ReplicaFailure", "status": "True"}]}});
    let deployment = loose.until(Kind::DEPLOYMENT, RELEASE, refused).await;
    assert!(
        deployment["status"]
            .to_string()
            .contains("violates PodSecurity")
    );
}

#[tokio::test]
async fn the_usual_knobs_reach_the_pod() {
    let (ns, digest) = (
        Namespace::new().await,
        format!("sha256:{}", "ab".repeat(32)),
    );
    let verbatim = json!({"imagePullSecrets": [{"name": "pull"}], "tolerations": [{"key": "ops", "operator": "Exists"}], "priorityClassName": "system-cluster-critical"});
    let mut values = verbatim.clone();
    values["image"] = json!({"repository": "registry.example/operator", "digest": digest});
    values["extraEnv"] = json!([{"name": "TEAM", "value": "data"}]);
    values["commonLabels"] =
        json!({"team": "data", "app.kubernetes.io/name": "not the selector's"});

    ns.install(values).await;

    let pod = ns.until_count(Kind::POD, 1).await.remove(0);
    let selector = json!({"matchLabels": {"app.kubernetes.io/name": RELEASE}});
    assert_has(&pod["spec"], verbatim);
    assert_has(
        &pod,
        json!({
            "metadata": {"labels": {"team": "data"}},
            "spec": {
                "containers": [{"image": format!("registry.example/operator@{digest}"), "env": [{"name": "TEAM"}]}],
                "topologySpreadConstraints": [{"topologyKey": "kubernetes.io/hostname", "labelSelector": selector}],
            },
        }),
    );
}

#[tokio::test]
async fn the_notes_give_the_setup_command_for_a_namespace_that_is_served() {
    let ns = Namespace::new().await;
    ns.install(json!({})).await;

    let notes = ns.tool("helm", &["get", "notes", RELEASE]).await;

    let command = format!("kubectl response-store setup -n {}\n", ns.name());
    assert!(notes.succeeded().contains(&command));
}
