//! `setup`: its flags, and its dialogue with the user.

use std::{
    io::{IsTerminal, stdin},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, anyhow, ensure};
use futures::{FutureExt, future::LocalBoxFuture};
use tokio::signal::unix::{SignalKind, signal};

use super::{
    Error,
    cluster::{ClusterFlags, policy_name},
    input, print,
    spinner::Spinner,
    termination,
};
use crate::{
    api::{ApiDuration, Name, Size},
    setup::{
        self, Manifests, Namespace, Printout, Proposal, Route, Session, Target, User, Wishes,
        directory,
    },
};

pub const EXAMPLES: &str = "\
Examples:
  See the plan for the brokers in namespace pinot:
    response-store-operator setup -n pinot --dry-run
  Give each broker of one workload 20Gi:
    response-store-operator setup -n pinot statefulset/pinot-broker --size 20Gi
  Add it all to rendered manifests, with no cluster:
    helm template pinot pinot/pinot | response-store-operator setup -f - --image IMAGE >pinot.yaml
  Remove what setup added:
    response-store-operator setup -n pinot --undo

Before it touches a broker, setup checks the new pod with the API server, and runs a trial pod.
If the first broker does not come back, setup takes its change back.
Running it again changes only what a flag asks for.

Exit status: 0 the policy is Guarded or dry, 1 not so, 2 bad usage or a bad file.";

/// Far more than any chart renders.
const MAX_MIB: u64 = 64;

#[derive(clap::Args)]
pub struct Args {
    /// statefulset/NAME or deployment/NAME [default: the one whose pods have component=broker]
    workload: Option<Target>,
    /// The size of each broker's store [default: 10Gi]
    #[arg(long, value_name = "SIZE", conflicts_with = "undo")]
    size: Option<Size>,
    /// The class of the store's volume [default: the cluster's]
    #[arg(long, value_name = "NAME", conflicts_with = "undo")]
    storage_class: Option<Name>,
    /// Use an emptyDir on the node's disk, for a cluster that has no storage class
    #[arg(long, conflicts_with_all = ["storage_class", "undo"])]
    empty_dir: bool,
    /// The sidecar's image [default: the running operator's]
    #[arg(long, value_parser = image, conflicts_with = "undo")]
    image: Option<String>,
    /// Where the broker keeps its responses [default: what its ConfigMap sets, or Pinot's default]
    #[arg(long, value_name = "PATH", value_parser = directory, conflicts_with = "undo")]
    data_dir: Option<PathBuf>,
    /// Where it writes them first [default: what its ConfigMap sets, or Pinot's default]
    #[arg(long, value_name = "PATH", value_parser = directory, conflicts_with = "undo")]
    temp_dir: Option<PathBuf>,
    /// The Secret with Pinot's credentials, for a policy that setup makes
    #[arg(long, value_name = "NAME", conflicts_with = "undo")]
    credentials_secret: Option<Name>,
    /// The policy to use or to make [default: the one that has these brokers]
    #[arg(long, value_name = "NAME", value_parser = policy_name, conflicts_with = "undo")]
    policy: Option<Name>,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print these manifests with the addition and a policy, and contact no cluster; - is standard input
    #[arg(short, long, value_name = "PATH", conflicts_with = "undo")]
    file: Option<PathBuf>,
    /// Print a patch of the workload and the policy, and change nothing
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

fn image(text: &str) -> anyhow::Result<String> {
    ensure!(
        !text.is_empty() && !text.contains(char::is_whitespace),
        "write an image, such as registry.example/response-store-operator:1.0.0"
    );
    Ok(text.into())
}

impl Args {
    fn wishes(&self) -> Wishes {
        Wishes {
            workload: self.workload.clone(),
            size: self.size,
            storage_class: self.storage_class.clone(),
            empty_dir: self.empty_dir,
            image: self.image.clone(),
            data_dir: self.data_dir.clone(),
            temp_dir: self.temp_dir.clone(),
            credentials_secret: self.credentials_secret.clone(),
            policy: self.policy.clone(),
        }
    }
}

pub async fn setup(args: Args) -> Result<ExitCode, Error> {
    if let Some(path) = &args.file {
        let bad_file = |error: anyhow::Error| Error::Usage(error.context(input::name(path)));
        let text = input::read(path, MAX_MIB, "only Pinot's manifests").map_err(bad_file)?;
        let manifests = Manifests::parse(&text)
            .map_err(|error| bad_file(input::with_likely_cause(error, &text)))?;
        let namespace = args.cluster.namespace.as_ref().map(Name::as_str);
        show(&manifests.protect(namespace, &args.wishes())?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let terminal = Terminal {
        spinner: Spinner::new(),
        is_dry_run: args.dry_run,
        has_agreed: args.yes,
    };
    let outcome = execute(&args, &terminal).await;
    terminal.spinner.clear();
    match outcome {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) if error.is::<NoTerminal>() => Err(Error::Usage(error)),
        Err(error) => Err(Error::Failed(error)),
    }
}

async fn execute(args: &Args, terminal: &Terminal) -> anyhow::Result<()> {
    let namespace = Namespace::open(args.cluster.config().await?)?;
    let route = args
        .output
        .map_or(Route::Apply, |Format::Yaml| Route::Patch);
    let live = match namespace.survey(args.workload.as_ref(), route).await {
        Err(error) if args.undo => Err(anyhow!(
            "{error:#}\nIf the brokers are gone, only a policy and the Secret response-store-sidecar can be left: delete them with kubectl."
        )),
        live => live,
    }?;
    if route == Route::Patch {
        return show(&setup::patch(&live, &args.wishes())?);
    }
    let mut command = vec![format!(
        "kubectl response-store setup {} -n {}",
        live.workload.target, namespace.name
    )];
    command.extend(args.cluster.to_repeat());
    let session = Session {
        namespace,
        live,
        user: terminal,
        timeout: args.timeout.0,
        command: command.join(" "),
    };
    match args.undo {
        true => setup::undo(&session).await,
        false => setup::protect(&session, &args.wishes()).await,
    }
}

fn show(printout: &Printout) -> anyhow::Result<()> {
    print(&printout.yaml)?;
    for note in &printout.notes {
        say!("{note}");
    }
    Ok(())
}

#[derive(Debug, thiserror::Error)]
#[error("there is no terminal to ask on: pass --yes to carry out this plan")]
struct NoTerminal;

struct Terminal {
    spinner: Spinner,
    is_dry_run: bool,
    has_agreed: bool,
}

impl User for Terminal {
    fn agrees_to(&self, proposal: &Proposal) -> anyhow::Result<bool> {
        let namespace = &proposal.namespace;
        let mut text = match proposal.changes.is_empty() {
            true => format!("There is nothing to change in namespace {namespace}.\n"),
            false => format!("The plan for namespace {namespace}:\n"),
        };
        text.extend(proposal.changes.iter().map(|line| format!("  - {line}\n")));
        text.extend(proposal.notes.iter().map(|line| format!("{line}\n")));
        print(text)?;
        if !self.is_dry_run && !self.has_agreed && !proposal.changes.is_empty() {
            ask()?;
        }
        Ok(!self.is_dry_run)
    }

    fn done(&self, step: &str) {
        self.spinner.note(&format!("✓ {step}"));
    }

    fn warn(&self, problem: &str) {
        self.spinner.note(&format!("! {problem}"));
    }

    fn waiting(&self, progress: String) {
        self.spinner.say(progress);
    }

    fn interruption(&self) -> anyhow::Result<LocalBoxFuture<'static, ()>> {
        let terminated = termination()?;
        let mut hangup = signal(SignalKind::hangup()).context("cannot catch SIGHUP")?;
        let either = async move {
            tokio::select! {
                () = terminated => {}
                _ = hangup.recv() => {}
            }
        };
        Ok(either.boxed_local())
    }
}

fn ask() -> anyhow::Result<()> {
    ensure!(stdin().is_terminal(), NoTerminal);
    say!("Go on? [y/N]");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    ensure!(
        ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
        "you did not answer yes, so nothing was changed"
    );
    Ok(())
}
