//! A policy's rules, and the first three of them: expiry, age and budgets.

use std::time::Duration;

use super::{Entry, Response, Usage, Verdict};
use crate::api::{Marks, Retention, TableName};

const DEFAULT_MIN_AGE: Duration = Duration::from_secs(60);
/// How long past its expiry a cursor is kept while it is being read. Pinot's hourly cleaner allows
/// as much.
const READING_GRACE_MS: i64 = 3_600_000;

/// A policy's retention, with its defaults.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub max_age: Option<Duration>,
    pub tables: Vec<(TableName, Duration)>,
    pub max_bytes: Option<u64>,
    pub max_responses: Option<u64>,
    pub min_age: Duration,
    pub marks: Option<Marks>,
    pub weights: Vec<(TableName, u64)>,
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
                .map(|rule| (TableName::parse(&rule.name).owned(), rule.max_age.0))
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
        self.max_bytes.is_some_and(|max| held.disk > max.into())
            || self.max_responses.is_some_and(|max| held.responses > max)
    }

    /// Whether rule 4 can apply.
    pub fn has_pressure(&self) -> bool {
        self.marks.is_some() || self.free_to.is_some()
    }

    /// Whether a page that was fetched at that time makes a cursor one that is being read.
    pub fn is_being_read(&self, read_ms: Option<i64>, now_ms: i64) -> bool {
        let min_age_ms = self.min_age.as_millis() as i64;
        read_ms.is_some_and(|read_ms| min_age_ms > 0 && read_ms > now_ms - min_age_ms)
    }

    /// A guard leaves the budgets to regular runs.
    pub fn for_guard(&self) -> Self {
        Self {
            max_bytes: None,
            max_responses: None,
            ..self.clone()
        }
    }

    /// Whether `minAge` keeps responses for longer than some age limit would.
    pub fn min_age_overrides_a_limit(&self) -> bool {
        let of_tables = self.tables.iter().map(|(_, limit)| *limit);
        of_tables
            .chain(self.max_age)
            .any(|limit| limit < self.min_age)
    }

    /// The tables that have an age limit or a weight.
    pub fn named_tables(&self) -> impl Iterator<Item = &TableName> {
        let aged = self.tables.iter().map(|(name, _)| name);
        aged.chain(self.weights.iter().map(|(name, _)| name))
    }

    /// An earlier release took two spellings of one table. In that doubt, the longer limit holds.
    fn age_limit(&self, table: &str) -> Option<Duration> {
        let table = TableName::parse(table);
        let rules = self.tables.iter().filter(|(name, _)| *name == table);
        rules.map(|(_, limit)| *limit).max().or(self.max_age)
    }

    /// Judges one entry by expiry and age. `own` is whether it is known to be the listed broker's.
    pub fn verdict(&self, entry: &Entry, own: bool, now_ms: i64) -> Verdict {
        let (Some(submitted @ 1..), Some(expires @ 1..)) = (entry.submitted_ms, entry.expires_ms)
        else {
            return Verdict::Skipped;
        };
        let is_being_read = self.is_being_read(entry.read_ms, now_ms);
        let grace_ms = if is_being_read { READING_GRACE_MS } else { 0 };
        if expires <= now_ms.saturating_sub(grace_ms) {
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
                .filter_map(|table| self.age_limit(table))
                .min(),
        };
        match u64::try_from(now_ms - submitted).map(Duration::from_millis) {
            Ok(age) if age >= self.min_age && limit.is_some_and(|limit| age >= limit) => {
                Verdict::TooOld
            }
            Ok(age) if age >= self.min_age && !is_being_read => Verdict::Eligible,
            _ => Verdict::Young,
        }
    }

    /// Applies the budgets to responses with distinct ids.
    pub(super) fn trim(&self, responses: &mut [Response]) {
        let counts = |response: &Response| response.verdict.is_kept() && !response.foreign;
        let counted = responses.iter().filter(|response| counts(response));
        let mut held: Usage = counted.map(Response::usage).sum();
        if !self.is_over_budget(held) {
            return;
        }
        responses.sort_unstable_by(|a, b| a.urgency().cmp(&b.urgency()));
        for response in responses.iter_mut().filter(|response| counts(response)) {
            if response.verdict == Verdict::Eligible && self.is_over_budget(held) {
                response.verdict = Verdict::OverBudget;
                held = held - response.usage();
            }
        }
    }
}
