//! The parts of a plan that differ from what a cluster has, found by dry runs.

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{
    namespace::Write,
    plan::{Plan, describe, restart_warning},
    pod, secret,
    session::Session,
    user::Proposal,
    workload::Workload,
};

#[derive(Default)]
pub struct Changes {
    /// The name of the Secret to create, with a token.
    pub new_secret: Option<String>,
    /// The name of the Secret to which a certificate is to be added.
    pub certificate_in: Option<String>,
    /// The fields to apply to the policy.
    pub policy: Option<Value>,
    /// The fields to apply to the workload, and the workload as it is then going to be.
    pub workload: Option<(Value, Workload)>,
}

impl Changes {
    pub async fn find(session: &Session<'_>, plan: &Plan) -> anyhow::Result<Self> {
        let (namespace, mut changes) = (&session.namespace, Self::default());
        if let Some(name) = &plan.credentials_secret {
            let credentials = namespace.get(name).await?.with_context(|| {
                format!("there is no Secret {name} in namespace {}: create it with the keys username and password, or the key token", namespace.name)
            })?;
            secret::ensure_usable(&credentials, &["password", "token"])?;
        }
        if let Some(name) = &plan.token_secret {
            let existing = namespace.get(name).await?;
            match &existing {
                Some(existing) => secret::ensure_usable(existing, &["token"])?,
                None => changes.new_secret = Some(name.clone()),
            }
            if plan.needs_certificate && !secret::has_certificate(&existing.unwrap_or_default())? {
                changes.certificate_in = Some(name.clone());
            }
        }
        if let (Some(fields), name) = (&plan.policy, &plan.policy_name) {
            let after = namespace.apply_policy(name, fields, Write::DryRun).await?;
            let before = session.live.policy(name).map(|it| json!(it.spec));
            changes.policy = (before != Some(json!(after.spec))).then(|| fields.clone());
        }
        changes.workload = workload_change(session, plan).await?;
        Ok(changes)
    }

    pub fn proposal(&self, session: &Session<'_>, plan: &Plan) -> Proposal {
        let (live, name) = (&session.live, &plan.policy_name);
        let (mut changes, mut notes) = (Vec::new(), plan.notes.clone());
        if let Some(addition) = plan.addition.as_ref().filter(|_| self.workload.is_some()) {
            changes.extend(describe(addition, &live.workload));
            notes.extend(plan.effects.clone());
            notes.push(restart_warning(&live.workload));
        }
        if let Some(name) = &self.new_secret {
            changes.push(format!(
                "Create Secret {name}, with a new token for the sidecar."
            ));
        }
        if let Some(name) = &self.certificate_in {
            changes.push(format!("Add a self-signed certificate to Secret {name}. The operator will accept no other from a sidecar."));
        }
        changes.extend(self.policy.as_ref().map(|fields| match live.policy(name) {
            None => format!("Create policy {name}. It deletes expired responses, and live ones when a store is nearly full."),
            Some(before) if before.spec.sidecar.is_none() => format!("Add the sidecar to policy {name}."),
            Some(_) => format!("Set these fields of policy {name}: {}", fields["spec"]),
        }));
        Proposal {
            namespace: session.namespace.name.clone(),
            changes,
            notes,
        }
    }
}

async fn workload_change(
    session: &Session<'_>,
    plan: &Plan,
) -> anyhow::Result<Option<(Value, Workload)>> {
    let (live, present) = (&session.live, &session.live.workload);
    let target = &present.target;
    ensure!(
        present.replicas > 0,
        "{target} has no replicas, so setup could not see whether its brokers start: scale it up first"
    );
    let Some(addition) = &plan.addition else {
        return Ok(None);
    };
    let mut fields = present.bare();
    fields["spec"] = json!({"template": addition.template()});
    let future = session
        .namespace
        .apply_workload(target, &fields, Write::DryRun)
        .await?;
    // An annotation alone is not worth a restart.
    if future.pod == present.pod {
        return Ok(None);
    }
    pod::ensure_mounts_stay(&live.original(), &future.pod)?;
    // A later run may be the very thing that mends a rollout.
    ensure!(
        present.is_rolled_out() || live.own_sidecar().is_some() && !present.could_lose_another(),
        "{target} has {} of {} brokers ready and {} up to date, and a restart now could take down the rest: run setup when all are",
        present.rollout.ready,
        present.replicas,
        present.rollout.updated
    );
    Ok(Some((fields, future)))
}
