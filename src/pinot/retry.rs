//! How long to keep trying.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};

/// Time that may be spent failing, on any path. Only progress renews it.
#[derive(Debug)]
pub struct RetryWindow {
    limit: Duration,
    spent: Duration,
    failing_since: Option<Instant>,
    pauses: ExponentialBackoff,
}

impl RetryWindow {
    pub fn new(limit: Duration) -> Self {
        // Jitter adds up to as much again.
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(250))
            .with_max_delay(Duration::from_secs(2));
        Self {
            limit,
            spent: Duration::ZERO,
            failing_since: None,
            pauses: pauses.with_jitter().without_max_times().build(),
        }
    }

    /// Waits before the next try. Returns false, at once, if there is no time for one.
    pub async fn back_off(&mut self, retry_after: Option<Duration>) -> bool {
        let failing = self
            .failing_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        let left = self.limit.saturating_sub(self.spent + failing);
        let at_least = retry_after.unwrap_or_default();
        if left.is_zero() || at_least > left {
            return false;
        }
        sleep(self.pauses.next().unwrap_or(left).clamp(at_least, left)).await;
        true
    }

    /// The server is answering: stops the clock without giving any time back.
    pub fn stop_clock(&mut self) {
        self.spent += self
            .failing_since
            .take()
            .map_or(Duration::ZERO, |since| since.elapsed());
    }

    /// A response was removed.
    pub fn renew(&mut self) {
        if self.failing_since.is_some() || !self.spent.is_zero() {
            *self = Self::new(self.limit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    async fn time_to_exhaust(budget: &mut RetryWindow) -> u64 {
        let start = Instant::now();
        while budget.back_off(None).await {}
        start.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn only_failing_spends_the_budget_and_only_progress_renews_it() {
        let mut budget = RetryWindow::new(2 * MINUTE);
        assert!(budget.back_off(Some(MINUTE)).await);
        budget.stop_clock();
        sleep(60 * MINUTE).await;
        assert_eq!(time_to_exhaust(&mut budget).await, 60);

        budget.renew();
        assert_eq!(time_to_exhaust(&mut budget).await, 120);
    }

    #[tokio::test(start_paused = true)]
    async fn a_retry_after_beyond_the_budget_ends_it_at_once() {
        assert!(!RetryWindow::new(MINUTE).back_off(Some(Duration::MAX)).await);
    }
}
