//! Stories that have a name. Each must also pass all the checks of a random one.

mod deletes;
mod evidence;
mod headroom;
mod lists;
mod restarts;
mod runs;
mod shared_stores;

use std::{ops::Range, time::Duration};

use super::{
    play::{Played, play},
    story::{CAPACITY, Fault, Holding, Story, Writer},
    world::Role,
};
use crate::{
    api::{Phase, RunStatus, Truth},
    pinot::Class,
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

    /// Whether the story's `free` has deleted anything.
    fn has_freed(&self) -> bool {
        let world = self.world.lock();
        world.deleted.iter().any(|it| it.role == Role::Free)
    }

    /// How often the condition changed between True and False.
    fn changes(&self) -> usize {
        let pairs = self.conditions.windows(2);
        pairs
            .filter(|pair| pair[0].1.status != pair[1].1.status)
            .count()
    }

    fn lists(&self) -> usize {
        self.world.lock().brokers[0].lists.len()
    }

    fn guard_run(&self) -> &RunStatus {
        &self.runs.iter().find(|run| run.0 == Role::Guard).unwrap().1
    }
}
