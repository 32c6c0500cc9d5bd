//! Whether a delete is one that the rules ask for, judged by the true store and the plain model.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    checks::{greatest_surge, headroom},
    disk::File,
    story::{CAPACITY, FREE_TO, Fault, MAX_AGE_MS, Spell},
    world::{Marks, Role, Snapshot, World},
};
use crate::retention::model::{self, MI, MIN_AGE_MS, Stored};

/// For a delete that is sent now.
pub fn check(world: &World, role: Role, broker: usize, id: u64) -> Result<(), String> {
    let store = world.store_of(broker);
    let Some(file) = world.disks[store].responses.get(&id).cloned() else {
        return Ok(());
    };
    let now_ms = world.now_ms(broker);
    let is_due = now_ms >= file.expires_ms || now_ms - file.submitted_ms >= MAX_AGE_MS;
    match role {
        Role::Run | Role::Free if is_due => return Ok(()),
        Role::Free => return check_free(world, store, id, &file),
        Role::Run if is_over_budget(world, &file) => return Ok(()),
        Role::Run => return Err(format!("a run deletes {file:?}")),
        Role::Guard => {}
    }

    let reported = world.reported.last_listings();
    let judged = reported[&format!("b{broker}")].as_ref();
    let fullness = judged
        .and_then(|it| it.summary.fullness)
        .ok_or("the store has not been judged")?;
    // Their own story says what a shortage of inodes may take.
    if fullness.inodes.is_some() {
        return Ok(());
    }
    let disk = fullness.disk;
    let [low, high, halfway] =
        [disk.low, disk.high, disk.halfway()].map(|it| (it - disk.pinned) as u64);
    let marks = Marks {
        low,
        high,
        halfway,
        pinned: disk.pinned as u64,
        now_ms: judged.map_or(0, |it| it.summary.now_ms),
    };
    check_marks(world, broker, marks, is_due)?;

    let snapshots = world.stores[store].snapshots.clone();
    let has_it = |it: &&Arc<Snapshot>| {
        it.responses
            .get(&id)
            .is_some_and(|it| it.submitted_ms == file.submitted_ms)
    };
    for snapshot in snapshots.iter().filter(has_it) {
        let mut taken = snapshot.taken.lock();
        if taken
            .as_ref()
            .is_none_or(|(for_marks, _)| *for_marks != marks)
        {
            *taken = Some((marks, take_in_any_view(world, store, snapshot, marks)));
        }
        if taken.as_ref().is_some_and(|(_, taken)| taken.contains(&id)) {
            return Ok(());
        }
    }
    Err(format!("no rule takes {id}, {file:?}, with {marks:?}"))
}

/// A budget keeps the youngest responses, so many.
fn is_over_budget(world: &World, file: &File) -> bool {
    let stored = world.disks[world.store_of(file.owner)].responses.values();
    let younger = stored.filter(|it| it.owner == file.owner && it.submitted_ms > file.submitted_ms);
    let is_old = world.now_ms(file.owner) - file.submitted_ms >= MIN_AGE_MS;
    is_old
        && world
            .story
            .max_responses
            .is_some_and(|most| younger.count() as u64 >= most)
}

/// A run that frees a shared store does not count the part of a broker that gave it no listing.
fn check_free(world: &World, store: usize, id: u64, file: &File) -> Result<(), String> {
    let views = if world.story.shared {
        1 << world.story.brokers()
    } else {
        1
    };
    for snapshot in &world.stores[store].snapshots_for_free {
        let marks = Marks {
            low: FREE_TO,
            high: FREE_TO,
            halfway: u64::MAX,
            pinned: 0,
            now_ms: snapshot.now_ms,
        };
        let mut taken = snapshot.taken.lock();
        let (_, taken) = taken.get_or_insert_with(|| {
            let early = Marks { now_ms: 0, ..marks };
            let forgetful = without_told_reads(world, snapshot);
            let mut taken = BTreeSet::new();
            for snapshot in forgetful.iter().chain([&**snapshot]) {
                for (hidden, marks) in
                    (0..views).flat_map(|hidden| [(hidden, marks), (hidden, early)])
                {
                    let is_hidden = |_, file: &File| hidden >> file.owner & 1 == 1;
                    taken.extend(take(world, store, snapshot, marks, &is_hidden));
                }
            }
            (marks, taken)
        });
        if taken.contains(&id) {
            return Ok(());
        }
    }
    Err(format!("freeing the store does not take {id}, {file:?}"))
}

/// Where the marks stand is the guard's to say, as far as the writes and the faults call for it.
fn check_marks(world: &World, broker: usize, marks: Marks, is_due: bool) -> Result<(), String> {
    let log = &world.stores[world.store_of(broker)];
    let capacity = CAPACITY.min(world.story.file_system.map_or(u64::MAX, |it| it.size_bytes));
    let room = capacity.saturating_sub(marks.pinned).max(capacity / 10);
    let least_high = match headroom(world, greatest_surge(world)) {
        _ if world.story.fixed_marks || marks.high >= room * 8 / 10 => room * 8 / 10,
        needed => room.saturating_sub(needed).max(room / 2),
    };
    let stuck: u64 = log.suspects.values().sum();
    // A broker of a shared store that gives no listing counts as it was last shown.
    let others = || (0..world.story.brokers()).filter(|&it| world.story.shared && it != broker);
    let unseen: u64 = others().map(|it| world.brokers[it].last_shown).sum();
    let gone_unseen = |it: usize| {
        world.brokers[it]
            .last_shown
            .saturating_sub(world.held_by(it))
    };
    if marks.high < least_high || marks.low + 2 < marks.high * 3 / 4 {
        Err(format!("nothing calls for {marks:?}"))
    } else if marks.pinned > stuck + unseen {
        Err(format!("nothing is so hard to delete as in {marks:?}"))
    } else if !is_due
        && log.crest + others().map(gone_unseen).sum::<u64>() < least_high + marks.pinned
    {
        Err(format!("the store has held no more than {}", log.crest))
    } else {
        Ok(())
    }
}

/// What the rules take from a true store, whichever part of it the guard may take to be undeletable.
fn take_in_any_view(
    world: &World,
    store: usize,
    snapshot: &Snapshot,
    marks: Marks,
) -> BTreeSet<u64> {
    // The guard leaves out its own deletes, unless it doubts their answers.
    let is_deleted = |id: u64| snapshot.lagging.get(&id).is_some_and(|it| it.1);
    let mut taken = take(world, store, snapshot, marks, &|id, _| is_deleted(id));
    let deleted = Vec::from_iter(
        snapshot
            .lagging
            .keys()
            .copied()
            .filter(|&id| is_deleted(id)),
    );
    let can_doubt = !world.story.spells.is_empty();
    for doubted in (1..1 << deleted.len().min(4)).filter(|_| can_doubt) {
        let is_believed = |id| {
            deleted
                .iter()
                .position(|&it| it == id)
                .is_some_and(|at| doubted >> (at % 4) & 1 == 0)
        };
        taken.extend(take(world, store, snapshot, marks, &|id, _| {
            is_believed(id)
        }));
    }
    if marks.pinned > 0 {
        let suspects = &world.stores[store].suspects;
        taken.extend(take(world, store, snapshot, marks, &|id, _| {
            is_deleted(id) || suspects.contains_key(&id)
        }));
    }
    if let Some(forgetful) = without_told_reads(world, snapshot) {
        taken.extend(take(world, store, &forgetful, marks, &|id, _| {
            is_deleted(id)
        }));
    }
    for hidden in (1..1 << world.story.brokers()).filter(|_| world.story.shared && marks.pinned > 0)
    {
        taken.extend(take(world, store, snapshot, marks, &|id, file| {
            is_deleted(id) || hidden >> file.owner & 1 == 1
        }));
    }
    taken
}

/// The operator forgets the reads of a broker that has left the policy, and a new leader has none.
fn without_told_reads(world: &World, snapshot: &Snapshot) -> Option<Snapshot> {
    let has_left = |it: &Spell| matches!(it.fault, Fault::Absent | Fault::Replaced);
    (world.story.spells.iter().any(has_left) || world.story.new_leader_at.is_some()).then(|| {
        let mut responses = snapshot.responses.clone();
        responses.values_mut().for_each(|it| it.told_read_ms = None);
        Snapshot {
            responses,
            lagging: snapshot.lagging.clone(),
            taken: Default::default(),
            ..*snapshot
        }
    })
}

fn take(
    world: &World,
    store: usize,
    snapshot: &Snapshot,
    marks: Marks,
    is_left_out: &dyn Fn(u64, &File) -> bool,
) -> BTreeSet<u64> {
    // Pinot gives its uptime in whole seconds.
    let now_ms = marks.now_ms.clamp(snapshot.now_ms - 1100, snapshot.now_ms);
    let (mut taken, mut kept) = (BTreeSet::new(), Vec::new());
    for (&id, file) in snapshot
        .responses
        .iter()
        .chain(snapshot.lagging.iter().map(|(id, (file, _))| (id, file)))
        .filter(|(id, file)| !is_left_out(**id, file))
    {
        let read_ms = match snapshot.is_sidecars {
            true => file.read_ms,
            false => file.told_read_ms,
        };
        let read_ms_ago = read_ms.map(|at| now_ms - at);
        let age_ms = now_ms - file.submitted_ms;
        if now_ms >= file.expires_ms && read_ms_ago.is_none_or(|ago| ago >= MIN_AGE_MS)
            || age_ms >= MAX_AGE_MS
        {
            taken.insert(id);
        } else {
            kept.push(Stored {
                id,
                age_ms,
                read_ms_ago,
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
    let ceiling = marks.halfway.checked_sub(writing).unwrap_or(marks.halfway);
    let (low, high) = (marks.low.min(ceiling), marks.high.min(ceiling));
    let choice = model::choose(&kept, &[], low, high);
    // Which picks can be spared depends on the last kilobyte, and a sample, a late listing or several
    // brokers' listings do not give the store so exactly.
    let is_exact = !snapshot.is_sampled
        && snapshot.lagging.is_empty()
        && !world.story.shared
        && marks.pinned == 0;
    taken.extend(if is_exact {
        choice.taken
    } else {
        choice.picked
    });

    // Past the halfway point, large responses may go first if deletes cannot keep up.
    let can_fall_behind =
        world.story.deletes_per_second.is_some() || !world.story.spells.is_empty();
    if let Some(excess) = model::size(&kept)
        .checked_sub(ceiling)
        .filter(|_| can_fall_behind)
    {
        let large = Vec::from_iter(kept.iter().filter(|it| it.disk > MI).cloned());
        let target = model::size(&large).saturating_sub(excess);
        let first = model::choose(&large, &[], target, target).taken;
        let rest = Vec::from_iter(kept.iter().filter(|it| !first.contains(&it.id)).cloned());
        taken.extend(model::choose(&rest, &[], low, high).picked);
        taken.extend(first);
    }

    // When all that it picks keeps failing, the guard tries another response of the same table.
    // After a lie, a delete that has worked looks like another lie until the sidecar has caught up.
    let is_recent = |shown| world.time() < shown + Duration::from_secs(2);
    let has_lied = world
        .brokers
        .iter()
        .flat_map(|it| it.lie_shown)
        .any(is_recent);
    let failing = taken
        .iter()
        .filter_map(|id| match snapshot.lagging.get(id) {
            Some((file, _)) => has_lied.then_some(file.table),
            None => world.stores[store]
                .failed
                .contains(id)
                .then(|| snapshot.responses[id].table),
        });
    let failing: BTreeSet<_> = failing.collect();
    let substitutes = kept
        .iter()
        .filter(|it| !it.is_being_read() && failing.contains(&*it.tables[0]));
    taken.extend(substitutes.map(|it| it.id));
    taken
}
