//! What to do next for one policy: a pure function of the policy, its runs and the time.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::OwnerReference, jiff::Timestamp};
use kube::{Resource, ResourceExt};
use ring::digest::{SHA256, digest};

use super::outlook::Outlook;
use crate::{
    api::{CleanupRun, POLICY_LABEL, Phase, Reason, ResponseStorePolicy, RunSpec, RunStatus},
    run::run_timeout,
};

const MAX_LABEL: usize = 63;

#[derive(Debug)]
pub enum Step {
    /// Mark an orphan `Interrupted`.
    Reap(Arc<CleanupRun>),
    /// Count the active run, which has ended.
    Settle(Arc<CleanupRun>),
    /// Forget the active run, which is gone.
    Release(String),
    /// Delete a scheduled run: it is past `history`, or it never started and is outdated.
    Prune(Arc<CleanupRun>),
    Create(Box<CleanupRun>),
    Start(Arc<CleanupRun>),
    WriteStatus,
    /// Another release is running this policy.
    Yield {
        run: Arc<CleanupRun>,
        until: Timestamp,
    },
    /// Until then, or until something changes.
    Wait(Option<Timestamp>),
}

impl Step {
    /// The run whose true state the step depends on.
    pub fn subject(&self) -> Option<String> {
        match self {
            Self::Reap(run)
            | Self::Settle(run)
            | Self::Prune(run)
            | Self::Start(run)
            | Self::Yield { run, .. } => Some(run.name_any()),
            Self::Release(name) => Some(name.clone()),
            Self::Create(_) | Self::WriteStatus | Self::Wait(_) => None,
        }
    }
}

pub struct Situation<'a> {
    pub policy: &'a ResponseStorePolicy,
    pub outlook: &'a Outlook<'a>,
    /// The runs that name the policy.
    pub runs: &'a [Arc<CleanupRun>],
    /// The UID of the one that this process is executing.
    pub executing: Option<&'a str>,
    pub lease: &'a str,
    pub now: Timestamp,
}

impl Situation<'_> {
    pub fn next_step(&self) -> Step {
        let status = &self.outlook.status;
        let or_write = |step| {
            if self.policy.status.as_ref() == Some(status) {
                step
            } else {
                Step::WriteStatus
            }
        };

        let mut elsewhere = None;
        for run in self
            .in_phase(Phase::Running)
            .filter(|run| run.metadata.uid.as_deref() != self.executing)
        {
            match protected_until(run, self.lease, run_timeout(&self.policy.spec), self.now) {
                Some(until) => {
                    elsewhere = Some(Step::Yield {
                        run: run.clone(),
                        until,
                    })
                }
                None => return Step::Reap(run.clone()),
            }
        }
        if let Some(blocked) = elsewhere.or(self.executing.map(|_| Step::Wait(None))) {
            return or_write(blocked);
        }

        if let Some(name) = &status.active_run {
            match self.runs.iter().find(|run| run.name_any() == *name) {
                None => return Step::Release(name.clone()),
                Some(run) if run.phase().is_final() => return Step::Settle(run.clone()),
                Some(_) => {}
            }
        }
        if self.policy.metadata.deletion_timestamp.is_some() {
            return Step::Wait(None);
        }

        let due = self
            .outlook
            .next_run()
            .is_some_and(|time| time <= self.now)
            .then(|| self.scheduled_run())
            .flatten();
        let is_due = |run: &CleanupRun| {
            due.as_ref()
                .is_some_and(|due| due.metadata.name == run.metadata.name)
        };
        let waiting = || {
            self.in_phase(Phase::Pending)
                .filter(|run| run.metadata.deletion_timestamp.is_none())
        };
        let outdated = waiting().find(|run| run.scheduled_by().is_some() && !is_due(run));
        if let Some(run) = outdated.or_else(|| self.past_history()) {
            return Step::Prune(run.clone());
        }
        match (
            waiting().min_by_key(|run| (run.creation_timestamp(), run.name_any())),
            due,
        ) {
            (Some(run), _) => Step::Start(run.clone()),
            (None, Some(run)) => Step::Create(Box::new(run)),
            (None, None) => or_write(Step::Wait(self.outlook.next_run())),
        }
    }

    fn in_phase(&self, phase: Phase) -> impl Iterator<Item = &Arc<CleanupRun>> {
        self.runs.iter().filter(move |run| run.phase() == phase)
    }

    fn past_history(&self) -> Option<&Arc<CleanupRun>> {
        let history = self.policy.spec.history.clone().unwrap_or_default();
        let is_own = |run: &CleanupRun| {
            run.scheduled_by()
                .is_some_and(|owner| Some(&owner.uid) == self.policy.metadata.uid.as_ref())
        };
        [
            (true, history.succeeded.unwrap_or(3)),
            (false, history.failed.unwrap_or(5)),
        ]
        .into_iter()
        .find_map(|(succeeded, keep)| {
            let ended_so = |run: &CleanupRun| {
                run.phase().is_final() && (run.phase() == Phase::Succeeded) == succeeded
            };
            let mut runs: Vec<_> = self
                .runs
                .iter()
                .filter(|run| {
                    is_own(run) && ended_so(run) && run.metadata.deletion_timestamp.is_none()
                })
                .collect();
            runs.sort_by_key(|run| Reverse(sequence_of(run)));
            runs.get(keep as usize..)?.last().copied()
        })
    }

    /// The name stands for one slot of one generation, so creating it twice is a conflict.
    fn scheduled_run(&self) -> Option<CleanupRun> {
        let (policy, name) = (self.policy, self.policy.name_any());
        let origin = short_hash(&format!(
            "{}/{}",
            policy.uid()?,
            policy.metadata.generation?
        ));
        let spec = RunSpec {
            policy: name.parse().ok()?,
            dry_run: self.outlook.is_trial(),
            brokers: None,
            retention: None,
            free_to: None,
        };
        let mut run = CleanupRun::new(
            &format!(
                "{}-{}-{}",
                stem(&name),
                self.outlook.status.scheduling.sequence + 1,
                &origin[..5]
            ),
            spec,
        );
        run.labels_mut()
            .insert(POLICY_LABEL.into(), label_value(&name));
        // Blocking the owner's deletion would need more RBAC, and nothing here should block it.
        run.owner_references_mut().push(OwnerReference {
            block_owner_deletion: None,
            ..policy.controller_owner_ref(&())?
        });
        Some(run)
    }
}

/// Orders scheduled runs more finely than their times, which are whole seconds.
fn sequence_of(run: &CleanupRun) -> Option<u64> {
    run.metadata.name.as_ref()?.rsplit('-').nth(1)?.parse().ok()
}

/// A run under another Lease may be alive. It is left alone until it must have timed out.
pub fn protected_until(
    run: &CleanupRun,
    lease: &str,
    run_timeout: Duration,
    now: Timestamp,
) -> Option<Timestamp> {
    let status = run.status.as_ref()?;
    status
        .runner
        .as_ref()
        .filter(|runner| !runner.lease.is_empty() && runner.lease != lease)?;
    let started = status.start_time.clone().or(run.creation_timestamp())?;
    started
        .0
        .checked_add(run_timeout)
        .ok()
        .filter(|&until| now < until)
}

/// An orphan's final status. It keeps the counts that its runner last wrote.
pub fn reaped(run: &CleanupRun, now: Timestamp) -> RunStatus {
    let mut status = run.status.clone().unwrap_or_default();
    let runner = status
        .runner
        .as_ref()
        .map_or("an unknown runner".into(), |runner| {
            format!("{} (term {})", runner.identity, runner.term)
        });
    let message = format!(
        "{runner} left this run unfinished: it crashed or lost its Lease. The counts are lower bounds"
    );
    status.finish(Phase::Failed, Reason::Interrupted, &message, now);
    status
}

/// As much of a policy's name as leaves room for a suffix.
pub fn stem(name: &str) -> &str {
    name[..name.floor_char_boundary(40)].trim_end_matches(['-', '.'])
}

fn label_value(name: &str) -> String {
    if name.len() <= MAX_LABEL {
        name.into()
    } else {
        format!("{}-{}", stem(name), short_hash(name))
    }
}

fn short_hash(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref()[..5]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
