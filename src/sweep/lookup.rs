//! The layout as the brokers of one sweep share it.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};
use tracing::warn;

use super::{Broker, Discover, Progress};
use crate::pinot::{Failure, RetryWindow};

/// No longer than the shortest back-off, so that every retry gets a new answer.
const FRESH_FOR: Duration = Duration::from_millis(250);

pub struct Lookup<'a, L> {
    layout: &'a L,
    last: Mutex<(Instant, Arc<[Broker]>)>,
}

impl<'a, L: Discover> Lookup<'a, L> {
    /// Finds the brokers, trying for as long as the budget lasts.
    pub async fn first(
        layout: &'a L,
        retry_for: Duration,
        progress: &Progress,
    ) -> Result<(Self, Arc<[Broker]>), Failure> {
        let mut budget = RetryWindow::new(retry_for);
        let brokers: Arc<[Broker]> = loop {
            match layout.brokers().await {
                Ok(brokers) => break brokers.into(),
                Err(failure) => {
                    progress.update(|report| report.discovery_trouble = Some(failure.to_string()));
                    if !(failure.class.is_transient() && budget.back_off(failure.retry_after).await)
                    {
                        return Err(failure);
                    }
                    progress.update(|report| report.retries += 1);
                }
            }
        };
        progress.update(|report| (report.discovered, report.discovery_trouble) = (true, None));
        Ok((
            Self {
                layout,
                last: Mutex::new((Instant::now(), brokers.clone())),
            },
            brokers,
        ))
    }

    /// The brokers now. If they cannot be looked up, they are where they were, but unconfirmed.
    pub async fn current(&self) -> Arc<[Broker]> {
        let mut last = self.last.lock().await;
        if last.0.elapsed() >= FRESH_FOR {
            let brokers = self.layout.brokers().await.unwrap_or_else(|failure| {
                warn!(
                    "cannot look the brokers up again, so their last addresses are used: {failure}"
                );
                last.1
                    .iter()
                    .map(|broker| Broker {
                        confirmed: broker.own_hosts.is_empty(),
                        ..broker.clone()
                    })
                    .collect()
            });
            *last = (Instant::now(), brokers.into());
        }
        last.1.clone()
    }

    pub async fn find(&self, name: &str) -> Option<Broker> {
        self.current()
            .await
            .iter()
            .find(|broker| broker.name == name)
            .cloned()
    }
}
