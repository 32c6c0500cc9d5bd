//! All that `inspect` has found, as `-o json` prints it.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::census::{Census, Count, Row, Table};
use crate::{
    api::{GuardSpec, Reason, RunStatus, add_counts},
    run::ResolvedSpec,
    sweep::{BrokerReport, Report},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    pub brokers: Vec<Store>,
    /// The brokers together, where they have one store and one capacity.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_store: Option<Store>,
    /// The largest first. A query on several tables counts for each.
    pub tables: Vec<Table>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub responses: Option<Vec<Row>>,
    pub notes: Vec<String>,
    /// The guard's low and high mark.
    #[serde(skip)]
    pub percents: Option<(u64, u64)>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Store {
    pub name: String,
    pub responses: u64,
    pub disk_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_bytes: Option<u64>,
    pub write_bytes_per_second: u64,
    /// How long the writes take to fill the room below the low mark.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keeps_seconds: Option<u64>,
    pub would_delete: u64,
    pub would_free_disk_bytes: u64,
    /// Why it was not listed. Its counts are then zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Findings {
    pub fn new(report: &Report, census: Census, spec: &ResolvedSpec, status: &RunStatus) -> Self {
        let mut responses = census.has_rows().then(Vec::new);
        let mut counts = census.into_counts();
        let (mut brokers, mut tables) = (Vec::new(), BTreeMap::<_, Table>::new());
        let mut notes = status.notes.clone();
        for (name, broker) in &report.brokers {
            let mut count = counts.remove(name).unwrap_or_default();
            let store = Store::new(name, broker, &count);
            if count.responses < store.responses {
                let held = count.responses;
                notes.push(format!(
                    "tables and the write rate cover only the oldest {held} responses of {name}"
                ));
            }
            if broker.counters.skipped > 0 {
                let skipped = broker.counters.skipped;
                notes.push(format!("{name} lists {skipped} more with a senseless id or time, which are never deleted"));
            }
            brokers.push(store);
            responses
                .iter_mut()
                .for_each(|rows| rows.append(&mut count.rows));
            for (name, table) in count.tables {
                tables.entry(name).or_default().merge(table);
            }
        }
        notes.extend(
            status
                .ended_as(Reason::TargetMissed)
                .then(|| status.message.clone()),
        );

        let mut shared_store = spec
            .settings
            .shared_store
            .then(|| Store::shared(&mut brokers));
        let percents = spec.guard.as_ref().map(GuardSpec::percents);
        for store in brokers.iter_mut().chain(&mut shared_store) {
            store.keeps_seconds =
                (store.capacity_bytes.zip(percents)).and_then(|(room, (low, _))| {
                    (room / 100 * low).checked_div(store.write_bytes_per_second)
                });
        }
        let named = |(name, table)| Table { name, ..table };
        let mut tables: Vec<_> = tables.into_iter().map(named).collect();
        tables.sort_by_key(|table| Reverse(table.disk_bytes));
        Self {
            brokers,
            shared_store,
            tables,
            responses,
            notes,
            percents,
        }
    }
}

impl Store {
    fn new(name: &str, broker: &BrokerReport, count: &Count) -> Self {
        let listed = broker.first.as_ref().map(|listing| listing.total());
        let why_not = broker.error().or(broker.trouble.as_deref());
        Self {
            name: name.into(),
            responses: listed.unwrap_or_default().responses,
            disk_bytes: listed.unwrap_or_default().disk_bytes(),
            capacity_bytes: broker.capacity.clone().and_then(Result::ok),
            write_bytes_per_second: count.write_rate,
            keeps_seconds: None,
            would_delete: broker.counters.would_delete,
            would_free_disk_bytes: count.would_free,
            error: listed
                .is_none()
                .then(|| why_not.unwrap_or("it was not listed").into()),
        }
    }

    /// Takes the capacity from the brokers, since none has it to itself.
    fn shared(brokers: &mut [Self]) -> Self {
        let capacities = brokers
            .iter_mut()
            .filter_map(|broker| broker.capacity_bytes.take());
        let capacity_bytes = capacities.min();
        let sum = |part: fn(&Self) -> u64| brokers.iter().map(part).fold(0, add_counts);
        Self {
            name: "shared store".into(),
            responses: sum(|broker| broker.responses),
            disk_bytes: sum(|broker| broker.disk_bytes),
            capacity_bytes,
            write_bytes_per_second: sum(|broker| broker.write_bytes_per_second),
            would_delete: sum(|broker| broker.would_delete),
            would_free_disk_bytes: sum(|broker| broker.would_free_disk_bytes),
            ..Self::default()
        }
    }
}
