//! Shows the user a plan, and asks whether to carry it out.

use std::io::{IsTerminal, stdin};

use anyhow::anyhow;

use super::{
    plan::{Addition, Store, quantity},
    workload::{Strategy, Workload},
};
use crate::cli::{Error, print};

/// What is about to happen, in sentences.
#[derive(Default)]
pub struct Proposal {
    pub changes: Vec<String>,
    pub notes: Vec<String>,
}

/// How the user's answer is got.
#[derive(Clone, Copy)]
pub enum Consent {
    Ask,
    Given,
    /// It is a dry run.
    Withheld,
}

impl Proposal {
    /// Shows it, and returns whether to go on. A user who declines gets an error.
    pub fn put(&self, namespace: &str, consent: Consent) -> Result<bool, Error> {
        let mut text = match self.changes.is_empty() {
            true => format!("There is nothing to change in namespace {namespace}.\n"),
            false => format!("The plan for namespace {namespace}:\n"),
        };
        text.extend(self.changes.iter().map(|line| format!("  - {line}\n")));
        text.extend(self.notes.iter().map(|line| format!("{line}\n")));
        print(text)?;
        match consent {
            Consent::Withheld => Ok(false),
            Consent::Ask if !self.changes.is_empty() => ask().map(|()| true),
            _ => Ok(true),
        }
    }
}

fn ask() -> Result<(), Error> {
    if !stdin().is_terminal() {
        return Err(Error::Usage(anyhow!(
            "there is no terminal to ask on: pass --yes to carry out this plan"
        )));
    }
    say!("Go on? [y/N]");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(anyhow!("you did not answer yes, so nothing was changed").into()),
    }
}

/// What each pod of `workload` is going to have.
pub fn describe(addition: &Addition, workload: &Workload) -> Vec<String> {
    let target = &workload.target;
    let data = addition.directories.data.display();
    let volume = match &addition.store {
        Store::Claim { size, class } => {
            let class = class.as_ref().map(|class| format!("storage class {class}"));
            let class = class.unwrap_or("the default storage class".into());
            format!(
                "Give each broker a volume of {}, of {class}, at {data}.",
                quantity(*size)
            )
        }
        Store::EmptyDir { size } => {
            format!(
                "Give each broker an emptyDir of {} at {data}.",
                quantity(*size)
            )
        }
        Store::Kept(mount) => format!("Keep the volume {}, which holds {data}.", mount.name),
    };
    let temp = addition.directories.temp.display();
    let temp = match &addition.kept_temp {
        Some(mount) => format!("Keep the volume {} at {temp}.", mount.name),
        None => format!("Give each broker an emptyDir for temporary files at {temp}."),
    };
    let sidecar = format!(
        "Run the sidecar in the pods of {target}, from {}.",
        addition.image
    );
    vec![sidecar, volume, temp]
}

/// What a change of its template does to a workload's brokers.
pub fn restart_warning(workload: &Workload) -> String {
    const LOSS: &str = "Cursors that are stored in a pod are lost with it.";
    match (workload.strategy, workload.replicas) {
        (Strategy::Held(why), _) => {
            format!("The brokers must restart, but the workload waits: {why}. {LOSS}")
        }
        (_, 1) => {
            format!("The only broker will restart, and queries may fail until it is back. {LOSS}")
        }
        (Strategy::AllAtOnce, count) => format!(
            "All {count} brokers will restart at once, and queries will fail until they are back. {LOSS}"
        ),
        (Strategy::Rolling, count) if workload.could_lose_another() => format!(
            "Only {} of the {count} brokers are ready, and those may restart first, so that queries fail. {LOSS}",
            workload.rollout.ready
        ),
        (Strategy::Rolling, count) => format!("The {count} brokers will restart in turn. {LOSS}"),
    }
}
