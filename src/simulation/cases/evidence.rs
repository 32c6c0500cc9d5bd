//! `Guarded` is True only while there is evidence for it.

use super::*;

#[test]
fn a_broker_that_dies_during_an_eviction_is_tried_again_at_a_calm_pace() {
    let mut story = Story::lasting(8)
        .with_sidecar()
        .shared()
        .holding(Holding::of(0, "clicks", 1300, 64 * KI));
    story.deletes_per_second = Some(50);
    story.clocks_ahead_ms = vec![0];

    let played = play(&story.with(0, Fault::Dead, 3..99));

    assert!(played.lost("clicks") > 50);
    assert!(played.world.lock().brokers[0].requests.len() < 100);
}

#[test]
fn a_broker_that_refuses_the_login_is_never_guarded_whatever_its_sidecar_says() {
    let story = Story::lasting(60).with_sidecar().holding(small(1500));

    let played = play(&story.with(0, Fault::RefusesLogin, ALWAYS));

    assert!(
        played
            .conditions
            .iter()
            .all(|(_, it)| it.status == Truth::False)
    );
    assert!(played.has_said("CannotEvict", "401"));
}

#[test]
fn a_user_who_may_only_list_and_delete_is_guarded_through_the_sidecar() {
    let played = play(&burst(40).with_sidecar().with(0, Fault::DeniesReads, ALWAYS));
    assert!(played.was_always_guarded());
    assert_eq!(played.lists(), 0);
}

#[test]
fn a_frozen_broker_is_unseen_though_its_sidecar_answers() {
    let mut story = Story::lasting(60).with_sidecar().holding(small(1100));
    story.max_write_rate = MI;

    let played = play(&story.with(0, Fault::Frozen, 10..99));

    assert_eq!(
        [9, 50].map(|second| played.reason_at(second)),
        ["Guarded", "BrokerUnseen"]
    );
}

#[test]
fn deletes_that_free_nothing_are_found_out_and_seldom_repeated() {
    for (status, sidecar) in [(200, true), (404, true), (200, false), (404, false)] {
        let mut story = Story::lasting(45).holding(Holding::of(0, "exports", 90, MI));
        story.sidecar = sidecar;

        let played = play(&story.with(0, Fault::Lies(status), ALWAYS));

        assert_eq!(
            [5, 45].map(|second| played.reason_at(second)),
            ["CannotEvict"; 2]
        );
        let world = played.world.lock();
        assert_eq!(
            world.guard.borrow().fullest.as_ref().unwrap().used,
            "90.0Mi"
        );
        assert!(
            world.brokers[0].deletes_sent < 200,
            "{}",
            world.brokers[0].deletes_sent
        );
        let counters = played.guard_run().counters;
        assert_eq!((counters.deleted, counters.already_gone), (0, 0));
    }
}

#[test]
fn a_sidecar_on_another_directory_is_a_mismatch_and_pinots_list_guards_from_the_first_write() {
    for expired in [0, 1200] {
        let story = Story::lasting(50)
            .with_sidecar()
            .written_by(Writer::steady(0, 4 * MI, 5..50));

        let played = play(&story.with(0, Fault::SidecarElsewhere(expired), ALWAYS));

        assert!(played.peak() < 90, "{}", played.peak());
        assert_eq!(played.reason_at(20), "SidecarMismatch");
    }
}

#[test]
fn a_sidecar_on_a_former_copy_of_the_store_is_a_mismatch_for_good() {
    let story = Story::lasting(150)
        .with_sidecar()
        .holding(Holding::of(0, "exports", 10, MI))
        .written_by(Writer::steady(0, 2 * MI, 5..150));

    let played = play(&story.with(0, Fault::SidecarOnACopy, ALWAYS));

    assert!(played.peak() < 90, "{}", played.peak());
    assert!((35..150).all(|second| played.reason_at(second) == "SidecarMismatch"));
}

#[test]
fn a_sidecar_that_cannot_read_what_is_written_is_a_mismatch_that_names_the_permissions() {
    let played = play(
        &burst(30)
            .with_sidecar()
            .with(0, Fault::SidecarUnreadable, 3..99),
    );
    assert!(played.peak() < 90);
    assert!(played.has_said("SidecarMismatch", "permission"));
}

#[test]
fn no_look_waits_for_a_sidecar_that_is_known_to_be_frozen() {
    let frozen = play(
        &burst(60)
            .with_sidecar()
            .with(0, Fault::SidecarFrozen, ALWAYS),
    );
    assert!(
        frozen.peak() <= play(&burst(60)).peak() + 1,
        "{}",
        frozen.peak()
    );
    assert_eq!(frozen.reason_at(60), "Guarded");
}

#[test]
fn a_healthy_sidecar_needs_no_list_however_small_the_store() {
    let played = play(
        &burst(90)
            .with_sidecar()
            .with(0, Fault::FailingList(4), ALWAYS),
    );
    assert!(played.peak() < 90 && played.was_always_guarded());
    assert_eq!(played.lists(), 0);
}

#[test]
fn a_sidecar_that_comes_back_is_used_without_waiting_for_pinots_list() {
    let story = burst(40)
        .with_sidecar()
        .with(0, Fault::SlowList(50), ALWAYS);
    assert!(play(&story.with(0, Fault::SidecarDead, 2..4)).peak() < 95);
}

#[test]
fn the_condition_turns_true_again_only_after_ten_seconds_without_a_cause() {
    let story = Story::lasting(60)
        .holding(small(5))
        .with(0, Fault::RefusesLogin, 0..20);
    let played = play(&story);
    assert_eq!(
        [29, 35].map(|second| played.reason_at(second)),
        ["CannotEvict", "Guarded"]
    );
}

#[test]
fn a_gateway_that_refuses_every_lookup_does_not_vouch_for_a_sidecar_on_a_former_directory() {
    let story = Story::lasting(50)
        .with_sidecar()
        .written_by(Writer::steady(0, 4 * MI, 5..50));
    let story = story.with(0, Fault::SidecarElsewhere(1200), ALWAYS);
    assert!(play(&story.with(0, Fault::RefusesLookups, ALWAYS)).peak() < 90);
}

#[test]
fn a_sidecar_that_is_silent_for_a_moment_costs_no_list_while_the_store_cannot_be_at_its_high_mark()
{
    let mut story = Story::lasting(90).set_up(1).holding(small(1500));
    story.max_write_rate = 2 * MI;
    for second in [10, 19, 20, 21, 40] {
        let played = play(
            &story
                .clone()
                .with(0, Fault::SidecarFrozen, second..second + 3),
        );
        assert!(
            played.lists() == 0 && played.was_always_guarded(),
            "{second}"
        );
    }
}

#[test]
fn a_sidecar_that_is_slower_than_the_gap_between_looks_leaves_time_for_deletes() {
    let story = burst(60).set_up(1);
    let played = play(&story.with(0, Fault::SidecarSlow(1200), ALWAYS));
    assert!(played.peak() < 100, "{}", played.peak());
}
