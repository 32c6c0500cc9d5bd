//! The real operator, installed by its chart on a real control plane, against simulated brokers.
//!
//! It is one binary so that the tests share one control plane. Each has a namespace of its own.

mod bad_input;
mod chaos;
mod cleanup;
mod commands;
mod connection;
mod discovery;
mod generated;
mod guard;
mod guarded;
mod helm;
mod history;
mod inspecting;
mod kubeconfig;
mod leadership;
mod monitoring;
mod on_call;
mod proxy;
mod recipes;
mod records;
mod rendering;
mod restores;
mod retention;
mod scheduling;
mod schema;
mod scopes;
mod secret_outages;
mod setup;
mod shared;
mod sidecar;
mod status;
mod stopping;
mod tenants;
mod trust;
mod user_runs;
mod validation;
mod values;
mod why;
