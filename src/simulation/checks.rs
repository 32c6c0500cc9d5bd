//! What must hold in every story, judged by the disks.

use std::{ops::Range, time::Duration};

use super::{
    story::{CAPACITY, Fault, Spell},
    world::{Deleted, Role, World},
};
use crate::{
    api::{Counters, Deletions, Phase, RunStatus, Truth, add_counts},
    guard::Guarded,
    retention::model::MI,
};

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

/// A second, and three times the longest of the lists that have been asked for since then.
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
    // A sidecar sees the bytes as they come. In Pinot's list, a response counts whole when it began.
    let is_measured = world.story.sidecar && harmful_spells(world).next().is_none();
    // It spreads each step of a slow write over the time since the one before.
    let steps = world.story.writers.iter().map(|it| it.writing_ms / 3);
    let step = Duration::from_millis(steps.max().unwrap_or(0));
    let surges = world.stores.iter().map(|it| {
        let listed = if is_measured {
            0
        } else {
            it.writes.most_within(window)
        };
        listed.max(it.growth.most_within(window + step))
    });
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
    let rested = struck.map(|it| match spell.fault {
        Fault::OutOfHeap => it.end + 600 * SECOND,
        _ => it.start + 10 * requests * (it.end - it.start),
    });
    match spell.fault {
        Fault::SlowDeletes(seconds) => end + SECOND * seconds as u32,
        _ => rested.fold(end, Duration::max),
    }
}

/// Those that have begun.
fn harmful_spells(world: &World) -> impl Iterator<Item = &Spell> {
    let second = world.time().as_secs();
    let spells = world.story.spells.iter();
    spells.filter(move |it| {
        let is_overdue = second.min(it.seconds.end) >= it.seconds.start + 300;
        it.fault == Fault::Replaced && is_overdue
            || it.fault.is_harmful(&world.story) && it.seconds.start <= second
    })
}

/// Whether nothing has gone wrong for 30 s, and the stores have the room for their surge.
fn is_calm(world: &World) -> bool {
    let time = world.time();
    let mut overflows = world.stores.iter().flat_map(|it| it.last_overflow);
    let has_room = || {
        let surge = greatest_surge(world);
        2 * surge <= headroom(world, surge)
    };
    let written: u64 = world.story.writers.iter().map(|it| it.rate).sum();
    (world.story.sidecar || !world.story.shared)
        && world
            .story
            .deletes_per_second
            .is_none_or(|limit| limit * MI >= written)
        && (0..world.story.brokers()).any(|broker| !is_being_replaced(world, broker))
        && harmful_spells(world).all(|spell| end_of(world, spell) + RECOVERY <= time)
        && overflows.all(|at| at + RECOVERY <= time)
        && world.brokers.iter().all(|it| {
            it.refused_until.is_zero() || it.refused_until <= time.saturating_sub(RECOVERY)
        })
        && has_room()
}

fn is_being_replaced(world: &World, broker: usize) -> bool {
    let spells = world.story.spells.iter();
    let mut spells = spells.filter(|it| (it.broker, it.fault) == (broker, Fault::Replaced));
    spells.any(|it| it.seconds.contains(&world.time().as_secs()))
}

/// The condition never turns False for no cause.
pub fn has_cause(world: &World, condition: &Guarded) {
    assert!(
        condition.status == Truth::True || !is_calm(world),
        "at {:?} nothing calls for {condition:?}",
        world.time()
    );
}

/// After 30 s without a fault, stores that have enough room are said to be guarded.
/// Returns whether this is such a time.
pub fn recovered(world: &World) -> bool {
    let is_calm = is_calm(world);
    let since_leader = world
        .story
        .new_leader_at
        .map(|it| world.time().as_secs().checked_sub(it));
    let is_new = since_leader
        .flatten()
        .is_some_and(|it| it < RECOVERY.as_secs());
    assert!(
        !is_calm || is_guarded(world) || is_new && world.guard.borrow().condition.is_none(),
        "at {:?} the condition is still {:?}",
        world.time(),
        world.guard.borrow().condition
    );
    is_calm
}

/// A broker that works is evicted from, whatever else is sick and whatever the condition says.
pub fn evicted_from(world: &mut World) {
    let time = world.time();
    for (log, disk) in world.stores.iter_mut().zip(&world.disks) {
        log.full_since = (disk.size() >= CAPACITY).then(|| log.full_since.unwrap_or(time));
    }
    for broker in 0..world.story.brokers() {
        let store = world.store_of(broker);
        let Some(since) = world.stores[store]
            .full_since
            .filter(|&since| since + RECOVERY / 2 <= time)
        else {
            continue;
        };
        let spells = world
            .story
            .spells
            .iter()
            .filter(|it| it.seconds.start <= time.as_secs());
        let is_fatal = |it: &&Spell| match it.fault {
            // A leader that has never found the brokers cannot know of them.
            Fault::DiscoveryFails => world.story.new_leader_at.is_some() || it.seconds.start == 0,
            Fault::NewToken => true,
            fault => it.broker == broker && !fault.leaves_it_working(),
        };
        let works = spells
            .filter(is_fatal)
            .all(|spell| end_of(world, spell) + RECOVERY <= since);
        let mut lately = world
            .deleted
            .iter()
            .rev()
            .take_while(|it| it.time + RECOVERY / 2 >= time);
        assert!(
            !works
                || world.held_by(broker) < CAPACITY / 2
                || lately.any(|it| world.store_of(it.file.owner) == store),
            "store {store} has been full from {since:?} to {time:?}, and b{broker} is not evicted from"
        );
    }
}

/// Whoever has the id of a stored response can fetch its rows, so no status has one.
pub fn published(world: &World, status: &RunStatus) {
    for id in status.deletions.iter().flat_map(named_ids) {
        let is_stored = world.stores.iter().any(|it| it.failed.contains(&id));
        assert!(
            !is_stored,
            "at {:?} a run names {id}, which is stored",
            world.time()
        );
    }
}

fn named_ids(deletions: &Deletions) -> impl Iterator<Item = u64> {
    let detailed = deletions.responses.iter().map(|it| it.id.clone());
    let compact = deletions.compact.iter().flat_map(|group| group.ids());
    detailed.chain(compact).map(|id| id.parse().unwrap())
}

/// No broker lists for more than half of the time, or gets 50 idle requests a second from the guard.
pub fn calm(world: &World) {
    let minute = 60 * SECOND;
    for (broker, log) in world.brokers.iter().enumerate() {
        let ends_in = |list: &Range<Duration>, fault: Fault, late: u64| {
            let mut spells = world
                .story
                .spells
                .iter()
                .filter(|it| (it.broker, it.fault) == (broker, fault));
            spells.any(|it| (it.seconds.start..it.seconds.end + late).contains(&list.end.as_secs()))
        };
        // A list that waits for a frozen broker costs it nothing meanwhile.
        let mut lists = log.lists.clone();
        lists.retain(|list| !ends_in(list, Fault::Frozen, 2));
        lists.sort_by_key(|it| it.start);
        for (index, first) in lists.iter().enumerate() {
            let within = lists[index..]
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
        // The guard does not hear the answer to a list that it has given up.
        let is_exhausted = |list: &&Range<Duration>| {
            ends_in(list, Fault::OutOfHeap, 0) && list.end - list.start < 5 * SECOND
        };
        let exhausted = lists.iter().filter(is_exhausted).count();
        let fresh_starts = usize::from(world.story.free_at.is_some())
            + usize::from(world.story.new_leader_at.is_some())
            + log.restarts as usize;
        // The guard and a run may each have asked before the first answer came.
        assert!(
            exhausted <= 2 * (1 + fresh_starts),
            "b{broker} runs out of heap {exhausted} times"
        );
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
    runs.iter().for_each(|(_, status)| adds_up(status));
    for role in [Role::Guard, Role::Run, Role::Free] {
        let of_role = runs.iter().filter(|run| run.0 == role);
        let counted: Counters = of_role.map(|(_, status)| status.counters).sum();
        // After a lie, only a look confirms a delete, and a leader that stops makes no other.
        let is_last = |it: &&Deleted| {
            let left = world
                .story
                .new_leader_at
                .and_then(|at| at.checked_sub(it.time.as_secs()));
            !world.story.spells.is_empty() && left.is_some_and(|seconds| seconds <= 3)
        };
        let all = || {
            world
                .deleted
                .iter()
                .filter(|it| it.role == role && it.is_answered)
        };
        let answered = || all().filter(|it| !is_last(it));
        let lied_to = world.lies.keys().map(|(sender, _)| sender);
        let in_doubt = lied_to
            .chain(&world.unanswered)
            .filter(|&&it| it == role)
            .count() as u64
            + all().filter(is_last).count() as u64;
        let deleted = answered().count() as u64;
        assert!(
            (deleted..=deleted + in_doubt).contains(&counted.deleted),
            "{role:?} counts {} deletes, of {deleted} and {in_doubt} in doubt",
            counted.deleted
        );
        let freed: u64 = answered().map(|it| it.file.disk).sum();
        assert!(
            counted.bytes_freed == freed || in_doubt > 0 && counted.bytes_freed > freed,
            "{role:?} counts {} bytes, of {freed}",
            counted.bytes_freed
        );
        if world.story.spells.is_empty() {
            assert_eq!(counted.failed, 0, "{role:?}");
        }
    }
}

/// A run's figures agree with each other, and its record accounts for all that it evicted.
fn adds_up(status: &RunStatus) {
    let (counters, rules) = (status.counters, status.rules.unwrap_or_default());
    let by_rule = [
        rules.expired,
        rules.too_old,
        rules.over_budget,
        rules.pressure,
    ];
    let (responses, bytes) = (by_rule.map(|it| it.responses), by_rule.map(|it| it.bytes));
    let evicted = counters.deleted - rules.expired.responses;
    let recorded = status
        .deletions
        .as_ref()
        .map_or(0, |it| named_ids(it).count() as u64 + it.omitted);
    let has_error = status.brokers.iter().any(|it| it.error.is_some());
    let holds = status.phase.is_final()
        && (counters.failed == 0 || status.phase != Phase::Succeeded && has_error)
        && responses.into_iter().sum::<u64>() == counters.deleted
        && bytes.into_iter().fold(0, add_counts) == counters.bytes_freed
        && status
            .evicted
            .iter()
            .map(|it| it.amount.responses)
            .sum::<u64>()
            == evicted
        && counters.deleted + counters.already_gone + counters.failed <= counters.listed
        && recorded <= counters.deleted;
    assert!(holds, "{status:?}");
}
