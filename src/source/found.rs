//! A policy's brokers as they were last found.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Broker, Context, Discover, Members};
use crate::pinot::Failure;

pub struct FoundBrokers {
    pub brokers: Arc<[Broker]>,
    /// Why there is none, or what keeps another from starting.
    pub missing: Option<String>,
    /// When they were last looked for.
    pub at: Instant,
}

impl FoundBrokers {
    pub fn none() -> Self {
        Self {
            brokers: Arc::default(),
            missing: None,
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
            Ok(Members { brokers, missing }) => {
                context.stores.discovered(&brokers, context.settings);
                self.brokers = brokers.into();
                self.missing = missing;
                Ok(())
            }
            Err(failure) => {
                self.brokers = self.brokers.iter().map(Broker::unconfirmed).collect();
                Err(failure)
            }
        }
    }
}
