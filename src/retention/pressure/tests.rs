//! Rule 4 against a naive model, which finds the share by trying sizes and adds everything up anew.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;

use super::*;
use crate::{
    pinot::{Entry, ResponseId},
    retention::{Listing, MemoryPermit, Rules, Selection},
};

const NOW: i64 = 1_000_000;
const MIN_AGE: i64 = 5;
const BLOCK: u128 = 4096;

#[derive(Debug, Clone)]
struct Stored {
    id: u64,
    age: i64,
    blocks: u128,
    table: usize,
    own: bool,
    expired: bool,
}

impl Stored {
    fn disk(&self) -> u128 {
        (self.blocks + 2) * BLOCK
    }

    /// One set of tables has many spellings, and no table is a set too.
    fn tables(&self) -> Vec<String> {
        match (self.table, self.id % 2) {
            (0, _) => vec![],
            (1, 0) => vec!["a".into(), "b_OFFLINE".into()],
            (1, _) => vec!["b_REALTIME".into(), "a".into(), "b_OFFLINE".into()],
            (table, _) => vec![format!("t{table}")],
        }
    }
}

fn random_store(rng: &mut Rng) -> (Vec<Stored>, Marks) {
    let store: Vec<_> = (1..rng.u64(2..40))
        .map(|id| Stored {
            id,
            age: rng.i64(0..10),
            blocks: rng.u128(..4).pow(2),
            table: rng.usize(..3) * rng.usize(..3) / rng.usize(1..3),
            own: rng.u8(..20) > 0,
            expired: rng.u8(..10) == 0,
        })
        .collect();
    let high = rng.u128(1..=size(&store) / BLOCK + 2);
    let [low, high] = [rng.u128(1..=high) * BLOCK, high * BLOCK];
    (store, Marks { low, high })
}

fn size<'a>(responses: impl IntoIterator<Item = &'a Stored>) -> u128 {
    responses.into_iter().map(Stored::disk).sum()
}

fn group_size(store: &[Stored], table: usize) -> u128 {
    size(store.iter().filter(|stored| stored.table == table))
}

fn naive_share(store: &[Stored], low: u128) -> u128 {
    let fits = |share: u128| {
        (0..5)
            .map(|t| group_size(store, t).min(share))
            .sum::<u128>()
            <= low
    };
    // Groups are whole blocks, so a finer share would leave the same ones above it.
    let blocks = (0..=size(store) / BLOCK).rev().find(|n| fits(n * BLOCK));
    blocks.unwrap() * BLOCK
}

/// The ids that rule 4 takes, in the order in which it does.
fn model(store: &[Stored], marks: Marks) -> Vec<u64> {
    let mut left: Vec<_> = store.iter().filter(|s| !s.expired).cloned().collect();
    let mut taken = Vec::new();
    if size(store) < marks.high {
        return taken;
    }
    left.sort_by_key(|stored| (Reverse(stored.age), stored.id));
    let share = naive_share(&left, marks.low);
    let mut order = left.clone();
    order.sort_by_key(|s| {
        (
            Reverse(group_size(&left, s.table)),
            TableSet::of(&s.tables()),
        )
    });
    order.dedup_by_key(|stored| stored.table);
    let oldest = |left: &[Stored], table, min_age| {
        (left
            .iter()
            .position(|s| s.table == table && s.own && s.age >= min_age))
        .filter(|_| group_size(left, table) > share)
    };
    for table in order.iter().map(|stored| stored.table) {
        while let Some(index) = oldest(&left, table, MIN_AGE).filter(|_| size(&left) > marks.low) {
            taken.push(left.remove(index).id);
        }
    }
    while size(&left) > marks.high
        && let Some(index) = (order.iter().filter_map(|s| oldest(&left, s.table, 0)))
            .min_by_key(|&index| Reverse(group_size(&left, left[index].table)))
    {
        taken.push(left.remove(index).id);
    }
    taken
}

fn rules() -> Rules {
    let mut rules = Rules::default();
    rules.min_age = Duration::from_millis(MIN_AGE as u64);
    rules
}

fn listing<'a>(rules: &'a Rules, store: &[Stored], room: usize) -> Listing<'a> {
    let mut listing = Listing::new(rules, NOW, MemoryPermit::fixed(room));
    for stored in store {
        let entry = Entry {
            id: ResponseId::parse(&stored.id.to_string()),
            submitted_ms: Some(NOW - stored.age),
            expires_ms: Some(if stored.expired { NOW } else { NOW + 1 }),
            bytes: Some((stored.blocks * BLOCK).saturating_sub(100) as u64),
            tables: Some(stored.tables()),
            ..Entry::default()
        };
        listing.add(entry, stored.own);
    }
    listing.complete();
    listing
}

fn select(store: &[Stored], others: &[Stored], marks: Marks, room: usize) -> Selection {
    let rules = rules();
    let mut own = listing(&rules, store, room);
    own.press(&mut [listing(&rules, others, room)], marks, false);
    own.into_selection()
}

fn pressed(selection: &Selection) -> BTreeSet<u64> {
    (selection.selected.iter())
        .filter(|response| response.verdict == Verdict::Pressure)
        .map(|response| response.id.to_string().parse().unwrap())
        .collect()
}

#[test]
fn it_takes_what_the_model_takes_whatever_the_order_of_the_list() {
    let mut took_young = 0;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let (mut store, marks) = random_store(rng);
        let expected = BTreeSet::from_iter(model(&store, marks));
        rng.shuffle(&mut store);

        let taken = pressed(&select(&store, &[], marks, 100));

        assert_eq!(taken, expected, "seed {seed}");
        took_young += usize::from(
            store
                .iter()
                .any(|s| s.age < MIN_AGE && taken.contains(&s.id)),
        );
    }
    assert!((300..2700).contains(&took_young), "{took_young}");
}

#[test]
fn it_spares_small_tables_and_young_responses_and_takes_no_more_than_the_marks_need() {
    for seed in 0..3000 {
        let (mut store, marks) = random_store(&mut Rng::with_seed(seed));
        let listed = size(&store);
        let ids = pressed(&select(&store, &[], marks, 100));
        store.retain(|stored| !stored.expired);
        let (taken, left): (Vec<_>, Vec<_>) = store.iter().partition(|s| ids.contains(&s.id));
        let (share, after) = (naive_share(&store, marks.low), size(left));
        let one_back_is_above = |mark, young| {
            (taken.iter()).any(|s| (s.age < MIN_AGE) == young && after + s.disk() > mark)
        };

        assert!(listed >= marks.high || taken.is_empty(), "seed {seed}");
        for stored in &taken {
            assert!(
                stored.own && group_size(&store, stored.table) > share,
                "seed {seed}"
            );
        }
        if taken.iter().any(|stored| stored.age < MIN_AGE) {
            assert!(one_back_is_above(marks.high, true), "seed {seed}");
        } else if !taken.is_empty() {
            assert!(one_back_is_above(marks.low, false), "seed {seed}");
        }
        assert!(
            after <= marks.high || store.iter().any(|s| !s.own),
            "seed {seed}"
        );
    }
}

#[test]
fn brokers_that_share_a_store_each_take_their_part_of_one_selection() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let (store, marks) = random_store(rng);
        let (a, b) = store.split_at(rng.usize(..=store.len()));

        let parts = [select(a, b, marks, 100), select(b, a, marks, 100)].map(|s| pressed(&s));

        let expected = BTreeSet::from_iter(model(&store, marks));
        assert_eq!(&parts[0] | &parts[1], expected, "seed {seed}");
        assert!(parts[0].is_disjoint(&parts[1]), "seed {seed}");
    }
}

#[test]
fn short_of_memory_it_takes_a_part_of_the_same_and_says_so() {
    let mut partial = 0;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let (store, marks) = random_store(rng);
        let expected = BTreeSet::from_iter(model(&store, marks));

        let selection = select(&store, &[], marks, rng.usize(4..30));

        let taken = pressed(&selection);
        assert!(taken.is_subset(&expected), "seed {seed}");
        assert!(
            selection.summary.partial || taken == expected,
            "seed {seed}"
        );
        partial += usize::from(selection.summary.partial && !taken.is_empty());
    }
    assert!(partial > 100, "the limit was hardly reached: {partial}");
}

#[test]
fn among_thousands_of_small_tables_only_the_large_one_loses() {
    let stored = |id: u64| Stored {
        id,
        age: if id <= 10_000 { 100 } else { 50 },
        blocks: 2,
        table: id.min(10_001) as usize + 1,
        own: true,
        expired: false,
    };
    let store: Vec<_> = (1..=20_000).map(stored).collect();
    let [low, high] = [15_000, 20_000].map(|responses| responses * 4 * BLOCK);

    let taken = pressed(&select(&store, &[], Marks { low, high }, 20_000));

    assert_eq!(taken, (10_001..=15_000).collect());
}
