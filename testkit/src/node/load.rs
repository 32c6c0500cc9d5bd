//! Bursts of cursor queries, and what the kubelet makes of them.

use std::pin::pin;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::broker::{BrokerPod, MIB};

/// A kubelet measures a writable layer every 10 s and judges it every 10 s, then ends the pod.
const VERDICT: Duration = Duration::from_secs(25);
const CLIENTS: usize = 4;

/// Cursors of the table `exports`. A slow machine writes them all, but later.
#[derive(Clone, Copy, Debug)]
pub struct Burst {
    count: u64,
    bytes: u64,
    gap: Duration,
    clients: usize,
}

impl Burst {
    /// Cursors of 2 MiB, at so many MiB a second.
    pub fn large(rate: u64, seconds: u64) -> Self {
        Self {
            count: rate * seconds / 2,
            bytes: 2 * MIB,
            gap: Duration::from_secs_f64(2.0 / rate as f64),
            clients: CLIENTS,
        }
    }

    /// So many cursors of a kilobyte, 125 a second.
    pub fn tiny(count: u64) -> Self {
        Self {
            count,
            bytes: 900,
            gap: Duration::from_millis(8),
            clients: CLIENTS,
        }
    }

    /// So many cursors of one size, from clients that each send the next at once.
    pub fn at_full_speed(clients: usize, count: u64, bytes: u64) -> Self {
        Self {
            count,
            bytes,
            gap: Duration::from_micros(1),
            clients,
        }
    }
}

/// A burst that a broker took whole.
#[derive(Debug)]
pub struct Written {
    /// The rate that was reached, in MiB a second.
    pub rate: f64,
    /// How long it took.
    pub took: Duration,
}

impl BrokerPod<'_> {
    /// Sends a burst, and stops at the first query that fails.
    pub async fn write(&self, burst: Burst) -> Result<Written, String> {
        let started = Instant::now();
        let mut pace = interval(burst.gap);
        pace.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let ticks = stream::poll_fn(move |context| pace.poll_tick(context).map(Some));
        let queries = ticks.take(burst.count as usize).map(Ok);
        let query = async |_| self.cursor("exports", burst.bytes).await.map(drop);
        queries
            .try_for_each_concurrent(burst.clients, query)
            .await?;
        let took = started.elapsed();
        let rate = (burst.count * burst.bytes) as f64 / MIB as f64 / took.as_secs_f64();
        Ok(Written { rate, took })
    }

    /// Sends a burst, then gives the kubelet time to judge it. The error says how the broker ended.
    pub async fn withstand(&self, burst: Burst) -> Result<Written, String> {
        let written = self.write(burst).await;
        self.stays_up().await?;
        written
    }

    /// Gives the kubelet time to judge it. The error says how the broker ended.
    pub async fn stays_up(&self) -> Result<(), String> {
        let verdict = Instant::now() + VERDICT;
        while Instant::now() < verdict {
            if let Some(ending) = self.ending().await {
                return Err(ending);
            }
            sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    }

    /// Does some work, and meanwhile notes the seconds since its start and the disk use, often.
    pub async fn sampling<T>(&self, work: impl Future<Output = T>) -> (T, Vec<(f64, u64)>) {
        let (started, mut samples) = (Instant::now(), Vec::new());
        let mut work = pin!(work);
        loop {
            let at = started.elapsed();
            samples.push((at.as_secs_f64(), self.disk_use()));
            // Measuring tens of thousands of files must leave most of the time to the work.
            let pause = Duration::from_millis(200).max(4 * (started.elapsed() - at));
            if let Ok(outcome) = timeout(pause, &mut work).await {
                return (outcome, samples);
            }
        }
    }
}
