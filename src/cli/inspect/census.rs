//! Counts each listing by table and by age, and works out how fast its broker is written to.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::Serialize;

use super::sizing::Timeline;
use crate::{
    api::{TableName, add_counts},
    engine::Member,
    retention::{Listing, Verdict, Writes},
    sweep::ListingObserver,
};

/// The ages, in seconds, at which the second, third and fourth column begin.
const AGES: [u64; 3] = [60, 600, 3600];
pub const EXPIRED: &str = "expired";
/// How far back the write rate looks.
const WINDOW_MS: u64 = 600_000;

pub struct Census {
    with_rows: bool,
    brokers: Mutex<BTreeMap<String, Count>>,
}

/// Of one broker's last listing.
#[derive(Default)]
pub struct Count {
    pub responses: u64,
    pub tables: BTreeMap<TableName, Table>,
    /// Disk bytes a second.
    pub write_rate: u64,
    pub timeline: Timeline,
    pub writes: Writes,
    pub largest: u64,
    pub pod_limit: Option<u64>,
    pub would_free: u64,
    pub rows: Vec<Row>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Table {
    pub name: String,
    /// Only if the policy gives it one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<u64>,
    pub responses: u64,
    pub disk_bytes: u64,
    /// Under a minute old, under ten, under an hour, and older.
    pub disk_bytes_by_age: [u64; 4],
    pub would_delete: u64,
    pub would_free_disk_bytes: u64,
    pub would_delete_by_rule: BTreeMap<&'static str, u64>,
    /// The age of the youngest that would go before it has expired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub youngest_unexpired_seconds: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub broker: String,
    pub id: String,
    pub tables: Vec<String>,
    pub disk_bytes: u64,
    pub age_seconds: u64,
    /// How long ago a client fetched a page of it, if a sidecar saw that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_seconds_ago: Option<i64>,
    pub would_delete: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<&'static str>,
}

impl Census {
    pub fn new(with_rows: bool) -> Self {
        Self {
            with_rows,
            brokers: Mutex::default(),
        }
    }

    pub fn has_rows(&self) -> bool {
        self.with_rows
    }

    pub fn into_counts(self) -> BTreeMap<String, Count> {
        self.brokers.into_inner()
    }
}

impl ListingObserver for Census {
    fn listed(&self, broker: &Member, listing: &Listing) {
        let mut count = Count {
            pod_limit: broker.pod_limit,
            writes: listing.writes_since(1),
            ..Count::default()
        };
        let (mut writes, broker) = (BTreeMap::<_, WriteRate>::new(), &broker.name);
        let mut responses: Vec<_> = listing.responses().iter().collect();
        responses.retain(|response| response.verdict != Verdict::Skipped);
        responses.sort_by_key(|response| (response.submitted_ms, &response.id));
        for response in responses {
            let tables = || listing.sets().names(response.tables);
            let age_ms = listing
                .now_ms()
                .saturating_sub(response.submitted_ms)
                .max(0) as u64;
            let (age, disk) = (age_ms / 1000, response.usage().disk_bytes());
            let rule = response.verdict.rule();
            count.responses += 1;
            count.would_free = add_counts(count.would_free, rule.map_or(0, |_| disk));
            writes.entry(response.tables).or_default().add(age_ms, disk);
            count.timeline.add(age, disk);
            count.largest = count.largest.max(disk);
            for name in tables() {
                let table = count.tables.entry(name.owned()).or_default();
                table.add(age, disk, rule);
            }
            count.rows.extend(self.with_rows.then(|| {
                Row {
                    broker: broker.into(),
                    id: response.id.to_string(),
                    tables: tables().map(|name| name.to_string()).collect(),
                    disk_bytes: disk,
                    age_seconds: age,
                    read_seconds_ago: (listing.read_ms(response))
                        .map(|at| listing.now_ms().saturating_sub(at).max(0) / 1000),
                    would_delete: rule.is_some(),
                    rule,
                }
            }));
        }
        count.write_rate = writes.values().map(WriteRate::rate).fold(0, add_counts);
        self.brokers.lock().insert(broker.into(), count);
    }
}

impl Table {
    fn add(&mut self, age: u64, disk: u64, rule: Option<&'static str>) {
        let mut disk_bytes_by_age = [0; 4];
        disk_bytes_by_age[AGES.partition_point(|from| *from <= age)] = disk;
        self.merge(Self {
            name: String::new(),
            weight: None,
            responses: 1,
            disk_bytes: disk,
            disk_bytes_by_age,
            would_delete: rule.map_or(0, |_| 1),
            would_free_disk_bytes: rule.map_or(0, |_| disk),
            would_delete_by_rule: rule.map(|rule| (rule, 1)).into_iter().collect(),
            youngest_unexpired_seconds: rule.filter(|rule| *rule != EXPIRED).map(|_| age),
        });
    }

    pub fn merge(&mut self, other: Self) {
        self.responses += other.responses;
        self.disk_bytes = add_counts(self.disk_bytes, other.disk_bytes);
        for (sum, more) in self
            .disk_bytes_by_age
            .iter_mut()
            .zip(other.disk_bytes_by_age)
        {
            *sum = add_counts(*sum, more);
        }
        self.would_delete += other.would_delete;
        self.would_free_disk_bytes =
            add_counts(self.would_free_disk_bytes, other.would_free_disk_bytes);
        for (rule, responses) in other.would_delete_by_rule {
            *self.would_delete_by_rule.entry(rule).or_default() += responses;
        }
        let ages = [
            self.youngest_unexpired_seconds,
            other.youngest_unexpired_seconds,
        ];
        self.youngest_unexpired_seconds = ages.into_iter().flatten().min();
    }
}

/// What one set of tables has written since its oldest response, or within the window. Each set
/// has its own span, because a guard leaves seconds of one table beside hours of another.
#[derive(Default)]
struct WriteRate {
    span_ms: Option<u64>,
    bytes: u64,
}

impl WriteRate {
    /// The oldest comes first, and only marks the start.
    fn add(&mut self, age_ms: u64, disk: u64) {
        match self.span_ms {
            None => self.span_ms = Some(age_ms.clamp(1000, WINDOW_MS)),
            Some(_) if age_ms < WINDOW_MS => self.bytes = add_counts(self.bytes, disk),
            Some(_) => {}
        }
    }

    fn rate(&self) -> u64 {
        (self.span_ms).map_or(0, |span| self.bytes.saturating_mul(1000) / span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of responses of 600 bytes, so many seconds old.
    fn rate(ages: impl IntoIterator<Item = u64>) -> u64 {
        let mut writes = WriteRate::default();
        ages.into_iter().for_each(|age| writes.add(age * 1000, 600));
        writes.rate()
    }

    #[test]
    fn a_steady_rate_is_found_however_little_of_it_is_still_stored() {
        for oldest in [2, 30, 600, 7200] {
            assert_eq!(rate((0..=oldest).rev()), 600, "{oldest}");
        }
    }

    #[test]
    fn one_response_is_no_rate_and_nor_are_old_ones() {
        assert_eq!([rate([0]), rate([900, 800, 700])], [0, 0]);
    }
}
