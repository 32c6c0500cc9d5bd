//! What to do for one policy: a pure function of the policy, its runs and the time.

use std::{collections::HashSet, sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;

use super::{
    runs::{active_runs::Execution, history, naming},
    schedule::{
        scheduler::Scheduler,
        trigger::{Lane, Trigger},
    },
    step::Step,
};
use crate::{
    api::{CleanupRun, Fullest, Phase, PolicyStatus, Reason, ResponseStorePolicy, Runner},
    run::{Cause, run_timeout},
};

/// The least time between the starts of guard runs, should they fail at once.
const GUARD_GAP: Duration = Duration::from_secs(2);

pub struct Observed<'a> {
    pub policy: &'a ResponseStorePolicy,
    pub scheduler: &'a Scheduler<'a>,
    /// The runs that name the policy.
    pub runs: &'a [Arc<CleanupRun>],
    /// Those that this process is executing.
    pub executing: &'a [Execution],
    /// The brokers for which the policy's guard wants a run.
    pub wanted: &'a [String],
    /// What that guard is evicting, or would.
    pub activity: Option<&'a str>,
    pub memory: &'a Memory,
    /// This process.
    pub runner: &'a Runner,
}

/// What earlier reconciles of this term have done.
#[derive(Debug, Default)]
pub struct Memory {
    /// The UIDs of the runs that this leader has created or tried to start, and has not executed.
    pub unexecuted: HashSet<String>,
    pub last_guard_start: Option<Timestamp>,
    /// The UID of the last run under another Lease that was warned of.
    pub warned_of: Option<String>,
    /// Whether the guard's present burst has had its event.
    pub announced: bool,
    /// The last of the guard's sizes that has reached the status.
    pub fullest: Option<Fullest>,
    /// The last status that was written, and what the API server kept of it, if that was not all.
    pub pruned: Option<Box<(PolicyStatus, PolicyStatus)>>,
}

impl Memory {
    /// Whether writing this status would change nothing. An API server with older CRDs drops the
    /// fields that it does not know, however often they are written.
    pub fn is_stored(&self, status: &PolicyStatus, policy: &ResponseStorePolicy) -> bool {
        let kept = match self.pruned.as_deref() {
            Some((written, kept)) if written == status => kept,
            _ => status,
        };
        policy.status.as_ref() == Some(kept)
    }
}

#[derive(Debug, Default)]
pub struct Plan {
    /// Most urgent first. None needs another, so one that fails holds up no other.
    pub steps: Vec<Step>,
    /// Another run is due or pending behind the regular one.
    pub make_way: bool,
    /// When to plan again, if nothing changes.
    pub wake: Option<Timestamp>,
}

pub fn plan(observed: &Observed) -> Plan {
    let mut plan = Plan::default();
    let (status, policy) = (&observed.scheduler.status, observed.policy);
    let due = observed.scheduler.due_run();
    let (mut queue, unfit) = observed.sort_pending(due.as_ref());

    let guard = observed.advance(Lane::Guard, &mut plan, |plan| {
        observed.start_guard_run(&queue, plan)
    });
    queue.retain(|run| Trigger::of(run).lane() == Lane::Regular);
    let regular = observed.advance(Lane::Regular, &mut plan, |plan| {
        plan.wake_at(observed.scheduler.next_run().filter(|_| due.is_none()));
        let start = queue.first().map(|&run| Step::Start(run.clone()));
        start.or(due.map(|run| Step::Create(Box::new(run))))
    });
    plan.steps = [
        guard,
        unfit,
        regular,
        observed.preempt(&queue, &mut plan),
        (!observed.memory.is_stored(status, policy)).then_some(Step::WriteStatus),
        (observed.activity.filter(|_| !observed.memory.announced))
            .map(|it| Step::Announce(it.into())),
        observed.explain_wait(&queue),
        history::excess(policy, observed.runs).map(|run| Step::Prune(run.clone())),
        (observed.runs.iter())
            .find(|run| run.phase().is_final() && naming::lacks_mark(run))
            .map(|run| Step::Mark(run.clone())),
    ]
    .into_iter()
    .flatten()
    .collect();
    plan
}

impl<'a> Observed<'a> {
    /// Nothing starts in a lane until the last run in it is reaped and counted.
    fn advance(
        &self,
        lane: Lane,
        plan: &mut Plan,
        start: impl FnOnce(&mut Plan) -> Option<Step>,
    ) -> Option<Step> {
        let timeout = run_timeout(&self.policy.spec);
        let mut foreign = None;
        for run in self.running_elsewhere(lane) {
            match protected_until(run, &self.runner.lease, timeout, self.scheduler.now) {
                None => return Some(Step::Reap(run.clone())),
                until => plan.wake_at(until),
            }
            foreign = Some(run);
        }
        if let Some(run) = foreign {
            let is_news = lane == Lane::Regular && self.memory.warned_of != run.metadata.uid;
            return is_news.then(|| Step::Warn(run.clone()));
        }
        if self.execution(lane).is_some() {
            return None;
        }
        if let Some(name) = lane.active(&self.scheduler.status) {
            match self.runs.iter().find(|run| run.name_any() == *name) {
                None => return Some(Step::Release(lane)),
                Some(run) if run.phase().is_final() => {
                    return Some(Step::Settle(lane, run.clone()));
                }
                Some(run) if self.phase_of(run) == Phase::Running => return None,
                Some(_) => {}
            }
        }
        let is_going = self.policy.metadata.deletion_timestamp.is_some();
        if is_going { None } else { start(plan) }
    }

    fn start_guard_run(&self, queue: &[&Arc<CleanupRun>], plan: &mut Plan) -> Option<Step> {
        let now = self.scheduler.now;
        if let Some(&run) = queue.iter().find(|run| Trigger::of(run) == Trigger::Guard) {
            return Some(Step::Start(run.clone()));
        }
        self.wanted.first()?;
        let last = self.memory.last_guard_start.filter(|&last| last <= now);
        let not_before = last.map(|last| last + GUARD_GAP).filter(|&time| now < time);
        plan.wake_at(not_before);
        naming::guard_run(self.policy, now.as_millisecond(), self.wanted)
            .filter(|_| not_before.is_none())
            .map(|run| Step::Create(Box::new(run)))
    }

    /// The pending runs that may start, in their order, and what to do about one that may not.
    fn sort_pending(&self, due: Option<&CleanupRun>) -> (Vec<&'a Arc<CleanupRun>>, Option<Step>) {
        let (mut queue, mut unfit) = (Vec::new(), None);
        for run in self.runs {
            let is_open = run.metadata.deletion_timestamp.is_none() && !self.is_executing(run);
            if is_open && self.phase_of(run) == Phase::Pending {
                match self.objection(run, due) {
                    Some(step) => unfit = unfit.or(Some(step)),
                    None => queue.push(run),
                }
            }
        }
        queue.sort_by_key(|run| {
            let can_wait = run.spec.free_to.is_none();
            (can_wait, run.creation_timestamp(), run.name_any())
        });
        (queue, unfit)
    }

    fn objection(&self, run: &Arc<CleanupRun>, due: Option<&CleanupRun>) -> Option<Step> {
        let is_current = match Trigger::of(run) {
            trigger if trigger.is_users() => {
                let cause = naming::refusal(run).or_else(|| self.suspension_since(run));
                return cause.map(|cause| Step::Refuse(run.clone(), cause));
            }
            Trigger::Guard => self.is_unexecuted(run) && !self.wanted.is_empty(),
            _ => due.is_some_and(|due| {
                due.metadata.name == run.metadata.name
                    && serde_json::json!(due.spec) == serde_json::json!(run.spec)
            }),
        };
        (!is_current).then(|| Step::Prune(run.clone()))
    }

    /// `suspend` stops the runs that were there, and none that is created afterwards.
    fn suspension_since(&self, run: &CleanupRun) -> Option<Cause> {
        let generation = self.policy.metadata.generation;
        let was_there = match run.status.as_ref().and_then(|s| s.policy_generation) {
            Some(queued_under) => Some(queued_under) < generation,
            // No operator saw it wait. A policy that was created suspended has stopped nothing.
            None => {
                let suspends =
                    |fields: &serde_json::Value| fields["f:spec"]["f:suspend"].is_object();
                let suspended = (self.policy.managed_fields().iter())
                    .filter(|entry| entry.fields_v1.as_ref().is_some_and(|f| suspends(&f.0)))
                    .filter_map(|entry| entry.time.clone())
                    .min();
                generation > Some(1) && run.creation_timestamp() < suspended
            }
        };
        let message = "the policy was suspended while this run was waiting";
        (self.policy.spec.is_suspended() && was_there)
            .then(|| Cause::new(Reason::Cancelled, message))
    }

    /// Gets the regular run out of the way of the next: gently, unless that one frees a broker.
    fn preempt(&self, queue: &[&Arc<CleanupRun>], plan: &mut Plan) -> Option<Step> {
        let execution = self.execution(Lane::Regular)?;
        let next = self.scheduler.next_run_during(execution);
        let is_due = next.is_some_and(|time| time <= self.scheduler.now);
        plan.make_way = is_due || !queue.is_empty();
        plan.wake_at(next.filter(|_| !is_due));
        let &first = queue.first()?;
        (first.spec.free_to.is_some() && !execution.frees && execution.stop.cause().is_none())
            .then(|| Step::Supersede(first.clone()))
    }

    /// Each waits for the one ahead of it, so its message stays true as the queue moves up.
    fn explain_wait(&self, queue: &[&Arc<CleanupRun>]) -> Option<Step> {
        let active = (self.execution(Lane::Regular))
            .map(|execution| execution.run_name.clone())
            .or_else(|| Some(self.running_elsewhere(Lane::Regular).next()?.name_any()));
        let ahead = std::iter::once(active).chain(queue.iter().map(|run| Some(run.name_any())));
        queue.iter().zip(ahead).find_map(|(&run, ahead)| {
            let message = format!("waiting for the run {} to end", ahead?);
            let is_said = run.status.as_ref().is_some_and(|s| s.message == message);
            (Trigger::of(run).is_users() && !is_said).then(|| Step::Queue(run.clone(), message))
        })
    }

    fn execution(&self, lane: Lane) -> Option<&Execution> {
        (self.executing.iter()).find(|execution| execution.trigger.lane() == lane)
    }

    fn is_executing(&self, run: &CleanupRun) -> bool {
        (self.executing.iter()).any(|execution| execution.run_uid == run.metadata.uid)
    }

    fn is_unexecuted(&self, run: &CleanupRun) -> bool {
        (run.metadata.uid.iter()).any(|uid| self.memory.unexecuted.contains(uid))
    }

    /// A run whose start landed, though its reply was lost, has still to be started.
    fn phase_of(&self, run: &CleanupRun) -> Phase {
        match run.phase() {
            Phase::Running if self.is_unexecuted(run) && run.runner() == Some(self.runner) => {
                Phase::Pending
            }
            phase => phase,
        }
    }

    fn running_elsewhere(&self, lane: Lane) -> impl Iterator<Item = &Arc<CleanupRun>> {
        self.runs.iter().filter(move |run| {
            self.phase_of(run) == Phase::Running
                && Trigger::of(run).lane() == lane
                && !self.is_executing(run)
        })
    }
}

impl Plan {
    fn wake_at(&mut self, time: Option<Timestamp>) {
        self.wake = self.wake.into_iter().chain(time).min();
    }
}

/// A run under another Lease may be alive. It is left alone until it must have timed out.
pub fn protected_until(
    run: &CleanupRun,
    lease: &str,
    run_timeout: Duration,
    now: Timestamp,
) -> Option<Timestamp> {
    run.runner()
        .filter(|runner| !runner.lease.is_empty() && runner.lease != lease)?;
    let started = run.status.as_ref()?.start_time.clone();
    let started = started.or(run.creation_timestamp())?;
    let until = started.0.checked_add(run_timeout).ok();
    until.filter(|&until| now < until)
}

#[cfg(test)]
mod tests;
