//! The record of deletions, and the command `why` that reads it.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, assert_has, operator_binary, short_lease, text};
use testkit::pinot::{Fault, Login, On, Response};
use testkit::sidecar::Sidecar;
use testkit::sweep::Sweep;

use crate::connection::secret;

const MI: u64 = 1 << 20;

fn command(ns: &Namespace, name: &str) -> Sweep {
    Sweep::command(operator_binary(), name).env("KUBECONFIG", ns.kubeconfig().to_str().unwrap())
}

pub fn why(ns: &Namespace, id: &str) -> Sweep {
    command(ns, "why").args(["pinot", id, "--direct"])
}

fn export() -> Response {
    Response::live().bytes(MI - 8192).tables(&["exports"])
}

fn recorded(run: &Value) -> Vec<&str> {
    let responses = run["status"]["deletions"]["responses"].as_array();
    let responses = responses.into_iter().flatten();
    responses.map(|response| text(&response["id"])).collect()
}

#[tokio::test]
async fn a_stored_response_is_found_on_its_broker_with_no_operator_and_no_list() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 0, 0).await;
    brokers[1].require(Login::bearer("t0ken"));
    secret(&ns, "login", json!({"token": "t0ken"})).await;
    let id = brokers[1].add(1, export()).remove(0);
    let connection = json!({"credentialsSecret": "login"});
    ns.policy("pinot", json!({"connection": connection})).await;

    let shown = why(&ns, &id).run().await;

    shown.exited(0).says("is still stored").says("1.0Mi");
    shown
        .says("Broker     pinot-broker-1")
        .says("Expires    20");
    assert!(brokers.iter().all(|broker| broker.lists().is_empty()));
}

#[tokio::test]
async fn it_names_the_run_and_the_rule_of_a_regular_run_and_of_free() {
    let ns = Namespace::new().await;
    let broker = ns.broker(5, 0).await;
    let old = broker
        .add(1, export().age(Duration::from_secs(600)))
        .remove(0);
    let young = broker
        .add(1, export().bytes(3 * MI).age(Duration::ZERO))
        .remove(0);
    ns.operator(&[]);
    let spec = json!({"interval": "1d", "retention": {"maxAge": "5m"}});
    ns.policy("pinot", spec).await;
    let regular = ns.until_ready("pinot").await["status"]["lastRun"]["name"].take();
    let free = command(&ns, "free").args(["pinot", "--to=2Mi"]);
    free.run().await.exited(0);

    let aged = why(&ns, &old).args(["-o", "json"]).run().await;
    let freed = why(&ns, &young).run().await;

    let expected = json!({"run": regular, "rule": "tooOld", "broker": "pinot-broker-0", "tables": ["exports"], "bytes": MI});
    assert_has(&aged.exited(0).status, json!({"deleted": expected}));
    assert!(text(&aged.status["deleted"]["age"]).starts_with("10m"));
    freed.exited(0).says("by run pinot-free-").says("pressure");
    freed.says("a larger target than the 2.0Mi");
    freed.says("Last read  not known");
    assert_eq!(recorded(&ns.get(Kind::RUN, text(&regular)).await), [&old]);
}

#[tokio::test]
async fn only_a_response_that_no_run_deleted_gets_the_other_causes_and_the_brokers_start() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    let ids = broker.add(230, export());
    ns.operator(&[]);
    let policy = json!({"interval": "1d", "retention": {"maxAge": "1ms", "minAge": "0s"}});
    let created = ns.policy("pinot", policy).await["metadata"]["creationTimestamp"].take();
    ns.until_ready("pinot").await;

    let shown = why(&ns, "42").run().await;

    shown.exited(1).says("is on no broker");
    shown.says(&format!("complete since {}", text(&created)));
    shown.says("leaves no deletes out").says("sweep");
    shown.says("pinot-broker-0 last started at 20");
    for id in ids.iter().step_by(23).chain(ids.last()) {
        why(&ns, id).run().await.exited(0).says("tooOld");
    }
}

#[tokio::test]
async fn a_user_who_may_only_read_policies_and_runs_is_told_that_no_broker_was_asked() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    let old = broker
        .add(1, export().age(Duration::from_secs(600)))
        .remove(0);
    let stored = broker.add(1, export().age(Duration::ZERO)).remove(0);
    ns.operator(&[]);
    ns.policy("pinot", json!({"retention": {"maxAge": "5m"}}))
        .await;
    ns.until_ready("pinot").await;
    ns.kubectl(&[
        "create",
        "role",
        "read",
        "--verb=get,list",
        "--resource=rsp,rsrun",
    ])
    .await;
    ns.bind_role("read", "tenant").await;

    let deleted = why(&ns, &old).args(["--as=tenant"]).run().await;
    let unknown = why(&ns, &stored).args(["--as=tenant"]).run().await;

    deleted
        .exited(0)
        .says("tooOld")
        .says("brokers were not asked");
    unknown.exited(1).says("may still be stored");
    unknown.says("brokers were not asked").says("forbidden");
}

#[tokio::test]
async fn a_gateway_that_refuses_every_id_is_not_taken_for_a_broker_that_has_it() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    ns.policy("pinot", json!({})).await;

    broker.fail(On::Path("/responseStore/42"), Fault::status(403, ""));
    why(&ns, "42").run().await.exited(0).says("still stored");

    broker.fail(On::Any, Fault::status(403, ""));
    let shown = why(&ns, "42").run().await;
    shown.exited(1).says("pinot-broker-0 could not be asked");
}

#[tokio::test]
async fn a_bad_id_is_refused_before_any_cluster_is_asked() {
    for id in ["", "abc", "1/2", "1?expiredBefore=9", &"1".repeat(20)] {
        let why = Sweep::command(operator_binary(), "why").args(["pinot", id]);
        why.run().await.exited(2).says("copy the requestId");
    }
}

#[tokio::test]
async fn a_guard_runs_record_changes_seldom_names_nothing_stored_and_outlives_its_leader() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    let release = ns.install(short_lease(2)).await;
    let spec = json!({"guard": {"capacity": "100Mi", "highPercent": 80}, "interval": "1d"});
    ns.policy("pinot", spec).await;
    ns.until_ready("pinot").await;
    let (journal, leader) = (ns.journal(Kind::RUN).await, release.leader().await);

    let stuck = broker.add(1, export().undeletable()).remove(0);
    let lied_about = broker.add(1, export()).remove(0);
    let lie = format!("Query Results for {lied_about} deleted.");
    broker.fail(On::DeleteOf(lied_about.clone()), Fault::status(200, &lie));
    let first = broker.add(90, export()).remove(0);
    broker.keep_filling(Duration::from_millis(100), export(), usize::MAX);
    let with_record = |run: &Value| !recorded(run).is_empty();
    let written = journal.first_that("a record", with_record).await.object;
    broker.stop_filling();
    leader.lose_node();
    let name = text(&written["metadata"]["name"]);
    assert_has(
        &ns.until_final(name).await,
        json!({"reason": "Interrupted"}),
    );

    let shown = why(&ns, &first).args(["-o", "json"]).run().await;
    shown
        .exited(0)
        .has("/deleted/run", name)
        .has("/deleted/rule", "pressure");
    let reaped = ns.get(Kind::RUN, name).await;
    assert_eq!(recorded(&reaped), recorded(&written));
    let stored = broker.ids();
    assert!(stored.contains(&stuck) && stored.contains(&lied_about));
    assert!(
        stored
            .iter()
            .all(|id| !recorded(&reaped).contains(&id.as_str()))
    );
    let only_counts =
        |run: &Value| run["status"]["deleted"].as_u64() > Some(0) && !with_record(run);
    let earlier = journal
        .changes()
        .into_iter()
        .filter(|it| only_counts(&it.object));
    assert!(earlier.count() > 0, "each write of progress had a record");
}

#[tokio::test]
async fn a_run_does_not_name_a_response_that_the_broker_reported_deleted_and_kept() {
    for has_sidecar in [false, true] {
        let ns = Namespace::new().await;
        let broker = ns.broker(0, 0).await;
        let ids = broker.add(3, export().age(Duration::from_secs(600)));
        let lie = format!("Query Results for {} deleted.", ids[1]);
        broker.fail(On::DeleteOf(ids[1].clone()), Fault::status(200, &lie));
        let _sidecar = Sidecar::beside(&broker).await;
        let mut spec = json!({"interval": "1d", "retention": {"maxAge": "5m"}});
        if has_sidecar {
            ns.sidecar_token().await;
            spec["sidecar"] = json!({"tokenSecret": "response-store-sidecar"});
        }
        ns.operator(&[]);

        ns.policy("pinot", spec).await;

        let (_, message) = ns.until_failing("pinot").await;
        let run = json!({"status": ns.last_run("pinot").await});
        assert!(
            message.contains("reported deleted are still there"),
            "{message}"
        );
        assert_has(&run, json!({"status": {"deleted": 2, "failed": 1}}));
        assert_eq!(recorded(&run), [&ids[0], &ids[2]]);
        assert!(!run.to_string().contains(&ids[1]));
    }
}

#[tokio::test]
async fn behind_a_gateway_that_refuses_every_lookup_a_second_list_confirms_the_record() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    let ids = broker.add(3, export().age(Duration::from_secs(600)));
    broker.fail(On::Response, Fault::status(403, ""));
    ns.operator(&[]);

    ns.policy(
        "pinot",
        json!({"interval": "1d", "retention": {"maxAge": "5m"}}),
    )
    .await;

    ns.until_ready("pinot").await;
    let run = json!({"status": ns.last_run("pinot").await});
    assert_eq!(recorded(&run), ids);
    assert_eq!(broker.lists().len(), 2);
}
