//! A run's record stays true, whatever happens to the process that writes it.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use testkit::cluster::{
    Gateway, Kind, Link, Namespace, Operator, RELEASE, Signal, assert_has, long_lease, short_lease,
    text, time,
};

/// Leaves a `Running` run of `pinot` that the leader did not start.
async fn plant(ns: &Namespace, name: &str, lease: &str) -> Value {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let runner = json!({"identity": "ghost_1", "lease": lease, "term": 1});
    let status = json!({"phase": "Running", "runner": runner, "startTime": now, "deleted": 7});
    // Or it would take the run for a user's, in the moment before that has a status.
    let leader = ns.release(RELEASE).leader().await;
    leader.signal(Signal::STOP);
    ns.create_run(name, json!({"policy": "pinot"})).await;
    let part = format!("{name}/status");
    ns.patch(Kind::RUN, &part, json!({"status": status})).await;
    leader.signal(Signal::CONT);
    status
}

#[tokio::test]
async fn after_kill_9_the_next_leader_reaps_the_run_and_then_finishes_the_work() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 5).await;
    let release = ns.install(short_lease(2)).await;
    let (runs, leases) = (ns.journal(Kind::RUN).await, ns.journal(Kind::LEASE).await);
    let orphan = ns.stalled_run(&broker, json!({})).await;
    ns.until(Kind::RUN, &orphan, json!({"status": {"deleted": 10}}))
        .await;
    let (leader, next) = (release.leader().await, release.term().await + 1);

    leader.lose_node();
    ns.until_event("RunInterrupted").await;
    broker.release();
    let policy = ns.until_ready("pinot").await;

    let taken = leases
        .first(json!({"spec": {"leaseTransitions": next}}))
        .await;
    let reaped = runs
        .first(json!({"status": {"reason": "Interrupted"}}))
        .await;
    let started = runs
        .first(json!({"status": {"runner": {"term": next}}}))
        .await;
    assert!(taken.revision < reaped.revision && reaped.revision < started.revision);
    let status = &reaped.object["status"];
    assert_has(status, json!({"phase": "Failed", "deleted": 10}));
    assert!(text(&status["message"]).contains(leader.name()), "{status}");
    assert_has(&policy["status"], json!({"totals": {"deleted": 100}}));
    assert_eq!((broker.expired(), broker.live()), (0, 5));
}

#[tokio::test]
async fn an_orphan_that_appears_later_is_reaped_even_if_the_first_try_fails() {
    let ns = Namespace::new().await;
    ns.broker(0, 0).await;
    let release = ns.install(json!({})).await;
    ns.policy("pinot", json!({})).await;
    ns.until_ready("pinot").await;
    let rules = release.forbid("cleanupruns/status").await;

    plant(&ns, "orphan", &format!("{}/{RELEASE}", ns.name())).await;
    ns.until_forbidden("cleanupruns/status").await;
    release.permit(rules).await;

    let status = ns.until_final("orphan").await;
    assert_has(&status, json!({"reason": "Interrupted", "deleted": 7}));
    assert!(text(&status["message"]).contains("ghost_1"), "{status}");
}

#[tokio::test]
async fn an_orphan_whose_policy_is_gone_is_reaped_too() {
    let ns = Namespace::new().await;
    ns.install(json!({})).await;

    plant(&ns, "orphan", &format!("{}/{RELEASE}", ns.name())).await;

    let status = ns.until_final("orphan").await;
    assert_has(&status, json!({"phase": "Failed", "reason": "Interrupted"}));
}

#[tokio::test]
async fn a_run_under_another_lease_is_warned_of_and_left_until_its_timeout() {
    let ns = Namespace::new().await;
    ns.broker(0, 0).await;
    ns.install(json!({})).await;
    ns.policy("pinot", json!({"limits": {"runTimeout": "10s"}}))
        .await;
    ns.until_ready("pinot").await;

    let planted = plant(&ns, "foreign", "elsewhere/other-release").await;

    let warning = ns.until_event("ForeignRun").await;
    assert!(warning.contains("elsewhere/other-release"), "{warning}");
    let reaped = ns.until_final("foreign").await;
    let timeout = time(&planted["startTime"]) + Duration::from_secs(10);
    assert!(time(&reaped["completionTime"]) >= timeout, "{reaped}");
}

async fn a_final_write_lands_after(outage: Link) {
    let ns = Namespace::new().await;
    let broker = ns.broker(30, 0).await;
    // The Lease outlasts the outage, so the record is still this leader's to write.
    let release = ns.install(long_lease()).await;
    let leader = release.leader().await;
    let run = ns.stalled_run(&broker, json!({})).await;

    leader.set_link(outage);
    broker.release();
    broker.until_clean().await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    leader.set_link(Link::Up);

    let whole = json!({"phase": "Succeeded", "deleted": 30});
    assert_has(&ns.until_final(&run).await, whole);
    let policy = ns.until_ready("pinot").await;
    assert_has(&policy["status"], json!({"totals": {"deleted": 30}}));
    assert_eq!(ns.list(Kind::RUN).await.len(), 1);
}

#[tokio::test]
async fn a_final_write_that_is_lost_is_retried() {
    a_final_write_lands_after(Link::Cut).await;
}

#[tokio::test]
async fn a_final_write_whose_reply_is_lost_counts_once() {
    a_final_write_lands_after(Link::LosingReplies).await;
}

#[tokio::test]
async fn a_run_that_someone_else_has_ended_stays_as_they_ended_it() {
    let ns = Namespace::new().await;
    let broker = ns.broker(30, 0).await;
    let leader = ns.install(json!({})).await.leader().await;
    let run = ns.stalled_run(&broker, json!({})).await;

    // The leader finishes on what it knew, so its final write meets a conflict.
    leader.set_link(Link::Hung);
    let ended = json!({"status": {"phase": "Failed", "reason": "Cancelled"}});
    let ended = ns.patch(Kind::RUN, &format!("{run}/status"), ended).await;
    broker.release();
    broker.until_clean().await;
    leader.set_link(Link::Up);

    ns.run("next", json!({"policy": "pinot"})).await;
    assert_eq!(ns.get(Kind::RUN, &run).await["status"], ended["status"]);
}

#[tokio::test]
async fn a_crash_between_a_runs_end_and_the_totals_counts_it_once() {
    let ns = Namespace::new().await;
    let broker = ns.broker(30, 0).await;
    let release = ns.install(json!({})).await;
    let leader = release.leader().await;
    let no_history = json!({"history": {"succeeded": 0}});
    let run = ns.stalled_run(&broker, no_history).await;
    let rules = release.forbid("responsestorepolicies/status").await;
    broker.release();
    ns.until_final(&run).await;
    ns.until_forbidden("responsestorepolicies/status").await;

    leader.lose_node();
    release.permit(rules).await;
    leader.regain_node();
    ns.until_ready("pinot").await;
    leader.kill();

    ns.run("next", json!({"policy": "pinot"})).await;
    let status = ns.until_status("pinot", json!({"lastRun": {"name": "next"}}));
    assert_has(&status.await, json!({"totals": {"deleted": 30}}));
}

#[tokio::test]
async fn a_run_whose_start_lands_but_is_answered_with_a_504_is_executed() {
    let ns = Namespace::new().await;
    ns.broker(30, 0).await;
    ns.policy("pinot", json!({"suspend": true})).await;
    let gateway = Gateway::timing_out_on(&ns, ns.path(Kind::RUN, "now/status")).await;
    let watch = format!("--watch-namespaces={}", ns.name());
    let _operator = Operator::start(gateway.kubeconfig(), &[&watch], &[]);

    let run = ns.run("now", json!({"policy": "pinot"})).await;

    assert!(gateway.has_struck());
    assert_has(&run, json!({"phase": "Succeeded", "deleted": 30}));
}

#[tokio::test]
async fn a_result_that_is_refused_is_given_up_and_the_record_blames_no_crash() {
    let ns = Namespace::new().await;
    let broker = ns.broker(30, 0).await;
    let release = ns.install(json!({})).await;
    let run = ns.stalled_run(&broker, json!({})).await;
    let rules = release.forbid("cleanupruns/status").await;

    broker.release();
    release.leader().await.until_logged("giving up").await;
    release.permit(rules).await;

    let status = ns.until_final(&run).await;
    assert!(text(&status["message"]).contains("refused"), "{status}");
    let refused = ns.writes().iter().filter(|write| write.code == 403).count();
    assert!(refused < 40, "{refused}");
    ns.until_ready("pinot").await;
}
