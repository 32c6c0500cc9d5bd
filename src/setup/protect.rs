//! Carries out a plan. All that can be checked is checked before the workload is touched.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures::FutureExt;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    admission,
    dialogue::{describe, restart_warning},
    follow::SETTLING,
    made::Made,
    namespace::{Write, is_transient},
    owner::Owned,
    plan::{Plan, plan},
    pod, secret,
    session::Session,
    trial::Trial,
    user::Proposal,
    wishes::Wishes,
    workload::Workload,
};
use crate::api::ResponseStorePolicy;

const UNTOUCHED: &str = "No broker was touched.";

/// The parts of a plan that differ from what is there.
struct Changes<'a> {
    secret: Option<Secret>,
    policy: Option<PolicyChange<'a>>,
    workload: Option<WorkloadChange<'a>>,
}

struct PolicyChange<'a> {
    fields: &'a Value,
    before: Option<&'a ResponseStorePolicy>,
}

struct WorkloadChange<'a> {
    fields: &'a Value,
    future: Workload,
}

pub async fn protect(session: &Session<'_>, wishes: &Wishes) -> anyhow::Result<()> {
    let plan = &plan(&session.live, wishes)?;
    let changes = Changes {
        secret: secret_change(session, plan).await?,
        policy: policy_change(session, plan).await?,
        workload: workload_change(session, plan).await?,
    };
    let mut proposal = propose(session, plan, &changes);
    if let Some(change) = &changes.workload {
        let present = &session.live.workload;
        let notes = admission::check(&session.namespace, present, &change.future).await?;
        proposal.notes.extend(notes);
        proposal.notes.push(restart_warning(present));
    }
    if !session.user.agrees_to(&proposal)? {
        return Ok(());
    }

    // From here on neither Ctrl-C nor a closed terminal may leave a trial pod, or half of the change, behind.
    let mut interrupted = session.user.interruption()?.fuse();
    if let Some(change) = &changes.workload {
        session.done("The API server would admit the brokers' new pods");
        let tried = try_out(session, &change.future, &mut interrupted).await;
        tried.map_err(|error| anyhow!("{error:#}\n{UNTOUCHED}"))?;
        session.done("A trial pod ran the sidecar with its volumes");
    }
    if changes.secret.is_some() || changes.policy.is_some() || changes.workload.is_some() {
        ensure_unchanged(session).await?;
    }
    let applied = commit(session, plan, &changes).await?;

    let followed = tokio::select! {
        followed = follow(session, plan, applied.as_ref()) => followed,
        () = interrupted => Err(anyhow!("interrupted, but the change stays, and the rollout goes on")),
    };
    let command = &session.command;
    followed.map_err(|error| {
        anyhow!("{error:#}\nTo go on waiting: {command}\nTo take the change back: {command} --undo")
    })
}

async fn secret_change(session: &Session<'_>, plan: &Plan) -> anyhow::Result<Option<Secret>> {
    let namespace = &session.namespace;
    if let Some(name) = &plan.credentials_secret {
        let login = namespace.get(name).await?.with_context(|| {
            format!("there is no Secret {name} in namespace {}: create it with the keys username and password, or the key token", namespace.name)
        })?;
        secret::ensure_usable(&login, &["password", "token"])?;
    }
    let Some(name) = &plan.token_secret else {
        return Ok(None);
    };
    if let Some(existing) = namespace.get(name).await? {
        return secret::ensure_usable(&existing, &["token"]).map(|()| None);
    }
    let new = secret::with_new_token(name)?;
    let created = namespace.create(&new, Write::DryRun).await;
    created.with_context(|| format!("Secret {name} would be refused"))?;
    Ok(Some(new))
}

async fn policy_change<'a>(
    session: &'a Session<'_>,
    plan: &'a Plan,
) -> anyhow::Result<Option<PolicyChange<'a>>> {
    let (Some(fields), name) = (&plan.policy, &plan.policy_name) else {
        return Ok(None);
    };
    let before = session
        .live
        .policies
        .iter()
        .find(|it| it.name_any() == *name);
    let after = session
        .namespace
        .apply_policy(name, fields, Write::DryRun)
        .await?;
    let is_same = before.is_some_and(|before| json!(before.spec) == json!(after.spec));
    Ok((!is_same).then_some(PolicyChange { fields, before }))
}

async fn workload_change<'a>(
    session: &Session<'_>,
    plan: &'a Plan,
) -> anyhow::Result<Option<WorkloadChange<'a>>> {
    let (Some(fields), present) = (&plan.workload, &session.live.workload) else {
        return Ok(None);
    };
    let target = &present.target;
    let future = session
        .namespace
        .apply_workload(target, fields, Write::DryRun)
        .await?;
    if future.pod == present.pod {
        return Ok(None);
    }
    pod::ensure_others_mounts_stay(present, &future)?;
    // A later run may be the very thing that mends a rollout.
    ensure!(
        present.is_rolled_out()
            || pod::own_sidecar(present).is_some() && !present.could_lose_another(),
        "{target} has {} of {} brokers ready and {} up to date, and a restart now could take down the rest: run setup when all are",
        present.rollout.ready,
        present.replicas,
        present.rollout.updated
    );
    Ok(Some(WorkloadChange { fields, future }))
}

fn propose(session: &Session<'_>, plan: &Plan, changes: &Changes) -> Proposal {
    let mut lines = Vec::new();
    if let Some(addition) = plan
        .addition
        .as_ref()
        .filter(|_| changes.workload.is_some())
    {
        lines.extend(describe(addition, &session.live.workload));
    }
    if let Some(name) = changes.secret.as_ref().map(ResourceExt::name_any) {
        lines.push(format!(
            "Create Secret {name}, with a new token for the sidecar."
        ));
    }
    let name = &plan.policy_name;
    lines.extend(changes.policy.as_ref().map(|change| match change.before {
        None => format!("Create policy {name}. It deletes expired responses, and live ones when a store is nearly full."),
        Some(before) if before.spec.sidecar.is_none() => format!("Add the sidecar to policy {name}."),
        Some(_) => format!("Set these fields of policy {name}: {}", change.fields["spec"]),
    }));
    Proposal {
        namespace: session.namespace.name.clone(),
        changes: lines,
        notes: plan.notes.clone(),
    }
}

async fn try_out(
    session: &Session<'_>,
    future: &Workload,
    mut interrupted: impl Future<Output = ()> + Unpin,
) -> anyhow::Result<()> {
    let trial = Trial {
        namespace: &session.namespace,
        future,
        timeout: session.timeout,
    };
    session.user.waiting("waiting for the trial pod".into());
    let outcome = tokio::select! {
        outcome = trial.run() => outcome,
        () = &mut interrupted => Err(anyhow!("interrupted")),
    };
    session.user.waiting("removing the trial pod".into());
    match (outcome, trial.remove().await) {
        (Err(failure), Err(left)) => bail!("{failure:#}\nAlso, {left:#}"),
        (outcome, removed) => outcome.and(removed)?,
    }
    ensure!(interrupted.now_or_never().is_none(), "interrupted");
    Ok(())
}

/// The question and the trial can take minutes, and the plan rests on what was there before them.
async fn ensure_unchanged(session: &Session<'_>) -> anyhow::Result<()> {
    let (before, target) = (&session.live, &session.live.workload.target);
    let workload = session.namespace.workload(target).await?;
    let policies = session.namespace.policies().await?;
    let specs = |policies: &[ResponseStorePolicy]| {
        json!(Vec::from_iter(
            policies.iter().map(|it| (it.name_any(), &it.spec))
        ))
    };
    let changed = if workload.pod != before.workload.pod {
        format!("{target} has changed")
    } else if before.workload.is_rolled_out() && !workload.is_rolled_out() {
        "a broker has stopped being ready".into()
    } else if specs(&policies) != specs(&before.policies) {
        "a policy in this namespace has changed".into()
    } else {
        return Ok(());
    };
    bail!("{changed} since the plan was made: run setup again\n{UNTOUCHED}")
}

/// Writes the workload last, so that any refusal can still be taken back without a restart.
/// Returns the workload if it was changed.
async fn commit(
    session: &Session<'_>,
    plan: &Plan,
    changes: &Changes<'_>,
) -> anyhow::Result<Option<Workload>> {
    let mut written = Made::default();
    let error = match write(session, plan, changes, &mut written).await {
        Ok(applied) => return Ok(applied),
        Err(error) => error,
    };
    let command = &session.command;
    if is_transient(&error) {
        bail!(
            "{error:#}\nThe change may have been made. To finish it: {command}\nTo take it back: {command} --undo"
        );
    }
    match written.take_back(session).await {
        Ok(()) => bail!("{error:#}\n{UNTOUCHED}"),
        Err(left) => {
            bail!("{error:#}\nAlso, {left:#}\n{UNTOUCHED} To remove the rest: {command} --undo")
        }
    }
}

async fn write(
    session: &Session<'_>,
    plan: &Plan,
    changes: &Changes<'_>,
    written: &mut Made,
) -> anyhow::Result<Option<Workload>> {
    let namespace = &session.namespace;
    if let Some(secret) = &changes.secret {
        let name = secret.name_any();
        let created = namespace.create(secret, Write::Real).await;
        written.secret = Some(created.with_context(|| format!("cannot create Secret {name}"))?);
        session.done(format!("Created Secret {name}"));
    }
    if let Some(change) = &changes.policy {
        let name = &plan.policy_name;
        let policy = namespace
            .apply_policy(name, change.fields, Write::Real)
            .await?;
        match change.before {
            None => written.policies.push(policy),
            Some(before) if Owned::of(&before.metadata).is_nothing() => {
                written.sidecar_in.push(name.clone());
            }
            // An earlier setup has written to it, and the brokers rely on that.
            Some(_) => {}
        }
        session.done(format!("Applied policy {name}"));
    }
    let Some(change) = &changes.workload else {
        return Ok(None);
    };
    let target = &change.future.target;
    let applied = namespace
        .apply_workload(target, change.fields, Write::Real)
        .await?;
    session.done(format!("Changed {target}"));
    Ok(Some(applied))
}

async fn follow(
    session: &Session<'_>,
    plan: &Plan,
    applied: Option<&Workload>,
) -> anyhow::Result<()> {
    let (live, follower) = (&session.live, session.follower());
    match applied {
        Some(applied) => follower.rollout(applied, &live.pods).await?,
        None => follower.rollout(&live.workload, &[]).await?,
    }
    session.done("Every broker is ready, with its sidecar");

    let has_new_pods = applied.is_some() || !live.workload.is_rolled_out();
    let steady = if has_new_pods {
        SETTLING
    } else {
        Duration::ZERO
    };
    let name = &plan.policy_name;
    session.done(match follower.guard(name, steady).await? {
        Some(message) => format!("Policy {name} is Guarded: {message}"),
        None => {
            format!("Policy {name} is dry, so it guards nothing until you set its dryRun to false")
        }
    });
    Ok(())
}
