//! A policy's brokers as they were last found.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Broker, Context, Discover};
use crate::pinot::Failure;

pub struct FoundBrokers {
    pub brokers: Arc<[Broker]>,
    /// When they were last looked for.
    pub at: Instant,
}

impl FoundBrokers {
    pub fn none() -> Self {
        Self {
            brokers: Arc::default(),
            at: Instant::now(),
        }
    }

    /// If they cannot be looked up, they are where they were, but unconfirmed.
    pub async fn refresh(
        &mut self,
        discovery: &impl Discover,
        context: Context<'_>,
    ) -> Result<(), Failure> {
        let found = discovery.brokers().await;
        self.at = Instant::now();
        match found {
            Ok(brokers) => {
                context.stores.discovered(&brokers, context.settings);
                self.brokers = brokers.into();
                Ok(())
            }
            Err(failure) => {
                self.brokers = self.brokers.iter().map(Broker::unconfirmed).collect();
                Err(failure)
            }
        }
    }
}
