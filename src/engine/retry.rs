//! How long to keep trying.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep_until};

/// Time that may be spent failing, on any path. Only progress renews it.
#[derive(Debug)]
pub struct RetryWindow {
    limit: Duration,
    seed: u64,
    spent: Duration,
    failing_since: Option<Instant>,
    pauses: ExponentialBackoff,
}

impl RetryWindow {
    pub fn new(limit: Duration) -> Self {
        Self::seeded(limit, fastrand::u64(..))
    }

    pub fn seeded(limit: Duration, seed: u64) -> Self {
        // Jitter adds up to as much again.
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(Duration::from_secs(2))
            .with_jitter()
            .with_jitter_seed(seed);
        Self {
            limit,
            seed,
            spent: Duration::ZERO,
            failing_since: None,
            pauses: pauses.without_max_times().build(),
        }
    }

    /// When to try again, unless there is no time for it.
    pub fn next_try(&mut self, now: Instant, at_least: Option<Duration>) -> Option<Instant> {
        let failing = now - *self.failing_since.get_or_insert(now);
        let left = self.limit.saturating_sub(self.spent + failing);
        let at_least = at_least.unwrap_or_default();
        (!left.is_zero() && at_least <= left)
            .then(|| now + self.pauses.next().unwrap_or(left).clamp(at_least, left))
    }

    /// For a plain loop: waits for the next try, or returns false at once.
    pub async fn back_off(&mut self, at_least: Option<Duration>) -> bool {
        let Some(time) = self.next_try(Instant::now(), at_least) else {
            return false;
        };
        sleep_until(time).await;
        true
    }

    /// The server is answering: stops the clock without giving any time back.
    pub fn stop_clock(&mut self, now: Instant) {
        self.spent += self
            .failing_since
            .take()
            .map_or(Duration::ZERO, |since| now - since);
    }

    /// A response was removed.
    pub fn renew(&mut self) {
        if self.failing_since.is_some() || !self.spent.is_zero() {
            *self = Self::seeded(self.limit, self.seed.wrapping_add(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn time_to_exhaust(window: &mut RetryWindow, start: Instant) -> Duration {
        let tries = std::iter::successors(Some(start), |&now| window.next_try(now, None));
        tries.last().unwrap() - start
    }

    #[test]
    fn only_failing_spends_the_window_and_only_progress_renews_it() {
        let (mut window, start) = (RetryWindow::new(2 * MINUTE), Instant::now());
        assert_eq!(window.next_try(start, Some(MINUTE)), Some(start + MINUTE));
        window.stop_clock(start + MINUTE);
        assert_eq!(time_to_exhaust(&mut window, start + 60 * MINUTE), MINUTE);

        window.renew();
        assert_eq!(
            time_to_exhaust(&mut window, start + 70 * MINUTE),
            2 * MINUTE
        );
    }

    #[test]
    fn a_retry_after_beyond_the_window_ends_it_at_once() {
        let mut window = RetryWindow::new(MINUTE);
        assert_eq!(window.next_try(Instant::now(), Some(Duration::MAX)), None);
    }
}
