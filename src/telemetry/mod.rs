//! Logs, metrics and probes.

pub mod logs;
mod metrics;
pub mod server;

pub use metrics::{Counted, Metrics};
