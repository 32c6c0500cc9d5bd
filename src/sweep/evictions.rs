//! Whose unexpired responses went.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use crate::retention::{TableSet, Usage};

/// What further sets of tables lose is counted by rule only.
const MAX_SETS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Evicted {
    pub usage: Usage,
    pub youngest: Duration,
}

#[derive(Debug, Clone, Default)]
pub struct Evictions(HashMap<TableSet, (Arc<[String]>, Evicted)>);

impl Evicted {
    fn add(&mut self, other: Self) {
        self.usage += other.usage;
        self.youngest = self.youngest.min(other.youngest);
    }
}

impl Evictions {
    pub fn add(&mut self, set: TableSet, names: &Arc<[String]>, evicted: Evicted) {
        if let Some((_, sum)) = self.0.get_mut(&set) {
            sum.add(evicted);
        } else if self.0.len() < MAX_SETS {
            self.0.insert(set, (names.clone(), evicted));
        }
    }

    /// For responses that prove not to have gone.
    pub fn take_back(&mut self, set: TableSet, usage: Usage) {
        if let Some((_, sum)) = self.0.get_mut(&set) {
            sum.usage = sum.usage - usage;
        }
    }

    /// A query on several tables counts for each.
    pub fn by_table<'a>(all: impl IntoIterator<Item = &'a Self>) -> BTreeMap<&'a str, Evicted> {
        let mut tables = BTreeMap::<_, Evicted>::new();
        let sets = all.into_iter().flat_map(|evictions| evictions.0.values());
        for (names, evicted) in sets.filter(|(_, evicted)| evicted.usage.responses > 0) {
            for name in names.iter() {
                let sum = tables.entry(name.as_str());
                sum.and_modify(|sum| sum.add(*evicted)).or_insert(*evicted);
            }
        }
        tables
    }
}
