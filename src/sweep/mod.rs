//! A run's sweep: for each broker, side by side, list, select and delete. It knows nothing of
//! Kubernetes.
//!
//! One broker's sweep is a pure state machine (`machine`, with `queue`, `retry`, `stats` and
//! `ledger`). `drive` does its I/O, `fleet` runs many at once, and `survey` joins the listings of a
//! shared store.

mod cache;
mod drive;
mod fates;
mod fleet;
mod ledger;
mod machine;
mod progress;
mod queue;
mod report;
mod retry;
#[cfg(test)]
mod simulation;
mod stats;
mod survey;
mod turns;

use std::sync::Arc;

pub use fates::{Fate, Fates};
pub use progress::Progress;
pub use report::{BrokerReport, Ending, OverBudgetCause, Report, race};
pub use retry::RetryWindow;
pub use survey::ListingObserver;
pub use turns::Resources;

use crate::{
    pinot::{Fence, Network},
    source::{Context, Settings, Stores},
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
    fn context(&self) -> Context<'_> {
        self.resources.context(self.settings, self.stores)
    }
}
