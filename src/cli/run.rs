//! `run`: the operator.

use std::{
    env,
    net::SocketAddr,
    pin::pin,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Context;
use tokio::{net::TcpListener, time::timeout};
use tracing::{Level, info, warn};

use super::{Error, preflight, termination};
use crate::{
    api::{ApiDuration, Name, SourceKind},
    apiserver,
    controller::{Operator, Settings},
    kubeconfig,
    leader::{Candidate, Elector, LeaseRef, Seat, Timings},
    pinot::{AllowedHosts, HostPattern},
    run::Environment,
    telemetry::{Metrics, logs, server},
};

/// For each step of a shutdown, so that an absent API server cannot hold it up.
const SHUTDOWN_STEP: Duration = Duration::from_secs(4);

#[derive(clap::Args)]
pub struct Args {
    /// The Lease that elects the leader
    #[arg(long, value_name = "NAME", default_value = "response-store-operator")]
    lease_name: Name,
    /// Its namespace [default: the operator's own]
    #[arg(long, value_name = "NAMESPACE", env = "POD_NAMESPACE")]
    lease_namespace: Option<Name>,
    /// How long a standby waits for a silent leader
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    lease_duration: ApiDuration,
    /// How long a leader that cannot renew goes on deleting
    #[arg(long, value_name = "DURATION", default_value = "10s")]
    renew_deadline: ApiDuration,
    /// The time between renewals
    #[arg(long, value_name = "DURATION", default_value = "2s")]
    retry_period: ApiDuration,
    /// Only these namespaces [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    watch_namespaces: Vec<Name>,
    /// The ways in which a policy may find brokers
    #[arg(
        long,
        value_name = "A,B",
        value_delimiter = ',',
        default_value = "service,pods,controllers,urls"
    )]
    broker_sources: Vec<SourceKind>,
    /// What `urls` and `controllers` may reach: names, *.suffixes and CIDRs [default: all]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    allowed_hosts: Vec<HostPattern>,
    /// Never read a Secret; a policy that names one fails
    #[arg(long)]
    no_secrets: bool,
    /// The cluster's DNS domain, which ends the names of pods
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local")]
    cluster_domain: Name,
    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8080")]
    listen: SocketAddr,
    /// Name tables in the metrics also for policies that have credentials
    #[arg(long)]
    metrics_table_names: bool,
    /// The form of log lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: logs::Format,
    /// error, warn, info, debug or trace
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
    /// Which deleted responses get a log line each
    #[arg(long, value_name = "WHICH", default_value = "unexpired")]
    log_deletes: LoggedDeletes,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum LoggedDeletes {
    Unexpired,
    All,
}

pub async fn run(args: Args) -> Result<ExitCode, Error> {
    let timings = Timings::new(
        args.lease_duration.0,
        args.renew_deadline.0,
        args.retry_period.0,
    )
    .map_err(|error| Error::Usage(error.into()))?;
    logs::init(args.log_format, args.log_level, std::io::stderr);
    let mut terminated = pin!(termination()?);
    let mut config = kubeconfig::find(None, None).await?;
    apiserver::drop_silent_connections(&mut config);
    let client = kubeconfig::client(config.clone())?;

    // Bound before the election, and until the exit: holding it proves that a predecessor is dead.
    let listener = TcpListener::bind(args.listen).await.with_context(|| {
        format!(
            "cannot listen on {} (choose another with --listen)",
            args.listen
        )
    })?;
    let listen = listener.local_addr()?.to_string();
    let (metrics, ready) = (
        Arc::new(Metrics::new(args.metrics_table_names)),
        Arc::new(AtomicBool::new(false)),
    );
    tokio::spawn(server::serve(listener, metrics.clone(), ready.clone()));

    let [pod_name, pod_uid] =
        ["POD_NAME", "POD_UID"].map(|name| env::var(name).ok().filter(|value| !value.is_empty()));
    let host = pod_name
        .clone()
        .unwrap_or_else(|| gethostname::gethostname().to_string_lossy().into());
    let identity = format!("{host}_{:012x}", fastrand::u64(..1 << 48));
    let lease = LeaseRef {
        namespace: args
            .lease_namespace
            .map_or(config.default_namespace.clone(), |name| name.to_string()),
        name: args.lease_name.to_string(),
    };
    let mut namespaces: Vec<_> = args.watch_namespaces.iter().map(Name::to_string).collect();
    namespaces.sort();
    namespaces.dedup();

    let check = preflight::Preflight {
        client: &client,
        server: &config.cluster_url,
        lease: &lease,
        namespaces: &namespaces,
    };
    tokio::select! {
        // A pod that exited here would be held back for minutes after the fault had gone.
        result = check.run(pod_name.is_some()) => result?,
        () = &mut terminated => return Ok(ExitCode::SUCCESS),
    }
    ready.store(true, Ordering::Relaxed);
    info!(version = env!("CARGO_PKG_VERSION"), identity, %lease, listen, "started");

    let candidate = Candidate {
        identity: identity.clone(),
        seat: pod_uid.map(|pod_uid| Seat { pod_uid, listen }),
    };
    let elector = Elector::start(config, lease.clone(), candidate, timings)?;
    metrics.follow(elector.leadership());
    let environment = Environment {
        sources: args.broker_sources,
        hosts: AllowedHosts(args.allowed_hosts),
        cluster_domain: args.cluster_domain.to_string(),
        log_expired: args.log_deletes == LoggedDeletes::All,
        ..Environment::default()
    };
    let operator = Operator::new(
        client,
        Settings {
            identity,
            lease: lease.to_string(),
            namespaces,
            read_secrets: !args.no_secrets,
            environment,
        },
        metrics,
    );
    tokio::select! {
        () = operator.serve(elector.leadership()) => {}
        () = terminated => info!("shutting down"),
    }

    let was_leading = elector.leadership().is_leading();
    if timeout(SHUTDOWN_STEP, operator.shut_down()).await.is_err() {
        warn!("not every run could be recorded; the next leader will reap the rest");
    }
    if timeout(SHUTDOWN_STEP, elector.resign()).await.is_err() {
        warn!("the Lease could not be released, and will expire");
    } else if was_leading {
        let _ = timeout(2 * SHUTDOWN_STEP, operator.mark_unguarded(&lease)).await;
    }
    Ok(ExitCode::SUCCESS)
}
