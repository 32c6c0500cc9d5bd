//! What is worth knowing of a run, and is no failure.

use std::time::Duration;

use crate::words::{count, few};
use crate::{
    api::{ApiDuration, TableName, show_bytes},
    engine::{BrokerReport, Report, Settings, race},
    retention::Summary,
};

pub fn notes(report: &Report, settings: &Settings) -> Vec<String> {
    let mut notes = of_brokers(report, settings);
    let rules = &settings.rules;
    // An empty store matches no rule, and that says nothing of the rule.
    let listings = || report.brokers.values().flat_map(|broker| &broker.first);
    let is_unmatched = |table: &&TableName| {
        report.counters().listed > 0 && !listings().any(|it| it.matched.contains(table))
    };
    let aged: Vec<_> = rules.tables.iter().map(|(table, _)| table).collect();
    let weighted: Vec<_> = rules.weights.iter().map(|(table, _)| table).collect();
    for (tables, what) in [(&aged, "table rule"), (&weighted, "weight")] {
        let unmatched = tables.iter().copied().filter(is_unmatched);
        let unmatched = few(unmatched.map(ToString::to_string), ", ");
        notes.extend(
            (!unmatched.is_empty())
                .then(|| format!("no response matched the {what} for {unmatched}")),
        );
    }
    let twice = (1..aged.len()).find(|&index| aged[..index].contains(&aged[index]));
    notes.extend(twice.map(|index| {
        format!(
            "retention.tables names {} twice, so its longer maxAge holds: remove one entry",
            aged[index]
        )
    }));
    notes.extend(rules.min_age_overrides_a_limit().then(|| {
        format!(
            "minAge ({}) overrides a shorter maxAge: lower minAge for that to hold",
            ApiDuration(rules.min_age)
        )
    }));
    notes.extend((settings.shared_store && settings.only.is_some() && rules.free_to.is_some()).then(|| {
        "only the named brokers' responses were counted: name none to free the whole shared store".into()
    }));
    // With no broker at all, this is the run's message.
    notes.extend(report.missing.clone().filter(|_| report.found != Some(0)));
    notes.extend(report.notes.clone());
    notes
}

/// Continues a sentence that begins with the broker's name, if there is something to say.
type Note<'a> = &'a dyn Fn(&BrokerReport) -> Option<String>;

fn of_brokers(report: &Report, settings: &Settings) -> Vec<String> {
    let of_listing =
        |note: fn(&Summary) -> Option<String>| move |it: &BrokerReport| note(it.first.as_ref()?);
    let kinds: [Note; 9] = [
        &|broker| {
            let selected = format!(
                ", with {} still selected",
                count(broker.unfinished, "response")
            );
            let selected = if broker.unfinished > 0 { &selected } else { "" };
            broker
                .has_left()
                .then(|| format!("left during the run and did not come back{selected}"))
        },
        &|broker| {
            Some(format!(
                "has no known capacity, so the guard's rule is off ({})",
                broker.capacity.clone()?.err()?
            ))
        },
        &of_listing(|listing| Some(listing.origin.sidecar_trouble.as_ref()?.explain())),
        &of_listing(|listing| {
            let ahead = listing.origin.clock_ahead_ms?;
            let by = ApiDuration(Duration::from_secs(ahead.unsigned_abs().div_ceil(1000)));
            let side = if ahead > 0 { "ahead of" } else { "behind" };
            Some(format!(
                "has a clock that is about {by} {side} this one, and ages go by the broker's"
            ))
        }),
        &of_listing(|listing| {
            let note = "has more responses than the memory limit or the sidecar's --max-responses allows, so the rules saw only a part of them";
            listing.is_partial().then(|| note.into())
        }),
        &of_listing(|listing| {
            (listing.uncounted.responses > 0).then(|| {
                format!(
                    "has {} of other brokers' responses in its directory, which are not counted: set sharedStore: true if they share it",
                    show_bytes(listing.uncounted.disk_bytes())
                )
            })
        }),
        &of_listing(|listing| Some(listing.fullness?.crowding?.explain())),
        &of_listing(Summary::unseen_reads),
        &|broker| {
            let is_news = broker.raced && broker.failure().is_none();
            is_news.then(|| format!("was listed again, since {}", race(settings)))
        },
    ];
    let note = |kind: &dyn Fn(&BrokerReport) -> Option<String>| {
        let mut each =
            (report.brokers.iter()).filter_map(|(name, it)| Some(format!("{name} {}", kind(it)?)));
        Some(match (each.next()?, each.count()) {
            (first, 0) => first,
            (first, more) => format!("{first} (the same for {more} more)"),
        })
    };
    kinds.into_iter().filter_map(note).collect()
}
