//! `setup --undo`: removes what `setup` added, and nothing else.

use anyhow::{anyhow, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{
    dialogue::{Proposal, restart_warning},
    namespace::Write,
    owner::Owned,
    plan::{bare_policy, removal},
    pod,
    session::Session,
};
use crate::cli::Error;

/// The policy and the Secret go last, so that brokers are guarded for as long as they have the volume.
/// Whatever ends it early, running it again does the rest.
pub async fn undo(session: &Session) -> Result<(), Error> {
    let (namespace, live) = (&session.namespace, &session.live);
    let removal = removal(live);
    let secret: Option<Secret> = match &removal.secret {
        Some(name) => namespace.get(name).await?,
        None => None,
    };
    let mut secret = secret.filter(|secret| !Owned::of(&secret.metadata).is_nothing());

    let mut proposal = Proposal {
        changes: removal.lines(live),
        notes: Vec::new(),
    };
    let deletion = |secret: &Secret| format!("Delete Secret {}.", secret.name_any());
    proposal.changes.extend(secret.as_ref().map(deletion));
    if removal.from_workload {
        ensure_removable(session).await?;
        proposal.notes.push(restart_warning(&live.workload));
    }
    if !proposal.put(&namespace.name, session.consent)? || proposal.changes.is_empty() {
        return Ok(());
    }

    let mut workload = live.workload.clone();
    if removal.from_workload {
        let bare = workload.bare();
        workload = namespace
            .apply_workload(&workload.target, &bare, Write::Real)
            .await?;
        session.done(format!("Changed {}", workload.target));
    }
    let rolled_out = session.follower().rollout(&workload, &live.pods).await;
    rolled_out.map_err(|error| anyhow!("{error:#}\nTo go on: {} --undo", session.command))?;
    session.done("Every broker is ready");

    for policy in removal.policies {
        namespace.delete(policy).await?;
        session.done(format!("Deleted policy {}", policy.name_any()));
    }
    for name in removal.sidecar_from.iter().map(|policy| policy.name_any()) {
        let bare = bare_policy(&namespace.name, &name);
        let policy = namespace.apply_policy(&name, &bare, Write::Real).await?;
        if policy.spec.sidecar.is_some() {
            secret = None;
            session.done(format!("Left the sidecar in policy {name}, and its Secret, because somebody else sets it too"));
        } else {
            session.done(format!("Removed the sidecar from policy {name}"));
        }
    }
    if let Some(secret) = secret {
        namespace.delete(&secret).await?;
        session.done(format!("Deleted Secret {}", secret.name_any()));
    }
    Ok(())
}

/// A field stays for as long as any manager applies it.
async fn ensure_removable(session: &Session) -> anyhow::Result<()> {
    let present = &session.live.workload;
    let (target, bare) = (&present.target, present.bare());
    let future = session
        .namespace
        .apply_workload(target, &bare, Write::DryRun)
        .await?;
    ensure!(
        pod::sidecar(&future.pod).is_none(),
        "somebody else applies the sidecar to {target} too, perhaps from Git: remove it there first"
    );
    pod::ensure_others_mounts_stay(present, &future)
}
