//! Rule 4: which responses to take from a store that is too full.
//!
//! **Pick**, until enough is picked to reach the low mark: find the table that holds the most for
//! its weight, then its median size class, then the set of tables that holds the most there for
//! its weight. That group has two sides, the responses that were paged and those that were not.
//! Take the least recently used response of the side that holds more, or of the unpaged side in a
//! tie. If that one is being read, take instead the set's least recently used response over 64Ki
//! that is not, if it has one.
//!
//! **Spare**, the last picked first: keep each young response that need not go to reach the high
//! mark, and then each older one that need not go to reach the low mark.

use std::{
    cmp::{Ordering, Reverse},
    collections::{BTreeMap, BinaryHeap, binary_heap::PeekMut},
    ops::Range,
};

use super::{
    Listing, Response, Verdict,
    extras::Extras,
    response::{CLASS_ENDS, INODES_PER_RESPONSE, size_class},
};
use crate::api::{DEFAULT_WEIGHT, TableName};

const CLASSES: usize = CLASS_ENDS.len() + 1;
/// The first class of the responses that free much with one delete.
const LARGE: usize = 2;
/// A response that is dated further ahead than this has a wrong date, and counts as the oldest.
const FUTURE_MS: i64 = 60_000;

/// How much has to be freed to reach each mark.
#[derive(Debug, Clone, Copy)]
pub(super) struct Need {
    to_low: u128,
    to_high: u128,
}

impl Need {
    /// For a store that has `left` after the other rules.
    pub fn new(left: u128, low: u128, high: u128) -> Self {
        Self {
            to_low: left.saturating_sub(low),
            to_high: left.saturating_sub(high),
        }
    }
}

/// What the responses are measured by.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Measure {
    Disk,
    /// Disk size, among the responses over 1Mi alone.
    LargeOnly,
    /// Every response counts the same.
    Inodes,
}

impl Measure {
    /// The disk size of the large responses that are selected already.
    pub fn large_selected(listing: &Listing) -> u128 {
        let judge = Judge::new(listing, Self::Disk);
        let facts = (listing.held.iter().filter(|it| it.verdict.is_selected()))
            .map(|response| judge.facts(&listing.extras, response));
        facts.filter(|it| it.class >= LARGE).map(|it| it.size).sum()
    }
}

/// What rule 4 needs to know of a response, or of a sidecar's batch of them.
struct Facts {
    size: u128,
    responses: u128,
    class: usize,
    used_ms: i64,
    young: bool,
    reads: Reads,
}

/// How far a client has come back for a response.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reads {
    Unpaged,
    Paused,
    BeingRead,
}

impl Reads {
    fn is_paged(self) -> bool {
        self != Self::Unpaged
    }
}

#[derive(Clone, Copy)]
struct Judge {
    measure: Measure,
    young_after_ms: i64,
    future_after_ms: i64,
}

impl Judge {
    fn new(listing: &Listing, measure: Measure) -> Self {
        let [min_age, took] = [listing.rules.min_age, listing.origin().took];
        Self {
            measure,
            young_after_ms: listing.now_ms() - min_age.as_millis() as i64,
            future_after_ms: listing.now_ms() + took.as_millis() as i64 + FUTURE_MS,
        }
    }

    fn facts(&self, extras: &Extras, response: &Response) -> Facts {
        let (extra, disk) = (extras.of(response), response.usage().disk);
        let responses = u128::from(extra.responses);
        let (size, class) = match (self.measure, responses) {
            (Measure::Inodes, _) => (responses * INODES_PER_RESPONSE, 0),
            (_, 1) => (disk, size_class(disk)),
            _ => (disk, size_class(disk / responses)),
        };
        let used_ms = match response.submitted_ms > self.future_after_ms {
            true => i64::MIN,
            false => extra.used_ms,
        };
        let young = used_ms > self.young_after_ms;
        Facts {
            size,
            responses,
            class,
            used_ms,
            young,
            reads: match (extra.is_paged, young) {
                (false, _) => Reads::Unpaged,
                (true, false) => Reads::Paused,
                (true, true) => Reads::BeingRead,
            },
        }
    }
}

/// A size for its weight. Among equals, the lower index is the greater, and so comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Load {
    size: u128,
    weight: u64,
    index: usize,
}

impl Ord for Load {
    fn cmp(&self, other: &Self) -> Ordering {
        let key = |a: &Self, b: &Self| (a.size * u128::from(b.weight), Reverse(a.index));
        key(self, other).cmp(&key(other, self))
    }
}

impl PartialOrd for Load {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The index of the greatest load. Sizes only fall, so an entry is corrected when it is on top.
fn greatest(heap: &mut BinaryHeap<Load>, size_now: impl Fn(usize) -> u128) -> Option<usize> {
    loop {
        let mut top = heap.peek_mut()?;
        match size_now(top.index) {
            0 => drop(PeekMut::pop(top)),
            size if size == top.size => return Some(top.index),
            size => top.size = size,
        }
    }
}

/// One listing's candidates of one set of tables, one size class and one kind of reads, the least
/// recently used first.
struct Queue {
    listing: usize,
    reads: Reads,
    /// Those that have not been picked.
    left: Range<usize>,
}

/// All candidates of one set of tables and one size class.
#[derive(Default)]
struct Group {
    size: u128,
    /// The part of `size` that was paged.
    paged_size: u128,
    class: usize,
    tables: Vec<usize>,
    queues: Vec<usize>,
}

#[derive(Default)]
struct Table {
    by_class: [u128; CLASSES],
    groups: [BinaryHeap<Load>; CLASSES],
}

impl Table {
    fn size(&self) -> u128 {
        self.by_class.iter().sum()
    }

    fn median_class(&self) -> Option<usize> {
        let (size, mut sum) = (self.size(), 0);
        (0..CLASSES).rev().find(|&class| {
            sum += self.by_class[class];
            2 * sum >= size
        })
    }
}

/// The candidates of one store. Tables and groups are indexed in the order of their names.
#[derive(Default)]
struct Candidates {
    queues: Vec<Queue>,
    groups: Vec<Group>,
    tables: Vec<Table>,
    loads: BinaryHeap<Load>,
}

impl Candidates {
    fn new(listings: &[&mut Listing], judges: &[Judge]) -> Self {
        let (mut this, mut groups) = (Self::default(), BTreeMap::<_, Group>::new());
        for (index, (listing, judge)) in listings.iter().zip(judges).enumerate() {
            let facts = |response: &Response| judge.facts(&listing.extras, response);
            let kind = |it: &Response| {
                let facts = facts(it);
                (
                    it.verdict.is_candidate(),
                    it.tables,
                    facts.class,
                    facts.reads,
                )
            };
            let mut start = 0;
            for queue in listing.held.chunk_by(|a, b| kind(a) == kind(b)) {
                let (is_candidate, set, class, reads) = kind(&queue[0]);
                let left = start..start + queue.len();
                start = left.end;
                if is_candidate && (judge.measure != Measure::LargeOnly || class >= LARGE) {
                    let names: Vec<_> = listing.sets.names(set).collect();
                    let size: u128 = queue.iter().map(|response| facts(response).size).sum();
                    let group = groups.entry((names, class)).or_default();
                    group.size += size;
                    group.paged_size += if reads.is_paged() { size } else { 0 };
                    group.queues.push(this.queues.len());
                    this.queues.push(Queue {
                        listing: index,
                        reads,
                        left,
                    });
                }
            }
        }

        let mut names: Vec<_> = groups.keys().flat_map(|(names, _)| names.clone()).collect();
        names.sort_unstable();
        names.dedup();
        let mut weights = vec![DEFAULT_WEIGHT; names.len()];
        for (name, weight) in listings.iter().take(1).flat_map(|it| &it.rules.weights) {
            if let Ok(index) = names.binary_search(&TableName::parsed(name.as_str())) {
                weights[index] = *weight;
            }
        }
        this.tables.resize_with(names.len(), Table::default);
        for (index, ((set, class), group)) in groups.into_iter().enumerate() {
            let size = group.size;
            let tables: Vec<_> = set.iter().flat_map(|it| names.binary_search(it)).collect();
            let weight = tables.iter().map(|&table| weights[table]).max();
            for &table in &tables {
                this.tables[table].by_class[class] += size;
                this.tables[table].groups[class].push(Load {
                    size,
                    weight: weight.unwrap_or(DEFAULT_WEIGHT),
                    index,
                });
            }
            this.groups.push(Group {
                class,
                tables,
                ..group
            });
        }
        this.loads = (this.tables.iter().zip(weights).enumerate())
            .map(|(index, (table, weight))| Load {
                size: table.size(),
                weight,
                index,
            })
            .collect();
        this
    }

    /// Picks one response. Returns the index of its queue, and its size.
    fn pick(&mut self, listings: &[&mut Listing], judges: &[Judge]) -> Option<(usize, u128)> {
        let table = greatest(&mut self.loads, |table| self.tables[table].size())?;
        let table = &mut self.tables[table];
        let class = table.median_class()?;
        let group = greatest(&mut table.groups[class], |group| self.groups[group].size)?;
        let oldest = |queues: &mut dyn Iterator<Item = (usize, usize)>| {
            let first = |(group, queue): (usize, usize)| {
                let Queue { listing, left, .. } = &self.queues[queue];
                let response = &listings[*listing].held[left.clone().next()?];
                let facts = judges[*listing].facts(&listings[*listing].extras, response);
                Some(((facts.used_ms, &response.id), (group, queue, facts.size)))
            };
            queues.filter_map(first).min().map(|(_, found)| found)
        };
        let queues_of = |group: usize| self.groups[group].queues.iter().map(move |&it| (group, it));
        let paged_hold_more = 2 * self.groups[group].paged_size > self.groups[group].size;
        let mut side =
            queues_of(group).filter(|&(_, it)| self.queues[it].reads.is_paged() == paged_hold_more);
        let (mut group, mut queue, mut size) = oldest(&mut side)?;
        if self.queues[queue].reads == Reads::BeingRead {
            // The groups of one set lie side by side. Reads of the smallest class are the first to
            // go unseen, so none of it is given up for a read.
            let near = group.saturating_sub(CLASSES)..self.groups.len().min(group + CLASSES);
            let tables = &self.groups[group].tables;
            let larger =
                near.filter(|&it| self.groups[it].tables == *tables && self.groups[it].class > 0);
            let mut unread = larger
                .flat_map(queues_of)
                .filter(|&(_, it)| self.queues[it].reads != Reads::BeingRead);
            (group, queue, size) = oldest(&mut unread).unwrap_or((group, queue, size));
        }

        self.queues[queue].left.start += 1;
        let group = &mut self.groups[group];
        group.size -= size;
        if self.queues[queue].reads.is_paged() {
            group.paged_size -= size;
        }
        for &table in &group.tables {
            self.tables[table].by_class[group.class] -= size;
        }
        Some((queue, size))
    }
}

/// Gives the verdict [`Verdict::Pressure`] to the responses that have to be deleted to meet `need`.
pub(super) fn select(listings: &mut [&mut Listing], measure: Measure, need: Need) {
    if need.to_low == 0 {
        return;
    }
    let judges: Vec<_> = listings.iter().map(|it| Judge::new(it, measure)).collect();
    for (listing, judge) in listings.iter_mut().zip(&judges) {
        let Listing { held, extras, .. } = &mut **listing;
        let kind = |response: &Response| (response.verdict.is_candidate(), response.tables);
        let order = |response: &Response| {
            let facts = judge.facts(extras, response);
            (facts.class, facts.reads, facts.used_ms)
        };
        held.sort_unstable_by(|a, b| {
            let by_age = || order(a).cmp(&order(b)).then_with(|| a.id.cmp(&b.id));
            kind(a).cmp(&kind(b)).then_with(by_age)
        });
    }

    let mut candidates = Candidates::new(listings, &judges);
    let (mut picks, mut freed) = (Vec::new(), 0);
    while freed < need.to_low
        && let Some((queue, size)) = candidates.pick(listings, &judges)
    {
        picks.push(queue as u32);
        freed += size;
    }

    for (young, needed) in [(true, need.to_high), (false, need.to_low)] {
        let mut ends: Vec<_> = candidates
            .queues
            .iter()
            .map(|queue| queue.left.start)
            .collect();
        for queue in picks.iter().rev().map(|&queue| queue as usize) {
            ends[queue] -= 1;
            let listing = candidates.queues[queue].listing;
            let Listing { held, extras, .. } = &mut *listings[listing];
            let response = &mut held[ends[queue]];
            let facts = judges[listing].facts(extras, response);
            if facts.young == young {
                // Of a batch, as many responses are spared as there is room for.
                let slack = freed.saturating_sub(needed);
                let spared = (slack * facts.responses / facts.size).min(facts.responses);
                freed -= facts.size * spared / facts.responses;
                if spared < facts.responses {
                    response.verdict = Verdict::Pressure;
                }
            }
        }
    }
}

/// Takes back all that [`select`] has selected.
pub(super) fn unselect(listings: &mut [&mut Listing]) {
    for listing in listings {
        let judge = Judge::new(listing, Measure::Disk);
        for response in &mut listing.held {
            if response.verdict == Verdict::Pressure {
                response.verdict = match judge.facts(&listing.extras, response).young {
                    true => Verdict::Young,
                    false => Verdict::Eligible,
                };
            }
        }
    }
}

#[cfg(test)]
pub(super) mod tests;
