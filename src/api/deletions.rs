//! A run's record of the responses that somebody may miss.

use std::{
    fmt,
    iter::{once, successors},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The deleted responses that were unexpired, or had been read within ten minutes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Deletions {
    /// At most 200, in detail: first those that were paged, the most recently read of them first,
    /// and then the largest.
    pub responses: Vec<DeletedResponse>,
    /// The others, by their ids alone, in up to 100 KiB.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub compact: Vec<DeletedIds>,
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
    /// Whether a sidecar was watching it for reads. If not, it may have been read unseen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub watched: bool,
}

/// Responses that one rule took through one broker within one minute.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeletedIds {
    /// The broker that they were deleted through.
    pub broker: String,
    /// The rule that took them.
    pub rule: RuleName,
    /// The start of that minute, by the broker's clock.
    pub minute: Time,
    /// The lowest `requestId`.
    pub first_id: String,
    /// The distance from each id to the next, in base 32 with the lowest digit first. A number's
    /// last digit is one of 0-9 and a-v, and its other digits are of A-Z, w-z, "-" and "_".
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub gaps: String,
}

const BASE: u64 = 32;
/// Each digit as it ends a number, and then each as it has more after it.
const DIGITS: &[u8; 64] = b"0123456789abcdefghijklmnopqrstuvABCDEFGHIJKLMNOPQRSTUVWXYZwxyz-_";

impl DeletedIds {
    /// Adds the id that is this much higher than the last.
    pub fn push_gap(&mut self, mut gap: u64) {
        while gap >= BASE {
            self.gaps.push(DIGITS[(BASE + gap % BASE) as usize].into());
            gap /= BASE;
        }
        self.gaps.push(DIGITS[gap as usize].into());
    }

    /// Anyone may have written the status, so the ids end where the gaps stop making sense.
    pub fn ids(&self) -> impl Iterator<Item = String> {
        let mut digits = self.gaps.bytes();
        let next = move |id: &u64| id.checked_add(read_gap(&mut digits)?);
        let later = successors(self.first_id.parse().ok(), next).skip(1);
        once(self.first_id.clone()).chain(later.map(|id| id.to_string()))
    }
}

fn read_gap(digits: &mut impl Iterator<Item = u8>) -> Option<u64> {
    let (mut gap, mut worth) = (0_u64, 1_u64);
    loop {
        let digit = digits.next()?;
        let value = DIGITS.iter().position(|&it| it == digit)? as u64;
        gap = gap.checked_add((value % BASE).checked_mul(worth)?)?;
        if value < BASE {
            return Some(gap);
        }
        worth = worth.checked_mul(BASE)?;
    }
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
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

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn group(first_id: &str, gaps: &str) -> DeletedIds {
        let minute = "2026-06-01T12:00:00Z";
        let group = json!({"broker": "b", "rule": "pressure", "minute": minute, "firstId": first_id, "gaps": gaps});
        from_value(group).unwrap()
    }

    #[test]
    fn gaps_are_written_as_stored_runs_have_them() {
        let mut written = group("100", "");
        for gap in [1, 31, 32, 1000, u64::MAX - 1164] {
            written.push_gap(gap);
        }
        assert_eq!(written, group("100", "1vA1IvTx-_________f"));
        let ids = [100, 101, 132, 164, 1164, u64::MAX].map(|id| id.to_string());
        assert_eq!(Vec::from_iter(written.ids()), ids);
    }

    #[test]
    fn gaps_that_make_no_sense_name_nothing_more() {
        for gaps in ["1A", "1é1", "1 1", "1_____________1", "1____________f"] {
            assert_eq!(Vec::from_iter(group("7", gaps).ids()), ["7", "8"], "{gaps}");
        }
        assert_eq!(Vec::from_iter(group("a-b", "1").ids()), ["a-b"]);
    }
}
