use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::retention::extras::Extra;

const NOW_MS: i64 = 3_600_000;
/// Pinot's ids are a hash of the broker, and then a count of its queries.
const FIRST_ID: u64 = 1_224_773_396_000_000_000;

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
        let extra = Extra {
            responses: 1,
            used_ms: NOW_MS - seconds_ago * 1000,
            is_paged: true,
            is_recalled: false,
            is_watched: true,
        };
        self.details.extras.0.insert(id, extra);
        self
    }
}

fn add(record: &mut Record, all: impl IntoIterator<Item = Deleted>) {
    for Deleted { response, details } in all {
        record.add(&response, &details, Duration::from_secs(2));
    }
}

fn record(all: impl IntoIterator<Item = Deleted>) -> Record {
    let mut record = Record::default();
    add(&mut record, all);
    record
}

fn status(records: &[&Record]) -> Deletions {
    Record::combine(records.iter().map(|record| ("b", *record))).unwrap_or_default()
}

fn ids(deletions: &Deletions) -> Vec<u64> {
    let ids = deletions.responses.iter().map(|it| it.id.parse().unwrap());
    ids.collect()
}

/// With their detail or without. None may be there twice.
fn all_ids(deletions: &Deletions) -> BTreeSet<u64> {
    let compact = deletions.compact.iter().flat_map(|group| group.ids());
    let all = Vec::from_iter(compact.map(|id| id.parse().unwrap()).chain(ids(deletions)));
    let distinct = BTreeSet::from_iter(all.iter().copied());
    assert_eq!(distinct.len(), all.len());
    distinct
}

#[test]
fn an_entry_says_what_went_when_and_why() {
    let record = record([deleted(7, Verdict::Pressure, 4096).read(5)]);

    let expected = json!({
        "id": "7", "broker": "b", "rule": "pressure", "time": "1970-01-01T01:00:02Z",
        "tables": ["exports"], "bytes": 4 << 20, "age": "1m30s", "lastReadTime": "1970-01-01T00:59:55Z",
        "watched": true,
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
fn all_are_named_and_the_detail_goes_to_the_last_read_and_then_to_the_largest() {
    let sized = |id| deleted(id, Verdict::Pressure, 100 + id as u32);
    let small = |id| deleted(id, Verdict::TooOld, 12);
    let read = [small(1000).read(80), small(1001).read(5)];
    let one = record(read.into_iter().chain((2..=500).step_by(2).map(sized)));
    let other = record((1..=500).rev().filter(|id| id % 2 == 1).map(sized));

    let deletions = status(&[&one, &other]);

    let expected = Vec::from_iter([1001, 1000].into_iter().chain((303..=500).rev()));
    assert_eq!(ids(&deletions), expected);
    assert_eq!(all_ids(&deletions), (1..=500).chain([1000, 1001]).collect());
    assert_eq!((deletions.omitted, one.detailed.len()), (0, MAX_DETAILED));
}

#[test]
fn an_id_without_detail_keeps_its_rule_its_broker_and_its_minute() {
    let mut later = deleted(3, Verdict::TooOld, 12);
    later.details.now_ms += 61_000;
    let mut odd = deleted(0, Verdict::TooOld, 12);
    odd.response.id = ResponseId::parse("a-1").unwrap();
    let large = (1000..1200).map(|id| deleted(id, Verdict::Pressure, 4096));
    let small = [
        (9, Verdict::TooOld),
        (5, Verdict::Pressure),
        (2, Verdict::TooOld),
    ];
    let small = small.map(|(id, verdict)| deleted(id, verdict, 12));

    let deletions = status(&[&record(small.into_iter().chain([later, odd]).chain(large))]);

    let (first, second) = ("1970-01-01T01:00:00Z", "1970-01-01T01:01:00Z");
    let expected = json!([
        {"broker": "b", "rule": "tooOld", "minute": first, "firstId": "2", "gaps": "7"},
        {"broker": "b", "rule": "tooOld", "minute": first, "firstId": "a-1"},
        {"broker": "b", "rule": "pressure", "minute": first, "firstId": "5"},
        {"broker": "b", "rule": "tooOld", "minute": second, "firstId": "3"},
    ]);
    assert_eq!(json!(deletions.compact), expected);
}

#[test]
fn it_holds_30_000_ids_of_a_broker_on_which_one_query_in_10_000_is_a_cursor() {
    let rng = &mut Rng::with_seed(1);
    let mut all = Vec::from_iter((0..30_000).map(|n| (n, FIRST_ID + n * 10_000 + rng.u64(..5000))));
    all.chunks_mut(2000).for_each(|look| rng.shuffle(look));
    let over_15_minutes = |&(number, id): &(u64, u64)| {
        let mut deleted = deleted(id, Verdict::Pressure, 12);
        deleted.details.now_ms += 30 * number as i64;
        deleted
    };

    let deletions = status(&[&record(all.iter().map(over_15_minutes))]);

    assert_eq!(all_ids(&deletions), all.iter().map(|it| it.1).collect());
}

#[test]
fn no_id_leaves_a_record_that_grows_past_its_room_and_the_rest_are_counted() {
    let rng = &mut Rng::with_seed(1);
    let mut records = Vec::new();
    let (mut named, mut added) = (BTreeSet::new(), 0);
    // The first broker has most of the room before the second needs any. The third joins too late.
    let rounds: [&[u64]; 4] = [&[3000], &[4000, 10], &[100, 9000], &[100, 100, 9000]];
    for (round, counts) in rounds.into_iter().enumerate() {
        records.resize_with(counts.len(), Record::default);
        for (record, &count) in records.iter_mut().zip(counts) {
            let random = |_| deleted(rng.u64(1..FIRST_ID), Verdict::Pressure, rng.u32(12..9000));
            add(record, (0..count).map(random));
            added += count;
        }

        // A report has clones of the records.
        let deletions = status(&Vec::from_iter(&records.clone()));

        let now_named = all_ids(&deletions);
        assert!(now_named.is_superset(&named), "round {round}");
        assert_eq!(now_named.len() as u64 + deletions.omitted, added);
        assert_eq!(deletions.omitted > 0, round >= 2, "round {round}");
        let bytes = json!(deletions.compact).to_string().len();
        assert!(bytes <= compact::MAX_BYTES, "round {round}");
        assert!(deletions.omitted == 0 || bytes > 95 << 10, "round {round}");
        named = now_named;
    }
    assert!(records.iter().all(|record| !record.log.has_room()));
}

#[test]
fn an_id_that_is_seen_again_is_taken_out_with_its_detail_or_without() {
    let mut record = record((1..=1000).map(|id| deleted(id, Verdict::TooOld, 12)));
    for id in ["1", "999"] {
        record.forget(&ResponseId::parse(id).unwrap());
    }
    assert_eq!(
        all_ids(&status(&[&record])),
        (2..=998).chain([1000]).collect()
    );
}

#[test]
fn what_pressure_took_is_counted_by_the_time_since_its_last_use() {
    let taken = |id| deleted(id, Verdict::Pressure, 12);
    let too_old = deleted(4, Verdict::TooOld, 12).read(1);
    let times = record([taken(1), taken(2).read(3), taken(3).read(4), too_old]).idle_times;

    let filled = |is_paged| Vec::from_iter(times.buckets(is_paged).filter(|it| it.1 > 0));
    assert_eq!(filled(false), [(Some(120), 1)]);
    assert_eq!(filled(true), [(Some(5), 1), (Some(15), 1)]);
    assert_eq!(times.sum(true), Duration::from_secs(11));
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
