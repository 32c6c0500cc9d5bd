//! The time by which a broker's responses are judged: that of the clock which dated them.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::pinot::{BrokerApi, Network, Probe};

/// Within this, the operator's clock serves.
const TOLERANCE_MS: i64 = 2000;
/// Pinot rounds its uptime down to whole seconds.
const RESOLUTION_MS: i64 = 1000;
/// How often a clock that is ahead, and so makes responses older, is asked again.
const CONFIRMATIONS: usize = 6;
const FRESH_FOR: Duration = Duration::from_secs(60);

/// A reading of a broker's clock. It is never ahead of that clock, so it makes nothing older.
#[derive(Debug, Clone, Copy)]
pub struct Clock {
    started: Timestamp,
    read: Instant,
    time_ms: i64,
}

impl Clock {
    /// Behind a load balancer, one broker's start time and another's uptime can add up to any time.
    pub async fn read(
        api: &dyn BrokerApi,
        network: &dyn Network,
        started: Timestamp,
    ) -> Option<Self> {
        let clock = Self::new(started, api.uptime().await?);
        let is_ahead = clock.ahead_of(network.now_ms()) > Some(0);
        for _ in 0..CONFIRMATIONS * usize::from(is_ahead) {
            let again = Self::new(started, api.uptime().await?);
            let is_same = matches!(api.start_time().await, Probe::Started(time) if time == started);
            if !is_same || clock.ahead_of(again.time_ms).is_some() {
                return None;
            }
        }
        Some(clock)
    }

    fn new(started: Timestamp, uptime: Duration) -> Self {
        Self {
            started,
            read: Instant::now(),
            time_ms: started.as_millisecond() + uptime.as_millis() as i64,
        }
    }

    pub fn is_fresh_for(&self, started: Timestamp) -> bool {
        self.started == started && self.read.elapsed() < FRESH_FOR
    }

    /// See [`ahead_of`].
    pub fn ahead_of(&self, own_ms: i64) -> Option<i64> {
        let time_ms = self.time_ms + self.read.elapsed().as_millis() as i64;
        ahead_of(time_ms, own_ms)
            .filter(|ahead| !(-TOLERANCE_MS - RESOLUTION_MS..0).contains(ahead))
    }
}

/// How far a clock is ahead of the operator's. `None` if the operator's serves.
pub fn ahead_of(time_ms: i64, own_ms: i64) -> Option<i64> {
    Some(time_ms.saturating_sub(own_ms)).filter(|ahead| ahead.unsigned_abs() > TOLERANCE_MS as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_operators_clock_serves_while_the_brokers_may_be_within_two_seconds_of_it() {
        let clock = Clock::new(Timestamp::UNIX_EPOCH, Duration::from_secs(10));
        let ahead = [7999, 8000, 13_000, 13_001].map(|own_ms| clock.ahead_of(own_ms));
        assert_eq!(ahead, [Some(2001), None, None, Some(-3001)]);
    }
}
