//! The flags of `sweep`.

use std::{num::NonZeroU16, path::PathBuf};

use clap::{ArgGroup, ValueEnum};

use crate::api::{ApiDuration, BaseUrl, Name, Scheme, Size};

pub const EXAMPLES: &str = "\
Examples:
  See what a policy would delete:
    response-store-operator sweep -f policy.yaml --dry-run
  Bring one broker down to 5Gi, through `kubectl port-forward pinot-broker-0 8099`:
    response-store-operator sweep --broker http://localhost:8099 --max-size 5Gi
  Delete what has expired on every broker that a controller names:
    response-store-operator sweep --controller http://pinot-controller:9000 -o json

Credentials come from PINOT_USERNAME and PINOT_PASSWORD, or PINOT_TOKEN. They and the TLS flags
take the place of the policy's Secrets.

Exit status: 0 succeeded, 1 failed in part or whole, 2 bad usage or file (nothing was deleted).";

#[derive(clap::Args)]
#[command(group = ArgGroup::new("source").required(true).args(["file", "broker", "controller"]))]
pub struct Args {
    /// A file with a ResponseStorePolicy, as `kubectl apply` takes it; - for standard input
    #[arg(short, long, value_name = "PATH")]
    pub(super) file: Option<PathBuf>,
    /// Which policy, if the file has several
    #[arg(long, conflicts_with_all = ["broker", "controller"])]
    pub(super) name: Option<String>,
    /// The policy's namespace [default: the file's, else kubectl's]
    #[arg(short, long, conflicts_with_all = ["broker", "controller"])]
    pub(super) namespace: Option<Name>,
    /// A broker, never a load balancer; repeat it for more
    #[arg(long, value_name = "URL", value_parser = QuietUrl)]
    pub(super) broker: Vec<BaseUrl>,
    /// A controller to ask for its brokers; repeat it for more
    #[arg(long, value_name = "URL", value_parser = QuietUrl)]
    pub(super) controller: Vec<BaseUrl>,
    /// Only this tenant's brokers
    #[arg(long, conflicts_with_all = ["file", "broker"])]
    pub(super) tenant: Option<String>,
    /// How to speak to the brokers that a controller names [default: http]
    #[arg(long, value_name = "SCHEME", conflicts_with_all = ["file", "broker"])]
    pub(super) broker_scheme: Option<Scheme>,
    /// Their port [default: the one that the controller gives]
    #[arg(long, value_name = "PORT", conflicts_with_all = ["file", "broker"])]
    pub(super) broker_port: Option<NonZeroU16>,
    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// What to print at the end
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    pub(super) output: Output,

    /// Also delete responses of this age or older, such as 30m
    #[arg(long, value_name = "DURATION", help_heading = RETENTION)]
    pub(super) max_age: Option<ApiDuration>,
    /// Also delete the oldest until each broker is within this size, such as 5Gi
    #[arg(long, value_name = "SIZE", help_heading = RETENTION)]
    pub(super) max_size: Option<Size>,
    /// Also delete the oldest until each broker has no more than this many
    #[arg(long, value_name = "COUNT", help_heading = RETENTION, value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) max_responses: Option<u64>,
    /// Never delete an unexpired response younger than this [default: 1m]
    #[arg(long, value_name = "DURATION", help_heading = RETENTION)]
    pub(super) min_age: Option<ApiDuration>,

    /// The CA to trust, as PEM [default: the system's]
    #[arg(long, value_name = "PATH", help_heading = "TLS")]
    pub(super) ca_file: Option<PathBuf>,
    /// A client certificate, as PEM
    #[arg(long, value_name = "PATH", help_heading = "TLS", requires = "key_file")]
    pub(super) cert_file: Option<PathBuf>,
    /// Its key, as PEM
    #[arg(
        long,
        value_name = "PATH",
        help_heading = "TLS",
        requires = "cert_file"
    )]
    pub(super) key_file: Option<PathBuf>,
    /// The name to verify in a broker's certificate
    #[arg(long, value_name = "NAME", help_heading = "TLS")]
    pub(super) server_name: Option<Name>,
}

const RETENTION: &str = "Retention (each replaces the file's field)";

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Output {
    Table,
    /// A CleanupRun's status
    Json,
}

/// clap quotes a value that it refuses, and a refused URL may hold a password.
#[derive(Clone)]
struct QuietUrl;

impl clap::builder::TypedValueParser for QuietUrl {
    type Value = BaseUrl;

    fn parse_ref(
        &self,
        _: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &std::ffi::OsStr,
    ) -> Result<BaseUrl, clap::Error> {
        let flag = arg.and_then(clap::Arg::get_long).unwrap_or_default();
        value.to_string_lossy().parse().map_err(|error| {
            clap::Error::raw(
                clap::error::ErrorKind::InvalidValue,
                format!("--{flag}: {error}\n"),
            )
        })
    }
}
