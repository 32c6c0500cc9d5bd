//! `setup`: takes a workload's brokers from unprotected to `Guarded`, without risking them.
//!
//! `plan` decides what to write, with no I/O. `protect` checks that in dry runs and in a trial pod,
//! writes it, and follows the rollout. `undo` takes it back.

mod admission;
mod dialogue;
mod follow;
mod live;
mod made;
mod namespace;
mod owner;
mod plan;
mod pod;
mod protect;
mod quota;
mod secret;
mod session;
mod trial;
mod trouble;
mod undo;
mod wishes;
mod workload;

use std::process::ExitCode;

use self::{
    dialogue::Consent, namespace::Namespace, plan::Plan, session::Session, wishes::Wishes,
    workload::Target,
};
use super::{Error, cluster::ClusterFlags, print, spinner::Spinner};
use crate::api::{ApiDuration, CREDENTIALS_LABEL};

pub const EXAMPLES: &str = "\
Examples:
  See the plan for the brokers in namespace pinot:
    response-store-operator setup -n pinot --dry-run
  Give each broker of one workload 20Gi:
    response-store-operator setup -n pinot statefulset/pinot-broker --size 20Gi
  Remove what setup added:
    response-store-operator setup -n pinot --undo

Before it touches a broker, setup checks the new pod with the API server, and runs a trial pod.
Running it again changes only what a flag asks for.

Exit status: 0 the policy is Guarded or dry, 1 not so, 2 bad usage.";

#[derive(clap::Args)]
pub struct Args {
    /// statefulset/NAME or deployment/NAME [default: the one whose pods have component=broker]
    workload: Option<Target>,
    #[command(flatten)]
    wishes: Wishes,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the partial workload and the policy, and change nothing
    #[arg(short, long, value_name = "FORMAT", conflicts_with = "undo")]
    output: Option<Format>,
    /// Do not ask; required without a terminal
    #[arg(short, long)]
    yes: bool,
    /// Remove what setup added
    #[arg(long)]
    undo: bool,
    /// How long to wait for the trial pod, for each broker, and for the policy
    #[arg(long, value_name = "DURATION", default_value = "5m")]
    timeout: ApiDuration,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Yaml,
}

pub async fn setup(args: Args) -> Result<ExitCode, Error> {
    let cluster = args.cluster.connect().await?;
    let namespace = Namespace {
        client: cluster.client,
        name: cluster.namespace,
    };
    let live = match namespace.survey(args.workload.as_ref()).await {
        Err(error) if args.undo => Err(anyhow::anyhow!(
            "{error:#}\nIf the brokers are gone, only a policy and the Secret response-store-sidecar can be left: delete them with kubectl."
        )),
        live => live,
    }?;
    let mut command = vec![format!(
        "kubectl response-store setup {} -n {}",
        live.workload.target, namespace.name
    )];
    command.extend(args.cluster.to_repeat());
    let session = Session {
        namespace,
        live,
        consent: match (args.dry_run, args.yes) {
            (true, _) => Consent::Withheld,
            (false, true) => Consent::Given,
            (false, false) => Consent::Ask,
        },
        timeout: args.timeout.0,
        command: command.join(" "),
        spinner: Spinner::new(),
    };
    let outcome = execute(&session, &args).await;
    session.spinner.clear();
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn execute(session: &Session, args: &Args) -> Result<(), Error> {
    if args.undo {
        return undo::undo(session).await;
    }
    let plan = plan::plan(&session.live, &args.wishes)?;
    match args.output {
        Some(Format::Yaml) => Ok(print_objects(&plan, &session.live)?),
        None => protect::protect(session, &plan).await,
    }
}

/// It only reads the cluster, so that somebody who changes it through Git can run it.
fn print_objects(plan: &Plan, live: &live::Live) -> anyhow::Result<()> {
    let namespace = &live.namespace;
    for object in plan.workload.iter().chain(&plan.whole_policy(live)) {
        print(format!("---\n{}", serde_yaml::to_string(object)?))?;
    }
    for note in &plan.notes {
        say!("{note}");
    }
    if let Some(name) = &plan.token_secret {
        say!(
            "The sidecar also needs a Secret {name} in namespace {namespace}, with a random key `token` and the label {CREDENTIALS_LABEL}=true."
        );
    }
    Ok(())
}
