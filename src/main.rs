//! Keeps the response stores of Apache Pinot brokers from filling the disk.

#![allow(dead_code)]

mod api;
mod apiserver;
mod cli;
mod controller;
mod discovery;
mod leader;
mod pinot;
mod run;
mod sweep;
mod telemetry;

fn main() -> std::process::ExitCode {
    cli::main()
}
