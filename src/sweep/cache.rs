//! The brokers' addresses, as those of one sweep share them.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::sync::Mutex;
use tracing::warn;

use super::{Progress, RetryWindow, Sweep, drive::Locate};
use crate::{
    pinot::Failure,
    source::{Broker, Discover, FoundBrokers},
};

/// No longer than the shortest back-off, so that every retry gets a new answer.
const FRESH_FOR: Duration = Duration::from_millis(250);

pub struct BrokerCache<'a, D> {
    discovery: &'a D,
    sweep: &'a Sweep<'a>,
    last: Mutex<FoundBrokers>,
}

impl<'a, D: Discover> BrokerCache<'a, D> {
    /// Finds the brokers, trying for as long as `retryFor` lasts.
    pub async fn fill(
        discovery: &'a D,
        sweep: &'a Sweep<'a>,
        progress: &Progress,
    ) -> Result<Self, Failure> {
        let mut window = RetryWindow::new(sweep.settings.retry_for);
        let mut found = FoundBrokers::none();
        while let Err(failure) = found.refresh(discovery, sweep.context()).await {
            progress.update(|report| report.discovery_trouble = Some(failure.to_string()));
            if !(failure.class.is_transient() && window.back_off(failure.retry_after).await) {
                return Err(failure);
            }
            progress.update(|report| report.discovery_retries += 1);
        }
        progress.update(|report| {
            report.found = Some(found.brokers.len());
            report.missing = found.missing.clone();
            report.discovery_trouble = None;
        });
        Ok(Self {
            discovery,
            sweep,
            last: Mutex::new(found),
        })
    }

    /// The brokers as last found, without asking or waiting.
    pub fn known(&self) -> Arc<[Broker]> {
        self.last
            .try_lock()
            .map(|last| last.brokers.clone())
            .unwrap_or_default()
    }
}

impl<D: Discover> Locate for BrokerCache<'_, D> {
    fn current(&self) -> BoxFuture<'_, Arc<[Broker]>> {
        async {
            let mut last = self.last.lock().await;
            if last.at.elapsed() >= FRESH_FOR
                && let Err(failure) = last.refresh(self.discovery, self.sweep.context()).await
            {
                warn!(
                    "cannot look the brokers up again, so their last addresses are used: {failure}"
                );
            }
            last.brokers.clone()
        }
        .boxed()
    }
}
