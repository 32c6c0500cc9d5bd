//! Several brokers write to one directory.

use super::*;

/// The first broker is written to, and the second holds 45Mi.
fn shared() -> Story {
    let story = Story::lasting(60).shared().with_sidecar();
    story
        .holding(Holding::of(1, "orders", 45, MI))
        .written_by(Writer::steady(0, 2 * MI, 0..60))
}

#[test]
fn what_a_broker_holds_counts_while_it_is_down_or_slow_and_is_deleted() {
    for fault in [
        Fault::Dead,
        Fault::Frozen,
        Fault::Slow(1500),
        Fault::Absent,
        Fault::FailingDeletes,
    ] {
        let played = play(&shared().with(1, fault, 3..99));
        assert!(played.peak() < 88, "{fault:?} {}", played.peak());
        assert!(played.lost("orders") >= 10, "{fault:?}");
        let reported = played.world.lock().reported.last_listings();
        let tables = reported
            .values()
            .flatten()
            .flat_map(|it| it.summary.tables.iter());
        let in_tables: u128 = tables.map(|(_, usage)| usage.disk).sum();
        assert!(in_tables < u128::from(88 * MI), "{fault:?}");
    }
}

#[test]
fn a_slow_list_is_not_waited_for_while_another_brokers_sidecar_shows_the_store() {
    let story = shared().with(1, Fault::SidecarDead, ALWAYS);
    let played = play(&story.with(1, Fault::SlowList(17), ALWAYS));
    assert!(played.peak() < 95, "{}", played.peak());
}

#[test]
fn without_a_sidecar_a_broker_that_is_down_keeps_its_last_size() {
    let mut story = shared().with(1, Fault::Dead, 3..99);
    story.sidecar = false;
    assert!(play(&story).peak() < 95);
}

#[test]
fn a_list_that_hangs_holds_up_no_other_broker_even_one_whose_own_list_fails() {
    let mut story =
        shared()
            .with(1, Fault::SlowList(500), 3..99)
            .with(0, Fault::FailingList(0), 3..8);
    story.sidecar = false;
    story.free_at = Some(40);

    let played = play(&story);

    assert!(played.peak() < 95, "{}", played.peak());
    assert!(played.has_freed());
}

#[test]
fn only_a_sidecar_lets_a_guard_reclaim_what_a_departed_broker_left() {
    for (sidecar, reason) in [(false, "SidecarRequired"), (true, "Guarded")] {
        let mut story = shared().with(1, Fault::Absent, ALWAYS);
        story.sidecar = sidecar;

        let played = play(&story);

        assert_eq!(played.guard_run().counters.reclaimed > 0, sidecar);
        assert_eq!(played.reason_at(60), reason);
    }
}

#[test]
fn a_broker_whose_pod_is_not_ready_is_evicted_from_while_the_other_is_down() {
    let story = shared().with(1, Fault::Dead, 3..99);
    assert!(play(&story.with(0, Fault::Unready, 3..99)).peak() < 95);
}

#[test]
fn without_a_sidecar_a_broker_whose_deletes_fail_holds_up_no_other() {
    let mut story = shared().with(1, Fault::FailingDeletes, ALWAYS);
    story.sidecar = false;
    assert!(play(&story).peak() < 100);
}

#[test]
fn a_frozen_broker_does_not_hold_up_a_run_that_frees_the_store() {
    let mut story = Story::lasting(40)
        .shared()
        .holding(Holding::of(1, "exports", 70, MI));
    story.free_at = Some(30);

    let played = play(&story.with(0, Fault::Frozen, ALWAYS));

    assert!(played.world.lock().disks[0].size() <= 20 * MI);
}
