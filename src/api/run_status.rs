//! A run's status, which is also what `sweep -o json` prints.

use std::fmt;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Amount, ByRule, Condition, Counters, Deletions, Reason, Truth};

/// The most that an event's note takes, so a message can always become one.
const MAX_MESSAGE: usize = 1000;

/// What the run has done. The counts of an interrupted run are lower bounds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    /// Pending, Running, or one of the final phases, which never change.
    #[serde(default)]
    pub phase: Phase,
    /// Why the run ended as it did, in one word.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The same, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub runner: Option<Runner>,
    /// The generation of the policy that was run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy_generation: Option<i64>,
    /// Whether the run was dry, by its own spec or by the policy's.
    #[serde(default)]
    pub dry_run: bool,
    /// When the run began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When the run ended, or was reaped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    #[serde(flatten)]
    pub counters: Counters,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<ByRule>,
    /// How many brokers were found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_count: Option<u64>,
    /// At most 50 brokers, failures first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub brokers: Vec<BrokerStatus>,
    /// The 10 tables that take the most disk space, as listed before any delete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub largest_tables: Vec<TableStatus>,
    /// The 10 tables that lost the most unexpired responses or, in a dry run, would.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evicted: Vec<EvictedStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletions: Option<Deletions>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub budget: Option<BudgetStatus>,
    /// What is worth knowing and is no failure, such as a table rule that matched nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Complete and Failed, as on a Job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    PartiallyFailed,
    Failed,
}

impl Phase {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

/// The process that executes the run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Runner {
    /// Its identity in the Lease.
    pub identity: String,
    /// The Lease, as namespace/name.
    pub lease: String,
    /// The Lease's `leaseTransitions` when it was acquired.
    pub term: i32,
}

/// As brokers' access logs show it.
impl fmt::Display for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; term {}", self.identity, self.term)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BrokerStatus {
    /// The broker's pod, Pinot instance name or URL.
    pub name: String,
    #[serde(flatten)]
    pub counters: Counters,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<ByRule>,
    /// Listed responses that are still there, less skipped ones. Absent if the broker was not listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining_responses: Option<u64>,
    /// The sum of their `bytesWritten`, as Pinot counts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining_bytes: Option<u64>,
    /// What its responses took on disk when the run first listed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_bytes: Option<u64>,
    /// What they take now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining_disk_bytes: Option<u64>,
    /// The room that its store has, under a guard that knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_bytes: Option<u64>,
    /// What went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TableStatus {
    /// The table, without _OFFLINE or _REALTIME. A query on several tables counts for each.
    pub name: String,
    #[serde(flatten)]
    pub amount: Amount,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvictedStatus {
    /// The table, or "(none)". A query on several tables counts for each.
    pub name: String,
    #[serde(flatten)]
    pub amount: Amount,
    /// The age of the youngest of them, such as 1m30s.
    pub youngest_age: String,
}

/// Whether the run left every broker within its budget. Absent without a budget.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BudgetStatus {
    /// Unknown if a broker was not listed.
    pub within: Truth,
    /// Why, in one word.
    pub reason: String,
    /// The same, for people.
    pub message: String,
}

impl RunStatus {
    /// Ends the run, keeping its counts.
    pub fn finish(&mut self, phase: Phase, reason: Reason, message: &str, now: Timestamp) {
        self.phase = phase;
        self.reason = reason.to_string();
        self.message = clip(message, MAX_MESSAGE);
        self.completion_time = Some(whole_second(now));
        let succeeded = phase == Phase::Succeeded;
        self.conditions = [("Complete", succeeded), ("Failed", !succeeded)]
            .map(|(kind, holds)| Condition {
                kind: kind.into(),
                status: holds.into(),
                reason: self.reason.clone(),
                message: if holds {
                    self.message.clone()
                } else {
                    String::new()
                },
                observed_generation: None,
                last_transition_time: whole_second(now),
            })
            .into();
    }

    /// The unexpired responses that it has deleted, for each rule that took any.
    pub fn evictions(&self) -> impl Iterator<Item = (&'static str, Amount)> {
        let rules = self.rules.filter(|_| !self.dry_run).unwrap_or_default();
        let by_rule = [
            ("tooOld", rules.too_old),
            ("overBudget", rules.over_budget),
            ("pressure", rules.pressure),
        ];
        by_rule.into_iter().filter(|(_, took)| took.responses > 0)
    }

    /// Whether it was cut short by something that says nothing about the brokers.
    pub fn was_stopped(&self) -> bool {
        [Reason::Interrupted, Reason::Superseded, Reason::Cancelled]
            .into_iter()
            .any(|reason| self.ended_as(reason))
    }

    /// What it did. Its notes were true of its own time, and stay with it.
    pub fn message_without_notes(&self) -> &str {
        // The message may have been cut short within the first note.
        let start = |note: &String| format!("; {}", String::from_iter(note.chars().take(40)));
        let place = self
            .notes
            .first()
            .and_then(|note| self.message.find(&start(note)));
        &self.message[..place
            .filter(|_| self.phase == Phase::Succeeded)
            .unwrap_or(self.message.len())]
    }

    pub fn ended_as(&self, reason: Reason) -> bool {
        self.reason == reason.to_string()
    }
}

/// A time as the API server stores it, so that it compares equal when it is read back.
pub fn whole_second(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// At most `max` bytes of `text`, and a mark if there was more.
pub fn clip(text: &str, max: usize) -> String {
    if text.len() <= max {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(max)])
}
