//! One policy's reconcile: plan, confirm, apply, until there is only waiting left.

use std::{
    collections::HashSet,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt, runtime::controller::Action};
use tracing::warn;

use super::{
    events::EventReason,
    hosted_guard::HostedGuard,
    plan::{Observed, Plan, plan},
    runs::{active_runs::Execution, findings::Findings, history, records::Records, start::Start},
    schedule::trigger::{Lane, Trigger},
    scope::{PolicyState, Scope},
    step::Step,
    surge,
    watch::cache::{Policy, PolicyRef},
};
use crate::{
    api::{
        CleanupRun, Condition, Phase, PolicyStatus, READY, Reason, ResponseStorePolicy, Truth,
        clip, whole_second,
    },
    apiserver::Error,
    engine::overlap_note,
    guard::GuardState,
};

/// The wall clock can be stepped, and timers do not follow it.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// Never fails: a step that does is paused, and the others go on.
pub async fn reconcile(cached: Arc<Policy>, scope: Arc<Scope>) -> Result<Action, Infallible> {
    let records = Records::beside(&scope.operator.client, &*cached);
    let reference = PolicyRef::from_obj(&*cached);
    // The end of a list wakes every policy.
    let (Some(state), Some(runs)) = (scope.state_of(&cached), scope.runs.of(&reference)) else {
        return Ok(Action::await_change());
    };
    let policy = match &cached.0 {
        Ok(policy) => policy.clone(),
        Err(invalid) => return Ok(report_unreadable(&records, &cached, &invalid.error).await),
    };
    let reconcile = Reconcile {
        scope: &scope,
        state: &state,
        records,
        reference,
        policy,
        runs,
        executing: Vec::new(),
        guard: None,
        confirmed: HashSet::new(),
    };
    // Boxed, since every policy that waits for its turn would otherwise take as much room.
    Ok(Box::pin(reconcile.run()).await)
}

struct Reconcile<'a> {
    scope: &'a Scope,
    state: &'a PolicyState,
    records: Records,
    reference: PolicyRef,
    policy: ResponseStorePolicy,
    runs: Vec<Arc<CleanupRun>>,
    executing: Vec<Execution>,
    guard: Option<Arc<HostedGuard>>,
    /// What is as the API server has it, and not only as a cache does.
    confirmed: HashSet<Record>,
}

#[derive(PartialEq, Eq, Hash)]
enum Record {
    Policy,
    Run(String),
}

enum Confirmation {
    /// All that the step rests on had been read already.
    Holds,
    PlanAgain,
    /// A policy that was deleted or replaced will be reconciled as what it is now.
    PolicyGone,
}

impl Reconcile<'_> {
    async fn run(mut self) -> Action {
        let (began, pauses) = (Instant::now(), &self.state.pauses);
        while self.scope.term.is_held() {
            let (plan, status) = self.plan();
            let is_paused = |step: &Step| pauses.lock().holds(&step.to_string(), began);
            let Some(step) = plan.steps.into_iter().find(|step| !is_paused(step)) else {
                return wait(plan.wake, pauses.lock().first_end());
            };
            let result = match self.confirm(&step, &status).await {
                Ok(Confirmation::Holds) => self.apply(&step, status).await,
                Ok(Confirmation::PlanAgain) => continue,
                Ok(Confirmation::PolicyGone) => break,
                Err(error) => Err(error),
            };
            self.conclude(&step, result.err());
        }
        Action::await_change()
    }

    /// Also returns the status that the policy should have.
    fn plan(&mut self) -> (Plan, PolicyStatus) {
        let operator = &self.scope.operator;
        let executing = operator.active_runs.of(&self.reference);
        let before = std::mem::replace(&mut self.executing, executing);
        // A run that has ended since has written its record and the policy's.
        let has_ended = |old: &Execution| self.executing.iter().all(|e| e.run_uid != old.run_uid);
        if before.iter().any(has_ended) {
            self.confirmed.clear();
        }

        self.guard = self.scope.guard_of(self.state, &self.policy);
        let guard = self
            .guard
            .as_ref()
            .map(|hosted| hosted.guard.state().borrow().clone());
        let mut scheduler = operator.scheduler(&self.policy);
        surge::remember(&mut scheduler.status, &self.policy, guard.as_ref());
        let refusals = guard.as_ref().map(|_| self.state.fleet.refusals());
        scheduler.status.scheduling.refusals = refusals.unwrap_or_default();
        let GuardState {
            condition,
            wanted,
            activity,
            fullest,
            brokers,
            ..
        } = guard.unwrap_or_default();
        if let Some(guarded) = condition {
            scheduler.set_guarded(guarded.status, guarded.reason, &guarded.message);
        }
        scheduler.summarize(activity.as_deref());
        scheduler.status.brokers = brokers.or(scheduler.status.brokers);
        if let Some(others) = self.state.fleet.overlaps() {
            scheduler.status.overlaps_with = others;
        }
        let mut memory = self.state.memory.lock();
        // A run that ends writes a size too, and that stands until the guard has news.
        if fullest.is_some() && fullest != memory.fullest {
            memory.fullest = fullest
                .clone()
                .filter(|_| scheduler.status.fullest == fullest);
            scheduler.status.fullest = fullest;
        }
        memory.announced &= activity.is_some();
        let plan = plan(&Observed {
            activity: activity.as_deref(),
            policy: &self.policy,
            scheduler: &scheduler,
            runs: &self.runs,
            executing: &self.executing,
            wanted: &wanted,
            memory: &memory,
            runner: &self.scope.runner(),
        });
        drop(memory);
        if let Some(execution) = self.regular_execution().filter(|_| plan.make_way) {
            execution.stop.make_way();
        }
        let is_planned = |what: &str| plan.steps.iter().any(|step| step.to_string() == what);
        self.state.pauses.lock().retain(is_planned);
        (plan, scheduler.status)
    }

    /// Reads the policy, the step's run and the run that holds its lane, once each.
    async fn confirm(&mut self, step: &Step, status: &PolicyStatus) -> Result<Confirmation, Error> {
        if !self.confirmed.contains(&Record::Policy) {
            let Some(policy) = self.records.refresh(&self.policy).await? else {
                return Ok(Confirmation::PolicyGone);
            };
            self.policy = policy;
            self.confirmed.insert(Record::Policy);
            return Ok(Confirmation::PlanAgain);
        }
        let active = step.lane().and_then(|lane| lane.active(status).cloned());
        let mut names = step
            .subject()
            .map(|run| run.name_any())
            .into_iter()
            .chain(active);
        match names.find(|name| !self.confirmed.contains(&Record::Run(name.clone()))) {
            Some(name) => self.read_run(&name).await.map(|()| Confirmation::PlanAgain),
            None => Ok(Confirmation::Holds),
        }
    }

    async fn apply(&mut self, step: &Step, mut status: PolicyStatus) -> Result<(), Error> {
        let (operator, records) = (&self.scope.operator, &self.records);
        match step {
            Step::Reap(run) => {
                let run = operator.reap(records, run, &self.scope.runner()).await?;
                // An active run has its event when it is counted.
                if Trigger::of(&run).lane().active(&status) != run.metadata.name.as_ref() {
                    operator.emit_result(&self.policy, &run).await;
                }
                self.put(run);
            }
            Step::Warn(run) => {
                self.state.memory.lock().warned_of = run.uid();
                operator.warn_of_overlap(&self.policy, run).await;
            }
            Step::Announce(activity) => {
                self.state.memory.lock().announced = true;
                (operator.emit(&self.policy, EventReason::Evicting, activity)).await;
            }
            Step::Settle(lane, run) => {
                let findings = run.status.as_ref().map(Findings::of_status);
                let findings = findings.unwrap_or_default();
                self.policy =
                    (operator.settle(records, &self.policy, (*lane, run), &findings)).await?;
            }
            Step::Release(lane) => {
                lane.set_active(&mut status, None);
                self.write_status(status).await?;
            }
            Step::Create(run) => self.create(run, status).await?,
            Step::Start(run) => {
                let start = Start {
                    scope: self.scope,
                    state: self.state,
                    guard: self.guard.clone(),
                    policy: &mut self.policy,
                };
                let run = start.run(run, status).await?;
                self.put(run);
                self.executing = operator.active_runs.of(&self.reference);
            }
            Step::Supersede(run) => {
                let message = format!("the run {} has to free a broker first", run.name_any());
                if let Some(execution) = self.regular_execution() {
                    execution.stop.stop(Reason::Superseded, message);
                }
            }
            Step::Refuse(run, cause) => {
                let run = records.refuse_run(run, cause).await?;
                operator.metrics.count_run(&run);
                self.put(run);
            }
            Step::Queue(run, message) => {
                let generation = self.policy.metadata.generation;
                let run = records.queue_run(run, message, generation).await?;
                self.put(run);
            }
            Step::Prune(run) => self.prune(run).await?,
            Step::Mark(run) => {
                let run = records.mark_run(run).await?;
                self.put(run);
            }
            Step::WriteStatus => self.write_status(status).await?,
        }
        Ok(())
    }

    fn conclude(&mut self, step: &Step, error: Option<Error>) {
        if let Some(error) = &error {
            // The write may have landed, or have lost to another.
            self.confirmed.clear();
            if !error.is_conflict() {
                let PolicyRef {
                    namespace, name, ..
                } = &self.reference;
                warn!(
                    namespace,
                    policy = name,
                    "cannot {step}, trying again: {error}"
                );
            }
        }
        let urgent = step.lane() == Some(Lane::Guard);
        let refusal = error
            .as_ref()
            .filter(|error| urgent && !error.is_conflict());
        if let Some((hosted, error)) = self.guard.as_ref().zip(refusal) {
            hosted.guard.refused(error.to_string());
        }
        let mut pauses = self.state.pauses.lock();
        pauses.record(step.to_string(), error.as_ref(), urgent, Instant::now());
    }

    async fn create(&mut self, run: &CleanupRun, mut status: PolicyStatus) -> Result<(), Error> {
        let error = match self.records.create_run(run).await {
            Ok(run) => {
                self.state.memory.lock().unexecuted.extend(run.uid());
                self.put(run);
                return Ok(());
            }
            Err(error) => error,
        };
        let is_regular = Trigger::of(run).lane() == Lane::Regular;
        let spare = history::expendable(&self.policy, &self.runs)
            .first()
            .copied()
            .cloned();
        if let Some(spare) = spare.filter(|_| error.is_over_quota()) {
            // One at a time: the quota takes a moment to notice.
            self.prune(&spare).await?;
        } else if is_regular && error.is_conflict() {
            // Our own, if a reply was lost. If it is not, the name is passed over.
            self.read_run(&run.name_any()).await?;
            let is_ours = self.runs.iter().any(|found| {
                found.metadata.name == run.metadata.name
                    && found.phase() == Phase::Pending
                    && found.scheduled_by().is_some()
                    && found.metadata.deletion_timestamp.is_none()
            });
            if !is_ours {
                status.scheduling.sequence += 1;
                self.write_status(status).await?;
            }
            return Ok(());
        } else if is_regular && !error.is_transient() {
            // A policy whose runs cannot be created, for a quota or a webhook, is not working.
            let mut scheduler = self.scope.operator.scheduler(&self.policy);
            let message = format!("the API server refuses this policy's runs: {error}");
            scheduler.set_ready(Truth::False, Reason::RunRefused, &message);
            scheduler.summarize(None);
            let status = scheduler.status;
            self.write_status(status).await?;
        }
        Err(error)
    }

    async fn prune(&mut self, run: &CleanupRun) -> Result<(), Error> {
        self.records.delete_run(run).await?;
        self.runs
            .retain(|other| other.metadata.name != run.metadata.name);
        let mut memory = self.state.memory.lock();
        memory.unexecuted.remove(&run.uid().unwrap_or_default());
        Ok(())
    }

    async fn write_status(&mut self, status: PolicyStatus) -> Result<(), Error> {
        if self.state.memory.lock().is_stored(&status, &self.policy) {
            return Ok(());
        }
        let complaint = |policy: &ResponseStorePolicy| {
            let ready = policy.status.as_ref()?.condition(READY)?;
            (ready.reason == Reason::InvalidSpec.to_string()).then(|| ready.message.clone())
        };
        let (before, operator) = (complaint(&self.policy), &self.scope.operator);
        let known = self.policy.status.clone().unwrap_or_default().overlaps_with;
        self.policy = self
            .records
            .write_policy(&self.policy, status.clone())
            .await?;
        let written = self.policy.status.clone().unwrap_or_default();
        let pruned = (written != status).then(|| Box::new((status, written.clone())));
        if pruned.is_some() {
            operator.old_crds.send_replace(true);
        }
        self.state.memory.lock().pruned = pruned;
        let is_news = written.overlaps_with.iter().any(|it| !known.contains(it));
        if let Some(note) = overlap_note(&written.overlaps_with).filter(|_| is_news) {
            (operator.emit(&self.policy, EventReason::PolicyOverlap, &note)).await;
        }
        if let Some(news) = complaint(&self.policy).filter(|now| Some(now) != before.as_ref()) {
            (operator.emit(&self.policy, EventReason::InvalidSpec, &news)).await;
        }
        Ok(())
    }

    async fn read_run(&mut self, name: &str) -> Result<(), Error> {
        let run = self.records.get::<CleanupRun>(name).await?;
        self.runs
            .retain(|run| run.metadata.name.as_deref() != Some(name));
        let run = run.filter(|run| run.spec.policy.as_str() == self.reference.name);
        self.runs.extend(run.map(Arc::new));
        self.confirmed.insert(Record::Run(name.into()));
        Ok(())
    }

    /// Takes a run as the API server has just returned it.
    fn put(&mut self, run: CleanupRun) {
        self.runs
            .retain(|other| other.metadata.name != run.metadata.name);
        self.confirmed.insert(Record::Run(run.name_any()));
        self.runs.push(Arc::new(run));
    }

    fn regular_execution(&self) -> Option<&Execution> {
        (self.executing.iter()).find(|execution| execution.trigger.lane() == Lane::Regular)
    }
}

async fn report_unreadable(records: &Records, policy: &Policy, error: &str) -> Action {
    let message = format!("the policy cannot be read by this release of the operator: {error}");
    let condition = Condition {
        kind: READY.into(),
        status: Truth::False,
        reason: Reason::InvalidSpec.to_string(),
        message: clip(&message, 1000),
        observed_generation: policy.meta().generation,
        // A fixed time makes the second write change nothing, so it wakes no third.
        last_transition_time: policy
            .creation_timestamp()
            .unwrap_or(whole_second(Timestamp::UNIX_EPOCH)),
    };
    let Err(error) = records.write_only_condition(policy, condition).await else {
        return Action::await_change();
    };
    let (namespace, policy) = (policy.namespace(), policy.name_any());
    warn!(
        namespace,
        policy, "{message}; its status cannot be written: {error}"
    );
    Action::requeue(LONGEST_WAIT)
}

fn wait(wake: Option<Timestamp>, pause: Option<Instant>) -> Action {
    let wake = wake.map(|time| Duration::try_from(time.duration_since(Timestamp::now())));
    let pause = pause.map(|end| end.saturating_duration_since(Instant::now()));
    match wake
        .map(Result::unwrap_or_default)
        .into_iter()
        .chain(pause)
        .min()
    {
        Some(time) => Action::requeue(time.min(LONGEST_WAIT)),
        None => Action::await_change(),
    }
}
