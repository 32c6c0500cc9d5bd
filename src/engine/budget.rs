//! What Pinot's list costs one broker, and the rest that it has earned by that, whoever asked.
//!
//! A list earns as long a rest as it took, whether it worked or not. So a broker lists for at most
//! half of the time. A sidecar's listings cost the broker nothing, and earn no rest.

use std::time::Duration;

use tokio::time::Instant;

use crate::pinot::Failure;

/// Pinot lists 7,000 responses in this time. One slower list in a minute is taken for a pause of
/// the JVM, which says nothing of the next list.
pub const SLOW: Duration = Duration::from_secs(1);
const ACCIDENTS_APART: Duration = Duration::from_secs(60);
/// For a list that has been quick. Without that knowledge, giving up would only waste the work.
const LEAST_TIMEOUT: Duration = Duration::from_secs(5);
/// Pinot lists 300,000 responses in this time.
const PATIENT_TIMEOUT: Duration = Duration::from_secs(60);
const LONGEST_REST: Duration = Duration::from_secs(600);
/// A list that only checks a sidecar may take a two-hundredth of the time, twice a minute.
const COMPARISON_SHARE: u32 = 200;
pub const COMPARE_EVERY: Duration = Duration::from_secs(25);

/// How long something took the last two times, the latest first.
#[derive(Debug, Clone, Copy, Default)]
pub struct Timing([Option<Duration>; 2]);

impl Timing {
    pub fn note(&mut self, took: Duration) {
        self.0 = [Some(took), self.0[0]];
    }

    /// Only what is slow every time counts as slow.
    pub fn usual(self) -> Option<Duration> {
        self.0.into_iter().flatten().min()
    }

    /// Whether [`usual`](Self::usual) rests on more than one time, which may have met a pause.
    pub fn is_settled(self) -> bool {
        self.0[1].is_some()
    }
}

#[derive(Debug)]
pub struct ListBudget {
    /// No time before this counts.
    since: Instant,
    pub timing: Timing,
    last_slow: Option<Instant>,
    /// After lists that were given up: how long Pinot may go on working at one.
    suspected: Option<Duration>,
    rest_until: Instant,
    next_comparison: Instant,
    /// The failure of a list that exhausted the heap, and until when no other may be asked for.
    out_of_heap: Option<(Failure, Instant)>,
}

impl ListBudget {
    /// For a process that has not been listed yet.
    pub fn new(now: Instant) -> Self {
        Self {
            since: now,
            timing: Timing::default(),
            last_slow: None,
            suspected: None,
            rest_until: now,
            next_comparison: now + COMPARE_EVERY,
            out_of_heap: None,
        }
    }

    /// For a process that was frozen. The time that its lists took meanwhile says nothing of them.
    pub fn thaw(&mut self, now: Instant) {
        *self = Self {
            out_of_heap: self.out_of_heap.take(),
            ..Self::new(now)
        };
    }

    pub fn ready_at(&self) -> Instant {
        self.rest_until
    }

    /// Why the broker must not be asked for its list at all just now.
    pub fn refusal(&self, now: Instant) -> Option<&Failure> {
        let (failure, until) = self.out_of_heap.as_ref()?;
        (now < *until).then_some(failure)
    }

    /// Whether there is time to spare for a list that only checks a sidecar.
    pub fn allows_comparison(&self, now: Instant) -> bool {
        now >= self.next_comparison.max(self.rest_until) && self.refusal(now).is_none()
    }

    /// How long a guard waits for the next list.
    pub fn timeout(&self) -> Duration {
        match (self.suspected, self.timing.0[0]) {
            (None, Some(last)) => LEAST_TIMEOUT.max(4 * last),
            (suspected, _) => PATIENT_TIMEOUT.max(suspected.unwrap_or_default()),
        }
    }

    /// Pinot has answered, with a list or with an error.
    pub fn ended(&mut self, began: Instant, now: Instant) {
        let took = now - began.max(self.since);
        self.suspected = None;
        self.note(now, took, took);
    }

    /// Pinot goes on building a list that nobody waits for.
    pub fn abandoned(&mut self, began: Instant, now: Instant) {
        let took = now - began.max(self.since);
        let known = self.suspected.or(self.timing.usual()).unwrap_or_default();
        let suspected = (2 * known.max(took)).min(LONGEST_REST);
        self.suspected = Some(suspected);
        self.note(now, took, suspected);
    }

    /// `failure` is that of a list which has exhausted the heap, or `None` after one that worked.
    pub fn note_heap(&mut self, now: Instant, failure: Option<Failure>) {
        self.out_of_heap = failure.map(|failure| (failure, now + LONGEST_REST));
    }

    fn note(&mut self, now: Instant, took: Duration, work: Duration) {
        let is_long_ago = |at| now - took >= at + ACCIDENTS_APART;
        let is_accident = took >= SLOW && self.last_slow.is_none_or(is_long_ago);
        let earlier = self.timing.0[0].filter(|_| is_accident);
        let rest = earlier.map_or(work, |earlier| earlier.min(work));
        self.rest_until = self.rest_until.max(now) + rest;
        self.next_comparison = now + COMPARE_EVERY.max(COMPARISON_SHARE * rest);
        self.timing.note(took);
        if took >= SLOW {
            self.last_slow = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pinot::Class;

    /// The rest after each of these lists, which follow each other as soon as they may.
    fn rests<const N: usize>(
        took_ms: [u64; N],
        end: fn(&mut ListBudget, Instant, Instant),
    ) -> [u128; N] {
        let mut budget = ListBudget::new(Instant::now());
        took_ms.map(|took_ms| {
            let began = budget.ready_at();
            let now = began + Duration::from_millis(took_ms);
            end(&mut budget, began, now);
            (budget.ready_at() - now).as_millis()
        })
    }

    #[test]
    fn a_list_earns_as_long_a_rest_as_it_took_but_for_one_slow_one_in_a_minute() {
        let rests = rests([10, 5000, 10, 5000, 2000], ListBudget::ended);
        assert_eq!(rests, [10, 10, 10, 5000, 2000]);
    }

    #[test]
    fn the_rest_doubles_while_lists_are_given_up() {
        let rests = rests([5000; 3], ListBudget::abandoned);
        assert_eq!(rests, [10_000, 20_000, 40_000]);
    }

    #[test]
    fn lists_that_overlap_each_earn_their_rest() {
        let began = Instant::now();
        let mut budget = ListBudget::new(began);

        budget.ended(began, began + 3 * SLOW);
        budget.ended(began, began + 3 * SLOW);

        assert_eq!(budget.ready_at(), began + 9 * SLOW);
    }

    #[test]
    fn an_exhausted_heap_is_left_alone_for_ten_minutes_even_if_the_broker_thaws() {
        let now = Instant::now();
        let mut budget = ListBudget::new(now);
        budget.note_heap(now, Some(Failure::new(Class::OutOfHeap, "")));

        budget.thaw(now);

        let is_refused = |seconds| budget.refusal(now + seconds * SLOW).is_some();
        assert_eq!([599, 600].map(is_refused), [true, false]);
        assert!(!budget.allows_comparison(now + 599 * SLOW));
    }
}
