//! What `setup` would change, as pure functions of the live objects and the flags.

mod addition;
mod config;
#[cfg(test)]
mod fixture;
mod notes;
mod policy;
mod protect;
mod settings;
mod sidecar;
mod store;
#[cfg(test)]
mod tests;
mod undo;

pub use addition::Addition;
pub use notes::{describe, restart_warning};
pub use policy::bare as bare_policy;
pub use protect::{Plan, plan};
pub use sidecar::operator;
pub use undo::removal;
