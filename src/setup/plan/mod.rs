//! What `setup` would change, as pure functions of the live objects and the flags.

mod addition;
mod config;
#[cfg(test)]
mod fixture;
mod policy;
mod protect;
mod sidecar;
mod store;
#[cfg(test)]
mod tests;
mod undo;

pub use addition::{Addition, DATA_VOLUME, Store, VOLUMES, quantity};
pub use policy::bare as bare_policy;
pub use protect::{Plan, plan};
pub use undo::removal;
