//! The things that a reconcile can do.

use std::{fmt, sync::Arc};

use kube::ResourceExt;

use super::schedule::trigger::{Lane, Trigger};
use crate::{api::CleanupRun, run::Cause};

#[derive(Debug)]
pub enum Step {
    /// Mark an orphan `Interrupted`.
    Reap(Arc<CleanupRun>),
    /// Warn that another release is running this policy.
    Warn(Arc<CleanupRun>),
    /// Record in an event that the guard is evicting.
    Announce(String),
    /// Count a lane's active run, which has ended.
    Settle(Lane, Arc<CleanupRun>),
    /// Forget a lane's active run, which is gone.
    Release(Lane),
    Create(Box<CleanupRun>),
    Start(Arc<CleanupRun>),
    /// Stop the regular run, for this one.
    Supersede(Arc<CleanupRun>),
    /// End a user's run that must not start.
    Refuse(Arc<CleanupRun>, Cause),
    /// Say in a run's status which run it waits for.
    Queue(Arc<CleanupRun>, String),
    /// Delete a run of the operator's own: it is past `history`, or it never started and is outdated.
    Prune(Arc<CleanupRun>),
    /// Mark a finished run, so that no copy of it runs.
    Mark(Arc<CleanupRun>),
    WriteStatus,
}

impl Step {
    /// The run that the step acts on, if it exists yet.
    pub fn subject(&self) -> Option<&CleanupRun> {
        match self {
            Self::Reap(run)
            | Self::Warn(run)
            | Self::Settle(_, run)
            | Self::Start(run)
            | Self::Supersede(run)
            | Self::Refuse(run, _)
            | Self::Queue(run, _)
            | Self::Prune(run)
            | Self::Mark(run) => Some(run),
            Self::Announce(_) | Self::Release(_) | Self::Create(_) | Self::WriteStatus => None,
        }
    }

    /// The lane that the step moves on.
    pub fn lane(&self) -> Option<Lane> {
        match self {
            Self::Settle(lane, _) | Self::Release(lane) => Some(*lane),
            Self::Reap(run) | Self::Start(run) => Some(Trigger::of(run).lane()),
            Self::Create(run) => Some(Trigger::of(run).lane()),
            _ => None,
        }
    }
}

/// The same words mean the same step.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_guards = self.lane() == Some(Lane::Guard);
        f.write_str(match self {
            Self::Reap(_) => "reap",
            Self::Warn(_) => "warn of",
            Self::Announce(_) => "announce the evictions",
            Self::Settle(..) => "count",
            Self::Release(_) if is_guards => "clear activeGuardRun",
            Self::Release(_) => "clear activeRun",
            Self::Create(_) if is_guards => "create a guard run",
            Self::Create(_) => "create a run",
            Self::Start(_) => "start",
            Self::Supersede(_) => "make room for",
            Self::Refuse(..) => "refuse",
            Self::Queue(..) => "queue",
            Self::Prune(_) => "prune",
            Self::Mark(_) => "mark",
            Self::WriteStatus => "write the status",
        })?;
        self.subject()
            .map_or(Ok(()), |run| write!(f, " {}", run.name_any()))
    }
}
