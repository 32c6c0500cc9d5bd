//! `sweep`: one run, now, with no operator.

mod flags;
mod policy_file;
mod request;
mod spinner;
mod table;

use std::{process::ExitCode, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use kube::Api;
use tracing::Level;

use super::{Error, print, termination};
use crate::{
    api::{Phase, Reason, RunStatus, whole_second},
    run::{Environment, Run, Secrets, Stop},
    sweep::{Progress, Stores},
    telemetry::logs,
};
use flags::Output;
pub use flags::{Args, EXAMPLES};
use spinner::Spinner;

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

    let (stop, progress) = (Arc::new(Stop::by_hand()), Progress::default());
    let cluster = cluster
        .as_ref()
        .map(|(client, namespace)| (client, namespace.as_str()));
    let cleanup = Run {
        spec: &request.spec,
        environment: &environment,
        cluster,
        runner: "sweep",
        stop: &stop,
        progress: &progress,
        stores: &Stores::default(),
        witness: None,
    };
    let api = cluster
        .map(|(client, namespace)| Api::namespaced(client.clone(), namespace))
        .ok_or_else(|| "there is no cluster".to_owned());
    let secrets = Secrets {
        api,
        retry_for: request.spec.settings.retry_for,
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
