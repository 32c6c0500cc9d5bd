//! The flags that `sweep` and `inspect` share: which brokers, by which rules, and how to get in.

use std::{num::NonZeroU16, path::PathBuf};

use crate::{
    api::{ApiDuration, BaseUrl, Capacity, Name, Scheme, Size},
    cli::cluster::ClusterFlags,
};

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Brokers")]
pub struct Flags {
    /// A file with a ResponseStorePolicy, as `kubectl apply` takes it; - for standard input
    #[arg(short, long, value_name = "PATH")]
    pub(super) file: Option<PathBuf>,
    /// Which policy, if the file has several
    #[arg(long, conflicts_with_all = ["broker", "controller"])]
    pub(super) name: Option<String>,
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
    /// Read each store through the sidecar on this port of its broker's host
    #[arg(long, value_name = "PORT")]
    pub(super) sidecar_port: Option<NonZeroU16>,

    /// Also delete responses of this age or older, such as 30m
    #[arg(long, value_name = "DURATION", help_heading = RULES)]
    pub(super) max_age: Option<ApiDuration>,
    /// Also delete the oldest until each broker is within this size, such as 5Gi
    #[arg(long, value_name = "SIZE", help_heading = RULES)]
    pub(super) max_size: Option<Size>,
    /// Also delete the oldest until each broker has no more than this many
    #[arg(long, value_name = "COUNT", help_heading = RULES, value_parser = clap::value_parser!(u64).range(1..))]
    pub(super) max_responses: Option<u64>,
    /// Age limits and budgets spare responses younger than this; --capacity and --free-to can still take them [default: 1m]
    #[arg(long, value_name = "DURATION", help_heading = RULES)]
    pub(super) min_age: Option<ApiDuration>,
    /// Evict as a guard with this capacity does, such as 10Gi, or auto for each pod's own limit
    #[arg(long, value_name = "SIZE", help_heading = RULES)]
    pub(super) capacity: Option<Capacity>,
    /// Delete until each broker's store is no larger than this, even responses younger than --min-age
    #[arg(long, value_name = "SIZE", help_heading = RULES)]
    pub(super) free_to: Option<Size>,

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

    /// Connect to pods at their own addresses, with no port-forward; only on the pods' network
    #[arg(long, help_heading = "Cluster")]
    pub(super) direct: bool,
    #[command(flatten)]
    pub(super) cluster: ClusterFlags,
}

const RULES: &str = "Rules (each replaces the policy's field)";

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
