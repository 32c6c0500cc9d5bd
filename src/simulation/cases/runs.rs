//! Single faults in a regular run, and exactly what each may cost.

use super::*;

impl Played {
    fn run(&self) -> &RunStatus {
        &self.runs[0].1
    }

    /// What the run deleted, what it failed to, and how often it listed.
    fn cost(&self) -> (u64, u64, usize) {
        (
            self.run().counters.deleted,
            self.run().counters.failed,
            self.lists(),
        )
    }

    fn deletes_sent(&self) -> u64 {
        self.world.lock().brokers[0].deletes_sent
    }
}

#[test]
fn the_oldest_being_stuck_holds_up_no_other_and_causes_no_listing() {
    for class in [
        Class::Gateway,
        Class::Busy,
        Class::ServerError,
        Class::Unreachable,
    ] {
        for stuck in [4, 100] {
            let played = play(&Story::one_run(500).with(0, Fault::Stuck(stuck, class), ALWAYS));

            assert_eq!(played.cost(), (500 - stuck, stuck, 1), "{class:?}");
            assert_eq!(played.run().reason, "DeletesFailed", "{class:?}");
            let last = played.world.lock().deleted.last().unwrap().time;
            assert!(last < Duration::from_secs(4), "{class:?} {last:?}");
        }
    }
}

#[test]
fn a_403_for_some_responses_holds_up_no_other() {
    // Behind the second proxy, only the closing look shows that the other deletes have worked.
    let proxies: [&[Fault]; 2] = [&[], &[Fault::StripsBodies, Fault::RefusesLookups]];
    for (stuck, proxy) in [(1, proxies[0]), (100, proxies[0]), (2, proxies[1])] {
        let mut story = Story::one_run(500);
        for &fault in proxy {
            story = story.with(0, fault, ALWAYS);
        }

        let played = play(&story.with(0, Fault::Stuck(stuck, Class::Unauthorized), ALWAYS));

        let (deleted, failed, _) = played.cost();
        assert_eq!((deleted, failed), (500 - stuck, stuck));
        assert_eq!(played.run().reason, "DeletesFailed");
    }
}

#[test]
fn a_500_gets_three_attempts() {
    let played = play(&Story::one_run(10).with(0, Fault::Stuck(1, Class::ServerError), ALWAYS));
    assert_eq!((played.cost(), played.deletes_sent()), ((9, 1, 1), 12));
}

#[test]
fn a_broker_that_takes_no_delete_is_given_up_after_retry_for_and_is_not_pressed() {
    for (class, reason, most_seconds) in [
        (Class::Busy, "BrokersFailed", 125),
        (Class::ServerError, "DeletesFailed", 125),
        (Class::TimedOut, "BrokersFailed", 270),
    ] {
        let played = play(&Story::one_run(3000).with(0, Fault::Stuck(3000, class), ALWAYS));

        assert_eq!(
            (played.cost(), &*played.run().reason),
            ((0, 3000, 1), reason)
        );
        assert!(
            (120..most_seconds).contains(&played.took.as_secs()),
            "{:?}",
            played.took
        );
        assert!(played.deletes_sent() < 300, "{}", played.deletes_sent());
    }
}

#[test]
fn passing_refusals_and_slow_replies_cause_no_listing_even_with_no_start_time() {
    for hidden in [0..0, ALWAYS] {
        for (fault, expired) in [(Fault::Overloaded(1), 3000), (Fault::SlowDeletes(6), 40)] {
            let story = Story::one_run(expired).with(0, Fault::DeniesReads, hidden.clone());
            assert_eq!(play(&story.with(0, fault, ALWAYS)).cost(), (expired, 0, 1));
        }
    }
}

#[test]
fn each_removal_renews_the_time_for_retries() {
    let mut story = Story::one_run(1000);
    story.retry_for = 3;
    story.deletes_per_second = Some(20);
    for second in (5..50).step_by(5) {
        story = story.with(0, Fault::Frozen, second..second + 1);
        story = story.with(0, Fault::Stuck(1000, Class::Busy), second + 1..second + 4);
    }
    assert_eq!(play(&story).cost(), (1000, 0, 1));
}

#[test]
fn a_restart_costs_one_listing_and_its_reused_ids_are_kept() {
    let slow_connect = (Fault::SlowConnect(3), 2..3);
    for (proxy, restart, beside) in [
        (false, (Fault::Dead, 2..9), (Fault::DeniesReads, 0..0)),
        (false, (Fault::Dead, 2..3), (Fault::DeniesReads, ALWAYS)),
        (true, (Fault::Dead, 2..9), (Fault::DeniesReads, 0..0)),
        (true, (Fault::Dead, 2..9), (Fault::DeniesReads, ALWAYS)),
        (false, (Fault::Replaced, 2..9), (Fault::DeniesReads, ALWAYS)),
        (false, (Fault::Dead, 3..9), slow_connect),
    ] {
        let refill = Writer {
            sizes: vec![12 * KI],
            ..Writer::steady(0, 10 * MI, restart.1.end..restart.1.end + 6)
        };
        let mut story = Story::one_run(500).written_by(refill);
        (story.proxy, story.deletes_per_second) = (proxy, Some(50));

        let played = play(
            &story
                .with(0, restart.0, restart.1)
                .with(0, beside.0, beside.1),
        );

        let deleted = played.world.lock().deleted.len() as u64;
        assert_eq!(played.cost(), (deleted, 0, 2), "{proxy} {:?}", beside.0);
        assert_eq!(played.run().counters.already_gone, 500 - deleted);
    }
}

#[test]
fn a_list_that_loses_races_is_repeated_and_in_the_end_the_race_is_named() {
    let played = play(&Story::one_run(10).with(0, Fault::RacingList, 0..30));
    assert!(played.cost().0 == 10 && played.lists() > 3);
    assert!(played.run().notes[0].contains("race"));

    let played = play(&Story::one_run(10).with(0, Fault::RacingList, ALWAYS));
    assert!(played.run().message.contains("race"), "{:?}", played.run());
    assert_eq!(played.took.as_secs(), 121);
}

#[test]
fn a_list_that_cannot_work_is_asked_three_times_or_if_that_would_hurt_once() {
    for (fault, lists) in [
        (Fault::FailingList(0), 3),
        (Fault::OutOfHeap, 1),
        (Fault::SlowList(350), 1),
    ] {
        let played = play(&Story::one_run(10).with(0, fault, ALWAYS));
        assert_eq!(played.cost(), (0, 0, lists), "{fault:?}");
    }
}

#[test]
fn no_scheduled_run_lists_a_broker_for_ten_minutes_after_a_list_has_exhausted_its_heap() {
    let mut story = Story::lasting(700).holding(small(5));
    story.interval = Some(10);

    let played = play(
        &story
            .with(0, Fault::OutOfHeap, 0..500)
            .with(0, Fault::Frozen, 100..120),
    );

    assert!(played.world.lock().brokers[0].lists[1].start.as_secs() >= 600);
    assert!(
        played.runs[1].1.message.contains("heap"),
        "{:?}",
        played.runs[1]
    );
    assert_eq!(played.reason_at(700), "Guarded");
}

#[test]
fn a_look_decides_what_became_of_deletes_that_pinot_did_not_confirm() {
    for (sidecar, lookups, lists) in [(false, 0..0, 1), (false, ALWAYS, 2), (true, 2..9999, 0)] {
        let mut story = Story::one_run(50).with(0, Fault::RefusesLookups, lookups);
        // The last deletes are still in the sidecar's index when the run has sent them all.
        (
            story.sidecar,
            story.sidecar_lag_ms,
            story.deletes_per_second,
        ) = (sidecar, 700, Some(20));

        let stripped = play(&story.clone().with(0, Fault::StripsBodies, ALWAYS));
        let swallowed = play(&story.with(0, Fault::Swallows, ALWAYS));

        assert_eq!(stripped.cost(), (50, 0, lists));
        assert_eq!(swallowed.cost(), (0, 50, 2 * usize::from(!sidecar)));
        assert!(swallowed.run().message.contains("proxy"));
    }
}

#[test]
fn when_deleted_responses_are_listed_again_every_figure_takes_them_back() {
    let mut story = Story::one_run(10).holding(small(20));
    story.max_responses = Some(1);

    let played = play(&story.with(0, Fault::Lies(200), ALWAYS));

    let run = played.run();
    assert_eq!((played.cost(), run.counters.bytes_freed), ((0, 29, 2), 0));
    assert_eq!(
        (run.rules, run.brokers[0].remaining_responses),
        (Some(Default::default()), Some(30))
    );
    assert!(run.evicted.is_empty() && run.deletions.is_none() && !run.message.contains("balancer"));
}

#[test]
fn a_broker_that_leaves_is_awaited_for_retry_for_and_its_selected_responses_are_told() {
    let mut story = Story::one_run(500);
    story.deletes_per_second = Some(10);

    let played = play(&story.with(0, Fault::Absent, 3..9999));

    let (deleted, failed, lists) = played.cost();
    assert_eq!((failed, lists, played.took.as_secs()), (0, 1, 123));
    let left = format!("{} responses still selected", 500 - deleted);
    assert!(played.run().message.contains(&left), "{:?}", played.run());
}

#[test]
fn with_a_sidecar_a_run_finds_out_deletes_that_were_only_said_to_work() {
    let played = play(
        &Story::one_run(30)
            .set_up(1)
            .with(0, Fault::Lies(200), ALWAYS),
    );
    assert_eq!(played.cost(), (0, 30, 0));
}

#[test]
fn a_sidecar_that_is_a_moment_behind_takes_no_id_out_of_the_record() {
    let mut story = Story::one_run(0).set_up(1).holding(small(20));
    (story.max_responses, story.sidecar_lag_ms) = (Some(1), 700);

    let played = play(&story);

    assert_eq!(played.run().deletions.as_ref().unwrap().responses.len(), 19);
    assert_eq!(played.run().brokers[0].remaining_responses, Some(1));
}

#[test]
fn a_stuck_response_costs_no_other_its_place_in_the_budget() {
    let mut story = Story::one_run(9).holding(small(5));
    story.max_responses = Some(5);
    // Each broken connection calls for another listing, since the start time is hidden.
    let story = story.with(0, Fault::Stuck(3, Class::Unreachable), ALWAYS);

    let played = play(&story.with(0, Fault::DeniesReads, ALWAYS));

    assert!(played.lists() > 3);
    assert_eq!(played.world.lock().disks[0].responses.len(), 3 + 5);
}
