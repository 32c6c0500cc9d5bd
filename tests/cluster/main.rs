//! The real operator, installed by its chart on a real control plane, against simulated brokers.
//!
//! It is one binary so that the tests share one control plane. Each has a namespace of its own.

mod bad_input;
mod chaos;
mod cleanup;
mod discovery;
mod history;
mod leadership;
mod records;
mod retention;
mod scheduling;
mod status;
mod stopping;
mod user_runs;
mod validation;
