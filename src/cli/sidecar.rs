//! `sidecar`: reads a broker's store from the disk, for the operator.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::anyhow;
use tokio::{net::TcpListener, time::sleep};
use tracing::{Level, info, warn};

use super::{Error, termination};
use crate::{
    sidecar::{Credentials, Watcher, serve},
    telemetry::logs,
};

#[derive(clap::Args)]
pub struct Args {
    /// The directory in which the broker keeps its responses
    #[arg(
        long,
        value_name = "PATH",
        default_value = "/tmp/broker/responseStore/data"
    )]
    data_dir: PathBuf,
    /// The directory in which the broker writes them first
    #[arg(
        long,
        value_name = "PATH",
        default_value = "/tmp/broker/responseStore/temp"
    )]
    temp_dir: PathBuf,
    /// The address to answer on
    #[arg(long, value_name = "ADDRESS", default_value = "0.0.0.0:8199")]
    listen: SocketAddr,
    /// The token that callers must send; while the file is missing or empty, all are refused
    #[arg(
        long,
        value_name = "PATH",
        default_value = "/var/run/secrets/response-store/token"
    )]
    token_file: PathBuf,
    /// Answer callers that send no token; only for a Pinot that has no login itself
    #[arg(long, conflicts_with = "token_file")]
    allow_anonymous: bool,
    /// Serve HTTPS with this certificate, as PEM
    #[arg(long, value_name = "PATH", requires = "tls_key_file")]
    tls_cert_file: Option<PathBuf>,
    /// The certificate's key, as PEM
    #[arg(long, value_name = "PATH", requires = "tls_cert_file")]
    tls_key_file: Option<PathBuf>,
    /// The most responses to keep track of; a million take about 70 MiB of memory
    #[arg(long, value_name = "COUNT", default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    max_responses: u32,
}

/// Once its flags are accepted it ends only on a signal: a sidecar that stops makes its pod unready.
pub async fn sidecar(args: Args) -> Result<ExitCode, Error> {
    if args.data_dir.starts_with(&args.temp_dir) || args.temp_dir.starts_with(&args.data_dir) {
        let problem =
            "--data-dir and --temp-dir must be two directories, and neither inside the other";
        return Err(Error::Usage(anyhow!(problem)));
    }
    logs::init(logs::Format::Text, Level::INFO, std::io::stderr);
    let terminated = termination()?;
    let credentials = Credentials {
        token_file: Some(args.token_file).filter(|_| !args.allow_anonymous),
        tls_files: args.tls_cert_file.zip(args.tls_key_file),
    };
    let watcher = Watcher::new(args.data_dir, args.temp_dir, args.max_responses as usize);
    let index = watcher.index.clone();
    std::thread::Builder::new().spawn(|| watcher.run())?;
    tokio::select! {
        () = terminated => Ok(ExitCode::SUCCESS),
        never = async { serve(listen(args.listen).await, index, credentials).await } => never,
    }
}

async fn listen(address: SocketAddr) -> TcpListener {
    loop {
        match TcpListener::bind(address).await {
            Ok(listener) => {
                info!(address = %listener.local_addr().unwrap_or(address), "listening");
                return listener;
            }
            Err(error) => warn!("cannot listen on {address}, trying again: {error}"),
        }
        sleep(Duration::from_secs(5)).await;
    }
}
