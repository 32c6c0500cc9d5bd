//! Random stories of ten minutes, in which faults overlap.

use std::{env, ops::Range, panic::catch_unwind, thread};

use fastrand::Rng;

use super::{
    play::play,
    story::{Fault, Holding, Story, Writer},
    world::Role,
};
use crate::{
    api::Phase,
    pinot::Class,
    retention::model::{KI, MI},
};

const SECONDS: u64 = 600;
const TABLES: [&str; 3] = ["clicks", "exports", "orders"];

fn random_fault(rng: &mut Rng, story: &Story) -> Fault {
    let faults = [
        Fault::Dead,
        Fault::Frozen,
        Fault::Slow(rng.u64(200..2000)),
        Fault::Absent,
        Fault::RefusesLogin,
        Fault::NewToken,
        Fault::SlowList(rng.u64(1..18)),
        Fault::FailingList(rng.u64(..5)),
        Fault::FailingDeletes,
        Fault::SlowDeletes(12),
        Fault::Lies(200),
        Fault::Lies(404),
        Fault::Unready,
        Fault::DiscoveryFails,
        Fault::SecretsHang,
        Fault::RefusesDeletes,
        Fault::RefusesLookups,
        Fault::OutOfHeap,
        Fault::KeepsSome,
        Fault::StripsBodies,
        Fault::Swallows,
        Fault::Overloaded(20),
        Fault::Rival(20),
        Fault::SidecarDead,
        Fault::SidecarFrozen,
        Fault::SidecarSlow(rng.u64(100..1500)),
        Fault::SidecarRefusesToken,
        Fault::SidecarElsewhere(rng.u64(..2) * 20),
        Fault::SidecarUnreadable,
    ];
    faults[rng.usize(
        ..if story.sidecar {
            faults.len()
        } else {
            faults.len() - 6
        },
    )]
}

fn random_writer(rng: &mut Rng, broker: usize, seconds: Range<u64>) -> Writer {
    let sizes = match rng.u8(..12) {
        0 => vec![12 * KI, 4 * MI, 50 * MI],
        1..=3 => vec![12 * KI, 2 * MI, 12 * MI],
        _ => vec![12 * KI, 512 * KI, 3 * MI, 4 * MI],
    };
    Writer {
        table: TABLES[rng.usize(..3)],
        sizes,
        writing_ms: [0, 0, 300, 4000][rng.usize(..4)],
        lifetime_seconds: [45, 200, 3600][rng.usize(..3)],
        ..Writer::steady(broker, rng.u64(400..1500) * KI, seconds)
    }
}

fn random_story(seed: u64) -> Story {
    let rng = &mut Rng::with_seed(seed);
    let mut story = Story {
        seed,
        shared: rng.u8(..4) == 0,
        sidecar: rng.u8(..4) > 0,
        sidecar_lag_ms: [5, 20, 100, 700][rng.usize(..4)],
        new_leader_at: (rng.u8(..6) == 0).then(|| rng.u64(1..SECONDS)),
        fixed_marks: rng.u8(..3) == 0,
        max_write_rate: 5 * MI,
        deletes_per_second: (rng.u8(..8) == 0).then_some(30),
        has_readers: rng.bool(),
        interval: (rng.u8(..3) == 0).then_some(150),
        free_at: (rng.u8(..8) == 0).then(|| rng.u64(1..SECONDS)),
        ..Story::lasting(SECONDS)
    };
    let brokers = if story.shared {
        rng.usize(2..4)
    } else {
        rng.usize(1..3)
    };
    // What `setup` makes is the commonest.
    story.owns_volume = story.sidecar && !story.shared && rng.u8(..4) > 0;
    let skew = if story.shared { 0 } else { 7_200_000 };
    story.clocks_ahead_ms = (0..brokers)
        .map(|_| [0, 0, skew, -skew][rng.usize(..4)])
        .collect();
    story.holdings.push(Holding {
        is_paged: rng.u8(..4) == 0,
        lifetime_seconds: [200, 3600][rng.usize(..2)],
        ..Holding::of(0, TABLES[rng.usize(..3)], rng.u64(..3), 10 * MI)
    });
    story.holdings.push(Holding {
        age_seconds: [120, 800][rng.usize(..2)],
        ..Holding::of(rng.usize(..brokers), "clicks", rng.u64(..7), 4 * MI)
    });
    if rng.u8(..40) == 0 {
        story.holdings.push(Holding::of(0, "orders", 300, 68 * KI));
    }
    if story.clocks_ahead_ms[0] == 0 && rng.u8(..10) == 0 {
        story = story.with(0, Fault::DeniesReads, 0..SECONDS);
    }

    if rng.u8(..4) == 0 {
        let (from, length) = (rng.u64(10..400), rng.u64(10..40));
        story = story.rolling_restart(from, length);
    }
    for _ in 0..rng.u8(1..3) {
        let (from, broker) = (rng.u64(..400), rng.usize(..brokers));
        let burst = from..from + rng.u64(30..70);
        for _ in 0..rng.u8(1..4) {
            let broker = if story.shared {
                rng.usize(..brokers)
            } else {
                broker
            };
            story
                .writers
                .push(random_writer(rng, broker, burst.clone()));
        }
        for _ in 0..rng.u8(..4) {
            let from = rng.u64(burst.start.saturating_sub(20)..burst.end);
            let struck = if rng.u8(..4) == 0 || story.shared {
                rng.usize(..brokers)
            } else {
                broker
            };
            let (fault, seconds) = (random_fault(rng, &story), from..from + rng.u64(1..70));
            // A sidecar's directory changes only when its pod is replaced.
            if let Fault::SidecarElsewhere(_) = fault {
                story = story.with(struck, Fault::Dead, from..from + 6);
            }
            story = story.with(struck, fault, seconds);
        }
    }
    story
}

/// One run, on a broker that restarts, reuses ids, has rivals and stuck responses, and sits behind
/// proxies that lie.
fn random_run(seed: u64) -> Story {
    let rng = &mut Rng::with_seed(seed);
    let mut story = Story {
        seed,
        seconds: 200,
        proxy: rng.bool(),
        sidecar: rng.u8(..3) == 0,
        sidecar_lag_ms: [5, 700, 3000][rng.usize(..3)],
        max_responses: rng.bool().then(|| rng.u64(1..30)),
        ..Story::one_run(rng.u64(..60))
    };
    story
        .holdings
        .push(Holding::of(0, "orders", rng.u64(..30), MI));
    let ways = [
        Class::ServerError,
        Class::Gateway,
        Class::Busy,
        Class::Unreachable,
        Class::TimedOut,
        Class::Unauthorized,
    ];
    let faults = [
        Fault::StripsBodies,
        Fault::Swallows,
        Fault::DeniesReads,
        Fault::RefusesLookups,
        Fault::Rival(20),
        Fault::Overloaded(10),
        Fault::Stuck(rng.u64(1..4), ways[rng.usize(..ways.len())]),
    ];
    for fault in faults.into_iter().filter(|_| rng.u8(..5) == 0) {
        story = story.with(0, fault, 0..9999);
    }
    story = story.with(0, Fault::RacingList, 0..rng.u64(..10).saturating_sub(5));
    if rng.bool() {
        // Behind a proxy that hides the start time, only the silence shows a restart.
        let down = if story.proxy {
            2..rng.u64(9..12)
        } else {
            // No JVM starts in less time than a sidecar may be behind.
            2..rng.u64(3..10).max(3 + story.sidecar_lag_ms / 1000)
        };
        story = story.written_by(Writer::steady(0, 20 * MI, down.end..down.end + 3));
        story = story
            .with(0, Fault::Slow(rng.u64(50..300)), 0..2)
            .with(0, Fault::Dead, down);
    }
    story
}

/// `SIMULATION_SEEDS=FROM..TO` plays those seeds.
fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SIMULATION_SEEDS") else {
        return 0..100;
    };
    let (from, to) = text.split_once("..").expect("SIMULATION_SEEDS is FROM..TO");
    from.parse().unwrap()..to.parse().unwrap()
}

#[derive(Default)]
struct Tally {
    failed: Vec<u64>,
    evicting: u64,
    calm: u64,
}

fn play_all(seeds: impl Iterator<Item = u64>) -> Tally {
    let mut tally = Tally::default();
    for seed in seeds {
        let story = random_story(seed);
        let Ok(played) = catch_unwind(|| play(&story)) else {
            eprintln!("seed {seed} failed: {story:?}");
            tally.failed.push(seed);
            continue;
        };
        let is_evicting = played
            .world
            .lock()
            .deleted
            .iter()
            .any(|it| it.role == Role::Guard);
        tally.evicting += u64::from(is_evicting);
        tally.calm += u64::from(played.calm_moments > 0);
    }
    tally
}

#[test]
fn every_check_holds_in_random_stories() {
    let [even, odd] = thread::scope(|scope| {
        let halves =
            [0, 1].map(|first| scope.spawn(move || play_all(seeds().skip(first).step_by(2))));
        halves.map(|half| half.join().unwrap())
    });

    assert_eq!(
        [even.failed, odd.failed].concat(),
        [0; 0],
        "these seeds failed"
    );
    let half = seeds().count() as u64 / 2;
    assert!(
        even.evicting + odd.evicting >= half,
        "the guard hardly had to evict"
    );
    assert!(
        even.calm + odd.calm >= half,
        "the condition hardly had to be True"
    );
}

#[test]
fn a_run_deletes_all_that_it_can_and_is_no_success_if_anything_is_left() {
    let mut cut_by_a_restart = 0;
    for seed in seeds().start * 10..seeds().end * 10 {
        let story = random_run(seed);
        let played = catch_unwind(|| play(&story))
            .unwrap_or_else(|_| panic!("seed {seed} failed: {story:?}"));

        let (world, run) = (played.world.lock(), &played.runs[0].1);
        let expired = world.disks[0]
            .responses
            .iter()
            .filter(|(_, it)| it.table == "clicks");
        let mut spells = story.spells.iter().map(|it| it.fault);
        let stuck = spells.find_map(|fault| match fault {
            Fault::Swallows => Some(u64::MAX),
            Fault::Stuck(first, _) => Some(first),
            _ => None,
        });
        let left = Vec::from_iter(expired.map(|(&id, _)| id));
        // With one delete in ten refused, a response is now and then refused three times.
        let unlucky = left.iter().filter(|&&id| Some(id) > stuck).count();
        let allowed = usize::from(
            story
                .spells
                .iter()
                .any(|it| it.fault == Fault::Overloaded(10)),
        );
        assert!(
            unlucky <= 2 * allowed,
            "seed {seed}: {left:?} {story:?} {run:?}"
        );
        assert!(
            left.is_empty() || run.phase != Phase::Succeeded,
            "seed {seed}: {story:?} {run:?}"
        );
        cut_by_a_restart +=
            u64::from(world.brokers[0].restarts > 0 && run.counters.already_gone > 0);
    }
    assert!(
        cut_by_a_restart > seeds().count() as u64 / 2,
        "the restarts were hardly met"
    );
}
