//! When each byte reached the store. It does no I/O.
//!
//! A write is known only by measurements of its directory, so its growth between two of them is
//! spread evenly over that time.

use std::collections::HashMap;

use crate::protocol::SURGE_WINDOW;

const SLOT_MS: i64 = 25;
/// Five minutes, which is longer than any gap between two looks.
const SLOTS: i64 = 300_000 / SLOT_MS;

/// How much of a write had been counted by some time.
#[derive(Debug, Clone, Copy)]
struct Progress {
    at_ms: i64,
    bytes: u64,
}

#[derive(Default)]
pub struct Surge {
    /// A ring: the number of the slot of time that each place holds, and the bytes of that slot.
    ring: Vec<(i64, f64)>,
    writing: HashMap<u64, Progress>,
}

fn slot(at_ms: i64) -> i64 {
    at_ms.div_euclid(SLOT_MS)
}

fn place(slot: i64) -> usize {
    slot.rem_euclid(SLOTS) as usize
}

impl Surge {
    /// A response's directory had this size, which does not count. It has no effect on a write
    /// that is being counted.
    pub fn begin(&mut self, id: u64, at_ms: i64, bytes: u64) {
        self.writing.entry(id).or_insert(Progress { at_ms, bytes });
    }

    /// A response's directory has this size now.
    pub fn measure(&mut self, id: u64, at_ms: i64, bytes: u64) {
        let before = self.writing.get(&id).copied();
        let before = before.unwrap_or(Progress { at_ms, bytes: 0 });
        let after = Progress {
            at_ms: at_ms.max(before.at_ms),
            bytes: bytes.max(before.bytes),
        };
        self.spread(before.at_ms, after.at_ms, after.bytes - before.bytes);
        self.writing.insert(id, after);
    }

    /// A result of this length was given up. What has not been counted of it counts at this time.
    pub fn count_rest(&mut self, id: u64, at_ms: i64, bytes: u64) {
        if let Some(progress) = self.writing.get_mut(&id) {
            progress.at_ms = at_ms;
        }
        self.measure(id, at_ms, bytes);
    }

    pub fn end(&mut self, id: u64) {
        self.writing.remove(&id);
    }

    fn spread(&mut self, from_ms: i64, to_ms: i64, bytes: u64) {
        if bytes == 0 {
            return;
        }
        self.ring.resize(SLOTS as usize, (i64::MIN, 0.0));
        let (first, last) = (slot(from_ms), slot(to_ms));
        let share = bytes as f64 / (last - first + 1) as f64;
        for slot in first.max(last - SLOTS + 1)..=last {
            match &mut self.ring[place(slot)] {
                (held, sum) if *held == slot => *sum += share,
                older if older.0 < slot => *older = (slot, share),
                _newer => {}
            }
        }
    }

    /// The most that was written within [`SURGE_WINDOW`] between these times.
    pub fn largest(&self, since_ms: i64, now_ms: i64) -> u64 {
        let first = slot(since_ms).max(slot(now_ms) - SLOTS + 1);
        let bytes_of = |slot: i64| match self.ring.get(place(slot)) {
            Some(&(held, bytes)) if held == slot && slot >= first => bytes,
            _ => 0.0,
        };
        let window = SURGE_WINDOW.as_millis() as i64 / SLOT_MS;
        let (mut sum, mut most) = (0.0, 0.0_f64);
        for slot in first..=slot(now_ms) {
            sum += bytes_of(slot) - bytes_of(slot - window);
            most = most.max(sum);
        }
        most.round() as u64
    }

    /// All that has been counted. Unlike the surge, it does not depend on how fast a test runs.
    #[cfg(test)]
    pub fn total(&self) -> u64 {
        let sum: f64 = self.ring.iter().map(|(_, bytes)| bytes).sum();
        sum.round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slow_writes_that_begin_together_count_by_their_rate_however_seldom_they_are_measured() {
        let mut surge = Surge::default();
        for id in 0..8 {
            surge.begin(id, 0, 0);
            surge.measure(id, 39_999, 40_000);
        }
        assert_eq!(surge.largest(0, 40_000), 8 * 1000);
    }

    #[test]
    fn only_growth_counts_and_only_from_the_last_measurement() {
        let mut surge = Surge::default();
        surge.begin(1, 0, 5000);
        for (at_ms, bytes) in [(9000, 5000), (9100, 5300), (9200, 0), (9300, 5400)] {
            surge.measure(1, at_ms, bytes);
        }
        assert_eq!(surge.largest(0, 10_000), 400);
    }

    #[test]
    fn the_rest_of_a_failed_write_counts_at_once() {
        let mut surge = Surge::default();
        surge.measure(1, 0, 100);
        surge.count_rest(1, 9000, 700);
        assert_eq!(surge.largest(0, 10_000), 600);
    }

    #[test]
    fn the_busiest_second_counts_wherever_it_begins_within_the_times_asked_for() {
        let mut surge = Surge::default();
        for (id, at_ms, bytes) in [(1, 0, 1), (2, 900, 30), (3, 1100, 30), (4, 9000, 40)] {
            surge.measure(id, at_ms, bytes);
        }
        let largest = [i64::MIN, 1000, i64::MAX].map(|since_ms| surge.largest(since_ms, 9000));
        assert_eq!(largest, [60, 40, 0]);
        assert_eq!(surge.largest(0, 400_000), 0);
    }

    #[test]
    fn a_write_of_long_ago_does_not_take_the_place_of_a_recent_one() {
        let mut surge = Surge::default();
        surge.measure(1, 600_000, 7);
        surge.begin(2, i64::MIN, 0);
        surge.measure(2, 300_000, u64::MAX);
        assert_eq!(surge.largest(0, 600_000), 7);
    }
}
