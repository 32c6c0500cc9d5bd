//! `sidecar`: reads a broker's store from the disk, for the operator.

use std::process::ExitCode;

use super::Error;

#[derive(clap::Args)]
pub struct Args {}

pub async fn sidecar(_: Args) -> Result<ExitCode, Error> {
    Err(anyhow::anyhow!("this build has no sidecar").into())
}
