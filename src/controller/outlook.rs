//! When to run, and what a policy's status says: pure functions of the policy and the time.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::calendar::Calendar;
use crate::api::{
    CleanupRun, Condition, Invalid, LastRun, Phase, PolicyStatus, READY, Reason,
    ResponseStorePolicy, Retention, RunStatus, Scheduling, Timing, Truth, WITHIN_BUDGET,
    add_counts, clip, set_condition, show_bytes, whole_second,
};

const FIRST_RETRY: Duration = Duration::from_secs(10);
const LONGEST_RETRY: Duration = Duration::from_secs(600);

/// A policy at one moment, with its status brought up to date with its spec.
pub struct Outlook<'a> {
    policy: &'a ResponseStorePolicy,
    /// Absent if no run may be scheduled.
    timing: Option<Timing>,
    now: Timestamp,
    pub status: PolicyStatus,
}

impl<'a> Outlook<'a> {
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
        let has_budget = policy
            .spec
            .retention
            .as_ref()
            .is_some_and(Retention::has_budget);
        this.status
            .conditions
            .retain(|condition| has_budget || condition.kind != WITHIN_BUDGET);
        this.status
            .conditions
            .iter_mut()
            .for_each(|condition| condition.observed_generation = policy.metadata.generation);

        match timing {
            Err(invalid) => this.set(
                READY,
                Truth::False,
                Reason::InvalidSpec,
                &invalid.to_string(),
            ),
            Ok(_) if policy.spec.is_suspended() => {
                let kept = this
                    .status
                    .condition(READY)
                    .map_or(Truth::Unknown, |ready| ready.status);
                this.set(
                    READY,
                    kept,
                    Reason::Suspended,
                    "suspended: no run is scheduled",
                );
            }
            Ok(timing) => {
                // With no next run it was invalid, under other flags of the operator.
                if new_generation || this.status.next_run_time.is_none() {
                    this.begin_generation(&timing, has_budget);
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

    fn begin_generation(&mut self, timing: &Timing, has_budget: bool) {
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
            interruptions: 0,
        };
        for kind in [READY]
            .into_iter()
            .chain(has_budget.then_some(WITHIN_BUDGET))
        {
            self.set(
                kind,
                Truth::Unknown,
                Reason::Progressing,
                "waiting for the first run of this spec",
            );
        }
    }

    pub fn set(&mut self, kind: &str, status: Truth, reason: impl ToString, message: &str) {
        let condition = Condition {
            kind: kind.into(),
            status,
            reason: reason.to_string(),
            message: clip(message, 1024),
            observed_generation: self.policy.metadata.generation,
            last_transition_time: whole_second(self.now),
        };
        set_condition(&mut self.status.conditions, condition);
    }

    pub fn next_run(&self) -> Option<Timestamp> {
        self.status.next_run_time.as_ref().map(|time| time.0)
    }

    /// Whether a scheduled run that starts now must be dry, being outside the chosen hours.
    pub fn is_trial(&self) -> bool {
        self.status.scheduling.trial
            && self
                .status
                .scheduling
                .regular_run_time
                .as_ref()
                .is_none_or(|slot| self.now < slot.0)
    }

    /// Clears the active run and counts it. `result` is final.
    pub fn settle(
        mut self,
        run: &CleanupRun,
        result: &RunStatus,
        calendar: &Calendar,
    ) -> PolicyStatus {
        let status = &mut self.status;
        let ended = result
            .completion_time
            .clone()
            .unwrap_or(whole_second(self.now));
        status.active_run = None;
        status.scheduling.sequence += 1;
        status.totals.deleted = add_counts(status.totals.deleted, result.counters.deleted);
        status.totals.bytes_freed =
            add_counts(status.totals.bytes_freed, result.counters.bytes_freed);
        status.totals.freed = show_bytes(status.totals.bytes_freed);
        status.last_run = Some(LastRun {
            name: run.metadata.name.clone().unwrap_or_default(),
            phase: result.phase,
            reason: result.reason.clone(),
            time: ended.clone(),
            dry_run: result.dry_run,
            counters: result.counters,
        });

        // Only a run of the policy as it is written says anything about the policy.
        if run.has_overrides() || result.dry_run && run.scheduled_by().is_none() {
            return self.status;
        }
        status.brokers = result.broker_count.or(status.brokers);
        if result.phase == Phase::Succeeded && !result.dry_run {
            status.last_success_time = Some(ended);
        }
        if let Some(timing) = self
            .timing
            .clone()
            .filter(|_| result.policy_generation == self.policy.metadata.generation)
        {
            let retry = self.judge(run, result);
            self.schedule(&timing, run, result, retry, calendar);
        }
        self.status
    }

    /// Sets the conditions, and returns how soon the run should be repeated, if it should.
    fn judge(&mut self, run: &CleanupRun, result: &RunStatus) -> Option<Duration> {
        if result.ended_as(Reason::Superseded) || result.ended_as(Reason::Cancelled) {
            return None;
        }
        let (succeeded, interrupted) = (
            result.phase == Phase::Succeeded,
            result.ended_as(Reason::Interrupted),
        );
        let status = &mut self.status;
        status.consecutive_failures = if succeeded {
            0
        } else {
            status.consecutive_failures + 1
        };
        status.scheduling.interruptions = if interrupted {
            status.scheduling.interruptions + 1
        } else {
            0
        };
        let setbacks = if interrupted {
            status.scheduling.interruptions - 1
        } else {
            status.consecutive_failures
        };
        if interrupted && setbacks == 0 {
            return Some(Duration::ZERO);
        }

        let trial = succeeded && run.spec.dry_run && !self.policy.spec.is_dry();
        let message = format!(
            "{}{}",
            result.message,
            if trial {
                "; deleting begins at the next scheduled time"
            } else {
                ""
            }
        );
        let reason = if trial {
            Reason::Succeeded.to_string()
        } else {
            result.reason.clone()
        };
        self.set(READY, succeeded.into(), reason, &message);
        if let Some(budget) = &result.budget {
            self.set(
                WITHIN_BUDGET,
                budget.within,
                &budget.reason,
                &budget.message,
            );
        }
        (!succeeded)
            .then(|| (FIRST_RETRY * 2u32.pow(setbacks.min(10) as u32 - 1)).min(LONGEST_RETRY))
    }

    fn schedule(
        &mut self,
        timing: &Timing,
        run: &CleanupRun,
        result: &RunStatus,
        retry: Option<Duration>,
        calendar: &Calendar,
    ) {
        let (now, started) = (
            self.now,
            result.start_time.as_ref().map_or(self.now, |time| time.0),
        );
        let scheduling = &mut self.status.scheduling;
        let slot = scheduling.regular_run_time.as_ref().map(|time| time.0);
        // Slots that passed during the run, or during downtime, are not made up for one by one.
        let regular = match (timing, run.scheduled_by()) {
            // A user's run moves no regular run, and its retry would delete outside the chosen hours.
            (Timing::Schedule(_), None) => return,
            (Timing::Interval(_), None) => self.status.next_run_time.as_ref().map(|time| time.0),
            (Timing::Interval(interval), Some(_)) => {
                let wanted = Some(started + *interval)
                    .filter(|&time| time > now)
                    .unwrap_or(now + *interval);
                Some(calendar.book(wanted, *interval, now))
            }
            (Timing::Schedule(_), Some(_))
                if run.spec.dry_run || slot.is_some_and(|slot| started < slot) =>
            {
                slot
            }
            (Timing::Schedule(schedule), Some(_)) => {
                scheduling.trial = false;
                schedule
                    .next_after(now)
                    .map(|slot| calendar.book(slot, Duration::MAX, now))
            }
        };
        if run.scheduled_by().is_some() {
            scheduling.regular_run_time = regular.map(whole_second);
        }
        self.status.next_run_time = regular
            .into_iter()
            .chain(retry.map(|retry| now + retry))
            .min()
            .map(whole_second);
    }
}

#[cfg(test)]
mod tests;
