//! What is held of a listed response, and sums of them.

use std::{
    iter::Sum,
    ops::{Add, AddAssign, Sub},
    time::Duration,
};

use super::{Entry, ResponseId, TableSet};
use crate::api::Amount;

const BLOCK: u128 = 4 << 10;
/// A response is a directory and two files.
pub(super) const INODES_PER_RESPONSE: u128 = 3;

/// The largest disk size in each class but the last.
pub(super) const CLASS_ENDS: [u128; 4] = [64 << 10, 1 << 20, 16 << 20, 256 << 20];

pub fn size_class(disk: u128) -> usize {
    CLASS_ENDS.iter().filter(|&&end| disk > end).count()
}

/// A million of these must fit in a small pod.
#[derive(Debug, Clone, PartialEq)]
pub struct Response {
    pub id: ResponseId,
    pub submitted_ms: i64,
    pub bytes: u64,
    /// Its size on disk in KiB, if a sidecar has measured that. Otherwise 0.
    pub disk_kib: u32,
    pub tables: TableSet,
    pub verdict: Verdict,
    /// Whether a broker wrote it that is not among the policy's brokers.
    pub foreign: bool,
}

/// Where a response stands under the rules.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Expired,
    TooOld,
    OverBudget,
    Pressure,
    /// Kept, unless a budget or pressure needs it.
    Eligible,
    /// Kept by `minAge` or because it is being read, unless only its going can save the broker.
    Young,
    /// Kept, because it may be another broker's.
    Unowned,
    /// Kept, because its tables cannot be read.
    Unreadable,
    /// Kept, because the guard's deletes of it keep failing.
    Stuck,
    /// Kept and left out of budgets, because its entry makes no sense.
    Skipped,
}

impl Verdict {
    pub const COUNT: usize = Self::Skipped as usize + 1;
    /// The verdicts that select a response, one for each rule.
    pub const RULES: [Self; 4] = [
        Self::Expired,
        Self::TooOld,
        Self::OverBudget,
        Self::Pressure,
    ];
    /// The verdicts of what stays, and counts against a budget or a mark.
    pub const KEPT: [Self; 5] = [
        Self::Eligible,
        Self::Young,
        Self::Unowned,
        Self::Unreadable,
        Self::Stuck,
    ];

    /// The rule that selects it, as status names it.
    pub fn rule(self) -> Option<&'static str> {
        ["expired", "tooOld", "overBudget", "pressure"]
            .get(self as usize)
            .copied()
    }

    pub fn is_selected(self) -> bool {
        Self::RULES.contains(&self)
    }

    pub fn is_kept(self) -> bool {
        Self::KEPT.contains(&self)
    }

    /// Whether rule 4 may pick it.
    pub fn is_candidate(self) -> bool {
        matches!(self, Self::Eligible | Self::Young)
    }
}

impl Response {
    /// The order of deletion: what a rule has selected, then what one may take, oldest first.
    pub fn urgency(&self) -> (u8, i64, &ResponseId) {
        let rank = match self.verdict {
            Verdict::Expired | Verdict::TooOld => 0,
            Verdict::OverBudget | Verdict::Pressure | Verdict::Eligible => 1,
            Verdict::Young => 2,
            _ => 3,
        };
        (rank, self.submitted_ms, &self.id)
    }

    pub fn usage(&self) -> Usage {
        Usage::measured(self.bytes, self.disk_kib)
    }

    pub fn age(&self, now_ms: i64) -> Duration {
        let age = now_ms.saturating_sub(self.submitted_ms);
        Duration::from_millis(age.try_into().unwrap_or(0))
    }

    pub fn key(&self) -> u64 {
        self.id.key(self.submitted_ms)
    }

    /// How much of the memory limit it takes, in responses.
    pub fn weight(&self) -> usize {
        match self.id.heap_size() {
            0 => 1,
            bytes => 2 + bytes / size_of::<Self>(),
        }
    }
}

/// Wider than a size, so that absurd sizes add up and come off again exactly.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Usage {
    pub responses: u64,
    /// As Pinot counts them: the result alone.
    pub bytes: u128,
    /// As a disk counts them.
    pub disk: u128,
}

impl Usage {
    /// One response: on disk, its result in whole blocks, its metadata and its directory.
    pub fn of(bytes: u64) -> Self {
        let bytes = u128::from(bytes);
        Self {
            responses: 1,
            bytes,
            disk: bytes.next_multiple_of(BLOCK) + 2 * BLOCK,
        }
    }

    pub fn of_entry(entry: &Entry) -> Self {
        Self::measured(entry.bytes.unwrap_or(0), disk_kib(entry))
    }

    fn measured(bytes: u64, disk_kib: u32) -> Self {
        match disk_kib {
            0 => Self::of(bytes),
            _ => Self {
                responses: 1,
                bytes: bytes.into(),
                disk: u128::from(disk_kib) << 10,
            },
        }
    }

    /// The responses and their size on disk.
    pub fn amount(self) -> Amount {
        Amount {
            responses: self.responses,
            bytes: self.disk_bytes(),
        }
    }

    pub fn written_bytes(self) -> u64 {
        storable(self.bytes)
    }

    pub fn disk_bytes(self) -> u64 {
        storable(self.disk)
    }
}

pub(super) fn disk_kib(entry: &Entry) -> u32 {
    let kib = entry.disk.unwrap_or(0).div_ceil(1024);
    kib.try_into().unwrap_or(u32::MAX)
}

/// A sum as status and metrics can hold it.
pub fn storable(sum: u128) -> u64 {
    sum.min(i64::MAX as u128) as u64
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            responses: self.responses + other.responses,
            bytes: self.bytes + other.bytes,
            disk: self.disk + other.disk,
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// A broker may give one response two sizes. No responses still have no size.
impl Sub for Usage {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        match self.responses.saturating_sub(other.responses) {
            0 => Self::default(),
            responses => Self {
                responses,
                bytes: self.bytes.saturating_sub(other.bytes),
                disk: self.disk.saturating_sub(other.disk),
            },
        }
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
        items.fold(Self::default(), Add::add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_held_response_is_forty_bytes() {
        assert_eq!(size_of::<Response>(), 40);
    }

    #[test]
    fn disk_size_is_whole_blocks_and_two_more() {
        assert_eq!(
            [0, 1, 4096, 4097].map(|bytes| Usage::of(bytes).disk_bytes() >> 10),
            [8, 12, 12, 16]
        );
    }

    #[test]
    fn absurd_sizes_come_off_again_exactly_and_are_shown_as_the_most_that_can_be_stored() {
        let absurd = Usage::of(u64::MAX) + Usage::of(u64::MAX);
        assert_eq!(absurd.amount().bytes, i64::MAX as u64);
        assert_eq!(absurd + Usage::of(7) - absurd, Usage::of(7));
    }
}
