//! What to delete: pure functions of a listing, a policy's retention and the time.

use std::time::Duration;

use crate::{
    api::{Amount, Retention, raw_table_name},
    pinot::{Entry, ResponseId},
};

const DEFAULT_MIN_AGE: Duration = Duration::from_secs(60);

/// A policy's retention, with its defaults.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    max_age: Option<Duration>,
    pub tables: Vec<(String, Duration)>,
    pub max_bytes: Option<u64>,
    pub max_responses: Option<u64>,
    pub min_age: Duration,
}

/// Where a response stands under the rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Expired,
    TooOld,
    /// Taken by a budget. Only [`select`] gives this.
    OverBudget,
    /// Kept, unless a budget needs it.
    Eligible,
    /// Kept by `minAge`.
    Young,
    /// Kept, because it may be another broker's or its tables are unreadable.
    Unproven,
    /// Kept and left out of budgets, because its entry makes no sense.
    Skipped,
}

impl Verdict {
    pub const COUNT: usize = Self::Skipped as usize + 1;

    pub fn is_selected(self) -> bool {
        matches!(self, Self::Expired | Self::TooOld | Self::OverBudget)
    }
}

/// What is held of a response: a million of these must fit in a small pod.
#[derive(Debug, Clone, PartialEq)]
pub struct Response {
    pub id: ResponseId,
    pub submitted_ms: i64,
    pub bytes: u64,
    /// The listing's number for its set of tables.
    pub tables: u32,
    pub verdict: Verdict,
    /// Deletes that gave 500 or timed out.
    pub attempts: u8,
}

impl Response {
    /// The order of deletion: what a rule has selected, then what a budget may take, oldest first.
    pub fn urgency(&self) -> (u8, i64, &ResponseId) {
        let rank = match self.verdict {
            Verdict::Expired | Verdict::TooOld => 0,
            Verdict::OverBudget | Verdict::Eligible => 1,
            Verdict::Young | Verdict::Unproven | Verdict::Skipped => 2,
        };
        (rank, self.submitted_ms, &self.id)
    }
}

impl From<&Retention> for Rules {
    fn from(retention: &Retention) -> Self {
        Self {
            max_age: retention.max_age.map(|span| span.0),
            tables: retention
                .tables
                .iter()
                .flatten()
                .map(|rule| (raw_table_name(&rule.name).into(), rule.max_age.0))
                .collect(),
            max_bytes: retention.max_size_per_broker.map(|size| size.0),
            max_responses: retention.max_responses_per_broker,
            min_age: retention.min_age.map_or(DEFAULT_MIN_AGE, |span| span.0),
        }
    }
}

impl Rules {
    pub fn has_budget(&self) -> bool {
        self.max_bytes.is_some() || self.max_responses.is_some()
    }

    pub fn is_over_budget(&self, held: Amount) -> bool {
        self.max_bytes.is_some_and(|max| held.bytes > max)
            || self.max_responses.is_some_and(|max| held.responses > max)
    }

    /// The index of the rule for this table.
    pub fn rule_for(&self, table: &str) -> Option<usize> {
        self.tables
            .iter()
            .position(|(name, _)| name == raw_table_name(table))
    }

    /// Judges one entry by expiry and age. `own` is whether it is known to be the listed broker's.
    pub fn verdict(&self, entry: &Entry, own: bool, now_ms: i64) -> Verdict {
        let (Some(submitted @ 1..), Some(expires @ 1..)) = (entry.submitted_ms, entry.expires_ms)
        else {
            return Verdict::Skipped;
        };
        if expires <= now_ms {
            return Verdict::Expired;
        }
        let Some(tables) = entry.tables.as_ref().filter(|_| own) else {
            return Verdict::Unproven;
        };
        let limit = match tables.is_empty() {
            true => self.max_age,
            false => tables
                .iter()
                .filter_map(|table| {
                    self.rule_for(table)
                        .map(|rule| self.tables[rule].1)
                        .or(self.max_age)
                })
                .min(),
        };
        match u64::try_from(now_ms - submitted).map(Duration::from_millis) {
            Ok(age) if age >= self.min_age && limit.is_some_and(|limit| age >= limit) => {
                Verdict::TooOld
            }
            Ok(age) if age >= self.min_age => Verdict::Eligible,
            _ => Verdict::Young,
        }
    }
}

/// Leaves each id once. An id whose entries disagree is skipped.
pub fn merge_repeats(responses: &mut Vec<Response>) {
    responses.sort_unstable_by(|a, b| a.id.cmp(&b.id));
    responses.dedup_by(|repeat, first| {
        let same_id = repeat.id == first.id;
        if same_id && repeat != first {
            first.verdict = Verdict::Skipped;
        }
        same_id
    });
}

/// Applies the budgets to responses with distinct ids, and sorts them by urgency. `others` is what
/// else counts against the budgets: responses that were listed, not held, and not selected.
pub fn select(responses: &mut [Response], others: Amount, rules: &Rules) {
    responses.sort_unstable_by(|a, b| a.urgency().cmp(&b.urgency()));
    let counted = |response: &&Response| {
        !response.verdict.is_selected() && response.verdict != Verdict::Skipped
    };
    // Wider than a size, so that absurd sizes add up and come off again exactly.
    let (mut count, mut bytes) = responses.iter().filter(counted).fold(
        (others.responses, u128::from(others.bytes)),
        |(count, bytes), response| (count + 1, bytes + u128::from(response.bytes)),
    );
    for response in responses
        .iter_mut()
        .filter(|response| response.verdict == Verdict::Eligible)
    {
        if !rules.is_over_budget(Amount {
            responses: count,
            bytes: bytes.try_into().unwrap_or(u64::MAX),
        }) {
            break;
        }
        response.verdict = Verdict::OverBudget;
        count -= 1;
        bytes -= u128::from(response.bytes);
    }
}
