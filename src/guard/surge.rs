//! The surge: the most that has been written to one of a policy's stores within the guard's
//! reaction time.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::{
    protocol::SURGE_WINDOW,
    retention::{LONGEST_WRITE_MS, Listing, Writes},
};

const REMEMBERED: Duration = Duration::from_secs(3600);
/// Peaks that are nearer in time than this are remembered as one.
const STEP: Duration = Duration::from_secs(60);
/// The clock that a listing is judged by can be this far behind the one that dates responses.
const CLOCK_SLACK_MS: i64 = 3000;

#[derive(Debug, Clone, Copy)]
struct Peak {
    at: Instant,
    window: Duration,
    bytes: u64,
}

impl Peak {
    /// At least this much of it was written within that time.
    fn within(&self, window: Duration) -> u64 {
        // Lists vary a little, and that must not move the marks.
        match window + window / 4 >= self.window {
            true => self.bytes,
            false => (self.bytes as f64 * window.div_duration_f64(self.window)) as u64,
        }
    }
}

/// The peaks of the last hour, of all of a policy's stores.
#[derive(Debug, Default)]
pub struct Surges {
    /// By whether their window is longer than a sidecar's. A slow list has a long one, and what
    /// was written meanwhile says little of a store whose sidecar is back.
    peaks: BTreeMap<bool, Vec<Peak>>,
}

impl Surges {
    fn note(&mut self, peak: Peak) {
        let peaks = self.peaks.entry(peak.window > SURGE_WINDOW).or_default();
        peaks.retain(|old| peak.at < old.at + REMEMBERED);
        match peaks.last_mut().filter(|last| peak.at < last.at + STEP) {
            Some(last) if peak.bytes > last.within(peak.window) => {
                *last = Peak {
                    at: last.at,
                    ..peak
                }
            }
            Some(_) => {}
            None => peaks.extend((peak.bytes > 0).then_some(peak)),
        }
    }

    /// For a store that has this reaction time.
    pub fn within(&self, now: Instant, reaction_time: Duration) -> u64 {
        let recent = self
            .peaks
            .values()
            .flatten()
            .filter(|peak| now < peak.at + REMEMBERED);
        recent
            .map(|peak| peak.within(reaction_time))
            .max()
            .unwrap_or(0)
    }
}

/// The writes that have happened in one store while the guard has watched it.
#[derive(Debug, Default)]
pub struct WriteLog {
    /// From when writes are of interest, by the brokers' clock. `None` before the first look.
    pub since_ms: Option<i64>,
    /// What listings have shown of them, so that those which have been deleted since still count.
    seen: Writes,
}

impl WriteLog {
    pub fn learn(
        &mut self,
        now: Instant,
        listings: &[&mut Listing],
        reaction_time: Duration,
        surges: &mut Surges,
    ) {
        let Some(first) = listings.first() else {
            return;
        };
        let now_ms = first.now_ms();
        let since_ms = *self.since_ms.get_or_insert(now_ms);
        let times = since_ms..=now_ms + first.origin().took.as_millis() as i64 + CLOCK_SLACK_MS;
        let sum = |with_batches| {
            let mut writes = Writes::default();
            for listing in listings {
                writes.extend(&listing.writes_since(since_ms, with_batches));
            }
            writes.keep(times.clone());
            writes
        };
        self.seen.merge(&sum(false));
        self.seen.keep(times.clone());
        // Batches are cut anew for each listing, so those of two listings cannot be merged.
        let sampled = sum(true);
        let overviews = listings.iter().filter_map(|it| it.origin().overview);
        let by_sidecars = overviews.map(|it| it.surge_bytes).max().unwrap_or(0);
        for window in [SURGE_WINDOW, reaction_time] {
            let listed = self
                .seen
                .most_within(window)
                .max(sampled.most_within(window));
            surges.note(Peak {
                at: now,
                window,
                bytes: listed.max(by_sidecars),
            });
        }
        let horizon_ms = now_ms - LONGEST_WRITE_MS - reaction_time.as_millis() as i64;
        self.since_ms = Some(since_ms.max(horizon_ms).min(now_ms));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::retention::reaction_time;

    #[test]
    fn what_was_written_during_slow_lists_counts_only_in_part_once_the_sidecar_is_back() {
        let (mut surges, at) = (Surges::default(), Instant::now());
        let slow = reaction_time(Some(Duration::from_secs(3)));
        for (window, bytes) in [(SURGE_WINDOW, 150), (slow, 1000)] {
            surges.note(Peak { at, window, bytes });
        }

        let within = [slow, slow / 2, SURGE_WINDOW].map(|window| surges.within(at, window));

        assert_eq!(within, [1000, 500, 150]);
        assert_eq!(surges.within(at + REMEMBERED, slow), 0);
    }
}
