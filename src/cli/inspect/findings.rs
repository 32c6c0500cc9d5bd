//! All that `inspect` has found, as `-o json` prints it.

use std::{cmp::Reverse, collections::BTreeMap, slice, time::Duration};

use serde::Serialize;

use super::{
    census::{Census, Count, Row, Table},
    sizing::{Advice, Timeline},
};
use crate::{
    api::{Reason, RunStatus, TableName, add_counts},
    cli::request::Request,
    engine::{BrokerReport, Report},
    protocol::{FileSystem, Version},
    retention::{Fullness, Writes, reaction_time, storable},
    words::few,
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
    /// The capacity that the advice names, which is the present one if that is enough.
    pub suggested_capacity_bytes: u64,
    /// For the store that needs it most.
    #[serde(skip)]
    pub advice: Advice,
    /// What the policy's guard has learned. Without it, the advice rests on one moment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_surge_bytes: Option<u64>,
    pub notes: Vec<String>,
    /// The policy's `maxSizePerBroker`.
    #[serde(skip)]
    pub budget: Option<u64>,
    #[serde(skip)]
    pub has_guard: bool,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Store {
    pub name: String,
    pub responses: u64,
    pub disk_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub high_mark_bytes: Option<u64>,
    #[serde(skip)]
    pub low_mark_bytes: Option<u64>,
    #[serde(skip)]
    fullness: Option<Fullness>,
    pub largest_response_bytes: u64,
    /// The policy's or, until its guard has seen writes, that of the responses that are stored.
    pub surge_bytes: u64,
    #[serde(skip)]
    writes: Writes,
    /// The room that its pod gives the store, if that is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_limit_bytes: Option<u64>,
    pub write_bytes_per_second: u64,
    /// Of the busiest ten seconds among the responses that are stored.
    pub peak_write_bytes_per_second: u64,
    pub list_seconds: f64,
    /// What only a sidecar can tell. Absent if the listing is Pinot's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sidecar: Option<FromSidecar>,
    #[serde(skip)]
    timeline: Timeline,
    #[serde(skip)]
    lifetime_seconds: u64,
    /// How long a cursor lasts while the room below the low mark is written as fast as it has been.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keeps_seconds: Option<u64>,
    pub would_delete: u64,
    pub would_free_disk_bytes: u64,
    /// Why it was not listed. Its counts are then zero.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FromSidecar {
    /// A sidecar before 0.4.0 does not say.
    pub version: Option<Version>,
    /// The responses that a client has read within `minAge`.
    pub being_read: u64,
    /// Whether the kernel has refused it the watches by which it sees reads.
    pub reads_unseen: bool,
    /// The responses that it does not watch for reads. A sidecar before 0.4.0 does not say.
    pub not_watched: Option<u64>,
    pub writing_bytes: u64,
    pub other_bytes: u64,
    pub free_bytes: Option<u64>,
    /// Of the file system. Absent if it has no limit on them.
    pub inodes_used_percent: Option<u64>,
}

/// Lists that take this long cost a broker much, and a guard cannot look often.
const SLOW_LIST_SECONDS: f64 = 1.0;

impl Findings {
    pub fn new(report: &Report, census: Census, request: &Request, status: &RunStatus) -> Self {
        let spec = &request.spec;
        let mut responses = census.has_rows().then(Vec::new);
        let mut counts = census.into_counts();
        let (mut brokers, mut tables) = (Vec::new(), BTreeMap::<_, Table>::new());
        let mut notes = status.notes.clone();
        let mut shared_fullness = None;
        for (name, broker) in &report.brokers {
            let mut count = counts.remove(name).unwrap_or_default();
            let mut store = Store::new(name, broker, &count);
            let listing = broker.first.as_ref();
            match listing.and_then(|listing| listing.fullness) {
                Some(fullness) if spec.settings.shared_store => shared_fullness = Some(fullness),
                Some(fullness) => store.judged(fullness),
                None if spec.settings.shared_store => {}
                None => store.disk_bytes = listing.map_or(0, |it| it.store_bytes()),
            }
            if count.responses < store.responses {
                let held = count.responses;
                notes.push(format!(
                    "tables and the write rate cover only {held} responses of {name}"
                ));
            }
            if broker.counters.skipped > 0 {
                let skipped = broker.counters.skipped;
                notes.push(format!("{name} lists {skipped} more with a senseless id or time, which are never deleted"));
            }
            if store.sidecar.is_none()
                && !spec.settings.sidecar
                && store.list_seconds >= SLOW_LIST_SECONDS
            {
                notes.push(format!("Pinot took {:.1}s to list {name}, which a guard pays at each look: the sidecar needs no list", store.list_seconds));
            }
            brokers.push(store);
            responses
                .iter_mut()
                .for_each(|rows| rows.append(&mut count.rows));
            for (name, table) in count.tables {
                tables.entry(name).or_default().merge(table);
            }
        }
        notes.extend(old_sidecars(&brokers, Version::own()));
        notes.extend(
            status
                .ended_as(Reason::TargetMissed)
                .then(|| status.message.clone()),
        );

        let mut shared_store = spec
            .settings
            .shared_store
            .then(|| Store::shared(&mut brokers));
        if let Some((store, fullness)) = shared_store.as_mut().zip(shared_fullness) {
            store.judged(fullness);
        }
        let is_listed_by_pinot = brokers.iter().any(|it| it.sidecar.is_none());
        for store in brokers.iter_mut().chain(&mut shared_store) {
            // Writes that began a moment ago are faster than their ten seconds' average.
            let peak_rate = store.timeline.peak_rate();
            store.peak_write_bytes_per_second = peak_rate.max(store.write_bytes_per_second);
            store.keeps_seconds = (store.low_mark_bytes)
                .and_then(|low| store.timeline.time_to_write(low))
                .map(|keeps| keeps.min(store.lifetime_seconds));
            let list_time = is_listed_by_pinot.then(|| Duration::from_secs_f64(store.list_seconds));
            // A stored response counts whole at its start, however long it took to write.
            let stored_surge = || store.writes.most_within(reaction_time(list_time));
            store.surge_bytes = storable(request.surge.unwrap_or_else(stored_surge).into());
        }
        let rules = &spec.settings.rules;
        let stores = shared_store.as_ref().map_or(&brokers[..], slice::from_ref);
        let advice = stores
            .iter()
            .filter(|store| store.error.is_none())
            .map(|it| Advice::new(it.disk_bytes, it.surge_bytes, it.fullness.zip(rules.marks)))
            .max()
            .unwrap_or_else(|| Advice::new(0, 0, None));
        let named = |(name, table): (TableName, _)| Table {
            weight: (rules.weights.iter().find(|(table, _)| *table == name))
                .map(|(_, weight)| *weight),
            name: name.to_string(),
            ..table
        };
        let mut tables: Vec<_> = tables.into_iter().map(named).collect();
        tables.sort_by_key(|table| Reverse(table.disk_bytes));
        Self {
            brokers,
            shared_store,
            tables,
            responses,
            suggested_capacity_bytes: advice.capacity(),
            advice,
            notes,
            budget: rules.max_bytes,
            policy_surge_bytes: request.surge,
            has_guard: spec.guard.is_some(),
        }
    }
}

/// A sidecar is upgraded only when its broker restarts, so it is easily left behind.
fn old_sidecars(brokers: &[Store], own: Version) -> Option<String> {
    let old = brokers.iter().filter_map(|store| {
        let version = store.sidecar?.version;
        (version < Some(own)).then_some(store.name.clone())
    });
    let names = few(old, ", ");
    (!names.is_empty()).then(|| {
        format!("the sidecar is older than this plugin ({own}) on {names}: `setup --image` upgrades it, and restarts the brokers")
    })
}

impl Store {
    fn new(name: &str, broker: &BrokerReport, count: &Count) -> Self {
        let listed = broker.first.as_ref().map(|listing| listing.total());
        let why_not = broker.error().or(broker.trouble.as_deref());
        let origin = broker.first.as_ref().map(|listing| &listing.origin);
        let sidecar = broker.first.as_ref().and_then(|listing| {
            let seen = listing.origin.overview?;
            let free_percent =
                |disk: FileSystem| (disk.free_inodes.saturating_mul(100)).checked_div(disk.inodes);
            Some(FromSidecar {
                version: seen.version,
                being_read: listing.being_read,
                reads_unseen: seen.reads_unseen,
                not_watched: seen.unwatched,
                writing_bytes: seen.writing_bytes,
                other_bytes: seen.other_bytes,
                free_bytes: seen.file_system.map(|disk| disk.free_bytes),
                inodes_used_percent: (seen
                    .file_system
                    .filter(FileSystem::can_run_out_of_inodes)
                    .and_then(free_percent))
                .map(|free| 100 - free.min(100)),
            })
        });
        Self {
            name: name.into(),
            pod_limit_bytes: count.pod_limit,
            peak_write_bytes_per_second: 0,
            list_seconds: origin.map_or(0.0, |origin| origin.took.as_millis() as f64 / 1000.0),
            sidecar,
            timeline: count.timeline.clone(),
            lifetime_seconds: broker
                .first
                .as_ref()
                .map_or(0, |it| it.lifetime_ms as u64 / 1000),
            responses: listed.unwrap_or_default().responses,
            disk_bytes: listed.unwrap_or_default().disk_bytes(),
            capacity_bytes: broker.capacity.clone().and_then(Result::ok),
            high_mark_bytes: None,
            low_mark_bytes: None,
            fullness: None,
            largest_response_bytes: count.largest,
            surge_bytes: 0,
            writes: count.writes.clone(),
            write_bytes_per_second: count.write_rate,
            keeps_seconds: None,
            would_delete: broker.counters.would_delete,
            would_free_disk_bytes: count.would_free,
            error: listed
                .is_none()
                .then(|| why_not.unwrap_or("it was not listed").into()),
        }
    }

    /// Takes the size and the capacity that the guard would work with.
    fn judged(&mut self, fullness: Fullness) {
        let disk = fullness.disk;
        self.fullness = Some(fullness);
        self.disk_bytes = storable(disk.used);
        self.capacity_bytes = Some(storable(disk.capacity));
        self.high_mark_bytes = Some(storable(disk.high));
        self.low_mark_bytes = Some(storable(disk.low));
    }

    /// Takes the capacity from the brokers, since none has it to itself.
    fn shared(brokers: &mut [Self]) -> Self {
        let capacities = brokers
            .iter_mut()
            .filter_map(|broker| broker.capacity_bytes.take());
        let capacity_bytes = capacities.min();
        let sum = |part: fn(&Self) -> u64| brokers.iter().map(part).fold(0, add_counts);
        let (mut timeline, mut writes) = (Timeline::default(), Writes::default());
        for broker in &*brokers {
            timeline.merge(&broker.timeline);
            writes.extend(&broker.writes);
        }
        Self {
            name: "shared store".into(),
            timeline,
            writes,
            largest_response_bytes: brokers
                .iter()
                .map(|it| it.largest_response_bytes)
                .max()
                .unwrap_or(0),
            lifetime_seconds: brokers
                .iter()
                .map(|it| it.lifetime_seconds)
                .max()
                .unwrap_or(0),
            list_seconds: brokers.iter().map(|it| it.list_seconds).fold(0.0, f64::max),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sidecar_is_old_if_its_version_is_below_the_plugins_or_it_gives_none() {
        let parse = |text: &str| Version::try_from(text.to_owned()).ok();
        let broker = |version: &str| Store {
            name: version.into(),
            sidecar: Some(FromSidecar {
                version: parse(version),
                ..FromSidecar::default()
            }),
            ..Store::default()
        };
        let own = parse("0.10.0").unwrap();
        let current = [broker("0.10.0"), broker("1.0.0"), Store::default()];

        let note = old_sidecars(&["0.9.1", "0.10.0", "silent"].map(broker), own).unwrap();

        assert!(note.contains("(0.10.0) on 0.9.1, silent:"), "{note}");
        assert_eq!(old_sidecars(&current, own), None);
    }
}
