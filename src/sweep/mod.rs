//! The sweep: for each broker, side by side, list, select and delete. It knows nothing of Kubernetes.
//!
//! One broker's sweep is a pure state machine (`machine`, with `queue`, `freshness`, `retry`,
//! `books` and `ledger`). `drive` and `survey` do its I/O, and `fleet` runs many at once.

mod books;
mod cache;
mod drive;
mod evictions;
mod fleet;
mod freshness;
mod ledger;
mod machine;
mod memo;
mod progress;
mod queue;
mod report;
mod retry;
mod settings;
#[cfg(test)]
mod simulation;
mod stores;
mod survey;
mod traffic;
mod turns;

use std::sync::Arc;

pub use drive::{Driver, Subject};
pub use machine::Mode;
pub use progress::Progress;
pub use report::{BrokerReport, Ending, OverBudgetCause, Report, race};
pub use retry::RetryWindow;
pub use settings::{Broker, Discover, Settings};
pub use stores::{LastListing, SidecarFindings, Stores};
pub use survey::ListingObserver;
pub use turns::Resources;

use crate::pinot::{Access, Fence};

/// All that sweeping a policy's brokers takes.
#[derive(Clone, Copy)]
pub struct Sweep<'a> {
    pub settings: &'a Arc<Settings>,
    pub access: &'a Arc<Access>,
    pub fence: &'a dyn Fence,
    pub resources: &'a Resources,
    pub stores: &'a Stores,
    pub observer: Option<&'a dyn ListingObserver>,
}
