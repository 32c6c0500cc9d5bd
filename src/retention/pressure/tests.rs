//! Rule 4 against its worked cases, and against a slow model that adds everything up anew each time.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;

use super::*;
use crate::{
    pinot::{Entry, ResponseId},
    retention::{Burst, Limit, MemoryPermit, Origin, Owner, Rules, apply_pressure},
};

pub const NOW: i64 = 100_000_000;
pub const KI: u64 = 1 << 10;
pub const MI: u64 = 1 << 20;
pub const OLD: i64 = 600;
pub const YOUNG: i64 = 1;

#[derive(Debug, Clone)]
pub struct Stored {
    pub id: usize,
    /// In seconds. It is negative for a response that is dated in the future.
    pub age: i64,
    pub disk: u64,
    /// In the order of their names.
    pub tables: Vec<String>,
}

/// Each part is so many responses of one age and size. In `a+*`, the star is 12 tables in turn.
pub fn store(parts: &[(&str, usize, i64, u64)]) -> Vec<Stored> {
    let each = parts
        .iter()
        .flat_map(|&part| std::iter::repeat_n(part, part.1));
    let stored = |(id, (tables, _, age, disk)): (usize, (&str, _, _, _))| {
        let tables = tables.replace('*', &format!("joined{}", id % 12));
        let tables = tables.split('+').map(Into::into).collect();
        Stored {
            id,
            age,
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
        percents: Some((60, 80)),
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
        submitted_ms: Some(NOW - 1000 * stored.age),
        expires_ms: Some(i64::MAX),
        disk: Some(stored.disk),
        tables: Some(stored.tables.iter().rev().map(spell).collect()),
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
pub fn select_among(mut listings: Vec<Listing>, capacity: u64, burst: Burst) -> BTreeSet<usize> {
    let limit = Limit {
        capacity: Some(capacity),
        on_claim: false,
    };
    apply_pressure(&mut Vec::from_iter(&mut listings), limit, burst);
    let selected = listings
        .into_iter()
        .flat_map(|it| it.into_selection().selected);
    selected
        .map(|it| it.id.to_string().parse().unwrap())
        .collect()
}

fn taken(store: &[Stored], rules: &Rules, capacity: u64, brokers: usize) -> BTreeSet<usize> {
    let of = |broker| {
        store
            .iter()
            .filter(move |it| it.id % brokers == broker)
            .map(entry)
    };
    let listings = (0..brokers).map(|broker| listing(of(broker), rules, Origin::default()));
    select_among(listings.collect(), capacity, Burst::default())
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
        let of_last = taken.iter().filter(|&&id| id > parts[0].1).count();
        assert_eq!((taken.len(), of_last), (expected, expected), "{parts:?}");
    }
}

const TABLES: [&str; 4] = ["a", "b", "c", "d"];

fn random_case(rng: &mut Rng, joins: bool) -> (Vec<Stored>, [(&'static str, u64); 4], u64) {
    let store: Vec<_> = (1..rng.usize(2..50))
        .map(|id| {
            let count = if joins { rng.usize(..3) } else { 1 };
            let tables = BTreeSet::from_iter((0..count).map(|_| TABLES[rng.usize(..4)].to_owned()));
            Stored {
                id,
                age: [-100, -60, 0, 59, 60, 61, 600, 700][rng.usize(..8)],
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

fn size<'a>(responses: impl IntoIterator<Item = &'a Stored>) -> u64 {
    responses.into_iter().map(|stored| stored.disk).sum()
}

fn is_young(stored: &Stored) -> bool {
    (-60..60).contains(&stored.age)
}

fn model(store: &[Stored], weights: &[(&str, u64)], capacity: u64) -> BTreeSet<usize> {
    let (low, high) = (capacity * 60 / 100, capacity * 80 / 100);
    let weight = |table: &String| {
        weights
            .iter()
            .find(|it| it.0 == table)
            .map_or(100, |it| it.1)
    };
    let class = |it: &Stored| {
        [64 * KI, MI, 16 * MI, 256 * MI]
            .iter()
            .filter(|&&end| it.disk > end)
            .count()
    };
    let mut left = store.to_vec();
    for stored in left.iter_mut().filter(|it| it.tables.is_empty()) {
        stored.tables.push("(none)".into());
    }
    let mut picked = Vec::new();
    while size(store) >= high && size(&left) > low {
        let of =
            |table: &String| Vec::from_iter(left.iter().filter(|it| it.tables.contains(table)));
        let tables = left.iter().flat_map(|it| &it.tables);
        let table =
            tables.max_by_key(|table| (size(of(table)) * 300 / weight(table), Reverse(*table)));
        let own = of(table.unwrap());
        let from = |least| size(own.iter().copied().filter(|it| class(it) >= least));
        let median = (0..5)
            .rev()
            .find(|&least| 2 * from(least) >= from(0))
            .unwrap();
        let in_class = || own.iter().copied().filter(|it| class(it) == median);
        let load = |set: &Vec<String>| {
            size(in_class().filter(|it| it.tables == *set)) * 300
                / set.iter().map(weight).max().unwrap()
        };
        let set = in_class()
            .map(|it| &it.tables)
            .max_by_key(|set| (load(set), Reverse(*set)));
        let oldest = (in_class().filter(|it| Some(&it.tables) == set))
            .max_by_key(|it| (if it.age < -60 { i64::MAX } else { it.age }, Reverse(it.id)));
        let id = oldest.unwrap().id;
        picked.extend(left.extract_if(.., |it| it.id == id));
    }
    for (young, mark) in [(true, high), (false, low)] {
        for index in (0..picked.len()).rev() {
            if is_young(&picked[index]) == young && size(&left) + picked[index].disk <= mark {
                left.push(picked.remove(index));
            }
        }
    }
    picked.iter().map(|stored| stored.id).collect()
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
            taken(&store, &rules(&weights), capacity, rng.usize(1..4)),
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
            let mark = capacity * if is_young(stored) { 80 } else { 60 } / 100;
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
fn a_response_that_is_being_read_is_the_last_of_its_kind_to_be_taken() {
    let store = store(&[
        ("a", 1, OLD + 1, MI),
        ("a", 40, OLD, MI),
        ("a", 40, YOUNG, MI),
    ]);
    let read = |stored: &Stored| Entry {
        read_ms: (stored.id == 1).then_some(NOW),
        ..entry(stored)
    };
    let listing = listing(store.iter().map(read), &rules(&[]), Origin::default());
    assert_eq!(
        select_among(vec![listing], 100 * MI, Burst::default()),
        (2..23).collect()
    );
}
