//! Conditions, and the reasons that status gives.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";
pub const WITHIN_BUDGET: &str = "WithinBudget";
/// Present only while it is False.
pub const CRDS_CURRENT: &str = "CrdsCurrent";
pub const GUARDED: &str = "Guarded";

/// Every reason. Status stores them as text, so that a release can read those of a later one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    Progressing,
    Suspended,
    Succeeded,
    DryRun,
    Interrupted,
    Superseded,
    Cancelled,
    Timeout,
    NoBrokers,
    DiscoveryFailed,
    BrokersFailed,
    DeletesFailed,
    Unauthorized,
    PolicyNotFound,
    InvalidSpec,
    SecretUnusable,
    RunRefused,
    Queued,
    AlreadyStarted,
    OwnerLost,
    WithinBudget,
    OverBudget,
    MinAge,
    BrokerUnready,
    MemoryLimit,
    NotListed,
    TablesUnreadable,
    Refilled,
    TargetMissed,
    Guarded,
    CapacityUnknown,
    Overrun,
    CannotEvict,
    BrokerUnseen,
    ListingTooSlow,
    CapacityUncertain,
    HeadroomTooSmall,
    SidecarRequired,
    SidecarMismatch,
    NoOperator,
    CrdsOutdated,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Truth {
    True,
    False,
    Unknown,
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub kind: String,
    /// Whether it holds.
    pub status: Truth,
    /// Why, in one word.
    pub reason: String,
    /// Why, for people.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The generation that it describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When its status last changed.
    pub last_transition_time: Time,
}

/// Replaces the condition of the same type, keeping its time unless its status changes.
pub fn set_condition(conditions: &mut Vec<Condition>, mut new: Condition) {
    match conditions.iter_mut().find(|old| old.kind == new.kind) {
        Some(old) => {
            if old.status == new.status {
                new.last_transition_time = old.last_transition_time.clone();
            }
            *old = new;
        }
        None => conditions.push(new),
    }
}
