//! `setup --undo`: removes what `setup` added, and nothing else.

use anyhow::{anyhow, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{
    namespace::Write,
    owner::{self, Owned},
    plan::{bare_policy, removal, restart_warning},
    pod,
    reversal::Reversal,
    rollout::{Patience, Rollout, blocks_rollout},
    session::Session,
    user::Proposal,
};

/// The policy and the Secret go last, so that brokers are guarded for as long as they have the volume.
/// Whatever ends it early, running it again does the rest.
pub async fn undo(session: &Session<'_>) -> anyhow::Result<()> {
    let (namespace, live) = (&session.namespace, &session.live);
    let (mut removal, target) = (removal(live), &live.workload.target);
    let (mut changes, mut notes, mut reversals) = (Vec::new(), Vec::new(), Vec::new());
    ensure_removable(session, removal.from_workload).await?;
    if removal.from_workload {
        changes.push(format!("Remove the sidecar and its volumes from {target}."));
        notes.push(restart_warning(&live.workload));
    } else if pod::sidecar(&live.workload.pod).is_none() {
        // An earlier run has restored the template, and ended before it had freed the broker.
        let stuck = (live.pods.iter()).filter(|pod| blocks_rollout(&live.workload, pod, true));
        changes.extend(stuck.map(|pod| {
            format!(
                "Delete pod {}, which still has the sidecar, unless it becomes ready.",
                pod.name_any()
            )
        }));
    }
    for policy in removal.policies {
        changes.push(format!("Delete policy {}, with any changes that you made to it. Nothing will guard the brokers then.", policy.name_any()));
        reversals.push(Reversal::DeletePolicy(policy.clone().into()));
    }
    for name in removal.sidecar_from.iter().map(|policy| policy.name_any()) {
        let bare = bare_policy(live, &name);
        let future = namespace.apply_policy(&name, &bare, Write::DryRun).await?;
        changes.push(match future.spec.sidecar {
            None => format!("Remove the sidecar from policy {name}."),
            Some(_) => {
                removal.secret = None;
                format!("Leave the sidecar in policy {name}, and its Secret, to somebody else who sets it too.")
            }
        });
        reversals.push(Reversal::ApplyToPolicy(name, bare));
    }
    if let Some(name) = removal.secret
        && let Some(secret) = namespace.get::<Secret>(&name).await?
    {
        if owner::has_created(&secret.metadata) {
            changes.push(format!("Delete Secret {name}."));
            reversals.push(Reversal::DeleteSecret(secret.into()));
        } else if !Owned::of(&secret.metadata).is_nothing() {
            changes.push(format!(
                "Remove the sidecar's certificate from Secret {name}."
            ));
            reversals.push(Reversal::RemoveCertificate(name));
        }
    }
    let proposal = Proposal {
        namespace: namespace.name.clone(),
        changes,
        notes,
    };
    if !session.user.agrees_to(&proposal)? || proposal.changes.is_empty() {
        return Ok(());
    }

    let mut workload = live.workload.clone();
    if removal.from_workload {
        workload = (namespace.apply_workload(target, &workload.bare(), Write::Real)).await?;
        session.done(format!("Changed {target}"));
    }
    let rolled_out = Rollout::new(session, &workload, &live.pods, Patience::Usual)
        .follow()
        .await;
    rolled_out.map_err(|error| anyhow!("{error:#}\nTo go on: {} --undo", session.command))?;
    session.done("Every broker is ready");
    for reversal in reversals {
        reversal.carry_out(session).await?;
    }
    Ok(())
}

/// A field stays for as long as any other manager has set it.
async fn ensure_removable(session: &Session<'_>, owns_fields: bool) -> anyhow::Result<()> {
    let present = &session.live.workload;
    let (target, bare) = (&present.target, present.bare());
    let future = match owns_fields {
        true => {
            (session
                .namespace
                .apply_workload(target, &bare, Write::DryRun))
            .await?
        }
        false => present.clone(),
    };
    let volumes = pod::VOLUMES.into_iter();
    let volumes = Vec::from_iter(volumes.filter(|name| pod::volume(&future.pod, name).is_some()));
    ensure!(
        !pod::has_addition(&future.pod),
        "somebody else has set the addition in {target}, perhaps from Git or from a backup, so nothing was changed. Remove the init container {}, and the volumes {} with their mounts, where they were set. Then run --undo again for the policy and the Secret",
        pod::SIDECAR,
        volumes.join(", ")
    );
    pod::ensure_mounts_stay(&session.live.original(), &future.pod)
}
