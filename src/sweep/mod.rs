//! A run's sweep: for each broker, side by side, look, select and delete. It knows nothing of
//! Kubernetes.
//!
//! `run` decides who is swept and when to stop waiting, and `broker` sweeps one of them.

mod broker;
mod progress;
mod run;
mod shared;
mod status;
mod turns;

pub use progress::Progress;
pub use shared::{ListingObserver, Sweep};
pub use turns::Turns;
