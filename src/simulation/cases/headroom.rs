//! The guard learns the surge, and makes room for it.

use super::*;

/// Clients that each write a response of this size at the same moment, every six seconds.
fn exports(clients: usize, disk: u64) -> Story {
    let writer = Writer {
        sizes: vec![disk],
        writing_ms: 300,
        ..Writer::steady(0, disk / 6, 2..120)
    };
    Story {
        writers: vec![writer; clients],
        ..Story::lasting(120)
    }
}

#[test]
fn the_marks_follow_the_surge_and_keep_the_store_below_its_capacity() {
    for sidecar in [false, true] {
        let played = play(&Story {
            sidecar,
            ..exports(4, 6 * MI)
        });

        assert!(
            played.peak() < 100 && played.was_always_guarded(),
            "{}",
            played.peak()
        );
        let state = serde_json::json!(played.world.lock().guard.borrow().fullest);
        assert_eq!(state["highMark"], "52.0Mi");
    }
}

#[test]
fn a_surge_that_the_marks_cannot_make_room_for_is_told_with_a_capacity_that_would_do() {
    for (fixed_marks, disk, capacity) in [(false, 30 * MI, "120.0Mi"), (true, 12 * MI, "120.0Mi")] {
        let played = play(&Story {
            fixed_marks,
            ..exports(1, disk)
        });
        assert!(
            played.has_said("HeadroomTooSmall", capacity),
            "{:?}",
            played.conditions
        );
    }
}

#[test]
fn exports_that_begin_together_and_take_long_are_no_surge() {
    let export = Writer {
        sizes: vec![8 * MI],
        writing_ms: 40_000,
        ..Writer::steady(0, MI, 5..6)
    };
    let mut story = Story::lasting(60)
        .set_up(2)
        .holding(Holding::of(1, "clicks", 70, MI));
    story.writers = vec![export; 4];

    let played = play(&story);

    assert!(played.was_always_guarded() && played.lost("clicks") == 0);
}

#[test]
fn with_the_sidecar_a_write_that_has_failed_makes_room_for_the_next() {
    let export = Writer {
        sizes: vec![24 * MI],
        writing_ms: 6000,
        ..Writer::steady(0, MI, 2..3)
    };
    let story = Story::lasting(20)
        .with_sidecar()
        .holding(Holding::of(0, "exports", 55, MI));

    let played = play(&story.written_by(export).with(0, Fault::Frozen, 7..9));

    // 6Mi came at once, and then 3Mi a second until the write failed.
    let surge = played.world.lock().guard.borrow().surge.unwrap().bytes;
    assert!((8 * MI..=9 * MI).contains(&surge), "{surge}");
}

#[test]
fn a_slow_write_costs_no_table_that_the_store_has_room_for() {
    let export = Writer {
        sizes: vec![28 * MI],
        writing_ms: 4000,
        ..Writer::steady(0, MI, 5..6)
    };
    let mut story = Story::lasting(20).with_sidecar().written_by(export);
    story.fixed_marks = true;
    story.max_write_rate = 100 * MI;

    let played = play(
        &story
            .holding(Holding::of(0, "clicks", 25, MI))
            .holding(Holding::of(0, "exports", 30, MI)),
    );

    assert_eq!(played.lost("clicks"), 0);
}

#[test]
fn a_large_cursor_that_is_being_paged_outlasts_a_burst_of_abandoned_ones_in_a_sampled_store() {
    let paged = Holding {
        is_paged: true,
        lifetime_seconds: 130,
        ..Holding::of(0, "exports", 1, 45 * MI)
    };
    let story = Story::lasting(40)
        .with_sidecar()
        .holding(paged)
        .holding(Holding::of(0, "exports", 400, 68 * KI));

    let played = play(&story.written_by(Writer::steady(0, 2 * MI, 0..40)));

    assert!(played.lost("exports") > 400 && played.peak() < 95);
    assert!(played.world.lock().deleted.iter().all(|it| it.id != 1));
}

#[test]
fn a_cursor_that_was_being_paged_is_still_spared_when_the_sidecar_has_just_died() {
    let paged = Holding {
        is_paged: true,
        ..Holding::of(0, "exports", 1, 4 * MI)
    };
    let story = Story::lasting(40).with_sidecar().holding(paged);
    let story = story
        .holding(Holding::of(0, "exports", 15, 4 * MI))
        .written_by(Writer::steady(0, 4 * MI, 10..40));

    let played = play(&story.with(0, Fault::SidecarDead, 11..99));

    assert!(played.lost("exports") > 15);
    assert!(played.world.lock().deleted.iter().all(|it| it.id != 1));
}
