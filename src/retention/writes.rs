//! How much was written to a store, and when.

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use crate::protocol::SURGE_WINDOW;

/// A response may become whole this long after it was submitted.
pub const LONGEST_WRITE_MS: i64 = 60_000;
/// Writes that are nearer in time than this count as simultaneous.
const SLOT_MS: i64 = 25;

/// The time within which writes make up a surge. `list_time` is how long a listing takes, if it
/// comes from Pinot.
pub fn reaction_time(list_time: Option<Duration>) -> Duration {
    SURGE_WINDOW + 3 * list_time.unwrap_or_default()
}

/// Sizes on disk, by the time at which each response was submitted.
#[derive(Debug, Clone, Default)]
pub struct Writes(BTreeMap<i64, u64>);

fn slot(at_ms: i64) -> i64 {
    at_ms.div_euclid(SLOT_MS)
}

impl Writes {
    pub fn add(&mut self, at_ms: i64, bytes: u64) {
        let sum = self.0.entry(slot(at_ms)).or_default();
        *sum = sum.saturating_add(bytes);
    }

    /// Adds other writes.
    pub fn extend(&mut self, other: &Self) {
        for (&slot, &bytes) in &other.0 {
            self.add(slot * SLOT_MS, bytes);
        }
    }

    /// Takes in another view of the same store, so that a write that both have counts once.
    pub fn merge(&mut self, other: &Self) {
        for (&slot, &bytes) in &other.0 {
            let known = self.0.entry(slot).or_default();
            *known = bytes.max(*known);
        }
    }

    /// Forgets the writes outside of these times.
    pub fn keep(&mut self, times_ms: RangeInclusive<i64>) {
        while let Some(first) = self.0.first_entry()
            && *first.key() < slot(*times_ms.start())
        {
            first.remove();
        }
        self.0.split_off(&(slot(*times_ms.end()) + 1));
    }

    /// The most that was written within any stretch of this length.
    pub fn most_within(&self, window: Duration) -> u64 {
        let slots = (window.as_millis() as i64 / SLOT_MS).max(1);
        let mut oldest = self.0.iter().peekable();
        let (mut sum, mut most) = (0, 0);
        for (&slot, &bytes) in &self.0 {
            sum += u128::from(bytes);
            while let Some((_, &left)) = oldest.next_if(|&(&old, _)| old <= slot - slots) {
                sum -= u128::from(left);
            }
            most = sum.max(most);
        }
        most.try_into().unwrap_or(u64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn writes(all: &[(i64, u64)]) -> Writes {
        let mut writes = Writes::default();
        for &(at_ms, bytes) in all {
            writes.add(at_ms, bytes);
        }
        writes
    }

    #[test]
    fn the_busiest_stretch_counts_wherever_it_begins() {
        let writes = writes(&[(0, 1), (900, 30), (1100, 30), (1900, 5), (9000, 40)]);
        assert_eq!(writes.most_within(SECOND), 60);
        assert_eq!(writes.most_within(2 * SECOND), 66);
    }

    #[test]
    fn a_write_counts_once_in_two_views_and_still_counts_when_the_second_lacks_it() {
        let mut known = writes(&[(0, 30), (100, 30)]);
        known.merge(&writes(&[(100, 30), (200, 30)]));
        assert_eq!(known.most_within(SECOND), 90);
    }

    #[test]
    fn writes_before_the_watch_began_or_dated_in_the_future_are_left_out() {
        let mut known = writes(&[(0, 500), (5000, 7), (99_000, 500)]);
        known.keep(1000..=5000);
        assert_eq!(known.most_within(SECOND), 7);
    }
}
