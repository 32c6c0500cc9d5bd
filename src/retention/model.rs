//! Rule 4 as the manual words it, adding everything up anew for each pick. Tests hold the real one
//! against it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

pub const KI: u64 = 1 << 10;
pub const MI: u64 = 1 << 20;
pub const MIN_AGE_MS: i64 = 60_000;

#[derive(Debug, Clone)]
pub struct Stored {
    pub id: u64,
    /// It is negative for a response that is dated in the future.
    pub age_ms: i64,
    /// How long ago a page of it was last fetched, if it is paged.
    pub read_ms_ago: Option<i64>,
    pub disk: u64,
    /// In the order of their names. There is at least one.
    pub tables: Vec<String>,
}

impl Stored {
    pub fn is_being_read(&self) -> bool {
        self.read_ms_ago.is_some_and(|ago| ago < MIN_AGE_MS)
    }

    fn unused_ms(&self) -> i64 {
        match self.age_ms {
            ..-60_000 => i64::MAX,
            age_ms => self.read_ms_ago.unwrap_or(age_ms),
        }
    }

    pub fn is_young(&self) -> bool {
        self.unused_ms() < MIN_AGE_MS
    }

    fn class(&self) -> usize {
        let ends = [64 * KI, MI, 16 * MI, 256 * MI];
        ends.into_iter().filter(|&end| self.disk > end).count()
    }
}

pub fn size<'a>(responses: impl IntoIterator<Item = &'a Stored>) -> u64 {
    responses.into_iter().map(|stored| stored.disk).sum()
}

pub struct Choice {
    /// Before any is spared.
    pub picked: BTreeSet<u64>,
    pub taken: BTreeSet<u64>,
}

/// What is taken to bring a store down to `low`. Every weight must divide 300.
pub fn choose(store: &[Stored], weights: &[(&str, u64)], low: u64, high: u64) -> Choice {
    let mut left = Vec::from_iter(store);
    let (mut held, mut picks) = (size(store), Vec::new());
    while held > low {
        let pick = pick(&left, weights);
        left.retain(|it| it.id != pick.id);
        held -= pick.disk;
        picks.push(pick);
    }
    let picked = picks.iter().map(|it| it.id).collect();
    for (young, mark) in [(true, high), (false, low)] {
        for index in (0..picks.len()).rev() {
            if picks[index].is_young() == young && held + picks[index].disk <= mark {
                held += picks.remove(index).disk;
            }
        }
    }
    let taken = picks.iter().map(|it| it.id).collect();
    Choice { picked, taken }
}

fn pick<'a>(left: &[&'a Stored], weights: &[(&str, u64)]) -> &'a Stored {
    let weight = |table: &String| {
        weights
            .iter()
            .find(|it| it.0 == table)
            .map_or(100, |it| it.1)
    };

    let mut tables = BTreeMap::<_, Vec<&Stored>>::new();
    for &stored in left {
        for table in &stored.tables {
            tables.entry(table).or_default().push(stored);
        }
    }
    let load = |table, held: &[&Stored]| size(held.iter().copied()) * 300 / weight(table);
    let (_, of_table) = (tables.iter())
        .max_by_key(|&(&table, held)| (load(table, held), Reverse(table)))
        .unwrap();

    let mut by_class = [0; 5];
    for stored in of_table {
        by_class[stored.class()] += stored.disk;
    }
    let from = |class: usize| by_class[class..].iter().sum::<u64>();
    let median = (0..5).rfind(|&class| 2 * from(class) >= from(0)).unwrap();

    let mut sets = BTreeMap::<_, u64>::new();
    for stored in of_table.iter().filter(|it| it.class() == median) {
        *sets.entry(&stored.tables).or_default() += stored.disk;
    }
    let load = |set: &Vec<String>, held| held * 300 / set.iter().map(weight).max().unwrap();
    let (set, _) = (sets.into_iter())
        .max_by_key(|&(set, held)| (load(set, held), Reverse(set)))
        .unwrap();

    let oldest = |wanted: &dyn Fn(&Stored) -> bool| {
        let of_set = of_table.iter().filter(|it| it.tables == *set && wanted(it));
        of_set
            .copied()
            .max_by_key(|it| (it.unused_ms(), Reverse(it.id)))
    };
    let side = |is_paged: bool| {
        move |it: &Stored| it.class() == median && it.read_ms_ago.is_some() == is_paged
    };
    let holds = |is_paged| {
        let of_set = of_table.iter().copied().filter(|it| it.tables == *set);
        size(of_set.filter(|it| side(is_paged)(it)))
    };
    let found = oldest(&side(holds(true) > holds(false))).unwrap();
    match found.is_being_read() {
        true => oldest(&|it| it.disk > 64 * KI && !it.is_being_read()).unwrap_or(found),
        false => found,
    }
}
