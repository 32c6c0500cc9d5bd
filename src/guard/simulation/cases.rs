//! Stories that have a name. Each must also pass all the checks of a random one.

use std::{ops::Range, time::Duration};

use super::{
    play::{Played, play},
    story::{CAPACITY, Fault, Holding, Story, Writer},
    world::Role,
};
use crate::{
    api::{Phase, RunStatus, Truth},
    protocol::FileSystem,
    retention::model::{KI, MI},
};

const ALWAYS: Range<u64> = 0..9999;

/// One broker that holds 60Mi, and is written to at 4 MiB/s throughout.
fn burst(seconds: u64) -> Story {
    Story::lasting(seconds)
        .holding(Holding::of(0, "exports", 15, 4 * MI))
        .written_by(Writer::steady(0, 4 * MI, 0..seconds))
}

fn small(responses: u64) -> Holding {
    Holding::of(0, "clicks", responses, 12 * KI)
}

impl Played {
    /// In MiB.
    fn peak(&self) -> u64 {
        self.world.lock().disks[0].peak / MI
    }

    /// The condition's reason at a time.
    fn reason_at(&self, second: u64) -> String {
        let mut before = self.conditions.iter().rev();
        let latest = before.find(|(time, _)| *time <= Duration::from_secs(second));
        latest.map_or("none".into(), |(_, it)| it.reason.to_string())
    }

    fn has_said(&self, reason: &str, words: &str) -> bool {
        let mut all = self.conditions.iter();
        all.any(|(_, it)| it.reason.to_string() == reason && it.message.contains(words))
    }

    fn was_always_guarded(&self) -> bool {
        !self.conditions.is_empty()
            && self
                .conditions
                .iter()
                .all(|(_, it)| it.status == Truth::True)
    }

    /// The responses of a table that the guard has deleted.
    fn lost(&self, table: &str) -> usize {
        let world = self.world.lock();
        world
            .deleted
            .iter()
            .filter(|it| it.role == Role::Guard && it.file.table == table)
            .count()
    }

    fn lists(&self) -> usize {
        self.world.lock().brokers[0].lists.len()
    }

    fn guard_run(&self) -> &RunStatus {
        &self.runs.iter().find(|run| run.0 == Role::Guard).unwrap().1
    }
}

mod evidence {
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
            let story =
                Story::lasting(50)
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
}

mod lists {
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
            (Fault::HungDelete, ALWAYS),
            (Fault::NewToken, 4..5),
        ] {
            let played = play(&burst(40).with(0, fault, seconds));
            assert!(played.peak() < 95, "{fault:?} {}", played.peak());
            assert_eq!(played.reason_at(40), "Guarded", "{fault:?}");
        }
    }
}

mod shared_stores {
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
        assert!(
            played
                .world
                .lock()
                .deleted
                .iter()
                .any(|it| it.role == Role::Free)
        );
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
}

mod deletes {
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
            assert!((5..=6).contains(&played.lost("exports")), "{fault:?}");
        }
    }

    #[test]
    fn the_only_pick_that_cannot_be_deleted_makes_way_for_others() {
        let story = Story::lasting(60).holding(Holding::of(0, "exports", 4, 21 * MI));
        let played = play(&story.with(0, Fault::HungDelete, ALWAYS));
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
        assert!(
            played
                .world
                .lock()
                .deleted
                .iter()
                .any(|it| it.role == Role::Free)
        );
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
}

mod headroom {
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
        for (sidecar, old_sidecars) in [(false, false), (true, false), (true, true)] {
            let played = play(&Story {
                sidecar,
                old_sidecars,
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
        for (fixed_marks, disk, capacity) in
            [(false, 30 * MI, "120.0Mi"), (true, 12 * MI, "120.0Mi")]
        {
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
    fn a_surge_is_forgotten_after_an_hour() {
        let mut story = exports(1, 30 * MI).with_sidecar();
        story.seconds = 4000;
        story.max_write_rate = MI;
        let played = play(&story);
        assert_eq!(
            [3600, 4000].map(|second| played.reason_at(second)),
            ["HeadroomTooSmall", "Guarded"]
        );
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

        assert_eq!(played.world.lock().guard.borrow().surge, Some(18 * MI));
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
}
