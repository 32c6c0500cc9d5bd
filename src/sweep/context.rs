//! What a sweep is given.

use std::sync::Arc;

use super::Resources;
use crate::{
    pinot::{Fence, Network},
    retention::Listing,
    source::{Broker, Context, Settings, Stores},
};

/// All that sweeping a policy's brokers takes.
#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    pub settings: &'a Arc<Settings>,
    pub network: &'a Arc<dyn Network>,
    pub fence: &'a dyn Fence,
    pub resources: &'a Resources,
    pub stores: &'a Stores,
    pub observer: Option<&'a dyn ListingObserver>,
}

impl Sweep<'_> {
    pub(super) fn context(&self) -> Context<'_> {
        self.resources.context(self.settings, self.stores)
    }
}

/// Sees each complete listing, once the rules have been applied.
pub trait ListingObserver: Sync {
    fn listed(&self, broker: &Broker, listing: &Listing);
}
