//! A policy's status. It holds all that scheduling needs, so it outlives restarts and pruning.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Counters, Phase};

/// What the operator has done for this policy, and what it does next.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The generation that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// What matters most just now: why the brokers are not guarded, what the guard is evicting, or how the last run ended.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The CleanupRun that is under way, or that has ended and is not yet in `totals`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_run: Option<String>,
    /// The same for the guard's run, which runs beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active_guard_run: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run: Option<LastRun>,
    /// When a run last succeeded that was not dry and had no overrides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_success_time: Option<Time>,
    /// When the next scheduled run is due. Absent while suspended or invalid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_run_time: Option<Time>,
    /// Runs of this generation that have failed since the last one that succeeded.
    #[serde(default)]
    pub consecutive_failures: u64,
    /// How many brokers were last found.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brokers: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fullest: Option<Fullest>,
    /// The most that the guard has seen written to one store within its reaction time, in the last 25 hours. A store needs twice as much above its high mark.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub surge: Option<String>,
    /// When that surge was seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub surge_time: Option<Time>,
    /// Other policies that delete from some of the same brokers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overlaps_with: Vec<String>,
    #[serde(default)]
    pub totals: Totals,
    #[serde(default)]
    pub scheduling: Scheduling,
    /// Ready; with a budget, WithinBudget; with a guard, Guarded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The run that ended last.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LastRun {
    /// The CleanupRun's name.
    pub name: String,
    /// How it ended.
    pub phase: Phase,
    /// Why, in one word.
    #[serde(default)]
    pub reason: String,
    /// When it ended.
    pub time: Time,
    /// Whether it was a dry run.
    #[serde(default)]
    pub dry_run: bool,
    #[serde(flatten)]
    pub counters: Counters,
}

/// The broker that was nearest its limit when it was last listed. A guard updates this when the size changes by 5% of the capacity.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Fullest {
    /// Its name.
    pub broker: String,
    /// The size of its store on disk.
    pub used: String,
    /// Its guard's capacity, else the size budget, else none.
    pub limit: String,
    /// The size at which its guard starts to delete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub high_mark: Option<String>,
}

/// Sums over all runs of this policy.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Totals {
    /// Responses deleted.
    pub deleted: u64,
    /// Their size on disk, in bytes.
    pub bytes_freed: u64,
    /// The same, for people.
    pub freed: String,
}

/// The scheduler's own notes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Scheduling {
    /// How many regular runs have ended. It numbers the next scheduled run.
    pub sequence: u64,
    /// The next regular run. `nextRunTime` is earlier for a retry or a new generation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regular_run_time: Option<Time>,
    /// Runs before `regularRunTime` are dry, because this generation's schedule has not come yet.
    pub trial: bool,
    /// Runs that were interrupted in a row.
    pub interruptions: u64,
    /// The brokers that failed. A run before `regularRunTime` sweeps only these.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retry_brokers: Vec<String>,
    #[schemars(description = "What Ready would be, while an unknown capacity makes it False.")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_by_runs: Option<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub surge: Option<RememberedSurge>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub refusals: Vec<Refusal>,
}

/// Brokers have refused a delete with the same credentials, and have taken none since. A new leader starts from this.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    /// Their names.
    pub brokers: Vec<String>,
    /// What the first of them said.
    pub message: String,
    /// Tells these credentials from later ones. It is salted with the UIDs of their Secrets, so it cannot confirm a guess at a password.
    pub fingerprint: String,
}

/// The surge that a new leader or a changed spec starts from. One that was measured over Pinot's slow lists is left out.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RememberedSurge {
    /// Its size on disk.
    pub bytes: u64,
    /// When it was seen.
    pub time: Time,
    /// A hash of `spec.brokers`, since it says nothing of other brokers.
    pub brokers: String,
}

impl PolicyStatus {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .find(|condition| condition.kind == kind)
    }
}
