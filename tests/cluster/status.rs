//! What users see of a policy: conditions, columns, events and logs.

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, assert_has, condition, short_lease, text};
use testkit::pinot::{Fault, On, Response};

fn cells(table: &str, row: usize) -> Vec<&str> {
    let cells = table.lines().nth(row).expect("a row").split("  ");
    cells
        .map(str::trim)
        .filter(|cell| !cell.is_empty())
        .collect()
}

#[tokio::test]
async fn kubectl_get_shows_how_a_policy_and_its_runs_are_doing() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 2).await;
    broker.add(12, Response::expired().bytes(103 << 20));
    ns.install(json!({})).await;
    ns.policy("pinot", json!({})).await;
    let policy = ns.until_ready("pinot").await;

    let policies = ns.kubectl(&["get", "rsp"]).await;
    let runs = ns.kubectl(&["get", "rsrun"]).await;

    let head = "NAME,READY,GUARDED,BROKERS,LAST RUN,DELETED,FREED,NEXT RUN,USED,LIMIT,STATUS";
    assert_eq!(cells(&policies, 0).join(","), head);
    let (row, next) = (cells(&policies, 1), text(&policy["status"]["nextRunTime"]));
    let message = text(&condition(&policy, "Ready")["message"]);
    let used = text(&policy["status"]["fullest"]["used"]);
    assert_eq!(row[..3], ["pinot", "True", "1"]);
    assert_eq!(row[4..], ["12", "1.2Gi", next, used, "none", message]);
    let row = cells(&runs, 1);
    assert_eq!(row[1..6], ["pinot", "Succeeded", "Succeeded", "14", "12"]);
}

#[tokio::test]
async fn ready_is_unknown_until_a_generations_first_run_ends_and_then_holds_during_the_next() {
    let ns = Namespace::new().await;
    let broker = ns.broker(20, 0).await;
    ns.install(json!({})).await;
    let first = ns.stalled_run(&broker, json!({})).await;
    let unknown = json!([{"type": "Ready", "status": "Unknown", "reason": "Progressing"}]);
    ns.until_status("pinot", json!({"activeRun": first, "conditions": unknown}))
        .await;
    broker.release();
    ns.until_ready("pinot").await;
    ns.kubectl(&["wait", "rsrun", &first, "--for=condition=Complete"])
        .await;

    broker.hold_lists();
    ns.create_run("next", json!({"policy": "pinot"})).await;
    broker.until_held(1).await;
    let policy = ns.get(Kind::POLICY, "pinot").await;
    assert_eq!(condition(&policy, "Ready")["status"], "True");

    ns.edit_policy("pinot", json!({"interval": "1h"})).await;
    ns.until_condition("pinot", "Ready", "Unknown").await;
}

#[tokio::test]
async fn kubectl_describe_shows_a_success_and_a_failure_as_events() {
    let ns = Namespace::new().await;
    let broker = ns.broker(17, 0).await;
    ns.install(json!({})).await;
    ns.policy("pinot", json!({})).await;
    let success = ns.until_event("RunSucceeded").await;

    broker.fail(On::List, Fault::status(403, "no"));
    ns.run("refused", json!({"policy": "pinot"})).await;
    let failure = ns.until_event("RunFailed").await;

    assert!(success.contains("17") && failure.contains("403"));
    let described = ns.kubectl(&["describe", "rsp", "pinot"]).await;
    let (_, events) = described.split_once("\nEvents:").expect("events");
    let shows = |kind, note| events.lines().any(|l| l.contains(kind) && l.contains(note));
    assert!(shows("Normal", &success), "{events}");
    assert!(shows("Warning", &failure), "{events}");
}

#[tokio::test]
async fn between_runs_nothing_is_written_but_the_lease() {
    let ns = Namespace::new().await;
    ns.broker(5, 0).await;
    let release = ns.install(short_lease(2)).await;
    ns.policy("pinot", json!({})).await;
    ns.policy("asleep", json!({"suspend": true})).await;
    ns.policy("invalid", json!({"schedule": "61 * * * *"}))
        .await;
    ns.until_ready("pinot").await;
    ns.until_failing("invalid").await;
    release.until_renewed(4).await;
    let before = ns.writes().len();

    let label = json!({"metadata": {"labels": {"team": "data"}}});
    for policy in ["pinot", "asleep", "invalid"] {
        ns.patch(Kind::POLICY, policy, label.clone()).await;
    }
    release.until_renewed(10).await;

    let since = ns.writes().split_off(before);
    assert!(since.len() >= 9, "the audit log is not working: {since:?}");
    assert!(since.iter().all(|w| w.resource == "leases"), "{since:?}");
}

#[tokio::test]
async fn json_logs_are_one_object_a_line() {
    let ns = Namespace::new().await;
    ns.broker(5, 0).await;
    let release = ns.install(json!({"logFormat": "json"})).await;

    ns.policy("pinot", json!({})).await;
    let finished = release.leader().await.until_logged("run finished").await;

    let parse = |line: &str| serde_json::from_str::<Value>(line).expect(line);
    assert!(release.logs().lines().map(parse).all(|l| l.is_object()));
    let fields = json!({"level": "INFO", "phase": "Succeeded", "span": {"policy": "pinot"}});
    assert_has(&parse(&finished), fields);
}
