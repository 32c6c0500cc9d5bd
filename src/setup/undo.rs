//! `setup --undo`: removes what `setup` added, and nothing else.

use anyhow::{anyhow, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::{
    dialogue::restart_warning, made::Made, namespace::Write, owner::Owned, plan::removal, pod,
    session::Session, user::Proposal,
};

/// The policy and the Secret go last, so that brokers are guarded for as long as they have the volume.
/// Whatever ends it early, running it again does the rest.
pub async fn undo(session: &Session<'_>) -> anyhow::Result<()> {
    let (namespace, live) = (&session.namespace, &session.live);
    let removal = removal(live);
    let secret: Option<Secret> = match &removal.secret {
        Some(name) => namespace.get(name).await?,
        None => None,
    };
    let secret = secret.filter(|secret| !Owned::of(&secret.metadata).is_nothing());

    let mut proposal = Proposal {
        namespace: namespace.name.clone(),
        changes: removal.lines(live),
        notes: Vec::new(),
    };
    let deletion = |secret: &Secret| format!("Delete Secret {}.", secret.name_any());
    proposal.changes.extend(secret.as_ref().map(deletion));
    if removal.from_workload {
        ensure_removable(session).await?;
        proposal.notes.push(restart_warning(&live.workload));
    }
    if !session.user.agrees_to(&proposal)? || proposal.changes.is_empty() {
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

    let made = Made {
        policies: removal.policies.into_iter().cloned().collect(),
        sidecar_in: removal
            .sidecar_from
            .iter()
            .map(|it| it.name_any())
            .collect(),
        secret,
    };
    made.take_back(session).await
}

/// A field stays for as long as any manager applies it.
async fn ensure_removable(session: &Session<'_>) -> anyhow::Result<()> {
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
