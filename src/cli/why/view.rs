//! The answer, for people.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::answer::{Answer, Deleted, Outcome, Stored, Unasked, Unknown};
use crate::{
    api::{DeletedResponse, RuleName, show_bytes},
    pinot::clean,
    words::count,
};

/// Of longer lists, `-o json` has the rest.
const MAX_LISTED: usize = 3;

pub fn render(answer: &Answer) -> String {
    let Answer { id, unasked, .. } = answer;
    let mut lines = match &answer.outcome {
        Outcome::Stored(found) => return stored(id, found).join("\n") + "\n",
        Outcome::Deleted(found) => deleted(id, found),
        Outcome::Unknown(found) => unknown(id, found, unasked.is_empty()),
    };
    if !unasked.is_empty() {
        lines.push(String::new());
        lines.extend(few(
            unasked.iter().map(not_asked),
            "other brokers were not asked.",
        ));
    }
    lines.join("\n") + "\n"
}

/// Whoever may write a run's status chose its text, so nothing in it may reach a terminal as it is.
fn field(name: &str, value: &str) -> String {
    format!("  {name:<11}{}", clean(value))
}

fn show(time: &Time) -> String {
    time.0.to_string()
}

fn few(lines: impl ExactSizeIterator<Item = String>, others: &str) -> Vec<String> {
    let more = lines.len().saturating_sub(MAX_LISTED);
    let rest = (more > 0).then(|| format!("{more} {others}"));
    lines.take(MAX_LISTED).chain(rest).collect()
}

fn stored(id: &str, stored: &Stored) -> Vec<String> {
    let untold = || "the broker does not say, or not to this login".to_owned();
    let expiry = stored.expiration_time.as_ref();
    vec![
        format!("Response {id} is still stored."),
        String::new(),
        field("Broker", &stored.broker),
        field("Size", &stored.bytes.map_or_else(untold, show_bytes)),
        field("Expires", &expiry.map_or_else(untold, show)),
    ]
}

fn deleted(id: &str, deleted: &Deleted) -> Vec<String> {
    let response = &deleted.response;
    let meaning = match response.rule() {
        RuleName::Expired => "it had passed the expiry that Pinot gave it",
        RuleName::TooOld => "it had reached an age limit",
        RuleName::OverBudget => "its broker was over budget, and it was among the oldest",
        RuleName::Pressure => "its store was too full, and its tables had to give up space",
    };
    let mut lines = vec![
        format!("Response {id} was deleted by run {}.", deleted.run),
        String::new(),
        match response.detail() {
            Some(_) => field("When", &show(response.time())),
            None => field(
                "When",
                &format!("in the minute from {}", show(response.time())),
            ),
        },
        field("Rule", &format!("{}: {meaning}", response.rule())),
        field("Broker", response.broker()),
    ];
    match response.detail() {
        Some(detail) => lines.extend([
            field("Tables", &detail.tables.join(", ")),
            field("Size", &show_bytes(detail.bytes)),
            field("Age", &detail.age),
            field("Last read", &last_read(detail)),
        ]),
        None => lines.extend([
            String::new(),
            "The run deleted too many responses to keep this one's tables, size, age and last read.".into(),
        ]),
    }
    let advice = clean(&deleted.would_have_kept_it);
    lines.extend([String::new(), format!("What would have kept it: {advice}.")]);
    lines
}

fn last_read(response: &DeletedResponse) -> String {
    match (&response.last_read_time, response.watched) {
        (Some(time), true) => show(time),
        (Some(time), false) => format!("{} or later", show(time)),
        (None, true) => "no read was seen after the first page".into(),
        (None, false) => {
            "not known, because no sidecar reported that it watched this response".into()
        }
    }
}

fn unknown(id: &str, unknown: &Unknown, asked_all: bool) -> Vec<String> {
    let mut lines = vec![
        match asked_all {
            true => format!("Response {id} is on no broker, and in no run's record."),
            false => format!("Response {id} is in no run's record. It may still be stored."),
        },
        String::new(),
        coverage(unknown),
    ];
    let running = unknown.running.iter().map(|run| {
        format!("Run {run} is under way, and its record can be 30 seconds behind: ask again soon.")
    });
    lines.extend(few(running, "other runs are under way."));
    let interrupted = unknown.interrupted.iter().map(|run| {
        format!("Run {run} was interrupted, so its record may lack its last 30 seconds.")
    });
    lines.extend(few(interrupted, "other runs were interrupted."));
    lines.extend(
        [
            "",
            "Other causes leave no record:",
            "  - It expired, which by default takes an hour.",
            "  - Its client deleted it.",
            "  - Somebody ran `sweep`.",
            "  - Its broker restarted, and lost its store.",
        ]
        .map(String::from),
    );
    let starts = unknown.broker_starts.iter();
    let starts = starts.map(|it| format!("{} last started at {}.", it.broker, show(&it.time)));
    let starts = few(starts, "other brokers started earlier.");
    lines.extend(starts.iter().map(|line| format!("    {line}")));
    lines
}

fn coverage(unknown: &Unknown) -> String {
    let Some(since) = unknown.complete_since.as_ref().map(show) else {
        return "The policy keeps no record, because its history.evicting is 0.".into();
    };
    match unknown.left_out {
        0 => format!("The record is complete since {since}, and leaves no deletes out."),
        left_out => format!(
            "The record is complete since {since}, except for {} that it leaves out. This may be one of them.",
            count(left_out, "delete")
        ),
    }
}

fn not_asked(unasked: &Unasked) -> String {
    match &unasked.broker {
        Some(broker) => format!("{broker} could not be asked: {}", unasked.error),
        None => format!("The brokers were not asked: {}", unasked.error),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_of_a_response_that_was_watched_is_it_said_that_no_read_was_seen() {
        let said = |watched: bool| {
            let time = "2026-06-01T12:00:00Z";
            let response = json!({"id": "1", "broker": "b", "rule": "pressure", "time": time, "tables": [], "bytes": 1, "age": "1s", "watched": watched});
            last_read(&from_value(response).unwrap())
        };
        assert!(said(true).starts_with("no read was seen"));
        assert!(said(false).starts_with("not known"));
    }
}
