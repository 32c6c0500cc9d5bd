//! Rule 4: bring a store down to its marks, at the cost of the tables that fill it.
//!
//! Responses are grouped by their set of tables. The *share* is the largest size such that, if no
//! group kept more, the store would be at the low mark. A group within its share loses nothing.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    slice,
};

use super::{Response, TableSet, Verdict};

/// Disk sizes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Marks {
    pub low: u128,
    pub high: u128,
}

/// The disk size of a group's responses that memory had no room for. They are its youngest.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Unheld {
    pub eligible: u128,
    pub young: u128,
    pub protected: u128,
}

#[derive(Default)]
struct Group<'a, 'r> {
    size: u128,
    /// Those that may be taken, oldest first.
    held: slice::IterMut<'a, &'r mut Response>,
    unheld: Unheld,
}

impl Group<'_, '_> {
    /// Takes the oldest, unless `minAge` is to spare it. Returns its disk size.
    fn take(&mut self, spare_young: bool) -> Option<u128> {
        if spare_young && self.held.as_slice().first()?.verdict == Verdict::Young {
            return None;
        }
        let response = self.held.next()?;
        response.verdict = Verdict::Pressure;
        let disk = response.usage().disk;
        self.size -= disk;
        Some(disk)
    }
}

/// Selects among `kept`, which is what the other rules leave. Returns false if it would have to go
/// on into what is not held; it has then selected a part of what it would with more memory.
pub(super) fn relieve(
    mut kept: Vec<&mut Response>,
    unheld: impl IntoIterator<Item = (TableSet, Unheld)>,
    marks: Marks,
) -> bool {
    kept.sort_unstable_by(|a, b| (a.tables, a.urgency()).cmp(&(b.tables, b.urgency())));
    let mut groups = group(&mut kept, unheld);
    let mut store: u128 = groups.iter().map(|group| group.size).sum();
    let share = share(&groups, marks.low);

    let mut whole = true;
    for group in &mut groups {
        while group.size > share && store > marks.low {
            let Some(freed) = group.take(true) else {
                // Assume the most, so that no later group pays for what this one will.
                store -= group.unheld.eligible;
                whole &= group.unheld.eligible == 0;
                break;
            };
            store -= freed;
        }
    }

    let mut largest: BinaryHeap<_> = (groups.iter().enumerate())
        .map(|(index, group)| (group.size, Reverse(index)))
        .collect();
    while whole
        && store > marks.high
        && let Some((_, Reverse(index))) = largest.pop().filter(|(size, _)| *size > share)
    {
        let group = &mut groups[index];
        match group.take(false) {
            Some(freed) => {
                store -= freed;
                largest.push((group.size, Reverse(index)));
            }
            None => whole = group.unheld.young == 0,
        }
    }
    whole
}

/// Largest first. Ties go by the tables' hash, and so not by the order of the list.
fn group<'a, 'r>(
    sorted: &'a mut [&'r mut Response],
    unheld: impl IntoIterator<Item = (TableSet, Unheld)>,
) -> Vec<Group<'a, 'r>> {
    let mut groups = BTreeMap::<_, Group>::new();
    for responses in sorted.chunk_by_mut(|a, b| a.tables == b.tables) {
        let group = groups.entry(responses[0].tables).or_default();
        group.size = responses.iter().map(|response| response.usage().disk).sum();
        let unprotected = responses.partition_point(|response| {
            matches!(response.verdict, Verdict::Eligible | Verdict::Young)
        });
        group.held = responses[..unprotected].iter_mut();
    }
    for (tables, more) in unheld {
        let group = groups.entry(tables).or_default();
        group.size += more.eligible + more.young + more.protected;
        group.unheld.eligible += more.eligible;
        group.unheld.young += more.young;
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.size));
    groups
}

/// The smallest groups keep all they have, and the others divide the rest equally.
fn share(largest_first: &[Group], low: u128) -> u128 {
    let mut room = low;
    for (index, group) in largest_first.iter().enumerate().rev() {
        let equal = room / (index as u128 + 1);
        if group.size > equal {
            return equal;
        }
        room -= group.size;
    }
    u128::MAX
}

#[cfg(test)]
mod tests;
