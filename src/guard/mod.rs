//! The guard: between runs it looks at each store, and evicts before one fills.
//!
//! `store` has the loop that takes one store from its high mark to its deletes, and `judgement`
//! what a look comes to. `discover` starts that loop for each store. `evidence` and `condition` say
//! whether the policy is `Guarded`.
//!
//! A look writes nothing. Deletes need a guard run, which the controller starts when
//! [`GuardState::wanted`] asks for one, and hands over through [`Guard::evict`].

mod condition;
mod discover;
mod evidence;
mod handle;
mod judgement;
mod news;
mod pace;
mod run;
mod shared;
mod state;
mod store;
mod surge;
mod view;

pub use discover::Connect;
pub use handle::Guard;
pub use run::evicting;
pub use state::GuardState;
#[cfg(test)]
pub use state::Guarded;
pub use surge::Surge;
