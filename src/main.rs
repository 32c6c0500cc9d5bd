//! Keeps the response stores of Apache Pinot brokers from filling the disk.

// The sidecar is only for Linux. Elsewhere, what it alone uses of the other modules is unused.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod api;
mod apiserver;
mod cli;
mod controller;
mod discovery;
mod engine;
mod guard;
mod kubeconfig;
mod leader;
mod pinot;
mod protocol;
mod retention;
mod run;
mod setup;
#[cfg(target_os = "linux")]
mod sidecar;
#[cfg(test)]
mod simulation;
mod sweep;
mod telemetry;
mod words;

fn main() -> std::process::ExitCode {
    cli::main()
}
