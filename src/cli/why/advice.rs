//! What would have kept a deleted response. It names only what can help in that case.

use std::{collections::BTreeSet, time::Duration};

use super::answer::Recorded;
use crate::{
    api::{ApiDuration, CleanupRun, DeletedResponse, PolicySpec, RuleName, show_bytes},
    retention::Rules,
};

pub fn what_would_have_kept(response: &Recorded, run: &CleanupRun, policy: &PolicySpec) -> String {
    let age = response.detail().map_or("its age", |detail| &detail.age);
    match (response.rule(), run.spec.free_to) {
        (RuleName::Expired, _) => {
            "a longer pinot.broker.cursor.response.store.expiration on the broker".into()
        }
        (RuleName::TooOld, _) => {
            format!("a retention.maxAge, or an age limit for its tables, of more than {age}")
        }
        (RuleName::OverBudget, _) => format!(
            "a larger retention.maxSizePerBroker or maxResponsesPerBroker, or a minAge of more than {age}"
        ),
        (RuleName::Pressure, Some(size)) => {
            let size = show_bytes(size.0);
            format!("a larger target than the {size} that this run was asked to free the store to")
        }
        (RuleName::Pressure, None) => against_pressure(response.detail(), run, policy),
    }
}

fn against_pressure(
    detail: Option<&DeletedResponse>,
    run: &CleanupRun,
    policy: &PolicySpec,
) -> String {
    let min_age = Rules::from(&policy.retention.clone().unwrap_or_default()).min_age;
    let other_way = match detail.and_then(unused_for) {
        _ if had_other_tables(detail, run) => {
            "a higher weight for its tables in guard.tables".into()
        }
        None => "a longer retention.minAge".into(),
        Some(unused) if unused >= min_age => {
            format!("a retention.minAge of more than {}", ApiDuration(unused))
        }
        // It was young already, and was taken all the same.
        Some(_) => "fewer and smaller cursors on its tables".to_owned(),
    };
    format!("a larger store, or {other_way}")
}

/// A weight only moves the loss to another table. Without the detail, any one table may be its own.
fn had_other_tables(detail: Option<&DeletedResponse>, run: &CleanupRun) -> bool {
    let Some(status) = &run.status else {
        return false;
    };
    let held = status.largest_tables.iter().map(|table| &table.name);
    let tables = BTreeSet::from_iter(held.chain(status.evicted.iter().map(|table| &table.name)));
    match detail {
        Some(detail) => tables.iter().any(|table| !detail.tables.contains(table)),
        None => tables.len() > 1,
    }
}

/// The time from its last page, or else from its query, to its delete.
fn unused_for(response: &DeletedResponse) -> Option<Duration> {
    match &response.last_read_time {
        Some(read) => response.time.0.duration_since(read.0).try_into().ok(),
        None => humantime::parse_duration(&response.age).ok(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// For the response 1, which has this detail, or the response 2, which has none.
    fn advice(id: &str, detail: Value, held: &[&str]) -> String {
        let time = "2026-06-01T12:05:00Z";
        let mut response = json!({"id": "1", "broker": "b", "rule": "pressure", "time": time, "tables": ["exports"], "bytes": 1});
        (response.as_object_mut().unwrap()).extend(detail.as_object().unwrap().clone());
        let group = json!({"broker": "b", "rule": "pressure", "minute": time, "firstId": "2"});
        let record = from_value(json!({"responses": [response], "compact": [group]})).unwrap();
        let table = |name| json!({"name": name, "responses": 1, "bytes": 1});
        let status =
            json!({"phase": "Succeeded", "largestTables": Vec::from_iter(held.iter().map(table))});
        let run = json!({"metadata": {}, "spec": {"policy": "pinot"}, "status": status});
        what_would_have_kept(
            &Recorded::find(&record, id).unwrap(),
            &from_value(run).unwrap(),
            &from_value(json!({"brokers": {}})).unwrap(),
        )
    }

    #[test]
    fn a_weight_is_advised_only_beside_another_table_and_min_age_only_if_it_was_too_short() {
        let (alone, both) = (&["exports"][..], &["exports", "clicks"][..]);
        let paused = json!({"age": "9m", "lastReadTime": "2026-06-01T12:03:30Z"});
        let cases = [
            (
                "1",
                json!({"age": "9m"}),
                both,
                "a higher weight for its tables in guard.tables",
            ),
            (
                "1",
                json!({"age": "9m"}),
                alone,
                "a retention.minAge of more than 9m",
            ),
            ("1", paused, alone, "a retention.minAge of more than 1m30s"),
            (
                "1",
                json!({"age": "9s"}),
                alone,
                "fewer and smaller cursors on its tables",
            ),
            (
                "2",
                json!({"age": "9s"}),
                both,
                "a higher weight for its tables in guard.tables",
            ),
            (
                "2",
                json!({"age": "9s"}),
                alone,
                "a longer retention.minAge",
            ),
        ];
        for (id, detail, held, expected) in cases {
            assert_eq!(
                advice(id, detail, held),
                format!("a larger store, or {expected}")
            );
        }
    }
}
