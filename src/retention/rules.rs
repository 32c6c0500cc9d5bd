//! A policy's rules, and the first three of them: expiry, age and budgets.

use std::time::Duration;

use super::{Marks, Response, Usage, Verdict};
use crate::{
    api::{Retention, raw_table_name},
    pinot::Entry,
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
    /// A guard's low and high mark, as percentages of a broker's capacity.
    pub percents: Option<(u64, u64)>,
    pub free_to: Option<u64>,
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
            ..Self::default()
        }
    }
}

impl Rules {
    pub fn has_budget(&self) -> bool {
        self.max_bytes.is_some() || self.max_responses.is_some()
    }

    pub fn is_over_budget(&self, held: Usage) -> bool {
        self.max_bytes.is_some_and(|max| held.bytes > max.into())
            || self.max_responses.is_some_and(|max| held.responses > max)
    }

    /// Rule 4's marks on a store of this capacity, if it applies there.
    pub fn marks(&self, capacity: Option<u64>) -> Option<Marks> {
        if let Some(size) = self.free_to.map(u128::from) {
            return Some(Marks {
                low: size,
                high: size,
            });
        }
        let ((low, high), capacity) = self.percents.zip(capacity)?;
        let [low, high] =
            [low, high].map(|percent| u128::from(capacity) * u128::from(percent) / 100);
        Some(Marks { low, high })
    }

    /// A guard's run has only the rules of expiry and pressure.
    pub fn for_guard(&self) -> Self {
        Self {
            min_age: self.min_age,
            percents: self.percents,
            ..Self::default()
        }
    }

    /// Whether `minAge` keeps responses for longer than some age limit would.
    pub fn min_age_overrides_a_limit(&self) -> bool {
        let of_tables = self.tables.iter().map(|(_, limit)| *limit);
        of_tables
            .chain(self.max_age)
            .any(|limit| limit < self.min_age)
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
        if !own {
            return Verdict::Unowned;
        }
        let Some(tables) = &entry.tables else {
            return Verdict::Unreadable;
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

    /// Applies the budgets to responses with distinct ids, and sorts them by urgency. `others` is
    /// what else counts against them. Returns whether the broker is still over.
    pub(super) fn trim(&self, responses: &mut [Response], others: Usage) -> bool {
        responses.sort_unstable_by(|a, b| a.urgency().cmp(&b.urgency()));
        let kept = responses
            .iter()
            .filter(|response| response.verdict.is_kept());
        let mut held = others + kept.map(Response::usage).sum();
        for response in responses {
            if response.verdict == Verdict::Eligible && self.is_over_budget(held) {
                response.verdict = Verdict::OverBudget;
                held = held - response.usage();
            }
        }
        self.is_over_budget(held)
    }
}
