//! What `inspect` says of a policy beyond its listings: advice on size, and what is amiss.

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, operator_binary};
use testkit::pinot::Response;
use testkit::sidecar::Sidecar;
use testkit::sweep::{Sweep, Swept, row};

const MI: u64 = 1 << 20;

async fn inspect(ns: &Namespace, output: &str) -> Swept {
    let command = Sweep::command(operator_binary(), "inspect");
    let command = command.env("KUBECONFIG", ns.kubeconfig().to_str().unwrap());
    command
        .args(["pinot", "--direct", "-o", output])
        .run()
        .await
}

/// Writes the policy's status as an operator would have left it.
async fn leave_status(ns: &Namespace, mut status: Value) {
    status["observedGeneration"] = 1.into();
    ns.patch(Kind::POLICY, "pinot/status", json!({"status": status}))
        .await;
}

#[tokio::test]
async fn another_capacity_is_suggested_only_when_the_guards_surge_calls_for_it() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    // Slow exports that began together look like one surge, though the guard saw them trickle in.
    broker.add(7, Response::live().bytes(100 * MI));
    ns.policy("pinot", json!({"guard": {"capacity": "1Gi"}}))
        .await;

    for (surge, words, suggested) in [
        ("20.0Mi", "The capacity is enough", 1024 * MI),
        ("700.0Mi", "Suggested capacity: 3.0Gi", 3072 * MI),
    ] {
        leave_status(&ns, json!({"surge": surge})).await;

        inspect(&ns, "table").await.exited(0).says(words);
        let json = inspect(&ns, "json").await;
        json.has("/suggestedCapacityBytes", suggested);
    }
}

#[tokio::test]
async fn after_a_crash_it_says_that_no_operator_is_running_and_that_guarded_is_out_of_date() {
    let ns = Namespace::new().await;
    let _broker = ns.broker(0, 5).await;
    let operator = ns.operator(&[]);
    let spec = json!({"guard": {"capacity": "1Gi"}, "interval": "1d"});
    ns.policy("pinot", spec).await;
    ns.until_ready("pinot").await;
    ns.until_condition("pinot", "Guarded", "True").await;
    let attended = inspect(&ns, "table").await;

    operator.kill();
    operator.until_exit().await;
    leave_status(&ns, json!({"nextRunTime": "2020-01-01T00:00:00Z"})).await;

    assert!(!attended.stderr.contains("no operator"), "{attended}");
    inspect(&ns, "table")
        .await
        .says("no operator is running")
        .says("Guarded is out of date");
}

#[tokio::test]
async fn it_shows_the_sidecars_version() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 5).await;
    let (_sidecar, ()) = tokio::join!(Sidecar::beside(&broker), ns.sidecar_token());
    let sidecar = json!({"tokenSecret": "response-store-sidecar"});
    ns.policy("pinot", json!({"sidecar": sidecar})).await;

    let (table, json) = tokio::join!(inspect(&ns, "table"), inspect(&ns, "json"));

    let version = env!("CARGO_PKG_VERSION");
    json.has("/brokers/0/sidecar/version", version);
    let (_, sidecars) = table.says("VERSION").stdout.split_once("SIDECAR").unwrap();
    assert!(
        row(sidecars, "pinot-broker-0").ends_with(version),
        "{table}"
    );
    assert!(!table.stderr.contains("older"), "{table}");
}

#[tokio::test]
async fn a_pod_that_cannot_start_is_named_with_what_it_says() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 5).await;
    ns.policy("pinot", json!({})).await;
    let first = ns.get(Kind::POD, "pinot-broker-0").await;
    let second =
        json!({"metadata": {"labels": first["metadata"]["labels"]}, "spec": first["spec"]});
    ns.apply(Kind::POD, "pinot-broker-1", second).await;
    let says = async |status: Value, words: &str| {
        ns.patch(
            Kind::POD,
            "pinot-broker-1/status",
            json!({"status": status}),
        )
        .await;
        let words = format!("pinot-broker-1 {words}");
        inspect(&ns, "table").await.says(&words);
    };

    says(json!({"phase": "Pending"}), "is not running yet").await;

    let unbound = json!([{"type": "PodScheduled", "status": "False", "message": "unbound PVC"}]);
    let words = "cannot start: it cannot be scheduled: unbound PVC";
    says(json!({"conditions": unbound}), words).await;

    let crashing = broker.sharing_its_store();
    ns.delete(Kind::POD, "pinot-broker-1").await;
    ns.broker_pod("pinot-broker-1", &crashing, json!({})).await;
    ns.report_pod("pinot-broker-1", &crashing, false).await;
    crashing.stop();
    let container = json!({
        "name": "broker", "image": "pinot", "imageID": "", "ready": false, "restartCount": 4,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}},
    });
    let words = "cannot start: container broker exited with 137: OOMKilled";
    says(json!({"containerStatuses": [container]}), words).await;
}
