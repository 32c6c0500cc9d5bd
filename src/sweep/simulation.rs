//! One broker's machine against a broker that restarts, reuses ids, has rivals and stuck responses,
//! and sits behind proxies that lie. Time is simulated, and a seed fixes everything.

mod stories;
mod world;

use std::time::Duration;

use fastrand::Rng;

use super::Ending;
use world::{Faults, Proxy, Restart, Stuck, World};

fn random_world(seed: u64) -> World {
    let rng = &mut Rng::with_seed(seed);
    let proxy = [
        Proxy::None,
        Proxy::None,
        Proxy::Honest,
        Proxy::StripsBodies,
        Proxy::Swallows,
    ][rng.usize(..5)];
    let restart = Restart {
        at: Duration::from_millis(rng.u64(..400)),
        // Behind a proxy that hides the start time, only the silence shows a restart.
        down: Duration::from_millis(if proxy == Proxy::None {
            rng.u64(1..8000)
        } else {
            rng.u64(5500..9000)
        }),
        wipes: rng.bool(),
    };
    let faults = Faults {
        proxy,
        restart: Some(restart).filter(|_| rng.bool()),
        hides_start_time: rng.u8(..4) == 0,
        rival_percent: rng.u8(..3) / 2 * 20,
        refused_percent: rng.u8(..3) / 2 * 10,
        lost_races: rng.u8(..10).saturating_sub(5),
        ..Faults::default()
    };
    let mut world = World::new(seed, faults);
    world.settings.max_concurrency = Some(rng.usize(1..6));
    world.limit_responses(rng.bool().then(|| rng.u64(1..30)));
    world.add(rng.usize(..60), true);
    world.add(rng.usize(..30), false);
    for _ in 0..rng.usize(..4) * rng.usize(..2) {
        let how = [
            Stuck::Status(500),
            Stuck::Status(504),
            Stuck::Status(429),
            Stuck::Resets,
            Stuck::Hangs,
        ];
        world.stick(rng.usize(..10), how[rng.usize(..how.len())]);
    }
    world
}

#[test]
fn whatever_happens_only_the_selected_go_all_the_healthy_go_and_the_counts_are_true() {
    let mut reused = 0;
    for seed in 0..4000 {
        let mut world = random_world(seed);
        // The world itself refuses a delete of anything that the last listing did not select.
        let report = world.sweep();
        let (counters, faults, seen) = (report.counters, &world.faults, &world.seen);
        let context = format_args!("seed {seed}: {faults:?} {seen:?} {report:?}");

        let (healthy, stuck) = world.expired();
        if faults.proxy == Proxy::Swallows {
            assert_eq!(seen.removed, 0, "{context}");
        } else {
            assert_eq!(healthy, 0, "{context}");
            assert!(
                counters.failed >= stuck || report.ending != Some(Ending::Swept),
                "{context}"
            );
            assert!(counters.deleted >= seen.acknowledged, "{context}");
        }
        assert!(healthy + stuck == 0 || report.has_failed(), "{context}");
        assert!(report.has_failed() == report.error().is_some(), "{context}");

        let by_rule = [report.rules.expired, report.rules.over_budget];
        assert_eq!(
            by_rule[0].responses + by_rule[1].responses,
            counters.deleted,
            "{context}"
        );
        assert_eq!(
            by_rule[0].bytes + by_rule[1].bytes,
            counters.bytes_freed,
            "{context}"
        );
        assert_eq!(
            report
                .evicted
                .iter()
                .map(|(_, lost)| lost.usage.responses)
                .sum::<u64>(),
            by_rule[1].responses,
            "{context}"
        );
        assert!(
            counters.deleted + counters.already_gone + counters.failed <= counters.listed,
            "{context}"
        );
        assert!(
            counters.deleted + counters.already_gone >= seen.removed || report.failure().is_some(),
            "{context}"
        );
        if faults.restart.is_none()
            && faults.rival_percent == 0
            && report.ending == Some(Ending::Swept)
        {
            assert_eq!(
                (counters.deleted, counters.bytes_freed),
                (seen.removed, seen.freed),
                "{context}"
            );
            assert_eq!(report.remaining.unwrap(), world.usage(), "{context}");
            assert_eq!(
                counters.listed,
                seen.removed + world.usage().responses,
                "{context}"
            );
        }

        // One to begin and one to close; one for each restart and lost race; and
        // with no start time, one for each sign of a restart.
        let signs = if faults.hides_start_time || faults.restart.is_some() {
            seen.signs
        } else {
            0
        };
        let most = 2 + u64::from(faults.restart.is_some()) + u64::from(faults.lost_races) + signs;
        assert!(seen.lists <= most && seen.lists <= 70, "{context}");
        reused += u64::from(seen.lists > 1 && faults.restart.is_some_and(|restart| restart.wipes));
    }
    assert!(reused > 200, "the faults were hardly reached: {reused}");
}
