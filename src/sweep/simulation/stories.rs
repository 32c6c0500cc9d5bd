//! Single faults, and exactly what each may cost.

use std::time::Duration;

use super::world::{Faults, LIST_TIME, Proxy, Restart, Stuck, World};
use crate::{
    pinot::Class,
    sweep::{BrokerReport, Ending},
};

fn holding(expired: usize, faults: Faults) -> World {
    let mut world = World::new(1, faults);
    world.add(expired, true);
    world
}

/// Deleted, failed, and listings.
fn cost(world: &World, report: &BrokerReport) -> (u64, u64, u64) {
    (
        report.counters.deleted,
        report.counters.failed,
        world.seen.lists,
    )
}

#[test]
fn the_oldest_being_stuck_holds_up_no_other_and_causes_no_listing() {
    for how in [
        Stuck::Status(504),
        Stuck::Status(429),
        Stuck::Status(500),
        Stuck::Resets,
    ] {
        for stuck in [4, 100] {
            let mut world = holding(500, Faults::default());
            (0..stuck).for_each(|nth| world.stick(nth, how));

            let report = world.sweep();

            assert_eq!(
                cost(&world, &report),
                (500 - stuck as u64, stuck as u64, 1),
                "{how:?}"
            );
            assert_eq!(report.failure(), None, "{how:?}");
            assert!(
                world.seen.last_removal < Duration::from_secs(3),
                "{how:?} {:?}",
                world.seen
            );
        }
    }
}

#[test]
fn a_500_gets_three_attempts() {
    let mut world = holding(10, Faults::default());
    world.stick(0, Stuck::Status(500));

    let report = world.sweep();

    assert_eq!((cost(&world, &report), world.seen.deletes), ((9, 1, 1), 12));
}

#[test]
fn a_broker_that_refuses_everything_spends_the_window_and_no_attempts_and_is_not_pressed() {
    let mut world = holding(3000, Faults::default());
    (0..3000).for_each(|nth| world.stick(nth, Stuck::Status(429)));

    let report = world.sweep();

    assert_eq!(report.failure().unwrap().class, Class::Busy);
    assert_eq!(
        (cost(&world, &report), world.seen.took.as_secs()),
        ((0, 3000, 1), 120)
    );
    assert!(world.seen.deletes < 1000, "{:?}", world.seen);
}

#[test]
fn passing_refusals_and_slow_replies_cause_no_listing_even_with_no_start_time() {
    for hides_start_time in [false, true] {
        let slow = Some(Duration::from_millis(5500));
        for (refused_percent, delete_time, expired) in [(1, None, 3000), (0, slow, 40)] {
            let faults = Faults {
                refused_percent,
                delete_time,
                hides_start_time,
                ..Faults::default()
            };
            let mut world = holding(expired, faults);

            let report = world.sweep();

            assert_eq!(cost(&world, &report), (expired as u64, 0, 1));
        }
    }
}

#[test]
fn each_removal_renews_the_window() {
    let mut world = holding(
        1000,
        Faults {
            refused_percent: 85,
            ..Faults::default()
        },
    );
    world.settings.retry_for = Duration::from_secs(1);
    world.settings.max_concurrency = Some(1);

    let report = world.sweep();

    assert_eq!(cost(&world, &report), (1000, 0, 1));
}

#[test]
fn a_restart_costs_one_listing_and_its_reused_ids_are_kept() {
    for proxy in [Proxy::None, Proxy::Honest] {
        for hides_start_time in [false, true] {
            let [at, down] = [100, 6000].map(Duration::from_millis);
            let restart = Some(Restart {
                at,
                down,
                wipes: true,
            });
            let mut world = holding(
                500,
                Faults {
                    proxy,
                    restart,
                    hides_start_time,
                    ..Faults::default()
                },
            );

            let report = world.sweep();

            assert_eq!(cost(&world, &report), (world.seen.removed, 0, 2));
            assert_eq!(report.counters.already_gone, world.usage().responses);
        }
    }
}

#[test]
fn a_new_address_and_a_restart_while_a_delete_connects_each_keep_reused_ids_too() {
    for (moves, first_connect) in [(true, None), (false, Some(Duration::from_secs(3)))] {
        let [at, down] = [100, 1000].map(Duration::from_millis);
        let restart = Some(Restart {
            at,
            down,
            wipes: true,
        });
        let mut world = holding(
            500,
            Faults {
                restart,
                moves,
                first_connect,
                ..Faults::default()
            },
        );

        let report = world.sweep();

        assert_eq!(cost(&world, &report), (world.seen.removed, 0, 2));
    }
}

#[test]
fn a_list_that_loses_races_is_repeated_after_its_own_duration_and_in_the_end_the_race_is_named() {
    let mut world = holding(
        10,
        Faults {
            lost_races: 8,
            ..Faults::default()
        },
    );
    let report = world.sweep();
    assert_eq!((cost(&world, &report), report.raced), ((10, 0, 9), true));
    assert!(world.seen.took >= 17 * LIST_TIME);

    let mut world = holding(
        10,
        Faults {
            lost_races: u8::MAX,
            ..Faults::default()
        },
    );
    let report = world.sweep();
    assert!(report.error().unwrap().contains("race"), "{report:?}");
    assert_eq!(world.seen.took.as_secs(), 120);
}

#[test]
fn a_list_that_cannot_work_is_asked_three_times_or_if_that_would_hurt_once() {
    for (class, lists) in [
        (Class::MissingFile(7), 3),
        (Class::ServerError, 3),
        (Class::OutOfHeap, 1),
        (Class::TimedOut, 1),
    ] {
        let mut world = holding(
            10,
            Faults {
                list_fails: Some(class),
                ..Faults::default()
            },
        );

        let report = world.sweep();

        assert_eq!(cost(&world, &report), (0, 0, lists), "{class:?}");
        assert!(!report.error().unwrap().contains("race"));
    }
}

#[test]
fn a_closing_list_decides_what_became_of_deletes_that_pinot_did_not_confirm() {
    let mut world = holding(
        50,
        Faults {
            proxy: Proxy::StripsBodies,
            ..Faults::default()
        },
    );
    let report = world.sweep();
    assert_eq!(
        (cost(&world, &report), report.counters.bytes_freed),
        ((50, 0, 2), world.seen.freed)
    );

    let mut world = holding(
        50,
        Faults {
            proxy: Proxy::Swallows,
            ..Faults::default()
        },
    );
    let report = world.sweep();
    assert_eq!(
        (cost(&world, &report), report.counters.bytes_freed),
        ((0, 50, 2), 0)
    );
    assert!(report.error().unwrap().contains("proxy"));
}

#[test]
fn when_deleted_responses_are_listed_again_every_figure_takes_them_back() {
    let mut world = holding(
        0,
        Faults {
            proxy: Proxy::Lies,
            rival_percent: 10,
            ..Faults::default()
        },
    );
    world.add(20, false);
    world.limit_responses(Some(1));

    let report = world.sweep();

    assert_eq!(
        (
            report.counters.deleted,
            report.counters.bytes_freed,
            report.rules
        ),
        Default::default()
    );
    assert_eq!(
        (
            report.counters.failed + report.counters.already_gone,
            report.remaining
        ),
        (19, Some(world.usage()))
    );
    assert_eq!(report.evicted.iter().count(), 0);
    assert!(!report.error().unwrap().contains("balancer"));
}

#[test]
fn a_broker_that_leaves_is_awaited_for_the_window_and_its_selected_responses_are_told() {
    let mut world = holding(
        500,
        Faults {
            leaves_after: Some(24),
            ..Faults::default()
        },
    );

    let report = world.sweep();

    assert_eq!(
        (cost(&world, &report), report.unfinished),
        ((24, 0, 1), 476)
    );
    assert_eq!(
        (report.ending, world.seen.took.as_secs()),
        (Some(Ending::Left), 120)
    );
}

#[test]
fn a_broker_on_which_every_delete_hangs_is_given_up_long_before_each_has_timed_out() {
    let mut world = holding(1000, Faults::default());
    (0..1000).for_each(|nth| world.stick(nth, Stuck::Hangs));

    let report = world.sweep();

    assert_eq!(cost(&world, &report), (0, 1000, 1));
    assert!(world.seen.deletes < 40, "{:?}", world.seen);
}
