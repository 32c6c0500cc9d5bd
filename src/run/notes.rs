//! What is worth knowing of a run, and is no failure.

use super::words::{count, few};
use crate::{
    api::{ApiDuration, show_bytes},
    sweep::{BrokerReport, Report, Settings, race},
};

pub fn notes(report: &Report, settings: &Settings) -> Vec<String> {
    let rules = &settings.rules;
    let brokers = |what: &str, detail: &dyn Fn(&BrokerReport) -> Option<String>| {
        let each = (report.brokers.iter())
            .filter_map(|(name, broker)| Some(format!("{name}{}", detail(broker)?)));
        about(what, few(each, ", "))
    };

    let left = brokers("left during the run and did not come back:", &|broker| {
        broker.has_left().then(|| match broker.unfinished {
            0 => String::new(),
            selected => format!(" (with {} still selected)", count(selected, "response")),
        })
    });
    let no_capacity = brokers(
        "the guard's rule is off, for want of a capacity, on",
        &|broker| Some(format!(" ({})", broker.capacity.clone()?.err()?)),
    );
    let undercounted = brokers(
        "maxSizePerBroker counts under half of what the disk does (a guard counts all) on",
        &|broker| {
            let listed = broker.first.as_ref()?.total();
            (rules.max_bytes.is_some() && listed.disk > 2 * listed.bytes).then(|| {
                format!(
                    " ({} of {})",
                    show_bytes(listed.amount().bytes),
                    show_bytes(listed.disk_bytes())
                )
            })
        },
    );
    let partial = brokers(
        "more is selected than the memory limit holds at once, so counts are lower bounds, on",
        &|broker| broker.partial.then(String::new),
    );
    let raced = (report.brokers.iter())
        .find(|(_, broker)| broker.raced && broker.failure().is_none())
        .filter(|_| report.brokers.len() > 1 && !settings.shared_store)
        .map(|(name, _)| format!("{name} was listed again, since {}", race(settings)));

    // An empty store matches no rule, and that says nothing of the rule.
    let is_unmatched = |rule: &usize| {
        report.counters().listed > 0
            && !report
                .brokers
                .values()
                .any(|broker| broker.matched_rules.contains(rule))
    };
    let unmatched = (0..rules.tables.len())
        .filter(is_unmatched)
        .map(|rule| rules.tables[rule].0.clone());
    let unmatched = about(
        "no response matched the table rule for",
        few(unmatched, ", "),
    );
    let overridden = rules.min_age_overrides_a_limit().then(|| {
        format!(
            "minAge ({}) overrides a shorter maxAge: lower minAge for that to hold",
            ApiDuration(rules.min_age)
        )
    });

    let own = [
        left,
        no_capacity,
        unmatched,
        overridden,
        partial,
        raced,
        undercounted,
    ];
    own.into_iter()
        .flatten()
        .chain(report.notes.clone())
        .collect()
}

fn about(what: &str, names: String) -> Option<String> {
    (!names.is_empty()).then(|| format!("{what} {names}"))
}
