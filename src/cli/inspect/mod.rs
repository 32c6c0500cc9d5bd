//! `inspect`: what the stores hold, and whose responses the rules would take. It is a dry run.

mod census;
mod findings;
mod sizing;
mod view;

use std::{process::ExitCode, time::Duration};

use clap::ArgGroup;
use tracing::Level;

use super::{Error, Output, cluster::policy_name, print, request::Flags};
use crate::{
    api::{Name, Phase, Reason},
    run::Environment,
};
use census::Census;
use findings::Findings;

pub const EXAMPLES: &str = "\
Examples:
  See how full a policy's brokers are, and with what:
    response-store-operator inspect pinot
  See whose responses a guard would take, before you apply one:
    response-store-operator inspect pinot --capacity 10Gi
  Find a cursor on one broker, with no cluster:
    response-store-operator inspect --broker http://localhost:8099 --list

Credentials are the policy's Secrets, read with your rights, or PINOT_USERNAME and PINOT_PASSWORD,
or PINOT_TOKEN. A sidecar's token is the policy's Secret, or SIDECAR_TOKEN.

Exit status: 0 every broker was listed, 1 some or all were not, 2 bad usage or file.";

/// Someone is waiting, and would rather hear that a broker is down.
const RETRY_FOR: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(group = ArgGroup::new("source").required(true).args(["policy", "file", "broker", "controller"]))]
pub struct Args {
    /// A ResponseStorePolicy in the cluster
    #[arg(conflicts_with_all = ["name", "tenant", "broker_scheme", "broker_port"], value_parser = policy_name)]
    policy: Option<Name>,
    /// Show a row for each response
    #[arg(long)]
    list: bool,
    /// What to print
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    #[command(flatten)]
    flags: Flags,
}

pub async fn inspect(args: Args) -> Result<ExitCode, Error> {
    let request = (args.flags).request(args.policy, true, Environment::default());
    let mut request = request.await?;
    request.retry_for_at_most(RETRY_FOR);

    let census = Census::new(args.list);
    let (status, progress) = request.run("inspect", Level::ERROR, Some(&census)).await?;
    let mut findings = progress.read(|report| Findings::new(report, census, &request, &status));
    findings.notes.append(&mut request.notes);
    let complete = status.phase == Phase::Succeeded || status.ended_as(Reason::TargetMissed);

    print(match (args.output, &findings.responses) {
        (Output::Json, _) => serde_json::to_string_pretty(&findings)? + "\n",
        (Output::Table, _) if findings.brokers.is_empty() => String::new(),
        (Output::Table, Some(responses)) => view::list(responses),
        (Output::Table, None) => view::overview(&findings),
    })?;
    findings.notes.iter().for_each(|note| say!("note: {note}"));
    for broker in &findings.brokers {
        if let Some(error) = &broker.error {
            say!("error: {}: {error}", broker.name);
        }
    }
    if !complete && findings.brokers.iter().all(|broker| broker.error.is_none()) {
        say!("error: {}", status.message);
    }
    Ok(ExitCode::from(u8::from(!complete)))
}
