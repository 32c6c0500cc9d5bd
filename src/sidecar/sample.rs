//! The answer to a guard's look: enough to apply rule 4 to the whole store, without all of it.
//!
//! Rule 4 takes the oldest responses of a group, which is one writer's responses in one size class.
//! So each group's oldest are named, and the rest are summed up in batches.

use std::{collections::BinaryHeap, sync::Arc};

use super::index::{Index, Record};
use crate::{
    protocol::{Batch, Item, Writer},
    retention::size_class,
};

/// About how many batches the rest of the store is divided into.
const BATCHES: u64 = 256;
const CLASSES: usize = 5;

#[derive(Default)]
struct Group {
    responses: u64,
    disk: u64,
    /// How many to name, and how many to put in each batch.
    quota: (usize, u64),
    /// The times and ids of the oldest.
    oldest: BinaryHeap<(i64, u64)>,
    /// The latest expiry among them.
    expires_ms: i64,
    open: Option<(Item<Arc<Writer>>, Batch)>,
}

/// Every response is in exactly one of the items.
pub fn sample(index: &Index, limit: usize) -> Vec<Item<Arc<Writer>>> {
    let all = || index.responses.iter().map(|(&id, record)| (id, record));
    if index.responses.len() <= limit {
        return all().map(|(id, record)| index.item(id, record)).collect();
    }
    // A table is quicker than a hash map, and each response is visited three times.
    let (mut places, mut groups) = (Vec::new(), Vec::<Group>::new());
    let slot =
        |record: &Record| usize::from(record.writer) * CLASSES + size_class(record.disk().into());
    let mut disk = 0;
    for (_, record) in all() {
        if places.len() <= slot(record) {
            places.resize(slot(record) + 1, u32::MAX);
        }
        let place = &mut places[slot(record)];
        if *place == u32::MAX {
            *place = groups.len() as u32;
            groups.push(Group::default());
        }
        let group = &mut groups[*place as usize];
        (group.responses, group.disk) = (group.responses + 1, group.disk + record.disk());
        disk += record.disk();
    }
    for group in &mut groups {
        let by_count = group.responses as f64 / index.responses.len() as f64;
        let share = by_count.max(group.disk as f64 / disk as f64);
        let batches = (BATCHES as f64 * share).ceil() as u64;
        group.quota = (
            (limit as f64 * share).ceil() as usize,
            group.responses.div_ceil(batches),
        );
    }

    // What has been read is younger than its date says, and is always named.
    let mut read: Vec<_> = index.read_ms.keys().copied().collect();
    read.sort_unstable();
    for (id, record) in all() {
        let (group, age) = (
            &mut groups[places[slot(record)] as usize],
            (record.submitted_ms, id),
        );
        let is_full = group.oldest.len() >= group.quota.0;
        if (!is_full || group.oldest.peek() > Some(&age)) && read.binary_search(&id).is_err() {
            group.oldest.push(age);
            is_full.then(|| group.oldest.pop());
        }
    }
    for group in &mut groups {
        let named = group
            .oldest
            .iter()
            .filter_map(|(_, id)| index.responses.get(id));
        group.expires_ms = named.map(|record| record.expires_ms).max().unwrap_or(0);
    }

    let (mut items, mut read) = (Vec::new(), read.into_iter().peekable());
    let close = |(item, batch): (Item<_>, Batch)| Item {
        batch: Some(batch).filter(|batch| batch.responses > 1),
        ..item
    };
    for (id, record) in all() {
        let group = &mut groups[places[slot(record)] as usize];
        if read.next_if_eq(&id).is_some() || group.oldest.peek() >= Some(&(record.submitted_ms, id))
        {
            items.push(index.item(id, record));
            continue;
        }
        group.add(index, id, record);
        items.extend(
            group
                .open
                .take_if(|(_, batch)| batch.responses >= group.quota.1)
                .map(close),
        );
    }
    items.extend(groups.into_iter().filter_map(|group| group.open).map(close));
    items
}

impl Group {
    fn add(&mut self, index: &Index, id: u64, record: &Record) {
        let Some((item, batch)) = &mut self.open else {
            let batch = Batch {
                responses: 1,
                last_submitted_ms: record.submitted_ms,
            };
            return self.open = Some((index.item(id, record), batch));
        };
        batch.responses += 1;
        batch.last_submitted_ms = batch.last_submitted_ms.max(record.submitted_ms);
        item.bytes = item.bytes.saturating_add(record.bytes);
        item.disk_bytes += record.disk();
        // A batch that counted as expired before the named responses did could never be reached.
        item.expires_ms = item.expires_ms.max(self.expires_ms);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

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

    fn random_index(rng: &mut Rng) -> Index {
        let mut index = Index::new(usize::MAX);
        for id in 1..rng.u64(2..3000) {
            let disk = [12, 12, 12, 16, 100, 2000][rng.usize(..6)] << 10;
            index.insert(
                id,
                stored(id as i64, disk, ["a", "a", "b", "c"][rng.usize(..4)]),
            );
            index
                .read_ms
                .extend((rng.u8(..100) == 0).then_some((id, 5000)));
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
        for item in sample(index, limit) {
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
            let index = random_index(&mut Rng::with_seed(seed));
            let items = sample(&index, 50);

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
            assert!(
                items.len() < 2 * (50 + 256) + 20 + index.read_ms.len(),
                "seed {seed}"
            );
        }
    }

    #[test]
    fn rule_4_on_a_sample_makes_progress_and_takes_almost_only_what_it_takes_of_the_whole() {
        for seed in 0..100 {
            let index = random_index(&mut Rng::with_seed(seed));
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
