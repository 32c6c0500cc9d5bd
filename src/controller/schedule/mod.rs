//! When a policy runs, why a run exists, and what the policy's status says afterwards.

pub mod scheduler;
pub mod start_slots;
pub mod trigger;
