//! `setup`: takes a workload's brokers from unprotected to `Guarded`, without risking them.
//!
//! `plan` decides what to write, with no I/O. `protect` checks that in dry runs and in a trial pod,
//! writes it, and follows the rollout. `undo` takes it back.

mod admission;
mod dialogue;
mod follow;
mod live;
mod made;
mod namespace;
mod owner;
mod patch;
mod plan;
mod pod;
mod protect;
mod quota;
mod secret;
mod session;
mod trial;
mod trouble;
mod undo;
mod user;
mod wishes;
mod workload;

pub use namespace::Namespace;
pub use patch::{Printout, patch};
pub use protect::protect;
pub use session::Session;
pub use undo::undo;
pub use user::{Proposal, User};
pub use wishes::{Wishes, directory};
pub use workload::Target;
