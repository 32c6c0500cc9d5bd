//! Spreads the starts of policies that would be due together.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;

const STARTS_PER_SECOND: u32 = 20;
const MAX_DELAY: Duration = Duration::from_secs(60);

/// The starts booked for each second. A delay goes into `nextRunTime`, which so stays true.
#[derive(Debug, Default)]
pub struct StartSlots(Mutex<BTreeMap<i64, u32>>);

impl StartSlots {
    /// The first second from `wanted` on that has room, less than `leeway` later.
    pub fn book(&self, wanted: Timestamp, leeway: Duration, now: Timestamp) -> Timestamp {
        let mut starts = self.0.lock();
        *starts = starts.split_off(&now.as_second());
        let first = wanted.as_second();
        let crowding = |second: &i64| starts.get(second).unwrap_or(&0) / STARTS_PER_SECOND;
        let second = (first..first + leeway.min(MAX_DELAY).as_secs() as i64)
            .min_by_key(crowding)
            .unwrap_or(first);
        *starts.entry(second).or_default() += 1;
        Timestamp::from_second(second).unwrap_or(wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_crowd_is_delayed_and_never_past_its_leeway() {
        let (slots, now) = (StartSlots::default(), Timestamp::UNIX_EPOCH);
        let booked: Vec<_> = (0..100)
            .map(|_| slots.book(now, Duration::from_secs(3), now).as_second())
            .collect();
        assert_eq!(
            [booked[0], booked[19], booked[20], booked[59], booked[60]],
            [0, 0, 1, 2, 0]
        );
        assert_eq!(booked.iter().max(), Some(&2));
    }
}
