//! A policy's limits on one broker's deletes, which its guard and its runs share.

use std::time::Duration;

use tokio::{
    sync::{Mutex, Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

use super::Settings;
use crate::pinot::Fence;

/// The most deletes that are in flight to one broker, unless the policy says.
pub const MAX_IN_FLIGHT: usize = 64;
/// Timers tick in milliseconds, so a rate may catch up by this much.
const SLACK: Duration = Duration::from_millis(5);

/// Deletes are served in the order in which they came, so neither a run nor the guard starves.
#[derive(Debug)]
pub struct Throttle {
    limits: (Option<usize>, Option<u64>),
    slots: Semaphore,
    next: Mutex<Instant>,
}

impl Throttle {
    pub fn new(settings: &Settings) -> Self {
        Self {
            limits: (settings.max_concurrency, settings.deletes_per_second),
            slots: Semaphore::new(settings.max_concurrency.unwrap_or(MAX_IN_FLIGHT)),
            next: Mutex::new(Instant::now()),
        }
    }

    pub fn is_for(&self, settings: &Settings) -> bool {
        self.limits == (settings.max_concurrency, settings.deletes_per_second)
    }

    /// Waits for a delete's turn. One that is no longer wanted by then uses up nothing.
    pub async fn admit(&self, fence: &dyn Fence) -> Option<SemaphorePermit<'_>> {
        let slot = self.slots.acquire().await.ok()?;
        if let Some(rate) = self.limits.1 {
            let mut next = self.next.lock().await;
            if Instant::now() < *next && fence.is_open() {
                sleep_until(*next).await;
            }
            if !fence.is_open() {
                return None;
            }
            *next =
                (*next).max(Instant::now() - SLACK) + Duration::from_secs(1).div_f64(rate as f64);
        }
        Some(slot)
    }
}
