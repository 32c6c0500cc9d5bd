//! Listing a million responses in 4,096 sets of tables: a dry run with a budget, or with rule 4.

use anyhow::{Result, ensure};
use testkit::pinot::Version;

use crate::command::{Cost, Sweep};
use crate::fleet::{Fleet, Plan};
use crate::report::{Report, quantile};

const MILLION: usize = 1_000_000;
/// Of each response.
const DISK_SIZE: usize = 60 << 10;
const ROUNDS: usize = 5;

fn holding(live: usize) -> Result<Fleet> {
    Fleet::start(&[Plan {
        live,
        table_sets: 4096,
        ..Plan::default()
    }])
}

async fn list(fleet: &Fleet, responses: usize, rule: &str) -> Result<Cost> {
    // Half of what the broker holds.
    let budget = (responses / 2 * DISK_SIZE).to_string();
    let sweep = Sweep::start(&fleet.urls, &["--dry-run", rule, &budget])?;
    let cost = sweep.finish().await?;
    let right = cost.status["listed"] == responses && cost.status["wouldDelete"] == responses / 2;
    ensure!(right, "a wrong result: {}", cost.status);
    Ok(cost)
}

pub async fn a_million(report: &mut Report) -> Result<()> {
    let (small, large) = (holding(MILLION / 10)?, holding(MILLION)?);
    let (mut tenths, mut wholes, mut freeing) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        tenths.push(list(&small, MILLION / 10, "--max-size").await?);
        wholes.push(list(&large, MILLION, "--max-size").await?);
        freeing.push(list(&large, MILLION, "--free-to").await?);
    }
    let median_time = |costs: &[Cost]| quantile(costs.iter().map(|c| c.time.as_secs_f64()), 0.5);
    let (tenth, whole) = (median_time(&tenths), median_time(&wholes));
    let cpu = quantile(wholes.iter().map(|cost| cost.cpu.as_secs_f64()), 0.5);
    let peak = quantile(wholes.iter().chain(&freeing).map(|cost| cost.peak_rss), 1.0);
    let megabytes = Version::V1_5.entry_size() as f64;

    report.note("100,000 responses", tenth, "s");
    report.note("1,000,000 responses", whole, "s");
    report.at_most("their ratio", whole / tenth, "x", 11.0);
    report.at_least("parsed per CPU-second", megabytes / cpu, "MB", 500.0);
    let with_rule_4 = quantile(freeing.iter().map(|cost| cost.cpu.as_secs_f64()), 0.5);
    report.at_most(
        "the CPU that rule 4 takes more than a budget",
        with_rule_4 - cpu,
        "s",
        1.0,
    );
    report.at_most("peak RSS", peak, "MiB", 64.0);
    Ok(())
}
