//! One listing of one broker, held within the memory that it is allowed.
//!
//! Past that it keeps the most urgent responses, and only totals of the rest. What it selects is
//! then the oldest part of what it would have selected, and the next listing goes on from there.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    iter,
    sync::Arc,
};

use super::{
    Marks, MemoryPermit, Response, Rules, TableNames, TableSet, Usage, Verdict,
    pressure::{Unheld, relieve},
};
use crate::pinot::{BrokerId, Entry};

/// What is not held of further sets of tables is left out of rule 4, which then takes less.
const MAX_UNHELD_SETS: usize = 1 << 16;

pub struct Listing<'a> {
    rules: &'a Rules,
    permit: MemoryPermit,
    held: Vec<Response>,
    /// Of `held`.
    weight: usize,
    /// The most urgent response that is not held. Nothing less urgent may be held either, or a
    /// budget would take it out of turn.
    horizon: Option<Response>,
    unheld_sets: HashMap<TableSet, Unheld>,
    /// Totals cannot tell repeats apart. From a broker that repeats ids, only what is held is sure.
    any_repeat: bool,
    /// Of the sets whose names are known.
    by_set: HashMap<TableSet, Usage>,
    names: TableNames,
    /// Counts only what is not held, until the selection is made.
    summary: Summary,
}

/// What a whole listing came to.
#[derive(Default)]
pub struct Selection {
    /// The responses to delete, most urgent first.
    pub selected: Vec<Response>,
    pub permit: MemoryPermit,
    pub names: TableNames,
    pub summary: Summary,
}

impl Selection {
    /// A guard deletes only until its next look, which many small responses could use up.
    /// Those of about one size stay in order of urgency.
    pub fn put_largest_first(&mut self) {
        let size = |response: &Response| response.usage().disk.ilog2();
        (self.selected)
            .sort_unstable_by(|a, b| (size(b), a.urgency()).cmp(&(size(a), b.urgency())));
    }
}

#[derive(Debug, Clone, Default)]
pub struct Summary {
    /// The time at which the responses were judged.
    pub now_ms: i64,
    /// Whose they are, by the first entry's word.
    pub broker: Option<BrokerId>,
    verdicts: [Usage; Verdict::COUNT],
    /// Whether the rules select more than there was room for.
    pub partial: bool,
    /// Whether the store is at or above the high mark.
    pub pressed: bool,
    /// The responses of other brokers in the same store, and those of them that are selected.
    pub others: (Usage, Usage),
    pub tables: Arc<BTreeMap<String, Usage>>,
    /// The indexes of the table rules that some response fell under.
    pub matched_rules: BTreeSet<usize>,
}

impl Summary {
    pub fn of(&self, verdict: Verdict) -> Usage {
        self.verdicts[verdict as usize]
    }

    pub fn selected(&self) -> Usage {
        Verdict::RULES.map(|rule| self.of(rule)).into_iter().sum()
    }

    pub fn kept(&self) -> Usage {
        Verdict::KEPT.map(|kept| self.of(kept)).into_iter().sum()
    }

    /// All but the skipped.
    pub fn total(&self) -> Usage {
        self.selected() + self.kept()
    }

    /// All that is known to take room in the store.
    pub fn store(&self) -> Usage {
        self.total() + self.of(Verdict::Skipped) + self.others.0
    }
}

impl<'a> Listing<'a> {
    pub fn new(rules: &'a Rules, now_ms: i64, permit: MemoryPermit) -> Self {
        Self {
            rules,
            permit,
            held: Vec::new(),
            weight: 0,
            horizon: None,
            unheld_sets: HashMap::new(),
            any_repeat: false,
            by_set: HashMap::new(),
            names: TableNames::default(),
            summary: Summary {
                now_ms,
                ..Summary::default()
            },
        }
    }

    pub fn now_ms(&self) -> i64 {
        self.summary.now_ms
    }

    /// Those that are held, with the names of their tables.
    pub fn responses(&self) -> impl Iterator<Item = (&Response, Arc<[String]>)> {
        (self.held.iter()).map(|response| (response, self.names.shown(response.tables)))
    }

    /// `own` is whether the entry is known to be the listed broker's.
    pub fn add(&mut self, entry: Entry, own: bool) {
        let verdict = self.rules.verdict(&entry, own, self.now_ms());
        let bytes = entry.bytes.unwrap_or(0);
        self.summary.broker = self.summary.broker.or(entry.broker);
        let Some(id) = entry.id else {
            return self.summary.verdicts[Verdict::Skipped as usize] += Usage::of(bytes);
        };
        let names = entry.tables.unwrap_or_default();
        let (tables, new) = self.names.learn(&names);
        if new {
            let matched = names.iter().filter_map(|table| self.rules.rule_for(table));
            self.summary.matched_rules.extend(matched);
            (self.by_set).extend(
                self.names
                    .listed(tables)
                    .map(|_| (tables, Usage::default())),
            );
        }
        let response = Response {
            id,
            submitted_ms: entry.submitted_ms.unwrap_or(0),
            bytes,
            tables,
            verdict,
        };
        if (self.horizon.as_ref()).is_some_and(|horizon| response.urgency() >= horizon.urgency()) {
            return self.let_go(&response);
        }
        self.weight += response.weight();
        self.held.push(response);
        if !self.permit.covers(self.weight) {
            self.shed();
        }
    }

    fn count(&mut self, response: &Response) {
        self.summary.verdicts[response.verdict as usize] += response.usage();
        if response.verdict != Verdict::Skipped
            && let Some(usage) = self.by_set.get_mut(&response.tables)
        {
            *usage += response.usage();
        }
    }

    fn let_go(&mut self, response: &Response) {
        self.count(response);
        let sets = &mut self.unheld_sets;
        if response.verdict.is_kept()
            && (sets.len() < MAX_UNHELD_SETS || sets.contains_key(&response.tables))
        {
            let unheld = sets.entry(response.tables).or_default();
            *match response.verdict {
                Verdict::Eligible => &mut unheld.eligible,
                Verdict::Young => &mut unheld.young,
                _ => &mut unheld.protected,
            } += response.usage().disk;
        }
    }

    /// Leaves each id once. An id whose entries disagree is skipped.
    fn merge_repeats(&mut self) {
        self.held.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        self.held.dedup_by(|repeat, first| {
            let same_id = repeat.id == first.id;
            if same_id && repeat != first {
                first.verdict = Verdict::Skipped;
            }
            self.any_repeat |= same_id;
            same_id
        });
    }

    /// Lets go of the least urgent quarter.
    fn shed(&mut self) {
        let keep = self.held.len() * 3 / 4;
        self.merge_repeats();
        let mut held = std::mem::take(&mut self.held);
        if held.len() > keep {
            let (_, horizon, _) =
                held.select_nth_unstable_by(keep, |a, b| a.urgency().cmp(&b.urgency()));
            // A response that a repeat has made skipped may lie beyond the old horizon.
            self.horizon = iter::once(horizon.clone())
                .chain(self.horizon.take())
                .min_by(|a, b| a.urgency().cmp(&b.urgency()));
            held.drain(keep..)
                .for_each(|response| self.let_go(&response));
        }
        self.weight = held.iter().map(Response::weight).sum();
        self.held = held;
    }

    /// Applies the budgets. Call it once, and only when the listing is complete.
    pub fn complete(&mut self) {
        self.merge_repeats();
        if self.any_repeat {
            self.unheld_sets.clear();
        }
        let unheld = &self.summary;
        let others = Some(unheld.kept()).filter(|_| !self.any_repeat);
        let still_over = self.rules.trim(&mut self.held, others.unwrap_or_default());
        self.summary.partial = unheld.selected().responses > 0
            || still_over && unheld.of(Verdict::Eligible).responses > 0;
    }

    /// What is sure to be there, of the responses that `wanted` accepts.
    fn usage(&self, wanted: fn(Verdict) -> bool) -> Usage {
        let held = self.held.iter().filter(|response| wanted(response.verdict));
        let unheld = (Verdict::RULES.into_iter().chain(Verdict::KEPT))
            .filter(|&verdict| wanted(verdict) && !self.any_repeat)
            .map(|verdict| self.summary.of(verdict));
        held.map(Response::usage).chain(unheld).sum()
    }

    /// Applies rule 4 to this complete listing, together with those of `others` in the same store.
    /// `below_high` applies it there too, for a guard that is finishing what it began at the mark.
    pub fn press(&mut self, others: &mut [Listing<'a>], marks: Marks, below_high: bool) {
        let of_others = |others: &[Listing], wanted| -> Usage {
            others.iter().map(|other| other.usage(wanted)).sum()
        };
        let counts = |verdict| verdict != Verdict::Skipped;
        let elsewhere = of_others(others, counts);
        let store = (self.usage(counts) + elsewhere).disk;
        self.summary.pressed = store >= marks.high;
        // Until the other rules have had all that they select, what they leave is not known.
        let ready = !self.summary.partial && others.iter().all(|other| !other.summary.partial);
        if ready && (self.summary.pressed || below_high && store > marks.low) {
            let (mut kept, mut unheld) = (Vec::new(), Vec::new());
            for listing in others.iter_mut().chain([&mut *self]) {
                let held = listing.held.iter_mut();
                kept.extend(held.filter(|response| response.verdict.is_kept()));
                unheld.extend(listing.unheld_sets.drain());
            }
            self.summary.partial = !relieve(kept, unheld, marks);
        }
        self.summary.others = (elsewhere, of_others(others, Verdict::is_selected));
    }

    pub fn into_selection(mut self) -> Selection {
        let mut selected = std::mem::take(&mut self.held);
        selected.iter().for_each(|response| self.count(response));
        let mut tables = BTreeMap::<_, Usage>::new();
        for (set, usage) in self.by_set {
            for name in self.names.shown(set).iter() {
                *tables.entry(name.clone()).or_default() += usage;
            }
        }
        self.summary.tables = tables.into();

        selected.retain(|response| response.verdict.is_selected());
        selected.shrink_to_fit();
        self.permit
            .shrink_to(selected.iter().map(Response::weight).sum());
        Selection {
            selected,
            permit: self.permit,
            names: self.names,
            summary: self.summary,
        }
    }
}

#[cfg(test)]
mod tests;
