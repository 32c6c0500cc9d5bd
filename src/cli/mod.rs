//! Flags and wiring.

/// Prints a line to standard error. A reader that has seen enough, such as `head`, is no reason to abort.
macro_rules! say {
    ($($argument:tt)*) => {{
        let _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{}\n", format_args!($($argument)*)));
    }};
}

mod check;
mod cluster;
mod forward;
mod free;
mod input;
mod inspect;
mod plugin;
mod preflight;
mod request;
mod run;
mod setup;
#[cfg(target_os = "linux")]
mod sidecar;
mod spinner;
mod sweep;
mod table;
mod why;

use std::{env, io::Write, process::ExitCode};

use anyhow::Context;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::api::crds;

/// Keeps the response stores of Apache Pinot brokers from filling the disk.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the operator
    Run(Box<run::Args>),
    /// Protect a workload's brokers with a volume, the sidecar and a policy; restarts them
    #[command(after_help = setup::EXAMPLES)]
    Setup(Box<setup::Args>),
    /// Show what the stores hold, and what would be deleted; never deletes
    #[command(after_help = inspect::EXAMPLES)]
    Inspect(Box<inspect::Args>),
    /// Say what became of a cursor
    #[command(after_help = why::EXAMPLES)]
    Why(Box<why::Args>),
    /// Have the operator bring brokers down to a size, now
    #[command(after_help = free::EXAMPLES)]
    Free(Box<free::Args>),
    /// Sweep once, now, without the operator
    #[command(after_help = sweep::EXAMPLES)]
    Sweep(Box<sweep::Args>),
    /// Read a broker's store from the disk for the operator, from inside the broker's pod
    #[cfg(target_os = "linux")]
    Sidecar(Box<sidecar::Args>),
    /// Check that an installed operator works, as `helm test` does
    Check(check::Args),
    /// Print the CustomResourceDefinitions
    Crds {
        /// Only this one
        #[arg(long)]
        kind: Option<Kind>,
    },
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    Policy,
    Run,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Table,
    Json,
}

/// Why a command ended early, which decides its exit code.
enum Error {
    /// Nothing was done: the flags or the file must change.
    Usage(anyhow::Error),
    Failed(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub fn main() -> ExitCode {
    let (arguments, mut parser) = (Vec::from_iter(env::args_os()), Cli::command());
    if plugin::is_named(&arguments, "kubectl_complete-response_store") {
        let words = arguments[1..]
            .iter()
            .map(|word| word.to_string_lossy().into());
        let candidates = plugin::complete(&plugin::as_plugin(parser), &Vec::from_iter(words));
        return print(candidates).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    if plugin::is_named(&arguments, "kubectl-response_store") {
        parser = plugin::as_plugin(parser);
    }
    let matches = parser.get_matches_from(plugin::subcommand_first(arguments));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let (error, code) = match execute(cli.command) {
        Ok(code) => return code,
        Err(Error::Failed(error)) => (error, 1),
        Err(Error::Usage(error)) => (error, 2),
    };
    say!("error: {error:#}");
    ExitCode::from(code)
}

fn execute(command: Command) -> Result<ExitCode, Error> {
    match command {
        Command::Run(args) => return block_on(run::run(*args)),
        Command::Setup(args) => return block_on(setup::setup(*args)),
        Command::Inspect(args) => return block_on(inspect::inspect(*args)),
        Command::Why(args) => return block_on(why::why(*args)),
        Command::Free(args) => return block_on(free::free(*args)),
        Command::Sweep(args) => return block_on(sweep::sweep(*args)),
        #[cfg(target_os = "linux")]
        Command::Sidecar(args) => return block_on(sidecar::sidecar(*args)),
        Command::Check(args) => return block_on(check::check(args)),
        Command::Crds { kind } => {
            for (_, crd) in [(Kind::Policy, crds::policy()), (Kind::Run, crds::run())]
                .iter()
                .filter(|(this, _)| kind.is_none_or(|kind| kind == *this))
            {
                print(format!("---\n{}", serde_yaml::to_string(crd)?))?;
            }
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(
                shell,
                &mut Cli::command(),
                env!("CARGO_PKG_NAME"),
                &mut script,
            );
            print(script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// One thread is enough, and is what keeps the process small: the work is waiting for brokers.
fn block_on(command: impl Future<Output = Result<ExitCode, Error>>) -> Result<ExitCode, Error> {
    // Some container runtimes start a process with room for 1024 files, which 256 brokers can fill.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files.maximum,
            ..files
        },
    );

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(command);
    // A DNS lookup cannot be cancelled, and must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// A reader that has seen enough, such as `head`, is no error.
fn print(text: impl AsRef<[u8]>) -> anyhow::Result<()> {
    match std::io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Catches SIGTERM and SIGINT from this call on, and resolves on the first.
fn termination() -> anyhow::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
