//! How much disk a store needs, judged by when its responses were written.

use std::collections::BTreeMap;

use crate::{
    api::{GuardSpec, add_counts},
    retention::{capacity_for, round_up, storable},
};

/// The peak rate is that of the busiest stretch of this many seconds.
pub const PEAK_SECONDS: u64 = 10;
/// One moment may have missed any burst, so nothing less is suggested from it.
const LEAST_WITHOUT_HISTORY: u64 = 10 << 30;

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

/// A capacity whose default marks hold `stored` below the low one, and have the headroom for the
/// surge above the high one. `has_history` is whether a guard has watched the store.
pub fn suggest_capacity(stored: u64, surge: u64, has_history: bool) -> u64 {
    let marks = GuardSpec::default().marks();
    let to_hold = u128::from(stored) * 100 / u128::from(marks.low_percent);
    let needed = storable(to_hold.max(capacity_for(surge, marks.high_percent)));
    round_up(needed.max(if has_history {
        1
    } else {
        LEAST_WITHOUT_HISTORY
    }))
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
    fn a_suggested_capacity_holds_the_store_and_twice_the_surge_and_one_moment_proves_little() {
        let suggest = |stored, surge, has_history| {
            suggest_capacity(stored * MI, surge * MI, has_history) / MI
        };
        assert_eq!(
            [suggest(6000, 1, true), suggest(10, 60, true)],
            [10_240, 600]
        );
        assert_eq!(
            [suggest(10, 60, false), suggest(10, 2048, false)],
            [10_240, 20_480]
        );
    }
}
