//! The surge: the most that has been written to one of a policy's stores within the guard's
//! reaction time.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;

use crate::{
    engine::Part,
    protocol::SURGE_WINDOW,
    retention::{LONGEST_WRITE_MS, Writes},
};

const HOUR_MS: i64 = 3_600_000;
/// A nightly export must meet marks that know it, even on the day that summer time ends.
const REMEMBERED_MS: i64 = 25 * HOUR_MS;
/// The clock that a listing is judged by can be this far behind the one that dates responses.
const CLOCK_SLACK_MS: i64 = 3000;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Surge {
    pub bytes: u64,
    /// When it was seen, by the operator's clock.
    pub at_ms: i64,
}

#[derive(Debug, Clone, Copy)]
struct Peak {
    surge: Surge,
    window: Duration,
}

impl Peak {
    /// At least this much of it was written within that time.
    fn within(&self, window: Duration) -> Surge {
        // Lists vary a little, and that must not move the marks.
        let share = match window + window / 4 >= self.window {
            true => return self.surge,
            false => window.div_duration_f64(self.window),
        };
        Surge {
            bytes: (self.surge.bytes as f64 * share) as u64,
            ..self.surge
        }
    }
}

/// The peaks of the last 25 hours, of all of a policy's stores.
#[derive(Debug, Default)]
pub struct Surges {
    /// By whether their window is longer than a sidecar's. A slow list has a long one, and what
    /// was written meanwhile says little of a store whose sidecar is back. Each peak is smaller
    /// than those before it.
    peaks: BTreeMap<bool, Vec<Peak>>,
}

impl Surges {
    pub fn starting_from(surge: Option<Surge>) -> Self {
        let mut surges = Self::default();
        surge.inspect(|&surge| surges.note(surge, SURGE_WINDOW));
        surges
    }

    fn note(&mut self, surge: Surge, window: Duration) {
        let peaks = self.peaks.entry(window > SURGE_WINDOW).or_default();
        let outlasts = |old: &Peak| old.within(window).bytes >= surge.bytes;
        peaks.retain(|old| surge.at_ms < old.surge.at_ms + REMEMBERED_MS && outlasts(old));
        // One that follows a larger one so soon would outlast it by less than an hour.
        let is_news = peaks
            .last()
            .is_none_or(|last| surge.at_ms >= last.surge.at_ms + HOUR_MS);
        if is_news && surge.bytes > 0 {
            peaks.push(Peak { surge, window });
        }
    }

    /// For a store that has this reaction time.
    pub fn within(&self, now_ms: i64, reaction_time: Duration) -> Surge {
        let peaks = self.peaks.values().flatten();
        largest(now_ms, peaks.map(|peak| peak.within(reaction_time)))
    }

    /// What a later guard starts from. That is nothing which was measured over a slow list.
    pub fn lasting(&self, now_ms: i64) -> Surge {
        let peaks = self.peaks.get(&false).into_iter().flatten();
        largest(now_ms, peaks.map(|peak| peak.surge))
    }
}

/// Of equal ones, the earliest.
fn largest(now_ms: i64, surges: impl Iterator<Item = Surge>) -> Surge {
    let recent = surges.filter(|it| now_ms < it.at_ms + REMEMBERED_MS);
    recent
        .max_by_key(|it| (it.bytes, -it.at_ms))
        .unwrap_or_default()
}

/// How fast a policy's stores are written to.
#[derive(Debug)]
pub struct Rates {
    /// `maxWriteRate` in bytes a second, if the policy sets it.
    pub max: Option<u64>,
    pub surges: Mutex<Surges>,
}

/// The writes that have happened in one store while the guard has watched it.
#[derive(Debug, Default)]
pub struct WriteLog {
    /// From when writes are of interest, by the brokers' clock. `None` before the first look.
    pub since_ms: Option<i64>,
    /// Until when a sidecar has measured them.
    measured_ms: i64,
    /// What Pinot's lists have shown of them, so that those which have been deleted since still count.
    listed: Writes,
}

impl WriteLog {
    /// A sidecar measures the surge itself. In Pinot's list, a response counts whole when it began.
    pub fn learn(&mut self, parts: &[Part], reaction_time: Duration, surges: &mut Surges) {
        let Some(first) = parts.first() else {
            return;
        };
        let (now_ms, at_ms) = (first.listing.now_ms(), first.link.network.now_ms());
        let since_ms = *self.since_ms.get_or_insert(now_ms);
        let overviews = parts.iter().filter_map(|it| it.listing.origin().overview);
        let measured = overviews.map(|it| it.surge_bytes).max();

        let took_ms = first.listing.origin().took.as_millis() as i64;
        let times = since_ms.max(self.measured_ms)..=now_ms + took_ms + CLOCK_SLACK_MS;
        // A sidecar that has shown an empty store will soon tell of what has been written since.
        let lacks_sidecar = |part: &&Part| {
            !part.link.settings().sidecar || part.listing.origin().sidecar_trouble.is_some()
        };
        let mut writes = Writes::default();
        for part in parts.iter().filter(lacks_sidecar) {
            writes.extend(&part.listing.writes_since(*times.start()));
        }
        self.listed.merge(&writes);
        self.listed.keep(times);
        for window in [SURGE_WINDOW, reaction_time] {
            let bytes = self.listed.most_within(window).max(measured.unwrap_or(0));
            surges.note(Surge { bytes, at_ms }, window);
        }
        if parts.iter().all(|part| part.is_sidecars) {
            self.measured_ms = now_ms;
        }
        let horizon_ms = now_ms - LONGEST_WRITE_MS - reaction_time.as_millis() as i64;
        self.since_ms = Some(since_ms.max(horizon_ms).min(now_ms));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::retention::reaction_time;

    fn surge(bytes: u64, hour: i64) -> Surge {
        let at_ms = hour * HOUR_MS;
        Surge { bytes, at_ms }
    }

    #[test]
    fn what_was_written_during_slow_lists_counts_only_in_part_later_and_is_not_carried_over() {
        let mut surges = Surges::default();
        let slow = reaction_time(Some(Duration::from_secs(3)));
        surges.note(surge(150, 0), SURGE_WINDOW);
        surges.note(surge(1000, 0), slow);

        let within = [slow, slow / 2, SURGE_WINDOW].map(|window| surges.within(0, window).bytes);

        assert_eq!(within, [1000, 500, 150]);
        assert_eq!(surges.lasting(0), surge(150, 0));
    }

    #[test]
    fn the_surge_is_the_largest_of_the_last_25_hours_whichever_guard_saw_it() {
        let mut surges = Surges::starting_from(Some(surge(900, 0)));
        for (bytes, hour) in [(100, 2), (500, 5), (500, 5), (200, 9)] {
            surges.note(surge(bytes, hour), SURGE_WINDOW);
        }

        let at = |hour| surges.within(hour * HOUR_MS, SURGE_WINDOW);

        let expected = [surge(900, 0), surge(500, 5), surge(200, 9), surge(0, 0)];
        assert_eq!([24, 25, 30, 34].map(at), expected);
    }
}
