//! One listing of one broker, held within the memory that it is allowed.
//!
//! Past that it keeps the most urgent responses, and only totals of the rest. What it selects is
//! then the oldest part of what it would have selected, and the next listing goes on from there.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    capacity::Allowance,
    select::{Response, Rules, Verdict, merge_repeats, select},
};
use crate::{
    api::{Amount, raw_table_name},
    pinot::{Entry, clean},
};

/// Responses with further sets of tables are judged as any other, but left out of `largestTables`.
const MAX_TABLE_SETS: usize = 2048;
const MAX_TABLE_SET_BYTES: usize = 1024;

pub struct Listing<'a> {
    rules: &'a Rules,
    now_ms: i64,
    allowance: Allowance,
    held: Vec<Response>,
    /// Of `held`, in units of one response.
    weight: usize,
    /// The most urgent response that is not held. Nothing less urgent may be held either, or a
    /// budget would take it out of turn.
    horizon: Option<Response>,
    unheld: Tally,
    any_repeat: bool,
    table_sets: HashMap<Vec<String>, u32>,
    matched_rules: Vec<bool>,
}

/// Amounts by verdict and by set of tables.
#[derive(Debug, Clone, Default)]
struct Tally {
    verdicts: [Amount; Verdict::COUNT],
    table_sets: Vec<Amount>,
}

impl Tally {
    fn add(&mut self, response: &Response) {
        self.verdicts[response.verdict as usize] += Amount::one(response.bytes);
        if let Some(set) = self
            .table_sets
            .get_mut(response.tables as usize)
            .filter(|_| response.verdict != Verdict::Skipped)
        {
            *set += Amount::one(response.bytes);
        }
    }
}

/// What a whole listing came to.
pub struct Selection {
    /// The responses to delete, most urgent first.
    pub selected: Vec<Response>,
    pub allowance: Allowance,
    pub summary: Summary,
}

#[derive(Debug, Clone, Default)]
pub struct Summary {
    /// Every listed response, held or not.
    verdicts: [Amount; Verdict::COUNT],
    /// Whether the rules select more than there was room for.
    pub partial: bool,
    pub tables: BTreeMap<String, Amount>,
    pub matched_rules: Vec<bool>,
}

impl Summary {
    pub fn of(&self, verdict: Verdict) -> Amount {
        self.verdicts[verdict as usize]
    }

    /// All but the skipped.
    pub fn total(&self) -> Amount {
        self.verdicts[..Verdict::Skipped as usize]
            .iter()
            .copied()
            .sum()
    }
}

fn weight(response: &Response) -> usize {
    match response.id.heap_size() {
        0 => 1,
        bytes => 2 + bytes / size_of::<Response>(),
    }
}

impl<'a> Listing<'a> {
    pub fn new(rules: &'a Rules, now_ms: i64, allowance: Allowance) -> Self {
        Self {
            rules,
            now_ms,
            allowance,
            held: Vec::new(),
            weight: 0,
            horizon: None,
            unheld: Tally::default(),
            any_repeat: false,
            table_sets: HashMap::new(),
            matched_rules: vec![false; rules.tables.len()],
        }
    }

    /// `own` is whether the entry is known to be the listed broker's.
    pub fn add(&mut self, entry: Entry, own: bool) {
        let verdict = self.rules.verdict(&entry, own, self.now_ms);
        let Some(id) = entry.id else {
            return self.unheld.verdicts[Verdict::Skipped as usize] += Amount::one(0);
        };
        let response = Response {
            id,
            submitted_ms: entry.submitted_ms.unwrap_or(0),
            bytes: entry.bytes.unwrap_or(0),
            tables: self.number(entry.tables.unwrap_or_default()),
            verdict,
            attempts: 0,
        };
        if self
            .horizon
            .as_ref()
            .is_some_and(|horizon| response.urgency() >= horizon.urgency())
        {
            return self.unheld.add(&response);
        }
        self.weight += weight(&response);
        self.held.push(response);
        if !self.allowance.covers(self.weight) {
            self.shed();
        }
    }

    fn number(&mut self, tables: Vec<String>) -> u32 {
        if let Some(&number) = self.table_sets.get(&tables) {
            return number;
        }
        for rule in tables.iter().filter_map(|table| self.rules.rule_for(table)) {
            self.matched_rules[rule] = true;
        }
        let size: usize = tables
            .iter()
            .map(|table| table.len() + size_of::<String>())
            .sum();
        if self.table_sets.len() >= MAX_TABLE_SETS || size > MAX_TABLE_SET_BYTES {
            return u32::MAX;
        }
        let number = self.table_sets.len() as u32;
        self.table_sets.insert(tables, number);
        self.unheld.table_sets.push(Amount::default());
        number
    }

    fn merge_repeats(&mut self) {
        let before = self.held.len();
        merge_repeats(&mut self.held);
        self.any_repeat |= self.held.len() < before;
    }

    /// Lets go of the least urgent quarter.
    fn shed(&mut self) {
        let keep = self.held.len() * 3 / 4;
        self.merge_repeats();
        if self.held.len() > keep {
            let (_, horizon, _) = self
                .held
                .select_nth_unstable_by(keep, |a, b| a.urgency().cmp(&b.urgency()));
            let horizon = horizon.clone();
            // A response that a repeat has made skipped may lie beyond the old horizon.
            self.horizon = self
                .horizon
                .take()
                .into_iter()
                .chain([horizon])
                .min_by(|a, b| a.urgency().cmp(&b.urgency()));
            self.held
                .drain(keep..)
                .for_each(|response| self.unheld.add(&response));
        }
        self.weight = self.held.iter().map(weight).sum();
    }

    /// Call only when the listing is complete.
    pub fn select(mut self) -> Selection {
        self.merge_repeats();
        let unheld = |verdict: Verdict| self.unheld.verdicts[verdict as usize];
        // Totals cannot tell repeats apart. From a broker that repeats ids, count only what is sure.
        let others = match self.any_repeat {
            true => Amount::default(),
            false => [Verdict::Eligible, Verdict::Young, Verdict::Unproven]
                .map(unheld)
                .into_iter()
                .sum(),
        };
        select(&mut self.held, others, self.rules);

        let mut all = self.unheld.clone();
        self.held.iter().for_each(|response| all.add(response));
        let mut summary = Summary {
            verdicts: all.verdicts,
            matched_rules: self.matched_rules,
            ..Summary::default()
        };
        let kept = [Verdict::Eligible, Verdict::Young, Verdict::Unproven]
            .map(|verdict| summary.of(verdict))
            .into_iter()
            .sum();
        summary.partial = unheld(Verdict::Expired).responses + unheld(Verdict::TooOld).responses
            > 0
            || unheld(Verdict::Eligible).responses > 0 && self.rules.is_over_budget(kept);
        for (tables, number) in self.table_sets {
            let names: BTreeSet<_> = tables
                .iter()
                .map(|table| clean(raw_table_name(table)))
                .collect();
            for name in names {
                *summary.tables.entry(name).or_default() += all.table_sets[number as usize];
            }
        }

        self.held.retain(|response| response.verdict.is_selected());
        self.held.shrink_to_fit();
        self.allowance.shrink_to(self.held.iter().map(weight).sum());
        Selection {
            selected: self.held,
            allowance: self.allowance,
            summary,
        }
    }
}

#[cfg(test)]
mod tests;
