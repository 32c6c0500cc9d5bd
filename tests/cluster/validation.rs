//! The API server and `sweep` take the same policies, and refuse the others with the same advice.

use std::{fs, process::Command};

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, Output, operator_binary, repository};
use testkit::pinot::Broker;

/// A spec, and what both must say of it.
const BAD: &[(&str, &str)] = &[
    ("brokers: {}", "exactly one of"),
    (
        "brokers: {service: {name: a}, pods: {selector: {matchLabels: {a: b}}}}",
        "exactly one of",
    ),
    ("brokers: {pods: {selector: {}}}", "empty selector"),
    (
        "brokers: {pods: {selector: {matchLabels: {}}}}",
        "empty selector",
    ),
    (
        "brokers: {service: {name: pinot/broker}}",
        "lower-case letters",
    ),
    (
        "brokers: {service: {name: a, port: 70000}}",
        "from 1 to 65535",
    ),
    (
        "brokers: {service: {name: a, port: '0'}}",
        "from 1 to 65535",
    ),
    ("brokers: {service: {name: a, scheme: tcp}}", "https"),
    ("brokers: {urls: []}", "spec.brokers.urls"),
    ("brokers: {urls: ['localhost:1']}", "write a URL"),
    (
        "brokers: {urls: ['http://user:word@localhost:1']}",
        "no user, password",
    ),
    (
        "brokers: {urls: ['http://localhost:1?expiredBefore=1']}",
        "query",
    ),
    ("brokers: {urls: ['http://localhost:99999']}", "write a URL"),
    ("brokers: {controllers: {urls: ['http://']}}", "write a URL"),
    ("interval: 30", "such as 30s"),
    ("interval: 1M", "such as 30s"),
    ("interval: 1.5h", "such as 30s"),
    ("interval: 999ms", "at least 1s"),
    ("interval: 0m", "at least 1s"),
    ("{interval: 1m, schedule: '@daily'}", "not both"),
    ("timeZone: Europe/Berlin", "needs a schedule"),
    ("dryrun: true", "dryrun"),
    ("retention: {maxage: 1m}", "maxage"),
    ("retention: {maxAge: 0s}", "above zero"),
    ("retention: {minAge: 0}", "such as 30s"),
    ("retention: {maxSizePerBroker: 20}", "at least 1Mi"),
    ("retention: {maxSizePerBroker: 500m}", "at least 1Mi"),
    ("retention: {maxSizePerBroker: 10GB}", "10Gi"),
    ("retention: {maxSizePerBroker: -1Gi}", "at least 1Mi"),
    (
        "retention: {maxResponsesPerBroker: 0}",
        "maxResponsesPerBroker",
    ),
    ("retention: {tables: [{name: a}]}", "maxAge"),
    (
        "retention: {tables: [{name: a, maxAge: '5'}]}",
        "such as 30s",
    ),
    (
        "retention: {tables: [{name: 'a*', maxAge: 5m}]}",
        "wildcards",
    ),
    (
        "retention: {tables: [{name: a, maxAge: 5m}, {name: a, maxAge: 1h}]}",
        "spec.retention.tables",
    ),
    (
        "retention: {tables: [{name: a, maxAge: 5m}, {name: a_OFFLINE, maxAge: 1h}]}",
        "each table once",
    ),
    (
        "retention: {tables: [{name: a_REALTIME, maxAge: 5m}, {name: a_OFFLINE, maxAge: 1h}]}",
        "each table once",
    ),
    ("limits: {concurrency: 0}", "concurrency"),
    ("limits: {brokersAtOnce: 257}", "256"),
    ("limits: {runTimeout: 0s}", "above zero"),
    ("history: {failed: -1}", "history.failed"),
    ("history: {evicting: 101}", "history.evicting"),
    ("guard: {}", "such as capacity: 10Gi"),
    (
        "guard: {capacity: auto}",
        "use brokers.service or brokers.pods",
    ),
    (
        "{guard: {capacity: auto}, brokers: {controllers: {urls: ['http://localhost:1']}}}",
        "use brokers.service or brokers.pods",
    ),
    ("guard: {capacity: 10GB}", "10Gi"),
    ("guard: {capacity: 1023Ki}", "at least 1Mi"),
    ("guard: {capacity: 10}", "at least 1Mi"),
    (
        "guard: {capacity: 1Gi, lowPercent: 80}",
        "below highPercent",
    ),
    (
        "guard: {capacity: 1Gi, highPercent: 50}",
        "below highPercent",
    ),
    ("guard: {capacity: 1Gi, highPercent: 100}", "from 1 to 99"),
    ("guard: {capacity: 1Gi, lowPercent: 0}", "from 1 to 99"),
    (
        "guard: {capacity: 1Gi, maxWriteRate: 100MB}",
        "at least 1Mi",
    ),
    ("guard: {capacity: 1Gi, path: data}", "absolute path"),
    (
        "guard: {capacity: 1Gi, tables: [{name: a, weight: 0}]}",
        "from 1 to 10000",
    ),
    (
        "guard: {capacity: 1Gi, tables: [{name: a, weight: 10001}]}",
        "from 1 to 10000",
    ),
    (
        "guard: {capacity: 1Gi, tables: [{name: a, weight: 1.5}]}",
        "whole number",
    ),
    (
        "guard: {capacity: 1Gi, tables: [{name: '', weight: 1}]}",
        "one table's name",
    ),
    (
        "guard: {capacity: 1Gi, tables: [{name: a, weight: 1}, {name: default.A_OFFLINE, weight: 2}]}",
        "each table once",
    ),
    (
        "{sidecar: {}, connection: {credentialsSecret: a}}",
        "set sidecar.tokenSecret",
    ),
    (
        "{sidecar: {tokenSecret: a}, connection: {credentialsSecret: a}}",
        "a Secret of its own",
    ),
];

const GOOD: &[&str] = &[
    "{interval: 1000ms, history: {succeeded: 0}}",
    "{interval: 1d12h, dryRun: null}",
    "{schedule: '0 3 * * *', timeZone: Europe/Berlin}",
    "retention: {maxSizePerBroker: 1048576, minAge: 0s}",
    "retention: {maxSizePerBroker: 1.5Gi, maxAge: 1h30m}",
    "retention: {maxSizePerBroker: 2G, tables: [{name: db.a_OFFLINE, maxAge: 1d}, {name: a, maxAge: 1s}]}",
    "limits: {retryFor: 0s, deletesPerSecond: 1}",
    "guard: {capacity: 1Mi, highPercent: 99, lowPercent: 1, maxWriteRate: 1Gi}",
    "guard: {capacity: 1Gi, path: 's3://bucket/cursors', tables: [{name: a, weight: 1}, {name: db.a, weight: 10000}]}",
    "sidecar: {port: 1, scheme: https}",
];

/// What the API server and `sweep` say of a policy. Unless it names brokers, it gets this one.
async fn verdicts(ns: &Namespace, broker: &Broker, mut spec: Value) -> [Output; 2] {
    spec.as_object_mut()
        .unwrap()
        .entry("brokers")
        .or_insert(json!({"urls": [broker.url()]}));
    let policy = json!({"apiVersion": "responsestore.dev/v1alpha1", "kind": "ResponseStorePolicy", "metadata": {"name": "pinot"}, "spec": spec});
    let file = Namespace::file(&policy.to_string());
    let mut sweep = Command::new(operator_binary());
    sweep
        .args(["sweep", "--dry-run", "-f", &file])
        .env("KUBECONFIG", ns.kubeconfig());
    [
        ns.tool("kubectl", &["create", "--dry-run=server", "-f", &file])
            .await,
        Output::of(sweep).await,
    ]
}

#[tokio::test]
async fn both_refuse_a_bad_policy_and_say_what_to_write() {
    let (ns, broker) = (Namespace::new().await, Broker::start());
    for (spec, advice) in BAD {
        for verdict in verdicts(&ns, &broker, serde_yaml::from_str(spec).unwrap()).await {
            assert!(
                !verdict.success && verdict.stderr.contains(advice),
                "{spec}: {}",
                verdict.stderr
            );
        }
    }
}

#[tokio::test]
async fn both_take_a_good_policy() {
    let (ns, broker) = (Namespace::new().await, Broker::start());
    for spec in GOOD {
        for verdict in verdicts(&ns, &broker, serde_yaml::from_str(spec).unwrap()).await {
            assert!(verdict.success, "{spec}: {}", verdict.stderr);
        }
    }
}

#[tokio::test]
async fn every_example_is_taken() {
    let (ns, broker) = (Namespace::new().await, Broker::start());
    let examples: Vec<_> = fs::read_dir(repository().join("examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!examples.is_empty());
    for path in examples {
        let text = fs::read_to_string(&path).unwrap();
        let file = format!("--filename={}", path.display());
        let create = ["create", "--dry-run=server", &file];
        let applied = ns.tool("kubectl", &create).await;
        assert!(
            applied.success && applied.stderr.is_empty(),
            "{path:?}: {}",
            applied.stderr
        );

        // The rest of a policy must also pass what only the operator checks.
        let mut spec = serde_yaml::from_str::<Value>(&text).unwrap()["spec"].take();
        if spec.get("brokers").is_some() && spec.get("policy").is_none() {
            spec.as_object_mut()
                .unwrap()
                .retain(|field, _| !["brokers", "connection"].contains(&field.as_str()));
            // The broker here is no pod.
            if let Some(guard) = spec.get_mut("guard") {
                guard["capacity"] = "10Gi".into();
            }
            let [_, swept] = verdicts(&ns, &broker, spec).await;
            assert!(swept.success, "{path:?}: {}", swept.stderr);
        }
    }
}

#[tokio::test]
async fn a_runs_spec_and_final_phase_cannot_be_changed() {
    let ns = Namespace::new().await;
    let run = ns
        .create_run(
            "now",
            json!({"policy": "pinot", "retention": {"maxAge": "1h"}}),
        )
        .await;
    assert_eq!(run["status"]["phase"], "Pending");
    ns.patch(
        Kind::RUN,
        "now/status",
        json!({"status": {"phase": "Failed"}}),
    )
    .await;

    for (subresource, patch, refusal) in [
        ("", r#"{"spec": {"dryRun": true}}"#, "immutable"),
        ("", r#"{"spec": {"retention": null}}"#, "immutable"),
        (
            "status",
            r#"{"status": {"phase": "Running"}}"#,
            "never changes",
        ),
        ("status", r#"{"status": {"phase": null}}"#, "never changes"),
        ("status", r#"{"status": null}"#, "never changes"),
    ] {
        let patched = ns
            .tool(
                "kubectl",
                &[
                    "patch",
                    "rsrun",
                    "now",
                    "--type=merge",
                    "--subresource",
                    subresource,
                    "-p",
                    patch,
                ],
            )
            .await;
        assert!(
            patched.stderr.contains(refusal),
            "{patch}: {}",
            patched.stderr
        );
    }
}

#[tokio::test]
async fn a_run_that_would_free_a_broker_to_almost_nothing_is_refused_as_a_slip() {
    let ns = Namespace::new().await;
    let run = json!({"apiVersion": Kind::RUN.0, "kind": Kind::RUN.1, "metadata": {"name": "free"}, "spec": {"policy": "pinot", "freeTo": 5}});

    let applied = ns.kubectl_apply(&run.to_string()).await;

    assert!(applied.stderr.contains("at least 1Mi"), "{applied:?}");
}
