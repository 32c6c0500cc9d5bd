//! One replica deletes at a time, whatever happens to it, its network or its Lease.
//! These tests assert order and cause. `scripts/takeover` measures the times.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use testkit::cluster::{Kind, Link, Namespace, RELEASE, Signal, assert_has, short_lease, until};
use testkit::pinot::{Broker, On, Request};

/// So long that a takeover during a test cannot be an expiry.
fn endless_lease(replicas: usize) -> Value {
    json!({"replicaCount": replicas, "leaderElection": {"leaseDuration": "1h"}})
}

fn deletes_in(term: u64, broker: &Broker) -> Vec<Request> {
    broker.requests_that(|r| r.is_delete() && r.sender().is_some_and(|sender| sender.1 == term))
}

fn hours_from_now(hours: i64) -> String {
    let shift = Duration::from_secs(hours.unsigned_abs() * 3600);
    let now = SystemTime::now();
    let time = if hours < 0 { now - shift } else { now + shift };
    humantime::format_rfc3339_micros(time).to_string()
}

/// Starts a run that deletes steadily for longer than any test, and returns its name.
async fn steady_run(ns: &Namespace, broker: &Broker) -> String {
    ns.policy("pinot", json!({"limits": {"deletesPerSecond": 10}}))
        .await;
    broker.until_asked(3, On::Delete).await;
    ns.until_running().await
}

/// Edits the Lease with this patch, or deletes it if there is none.
async fn tamper(ns: &Namespace, patch: &Value) {
    match patch {
        Value::Null => ns.delete(Kind::LEASE, RELEASE).await,
        spec => drop(ns.patch(Kind::LEASE, RELEASE, json!({"spec": spec})).await),
    }
}

#[tokio::test]
async fn on_sigterm_the_leader_records_its_run_and_hands_over_without_an_expiry() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 0).await;
    let release = ns.install(endless_lease(2)).await;
    let (runs, leases) = (ns.journal(Kind::RUN).await, ns.journal(Kind::LEASE).await);
    ns.stalled_run(&broker, json!({})).await;
    let (leader, term) = (release.leader().await, release.term().await);

    ns.delete(Kind::POD, leader.name()).await;

    assert!(leader.operator().until_exit().await.success());
    let recorded = json!({"status": {"reason": "Interrupted", "deleted": 10}});
    let recorded = runs.first(recorded).await;
    let released = leases
        .first(json!({"spec": {"holderIdentity": null}}))
        .await;
    assert!(recorded.revision < released.revision);
    broker.release();
    ns.until_ready("pinot").await;
    assert_eq!(deletes_in(term, &broker).len(), 14);
    assert_eq!(deletes_in(term + 1, &broker).len(), 90);
}

#[tokio::test]
async fn a_restarted_container_takes_its_predecessors_lease_without_an_expiry() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 0).await;
    let release = ns.install(endless_lease(2)).await;
    let run = ns.stalled_run(&broker, json!({})).await;
    let (leader, term) = (release.leader().await, release.term().await);

    leader.kill();

    assert_has(
        &ns.until_final(&run).await,
        json!({"reason": "Interrupted"}),
    );
    assert_eq!(release.leader().await.name(), leader.name());
    assert_eq!(release.term().await, term + 1);
    broker.release();
    broker.until_clean().await;
}

#[tokio::test]
async fn a_leader_paused_past_its_lease_deletes_no_more_and_leaves_its_reaped_record() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 0).await;
    let release = ns.install(short_lease(2)).await;
    let run = ns.stalled_run(&broker, json!({})).await;
    let (leader, term) = (release.leader().await, release.term().await);

    leader.signal(Signal::STOP);
    let reaped = ns.until_final(&run).await;
    release.successor(&leader).await.lose_node();
    // It wakes to four answers, with work left to do and only its own clock to stop it.
    leader.set_link(Link::Hung);
    broker.release();
    leader.signal(Signal::CONT);
    leader.until_logged("run finished").await;
    leader.set_link(Link::Up);
    ns.until_ready("pinot").await;

    assert_eq!(deletes_in(term, &broker).len(), 14);
    assert_eq!(ns.get(Kind::RUN, &run).await["status"], reaped);
    assert_eq!(leader.restarts(), 0);
}

async fn a_cut_off_leader_stops_before_the_next_begins(link: Link) {
    let ns = Namespace::new().await;
    let broker = ns.broker(1500, 0).await;
    let release = ns.install(short_lease(2)).await;
    let leases = ns.journal(Kind::LEASE).await;
    let run = steady_run(&ns, &broker).await;
    let (leader, term) = (release.leader().await, release.term().await);

    leader.set_link(link);
    let reaped = ns.until_final(&run).await;
    leader.set_link(Link::Up);
    leader.until_leading(false).await;
    release.until_renewed(6).await;

    let taken = leases.first(json!({"spec": {"leaseTransitions": term + 1}}));
    assert!(deletes_in(term, &broker).pop().unwrap().at < taken.await.at);
    assert_eq!(reaped["reason"], "Interrupted");
    assert_eq!(ns.get(Kind::RUN, &run).await["status"], reaped);
    assert_eq!(leader.restarts(), 0);
}

#[tokio::test]
async fn a_leader_whose_connections_are_cut_stops_before_the_next_begins() {
    a_cut_off_leader_stops_before_the_next_begins(Link::Cut).await;
}

#[tokio::test]
async fn a_leader_whose_requests_arrive_late_stops_before_the_next_begins() {
    a_cut_off_leader_stops_before_the_next_begins(Link::Hung).await;
}

#[tokio::test]
async fn a_leader_whose_replies_are_lost_stops_before_the_next_begins() {
    a_cut_off_leader_stops_before_the_next_begins(Link::LosingReplies).await;
}

#[tokio::test]
async fn a_lease_that_is_tampered_with_under_a_leader_gives_no_second_one() {
    let ns = Namespace::new().await;
    let broker = ns.broker(1500, 0).await;
    let release = ns.install(json!({"replicaCount": 3})).await;
    steady_run(&ns, &broker).await;
    let leader = release.leader().await;

    for patch in [
        Value::Null,
        json!({"holderIdentity": null}),
        json!({"leaseDurationSeconds": 1}),
        json!({"renewTime": hours_from_now(-5)}),
    ] {
        tamper(&ns, &patch).await;
        assert_eq!(release.leader().await.name(), leader.name(), "{patch}");
        release.until_renewed(2).await;
    }

    let by_leader = |delete: &Request| leader.is(delete.sender().unwrap().0);
    assert!(broker.deletes().iter().all(by_leader));
}

/// The leader cannot see or undo the edit, and goes on deleting until its deadline.
async fn a_standby_outwaits_a_cut_off_leader_despite(patch: Value) {
    let ns = Namespace::new().await;
    let broker = ns.broker(1500, 0).await;
    let release = ns.install(short_lease(2)).await;
    steady_run(&ns, &broker).await;
    release.until_renewed(2).await;
    let (leader, term) = (release.leader().await, release.term().await);
    let leases = ns.journal(Kind::LEASE).await;

    leader.set_link(Link::Hung);
    tamper(&ns, &patch).await;
    let taken = leases.first(json!({"spec": {"leaseTransitions": term + 1}}));
    let taken = taken.await.at;
    leader.until_logged("no longer leading").await;
    until("the next term", || {
        !deletes_in(term + 1, &broker).is_empty()
    })
    .await;
    release.until_renewed(2).await;

    assert!(deletes_in(term, &broker).pop().unwrap().at < taken);
}

#[tokio::test]
async fn a_standby_outwaits_the_leader_of_a_deleted_lease() {
    a_standby_outwaits_a_cut_off_leader_despite(Value::Null).await;
}

#[tokio::test]
async fn a_standby_outwaits_the_leader_of_a_blanked_and_shortened_lease() {
    let patch = json!({"holderIdentity": null, "leaseDurationSeconds": 1});
    a_standby_outwaits_a_cut_off_leader_despite(patch).await;
}

#[tokio::test]
async fn a_lease_from_hours_ago_is_not_taken_early() {
    a_standby_outwaits_a_cut_off_leader_despite(json!({"renewTime": hours_from_now(-5)})).await;
}

#[tokio::test]
async fn a_lease_from_hours_ahead_is_taken_all_the_same() {
    a_standby_outwaits_a_cut_off_leader_despite(json!({"renewTime": hours_from_now(5)})).await;
}

#[tokio::test]
async fn after_an_api_outage_work_resumes_with_no_restart() {
    let ns = Namespace::new().await;
    let broker = ns.broker(100, 0).await;
    let release = ns.install(json!({"replicaCount": 2})).await;
    let run = ns.stalled_run(&broker, json!({})).await;
    let replicas = release.replicas();

    replicas
        .iter()
        .for_each(|replica| replica.set_link(Link::Cut));
    for replica in &replicas {
        replica.until_leading(false).await;
        let operator = replica.operator();
        assert_eq!(operator.probe("/healthz").await, 200);
        assert_eq!(operator.probe("/readyz").await, 200);
    }
    broker.release();
    replicas
        .iter()
        .for_each(|replica| replica.set_link(Link::Up));

    ns.until_ready("pinot").await;
    assert_has(
        &ns.until_final(&run).await,
        json!({"reason": "Interrupted"}),
    );
    assert_eq!(broker.expired(), 0);
    assert!(replicas.iter().all(|replica| replica.restarts() == 0));
}
