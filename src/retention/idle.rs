//! How long the responses that rule 4 took had gone unused.

use std::time::Duration;

/// The upper ends of the buckets, in seconds. The last bucket has none. An alert needs the 300.
const ENDS: [u64; 9] = [5, 15, 30, 60, 120, 300, 600, 1800, 3600];

/// Two histograms: of the unpaged responses, and of the paged.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct IdleTimes([Histogram; 2]);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
struct Histogram {
    counts: [u64; ENDS.len() + 1],
    sum: Duration,
}

impl IdleTimes {
    pub fn add(&mut self, is_paged: bool, idle: Duration) {
        let histogram = &mut self.0[usize::from(is_paged)];
        let bucket = ENDS.partition_point(|&end| Duration::from_secs(end) < idle);
        histogram.counts[bucket] += 1;
        histogram.sum = histogram.sum.saturating_add(idle);
    }

    /// Adds what `now` has beyond `before`.
    pub fn add_since(&mut self, now: &Self, before: &Self) {
        for ((total, now), before) in self.0.iter_mut().zip(now.0).zip(before.0) {
            total.sum = total.sum.saturating_add(now.sum.saturating_sub(before.sum));
            for (bucket, count) in total.counts.iter_mut().enumerate() {
                *count += now.counts[bucket].saturating_sub(before.counts[bucket]);
            }
        }
    }

    pub fn sum(&self, is_paged: bool) -> Duration {
        self.0[usize::from(is_paged)].sum
    }

    /// Each bucket's upper end in seconds, if it has one, and how many fell into that bucket alone.
    pub fn buckets(&self, is_paged: bool) -> impl Iterator<Item = (Option<u64>, u64)> + use<> {
        let ends = ENDS.into_iter().map(Some).chain([None]);
        ends.zip(self.0[usize::from(is_paged)].counts)
    }
}
