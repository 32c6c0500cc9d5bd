//! The commands behind `scripts/demo` and `scripts/chaos`.

mod demo;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;

/// Runs the operator on a local control plane.
#[derive(Parser)]
enum Command {
    /// Show the operator at work, then leave the cluster up to play with
    Demo {
        /// Use simulated brokers, which need no Java
        #[arg(long)]
        simulated: bool,
        /// End after the tour
        #[arg(long)]
        exit: bool,
    },
    /// Inject random faults, then check what the operator promises
    Chaos {
        /// Fixes the faults and their order [default: random]
        #[arg(long)]
        seed: Option<u64>,
        /// How long to inject them
        #[arg(long, default_value = "2m", value_parser = humantime::parse_duration)]
        duration: Duration,
        /// Write the operators' logs to this file
        #[arg(long, value_name = "FILE")]
        logs: Option<PathBuf>,
    },
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    match Command::parse() {
        Command::Demo { simulated, exit } => demo::show(simulated, exit).await,
        Command::Chaos {
            seed,
            duration,
            logs,
        } => {
            let seed = seed.unwrap_or_else(|| fastrand::u32(..).into());
            println!("seed {seed}");
            let report = testkit::chaos::run(seed, duration).await;
            print!("{report}");
            if let Some(file) = logs {
                std::fs::write(file, &report.logs)?;
            }
            if !report.violations.is_empty() {
                return Ok(ExitCode::FAILURE);
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
