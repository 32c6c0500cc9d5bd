//! Takes a workload's brokers from unprotected to `Guarded`, and never leaves the first of them down.
//!
//! `plan` decides what to write, with no I/O. `protect` writes that to a cluster, follows the rollout,
//! and takes the change back if the first broker does not return. `patch` and `manifests` print it
//! instead. `undo` removes it.

mod admission;
mod changes;
mod follow;
mod live;
mod manifests;
mod namespace;
mod owner;
mod patch;
mod plan;
mod pod;
mod protect;
mod quota;
mod reversal;
mod rollout;
mod secret;
mod session;
mod trial;
mod trouble;
mod undo;
mod user;
mod wishes;
mod workload;
mod yaml;

pub use live::Route;
pub use manifests::Manifests;
pub use namespace::Namespace;
pub use patch::{Printout, patch};
pub use protect::protect;
pub use session::Session;
pub use undo::undo;
pub use user::{Proposal, User};
pub use wishes::{Wishes, directory};
pub use workload::Target;
