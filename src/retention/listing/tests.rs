//! Selection against a naive model, which reads the rules one by one and holds everything.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::{api::Retention, retention::ResponseId};

const NOW: i64 = 100_000;
const TABLES: [&str; 5] = ["a", "default.A_OFFLINE", "b_REALTIME", "c", "db.a"];

type Listed = (Entry, bool);

fn random_retention(rng: &mut Rng) -> Retention {
    let mut seconds = || format!("{}s", rng.u8(1..10));
    let tables =
        json!([{"name": "a", "maxAge": seconds()}, {"name": "b_OFFLINE", "maxAge": seconds()}]);
    let all = json!({
        "maxAge": seconds(),
        "tables": tables,
        "maxSizePerBroker": rng.u64(1..12) << 20,
        "maxResponsesPerBroker": rng.u64(1..15),
    });
    let mut some: serde_json::Map<_, _> = all
        .as_object()
        .unwrap()
        .clone()
        .into_iter()
        .filter(|_| rng.bool())
        .collect();
    some.insert("minAge".into(), format!("{}s", rng.u8(..5)).into());
    serde_json::from_value(some.into()).unwrap()
}

/// Values are few, so that ties and exact boundaries are common.
fn random_entry(rng: &mut Rng, id: u64) -> Listed {
    let mut time = |range: std::ops::Range<i64>| match rng.u8(..30) {
        0 => None,
        1 => Some(rng.i64(-1..=0)),
        _ => Some(NOW + 1000 * rng.i64(range)),
    };
    let (submitted_ms, expires_ms) = (time(-10..2), time(-1..9));
    let entry = Entry {
        id: ResponseId::parse(&id.to_string()).filter(|_| rng.u8(..30) > 0),
        submitted_ms,
        expires_ms,
        bytes: Some(rng.u64(..3) << 19),
        broker: None,
        broker_host: None,
        tables: Some(
            (0..rng.u8(..3))
                .map(|_| TABLES[rng.usize(..TABLES.len())].into())
                .collect(),
        ),
        ..Entry::default()
    };
    (entry, rng.u8(..10) > 0)
}

fn random_list(rng: &mut Rng) -> Vec<Listed> {
    (1..rng.u64(1..40))
        .map(|id| random_entry(rng, id))
        .collect()
}

fn model(list: &[Listed], retention: &Retention) -> BTreeMap<ResponseId, &'static str> {
    let millis = |span: crate::api::ApiDuration| span.0.as_millis() as i64;
    let bare = |table: &str| {
        ["_offline", "_realtime", "default."]
            .iter()
            .fold(table.to_lowercase(), |name, part| name.replace(part, ""))
    };
    let (mut taken, mut kept) = (BTreeMap::new(), Vec::new());
    for (entry, own) in list {
        let (Some(id), Some(submitted), Some(expires)) =
            (entry.id.clone(), entry.submitted_ms, entry.expires_ms)
        else {
            continue;
        };
        if submitted <= 0 || expires <= 0 {
            continue;
        }
        let tables = entry.tables.clone().unwrap();
        let mut limits: Vec<_> = retention
            .max_age
            .filter(|_| tables.is_empty())
            .into_iter()
            .collect();
        for table in &tables {
            let rule = retention
                .tables
                .iter()
                .flatten()
                .find(|rule| bare(&rule.name) == bare(table));
            limits.extend(rule.map(|rule| rule.max_age).or(retention.max_age));
        }
        let may_take = *own && NOW - submitted >= millis(retention.min_age.unwrap());
        if expires <= NOW {
            taken.insert(id, "Expired");
        } else if may_take
            && limits
                .into_iter()
                .any(|limit| NOW - submitted >= millis(limit))
        {
            taken.insert(id, "TooOld");
        } else {
            kept.push((submitted, id, entry.bytes.unwrap() + 8192, may_take));
        }
    }
    kept.sort();
    while retention
        .max_responses_per_broker
        .is_some_and(|max| kept.len() as u64 > max)
        || retention
            .max_size_per_broker
            .is_some_and(|max| kept.iter().map(|response| response.2).sum::<u64>() > max.0)
    {
        let Some(oldest) = kept.iter().position(|response| response.3) else {
            break;
        };
        taken.insert(kept.remove(oldest).1, "OverBudget");
    }
    taken
}

fn selection(list: &[Listed], retention: &Retention, room: usize) -> Selection {
    let rules = Rules::from(retention);
    let mut listing = Listing::new(rules.into(), NOW, MemoryPermit::fixed(room));
    list.iter().for_each(|(entry, own)| {
        listing.add(
            entry,
            if *own { Owner::Own } else { Owner::Unconfirmed },
            false,
        )
    });
    listing.complete(Origin::default());
    listing.into_selection()
}

fn ids(selection: &Selection) -> BTreeSet<ResponseId> {
    selection
        .selected
        .iter()
        .map(|response| response.id.clone())
        .collect()
}

#[test]
fn it_takes_what_the_model_takes_in_any_order_and_however_often_an_entry_repeats() {
    let mut rules_seen = BTreeSet::new();
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let (mut list, retention) = (random_list(rng), random_retention(rng));
        let expected: BTreeMap<_, _> = model(&list, &retention)
            .into_iter()
            .map(|(id, rule)| (id, rule.to_owned()))
            .collect();
        list.extend_from_within(..rng.usize(..=list.len()));
        rng.shuffle(&mut list);

        let selected = selection(&list, &retention, 1000).selected;
        assert_eq!(selected.len(), expected.len(), "seed {seed}");
        let taken: BTreeMap<_, _> = selected
            .into_iter()
            .map(|response| (response.id, format!("{:?}", response.verdict)))
            .collect();
        assert_eq!(taken, expected, "seed {seed}");
        rules_seen.extend(taken.into_values());
    }
    assert_eq!(rules_seen.len(), 3);
}

#[test]
fn short_of_memory_it_takes_no_other_and_all_that_has_expired_over_several_listings() {
    let mut partial = 0;
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let (mut list, retention, room) =
            (random_list(rng), random_retention(rng), rng.usize(6..15));
        list.retain(|(entry, _)| entry.submitted_ms > Some(0) && entry.expires_ms > Some(0));
        let mut expected = model(&list, &retention);
        loop {
            let selection = selection(&list, &retention, room);
            let taken = ids(&selection);
            partial += u64::from(selection.summary.is_partial());
            assert!(taken.len() <= room, "seed {seed}");
            assert!(
                taken.iter().all(|id| expected.remove(id).is_some()),
                "seed {seed}"
            );
            if taken.is_empty() {
                break;
            }
            list.retain(|(entry, _)| entry.id.as_ref().is_none_or(|id| !taken.contains(id)));
        }
        assert!(
            expected.values().all(|rule| *rule == "OverBudget"),
            "seed {seed}"
        );
    }
    assert!(partial > 1000, "the limit was hardly reached");
}

fn entry(id: &str, submitted_ms: i64, expires_ms: i64) -> Listed {
    (
        Entry {
            id: ResponseId::parse(id),
            submitted_ms: Some(submitted_ms),
            expires_ms: Some(expires_ms),
            ..Entry::default()
        },
        true,
    )
}

#[test]
fn an_id_that_is_listed_as_both_expired_and_live_is_skipped() {
    let selection = selection(
        &[entry("1", 1, 2), entry("1", 1, NOW + 1)],
        &Retention::default(),
        10,
    );
    assert_eq!(
        (
            selection.selected.len(),
            selection.summary.of(Verdict::Skipped).responses
        ),
        (0, 1)
    );
}

#[test]
fn unreadable_tables_protect_a_response_from_all_but_expiry() {
    let retention = serde_json::from_value(json!({"maxAge": "1s"})).unwrap();
    let list = [entry("1", 1, 2), entry("2", 1, NOW + 1)].map(|(entry, own)| {
        (
            Entry {
                tables: None,
                ..entry
            },
            own,
        )
    });
    assert_eq!(
        ids(&selection(&list, &retention, 10)),
        ResponseId::parse("1").into_iter().collect()
    );
}

#[test]
fn min_age_is_a_minute_unless_it_is_set() {
    let retention = serde_json::from_value(json!({"maxAge": "1s"})).unwrap();
    let list = [
        entry("1", NOW - 60_000, NOW + 1),
        entry("2", NOW - 59_999, NOW + 1),
    ];
    assert_eq!(
        ids(&selection(&list, &retention, 10)),
        ResponseId::parse("1").into_iter().collect()
    );
}
