//! `free`: has the operator bring brokers down to a size, and follows its run.

use std::{pin::pin, process::ExitCode, time::Duration};

use anyhow::{anyhow, bail};
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
};
use tokio::time::{Instant, sleep};

use super::{
    Error, Output,
    cluster::{ClusterFlags, policy_name},
    spinner::Spinner,
    table, termination,
};
use crate::{
    api::{
        ApiDuration, CleanupRun, Name, Phase, REQUESTED_BY_ANNOTATION, RunSpec, RunStatus, Size,
        show_bytes,
    },
    apiserver::{self, call},
    run::run_timeout,
};

pub const EXAMPLES: &str = "\
Examples:
  See who would lose what:
    response-store-operator free pinot pinot-broker-2 --to 5Gi --dry-run
  Bring every broker of the policy down to 5Gi:
    response-store-operator free pinot --to 5Gi

Expired responses are deleted first. Then responses of the tables that hold the most are deleted,
even young ones. Ctrl-C cancels the run.

Exit status: 0 every broker is within the size, 1 not so or not known, 2 bad usage.";

const PAUSE: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
pub struct Args {
    /// The ResponseStorePolicy
    #[arg(value_parser = policy_name)]
    policy: Name,
    /// Only these brokers, as inspect names them
    #[arg(value_name = "BROKER")]
    brokers: Vec<String>,
    /// The disk size to bring each broker down to, such as 5Gi
    #[arg(long, value_name = "SIZE")]
    to: Size,
    /// Show what would be deleted, and delete nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for an operator to take the run up
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    wait: ApiDuration,
    /// What to print at the end; json is the run's status
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,
    #[command(flatten)]
    cluster: ClusterFlags,
}

pub async fn free(args: Args) -> Result<ExitCode, Error> {
    let cluster = args.cluster.connect().await?;
    let policy = cluster.policy(&args.policy).await?;
    if policy.spec.is_dry() && !args.dry_run {
        let (name, namespace) = (&args.policy, &cluster.namespace);
        let patch = r#"--type merge -p '{"spec":{"dryRun":false}}'"#;
        return Err(anyhow!(
            "policy {name} has dryRun: true, so no run of it deletes: pass --dry-run, or turn it on with `kubectl patch rsp {name} -n {namespace} {patch}`"
        )
        .into());
    }

    let user = who_am_i(&cluster.client).await;

    // From here on Ctrl-C must not leave a run behind.
    let terminated = termination()?;
    let runs = Api::namespaced(cluster.client, &cluster.namespace);
    let name = create(&runs, &args, user).await?;
    let follower = Follower {
        runs,
        name,
        namespace: cluster.namespace,
        patience: args.wait.0,
        limit: run_timeout(&policy.spec) + args.wait.0,
        spinner: Spinner::new(),
    };
    let status = follower.follow(terminated).await;
    follower.spinner.clear();
    Ok(table::report(&status?, args.output)?)
}

async fn who_am_i(client: &kube::Client) -> Option<String> {
    let (reviews, question) = (Api::all(client.clone()), SelfSubjectReview::default());
    let answer = call(reviews.create(&PostParams::default(), &question)).await;
    answer.ok()?.status?.user_info?.username
}

async fn create(
    runs: &Api<CleanupRun>,
    args: &Args,
    user: Option<String>,
) -> anyhow::Result<String> {
    let spec = RunSpec {
        policy: args.policy.clone(),
        dry_run: args.dry_run,
        brokers: Some(args.brokers.clone()).filter(|brokers| !brokers.is_empty()),
        retention: None,
        free_to: Some(args.to),
    };
    let mut run = CleanupRun::new("", spec);
    let stem: String = args.policy.as_str().chars().take(40).collect();
    let name = format!(
        "{}-free-{:06x}",
        stem.trim_end_matches(['.', '-']),
        fastrand::u32(..1 << 24)
    );
    run.metadata.name = Some(name.clone());
    (run.annotations_mut()).extend(user.map(|user| (REQUESTED_BY_ANNOTATION.into(), user)));

    let refused = |error: apiserver::Error| match error.code() {
        Some(403) if !error.is_over_quota() => anyhow!(
            "cannot create a CleanupRun: {error}. You need get, create and delete on cleanupruns.responsestore.dev in this namespace: the runbook has a Role that grants them"
        ),
        _ => anyhow!("cannot create a CleanupRun: {error}"),
    };
    match call(runs.create(&PostParams::default(), &run)).await {
        Ok(_) => Ok(name),
        Err(error) if error.is_transient() => bail!("{error}: run {name} may have been created"),
        Err(error) => Err(refused(error)),
    }
}

struct Follower {
    runs: Api<CleanupRun>,
    name: String,
    namespace: String,
    /// For a sign of life, from the operator or the API server.
    patience: Duration,
    /// By when the operator would have ended a run that it had started.
    limit: Duration,
    spinner: Spinner,
}

impl Follower {
    /// The run's final status.
    async fn follow(&self, terminated: impl Future<Output = ()>) -> anyhow::Result<RunStatus> {
        let Self { name, spinner, .. } = self;
        spinner.note(&format!(
            "Created run {name} in namespace {}",
            self.namespace
        ));
        let mut terminated = pin!(terminated);
        let (mut answered, mut changed) = (Instant::now(), Instant::now());
        let (mut status, mut warned) = (RunStatus::default(), false);
        loop {
            let next = async {
                sleep(PAUSE).await;
                self.read().await
            };
            let read = tokio::select! {
                read = next => read,
                () = &mut terminated => return self.cancel("interrupted", "").await,
            };
            match read? {
                Ok(run) => {
                    answered = Instant::now();
                    let latest = run.status.unwrap_or_default();
                    if latest != status {
                        (status, changed) = (latest, answered);
                    }
                }
                Err(error) if answered.elapsed() >= self.patience => bail!(self.lost(&error)),
                Err(_) => continue,
            }
            let (silence, patience) = (changed.elapsed(), ApiDuration(self.patience));
            match status.phase {
                phase if phase.is_final() => return Ok(status),
                // An operator says what a run waits for.
                Phase::Pending if status.message.is_empty() && silence >= self.patience => {
                    let why = format!("no operator took the run up within {patience}");
                    let advice = ". Check that one runs and watches this namespace. To do without: kubectl get rsp POLICY -o yaml | kubectl response-store sweep -f - --free-to SIZE";
                    return self.cancel(&why, advice).await;
                }
                _ if silence >= self.limit => {
                    return self.cancel("the operator has gone silent", "").await;
                }
                Phase::Pending => spinner.say(format!("pending  {}", status.message)),
                _ => spinner.show(&status),
            }
            if silence >= self.patience && !std::mem::replace(&mut warned, true) {
                spinner.note(&format!(
                    "No news of the run for {patience}: a broker is slow, or the operator is down"
                ));
            }
        }
    }

    /// The inner error may pass.
    async fn read(&self) -> anyhow::Result<Result<CleanupRun, String>> {
        match call(self.runs.get(&self.name)).await {
            Ok(run) => Ok(Ok(run)),
            Err(error) if error.is_transient() => Ok(Err(error.to_string())),
            Err(error) if error.is_not_found() => {
                bail!("run {} was deleted, which cancels it", self.name)
            }
            Err(error) => bail!(self.lost(&error.to_string())),
        }
    }

    fn lost(&self, error: &str) -> String {
        let Self {
            name, namespace, ..
        } = self;
        format!(
            "{error}. The run may go on: see it with `kubectl get rsrun {name} -n {namespace}`, and delete it to cancel it"
        )
    }

    /// Deletes the run, so that it neither goes on nor starts long after. One that has ended
    /// meanwhile stays, since it is the record of what was deleted.
    async fn cancel(&self, why: &str, advice: &str) -> anyhow::Result<RunStatus> {
        let failed =
            |error: String| anyhow!(self.lost(&format!("{why}, and cannot cancel: {error}")));
        loop {
            let run = self.read().await?.map_err(failed)?;
            let unchanged = DeleteParams::default().preconditions(Preconditions {
                resource_version: run.resource_version(),
                uid: None,
            });
            let status = run.status.unwrap_or_default();
            if status.phase.is_final() {
                return Ok(status);
            }
            match call(self.runs.delete(&self.name, &unchanged)).await {
                Ok(_) if status.phase == Phase::Pending || status.dry_run => {
                    bail!("{why}: the run is cancelled, and nothing was deleted{advice}")
                }
                Ok(_) => bail!(
                    "{why}: the run is cancelled. It had deleted at least {} ({}); the operator's log names each",
                    status.counters.deleted,
                    show_bytes(status.counters.bytes_freed)
                ),
                Err(error) if error.is_conflict() => sleep(PAUSE).await,
                Err(error) => return Err(failed(error.to_string())),
            }
        }
    }
}
