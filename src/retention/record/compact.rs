//! Every id of a record, and how the brokers of one run share the room for them.

use std::{iter::repeat, ops::Range, sync::Arc};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use parking_lot::Mutex;

use crate::{
    api::{DeletedIds, RuleName, whole_second},
    retention::ResponseId,
};

/// What the ids of one run may take, as JSON. An id takes at least one byte.
pub const MAX_BYTES: usize = 100 << 10;
/// A log is cloned for every report, which shares all of its chunks. So a change copies only one.
const CHUNK: usize = 512;
const MINUTE_MS: i64 = 60_000;

#[derive(Debug, Clone)]
pub struct Logged {
    pub id: ResponseId,
    /// Since 1970.
    minute: u32,
    rule: RuleName,
    /// How many were added to its chunk before it.
    place: u16,
}

/// One broker's ids. It knows the order in which they were added.
#[derive(Debug, Clone, Default)]
pub struct Log {
    chunks: Vec<Arc<Chunk>>,
    /// The log's clones share it, since it is a report's clone that gets the room.
    room: Arc<Mutex<Room>>,
}

/// What [`share_room`] has given to a log.
#[derive(Debug, Default)]
struct Room {
    /// So many of its first ids are named.
    ids: usize,
    is_used_up: bool,
}

#[derive(Debug, Clone, Default)]
struct Chunk {
    /// How many were added, the forgotten ones too.
    added: u16,
    /// In the order of their ids.
    logged: Vec<Logged>,
}

impl Chunk {
    fn find(&self, id: &ResponseId) -> Option<usize> {
        let span = &self.logged.first()?.id..=&self.logged.last()?.id;
        let search = || self.logged.binary_search_by(|it| it.id.cmp(id)).ok();
        span.contains(&id).then(search)?
    }
}

impl Log {
    fn added(&self) -> usize {
        self.chunks.iter().map(|it| usize::from(it.added)).sum()
    }

    pub fn has_room(&self) -> bool {
        self.chunks.len() <= MAX_BYTES / CHUNK && !self.room.lock().is_used_up
    }

    pub fn push(&mut self, id: &ResponseId, rule: RuleName, deleted_ms: i64) {
        let is_full = |chunk: &Arc<Chunk>| usize::from(chunk.added) == CHUNK;
        if self.chunks.last().is_none_or(is_full) {
            self.chunks.push(Arc::default());
        }
        let last = self.chunks.len() - 1;
        let chunk = Arc::make_mut(&mut self.chunks[last]);
        let logged = Logged {
            id: id.clone(),
            minute: (deleted_ms / MINUTE_MS).try_into().unwrap_or(0),
            rule,
            place: chunk.added,
        };
        let index = chunk.logged.partition_point(|it| it.id < *id);
        chunk.logged.insert(index, logged);
        chunk.added += 1;
    }

    pub fn has(&self, id: &ResponseId) -> bool {
        self.chunks.iter().any(|chunk| chunk.find(id).is_some())
    }

    /// Returns whether the log had this id.
    pub fn forget(&mut self, id: &ResponseId) -> bool {
        for chunk in &mut self.chunks {
            if let Some(index) = chunk.find(id) {
                Arc::make_mut(chunk).logged.remove(index);
                return true;
            }
        }
        false
    }

    /// Those that were added at these places.
    fn at(&self, places: Range<usize>) -> impl Iterator<Item = &Logged> {
        let chunks = self.chunks.iter().enumerate();
        let all = chunks.flat_map(|(number, chunk)| repeat(number * CHUNK).zip(&chunk.logged));
        all.filter(move |(start, it)| places.contains(&(start + usize::from(it.place))))
            .map(|(_, logged)| logged)
    }

    pub fn named(&self) -> impl Iterator<Item = &Logged> {
        self.at(0..self.room.lock().ids)
    }

    pub fn unnamed(&self) -> impl Iterator<Item = &Logged> {
        self.at(self.room.lock().ids..usize::MAX)
    }
}

/// Each log keeps the room that it has, and gets room for as many further ids as any other.
/// Ids that keep their detail take room too, since they may lose it later.
pub fn share_room(logs: &[(&str, &Log)]) {
    let end = |log: &Log, more: usize| log.added().min(log.room.lock().ids + more);
    let fits = |more: usize| {
        let ids: usize = logs.iter().map(|(_, log)| end(log, more)).sum();
        let of = |&(broker, log): &(&str, &Log)| groups(broker, log.at(0..end(log, more)));
        ids <= MAX_BYTES && size(&Vec::from_iter(logs.iter().flat_map(of))) <= MAX_BYTES
    };
    let wanted = logs.iter().map(|(_, log)| log.added() - end(log, 0)).max();
    let wanted = wanted.unwrap_or(0);
    let more = match fits(wanted) {
        true => wanted,
        false => Vec::from_iter(1..wanted).partition_point(|&more| fits(more)),
    };
    for (_, log) in logs {
        let ids = end(log, more);
        let mut room = log.room.lock();
        room.ids = room.ids.max(ids);
        room.is_used_up |= more < wanted;
    }
}

fn size(groups: &[DeletedIds]) -> usize {
    serde_json::to_vec(groups).map_or(usize::MAX, |json| json.len())
}

/// One group for each minute and rule. An id that is no number has a group to itself.
pub fn groups<'a>(broker: &str, logged: impl Iterator<Item = &'a Logged>) -> Vec<DeletedIds> {
    let mut logged = Vec::from_iter(logged);
    logged.sort_unstable_by_key(|it| (it.minute, it.rule, &it.id));
    let gap = |a: &Logged, b: &Logged| {
        let is_alike = (a.minute, a.rule) == (b.minute, b.rule);
        let (a, b) = a.id.number().zip(b.id.number()).filter(|_| is_alike)?;
        Some(b - a)
    };
    let group = |alike: &[&Logged]| {
        let mut group = DeletedIds {
            broker: broker.into(),
            rule: alike[0].rule,
            minute: time(i64::from(alike[0].minute) * MINUTE_MS),
            first_id: alike[0].id.to_string(),
            gaps: String::new(),
        };
        for gap in alike.windows(2).filter_map(|pair| gap(pair[0], pair[1])) {
            group.push_gap(gap);
        }
        group
    };
    let alike = logged.chunk_by(|a, b| gap(a, b).is_some());
    alike.map(group).collect()
}

/// A broker's clock may say anything, and the API server refuses a time that it cannot write.
pub fn time(ms: i64) -> Time {
    let time = Timestamp::from_millisecond(ms.max(0));
    whole_second(time.unwrap_or(Timestamp::UNIX_EPOCH))
}
