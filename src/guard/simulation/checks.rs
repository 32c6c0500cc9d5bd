//! What must hold in every story, judged by the disks.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    disk::File,
    story::{CAPACITY, Fault, Spell},
    world::{Role, Snapshot, World},
};
use crate::{
    api::{Phase, RunStatus, Truth},
    retention::model::{self, MIN_AGE_MS, Stored},
};

pub const MAX_AGE_MS: i64 = 900_000;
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
fn greatest_surge(world: &World) -> u64 {
    // The guard's lists take a little longer than the broker's part of them.
    let window = reaction_time(world, Duration::ZERO) + SECOND / 4;
    let surges = world.stores.iter().map(|it| it.writes.most_within(window));
    surges.max().unwrap_or(0)
}

/// What the manual says is above the high mark after this surge.
fn headroom(world: &World, surge: u64) -> u64 {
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
    let rested = struck.map(|it| it.end + 2 * (it.end - it.start)).max();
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

/// Whether a delete that is sent now is one that the rules allow.
pub fn selected(world: &World, role: Role, broker: usize, id: u64) -> Result<(), String> {
    let store = world.store_of(broker);
    let Some(file) = world.disks[store].responses.get(&id) else {
        return Ok(());
    };
    // A run sees reads only through a sidecar, and the guard's are checked below.
    let now_ms = world.now_ms(broker);
    let is_due = now_ms >= file.expires_ms || now_ms - file.submitted_ms >= MAX_AGE_MS;
    match role {
        Role::Free => return Ok(()),
        Role::Run if is_due => return Ok(()),
        Role::Run => return Err(format!("a run deletes {file:?}")),
        Role::Guard => {}
    }

    // Where the marks stand is the guard's to say, as long as the writes have called for it.
    let reported = world.reported.last_listings();
    let marks = reported[&format!("b{broker}")]
        .as_ref()
        .and_then(|it| it.summary.fullness);
    let marks = marks.ok_or("the guard deletes from a store that it has not judged")?;
    if marks.inodes.is_some_and(|it| it.used >= it.low) {
        return Ok(());
    }
    let (low, high) = (marks.disk.low as u64, marks.disk.high as u64);
    let log = &world.stores[store];
    if high + 1 < CAPACITY - headroom(world, greatest_surge(world)) || low + 2 < high * 3 / 4 {
        return Err(format!("the marks are at {low} and {high}"));
    }
    if log.crest + 1 < high.min(CAPACITY - headroom(world, greatest_surge(world))) {
        return Err(format!("the store has held no more than {}", log.crest));
    }
    let is_taken = |snapshot: &Arc<Snapshot>| {
        let is_same = snapshot
            .responses
            .get(&id)
            .is_some_and(|it| it.submitted_ms == file.submitted_ms);
        is_same && model_takes(world, store, snapshot, (low, high), id)
    };
    match log.snapshots.iter().any(is_taken) {
        true => Ok(()),
        false => Err(format!(
            "no rule takes {id}, {file:?}, with marks at {low} and {high}"
        )),
    }
}

fn model_takes(
    world: &World,
    store: usize,
    snapshot: &Arc<Snapshot>,
    marks: (u64, u64),
    id: u64,
) -> bool {
    type Key = (Arc<Snapshot>, (u64, u64), bool);
    thread_local! {
        /// The model is slow, and one look leads to many deletes.
        static LATEST: RefCell<Vec<(Key, BTreeSet<u64>)>> = RefCell::default();
    }
    let takes = |is_stuck_known| {
        LATEST.with_borrow_mut(|latest| {
            let is_same = |key: &Key| {
                Arc::ptr_eq(&key.0, snapshot) && (key.1, key.2) == (marks, is_stuck_known)
            };
            if !latest.iter().any(|(key, _)| is_same(key)) {
                latest.truncate(16);
                let taken = take(world, store, snapshot, marks, is_stuck_known);
                latest.insert(0, ((snapshot.clone(), marks, is_stuck_known), taken));
            }
            latest
                .iter()
                .any(|(key, taken)| is_same(key) && taken.contains(&id))
        })
    };
    takes(false) || takes(true)
}

/// What the rules take from a true store. If `is_stuck_known`, they leave out what cannot be deleted.
fn take(
    world: &World,
    store: usize,
    snapshot: &Snapshot,
    (low, high): (u64, u64),
    is_stuck_known: bool,
) -> BTreeSet<u64> {
    let now_ms = snapshot.now_ms;
    let read_ms_ago = |file: &File| {
        file.read_ms
            .filter(|_| snapshot.is_sidecars)
            .map(|at| now_ms - at)
    };
    let is_being_read = |file: &File| read_ms_ago(file).is_some_and(|ago| ago < MIN_AGE_MS);
    let has_hung = |broker| {
        world
            .story
            .spells
            .iter()
            .any(|it| it.broker == broker && it.fault == Fault::HungDelete)
    };
    // Without a sidecar, nobody can show what a silent broker holds in a shared store.
    let is_hidden = |broker| {
        let is_troubled = world
            .story
            .spells
            .iter()
            .any(|it| it.broker == broker && it.seconds.start <= snapshot.time.as_secs());
        world.story.shared && !snapshot.is_sidecars && is_troubled
    };
    let (mut taken, mut kept, mut pinned) = (BTreeSet::new(), Vec::new(), 0);
    for (&id, file) in &snapshot.responses {
        let age_ms = now_ms - file.submitted_ms;
        if is_stuck_known && (id as u32 == 1 && has_hung(file.owner) || is_hidden(file.owner)) {
            pinned += file.disk;
        } else if now_ms >= file.expires_ms && !is_being_read(file) || age_ms >= MAX_AGE_MS {
            taken.insert(id);
        } else {
            kept.push(Stored {
                id,
                age_ms,
                read_ms_ago: read_ms_ago(file),
                disk: file.disk,
                tables: vec![file.table.into()],
            });
        }
    }
    let writing = if snapshot.is_sidecars {
        snapshot.writing
    } else {
        0
    };
    let ceiling = high
        .midpoint(CAPACITY)
        .checked_sub(writing + pinned)
        .unwrap_or(u64::MAX);
    let [low, high] = [low, high].map(|mark| mark.saturating_sub(pinned).min(ceiling));
    let choice = model::choose(&kept, &[], low, high);

    // Which picks can be spared depends on the last kilobyte, and a sample or several brokers'
    // listings do not give the store so exactly.
    let is_exact = !snapshot.is_sampled && !world.story.shared;
    let chosen = if is_exact {
        choice.taken
    } else {
        choice.picked
    };
    // When all that it picks keeps failing, the guard tries another response of the same table.
    let is_failing = |id: &&u64| {
        world.stores[store]
            .failures
            .get(id)
            .is_some_and(|&count| count > 0)
    };
    let failing: BTreeSet<_> = (chosen.iter().chain(&taken).filter(is_failing))
        .map(|id| snapshot.responses[id].table)
        .collect();
    let substitutes = kept
        .iter()
        .filter(|it| !it.is_being_read() && failing.contains(&*it.tables[0]));
    taken.extend(substitutes.map(|it| it.id));
    taken.extend(chosen);
    taken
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
        let in_doubt = world
            .in_doubt
            .keys()
            .filter(|(sender, _)| *sender == role)
            .count() as u64;
        let counted = counts.get(&role).copied().unwrap_or(0);
        assert!(
            (answered..=answered + in_doubt).contains(&counted),
            "{role:?} counts {counted} deletes, of {answered} and {in_doubt} in doubt"
        );
    }
}
