//! Carries out a plan, and takes it back if the first broker does not return.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures::{
    FutureExt,
    future::{Fuse, LocalBoxFuture},
};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    admission,
    changes::Changes,
    follow::{self, SETTLING},
    namespace::{Write, is_transient},
    owner::Owned,
    plan::{Plan, bare_policy, operator, plan},
    reversal::Reversal,
    rollout::{FirstBrokerLost, Patience, Rollout},
    secret,
    session::{PAUSE, Session},
    trial::Trial,
    wishes::Wishes,
    workload::Workload,
};
use crate::api::ResponseStorePolicy;

const UNTOUCHED: &str = "No broker was touched.";

pub async fn protect(session: &Session<'_>, wishes: &Wishes) -> anyhow::Result<()> {
    let plan = &plan(&session.live, wishes)?;
    let changes = &Changes::find(session, plan).await?;
    let mut proposal = changes.proposal(session, plan);
    if let Some((_, future)) = &changes.workload {
        let notes = admission::check(&session.namespace, &session.live.workload, future).await?;
        proposal.notes.splice(..0, notes);
    }
    if !session.user.agrees_to(&proposal)? {
        return Ok(());
    }

    // From here on neither Ctrl-C nor a closed terminal may leave a trial pod, or half of the change, behind.
    let mut run = Run {
        session,
        plan,
        interrupted: session.user.interruption()?.fuse(),
        written: Vec::new(),
    };
    let mut applied = None;
    if !proposal.changes.is_empty() {
        if let Err(error) = run.prepare(changes).await {
            return Err(run.abandon(error).await);
        }
        applied = run.change_workload(changes).await?;
    }
    run.follow(applied.as_ref()).await
}

struct Run<'a> {
    session: &'a Session<'a>,
    plan: &'a Plan,
    interrupted: Fuse<LocalBoxFuture<'static, ()>>,
    /// What takes back each write beside the workload, in the order of the writes.
    written: Vec<Reversal>,
}

impl Run<'_> {
    /// Does all that restarts no broker.
    async fn prepare(&mut self, changes: &Changes) -> anyhow::Result<()> {
        let session = self.session;
        if let Some((_, future)) = &changes.workload {
            Trial { session, future }.run(&mut self.interrupted).await?;
        }
        ensure_unchanged(session).await?;
        self.write_secret(changes).await?;
        let name = &self.plan.policy_name;
        let policy = match &changes.policy {
            Some(fields) => Some(self.write_policy(fields).await?),
            None => session.live.policy(name).cloned(),
        };
        // An operator that the user cannot see is waited for only if there are Secrets for it to try.
        let is_tried = policy.is_some_and(|it| it.spec.connection.is_some())
            || operator(&session.live).is_some();
        if changes.workload.is_some() && is_tried {
            self.unless_interrupted(follow::credentials(session, name))
                .await?;
        }
        ensure!(
            (&mut self.interrupted).now_or_never().is_none(),
            "interrupted"
        );
        Ok(())
    }

    async fn write_secret(&mut self, changes: &Changes) -> anyhow::Result<()> {
        let namespace = &self.session.namespace;
        if let Some(name) = &changes.new_secret {
            let created = namespace
                .create(&secret::with_new_token(name)?, Write::Real)
                .await;
            let created = created.with_context(|| format!("cannot create Secret {name}"))?;
            self.written.push(Reversal::DeleteSecret(created.into()));
            self.session.done(format!("Created Secret {name}"));
        }
        if let Some(name) = &changes.certificate_in {
            namespace
                .apply_secret(name, &secret::new_certificate(name)?)
                .await?;
            self.written.push(Reversal::RemoveCertificate(name.clone()));
            self.session
                .done(format!("Added a certificate to Secret {name}"));
        }
        Ok(())
    }

    async fn write_policy(&mut self, fields: &Value) -> anyhow::Result<ResponseStorePolicy> {
        let (session, name) = (self.session, &self.plan.policy_name);
        let policy = session
            .namespace
            .apply_policy(name, fields, Write::Real)
            .await?;
        self.written.push(match session.live.policy(name) {
            None => Reversal::DeletePolicy(policy.clone().into()),
            Some(before) => {
                let (bare, spec) = (
                    bare_policy(&session.live, name),
                    session.live.written_spec(name),
                );
                Reversal::ApplyToPolicy(
                    name.clone(),
                    Owned::of(&before.metadata).last_applied(bare, spec),
                )
            }
        });
        session.done(format!("Applied policy {name}"));
        Ok(policy)
    }

    /// Returns the workload if it was changed.
    async fn change_workload(&mut self, changes: &Changes) -> anyhow::Result<Option<Workload>> {
        let Some((fields, future)) = &changes.workload else {
            return Ok(None);
        };
        let (session, target) = (self.session, &future.target);
        match session
            .namespace
            .apply_workload(target, fields, Write::Real)
            .await
        {
            Ok(applied) => {
                session.done(format!("Changed {target}"));
                Ok(Some(applied))
            }
            Err(error) if is_transient(&error) => Err(self.left_as_it_is(error)),
            Err(error) => Err(self.abandon(error).await),
        }
    }

    async fn follow(&mut self, applied: Option<&Workload>) -> anyhow::Result<()> {
        let (session, before) = (self.session, &self.session.live.workload);
        // With a broker down from the start, the former template is not known to be any better.
        let can_take_back = applied.is_some() && before.is_rolled_out();
        let rollout = match applied {
            Some(it) if can_take_back => {
                Rollout::new(session, it, &session.live.pods, Patience::WithTheFirst)
            }
            Some(it) => Rollout::new(session, it, &session.live.pods, Patience::Usual),
            None => Rollout::new(session, before, &[], Patience::Usual),
        };
        match self.unless_interrupted(rollout.follow()).await {
            Ok(()) => session.done("Every broker is ready, with its sidecar"),
            Err(error) if can_take_back && error.is::<FirstBrokerLost>() => {
                session
                    .user
                    .warn(&format!("Taking the change back, because {error}"));
                bail!(match self.take_back().await {
                    Ok(()) => format!(
                        "{error}\nThe change was taken back, and every broker is ready again."
                    ),
                    Err(left) => format!(
                        "{error}\nTaking the change back has not ended: {left:#}\nTo remove all that setup has added: {} --undo",
                        session.command
                    ),
                });
            }
            Err(error) => return Err(self.left_as_it_is(error)),
        }

        let has_new_pods = applied.is_some() || !before.is_rolled_out();
        let steady = if has_new_pods {
            SETTLING
        } else {
            Duration::ZERO
        };
        let name = &self.plan.policy_name;
        let guarded = self
            .unless_interrupted(follow::guard(session, name, steady))
            .await;
        session.done(match guarded.map_err(|error| self.left_as_it_is(error))? {
            Some(message) => format!("Policy {name} is Guarded: {message}"),
            None => format!(
                "Policy {name} is dry, so it guards nothing until you set its dryRun to false"
            ),
        });
        Ok(())
    }

    /// Restores the template, the policy and the Secret as this run found them, and waits for the brokers.
    async fn take_back(&mut self) -> anyhow::Result<()> {
        let (session, before) = (self.session, &self.session.live.workload);
        let (namespace, target) = (&session.namespace, &before.target);
        let failed = namespace.pods_of(before).await.unwrap_or_default();
        let (fields, deadline) = (before.last_applied(), Instant::now() + session.timeout);
        let restored = loop {
            match namespace.apply_workload(target, &fields, Write::Real).await {
                Err(error) if is_transient(&error) && Instant::now() < deadline => {
                    self.unless_interrupted(sleep(PAUSE).map(Ok)).await?;
                }
                restored => break restored?,
            }
        };
        session.done(format!("Restored {target}"));
        // The broker comes first, and its stuck pod may have to be deleted.
        let reversed = self.reverse_writes().await;
        let rollout = Rollout::new(session, &restored, &failed, Patience::NoneWithTheOutdated);
        self.unless_interrupted(rollout.follow())
            .await
            .and(reversed)
    }

    async fn reverse_writes(&mut self) -> anyhow::Result<()> {
        while let Some(reversal) = self.written.pop() {
            reversal.carry_out(self.session).await?;
        }
        Ok(())
    }

    /// Ends a run that has not changed the workload.
    async fn abandon(&mut self, error: anyhow::Error) -> anyhow::Error {
        let command = &self.session.command;
        match self.reverse_writes().await {
            Ok(()) if !is_transient(&error) => anyhow!("{error:#}\n{UNTOUCHED}"),
            Ok(()) => anyhow!("{error:#}\n{UNTOUCHED} To try again: {command}"),
            Err(left) => anyhow!(
                "{error:#}\nAlso, {left:#}\n{UNTOUCHED} To remove the rest: {command} --undo"
            ),
        }
    }

    fn left_as_it_is(&self, error: anyhow::Error) -> anyhow::Error {
        let command = &self.session.command;
        anyhow!(
            "{error:#}\nWhat was changed stays. To go on: {command}\nTo take it back: {command} --undo"
        )
    }

    async fn unless_interrupted<T>(
        &mut self,
        work: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        tokio::select! {
            outcome = work => outcome,
            () = &mut self.interrupted => bail!("interrupted"),
        }
    }
}

/// The question and the trial can take minutes, and the plan rests on what was there before them.
async fn ensure_unchanged(session: &Session<'_>) -> anyhow::Result<()> {
    let (before, target) = (&session.live, &session.live.workload.target);
    let workload = session.namespace.workload(target).await?;
    let policies = session.namespace.policies().await?;
    let specs = |policies: &[Value]| {
        Vec::from_iter(
            policies
                .iter()
                .map(|it| (it["metadata"]["name"].clone(), it["spec"].clone())),
        )
    };
    let changed = if workload.pod != before.workload.pod {
        format!("{target} has changed")
    } else if before.workload.is_rolled_out() && !workload.is_rolled_out() {
        "a broker has stopped being ready".into()
    } else if specs(&policies) != specs(&before.written_policies) {
        "a policy in this namespace has changed".into()
    } else {
        return Ok(());
    };
    bail!("{changed} since the plan was made: run setup again")
}
