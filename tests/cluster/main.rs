//! The real operator, installed by its chart on a real control plane, against simulated brokers.
//!
//! It is one binary so that the tests share one control plane. Each has a namespace of its own.

mod cleanup;
mod discovery;
mod retention;
