use serde_json::json;

use super::*;

const NOW_MS: i64 = 3_600_000;
const MINUTE: Duration = Duration::from_secs(60);

/// A response, and what its listing said of it.
struct Deleted {
    response: Response,
    details: Details,
}

fn deleted(id: u64, verdict: Verdict, disk_kib: u32) -> Deleted {
    let mut details = Details {
        now_ms: NOW_MS,
        ..Details::default()
    };
    let response = Response {
        id: ResponseId::parse(&id.to_string()).unwrap(),
        submitted_ms: NOW_MS - 88_000,
        bytes: 0,
        disk_kib,
        tables: details.sets.intern(&["exports".into()]),
        verdict,
        foreign: false,
    };
    Deleted { response, details }
}

impl Deleted {
    fn read(mut self, seconds_ago: i64) -> Self {
        let id = self.response.id.clone();
        self.details.read_ms.insert(id, NOW_MS - seconds_ago * 1000);
        self
    }
}

fn record(all: impl IntoIterator<Item = Deleted>) -> Record {
    let mut record = Record::default();
    let rules = Rules {
        min_age: MINUTE,
        ..Rules::default()
    };
    for Deleted { response, details } in all {
        let would_name = record.would_name(&response, &details, &rules);
        record.add(&response, &details, Duration::from_secs(2), &rules);
        let is_named = record.entries.iter().any(|it| it.id == response.id);
        assert_eq!(would_name, is_named, "{}", response.id);
    }
    record
}

fn status(records: &[&Record]) -> Deletions {
    Record::combine(records.iter().map(|record| ("b", *record))).unwrap_or_default()
}

fn ids(deletions: &Deletions) -> Vec<u64> {
    let ids = deletions.responses.iter().map(|it| it.id.parse().unwrap());
    ids.collect()
}

#[test]
fn an_entry_says_what_went_when_and_why() {
    let record = record([deleted(7, Verdict::Pressure, 4096).read(5)]);

    let expected = json!({
        "id": "7", "broker": "b", "rule": "pressure", "time": "1970-01-01T01:00:02Z",
        "tables": ["exports"], "bytes": 4 << 20, "age": "1m30s", "lastReadTime": "1970-01-01T00:59:55Z",
    });
    assert_eq!(json!(status(&[&record]).responses), json!([expected]));
}

#[test]
fn an_expired_response_is_recorded_only_if_it_was_read_within_ten_minutes() {
    let expired = |id| deleted(id, Verdict::Expired, 12);
    let unmissed = record([expired(1), expired(2).read(600)]);
    assert_eq!(Record::combine([("b", &unmissed)].into_iter()), None);

    assert_eq!(ids(&status(&[&record([expired(3).read(599)])])), [3]);
}

#[test]
fn of_too_many_it_keeps_those_being_read_then_the_largest_and_counts_the_rest() {
    let sized = |id| deleted(id, Verdict::Pressure, 100 + id as u32);
    let small = |id| deleted(id, Verdict::TooOld, 12);
    let read = [small(1000).read(59), small(1001).read(60)];
    let one = record(
        read.into_iter()
            .chain((1..=500).filter(|id| id % 2 == 0).map(sized)),
    );
    let other = record((1..=500).rev().filter(|id| id % 2 == 1).map(sized));

    let deletions = status(&[&one, &other]);

    let expected = Vec::from_iter([1000].into_iter().chain((302..=500).rev()));
    assert_eq!(ids(&deletions), expected);
    assert_eq!(deletions.omitted, 302);
    assert_eq!(one.entries.len(), MAX_RESPONSES);
}

#[test]
fn an_id_that_is_seen_again_is_taken_out() {
    let mut record = record([3, 1, 2].map(|id| deleted(id, Verdict::TooOld, 12)));
    record.forget(&ResponseId::parse("1").unwrap());
    assert_eq!(ids(&status(&[&record])), [2, 3]);
}

#[test]
fn absurd_tables_and_times_make_an_entry_that_can_be_stored() {
    let mut absurd = deleted(1, Verdict::TooOld, 12);
    let tables = Vec::from_iter((0..50).map(|number| format!("{number}{}", "t".repeat(190))));
    absurd.response.tables = absurd.details.sets.intern(&tables);
    absurd.details.now_ms = i64::MAX;

    let entry = status(&[&record([absurd])]).responses.remove(0);

    assert_eq!(entry.tables.last().unwrap(), OTHER_TABLES);
    assert!(json!(entry).to_string().len() < 800);
}
