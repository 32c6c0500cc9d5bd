//! `setup -o yaml`: the change as a patch and a policy, for somebody who applies it through Git.

use super::{live::Live, plan::plan, wishes::Wishes};
use crate::api::CREDENTIALS_LABEL;

/// Manifests, and what their reader should know.
pub struct Printout {
    pub yaml: String,
    pub notes: Vec<String>,
}

pub fn patch(live: &Live, wishes: &Wishes) -> anyhow::Result<Printout> {
    let (plan, namespace) = (plan(live, wishes)?, &live.namespace);
    let mut yaml = String::new();
    for object in plan.workload.iter().chain(&plan.whole_policy(live)) {
        yaml += &format!("---\n{}", serde_yaml::to_string(object)?);
    }
    let mut notes = plan.notes;
    notes.extend(plan.token_secret.map(|name| {
        format!("The sidecar also needs a Secret {name} in namespace {namespace}, with a random key `token` and the label {CREDENTIALS_LABEL}=true.")
    }));
    Ok(Printout { yaml, notes })
}
