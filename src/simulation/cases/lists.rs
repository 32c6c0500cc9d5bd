//! Pinot's lists are slow, or fail.

use super::*;

#[test]
fn a_list_that_fails_or_times_out_earns_the_same_rest_as_a_good_one() {
    for (fault, most_lists) in [(Fault::FailingList(2), 225), (Fault::SlowList(400), 4)] {
        let story = Story::lasting(900).holding(Holding::of(0, "exports", 70, MI));

        let played = play(&story.with(0, fault, 10..9999));

        let world = played.world.lock();
        let struck = world.brokers[0]
            .lists
            .iter()
            .filter(|it| it.start.as_secs() >= 10);
        assert!((2..=most_lists).contains(&struck.count()), "{fault:?}");
    }
}

#[test]
fn the_first_delete_follows_the_first_list_however_long_that_takes() {
    for (list_seconds, first_ms) in [(0, 0..200), (17, 17_000..17_200)] {
        let story = Story::lasting(40).holding(Holding::of(0, "exports", 90, MI));
        let played = play(&story.with(0, Fault::SlowList(list_seconds), ALWAYS));
        let first = played.world.lock().deleted[0].time;
        assert!(first_ms.contains(&first.as_millis()), "{first:?}");
    }
}

#[test]
fn a_list_from_a_broker_that_was_too_slow_to_tell_its_clock_takes_nothing_live_for_expired() {
    let mut story = Story::lasting(60).holding(Holding::of(0, "clicks", 5, MI));
    story.clocks_ahead_ms = vec![-7_200_000];
    story.interval = Some(100);

    let played = play(&story.with(0, Fault::Frozen, 0..9));

    assert_eq!(played.world.lock().disks[0].responses.len(), 5);
}

#[test]
fn a_restart_ends_the_pause_that_follows_an_exhausted_heap() {
    let story = Story::lasting(90).written_by(Writer::steady(0, 9 * MI, 40..90));

    let played = play(
        &story
            .with(0, Fault::OutOfHeap, 0..30)
            .with(0, Fault::Dead, 30..36),
    );

    assert!(played.peak() < 100, "{}", played.peak());
    let lists = &played.world.lock().brokers[0].lists;
    assert_eq!(lists.iter().filter(|it| it.start.as_secs() < 30).count(), 1);
}

#[test]
fn one_slow_list_one_hung_delete_or_a_new_token_does_not_let_the_store_fill() {
    for (fault, seconds) in [
        (Fault::SlowList(5), 1..4),
        (Fault::FailingList(4), 1..4),
        (Fault::SlowList(500), 1..4),
        (Fault::HUNG_DELETE, ALWAYS),
        (Fault::NewToken, 4..5),
    ] {
        let played = play(&burst(40).with(0, fault, seconds));
        assert!(played.peak() < 95, "{fault:?} {}", played.peak());
        assert_eq!(played.reason_at(40), "Guarded", "{fault:?}");
    }
}

#[test]
fn a_broker_that_pauses_earns_no_rest_by_its_sidecars_listings() {
    let story = Story::lasting(60)
        .set_up(1)
        .holding(Holding::of(0, "exports", 75, MI));
    let mut story = story.written_by(Writer::steady(0, 10 * MI, 0..60));
    for second in [12, 27, 42] {
        story = story.with(0, Fault::Frozen, second..second + 3);
    }
    assert!(play(&story).peak() < 95);
}
