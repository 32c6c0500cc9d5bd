//! How much disk a store needs, judged by when its responses were written.

use std::collections::BTreeMap;

use crate::api::add_counts;

/// The peak rate is that of the busiest stretch of this many seconds.
pub const PEAK_SECONDS: u64 = 10;
/// The room above the high mark should take this many seconds to fill at the peak rate.
pub const HEADROOM_SECONDS: u64 = 5;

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

/// A capacity that holds `stored` below the low mark, and has headroom for the peak rate.
pub fn suggest_capacity(stored: u64, peak_rate: u64, (low, high): (u64, u64)) -> u64 {
    let to_hold = stored.saturating_mul(100) / low;
    let for_headroom = peak_rate.saturating_mul(HEADROOM_SECONDS * 100) / (100 - high);
    let needed = to_hold.max(for_headroom).max(1);
    let step = if needed > 900 << 20 {
        1 << 30
    } else {
        100 << 20
    };
    needed.checked_next_multiple_of(step).unwrap_or(needed)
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
    fn a_suggested_capacity_holds_the_store_and_five_seconds_of_its_peak() {
        let suggest = |stored, peak| suggest_capacity(stored * MI, peak * MI, (60, 80)) / MI;
        assert_eq!(
            [suggest(0, 0), suggest(6000, 1), suggest(10, 30)],
            [100, 10_240, 800]
        );
    }
}
