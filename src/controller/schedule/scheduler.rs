//! When to run, and what a policy's status says: pure functions of the policy and the time.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{
    start_slots::StartSlots,
    trigger::{Lane, Trigger},
};
use crate::{
    api::crds::OLD_CRDS,
    api::{
        CRDS_CURRENT, CleanupRun, Condition, GUARDED, Invalid, LastRun, Phase, PolicyStatus, READY,
        Reason, ResponseStorePolicy, Retention, RunStatus, Scheduling, Timing, Truth,
        WITHIN_BUDGET, add_counts, clip, set_condition, show_bytes, whole_second,
    },
    controller::runs::{
        active_runs::Execution,
        findings::Findings,
        naming::{MAX_BROKERS, scheduled_run},
    },
};

/// Ends the message of a run that its operator stopped on the way out, which is nobody's fault.
pub const SHUT_DOWN: &str = "was shut down";
const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(600);

/// A policy at one moment, with its status brought up to date with its spec.
pub struct Scheduler<'a> {
    policy: &'a ResponseStorePolicy,
    /// Absent if no run may be scheduled.
    timing: Option<Timing>,
    pub now: Timestamp,
    pub status: PolicyStatus,
}

impl<'a> Scheduler<'a> {
    /// `timing` is the policy's, or else why its spec is invalid.
    pub fn new(
        policy: &'a ResponseStorePolicy,
        timing: Result<Timing, Invalid>,
        now: Timestamp,
    ) -> Self {
        let mut this = Self {
            policy,
            timing: None,
            now,
            status: policy.status.clone().unwrap_or_default(),
        };
        let new_generation = std::mem::replace(
            &mut this.status.observed_generation,
            policy.metadata.generation,
        ) != policy.metadata.generation;
        this.status.totals.freed = show_bytes(this.status.totals.bytes_freed);
        let (has_budget, has_guard) = (this.budget().is_some(), policy.spec.guard.is_some());
        let conditions = &mut this.status.conditions;
        conditions.retain(|condition| has_budget || condition.kind != WITHIN_BUDGET);
        conditions.retain(|condition| has_guard || condition.kind != GUARDED);
        for condition in conditions {
            condition.observed_generation = policy.metadata.generation;
        }

        match timing {
            Err(invalid) => {
                let message = invalid.to_string();
                this.set_guarded(Truth::False, Reason::InvalidSpec, &message);
                this.set_ready(Truth::False, Reason::InvalidSpec, &message);
            }
            Ok(_) if policy.spec.is_suspended() => {
                let message = "the policy is suspended, so no broker is checked";
                this.set_guarded(Truth::False, Reason::Suspended, message);
                // Helm and GitOps tools wait for Ready, and would otherwise roll a suspension back.
                let message = "the policy is suspended, so no run is scheduled";
                this.set_ready(Truth::True, Reason::Suspended, message);
            }
            Ok(timing) => {
                // With no next run it was invalid, under other flags of the operator.
                if new_generation || this.status.next_run_time.is_none() {
                    this.begin_generation(&timing);
                }
                this.timing = Some(timing);
            }
        }
        if this.timing.is_none() {
            (
                this.status.next_run_time,
                this.status.scheduling.regular_run_time,
            ) = (None, None);
        }
        this
    }

    pub fn with_old_crds(mut self, are_old: bool) -> Self {
        match are_old {
            true => self.set(CRDS_CURRENT, Truth::False, Reason::CrdsOutdated, OLD_CRDS),
            false => self.status.conditions.retain(|it| it.kind != CRDS_CURRENT),
        }
        self
    }

    fn begin_generation(&mut self, timing: &Timing) {
        let slot = match timing {
            Timing::Interval(_) => None,
            Timing::Schedule(schedule) => schedule.next_after(self.now),
        };
        self.status.next_run_time = Some(whole_second(self.now));
        self.status.consecutive_failures = 0;
        self.status.scheduling = Scheduling {
            sequence: self.status.scheduling.sequence,
            regular_run_time: slot.map(whole_second),
            trial: slot.is_some(),
            ..Scheduling::default()
        };
        let message = "waiting for the first listing of the brokers";
        self.set_guarded(Truth::Unknown, Reason::Progressing, message);
        let message = "waiting for the first run of this spec";
        self.set_ready(Truth::Unknown, Reason::Progressing, message);
        if self.budget().is_some() {
            self.set(WITHIN_BUDGET, Truth::Unknown, Reason::Progressing, message);
        }
    }

    fn budget(&self) -> Option<&'a Retention> {
        let retention = self.policy.spec.retention.as_ref();
        retention.filter(|retention| retention.has_budget())
    }

    fn condition(
        &self,
        kind: &str,
        status: Truth,
        reason: impl ToString,
        message: &str,
    ) -> Condition {
        Condition {
            kind: kind.into(),
            status,
            reason: reason.to_string(),
            message: clip(message, 1024),
            observed_generation: self.policy.metadata.generation,
            last_transition_time: whole_second(self.now),
        }
    }

    fn set(&mut self, kind: &str, status: Truth, reason: impl ToString, message: &str) {
        let condition = self.condition(kind, status, reason, message);
        set_condition(&mut self.status.conditions, condition);
    }

    pub fn set_ready(&mut self, status: Truth, reason: impl ToString, message: &str) {
        let ready = self.condition(READY, status, reason, message);
        match &mut self.status.scheduling.ready_by_runs {
            Some(aside) => *aside = ready,
            None => set_condition(&mut self.status.conditions, ready),
        }
    }

    /// An unknown capacity makes `Ready` False, and what the runs say is set aside meanwhile.
    pub fn set_guarded(&mut self, status: Truth, reason: Reason, message: &str) {
        if self.policy.spec.guard.is_some() {
            self.set(GUARDED, status, reason, message);
        }
        let aside = self.status.scheduling.ready_by_runs.take();
        if reason == Reason::CapacityUnknown {
            self.status.scheduling.ready_by_runs = aside.or(self.status.condition(READY).cloned());
            self.set(READY, Truth::False, reason, message);
        } else if let Some(ready) = aside {
            self.set(READY, ready.status, ready.reason, &ready.message);
        }
    }

    /// Sets the message that `kubectl get` shows. `activity` is the guard's.
    pub fn summarize(&mut self, activity: Option<&str>) {
        let is_off = self.policy.spec.is_dry() || self.policy.spec.is_suspended();
        let guarded = self
            .status
            .condition(GUARDED)
            .filter(|it| it.status == Truth::False && !is_off);
        let ready = self.status.condition(READY);
        let failing = ready.filter(|ready| ready.status == Truth::False);
        let [guarded, failing, ready] =
            [guarded, failing, ready].map(|it| it.map(|it| &*it.message));
        let mut parts: Vec<_> = [guarded, activity, failing].into_iter().flatten().collect();
        parts.dedup();
        self.status.message = match parts.is_empty() {
            true => ready.unwrap_or_default().into(),
            false => clip(&parts.join("; "), 1024),
        };
    }

    pub fn next_run(&self) -> Option<Timestamp> {
        self.status.next_run_time.as_ref().map(|time| time.0)
    }

    fn slot(&self) -> Option<Timestamp> {
        (self.status.scheduling.regular_run_time.as_ref()).map(|time| time.0)
    }

    /// The run that is due now. Outside a schedule's hours it is dry, or takes only what failed.
    pub fn due_run(&self) -> Option<CleanupRun> {
        self.next_run().filter(|&time| time <= self.now)?;
        let scheduling = &self.status.scheduling;
        let is_early = self.slot().is_none_or(|slot| self.now < slot);
        let (trigger, brokers) = match scheduling.retry_brokers.as_slice() {
            _ if is_early && scheduling.trial => (Trigger::Trial, &[][..]),
            brokers @ [_, ..] if is_early => (Trigger::Retry, brokers),
            _ => (Trigger::Schedule, &[][..]),
        };
        scheduled_run(self.policy, scheduling.sequence + 1, trigger, brokers)
    }

    /// When the next run is due, seen from one that is under way and so has moved nothing yet.
    pub fn next_run_during(&self, execution: &Execution) -> Option<Timestamp> {
        let started = execution.started;
        match self.timing.as_ref()? {
            _ if execution.trigger.is_users() => self.next_run(),
            Timing::Interval(interval) => Some(started + *interval),
            Timing::Schedule(schedule) => (self.slot().filter(|&slot| started < slot))
                .or_else(|| schedule.next_after(started)),
        }
    }

    /// Frees the lane and counts its run, which has ended.
    pub fn settle(
        mut self,
        lane: Lane,
        run: &CleanupRun,
        findings: &Findings,
        slots: &StartSlots,
    ) -> PolicyStatus {
        let result = &run.status.clone().unwrap_or_default();
        let name = run.metadata.name.clone().unwrap_or_default();
        let ended = (result.completion_time.clone()).unwrap_or(whole_second(self.now));
        let status = &mut self.status;
        lane.set_active(status, None);
        status.totals.deleted = add_counts(status.totals.deleted, result.counters.deleted);
        status.totals.bytes_freed =
            add_counts(status.totals.bytes_freed, result.counters.bytes_freed);
        status.totals.freed = show_bytes(status.totals.bytes_freed);
        status.last_run = Some(LastRun {
            name: name.clone(),
            phase: result.phase,
            reason: result.reason.clone(),
            time: ended.clone(),
            dry_run: result.dry_run,
            counters: result.counters,
        });
        let trigger = match lane {
            Lane::Guard => Trigger::Guard,
            Lane::Regular => {
                status.scheduling.sequence += 1;
                Trigger::of(run)
            }
        };

        // A user's run of a dry policy is as dry as one that asks to be.
        let sets_ready = trigger.effects().sets_ready && !(trigger.is_users() && result.dry_run);
        let is_whole = sets_ready && trigger != Trigger::Retry;
        let is_current = result.policy_generation == self.policy.metadata.generation;
        if is_whole {
            status.brokers = result.broker_count.or(status.brokers);
        }
        if sets_ready && result.phase == Phase::Succeeded && !result.dry_run {
            status.last_success_time = Some(ended);
        }
        if is_current {
            let own_verdict = Some(result).filter(|result| is_whole && !result.was_stopped());
            self.update_fullness(&name, own_verdict, findings);
        }
        // A run that gave way to a `freeTo` is still due.
        let counts = sets_ready && is_current && !result.ended_as(Reason::Superseded);
        if let Some(timing) = self.timing.clone().filter(|_| counts) {
            let retry = self.judge(trigger, result);
            self.schedule(&timing, (trigger, result), findings, retry, slots);
        }
        self.summarize(None);
        self.status
    }

    /// Says how full the brokers are. Only a `whole` run of the policy can also say why.
    fn update_fullness(&mut self, run: &str, whole: Option<&RunStatus>, findings: &Findings) {
        let size = self.budget().and_then(|budget| budget.max_size_per_broker);
        let fullest = findings.fullest(size.map(|size| size.0));
        self.status.fullest = fullest.or(self.status.fullest.take());
        let verdict = self.budget().and_then(|budget| match whole {
            Some(result) => result.budget.clone(),
            None => findings.budget(budget, self.status.brokers.unwrap_or(0), run),
        });
        if let Some(verdict) = verdict {
            self.set(
                WITHIN_BUDGET,
                verdict.within,
                verdict.reason,
                &verdict.message,
            );
        }
    }

    /// Sets `Ready`, and returns how soon the run should be repeated, if it should.
    fn judge(&mut self, trigger: Trigger, result: &RunStatus) -> Option<Duration> {
        let succeeded = result.phase == Phase::Succeeded;
        let interrupted = result.ended_as(Reason::Interrupted);
        if result.ended_as(Reason::Cancelled) {
            return None;
        }
        if interrupted && result.message.ends_with(SHUT_DOWN) {
            return Some(Duration::ZERO);
        }
        let one_more_if = |again: bool, count: u64| if again { count + 1 } else { 0 };
        let status = &mut self.status;
        status.consecutive_failures = one_more_if(!succeeded, status.consecutive_failures);
        status.scheduling.interruptions = one_more_if(interrupted, status.scheduling.interruptions);
        let setbacks = match interrupted {
            true => status.scheduling.interruptions - 1,
            false => status.consecutive_failures,
        };
        if interrupted && setbacks == 0 {
            return Some(Duration::ZERO);
        }

        let said = result.message_without_notes();
        if succeeded && trigger == Trigger::Trial && !self.policy.spec.is_dry() {
            let message = format!("{said}; deleting begins at the next scheduled time");
            self.set_ready(Truth::True, Reason::Succeeded, &message);
        } else {
            self.set_ready(succeeded.into(), &result.reason, said);
        }
        (!succeeded)
            .then(|| (FIRST_RETRY * 2u32.pow(setbacks.min(10) as u32 - 1)).min(LONGEST_RETRY))
    }

    fn schedule(
        &mut self,
        timing: &Timing,
        (trigger, result): (Trigger, &RunStatus),
        findings: &Findings,
        retry: Option<Duration>,
        slots: &StartSlots,
    ) {
        let (now, slot, next_run) = (self.now, self.slot(), self.next_run());
        let started = result.start_time.as_ref().map_or(now, |time| time.0);
        let (scheduling, moves) = (
            &mut self.status.scheduling,
            trigger.effects().moves_schedule,
        );
        // Times that passed during the run are not made up for, unless a sick broker used them up.
        let owed = |time: &Timestamp| *time > now || findings.was_held_up;
        let regular = match timing {
            // A retry of a user's run would delete outside the chosen hours.
            Timing::Schedule(_) if trigger.is_users() => return,
            Timing::Interval(_) if !moves => next_run,
            Timing::Interval(interval) => {
                let wanted = Some(started + *interval).filter(owed);
                Some(slots.book(wanted.unwrap_or(now + *interval).max(now), *interval, now))
            }
            Timing::Schedule(_) if !moves || slot.is_some_and(|slot| started < slot) => slot,
            Timing::Schedule(schedule) => {
                (scheduling.trial, scheduling.retry_brokers) = (false, Vec::new());
                let wanted = schedule.next_after(started).filter(owed);
                (wanted.or_else(|| schedule.next_after(now)))
                    .map(|slot| slots.book(slot.max(now), Duration::MAX, now))
            }
        };
        if !trigger.is_users() {
            scheduling.regular_run_time = regular.map(whole_second);
        }
        if let Timing::Schedule(_) = timing {
            // After a failure of the run as a whole, what was to be retried still is.
            let by_broker = [
                Reason::BrokersFailed,
                Reason::DeletesFailed,
                Reason::Unauthorized,
            ];
            let is_known = by_broker.into_iter().any(|reason| result.ended_as(reason))
                && (1..=MAX_BROKERS).contains(&findings.failed.len());
            if retry.is_none() || scheduling.trial {
                scheduling.retry_brokers.clear();
            } else if is_known {
                scheduling.retry_brokers = findings.failed.clone();
            }
        }
        let retry = retry.map(|retry| now + retry);
        self.status.next_run_time = regular.into_iter().chain(retry).min().map(whole_second);
    }
}

#[cfg(test)]
mod tests;
