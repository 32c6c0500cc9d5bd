//! A run's sweep: for each broker, side by side, list, select and delete. It knows nothing of
//! Kubernetes.
//!
//! One broker's sweep is a pure state machine (`machine`, with `queue`, `retry`, `stats` and
//! `ledger`). `drive` does its I/O, `fleet` runs many at once, and `survey` joins the listings of a
//! shared store.

mod cache;
mod context;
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

pub use context::{ListingObserver, Sweep};
pub use fates::{Fate, Fates};
pub use progress::Progress;
pub use report::{BrokerReport, Ending, OverBudgetCause, Report, race};
pub use retry::RetryWindow;
pub use turns::Resources;
