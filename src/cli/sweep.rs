//! `sweep`: one run, now, with no operator.

use std::{env, fs, path::PathBuf, process::ExitCode};

use anyhow::{Context, anyhow};
use clap::{ArgGroup, ValueEnum};

use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client};
use tracing::Level;

use super::{Error, policy_file, print, spinner::Spinner, table, termination};
use crate::{
    api::{
        BaseUrl, Brokers, Connection, ControllersSource, Name, Phase, PolicySpec, Reason,
        Retention, RunStatus, Scheme, Size, Source, Span, whole_second,
    },
    apiserver,
    cleanup::{Account, Cleanup, Credentials, Environment, Order, Overrides, Secrets, Stop},
    pinot::{Login, Tls},
    sweep::Progress,
    telemetry::logs,
};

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
    file: Option<PathBuf>,
    /// Which policy, if the file has several
    #[arg(long, conflicts_with_all = ["broker", "controller"])]
    name: Option<String>,
    /// The policy's namespace [default: the file's, else kubectl's]
    #[arg(short, long, conflicts_with_all = ["broker", "controller"])]
    namespace: Option<Name>,
    /// A broker, never a load balancer; repeat it for more
    #[arg(long, value_name = "URL", value_parser = QuietUrl)]
    broker: Vec<BaseUrl>,
    /// A controller to ask for its brokers; repeat it for more
    #[arg(long, value_name = "URL", value_parser = QuietUrl)]
    controller: Vec<BaseUrl>,
    /// Only this tenant's brokers
    #[arg(long, conflicts_with_all = ["file", "broker"])]
    tenant: Option<String>,
    /// How to speak to the brokers that a controller names [default: http]
    #[arg(long, value_name = "SCHEME", conflicts_with_all = ["file", "broker"])]
    broker_scheme: Option<Scheme>,
    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
    /// What to print at the end
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,

    /// Also delete responses of this age or older, such as 30m
    #[arg(long, value_name = "DURATION", help_heading = RETENTION)]
    max_age: Option<Span>,
    /// Also delete the oldest until each broker is within this size, such as 5Gi
    #[arg(long, value_name = "SIZE", help_heading = RETENTION)]
    max_size: Option<Size>,
    /// Also delete the oldest until each broker has no more than this many
    #[arg(long, value_name = "COUNT", help_heading = RETENTION, value_parser = clap::value_parser!(u64).range(1..))]
    max_responses: Option<u64>,
    /// Never delete an unexpired response younger than this [default: 1m]
    #[arg(long, value_name = "DURATION", help_heading = RETENTION)]
    min_age: Option<Span>,

    /// The CA to trust, as PEM [default: the system's]
    #[arg(long, value_name = "PATH", help_heading = "TLS")]
    ca_file: Option<PathBuf>,
    /// A client certificate, as PEM
    #[arg(long, value_name = "PATH", help_heading = "TLS", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// Its key, as PEM
    #[arg(
        long,
        value_name = "PATH",
        help_heading = "TLS",
        requires = "cert_file"
    )]
    key_file: Option<PathBuf>,
    /// The name to verify in a broker's certificate
    #[arg(long, value_name = "NAME", help_heading = "TLS")]
    server_name: Option<Name>,
}

const RETENTION: &str = "Retention (each replaces the file's field)";

#[derive(Clone, Copy, ValueEnum)]
enum Output {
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

/// All that the flags, the file and the environment ask for, checked.
struct Request {
    order: Order,
    namespace: Option<Name>,
    /// Only the Secrets that nothing takes the place of.
    connection: Connection,
    login: Option<Login>,
    tls: Option<Tls>,
}

impl Args {
    fn request(self, environment: &Environment) -> anyhow::Result<Request> {
        let (spec, namespace) = match &self.file {
            Some(path) => {
                let document = policy_file::read(
                    path,
                    self.name.as_deref(),
                    self.namespace.as_ref().map(Name::as_str),
                )?;
                (
                    document.spec,
                    document.metadata.namespace.or(self.namespace),
                )
            }
            None => {
                let controllers = (!self.controller.is_empty()).then_some(ControllersSource {
                    urls: self.controller,
                    tenant: self.tenant,
                    broker_scheme: self.broker_scheme,
                });
                let urls = Some(self.broker).filter(|urls| !urls.is_empty());
                (
                    PolicySpec {
                        brokers: Brokers {
                            controllers,
                            urls,
                            ..Brokers::default()
                        },
                        ..PolicySpec::default()
                    },
                    None,
                )
            }
        };
        let retention = Retention {
            max_age: self.max_age,
            tables: None,
            max_size_per_broker: self.max_size,
            max_responses_per_broker: self.max_responses,
            min_age: self.min_age,
        };
        let order = Order::new(
            &spec,
            Overrides {
                dry_run: self.dry_run,
                brokers: None,
                retention: Some(retention),
            },
            environment,
        )?;

        let login = match ["PINOT_USERNAME", "PINOT_PASSWORD", "PINOT_TOKEN"].map(|name| env::var(name).ok().filter(|value| !value.is_empty())) {
            [None, None, None] => None,
            [username, password, token] => Some(
                Login::new(username.as_deref(), password.as_deref(), token.as_deref())
                    .map_err(|_| anyhow!("set both PINOT_USERNAME and PINOT_PASSWORD, or only PINOT_TOKEN (on one line)"))?,
            ),
        };
        let read = |path: Option<PathBuf>| {
            path.map(|path| {
                fs::read(&path).with_context(|| format!("cannot read {}", path.display()))
            })
            .transpose()
        };
        let (ca, certificate, key) = (
            read(self.ca_file)?,
            read(self.cert_file)?,
            read(self.key_file)?,
        );
        let given = ca.is_some() || certificate.is_some();
        let tls = given
            .then(|| Tls::new(ca.as_deref(), certificate.as_deref().zip(key.as_deref())))
            .transpose()
            .context("cannot use --ca-file, --cert-file or --key-file")?;

        let named = spec.connection.unwrap_or_default();
        let connection = Connection {
            credentials_secret: named.credentials_secret.filter(|_| login.is_none()),
            controller_credentials_secret: named
                .controller_credentials_secret
                .filter(|_| login.is_none()),
            tls_secret: named.tls_secret.filter(|_| tls.is_none()),
            server_name: self.server_name.or(named.server_name),
        };
        Ok(Request {
            order,
            namespace,
            connection,
            login,
            tls,
        })
    }
}

impl Request {
    /// The client and the namespace, if the policy needs a cluster.
    async fn cluster(&self) -> anyhow::Result<Option<(Client, String)>> {
        let Connection {
            credentials_secret,
            controller_credentials_secret,
            tls_secret,
            ..
        } = &self.connection;
        let secret = [
            credentials_secret,
            controller_credentials_secret,
            tls_secret,
        ]
        .into_iter()
        .flatten()
        .next();
        let need = match (&self.order.source, secret) {
            (Source::Service(_) | Source::Pods { .. }, _) => "the policy finds its brokers in a cluster (without one, use --broker or --controller)".into(),
            (_, Some(name)) => format!("the policy names Secret {name} (without a cluster, set PINOT_USERNAME and PINOT_PASSWORD or PINOT_TOKEN, and --ca-file)"),
            (_, None) => return Ok(None),
        };
        let config = apiserver::config().await.context(need)?;
        let namespace = self
            .namespace
            .as_ref()
            .map_or(config.default_namespace.clone(), Name::to_string);
        Ok(Some((
            Client::try_from(config).context("cannot use the cluster's configuration")?,
            namespace,
        )))
    }

    fn complete(&self, mut credentials: Credentials) -> Credentials {
        for account in [&mut credentials.broker, &mut credentials.controller]
            .into_iter()
            .filter(|account| account.login.is_none())
        {
            let verb = if self.login.is_some() {
                "check"
            } else {
                "none were sent, so set"
            };
            *account = Account {
                login: self.login.clone(),
                advice: format!("{verb} PINOT_USERNAME and PINOT_PASSWORD, or PINOT_TOKEN"),
            };
        }
        Credentials {
            tls: self.tls.clone().unwrap_or(credentials.tls),
            ..credentials
        }
    }
}

pub async fn sweep(args: Args) -> Result<ExitCode, Error> {
    let (environment, output) = (Environment::default(), args.output);
    let request = args.request(&environment).map_err(Error::Usage)?;
    let spinner = Spinner::new();
    logs::init(logs::Format::Text, Level::INFO, {
        let spinner = spinner.clone();
        move || spinner.clone()
    });
    let cluster = request.cluster().await?;
    let terminated = termination()?;

    let (stop, progress) = (Stop::by_hand(), Progress::default());
    let cluster = cluster
        .as_ref()
        .map(|(client, namespace)| (client, namespace.as_str()));
    let cleanup = Cleanup {
        order: &request.order,
        environment: &environment,
        cluster,
        runner: "sweep",
        stop: &stop,
        progress: &progress,
    };
    let api = cluster
        .map(|(client, namespace)| Api::namespaced(client.clone(), namespace))
        .ok_or_else(|| "there is no cluster".to_owned());
    let secrets = Secrets {
        api,
        retry_for: request.order.settings.retry_for,
    };
    let credentials =
        async { Ok(request.complete(secrets.credentials(&request.connection).await?)) };
    let started = RunStatus {
        phase: Phase::Running,
        start_time: Some(whole_second(Timestamp::now())),
        ..RunStatus::default()
    };

    let watching = async {
        let interrupting = async {
            terminated.await;
            stop.stop(Reason::Interrupted, "the sweep was interrupted");
        };
        tokio::join!(interrupting, spinner.follow(&cleanup)).1
    };
    let status = tokio::select! {
        status = cleanup.run(credentials, started) => status,
        never = watching => never,
    };
    spinner.clear();

    print(match output {
        Output::Table => table::render(&status),
        Output::Json => serde_json::to_string_pretty(&status)? + "\n",
    })?;
    Ok(if status.phase == Phase::Succeeded {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
