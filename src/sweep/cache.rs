//! The brokers' addresses, as those of one sweep share them.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::{sync::Mutex, time::Instant};
use tracing::warn;

use super::{Progress, RetryWindow, Sweep, drive::Locate};
use crate::{
    pinot::Failure,
    source::{Broker, Discover},
};

/// No longer than the shortest back-off, so that every retry gets a new answer.
const FRESH_FOR: Duration = Duration::from_millis(250);

pub struct BrokerCache<'a, D> {
    discovery: &'a D,
    sweep: &'a Sweep<'a>,
    last: Mutex<(Instant, Arc<[Broker]>)>,
}

impl<'a, D: Discover> BrokerCache<'a, D> {
    /// Finds the brokers, trying for as long as `retryFor` lasts.
    pub async fn fill(
        discovery: &'a D,
        sweep: &'a Sweep<'a>,
        progress: &Progress,
    ) -> Result<Self, Failure> {
        let mut window = RetryWindow::new(sweep.settings.retry_for);
        let brokers = loop {
            match discovery.brokers().await {
                Ok(brokers) => break brokers,
                Err(failure) => {
                    progress.update(|report| report.discovery_trouble = Some(failure.to_string()));
                    if !(failure.class.is_transient() && window.back_off(failure.retry_after).await)
                    {
                        return Err(failure);
                    }
                    progress.update(|report| report.discovery_retries += 1);
                }
            }
        };
        progress.update(|report| {
            (report.found, report.discovery_trouble) = (Some(brokers.len()), None)
        });
        sweep.stores.discovered(&brokers, sweep.settings);
        Ok(Self {
            discovery,
            sweep,
            last: Mutex::new((Instant::now(), brokers.into())),
        })
    }

    /// The brokers as last found, without asking or waiting.
    pub fn known(&self) -> Arc<[Broker]> {
        self.last
            .try_lock()
            .map(|last| last.1.clone())
            .unwrap_or_default()
    }
}

impl<D: Discover> Locate for BrokerCache<'_, D> {
    /// If they cannot be looked up, they are where they were, but unconfirmed.
    fn current(&self) -> BoxFuture<'_, Arc<[Broker]>> {
        async {
            let mut last = self.last.lock().await;
            if last.0.elapsed() >= FRESH_FOR {
                let brokers = (self.discovery.brokers().await)
                    .inspect(|brokers| self.sweep.stores.discovered(brokers, self.sweep.settings))
                    .unwrap_or_else(|failure| {
                        warn!("cannot look the brokers up again, so their last addresses are used: {failure}");
                        last.1.iter().map(Broker::unconfirmed).collect()
                    });
                *last = (Instant::now(), brokers.into());
            }
            last.1.clone()
        }
        .boxed()
    }
}
