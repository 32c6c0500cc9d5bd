//! How long one source takes to list a broker, and the rest that it has earned by that.
//!
//! A listing is timed from its first request to its last answer, whether it worked or not.

use std::time::Duration;

use tokio::time::Instant;

/// A listing that takes this long is slow. One in a minute is taken for an accident.
pub const SLOW: Duration = Duration::from_secs(1);
const ACCIDENTS_APART: Duration = Duration::from_secs(60);
/// For a source that has been quick. Without that knowledge, giving up would only waste the work.
const LEAST_TIMEOUT: Duration = Duration::from_secs(5);
const PATIENT_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub struct Times {
    /// The latest first.
    last_two: [Option<Duration>; 2],
    last_slow: Option<Instant>,
    /// After listings that were given up: how long the source may go on working at one.
    suspected: Option<Duration>,
    pub rest_until: Instant,
}

impl Times {
    pub fn new(now: Instant) -> Self {
        Self {
            last_two: [None; 2],
            last_slow: None,
            suspected: None,
            rest_until: now,
        }
    }

    /// Only listings that are slow every time count as slow.
    pub fn usual(&self) -> Option<Duration> {
        self.last_two.into_iter().flatten().min()
    }

    /// Whether [`usual`](Self::usual) rests on more than one listing, which may have met a pause.
    pub fn is_settled(&self) -> bool {
        self.last_two[1].is_some()
    }

    /// How long the next listing may take.
    pub fn timeout(&self) -> Duration {
        match (self.suspected, self.last_two[0]) {
            (None, Some(last)) => LEAST_TIMEOUT.max(4 * last),
            (suspected, _) => PATIENT_TIMEOUT.max(suspected.unwrap_or_default()),
        }
    }

    pub fn ended(&mut self, began: Instant, now: Instant) {
        self.suspected = None;
        self.note(began, now, now - began);
    }

    /// Pinot goes on building a list that nobody waits for.
    pub fn abandoned(&mut self, began: Instant, now: Instant) {
        let known = self.suspected.or(self.usual()).unwrap_or_default();
        let suspected = (2 * known.max(now - began)).min(LONGEST_REST);
        self.suspected = Some(suspected);
        self.note(began, now, suspected);
    }

    /// After a list that has exhausted the broker's heap.
    pub fn rest_long(&mut self, now: Instant) {
        self.rest_until = now + LONGEST_REST;
    }

    fn note(&mut self, began: Instant, now: Instant, work: Duration) {
        let took = now - began;
        let is_accident = took >= SLOW
            && self
                .last_slow
                .is_none_or(|at| began >= at + ACCIDENTS_APART);
        let earlier = self.last_two[0].filter(|_| is_accident);
        self.rest_until = now + earlier.map_or(work, |earlier| earlier.min(work));
        self.last_two = [Some(took), self.last_two[0]];
        if took >= SLOW {
            self.last_slow = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rest after each of these listings, which follow each other as soon as they may.
    fn rests<const N: usize>(
        took_ms: [u64; N],
        end: fn(&mut Times, Instant, Instant),
    ) -> [u128; N] {
        let mut times = Times::new(Instant::now());
        took_ms.map(|took_ms| {
            let began = times.rest_until;
            let now = began + Duration::from_millis(took_ms);
            end(&mut times, began, now);
            (times.rest_until - now).as_millis()
        })
    }

    #[test]
    fn a_listing_earns_as_long_a_rest_as_it_took_but_for_one_slow_one_in_a_minute() {
        let rests = rests([10, 5000, 10, 5000, 2000], Times::ended);
        assert_eq!(rests, [10, 10, 10, 5000, 2000]);
    }

    #[test]
    fn the_rest_doubles_while_listings_are_given_up() {
        assert_eq!(rests([5000; 3], Times::abandoned), [10_000, 20_000, 40_000]);
    }
}
