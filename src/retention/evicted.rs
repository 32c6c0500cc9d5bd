//! Which tables lost unexpired responses.

use std::{collections::BTreeMap, time::Duration};

use super::{Usage, tables::OTHER_TABLES};
use crate::api::TableName;

/// What further tables lose is counted together.
const MAX_TABLES: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Evicted {
    pub usage: Usage,
    pub youngest: Duration,
}

/// A query on several tables counts for each.
#[derive(Debug, Clone, Default)]
pub struct EvictedByTable(BTreeMap<TableName, Evicted>);

impl EvictedByTable {
    pub fn add<'a>(&mut self, tables: impl Iterator<Item = TableName<&'a str>>, evicted: Evicted) {
        for table in tables {
            let mut table = table.owned();
            if self.0.len() >= MAX_TABLES && !self.0.contains_key(&table) {
                table = TableName::parsed(OTHER_TABLES.into());
            }
            let add = |sum: &mut Evicted| {
                sum.usage += evicted.usage;
                sum.youngest = sum.youngest.min(evicted.youngest);
            };
            self.0.entry(table).and_modify(add).or_insert(evicted);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (table, evicted) in other.iter() {
            self.add([TableName::parsed(table)].into_iter(), evicted);
        }
    }

    /// For responses that prove not to have been deleted.
    pub fn take_back<'a>(
        &mut self,
        tables: impl Iterator<Item = TableName<&'a str>>,
        usage: Usage,
    ) {
        for table in tables {
            if let Some(sum) = self.0.get_mut(&table.owned()) {
                sum.usage = sum.usage - usage;
            }
        }
        self.0.retain(|_, evicted| evicted.usage.responses > 0);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, Evicted)> {
        (self.0.iter()).map(|(table, evicted)| (table.as_str(), *evicted))
    }

    /// The table that lost the most disk space.
    pub fn worst(&self) -> Option<&str> {
        let worst = self.iter().max_by_key(|(_, evicted)| evicted.usage.disk);
        worst.map(|(table, _)| table)
    }
}
