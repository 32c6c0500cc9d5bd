//! Which responses are watched for reads, and which reads are pages. It does no I/O.
//!
//! Pinot opens a result once for the query that wrote it, and once for each later page.

use std::collections::{BTreeMap, BTreeSet};

use crate::retention::size_class;

/// Each watch keeps about a kilobyte of the kernel's memory in use.
const MAX_WATCHES: usize = 32_768;
/// A query begins to read its own first page within this time of writing the metadata.
const OWN_READ_WITHIN_MS: u64 = 500;

/// The node's limit is for all processes of one user, so most of it is left to the others.
pub fn share_of(max_user_watches: usize) -> usize {
    (max_user_watches / 8).clamp(1, MAX_WATCHES)
}

/// A response's place in the order in which watches give way, the lowest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// Deleting a response of the smallest size class frees little, so the guard seldom does.
    is_large: bool,
    used_ms: i64,
}

impl Rank {
    pub fn of(disk: u64, used_ms: i64) -> Self {
        Self {
            is_large: size_class(disk.into()) > 0,
            used_ms,
        }
    }

    /// For a write that has just begun, and whose size is not known yet.
    pub fn of_write(now_ms: i64) -> Self {
        Self::of(u64::MAX, now_ms)
    }
}

/// What is known of the read that a response's own query makes.
#[derive(Debug, Clone, Copy, PartialEq)]
enum OwnRead {
    /// The watch did not see the response being written, so that read may be over.
    Unknown,
    Awaited,
    Over,
}

struct Watch {
    rank: Rank,
    own_read: OwnRead,
}

pub struct Watches {
    pub limit: usize,
    by_id: BTreeMap<u64, Watch>,
    by_rank: BTreeSet<(Rank, u64)>,
}

impl Watches {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            by_id: BTreeMap::new(),
            by_rank: BTreeSet::new(),
        }
    }

    pub fn contains(&self, id: u64) -> bool {
        self.by_id.contains_key(&id)
    }

    pub fn is_full(&self) -> bool {
        self.by_id.len() >= self.limit
    }

    /// The response whose watch gives way first.
    pub fn lowest(&self) -> Option<u64> {
        self.by_rank.first().map(|&(_, id)| id)
    }

    pub fn has_lower_than(&self, id: u64, rank: Rank) -> bool {
        (self.by_rank.first()).is_some_and(|lowest| *lowest < (rank, id))
    }

    /// Adds a watch, or changes its rank.
    pub fn insert(&mut self, id: u64, rank: Rank) {
        let own_read = OwnRead::Unknown;
        let watch = self.by_id.entry(id).or_insert(Watch { rank, own_read });
        self.by_rank.remove(&(watch.rank, id));
        self.by_rank.insert((rank, id));
        watch.rank = rank;
    }

    pub fn remove(&mut self, id: u64) {
        if let Some(watch) = self.by_id.remove(&id) {
            self.by_rank.remove(&(watch.rank, id));
        }
    }

    /// The response's result or metadata has been written, so the next read is its query's.
    pub fn note_written(&mut self, id: u64) {
        self.set(id, OwnRead::Awaited);
    }

    /// A read has ended. It may have begun before the watch did.
    pub fn note_closed(&mut self, id: u64) {
        self.set(id, OwnRead::Over);
    }

    /// Any response may have been written or read unseen.
    pub fn note_lost_changes(&mut self) {
        for watch in self.by_id.values_mut() {
            watch.own_read = OwnRead::Unknown;
        }
    }

    /// A read has begun. Returns whether it is a page. `written_ms` gives the modification time of
    /// the metadata, and is called only if counting cannot tell.
    pub fn note_opened(
        &mut self,
        id: u64,
        at_ms: i64,
        written_ms: impl FnOnce() -> Option<i64>,
    ) -> bool {
        let Some(&Watch { mut rank, own_read }) = self.by_id.get(&id) else {
            return false;
        };
        rank.used_ms = at_ms;
        self.insert(id, rank);
        self.set(id, OwnRead::Over);
        match own_read {
            OwnRead::Awaited => false,
            OwnRead::Over => true,
            OwnRead::Unknown => written_ms()
                .is_some_and(|written_ms| at_ms.abs_diff(written_ms) > OWN_READ_WITHIN_MS),
        }
    }

    fn set(&mut self, id: u64, own_read: OwnRead) {
        if let Some(watch) = self.by_id.get_mut(&id) {
            watch.own_read = own_read;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Clone, Copy)]
    enum Event {
        Written,
        /// This long after the metadata was written.
        Opened(i64),
        Closed,
        Lost,
    }
    use Event::*;

    #[test]
    fn reads_are_counted_and_time_decides_only_if_the_write_was_not_seen() {
        let stories: [(&[Event], &[bool]); 8] = [
            (&[Written, Opened(1), Closed, Opened(2)], &[false, true]),
            (&[Written, Opened(9000), Closed], &[false]),
            (&[Opened(500)], &[false]),
            (&[Opened(501)], &[true]),
            (&[Opened(1), Closed, Opened(2)], &[false, true]),
            (&[Closed, Opened(2)], &[true]),
            (&[Opened(900), Written, Opened(900)], &[true, false]),
            (
                &[Written, Lost, Opened(900), Lost, Opened(1)],
                &[true, false],
            ),
        ];
        for (events, expected) in stories {
            let (mut watches, mut pages) = (Watches::new(1), Vec::new());
            watches.insert(1, Rank::of_write(0));
            for event in events {
                match *event {
                    Written => watches.note_written(1),
                    Opened(at_ms) => pages.push(watches.note_opened(1, at_ms, || Some(0))),
                    Closed => watches.note_closed(1),
                    Lost => watches.note_lost_changes(),
                }
            }
            assert_eq!(pages, expected, "{events:?}");
        }
    }

    #[test]
    fn the_least_recently_used_gives_way_and_those_up_to_64_kib_first() {
        let mut watches = Watches::new(4);
        for (id, kib) in [(1, 65), (2, 9000), (3, 64), (4, 12)] {
            watches.insert(id, Rank::of(kib << 10, id as i64));
        }
        watches.note_opened(1, 5, || None);

        let order = std::iter::from_fn(|| {
            let id = watches.lowest()?;
            watches.remove(id);
            Some(id)
        });

        assert_eq!(Vec::from_iter(order), [3, 4, 2, 1]);
    }

    #[test]
    fn it_uses_an_eighth_of_the_nodes_watches_and_at_most_32_768() {
        assert_eq!([8192, 1 << 20, 0].map(share_of), [1024, 32_768, 1]);
    }
}
