//! The figures of `docs/performance.md`, each beside its target. Run it with `scripts/bench`.
//!
//! It measures the release binary from outside, on a real control plane. Brokers are real, or
//! simulated where two cores cannot run what is asked.

mod baseline;
mod cleaner;
mod command;
mod deleting;
mod exports;
mod fleet;
mod footprint;
mod guarding;
mod heaviest;
mod idle_policies;
mod install;
mod listing;
mod mount;
mod policies;
mod process;
mod records;
mod report;
mod sidecar;
mod tenants;

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

use crate::report::Report;

/// Measures the operator. Exits with 1 if a target is missed.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Arguments {
    /// What to measure. Default: all but `exports`, `tight`, the two of tenants, `sidecars`, `policies` and `runs`, in about an hour.
    scenarios: Vec<Scenario>,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// 3 real brokers with 5,000 expired responses each, against Pinot's own cleaner
    Cleaner,
    /// A guard on a real broker: idle, and then through a burst
    Guard,
    /// A real broker gets four exports of 30 MiB at once, every three seconds, into 500Mi
    Surge,
    /// A real broker on a file system of 1Gi gets exports as fast as three clients can ask
    Exports,
    /// A real broker gets exports that are too large for the room that its store has left
    Tight,
    /// Clients page their cursors on a real broker, while a runaway fills its store of 1Gi
    Tenants,
    /// The same with no operator
    TenantsUnguarded,
    /// An idle guard on 500 simulated brokers
    Guards,
    /// The same, with a real sidecar beside each
    GuardsWithSidecars,
    /// 200 guarded simulated brokers, each with 3,000 responses on distinct tables
    Tables,
    /// A real broker with 200,000 small responses and its sidecar: idle, and through a burst
    Sidecar,
    /// How many second pages the sidecar sees, if they follow their query at once
    Pages,
    /// The sidecar with a million responses
    SidecarMillion,
    /// The operator with 30 sidecars of 200,000 responses, all evicting
    Sidecars,
    /// 10 simulated brokers with 2,000 expired responses each, against the limit
    Sweep,
    /// The same with one broker hung
    Hung,
    /// Listing 100,000 and 1,000,000 simulated responses, in a dry run with a budget or rule 4
    Million,
    /// 4,200,000 responses on three simulated brokers, with the operator on one core
    Heaviest,
    /// One policy, between runs
    Idle,
    /// One policy with 200 simulated brokers
    Brokers,
    /// 1,000 policies at an interval of one minute
    Policies,
    /// 10,000 policies with three runs each, between runs
    IdlePolicies,
    /// 100 policies with ten runs each, whose records of deletions are full
    Records,
    /// 5,000 runs in a row
    Runs,
    /// A cluster with 10,000 unrelated pods
    Pods,
}

impl Scenario {
    async fn measure(self, report: &mut Report) -> Result<()> {
        match self {
            Self::Cleaner => cleaner::beside_pinots_own(report).await,
            Self::Guard => guarding::of_a_real_broker(report).await,
            Self::Surge => exports::four_at_once(report).await,
            Self::Exports => exports::on_a_gibibyte(report).await,
            Self::Tight => exports::into_too_little_room(report).await,
            Self::Tenants => tenants::beside_a_runaway(report, true).await,
            Self::TenantsUnguarded => tenants::beside_a_runaway(report, false).await,
            Self::Guards => guarding::of_500_brokers(report).await,
            Self::GuardsWithSidecars => sidecar::five_hundred_idle(report).await,
            Self::Tables => guarding::of_many_tables(report).await,
            Self::Sidecar => sidecar::beside_a_real_broker(report).await,
            Self::Pages => sidecar::with_quick_pages(report).await,
            Self::SidecarMillion => sidecar::with_a_million(report).await,
            Self::Sidecars => sidecar::thirty_at_once(report).await,
            Self::Sweep => deleting::against_the_limit(report).await,
            Self::Hung => deleting::beside_a_hung_broker(report).await,
            Self::Million => listing::a_million(report).await,
            Self::Heaviest => heaviest::on_one_core(report).await,
            Self::Idle => footprint::idle(report).await,
            Self::Brokers => footprint::with_200_brokers(report).await,
            Self::Policies => policies::a_thousand(report).await,
            Self::IdlePolicies => idle_policies::ten_thousand(report).await,
            Self::Records => records::a_thousand_full_ones(report).await,
            Self::Runs => policies::runs_in_a_row(report).await,
            Self::Pods => footprint::among_unrelated_pods(report).await,
        }
    }
}

fn main() -> Result<()> {
    match std::env::var(fleet::PLANS) {
        Ok(plans) => fleet::simulate(&plans),
        Err(_) => measure(Arguments::parse().scenarios),
    }
}

#[tokio::main]
async fn measure(mut scenarios: Vec<Scenario>) -> Result<()> {
    // Without it, the testkit would pick the unoptimised operator that was built beside this.
    let chosen = std::env::var_os("OPERATOR_BINARY").is_some();
    ensure!(chosen, "run this through scripts/bench");
    if scenarios.is_empty() {
        scenarios = Scenario::value_variants().into();
        // The first five mount something, and the others wait out thousands of scheduled runs.
        scenarios.retain(|scenario| {
            ![
                Scenario::Exports,
                Scenario::Tight,
                Scenario::Tenants,
                Scenario::TenantsUnguarded,
                Scenario::Sidecars,
                Scenario::Policies,
                Scenario::Runs,
            ]
            .contains(scenario)
        });
    }
    let mut report = Report::default();
    for scenario in scenarios {
        let value = scenario.to_possible_value().expect("no scenario is hidden");
        println!(
            "{}: {}",
            value.get_name(),
            value.get_help().unwrap_or_default()
        );
        let started = Instant::now();
        scenario.measure(&mut report).await?;
        println!("  ({} s)\n", started.elapsed().as_secs());
    }
    ensure!(report.misses == 0, "targets missed: {}", report.misses);
    Ok(())
}
