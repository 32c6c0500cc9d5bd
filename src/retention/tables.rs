//! The sets of tables that one listing's responses were queried from.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use crate::api::{TableName, clean};

/// Stands for the tables of a query on none.
pub const NO_TABLE: &str = "(none)";
/// Stands for the tables whose names there was no room for.
pub(super) const OTHER_TABLES: &str = "(other)";

const MAX_NAME_BYTES: usize = 4 << 20;
/// [`clean`] leaves none of these in a name.
const SEPARATOR: char = '\n';

/// One set of tables in a [`TableSets`]. The default is the set of the tables that had no room.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableSet(u16);

/// Holds all names in one string, since hundreds of listings may each have thousands of sets.
#[derive(Debug)]
pub struct TableSets {
    names: String,
    /// Where each set's names end.
    ends: Vec<u32>,
    by_hash: HashMap<u64, TableSet>,
    hasher: RandomState,
}

impl Default for TableSets {
    fn default() -> Self {
        Self {
            names: OTHER_TABLES.into(),
            ends: vec![OTHER_TABLES.len() as u32],
            by_hash: HashMap::new(),
            hasher: RandomState::new(),
        }
    }
}

impl TableSet {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

impl TableSets {
    /// The set of these tables. Their order, their spelling and repeats make no difference.
    pub fn intern(&mut self, tables: &[String]) -> TableSet {
        let mut names: Vec<_> = tables.iter().map(|table| TableName::parse(table)).collect();
        names.sort_unstable();
        names.dedup();
        let hash = self.hasher.hash_one(&names);
        if let Some(&set) = self.by_hash.get(&hash) {
            return set;
        }
        let shown: Vec<_> = names.iter().map(|name| clean(name.as_str())).collect();
        let text = match shown.as_slice() {
            [] => NO_TABLE.into(),
            some => some.join(&SEPARATOR.to_string()),
        };
        let has_room = self.names.len() + text.len() <= MAX_NAME_BYTES;
        let Some(index) = u16::try_from(self.ends.len()).ok().filter(|_| has_room) else {
            return TableSet::default();
        };
        self.names += &text;
        self.ends.push(self.names.len() as u32);
        self.by_hash.insert(hash, TableSet(index));
        TableSet(index)
    }

    /// Frees what only [`intern`](Self::intern) needs.
    pub fn seal(&mut self) {
        self.by_hash = HashMap::new();
    }

    pub fn all(&self) -> impl Iterator<Item = TableSet> + use<> {
        (0..self.ends.len()).map(|index| TableSet(index as u16))
    }

    /// At least one name. They are fit for status, logs and a terminal.
    pub fn names(&self, set: TableSet) -> impl Iterator<Item = TableName<&str>> {
        let start = (set.index().checked_sub(1)).map_or(0, |before| self.ends[before]);
        let text = &self.names[start as usize..self.ends[set.index()] as usize];
        text.split(SEPARATOR).map(TableName::parsed)
    }

    /// The names, for a log line.
    pub fn joined(&self, set: TableSet) -> String {
        let names: Vec<_> = self.names(set).map(|name| name.to_string()).collect();
        names.join(",")
    }
}
