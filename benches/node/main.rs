//! The figures that need a real kubelet. Run it with `scripts/bench-node`.

mod guard;
mod readme;
#[expect(dead_code)]
#[path = "../scale/report.rs"]
mod report;
mod takeover;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, value_parser};

use crate::report::Report;

/// Measures the operator on a real node. Exits with 1 if a target is missed.
#[derive(Parser)]
#[command(bin_name = "scripts/bench-node")]
enum Scenario {
    /// The fastest burst that a guarded broker with 300Mi survives
    Burst {
        /// MiB a second, tried in this order until one is too much
        #[arg(default_values_t = [60, 90, 120], value_parser = value_parser!(u64).range(2..))]
        rates: Vec<u64>,
        /// How long each lasts
        #[arg(long, default_value_t = 300, value_parser = value_parser!(u64).range(1..))]
        seconds: u64,
    },
    /// Clients write cursors of 5 MB as fast as they can, to a broker with 300Mi and a sidecar
    FullSpeed {
        /// How many clients
        #[arg(long, default_value_t = 4)]
        clients: usize,
        /// How many cursors they write between them
        #[arg(long, default_value_t = 27_000)]
        cursors: u64,
    },
    /// The second half of scripts/try-release
    #[command(hide = true)]
    Readme {
        published: PathBuf,
        registry: String,
    },
    /// How soon a new leader takes over, and how soon an edit stops a run
    Takeover {
        /// How often to measure each case
        #[arg(long, default_value_t = 10, value_parser = value_parser!(u16).range(1..))]
        rounds: u16,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut report = Report::default();
    match Scenario::parse() {
        Scenario::Burst { rates, seconds } => guard::bursts(&mut report, &rates, seconds).await,
        Scenario::FullSpeed { clients, cursors } => {
            guard::at_full_speed(&mut report, clients, cursors).await
        }
        Scenario::Readme {
            published,
            registry,
        } => readme::follow(&mut report, &published, &registry).await,
        Scenario::Takeover { rounds } => takeover::measure(rounds).await,
    }
    ensure!(report.misses == 0, "targets missed: {}", report.misses);
    Ok(())
}
