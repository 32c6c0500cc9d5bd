//! Runs that come back from a backup.

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, assert_has, text};
use testkit::pinot::Response;

/// Puts an object back as a backup tool does: without its status, UID and owner.
async fn restore(ns: &Namespace, kind: Kind<'_>, object: &Value) {
    let kept = |field: &str| object["metadata"].get(field).cloned().unwrap_or(json!({}));
    let metadata = json!({"labels": kept("labels"), "annotations": kept("annotations")});
    let fields = json!({"metadata": metadata, "spec": object["spec"]});
    ns.apply(kind, text(&object["metadata"]["name"]), fields)
        .await;
}

#[tokio::test]
async fn no_run_that_has_ended_runs_again_after_a_restore() {
    let ns = Namespace::new().await;
    let broker = ns.broker(5, 0).await;
    let harsh = |policy| json!({"policy": policy, "retention": {"maxAge": "1s", "minAge": "0s"}});
    // As release 0.1 left them: with no mark.
    for (name, policy) in [("earlier", "pinot"), ("orphan", "gone")] {
        ns.create_run(name, harsh(policy)).await;
        let ended = json!({"status": {"phase": "Succeeded"}});
        ns.patch(Kind::RUN, &format!("{name}/status"), ended).await;
    }
    ns.install(json!({})).await;
    ns.policy("pinot", json!({})).await;
    ns.until_ready("pinot").await;
    ns.run("emergency", harsh("pinot")).await;
    let is_marked = |run: &Value| run["metadata"]["annotations"].is_object();
    for name in ["earlier", "orphan"] {
        ns.until_it(Kind::RUN, name, "its mark", is_marked).await;
    }
    let backup = ns.list(Kind::RUN).await;
    for policy in ["pinot", "gone"] {
        ns.policy(policy, json!({"suspend": true})).await;
    }
    ns.kubectl(&["delete", "rsrun", "--all"]).await;
    broker.add(60, Response::live());

    for run in &backup {
        restore(&ns, Kind::RUN, run).await;
    }

    assert_eq!(backup.len(), 4);
    for name in backup.iter().map(|run| text(&run["metadata"]["name"])) {
        let is_scheduled = name.starts_with("pinot-");
        let reason = if is_scheduled {
            "OwnerLost"
        } else {
            "AlreadyStarted"
        };
        assert_has(
            &ns.until_final(name).await,
            json!({"phase": "Failed", "reason": reason}),
        );
    }
    assert_eq!(broker.live(), 60);
}

#[tokio::test]
async fn a_users_run_is_marked_before_it_is_running() {
    let ns = Namespace::new().await;
    ns.broker(0, 0).await;
    ns.install(json!({})).await;
    ns.policy("pinot", json!({"suspend": true})).await;
    let runs = ns.journal(Kind::RUN).await;

    let run = ns.create_run("now", json!({"policy": "pinot"})).await;

    let running = runs.first(json!({"status": {"phase": "Running"}})).await;
    let mark = json!({"responsestore.dev/started": run["metadata"]["uid"]});
    assert_has(&running.object["metadata"], json!({"annotations": mark}));
}
