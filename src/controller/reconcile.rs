//! Takes the steps that the plan chooses for one policy, until there is only waiting left.

use std::{collections::HashSet, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::{
    Resource, ResourceExt,
    runtime::{controller::Action, reflector::ObjectRef},
};
use tracing::warn;

use super::{
    Scope,
    events::Happening,
    execute,
    plan::{Situation, Step},
    records::Records,
    registry::{Policy, PolicyRef},
};
use crate::{
    api::{
        CleanupRun, Condition, PolicyStatus, READY, Reason, ResponseStorePolicy, Truth, clip,
        whole_second,
    },
    apiserver::Error,
};

/// The wall clock can be stepped, and timers do not follow it.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub async fn reconcile(cached: Arc<Policy>, scope: Arc<Scope>) -> Result<Action, Error> {
    let records = Records::beside(&scope.operator.client, &*cached);
    let policy = match &cached.0 {
        Ok(policy) => policy.clone(),
        Err(invalid) => return report_unreadable(&records, &cached, &invalid.error).await,
    };
    if scope.caches.runs.wait_until_ready().await.is_err() {
        return Ok(Action::await_change());
    }
    let runs = scope.caches.runs.state_filter(|run| {
        Some(run.spec.policy.as_str()) == policy.metadata.name.as_deref()
            && run.metadata.namespace == policy.metadata.namespace
    });
    Reconcile {
        scope: &scope,
        records,
        reference: ObjectRef::from_obj(&*cached),
        policy,
        runs,
    }
    .run()
    .await
}

pub fn on_error(policy: Arc<Policy>, error: &Error, _: Arc<Scope>) -> Action {
    if error.is_conflict() {
        return Action::requeue(Duration::from_millis(100));
    }
    warn!(
        namespace = policy.namespace(),
        policy = policy.name_any(),
        "cannot reconcile, trying again: {error}"
    );
    Action::requeue(Duration::from_secs(if error.is_transient() {
        1
    } else {
        5
    }))
}

async fn report_unreadable(
    records: &Records,
    policy: &Policy,
    error: &str,
) -> Result<Action, Error> {
    let condition = Condition {
        kind: READY.into(),
        status: Truth::False,
        reason: Reason::InvalidSpec.to_string(),
        message: clip(
            &format!("the policy cannot be read by this release of the operator: {error}"),
            1000,
        ),
        observed_generation: policy.meta().generation,
        // A fixed time makes the second write change nothing, so it wakes no third.
        last_transition_time: policy
            .creation_timestamp()
            .unwrap_or(whole_second(Timestamp::UNIX_EPOCH)),
    };
    records
        .write_only_condition(policy, condition)
        .await
        .map(|()| Action::await_change())
}

struct Reconcile<'a> {
    scope: &'a Scope,
    records: Records,
    reference: PolicyRef,
    policy: ResponseStorePolicy,
    runs: Vec<Arc<CleanupRun>>,
}

impl Reconcile<'_> {
    /// Plans on the caches, and plans again on what the API server has before any step is taken.
    async fn run(mut self) -> Result<Action, Error> {
        let operator = &self.scope.operator;
        let (mut policy_is_fresh, mut fresh_runs) = (false, HashSet::new());
        while self.scope.term.is_held() {
            let now = Timestamp::now();
            let outlook = operator.outlook(&self.policy, now);
            let executing = operator
                .registry
                .get(&self.reference)
                .and_then(|execution| execution.run_uid);
            let situation = Situation {
                policy: &self.policy,
                outlook: &outlook,
                runs: &self.runs,
                executing: executing.as_deref(),
                lease: &operator.settings.lease,
                now,
            };
            let (step, status) = (situation.next_step(), outlook.status);

            if let Step::Wait(until) = step {
                return Ok(wait(until, now));
            } else if !std::mem::replace(&mut policy_is_fresh, true) {
                // A policy that was deleted or replaced will be reconciled as what it is now.
                let Some(policy) = self.records.refresh(&self.policy).await? else {
                    break;
                };
                self.policy = policy;
            } else if let Some(name) = step
                .subject()
                .filter(|name| fresh_runs.insert(name.clone()))
            {
                let run = self.records.get(&name).await?;
                self.put(&name, run);
            } else if let Some(action) = self.take(step, status, &mut fresh_runs).await? {
                return Ok(action);
            }
        }
        Ok(Action::await_change())
    }

    fn put(&mut self, name: &str, run: Option<CleanupRun>) {
        self.runs
            .retain(|run| run.metadata.name.as_deref() != Some(name));
        self.runs.extend(
            run.filter(|run| run.spec.policy.as_str() == self.reference.name)
                .map(Arc::new),
        );
    }

    /// Returns an action if this step is the last.
    async fn take(
        &mut self,
        step: Step,
        mut status: PolicyStatus,
        fresh_runs: &mut HashSet<String>,
    ) -> Result<Option<Action>, Error> {
        let (operator, records) = (&self.scope.operator, &self.records);
        match step {
            Step::Reap(run) => {
                let run = operator.reap(records, &run).await?;
                // The active run is announced when it is settled.
                if let Some(result) = run
                    .status
                    .as_ref()
                    .filter(|_| status.active_run != run.metadata.name)
                {
                    operator
                        .announce_run(&self.policy, &run.name_any(), result)
                        .await;
                }
                self.put(&run.name_any(), Some(run));
            }
            Step::Settle(run) => self.policy = operator.settle(records, &self.policy, &run).await?,
            Step::Release(_) => {
                self.policy = records
                    .write_policy(
                        &self.policy,
                        PolicyStatus {
                            active_run: None,
                            ..status
                        },
                    )
                    .await?
            }
            Step::Prune(run) => {
                match records.delete_run(&run).await {
                    // History that cannot be pruned must not stop the cleaning.
                    Err(error) if run.phase().is_final() && !error.is_transient() => {
                        warn!(run = run.name_any(), "cannot prune a run: {error}")
                    }
                    other => other?,
                }
                self.put(&run.name_any(), None);
            }
            Step::Create(run) => match records.create_run(&run).await {
                Ok(run) => {
                    fresh_runs.insert(run.name_any());
                    self.put(&run.name_any(), Some(run));
                }
                // Our own, if a reply was lost. If it then proves not to be, the slot is passed over.
                Err(error) if error.is_conflict() && fresh_runs.insert(run.name_any()) => {
                    let found = records.get(&run.name_any()).await?;
                    self.put(&run.name_any(), found);
                }
                Err(error) if error.is_conflict() => {
                    status.scheduling.sequence += 1;
                    self.policy = records.write_policy(&self.policy, status).await?;
                }
                Err(error) => return Err(self.report_refusal(error).await),
            },
            Step::Start(run) => {
                return execute::start(self.scope, &self.policy, status, &run)
                    .await
                    .map(|()| Some(Action::await_change()));
            }
            Step::WriteStatus => {
                let invalid = |status: &PolicyStatus| {
                    status
                        .condition(READY)
                        .filter(|ready| ready.reason == Reason::InvalidSpec.to_string())
                        .map(|ready| ready.message.clone())
                };
                let news = invalid(&status).filter(|message| {
                    self.policy.status.as_ref().and_then(invalid).as_ref() != Some(message)
                });
                self.policy = records.write_policy(&self.policy, status).await?;
                if let Some(message) = news {
                    operator
                        .announce(&self.policy, Happening::InvalidSpec, &message)
                        .await;
                }
                // Not planned again: a CRD older than this release would drop fields, for ever.
                return Ok(Some(Action::requeue(Duration::from_secs(5))));
            }
            Step::Yield { run, until } => {
                operator.warn_of_overlap(&self.policy, &run).await;
                return Ok(Some(wait(Some(until), Timestamp::now())));
            }
            Step::Wait(until) => return Ok(Some(wait(until, Timestamp::now()))),
        }
        Ok(None)
    }

    /// A policy whose runs cannot be created, for a quota or a webhook, is not working.
    async fn report_refusal(&self, error: Error) -> Error {
        let mut outlook = self.scope.operator.outlook(&self.policy, Timestamp::now());
        outlook.set(
            READY,
            Truth::False,
            Reason::RunRefused,
            &format!("the API server refuses this policy's runs: {error}"),
        );
        if error.is_transient() || self.policy.status.as_ref() == Some(&outlook.status) {
            return error;
        }
        self.records
            .write_policy(&self.policy, outlook.status)
            .await
            .err()
            .unwrap_or(error)
    }
}

fn wait(until: Option<Timestamp>, now: Timestamp) -> Action {
    until.map_or(Action::await_change(), |until| {
        Action::requeue(
            Duration::try_from(until.duration_since(now))
                .unwrap_or_default()
                .min(LONGEST_WAIT),
        )
    })
}
