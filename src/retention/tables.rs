//! The sets of tables that responses were queried from.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use crate::{api::raw_table_name, pinot::clean};

/// Stands for the tables of a query on none.
pub const NO_TABLE: &str = "(none)";
/// Stands for those of a set whose names were not kept.
const OTHER_TABLES: &str = "(other)";

const MAX_NAMED_SETS: usize = 4096;
const MAX_SET_BYTES: usize = 1024;

/// A hash of a set of tables. It is the same in every listing, and there can be any number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableSet([u8; 7]);

impl TableSet {
    /// Order, repeats, `_OFFLINE` and `_REALTIME` make no difference.
    pub fn of(tables: &[String]) -> Self {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let [hash @ .., _] = hasher.hash_one(raw_names(tables)).to_le_bytes();
        Self(hash)
    }
}

fn raw_names(tables: &[String]) -> Vec<&str> {
    let mut names: Vec<_> = tables.iter().map(|table| raw_table_name(table)).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// The names in each set, for as many sets as is safe to hold.
#[derive(Debug, Clone, Default)]
pub struct TableNames(HashMap<TableSet, Named>);

#[derive(Debug, Clone)]
struct Named {
    listed: Vec<String>,
    shown: Arc<[String]>,
}

impl TableNames {
    /// The set of these tables, and whether its names were unknown until now.
    pub fn learn(&mut self, tables: &[String]) -> (TableSet, bool) {
        let set = TableSet::of(tables);
        if self.0.contains_key(&set) {
            return (set, false);
        }
        let size: usize = tables
            .iter()
            .map(|table| table.len() + size_of::<String>())
            .sum();
        if self.0.len() < MAX_NAMED_SETS && size <= MAX_SET_BYTES {
            let shown = match tables {
                [] => [NO_TABLE.into()].into(),
                _ => raw_names(tables).into_iter().map(clean).collect(),
            };
            let listed = tables.to_vec();
            self.0.insert(set, Named { listed, shown });
        }
        (set, true)
    }

    /// As the broker wrote them.
    pub fn listed(&self, set: TableSet) -> Option<&[String]> {
        self.0.get(&set).map(|named| named.listed.as_slice())
    }

    /// Fit for status, logs and a terminal, and never empty.
    pub fn shown(&self, set: TableSet) -> Arc<[String]> {
        self.0
            .get(&set)
            .map_or_else(|| [OTHER_TABLES.into()].into(), |named| named.shown.clone())
    }
}
