//! What runs count. Sizes come from brokers, so every sum stops at the most that the API stores.

use std::{iter::Sum, ops::AddAssign};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Counters {
    /// Responses listed, each counted once.
    pub listed: u64,
    /// Responses deleted.
    pub deleted: u64,
    /// Of those, the responses of brokers that have left a shared store.
    pub reclaimed: u64,
    /// Selected responses that were gone when their turn came.
    pub already_gone: u64,
    /// Selected responses that could not be deleted.
    pub failed: u64,
    /// Entries that were kept because their id or times make no sense.
    pub skipped: u64,
    /// Responses that a dry run selected.
    pub would_delete: u64,
    /// The size on disk of the deleted responses.
    pub bytes_freed: u64,
    /// The size on disk of the responses that a dry run selected.
    pub would_free_bytes: u64,
}

/// What each rule deleted or, in a dry run, would delete.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ByRule {
    /// Past Pinot's own expiry.
    pub expired: Amount,
    /// Past `maxAge` or a table's limit.
    pub too_old: Amount,
    /// The oldest on a broker that was over budget.
    pub over_budget: Amount,
    /// Taken from the tables that hold the most, on a broker at its guard's high mark or above `freeTo`.
    pub pressure: Amount,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Amount {
    /// How many responses.
    pub responses: u64,
    /// Their size on disk.
    pub bytes: u64,
}

pub fn add_counts(a: u64, b: u64) -> u64 {
    a.saturating_add(b).min(i64::MAX as u64)
}

/// Adds up a struct field by field.
macro_rules! summable {
    ($type:ident, $add:expr, $($field:ident),+) => {
        impl AddAssign for $type {
            fn add_assign(&mut self, other: Self) {
                *self = Self { $($field: $add(self.$field, other.$field)),+ };
            }
        }

        impl Sum for $type {
            fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
                let mut sum = Self::default();
                items.for_each(|item| sum += item);
                sum
            }
        }
    };
}

summable!(
    Counters,
    add_counts,
    listed,
    deleted,
    reclaimed,
    already_gone,
    failed,
    skipped,
    would_delete,
    bytes_freed,
    would_free_bytes
);
summable!(Amount, add_counts, responses, bytes);
summable!(
    ByRule,
    |a, b| [a, b].into_iter().sum(),
    expired,
    too_old,
    over_budget,
    pressure
);
