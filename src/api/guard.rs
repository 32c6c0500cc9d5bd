//! A policy's `guard`: the room that a store has, and the marks between which it is kept.

use std::{borrow::Cow, collections::BTreeSet, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use serde_json::Value;
use url::Url;

use super::{
    BadValue, Invalid, Size, Source, TABLE_NAME, TABLE_TWICE, TableName, is_table_name, require,
    values::{bad, scalar},
};

pub(super) const AUTO_NEEDS_PODS: &str = "the default, auto, reads each broker's pod: use brokers.service or brokers.pods, or write a size such as capacity: 10Gi";
const CAPACITY_ADVICE: &str =
    "write auto, or a size of at least 1Mi, such as 500Mi or 10Gi (no B; 500m is half a byte)";
const PERCENT: &str = "write a whole percentage from 1 to 99";
const MARKS: &str = "write a lowPercent below highPercent (by default they are 60 and 80)";
const PATH: &str =
    "write an absolute path with no '..', such as /tmp/broker/responseStore/data, or a URI";
const WEIGHT: &str = "write a weight that is a whole number from 1 to 10000";

/// Keeps each broker's store from filling. The guard checks the store between runs. At the high mark, it deletes responses of the tables that hold the most, until the store is at the low mark.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!has(self.highPercent) || self.highPercent >= 1 && self.highPercent <= 99", "message": PERCENT, "fieldPath": ".highPercent"},
    {"rule": "!has(self.lowPercent) || self.lowPercent >= 1 && self.lowPercent <= 99", "message": PERCENT, "fieldPath": ".lowPercent"},
    {"rule": "(has(self.lowPercent) ? self.lowPercent : 60) < (has(self.highPercent) ? self.highPercent : 80)", "message": MARKS},
    {"rule": "!has(self.path) || self.path.matches('^([a-zA-Z][a-zA-Z0-9+.-]*:)?/') && !(self.path + '/').contains('/../')", "message": PATH, "fieldPath": ".path"},
    {
        "rule": "!has(self.tables) || self.tables.all(a, self.tables.exists_one(b, a.name.lowerAscii().replace('_offline', '').replace('_realtime', '').replace('default.', '') == b.name.lowerAscii().replace('_offline', '').replace('_realtime', '').replace('default.', '')))",
        "message": TABLE_TWICE,
        "fieldPath": ".tables",
    },
]))]
pub struct GuardSpec {
    /// The disk space that each broker's store may use, such as 10Gi. With `auto`, it is read from the pod's ephemeral-storage limit, emptyDir or claim. Default: auto.
    pub capacity: Option<Capacity>,
    /// The store's directory in the broker's container, or its URI. The operator uses it to find the store's volume. Default: /tmp/broker/responseStore/data.
    #[schemars(length(max = 4096))]
    pub path: Option<String>,
    /// The high mark, as a percentage of the capacity. The guard starts to delete here. If neither mark is written, it is 80, or as low as 50 while a surge of writes needs the headroom.
    pub high_percent: Option<u64>,
    /// The low mark, as a percentage of the capacity. The guard stops here. Default: 60, or three quarters of a high mark that the guard has lowered.
    pub low_percent: Option<u64>,
    /// The most that a broker can write in one second. A higher value makes the guard check more often. Default: 250Mi if the policy has a sidecar, and otherwise 100Mi.
    pub max_write_rate: Option<Size>,
    /// Tables that may hold more, or less, than the others before the guard evicts from them.
    #[schemars(length(max = 100))]
    pub tables: Option<Vec<TableWeight>>,
}

/// The weight of a table that has no entry.
pub const DEFAULT_WEIGHT: u64 = 100;

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.weight >= 1.0 && self.weight <= 10000.0 && self.weight == double(int(self.weight))", "message": WEIGHT, "fieldPath": ".weight"},
    {"rule": r"self.name.matches(r'^[^\s*,]+$')", "message": TABLE_NAME, "fieldPath": ".name"},
]))]
pub struct TableWeight {
    /// The table's name, in any letter case. Outside the default database, write `db.table`.
    #[schemars(length(max = 128))]
    pub name: String,
    /// A whole number from 1 to 10000. A table of weight 1000 may hold ten times as much as one with the default weight of 100.
    #[schemars(with = "f64")]
    pub weight: u64,
}

/// The low and the high mark, as percentages of a store's room.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Marks {
    pub low_percent: u64,
    pub high_percent: u64,
    /// Whether the policy writes either. Otherwise the guard lowers them as a surge calls for.
    pub are_fixed: bool,
}

impl GuardSpec {
    pub fn capacity(&self) -> Capacity {
        self.capacity.unwrap_or(Capacity::Auto)
    }

    pub fn marks(&self) -> Marks {
        Marks {
            low_percent: self.low_percent.unwrap_or(60),
            high_percent: self.high_percent.unwrap_or(80),
            are_fixed: self.low_percent.is_some() || self.high_percent.is_some(),
        }
    }

    /// Each table that has an entry, with its weight.
    pub fn weights(&self) -> Vec<(TableName, u64)> {
        let entries = self.tables.iter().flatten();
        let weight = |entry: &TableWeight| (TableName::parse(&entry.name).owned(), entry.weight);
        entries.map(weight).collect()
    }

    pub(super) fn check(&self, source: &Source) -> Result<(), Invalid> {
        let has_pods = matches!(source, Source::Service(_) | Source::Pods { .. });
        require(
            has_pods || self.capacity() != Capacity::Auto,
            "spec.guard.capacity",
            AUTO_NEEDS_PODS,
        )?;
        let Marks {
            low_percent: low,
            high_percent: high,
            ..
        } = self.marks();
        require((1..=99).contains(&high), "spec.guard.highPercent", PERCENT)?;
        require((1..=99).contains(&low), "spec.guard.lowPercent", PERCENT)?;
        require(low < high, "spec.guard", MARKS)?;
        require(
            self.path.iter().all(|path| is_path(path)),
            "spec.guard.path",
            PATH,
        )?;

        const TABLES: &str = "spec.guard.tables";
        let (entries, mut names) = (self.tables.as_deref().unwrap_or_default(), BTreeSet::new());
        require(entries.len() <= 100, TABLES, "write at most 100 tables")?;
        for TableWeight { name, weight } in entries {
            require(is_table_name(name), TABLES, TABLE_NAME)?;
            require(
                name.chars().count() <= 128,
                TABLES,
                "write a name of at most 128 characters",
            )?;
            require(names.insert(TableName::parse(name)), TABLES, TABLE_TWICE)?;
            require((1..=10_000).contains(weight), TABLES, WEIGHT)?;
        }
        Ok(())
    }
}

/// An absolute path, with or without a scheme before it.
fn is_path(text: &str) -> bool {
    let is_rooted =
        text.starts_with('/') || Url::parse(text).is_ok_and(|url| !url.cannot_be_a_base());
    is_rooted && !text.split('/').any(|segment| segment == "..")
}

/// The room that a store has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Capacity {
    /// Whatever each broker's pod allows.
    Auto,
    Fixed(Size),
}

impl FromStr for Capacity {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text {
            "auto" => Ok(Self::Auto),
            _ => text
                .parse()
                .map(Self::Fixed)
                .map_err(|_| bad(text, CAPACITY_ADVICE)),
        }
    }
}

impl fmt::Display for Capacity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Fixed(size) => size.fmt(f),
        }
    }
}

scalar!(Capacity, {
    "x-kubernetes-int-or-string": true,
    "x-kubernetes-validations": [{
        "rule": "type(self) == int ? self >= 1048576 : self == 'auto' || isQuantity(self) && !quantity(self).isLessThan(quantity('1Mi'))",
        "message": CAPACITY_ADVICE,
    }],
});
