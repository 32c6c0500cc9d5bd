//! When `setup` takes its change back, and when it leaves it.

use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use testkit::cluster::{Kind, Link, Namespace, Output, Proxy, operator_binary};
use testkit::node::STATEFUL_SET;
use testkit::pinot::Login;
use tokio::time::sleep;

use super::{FLAGS, brokers, on_https, pass_the_trial, report_ready, roll_out, set_up};

/// All that `setup` may change.
async fn state(ns: &Namespace) -> Value {
    let specs = |objects: Vec<Value>| Vec::from_iter(objects.iter().map(|it| it["spec"].clone()));
    let mut secrets = ns.list(Kind::SECRET).await;
    secrets.retain(|secret| secret["type"] == "Opaque");
    let secrets = Vec::from_iter(secrets.iter().map(|secret| &secret["data"]));
    json!([
        specs(ns.list(STATEFUL_SET).await),
        specs(ns.list(Kind::POLICY).await),
        secrets
    ])
}

/// Waits for a generation of the StatefulSet, and says that admission refuses the controller's pod.
async fn refuse_the_pod(ns: &Namespace, generation: u32) {
    let changed = json!({"metadata": {"generation": generation}});
    let set = ns.until(STATEFUL_SET, "pinot-broker", changed).await;
    let status =
        json!({"observedGeneration": generation, "readyReplicas": 0, "updatedReplicas": 0});
    ns.patch(
        STATEFUL_SET,
        "pinot-broker/status",
        json!({"status": status}),
    )
    .await;
    let about = json!({"namespace": ns.name(), "uid": set["metadata"]["uid"]});
    let event =
        json!({"involvedObject": about, "reason": "FailedCreate", "message": "no seccomp here"});
    ns.apply(Kind("v1", "Event"), "refused", event).await;
}

/// Runs `setup` with a controller that cannot create the new pod, and can create the former one.
async fn fail_and_recover(ns: &Namespace, flags: &str, generation: u32) -> String {
    ns.limit_pods(0).await;
    let (output, ()) = tokio::join!(ns.setup(flags), async {
        refuse_the_pod(ns, generation).await;
        roll_out(ns, generation + 1).await;
    });
    output.failed()
}

#[tokio::test]
async fn a_pod_that_its_controller_cannot_create_has_all_taken_back_long_before_the_timeout() {
    let ns = brokers(json!({})).await;
    let before = state(&ns).await;

    let error = fail_and_recover(&ns, &format!("{FLAGS} --yes --timeout=1h"), 2).await;

    for words in [
        "Going on without the trial pod",
        "! statefulset/pinot-broker cannot create a pod: no seccomp here",
        "The change was taken back",
    ] {
        assert!(error.contains(words), "{error}");
    }
    assert_eq!(state(&ns).await, before);
}

#[tokio::test]
async fn a_second_setup_goes_back_to_what_the_first_had_made() {
    let ns = brokers(json!({})).await;
    let flags = format!("{FLAGS} --yes");
    let (first, ()) = tokio::join!(ns.setup(&flags), async {
        pass_the_trial(&ns).await;
        ns.until_count(Kind::POLICY, 1).await;
        let mut edits = on_https();
        edits["dryRun"] = true.into();
        edits["guard"]["capacity"] = "1Gi".into();
        ns.edit_policy("pinot", edits).await;
        roll_out(&ns, 2).await;
    });
    first.succeeded();
    let before = state(&ns).await;

    let error = fail_and_recover(&ns, "--yes --size=1Gi --image=sidecar:2", 3).await;

    assert!(error.contains("Added a certificate"), "{error}");
    assert_eq!(state(&ns).await, before);
    let (output, ()) = tokio::join!(ns.setup("--undo --yes"), roll_out(&ns, 5));
    output.succeeded();
    assert!(
        !ns.broker_template()
            .await
            .to_string()
            .contains("response-store")
    );
}

#[tokio::test]
async fn nothing_is_taken_back_if_a_broker_was_down_from_the_start() {
    let ns = brokers(json!({})).await;
    set_up(&ns, "").await;
    refuse_the_pod(&ns, 2).await;
    ns.limit_pods(0).await;

    let error = ns
        .setup("--yes --image=sidecar:2 --timeout=2s")
        .await
        .failed();

    assert!(error.contains("What was changed stays"), "{error}");
    assert!(ns.broker_template().await.to_string().contains("sidecar:2"));
}

#[tokio::test]
async fn nothing_is_taken_back_once_a_broker_has_come_back_with_the_change() {
    let ns = brokers(json!({"replicas": 2})).await;
    let status = json!({"replicas": 2, "readyReplicas": 2, "updatedReplicas": 2});
    ns.patch(
        STATEFUL_SET,
        "pinot-broker/status",
        json!({"status": status}),
    )
    .await;
    ns.limit_pods(0).await;

    let flags = format!("{FLAGS} --yes");
    let (output, ()) = tokio::join!(ns.setup(&flags), async {
        let changed = json!({"metadata": {"generation": 2}});
        ns.until(STATEFUL_SET, "pinot-broker", changed).await;
        ns.limit_pods(1).await;
        let address = "127.0.0.1:1".parse().unwrap();
        ns.pod_at("pinot-broker-1", address, json!({})).await;
        refuse_the_pod(&ns, 2).await;
    });

    assert!(output.failed().contains("What was changed stays"));
    assert!(ns.broker_template().await.to_string().contains("sidecar:1"));
}

#[tokio::test]
async fn credentials_that_the_operator_cannot_use_stop_it_before_any_restart() {
    let ns = brokers(json!({})).await;
    let broker = ns.broker(0, 0).await;
    broker.require(Login::basic("cleaner", "right"));
    ns.install(json!({"rbac": {"secretNames": ["wrong"]}}))
        .await;
    report_ready(&ns).await;
    ns.limit_pods(0).await;
    let labelled = json!({"labels": {"responsestore.dev/credentials": "true"}});
    for (name, password, reason) in [
        ("unreadable", "right", "SecretUnusable"),
        ("wrong", "wrong", "Unauthorized"),
    ] {
        let data = json!({"username": "cleaner", "password": password});
        ns.apply(
            Kind::SECRET,
            name,
            json!({"metadata": labelled, "stringData": data}),
        )
        .await;
        let before = state(&ns).await;

        let error = ns
            .setup(&format!("{FLAGS} --yes --credentials-secret={name}"))
            .await
            .failed();

        assert!(
            error.contains(reason) && error.contains("No broker was touched"),
            "{error}"
        );
        assert_eq!(state(&ns).await, before);
    }
    let set = ns.get(STATEFUL_SET, "pinot-broker").await;
    assert_eq!(set["metadata"]["generation"], 1);
}

#[tokio::test]
async fn an_outage_of_the_api_server_at_the_timeout_only_delays_taking_the_change_back() {
    let ns = brokers(json!({})).await;
    ns.limit_pods(0).await;
    let before = state(&ns).await;
    let view = ["config", "view", "--raw", "--flatten", "-o=json"];
    let mut config: Value = serde_json::from_str(&ns.kubectl(&view).await).unwrap();
    let server = &mut config["clusters"][0]["cluster"]["server"];
    let address = server.as_str().unwrap().trim_start_matches("https://");
    let proxy = Proxy::to(address.parse().unwrap());
    *server = format!("https://{}", proxy.address()).into();
    let mut setup = Command::new(operator_binary());
    setup.env("KUBECONFIG", Namespace::file(&config.to_string()));
    setup
        .args(["setup", "--yes", "--timeout=14s"])
        .args(FLAGS.split(' '));

    let (output, ()) = tokio::join!(Output::of(setup), async {
        refuse_the_pod(&ns, 2).await;
        sleep(Duration::from_secs(11)).await;
        proxy.set(Link::Cut);
        sleep(Duration::from_secs(5)).await;
        proxy.set(Link::Up);
        roll_out(&ns, 3).await;
    });

    let error = output.failed();
    assert!(
        error.contains("Restored statefulset/pinot-broker"),
        "{error}"
    );
    assert_eq!(state(&ns).await[0], before[0]);
}

#[tokio::test]
async fn undo_frees_a_broker_that_is_still_stuck_after_the_template_was_restored() {
    let ns = brokers(json!({})).await;
    let set = ns.get(STATEFUL_SET, "pinot-broker").await;
    let status = json!({"readyReplicas": 0, "updatedReplicas": 0, "updateRevision": "restored"});
    ns.patch(
        STATEFUL_SET,
        "pinot-broker/status",
        json!({"status": status}),
    )
    .await;
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "pinot-broker", "uid": set["metadata"]["uid"]});
    let mut pod = set["spec"]["template"].clone();
    pod["metadata"]["ownerReferences"] = json!([owner]);
    pod["spec"]["initContainers"] = json!([{"name": "response-store", "image": "sidecar:1"}]);
    ns.apply(Kind::POD, "pinot-broker-0", pod).await;
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "message": "no room"});
    let status = json!({"status": {"conditions": [unscheduled]}});
    ns.patch(Kind::POD, "pinot-broker-0/status", status).await;

    let (output, ()) = tokio::join!(ns.setup("--undo --yes"), async {
        ns.until_count(Kind::POD, 0).await;
        report_ready(&ns).await;
    });

    assert!(output.succeeded().contains("Delete pod pinot-broker-0"));
}
