//! A run and its record, from its name and its start to its place in the policy's history.

pub mod active_runs;
mod cadence;
mod closing;
mod execute;
pub mod findings;
pub mod history;
pub mod naming;
pub mod orphans;
pub mod records;
pub mod start;
