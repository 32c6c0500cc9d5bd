//! A run's record of the responses that somebody may miss.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The deleted responses that were unexpired, or had been read within ten minutes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Deletions {
    /// At most 200: first those that were being read, then the largest.
    pub responses: Vec<DeletedResponse>,
    /// How many more there were.
    pub omitted: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeletedResponse {
    /// Its `requestId`. It is written here only after the response is gone.
    pub id: String,
    /// The broker that it was deleted through.
    pub broker: String,
    /// The rule that took it.
    pub rule: RuleName,
    /// When it was deleted, by the broker's clock.
    pub time: Time,
    /// The tables that it was queried from. "(other)" stands for any past the fourth.
    pub tables: Vec<String>,
    /// Its size on disk.
    pub bytes: u64,
    /// Its age when it was deleted, such as 1m30s.
    pub age: String,
    /// When a client last fetched a page of it, if a sidecar saw that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_read_time: Option<Time>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RuleName {
    Expired,
    TooOld,
    OverBudget,
    Pressure,
}

impl fmt::Display for RuleName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "expired",
            Self::TooOld => "tooOld",
            Self::OverBudget => "overBudget",
            Self::Pressure => "pressure",
        })
    }
}
