//! What must hold in every story, judged by the disks.

use std::{collections::BTreeMap, time::Duration};

use super::{
    story::{CAPACITY, Fault, Spell},
    world::{Role, World},
};
use crate::api::{Phase, RunStatus, Truth};

const SECOND: Duration = Duration::from_secs(1);
/// How long after a fault the guard may still say that it is not sure.
const RECOVERY: Duration = Duration::from_secs(30);

fn is_guarded(world: &World) -> bool {
    let state = world.guard.borrow();
    state
        .condition
        .as_ref()
        .is_some_and(|it| it.status == Truth::True)
}

/// A second, and three times the longest of the lists that the guard has asked for since then.
fn reaction_time(world: &World, since: Duration) -> Duration {
    let lists = world
        .brokers
        .iter()
        .flat_map(|it| it.lists.iter().rev().take_while(|it| it.end >= since));
    SECOND + 3 * lists.map(|it| it.end - it.start).max().unwrap_or_default()
}

/// The most that any store has been written to, as the guard could have measured it.
pub fn greatest_surge(world: &World) -> u64 {
    // Before each list the guard asks for the broker's start time and uptime, and waits for deletes.
    let delay = |it: &Spell| match it.fault {
        Fault::Slow(ms) => 2 * Duration::from_millis(ms),
        Fault::Frozen | Fault::SlowDeletes(_) => 5 * SECOND,
        _ => Duration::ZERO,
    };
    let delay = world
        .story
        .spells
        .iter()
        .map(delay)
        .max()
        .unwrap_or_default();
    let window = reaction_time(world, Duration::ZERO) + 3 * delay + SECOND / 4;
    let surges = world.stores.iter().map(|it| it.writes.most_within(window));
    surges.max().unwrap_or(0)
}

/// What the manual says is above the high mark after this surge.
pub fn headroom(world: &World, surge: u64) -> u64 {
    match world.story.fixed_marks {
        true => CAPACITY / 5,
        false => (2 * surge).clamp(CAPACITY / 5, CAPACITY / 2),
    }
}

/// No store passes its capacity while it is said to be guarded, unless its writes outran the
/// headroom that earlier ones had called for.
pub fn grown(world: &mut World, store: usize, before: u64) {
    let (size, time) = (world.disks[store].size(), world.time());
    world.stores[store].crest = world.stores[store].crest.max(size);
    if size < CAPACITY {
        return;
    }
    world.stores[store].last_overflow = Some(time);
    if before > CAPACITY || size == CAPACITY || !is_guarded(world) {
        return;
    }
    let since = time.saturating_sub(10 * SECOND);
    let log = &world.stores[store];
    let (mut recent, mut earlier) = (log.writes.clone(), log.writes_shown.clone());
    recent.keep(since.as_millis() as i64..=i64::MAX / 2);
    earlier.keep(0..=since.as_millis() as i64);
    let surge = recent.most_within(reaction_time(world, since));
    assert!(
        2 * surge > headroom(world, earlier.most_within(SECOND)),
        "store {store} passed its capacity at {time:?} while it was Guarded"
    );
}

/// When a fault, and the rest that a list has earned by it, is over.
fn end_of(world: &World, spell: &Spell) -> Duration {
    let end = SECOND * spell.seconds.end as u32;
    let lists = world.brokers[spell.broker].lists.iter();
    let struck = lists.filter(|it| it.start < end && it.end.as_secs() >= spell.seconds.start);
    // The guard's time for a list includes its questions for the broker's start time and clock.
    let requests = if matches!(spell.fault, Fault::Slow(_)) {
        8
    } else {
        1
    };
    let rested = struck
        .map(|it| it.start + 10 * requests * (it.end - it.start))
        .max();
    match spell.fault {
        Fault::SlowDeletes(seconds) => end + SECOND * seconds as u32,
        _ => end.max(rested.unwrap_or_default()),
    }
}

/// After 30 s without a fault, stores that have enough room are said to be guarded.
/// Returns whether this is such a time.
pub fn recovered(world: &World) -> bool {
    let time = world.time();
    let is_harmful =
        |it: &&Spell| it.fault != Fault::DeniesReads && it.seconds.start <= time.as_secs();
    let mut faults = world.story.spells.iter().filter(is_harmful);
    let mut overflows = world.stores.iter().flat_map(|it| it.last_overflow);
    let is_calm = time >= RECOVERY
        && (world.story.sidecar || !world.story.shared)
        && faults.all(|spell| end_of(world, spell) + RECOVERY <= time)
        && overflows.all(|at| at + RECOVERY <= time);
    if !is_calm || is_guarded(world) {
        return is_calm;
    }
    let surge = greatest_surge(world);
    assert!(
        2 * surge > headroom(world, surge),
        "at {time:?} the condition is still {:?}",
        world.guard.borrow().condition
    );
    false
}

/// No broker lists for the guard more than half of the time, or gets 50 idle requests a second.
pub fn calm(world: &World) {
    let minute = 60 * SECOND;
    for (broker, log) in world.brokers.iter().enumerate() {
        for (index, first) in log.lists.iter().enumerate() {
            let within = log.lists[index..]
                .iter()
                .take_while(|it| it.start < first.start + minute);
            let (mut busy, mut longest) = (Duration::ZERO, Duration::ZERO);
            for list in within {
                busy += list.end - list.start;
                longest = longest.max(list.end - list.start);
            }
            // A list cannot be known to be slow before it has been.
            assert!(
                busy <= minute / 2 + 2 * longest,
                "b{broker} lists for {busy:?} in the minute from {:?}",
                first.start
            );
        }
        // Over two seconds, since the deletes that are in flight can all fail at once.
        let mut requests = log.requests.clone();
        requests.sort_unstable();
        for stretch in requests.windows(101) {
            assert!(
                stretch[100] - stretch[0] >= 2 * SECOND,
                "b{broker} is flooded at {:?}",
                stretch[0]
            );
        }
    }
}

/// Every run's counts are what the brokers did, as far as anybody could know.
pub fn counted(world: &World, runs: &[(Role, RunStatus)]) {
    let mut counts = BTreeMap::<_, u64>::new();
    for (role, status) in runs {
        assert!(status.phase.is_final());
        assert!(status.phase != Phase::Succeeded || status.counters.failed == 0);
        *counts.entry(*role).or_default() += status.counters.deleted;
    }
    for role in [Role::Guard, Role::Run, Role::Free] {
        let answered = world
            .deleted
            .iter()
            .filter(|it| it.role == role && it.is_answered)
            .count() as u64;
        let lied_to = world.lies.keys().map(|(sender, _)| sender);
        let in_doubt = lied_to
            .chain(&world.unanswered)
            .filter(|&&it| it == role)
            .count() as u64;
        let counted = counts.get(&role).copied().unwrap_or(0);
        assert!(
            (answered..=answered + in_doubt).contains(&counted),
            "{role:?} counts {counted} deletes, of {answered} and {in_doubt} in doubt"
        );
    }
}
