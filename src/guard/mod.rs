//! The guard: between runs it looks at each store, and evicts before one fills.
//!
//! It is one state machine with no I/O. To follow a store from its high mark to a delete, read
//! `store` (when to look, and what a look means), `eviction` (what is sent), `deletes` (what became
//! of it) and `drive` (the I/O). `broker` has what is known of each broker, and `claims` turns that
//! into the `Guarded` condition.
//!
//! A look writes nothing. Deletes need a guard run, which the controller starts when
//! [`GuardState::wanted`] asks for one, and hands over through [`Guard::evict`].

mod broker;
mod claims;
mod condition;
mod deletes;
mod discover;
mod drive;
mod events;
mod eviction;
mod handle;
mod judgement;
mod look;
mod machine;
mod news;
mod pace;
mod policy;
mod requests;
mod run;
mod sender;
#[cfg(test)]
mod simulation;
mod state;
mod store;
mod surge;
mod times;

pub use discover::Connect;
pub use handle::Guard;
pub use state::GuardState;
