//! Keeps the response stores of Apache Pinot brokers from filling the disk.

mod api;
mod apiserver;
mod cleanup;
mod cli;
mod controller;
mod discovery;
mod leader;
mod pinot;
mod sweep;
mod telemetry;

fn main() -> std::process::ExitCode {
    cli::main()
}
