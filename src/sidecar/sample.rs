//! The answer to a guard's look: enough to apply rule 4 to the whole store, without all of it.
//!
//! Rule 4 takes the least recently used responses of one side, paged or unpaged, of one writer's
//! responses in one size class. So those of each side are named, and the rest are summed up in batches.

use std::{
    collections::{BTreeSet, BinaryHeap},
    sync::Arc,
};

use super::index::{Index, Record};
use crate::{
    protocol::{Batch, Item, Writer},
    retention::size_class,
};

/// The rest of the store is divided into about four batches for each that is named, up to this many.
const MAX_BATCHES: usize = 256;
const CLASSES: usize = 5;

#[derive(Clone, Copy)]
struct Response<'a> {
    id: u64,
    record: &'a Record,
    read_ms: Option<i64>,
    /// Whether it is named however recently it was used.
    is_wanted: bool,
}

impl Response<'_> {
    /// Its place in the order of last use.
    fn rank(&self) -> (i64, u64) {
        (self.read_ms.unwrap_or(self.record.submitted_ms), self.id)
    }

    /// A number that it shares with the other responses of its side.
    fn side(&self) -> usize {
        let class = size_class(self.record.disk().into());
        (usize::from(self.record.writer) * CLASSES + class) * 2
            + usize::from(self.read_ms.is_some())
    }
}

#[derive(Default)]
struct Side {
    responses: u64,
    disk: u64,
    /// How many of the least recently used to name.
    quota: usize,
    batch_size: u64,
    /// The ranks of the least recently used.
    oldest: BinaryHeap<(i64, u64)>,
    /// The latest expiry among them.
    expires_ms: i64,
    open: Option<(Item<Arc<Writer>>, Batch)>,
}

/// Every response is in exactly one of the items. Beside about `limit` of the least recently used,
/// they name the responses with these `ids`, and the `limit` that were paged last: the operator
/// remembers those reads, for the times when the sidecar is away.
pub fn sample(index: &Index, limit: usize, ids: &BTreeSet<u64>) -> Vec<Item<Arc<Writer>>> {
    if index.responses.len() <= limit {
        let all = index.responses.iter();
        return all.map(|(&id, record)| index.item(id, record)).collect();
    }
    let order = Order::of(index, limit, ids);
    // A table is quicker than a hash map, and each response is visited three times.
    let (mut places, mut sides) = (Vec::new(), Vec::<Side>::new());
    for response in order.responses() {
        if places.len() <= response.side() {
            places.resize(response.side() + 1, u32::MAX);
        }
        let place = &mut places[response.side()];
        if *place == u32::MAX {
            *place = sides.len() as u32;
            sides.push(Side::default());
        }
        sides[*place as usize].responses += 1;
        sides[*place as usize].disk += response.record.disk();
    }
    let place = |response: &Response| places[response.side()] as usize;

    let disk: u64 = sides.iter().map(|side| side.disk).sum();
    for side in &mut sides {
        let by_count = side.responses as f64 / index.responses.len() as f64;
        let share = by_count.max(side.disk as f64 / disk as f64);
        let batches = ((4 * limit.clamp(1, MAX_BATCHES / 4)) as f64 * share).ceil() as u64;
        side.quota = (limit as f64 * share).ceil() as usize;
        side.batch_size = side.responses.div_ceil(batches);
    }
    for response in order.responses().filter(|response| !response.is_wanted) {
        sides[place(&response)].keep_if_old(response.rank());
    }
    for side in &mut sides {
        let named = side.oldest.iter().map(|(_, id)| &index.responses[id]);
        side.expires_ms = named.map(|record| record.expires_ms).max().unwrap_or(0);
    }

    let mut items = Vec::new();
    for response in order.responses() {
        let side = &mut sides[place(&response)];
        if response.is_wanted || side.oldest.peek() >= Some(&response.rank()) {
            items.push(index.item(response.id, response.record));
        } else if side.add_to_batch(index, response) >= side.batch_size {
            items.extend(side.close_batch());
        }
    }
    items.extend(sides.iter_mut().filter_map(Side::close_batch));
    items
}

/// The responses in the order in which batches are cut: the unpaged by id, which rises with time,
/// and then the paged by their last read.
struct Order<'a> {
    index: &'a Index,
    ids: &'a BTreeSet<u64>,
    paged_ids: Vec<u64>,
    /// The last read and the id of each paged response.
    paged: Vec<(i64, u64)>,
    /// From this place in `paged` on, all are named.
    paged_last: usize,
}

impl<'a> Order<'a> {
    fn of(index: &'a Index, limit: usize, ids: &'a BTreeSet<u64>) -> Self {
        let mut paged_ids = Vec::from_iter(index.read_ms().keys().copied());
        paged_ids.sort_unstable();
        let mut paged = Vec::from_iter(index.read_ms().iter().map(|(&id, &at)| (at, id)));
        paged.sort_unstable();
        Self {
            index,
            ids,
            paged_ids,
            paged_last: paged.len().saturating_sub(limit),
            paged,
        }
    }

    fn responses(&self) -> impl Iterator<Item = Response<'a>> {
        let mut paged_ids = self.paged_ids.iter().peekable();
        let all = self.index.responses.iter();
        let unpaged = all.filter(move |(id, _)| paged_ids.next_if_eq(id).is_none());
        let unpaged = unpaged.map(|(&id, record)| Response {
            id,
            record,
            read_ms: None,
            is_wanted: self.ids.contains(&id),
        });
        let paged = self.paged.iter().enumerate();
        let paged = paged.map(|(place, &(read_ms, id))| Response {
            id,
            record: &self.index.responses[&id],
            read_ms: Some(read_ms),
            is_wanted: place >= self.paged_last || self.ids.contains(&id),
        });
        unpaged.chain(paged)
    }
}

impl Side {
    fn keep_if_old(&mut self, rank: (i64, u64)) {
        if self.oldest.len() < self.quota {
            self.oldest.push(rank);
        } else if let Some(mut newest) = self.oldest.peek_mut().filter(|newest| **newest > rank) {
            *newest = rank;
        }
    }

    /// Returns how many responses the open batch has now.
    fn add_to_batch(&mut self, index: &Index, response: Response) -> u64 {
        let record = response.record;
        let Some((item, batch)) = &mut self.open else {
            let batch = Batch {
                responses: 1,
                last_submitted_ms: record.submitted_ms,
                last_read_ms: response.read_ms,
            };
            self.open = Some((index.item(response.id, record), batch));
            return 1;
        };
        batch.responses += 1;
        batch.last_submitted_ms = batch.last_submitted_ms.max(record.submitted_ms);
        batch.last_read_ms = batch.last_read_ms.max(response.read_ms);
        item.bytes = item.bytes.saturating_add(record.bytes);
        item.disk_bytes += record.disk();
        item.watched = None;
        // A batch that counted as expired before the named responses did could never be reached.
        item.expires_ms = item.expires_ms.max(self.expires_ms);
        batch.responses
    }

    fn close_batch(&mut self) -> Option<Item<Arc<Writer>>> {
        let (item, batch) = self.open.take()?;
        Some(Item {
            batch: Some(batch).filter(|batch| batch.responses > 1),
            ..item
        })
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::{
        retention::{Burst, Limit, Listing, MemoryPermit, Origin, Owner, Recent, Rules, evict},
        sidecar::Stored,
    };

    fn stored(submitted_ms: i64, disk: u64, table: &str) -> Stored {
        Stored {
            submitted_ms,
            expires_ms: i64::MAX,
            bytes: disk,
            disk,
            writer: Writer {
                tables: Some(vec![table.into()]),
                ..Writer::default()
            },
        }
    }

    /// One response in `paged_one_in` is paged, at any time after all were written.
    fn random_index(rng: &mut Rng, paged_one_in: u8) -> Index {
        let mut index = Index::new(usize::MAX);
        for id in 1..rng.u64(2..3000) {
            let disk = [12, 12, 12, 16, 100, 2000][rng.usize(..6)] << 10;
            index.insert(
                id,
                stored(id as i64, disk, ["a", "a", "b", "c"][rng.usize(..4)]),
            );
            if rng.u8(..paged_one_in) == 0 {
                index.note_page(id, rng.i64(3000..9000));
            }
        }
        index
    }

    /// The ids that rule 4 selects, and the disk size of all that it picks.
    fn evicted(index: &Index, limit: usize, capacity: u64) -> (BTreeSet<u64>, u128) {
        let rules = Rules {
            marks: Some(crate::api::GuardSpec::default().marks()),
            ..Rules::default()
        };
        let mut listing = Listing::new(rules.into(), 10_000, MemoryPermit::fixed(usize::MAX));
        for item in sample(index, limit, &[].into()) {
            let item: Item = serde_json::from_value(serde_json::json!(item)).unwrap();
            listing.add(&item.into(), Owner::Own, false);
        }
        listing.complete(Origin::default());
        let limit = Limit {
            capacity: Some(capacity),
            ..Limit::default()
        };
        evict(
            &mut [&mut listing],
            limit,
            Recent::default(),
            Burst::default(),
        );
        let selection = listing.into_selection();
        let ids = selection
            .selected
            .iter()
            .map(|it| it.id.to_string().parse().unwrap());
        (ids.collect(), selection.summary.selected().disk)
    }

    #[test]
    fn a_sample_adds_up_to_the_store_and_is_small() {
        for seed in 0..100 {
            let index = random_index(&mut Rng::with_seed(seed), 3);
            let items = sample(&index, 50, &[].into());

            let responses = items
                .iter()
                .map(|it| it.batch.map_or(1, |batch| batch.responses));
            assert_eq!(
                responses.sum::<u64>(),
                index.responses.len() as u64,
                "seed {seed}"
            );
            let disk: u64 = index.responses.values().map(Record::disk).sum();
            assert_eq!(
                items.iter().map(|it| it.disk_bytes).sum::<u64>(),
                disk,
                "seed {seed}"
            );
            assert!(items.len() < 2 * (50 + 256) + 40 + 50, "seed {seed}");
        }
    }

    fn named(items: &[Item<Arc<Writer>>]) -> BTreeSet<u64> {
        let named = items.iter().filter(|item| item.batch.is_none());
        named.map(|item| item.id.parse().unwrap()).collect()
    }

    #[test]
    fn a_response_that_is_asked_for_is_named_if_it_is_stored_however_new_it_is() {
        for seed in 0..100 {
            let rng = &mut Rng::with_seed(seed);
            let index = random_index(rng, 3);
            let asked = BTreeSet::from_iter((0..200).map(|_| rng.u64(1..3000)));

            let named = named(&sample(&index, 50, &asked));

            for id in &asked {
                let is_stored = index.responses.contains_key(id);
                assert_eq!(named.contains(id), is_stored, "seed {seed}, id {id}");
            }
        }
    }

    #[test]
    fn the_two_sides_are_never_in_one_batch_and_the_least_recently_used_of_each_are_named() {
        let mut index = Index::new(usize::MAX);
        for id in 1..=4000 {
            index.insert(id, stored(id as i64, 12 << 10, "a"));
        }
        // Every fourth is paged, and the later it was written, the earlier it was read.
        for id in (4..=4000).step_by(4) {
            index.note_page(id, 9000 - id as i64);
        }

        let items = sample(&index, 8, &[].into());

        let oldest_unpaged = [1, 2, 3, 5, 6, 7];
        let (read_first, read_last) = ([4000, 3996], [4, 8, 12, 16, 20, 24, 28, 32]);
        let expected = [&oldest_unpaged[..], &read_first, &read_last].concat();
        assert_eq!(named(&items), BTreeSet::from_iter(expected));
        let paged = items.iter().filter(|item| item.read_ms.is_some());
        let paged_disk: u64 = paged.clone().map(|item| item.disk_bytes).sum();
        assert_eq!(paged_disk, 1000 * (12 << 10));
        let first_batch = paged.clone().find(|item| item.batch.is_some()).unwrap();
        let reads = (first_batch.read_ms, first_batch.batch.unwrap().last_read_ms);
        assert_eq!(reads, (Some(5008), Some(5504)));
    }

    #[test]
    fn rule_4_on_a_sample_makes_progress_and_takes_almost_only_what_it_takes_of_the_whole() {
        for seed in 0..100 {
            let index = random_index(&mut Rng::with_seed(seed), 100);
            let capacity = index.responses.values().map(Record::disk).sum();
            let (whole, _) = evicted(&index, usize::MAX, capacity);

            let (part, _) = evicted(&index, 50, capacity);

            assert!(!part.is_empty(), "seed {seed}");
            // The spare step fills the last few kilobytes with whatever fits.
            let others = part.difference(&whole).map(|id| index.responses[id].disk());
            assert!(others.sum::<u64>() <= 4000 << 10, "seed {seed}");
        }
    }
}
