//! `sweep`: one run, now, with no operator.

use std::process::ExitCode;

use clap::ArgGroup;
use tracing::Level;

use super::{Error, Output, request::Flags, run::LoggedDeletes, table};
use crate::run::Environment;

pub const EXAMPLES: &str = "\
Examples:
  See what a policy would delete:
    response-store-operator sweep -f policy.yaml --dry-run
  Bring one broker down to 5Gi, through `kubectl port-forward pinot-broker-0 8099`:
    response-store-operator sweep --broker http://localhost:8099 --free-to 5Gi
  Delete what has expired on every broker that a controller names:
    response-store-operator sweep --controller http://pinot-controller:9000 -o json

Credentials come from PINOT_USERNAME and PINOT_PASSWORD, or PINOT_TOKEN. They and the TLS flags
take the place of the policy's Secrets.

It leaves no record in the cluster, so `why` cannot explain what it deletes.

Exit status: 0 succeeded, 1 failed in part or whole, 2 bad usage or file (nothing was deleted).";

#[derive(clap::Args)]
#[command(group = ArgGroup::new("source").required(true).args(["file", "broker", "controller"]))]
pub struct Args {
    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
    /// What to print at the end; json is a CleanupRun's status
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    /// Which deleted responses get a log line each
    #[arg(long, value_name = "WHICH", default_value = "unexpired")]
    log_deletes: LoggedDeletes,
    #[command(flatten)]
    flags: Flags,
}

pub async fn sweep(args: Args) -> Result<ExitCode, Error> {
    let environment = Environment {
        log_expired: args.log_deletes == LoggedDeletes::All,
        ..Environment::default()
    };
    let request = args.flags.request(None, args.dry_run, environment).await?;
    let (status, _) = request.run("sweep", Level::INFO, None).await?;
    let code = table::report(&status, args.output)?;
    if status.deletions.is_some() {
        say!("note: sweep leaves no record in the cluster, so `why` cannot explain these deletes");
    }
    Ok(code)
}
