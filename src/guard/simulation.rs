//! A whole policy against brokers that fill, slow down, hang, fail, restart, join and leave.
//!
//! Time is paused, and a seed fixes everything. The `world` refuses any delete that the rules do not
//! select, and `play` checks the condition as it goes.

mod play;
mod world;

use fastrand::Rng;

use crate::{
    api::{Phase, Reason},
    pinot::Class,
};
use play::{Play, Played};
use world::{CAPACITY, Fault, Role, Script};

const READ_ONLY: Fault = Fault::Deletes(Class::ServerError, "Read-only file system");
const FORBIDDEN: Fault = Fault::Deletes(Class::Unauthorized, "it denied access (403)");

fn random_play(seed: u64) -> Play {
    let rng = &mut Rng::with_seed(seed);
    let (shared, sidecar) = (rng.u8(..3) == 0, rng.u8(..3) == 0);
    let faults = [
        Fault::SlowList(rng.u64(1..4), rng.bool()),
        Fault::HungLists,
        Fault::HungDelete,
        READ_ONLY,
        Fault::Restart,
        Fault::Absent,
        Fault::NewToken,
        Fault::SidecarDown,
    ];
    let script = |node: usize| {
        let from = rng.u64(..8);
        Script {
            rate: if shared { rng.u64(..3) } else { rng.u64(..5) },
            fault: (node > 0 || rng.u8(..4) == 0).then(|| {
                (
                    faults[rng.usize(..faults.len())],
                    from..from + rng.u64(1..9),
                )
            }),
            clock_ahead_ms: if shared {
                0
            } else {
                [0, 0, 7_200_000, -7_200_000][rng.usize(..4)]
            },
        }
    };
    let scripts = (0..2 + usize::from(seed.is_multiple_of(5)))
        .map(script)
        .collect();
    Play {
        seed,
        scripts,
        shared,
        sidecar,
        seconds: 12,
        holding: (rng.u64(..2) * 8, rng.u64(64..76)),
        deletes_per_second: (rng.u8(..5) == 0).then_some(30),
        clients_delete: rng.bool(),
        interval: rng.bool().then_some(5),
        free_at: (rng.u8(..5) == 0).then(|| rng.u64(1..12)),
    }
}

impl Played {
    fn deleted_by(&self, role: Role) -> u64 {
        self.state.deletes.iter().filter(|it| it.1 == role).count() as u64
    }

    fn check_runs(&self) {
        for role in [Role::Guard, Role::Run, Role::Free] {
            let runs = self.runs.iter().filter(|run| run.0 == role);
            let counted: u64 = runs.map(|(_, status)| status.counters.deleted).sum();
            assert_eq!(counted, self.deleted_by(role), "{role:?}");
        }
        for (_, status) in &self.runs {
            assert!(status.phase.is_final());
            assert!(status.phase != Phase::Succeeded || status.counters.failed == 0);
        }
    }
}

fn play_seeds(seeds: std::ops::Range<u64>) {
    let mut evicting = 0;
    for seed in seeds.clone() {
        let play = random_play(seed);
        let checked = std::panic::catch_unwind(|| {
            let played = play.run();
            played.check_runs();
            let is_harmless = |script: &Script| {
                let harmless = [Fault::HungDelete, Fault::NewToken, Fault::SidecarDown];
                script
                    .fault
                    .as_ref()
                    .is_none_or(|(fault, _)| harmless.contains(fault))
            };
            for node in &played.state.nodes {
                let all_are = || {
                    play.scripts
                        .iter()
                        .all(|it| is_harmless(it) || it.rate == 0)
                };
                let is_healthy = is_harmless(&node.script)
                    && (!play.shared || all_are() && is_harmless(&play.scripts[0]));
                assert!(
                    !is_healthy || node.peak < CAPACITY,
                    "a healthy broker filled"
                );
            }
            played.state.evictions > 0
        });
        evicting += u64::from(checked.unwrap_or_else(|_| panic!("{play:?}")));
    }
    assert!(
        evicting > (seeds.end - seeds.start) / 2,
        "the guard hardly had to evict"
    );
}

#[test]
fn nothing_unselected_is_deleted_no_healthy_broker_fills_and_the_status_is_true() {
    std::thread::scope(|scope| {
        scope.spawn(|| play_seeds(0..1000));
        play_seeds(1000..2000);
    });
}

/// One broker that holds 60Mi and is written to at 4 MiB/s, for half a minute.
fn burst(fault: Fault, seconds: std::ops::Range<u64>) -> Play {
    let script = Script {
        rate: 4,
        fault: Some((fault, seconds)),
        ..Script::default()
    };
    Play {
        scripts: vec![script],
        seconds: 30,
        holding: (0, 60),
        ..Play::default()
    }
}

#[test]
fn one_slow_list_one_hung_delete_or_a_new_token_does_not_let_the_store_fill() {
    for play in [
        burst(Fault::SlowList(5, false), 1..30),
        burst(Fault::SlowList(4, true), 0..30),
        burst(Fault::HungDelete, 0..30),
        burst(Fault::NewToken, 4..5),
    ] {
        let played = play.run();
        assert!(played.state.nodes[0].peak < CAPACITY * 95 / 100, "{play:?}");
        assert_eq!(
            played.conditions.last().unwrap().reason,
            Reason::Guarded,
            "{play:?}"
        );
    }
    assert_eq!(burst(Fault::HungDelete, 0..30).run().conditions.len(), 1);
}

#[test]
fn the_first_look_comes_at_once() {
    let play = Play {
        holding: (0, 88),
        ..burst(Fault::SidecarDown, 0..0)
    };
    assert!(play.run().state.deletes[0].0.as_millis() < 200);
}

#[test]
fn at_the_high_mark_what_is_too_old_is_deleted_and_nothing_else() {
    let play = Play {
        scripts: vec![Script::default()],
        seconds: 5,
        holding: (30, 56),
        ..Play::default()
    };
    let played = play.run();
    assert_eq!(
        (played.deleted_by(Role::Guard), played.state.evictions),
        (15, 0)
    );
}

#[test]
fn failing_deletes_are_quoted_in_the_condition_and_in_the_run() {
    for (fault, words, reason) in [
        (READ_ONLY, "Read-only", "DeletesFailed"),
        (FORBIDDEN, "403", "Unauthorized"),
    ] {
        let mut play = burst(fault, 0..200);
        // Clients then empty the store, so that the run ends by itself.
        (
            play.scripts[0].rate,
            play.holding,
            play.seconds,
            play.clients_delete,
        ) = (0, (0, 96), 150, true);

        let played = play.run();

        let told = played
            .conditions
            .iter()
            .find(|it| it.reason == Reason::CannotEvict);
        assert!(told.unwrap().message.contains(words), "{told:?}");
        let (_, run) = &played.runs[0];
        assert!(
            run.reason == reason && run.message.contains(words),
            "{run:?}"
        );
    }
}

#[test]
fn a_failed_look_does_not_fail_a_run_whose_deletes_all_worked() {
    let mut play = burst(Fault::HungLists, 5..200);
    (play.scripts[0].rate, play.holding, play.seconds) = (0, (0, 88), 100);
    assert_eq!(play.run().runs[0].1.phase, Phase::Succeeded);
}

#[test]
fn a_guard_that_is_behind_its_rate_limit_starves_no_run() {
    let mut play = burst(Fault::SidecarDown, 0..0);
    play.scripts.push(Script::default());
    (play.holding, play.deletes_per_second) = ((8, 72), Some(2));
    (play.interval, play.free_at) = (Some(5), Some(20));

    let played = play.run();

    let runs = |role| played.runs.iter().filter(|run| run.0 == role).count();
    assert!(runs(Role::Run) >= 3);
    assert!(
        played
            .state
            .deletes
            .iter()
            .any(|it| (it.1, it.2) == (Role::Free, 0))
    );
}

#[test]
fn a_broker_that_hangs_in_its_list_holds_up_no_other_on_a_shared_store() {
    let mut play = burst(Fault::HungLists, 0..200);
    play.scripts.insert(
        0,
        Script {
            rate: 4,
            ..Script::default()
        },
    );
    (play.shared, play.scripts[1].rate, play.free_at) = (true, 0, Some(10));

    let played = play.run();

    assert!(played.state.nodes[0].peak < CAPACITY);
    assert!(played.deleted_by(Role::Free) > 0);
}

#[test]
fn only_a_sidecar_lets_a_guard_count_and_reclaim_what_a_departed_broker_left() {
    for (sidecar, reclaimed, reason) in [
        (false, false, Reason::SidecarRequired),
        (true, true, Reason::Guarded),
    ] {
        let mut play = burst(Fault::Absent, 0..200);
        play.scripts.push(Script {
            rate: 1,
            ..Script::default()
        });
        (play.shared, play.sidecar) = (true, sidecar);

        let played = play.run();

        assert_eq!(
            played.runs.iter().any(|run| run.1.counters.reclaimed > 0),
            reclaimed
        );
        assert_eq!(played.conditions.last().unwrap().reason, reason);
    }
}

#[test]
fn a_store_reaches_the_low_mark_wherever_a_look_falls_among_its_deletes() {
    // The second look comes when about 250 have been deleted.
    for responses in 240..290 {
        let play = Play {
            scripts: vec![Script::default()],
            seconds: 8,
            holding: (0, 4 * responses),
            ..Play::default()
        };
        assert_eq!(play.run().state.evictions, responses - 15, "{play:?}");
    }
}
