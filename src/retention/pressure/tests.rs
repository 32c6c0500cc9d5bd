//! Rule 4 against its worked cases, and against the model.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;

use super::*;
use crate::{
    api::GuardSpec,
    protocol::Batch,
    retention::{
        Burst, Entry, Limit, MemoryPermit, NO_TABLE, Origin, Owner, Recent, ResponseId, Rules,
        evict,
        model::{KI, MI, Stored, choose, size},
    },
};

pub const NOW: i64 = 100_000_000;
/// Ages, in seconds.
pub const OLD: i64 = 600;
pub const YOUNG: i64 = 1;
/// An old response of which a page was fetched just now.
const BEING_READ: i64 = 601;
/// Old responses of which a page was last fetched so many minutes ago.
const PAGED_2: i64 = 602;
const PAGED_5: i64 = 605;

/// Each part is so many responses of one age and size. In `a+*`, the star is 12 tables in turn.
pub fn store(parts: &[(&str, usize, i64, u64)]) -> Vec<Stored> {
    let each = parts
        .iter()
        .flat_map(|&part| std::iter::repeat_n(part, part.1));
    let stored = |(id, (tables, _, age, disk)): (u64, (&str, _, i64, _))| {
        let tables = tables.replace('*', &format!("joined{}", id % 12));
        let tables = tables.split('+').map(Into::into).collect();
        Stored {
            id,
            age_ms: 1000 * age,
            read_ms_ago: match age {
                BEING_READ => Some(0),
                PAGED_2 => Some(120_000),
                PAGED_5 => Some(300_000),
                _ => None,
            },
            disk,
            tables,
        }
    };
    (1..).zip(each).map(stored).collect()
}

pub fn rules(weights: &[(&str, u64)]) -> Rules {
    let weight = |&(table, weight): &(&str, u64)| (TableName::parse(table).owned(), weight);
    Rules {
        min_age: Duration::from_secs(60),
        marks: Some(GuardSpec::default().marks()),
        weights: weights.iter().map(weight).collect(),
        ..Rules::default()
    }
}

pub fn entry(stored: &Stored) -> Entry {
    // A table has many spellings, and a list has them in any order.
    let spell = |table: &String| match stored.id % 3 {
        0 => format!("default.{}_OFFLINE", table.to_uppercase()),
        _ => table.clone(),
    };
    Entry {
        id: ResponseId::parse(&stored.id.to_string()),
        submitted_ms: Some(NOW - stored.age_ms),
        read_ms: stored.read_ms_ago.map(|ago| NOW - ago),
        expires_ms: Some(i64::MAX),
        disk: Some(stored.disk),
        tables: Some(
            stored
                .tables
                .iter()
                .rev()
                .filter(|it| *it != NO_TABLE)
                .map(spell)
                .collect(),
        ),
        ..Entry::default()
    }
}

pub fn listing(entries: impl IntoIterator<Item = Entry>, rules: &Rules, origin: Origin) -> Listing {
    let mut listing = Listing::new(rules.clone().into(), NOW, MemoryPermit::fixed(usize::MAX));
    (entries.into_iter()).for_each(|entry| listing.add(&entry, Owner::Own, false));
    listing.complete(origin);
    listing
}

/// The ids that are selected of these listings, which are one store.
pub fn select_among(
    mut listings: Vec<Listing>,
    limit: Limit,
    recent: Recent,
    burst: Burst,
) -> BTreeSet<u64> {
    evict(&mut Vec::from_iter(&mut listings), limit, recent, burst);
    let selected = listings
        .into_iter()
        .flat_map(|it| it.into_selection().selected);
    selected
        .map(|it| it.id.to_string().parse().unwrap())
        .collect()
}

fn taken(store: &[Stored], rules: &Rules, capacity: u64, brokers: u64) -> BTreeSet<u64> {
    let of = |broker| {
        store
            .iter()
            .filter(move |it| it.id % brokers == broker)
            .map(entry)
    };
    let listings = (0..brokers).map(|broker| listing(of(broker), rules, Origin::default()));
    let limit = Limit {
        capacity: Some(capacity),
        ..Limit::default()
    };
    select_among(
        listings.collect(),
        limit,
        Recent::default(),
        Burst::default(),
    )
}

#[test]
fn the_worked_cases_of_a_store_of_100_mebibytes() {
    let finance = &[("FINANCE", 1000)][..];
    #[rustfmt::skip]
    let cases: [(&[_], &[_], usize); 10] = [
        // What the store holds, the weights, and how many of its last part are taken.
        (&[("clicks", 50, OLD, MI), ("clicks", 1, YOUNG, 110 * MI)], &[], 1),
        (&[("clicks", 55, OLD, MI), ("exports", 1, YOUNG, 70 * MI)], &[], 1),
        (&[("clicks", 20, OLD, MI), ("exports+*", 60, OLD, MI)], &[], 20),
        (&[("clicks+geo", 15, OLD, MI), ("exports+geo", 70, OLD, MI)], &[], 25),
        (&[("orders", 200, OLD, 12 * KI), ("orders", 17, YOUNG, 5 * MI)], &[], 2),
        (&[("exports", 1280, OLD, 12 * KI), ("exports+*", 36, YOUNG, 2 * MI)], &[], 4),
        (&[("exports", 36, YOUNG, MI), ("finance", 48, OLD, MI)], &[], 18),
        (&[("finance", 48, OLD, MI), ("exports", 36, YOUNG, MI)], finance, 4),
        (&[("clicks", 24, OLD, MI), ("exports+finance", 60, OLD, MI)], finance, 24),
        (&[("a", 5, YOUNG, MI), ("a", 79, -86_400, MI)], &[], 24),
    ];
    for (parts, weights, expected) in cases {
        let taken = taken(&store(parts), &rules(weights), 100 * MI, 1);
        let of_last = taken.iter().filter(|&&id| id > parts[0].1 as u64).count();
        assert_eq!((taken.len(), of_last), (expected, expected), "{parts:?}");
    }
}

const TABLES: [&str; 4] = ["a", "b", "c", "d"];

fn random_case(rng: &mut Rng, joins: bool) -> (Vec<Stored>, [(&'static str, u64); 4], u64) {
    let paged_of_four = rng.u8(..=4);
    let store: Vec<_> = (1..rng.u64(2..50))
        .map(|id| {
            let count = if joins { rng.usize(..3) } else { 1 };
            let tables = BTreeSet::from_iter((0..count).map(|_| TABLES[rng.usize(..4)].to_owned()));
            let age_ms = 1000 * [-100, -60, 0, 59, 60, 61, 600, 700][rng.usize(..8)];
            let tables = if tables.is_empty() {
                [NO_TABLE.into()].into()
            } else {
                tables
            };
            Stored {
                id,
                age_ms,
                read_ms_ago: rng
                    .choice([0, 59_000, 60_000, 300_000, 600_000])
                    .filter(|&ago| ago <= age_ms && rng.u8(..4) < paged_of_four),
                disk: [12, 64, 68, 1024, 1028, 4000, 20_000][rng.usize(..7)] * KI,
                tables: tables.into_iter().collect(),
            }
        })
        .collect();
    let capacity = size(&store) * rng.u64(30..140) / 100;
    (
        store,
        TABLES.map(|table| (table, [1, 100, 100, 300][rng.usize(..4)])),
        capacity,
    )
}

fn model(store: &[Stored], weights: &[(&str, u64)], capacity: u64) -> BTreeSet<u64> {
    let (low, high) = (capacity * 60 / 100, capacity * 80 / 100);
    match size(store) >= high {
        true => choose(store, weights, low, high).taken,
        false => BTreeSet::new(),
    }
}

#[test]
fn it_takes_what_the_model_takes_however_the_store_is_divided_among_brokers() {
    let mut evicting = 0;
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let (mut store, weights, capacity) = random_case(rng, true);
        let expected = model(&store, &weights, capacity);
        rng.shuffle(&mut store);
        assert_eq!(
            taken(&store, &rules(&weights), capacity, rng.u64(1..4)),
            expected,
            "seed {seed}"
        );
        evicting += u32::from(!expected.is_empty());
    }
    assert!(evicting > 2000);
}

#[test]
fn the_store_ends_at_or_below_the_high_mark_and_nothing_is_taken_that_could_have_been_kept() {
    for seed in 0..3000 {
        let (store, weights, capacity) = random_case(&mut Rng::with_seed(seed), true);
        let taken = taken(&store, &rules(&weights), capacity, 1);
        let left = size(store.iter().filter(|it| !taken.contains(&it.id)));

        assert!(left <= capacity * 80 / 100, "seed {seed}");
        for stored in store.iter().filter(|it| taken.contains(&it.id)) {
            let mark = capacity * if stored.is_young() { 80 } else { 60 } / 100;
            assert!(left + stored.disk > mark, "seed {seed}: {stored:?}");
        }
    }
}

#[test]
fn joins_aside_a_table_within_its_weighted_share_of_the_low_mark_loses_nothing() {
    let mut protected = 0;
    for seed in 0..3000 {
        let (store, weights, capacity) = random_case(&mut Rng::with_seed(seed), false);
        let taken = taken(&store, &rules(&weights), capacity, 1);
        let of = |table| store.iter().filter(move |it| it.tables == [table]);
        let present = weights.iter().filter(|(table, _)| size(of(*table)) > 0);
        let all: u64 = present.clone().map(|(_, weight)| weight).sum();

        for &(table, _) in
            present.filter(|(table, weight)| size(of(*table)) * all <= capacity * 60 / 100 * weight)
        {
            assert!(of(table).all(|it| !taken.contains(&it.id)), "seed {seed}");
            protected += u32::from(!taken.is_empty());
        }
    }
    assert!(protected > 1000);
}

#[test]
fn the_worked_cases_of_a_cursor_that_is_being_read() {
    let read = |mebibytes| ("a", 1, BEING_READ, mebibytes * MI);
    #[rustfmt::skip]
    let cases: [(&[_], &[u64]); 6] = [
        // What the store holds, and the sizes of what is taken.
        (&[read(50), ("a", 35, OLD, MI)], &[MI; 25]),
        (&[read(75), ("a", 10, OLD, MI)], &[MI; 10]),
        (&[read(110), ("a", 50, OLD, MI)], &[110 * MI]),
        (&[read(50), ("a", 1000, OLD, 12 * KI), ("a", 4, YOUNG, 5 * MI)], &[5 * MI]),
        (&[read(50), ("a", 3000, OLD, 12 * KI)], &[50 * MI]),
        (&[read(50), ("clicks", 35, OLD, MI)], &[50 * MI]),
    ];
    for (parts, expected) in cases {
        let store = store(parts);
        let taken = taken(&store, &rules(&[]), 100 * MI, 1);
        let sizes = store
            .iter()
            .filter(|it| taken.contains(&it.id))
            .map(|it| it.disk);
        assert_eq!(Vec::from_iter(sizes), expected, "{parts:?}");
    }
}

#[test]
fn of_the_paged_and_the_unpaged_the_side_that_holds_more_pays() {
    let part = |count, age| ("a", count, age, 2 * MI);
    let cases = [
        // What the store holds, and how many paged and unpaged responses are taken.
        ([part(10, PAGED_5), part(30, 120)], (0, 10)),
        ([part(30, PAGED_2), part(10, 300)], (10, 0)),
        ([part(22, PAGED_2), part(18, 300)], (7, 3)),
        // The unpaged are picked, and then spared for being young. The paged do not pay for that.
        ([part(10, PAGED_5), part(35, YOUNG)], (0, 5)),
    ];
    for (parts, expected) in cases {
        let taken = taken(&store(&parts), &rules(&[]), 100 * MI, 1);
        let paged = taken.range(..=parts[0].1 as u64).count();
        assert_eq!((paged, taken.len() - paged), expected, "{parts:?}");
    }
}

#[test]
fn in_a_tie_the_unpaged_side_pays() {
    let store = store(&[("a", 1, PAGED_5, 40 * MI), ("a", 1, 120, 40 * MI)]);
    assert_eq!(taken(&store, &rules(&[]), 100 * MI, 1), [2].into());
}

/// One of a sidecar's batches of 2Mi responses, which were last used two minutes ago.
fn batch(id: u64, responses: u64, is_paged: bool) -> Entry {
    let (used_ms, first) = (
        NOW - 120_000,
        &store(&[("a", 1, OLD, responses * 2 * MI)])[0],
    );
    Entry {
        id: ResponseId::parse(&id.to_string()),
        read_ms: is_paged.then_some(used_ms),
        batch: Some(Batch {
            responses,
            last_submitted_ms: if is_paged { NOW - 500_000 } else { used_ms },
            last_read_ms: is_paged.then_some(used_ms),
        }),
        ..entry(first)
    }
}

fn taken_of_sample(entries: impl Iterator<Item = Entry>) -> BTreeSet<u64> {
    let listings = vec![listing(entries, &rules(&[]), Origin::default())];
    let limit = Limit {
        capacity: Some(100 * MI),
        ..Limit::default()
    };
    select_among(listings, limit, Recent::default(), Burst::default())
}

#[test]
fn a_batch_counts_for_its_side_and_only_named_responses_are_taken() {
    let named = store(&[("a", 3, PAGED_5, 2 * MI), ("a", 3, 300, 2 * MI)]);
    for (paged, unpaged, expected) in [(30, 4, [1, 2, 3]), (4, 30, [4, 5, 6])] {
        let batches = [batch(100, paged, true), batch(200, unpaged, false)];
        let entries = named.iter().map(entry).chain(batches);
        assert_eq!(taken_of_sample(entries), expected.into());
    }
}

#[test]
fn reads_that_a_sidecar_has_forgotten_count_as_far_as_they_leave_something_to_delete() {
    let named = store(&[("a", 6, OLD, 2 * MI)]);
    let cases: [(u64, i64, &[u64]); 3] = [
        // How many of the named were read, how long ago, and which are taken.
        (3, 120_000, &[4, 5, 6]),
        (6, 120_000, &[1, 2, 3]),
        (5, 1000, &[6]),
    ];
    for (recalled, ago_ms, expected) in cases {
        let recall = |stored: &Stored| {
            let mut entry = entry(stored);
            entry.recall((stored.id <= recalled).then_some(NOW - ago_ms + stored.id as i64));
            entry
        };
        let entries = named.iter().map(recall).chain([batch(100, 34, false)]);
        assert_eq!(Vec::from_iter(taken_of_sample(entries)), expected);
    }
}
