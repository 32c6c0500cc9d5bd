//! Deletes are slow, fail, or are only said to have worked.

use super::*;

#[test]
fn a_shortage_of_inodes_deletes_only_what_the_inodes_need() {
    let mut story = Story::lasting(20).with_sidecar().holding(small(1000));
    story.file_system = Some(FileSystem {
        size_bytes: 10 * CAPACITY,
        inodes: 3600,
        ..FileSystem::default()
    });

    let played = play(&story.holding(Holding::of(0, "exports", 12, 5 * MI)));

    assert_eq!((played.lost("clicks"), played.lost("exports")), (292, 0));
}

#[test]
fn a_disk_that_has_less_than_the_capacity_is_no_larger_when_the_sidecar_has_died() {
    let mut story = Story::lasting(60).with_sidecar();
    story.file_system = Some(FileSystem {
        size_bytes: 70 * MI,
        ..FileSystem::default()
    });
    let story = story.written_by(Writer::steady(0, 2 * MI, 0..60));

    let played = play(&story.with(0, Fault::SidecarDead, 10..99));

    assert!(played.peak() < 70, "{}", played.peak());
}

#[test]
fn deletes_that_outlast_their_timeout_and_work_are_counted_as_deleted() {
    let story = Story::lasting(100).holding(Holding::of(0, "exports", 28, 3 * MI));

    let played = play(&story.with(0, Fault::SlowDeletes(12), 0..1));

    let run = played.guard_run();
    assert_eq!(
        (run.counters.deleted, run.counters.failed),
        (played.lost("exports") as u64, 0)
    );
    assert_eq!(run.phase, Phase::Succeeded);
}

#[test]
fn a_table_within_its_share_loses_nothing_after_deletes_have_failed_for_a_while() {
    for fault in [Fault::FailingDeletes, Fault::Lies(200), Fault::RefusesLogin] {
        let story = Story::lasting(90)
            .holding(Holding::of(0, "clicks", 20, MI))
            .holding(Holding::of(0, "exports", 13, 5 * MI));
        let played = play(&story.with(0, fault, 0..40));
        assert_eq!(played.lost("clicks"), 0, "{fault:?}");
        assert!((2..=6).contains(&played.lost("exports")), "{fault:?}");
    }
}

#[test]
fn the_only_pick_that_cannot_be_deleted_makes_way_for_others() {
    let story = Story::lasting(60).holding(Holding::of(0, "exports", 4, 21 * MI));
    let played = play(&story.with(0, Fault::HUNG_DELETE, ALWAYS));
    assert!(played.world.lock().disks[0].size() < 80 * MI);
}

#[test]
fn failing_deletes_are_quoted_in_the_condition_and_in_the_run() {
    let mut story = Story::lasting(400).holding(Holding::of(0, "exports", 21, 4 * MI));
    // Clients then empty the store, so that the run ends by itself.
    story.has_readers = true;

    let played = play(&story.with(0, Fault::FailingDeletes, ALWAYS));

    assert!(played.has_said("CannotEvict", "Read-only"));
    let run = played.guard_run();
    assert!(
        run.reason == "DeletesFailed" && run.message.contains("Read-only"),
        "{run:?}"
    );
}

#[test]
fn a_failed_look_does_not_fail_a_run_whose_deletes_all_worked() {
    let story = Story::lasting(100).holding(Holding::of(0, "exports", 88, MI));
    let played = play(&story.with(0, Fault::FailingList(0), 5..999));
    assert_eq!(played.guard_run().phase, Phase::Succeeded);
}

#[test]
fn at_the_high_mark_what_is_too_old_is_deleted_and_nothing_else() {
    let old = Holding {
        age_seconds: 1000,
        ..Holding::of(0, "old", 15, 2 * MI)
    };
    let played = play(
        &Story::lasting(5)
            .holding(old)
            .holding(Holding::of(0, "clicks", 56, MI)),
    );
    assert_eq!((played.lost("old"), played.lost("clicks")), (15, 0));
}

#[test]
fn a_delete_that_waits_its_turn_is_turned_away_once_a_later_look_no_longer_picks_it() {
    // While the deletes queue, the cursors of `exports` expire, and make the picks needless.
    let expiring = Holding {
        lifetime_seconds: 123,
        ..Holding::of(0, "exports", 1, 30 * MI)
    };
    let mut story = Story::lasting(20).holding(Holding::of(0, "clicks", 55, MI));
    story.deletes_per_second = Some(1);

    let played = play(&story.holding(expiring));

    assert_eq!(played.lost("exports"), 1);
    assert!(played.lost("clicks") <= 5, "{}", played.lost("clicks"));
}

#[test]
fn a_guard_that_is_behind_its_rate_limit_starves_no_run() {
    let mut story = burst(30).holding(Holding::of(0, "exports", 20, MI));
    story.deletes_per_second = Some(2);
    story.interval = Some(5);
    story.free_at = Some(20);

    let played = play(&story);

    assert!(played.runs.iter().filter(|run| run.0 == Role::Run).count() >= 3);
    assert!(played.has_freed());
    assert!(played.has_said("CannotEvict", "deletesPerSecond"));
}

#[test]
fn a_store_reaches_the_low_mark_wherever_a_look_falls_among_its_deletes() {
    for rate in 20..50 {
        let mut story = Story::lasting(8).holding(Holding::of(0, "exports", 95, MI));
        story.deletes_per_second = Some(rate);
        story.max_write_rate = 100 * MI;
        assert_eq!(play(&story).lost("exports"), 35, "{rate}");
    }
}

#[test]
fn one_response_that_stays_among_many_that_went_is_not_blamed_on_its_broker() {
    let mut story = Story::lasting(20).with_sidecar();
    // The store is still above its high mark when a look can tell.
    story.deletes_per_second = Some(5);
    let story = story.holding(Holding::of(0, "exports", 60, 3 * MI / 2));

    let played = play(&story.with(0, Fault::LiesAboutOne, 0..1));

    assert!(played.was_always_guarded(), "{:?}", played.conditions);
}

#[test]
fn a_broker_that_keeps_some_is_evicted_from_at_full_speed_and_the_condition_does_not_flap() {
    let writer = Writer {
        sizes: vec![400 * KI],
        ..Writer::steady(0, 5 * MI, 0..60)
    };
    let story = Story::lasting(60)
        .set_up(1)
        .holding(Holding::of(0, "exports", 190, 400 * KI));

    let played = play(&story.written_by(writer).with(0, Fault::KeepsSome, ALWAYS));

    assert!(
        played.peak() < 95 && played.was_always_guarded(),
        "{:?}",
        played.conditions
    );
}

#[test]
fn a_refused_delete_is_told_whoever_met_it_until_a_delete_works_or_the_credentials_change() {
    let expired = Holding {
        lifetime_seconds: 60,
        ..small(5)
    };
    for (interval, new_token) in [(100, 999), (999, 100)] {
        let mut story = Story::lasting(180).set_up(1).holding(expired.clone());
        story.interval = Some(interval);
        let story = story.with(0, Fault::NewToken, new_token..new_token + 60);

        let played = play(&story.with(0, Fault::RefusesDeletes, 0..100));

        assert_eq!(
            [5, 99, 180].map(|second| played.reason_at(second)),
            ["CannotEvict", "CannotEvict", "Guarded"]
        );
    }
}

#[test]
fn a_guard_run_names_a_refusal_even_if_somebody_else_has_removed_the_responses_since() {
    let story = Story::lasting(150).holding(Holding::of(0, "exports", 90, MI));

    let played = play(
        &story
            .with(0, Fault::RefusesDeletes, ALWAYS)
            .with(0, Fault::Dead, 10..16),
    );

    let run = played.guard_run();
    assert!(
        run.reason == "Unauthorized" && run.message.contains("403"),
        "{run:?}"
    );
}

#[test]
fn a_response_that_a_sample_does_not_name_is_not_taken_for_gone() {
    for old_sidecars in [false, true] {
        let mut story =
            Story::lasting(30)
                .set_up(1)
                .holding(Holding::of(0, "exports", 700, 128 * KI));
        story.old_sidecars = old_sidecars;

        let played = play(&story.with(0, Fault::Lies(200), ALWAYS));

        let run = played.guard_run();
        assert_eq!((run.counters.deleted, &run.deletions), (0, &None));
    }
}

#[test]
fn one_response_whose_delete_is_refused_stops_no_other() {
    let story = burst(60).set_up(1);
    let played = play(&story.with(0, Fault::Stuck(1, Class::Unauthorized), ALWAYS));
    assert!(played.peak() < 95, "{}", played.peak());
}

#[test]
fn a_delete_that_got_an_error_is_not_credited_when_the_response_goes() {
    let mut story = Story::lasting(400).holding(Holding::of(0, "exports", 21, 4 * MI));
    story.has_readers = true;

    let played = play(&story.with(0, Fault::Overloaded(100), ALWAYS));

    let run = played.guard_run();
    assert!(
        run.counters.deleted == 0 && run.message.contains("503"),
        "{run:?}"
    );
}

#[test]
fn a_leader_that_stops_in_a_burst_names_what_it_has_deleted() {
    let mut story = Story::lasting(5).set_up(1);
    story.new_leader_at = Some(1);
    story.deletes_per_second = Some(20);
    story.max_write_rate = MI;

    let played = play(&story.holding(Holding::of(0, "exports", 90, MI)));

    let run = played.guard_run();
    // One delete is in flight when it stops.
    let record = run.deletions.as_ref().unwrap();
    assert!(run.counters.deleted > 10 && record.omitted <= 1, "{run:?}");
}

#[test]
fn responses_that_a_broker_kept_are_not_named_when_a_short_sample_leaves_them_out() {
    let mut story = Story::lasting(30).set_up(1);
    (story.old_sidecars, story.max_write_rate) = (true, 100 * MI);
    let story = story.holding(Holding::of(0, "exports", 2600, 32 * KI));

    // Every story checks that no run names a response which is stored.
    let played = play(&story.with(0, Fault::KeepsSome, ALWAYS));

    assert!(played.lost("exports") > 600);
}
