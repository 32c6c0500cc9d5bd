//! How much disk a store needs, judged by when its responses were written.

use std::collections::BTreeMap;

use crate::{
    api::{GuardSpec, Marks, add_counts},
    retention::{Fullness, capacity_for, round_up, storable},
};

/// The peak rate is that of the busiest stretch of this many seconds.
pub const PEAK_SECONDS: u64 = 10;
/// One moment may have missed any burst, so nothing less is suggested for a store with no capacity.
const LEAST_SUGGESTED: u64 = 10 << 30;

/// The disk size of what is stored, by its age in seconds.
#[derive(Debug, Clone, Default)]
pub struct Timeline(BTreeMap<u64, u64>);

impl Timeline {
    pub fn add(&mut self, age: u64, disk: u64) {
        let sum = self.0.entry(age).or_default();
        *sum = add_counts(*sum, disk);
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(&age, &disk)| self.add(age, disk));
    }

    /// In bytes a second.
    pub fn peak_rate(&self) -> u64 {
        let stretch = |&age: &u64| {
            let seconds = self.0.range(age..age.saturating_add(PEAK_SECONDS));
            seconds.map(|(_, &disk)| disk).fold(0, add_counts)
        };
        self.0.keys().map(stretch).max().unwrap_or(0) / PEAK_SECONDS
    }

    /// The fewest seconds in which this much was written or, if less is stored, would be at the
    /// peak rate.
    pub fn time_to_write(&self, size: u64) -> Option<u64> {
        let (mut oldest, mut sum, mut least) = (self.0.iter().peekable(), 0, None);
        for (&age, &disk) in &self.0 {
            sum += u128::from(disk);
            while let Some((from, &first)) = oldest.next_if(|_| sum >= size.max(1).into()) {
                least = Some(least.unwrap_or(u64::MAX).min(age - from + 1));
                sum -= u128::from(first);
            }
        }
        least.or_else(|| size.checked_div(self.peak_rate()))
    }
}

/// What to say of a store's capacity, the least urgent first. Each has the capacity to suggest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Advice {
    Enough(u64),
    NoCapacity(u64),
    HeadroomTooSmall(u64),
}

impl Advice {
    /// `guarded` is `None` for a store with no guard, or with no known capacity.
    pub fn new(stored: u64, surge: u64, guarded: Option<(Fullness, Marks)>) -> Self {
        let Some((fullness, marks)) = guarded else {
            let marks = GuardSpec::default().marks();
            let to_hold = u128::from(stored) * 100 / u128::from(marks.low_percent);
            let needed = storable(to_hold.max(capacity_for(surge, marks.high_percent)));
            return Self::NoCapacity(round_up(needed.max(LEAST_SUGGESTED)));
        };
        // The marks may have been set for a smaller surge, and lowering them may be all it takes.
        let capacity = fullness.disk.capacity;
        match (Fullness { surge, ..fullness }).capacity_needed(marks) {
            Some(needed) if needed > capacity => Self::HeadroomTooSmall(round_up(storable(needed))),
            _ => Self::Enough(storable(capacity)),
        }
    }

    pub fn capacity(self) -> u64 {
        let (Self::Enough(size) | Self::NoCapacity(size) | Self::HeadroomTooSmall(size)) = self;
        size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MI: u64 = 1 << 20;

    #[test]
    fn a_burst_sets_the_peak_however_long_ago_it_was_and_whatever_surrounds_it() {
        for ago in [0, 1200] {
            let mut timeline = Timeline::default();
            (0..600).for_each(|age| timeline.add(age, 12 << 10));
            (0..20).for_each(|age| timeline.add(ago + age, 30 * MI));

            assert_eq!(timeline.peak_rate() / MI, 30);
            assert_eq!(timeline.time_to_write(1240 * MI), Some(41));
            assert_eq!(timeline.time_to_write(300 * MI), Some(10));
        }
    }

    #[test]
    fn a_store_with_no_capacity_is_told_10gi_or_what_it_or_its_surge_needs() {
        for (stored, surge, suggested) in [(10, 60, 10), (9000, 1, 15), (10, 2048, 20)] {
            let advice = Advice::new(stored * MI, surge * MI, None);
            assert_eq!(advice, Advice::NoCapacity(suggested << 30));
        }
    }

    #[test]
    fn a_store_with_a_capacity_is_told_another_only_if_its_marks_cannot_hold_the_surge() {
        let mut fullness = Fullness::default();
        fullness.disk.capacity = (500 * MI).into();
        fullness.disk.high = (400 * MI).into();
        for (stored, surge, are_fixed, advice) in [
            (0, 1, false, Advice::Enough(500 * MI)),
            (390, 1, false, Advice::Enough(500 * MI)),
            (390, 120, false, Advice::Enough(500 * MI)),
            (10, 200, false, Advice::HeadroomTooSmall(800 * MI)),
            (10, 50, true, Advice::Enough(500 * MI)),
            (10, 60, true, Advice::HeadroomTooSmall(600 * MI)),
        ] {
            let marks = Marks {
                are_fixed,
                ..GuardSpec::default().marks()
            };
            let guarded = Some((fullness, marks));
            assert_eq!(Advice::new(stored * MI, surge * MI, guarded), advice);
        }
    }
}
