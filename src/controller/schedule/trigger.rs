//! Why a run exists, and what follows from that.

use kube::ResourceExt;

use crate::api::{CleanupRun, PolicyStatus, TRIGGER_LABEL};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    /// The policy's interval or schedule.
    Schedule,
    /// A new spec, tried dry before its schedule first comes round.
    Trial,
    /// The brokers that failed, again, between two times of a schedule.
    Retry,
    /// A broker at its high mark.
    Guard,
    /// A user runs the policy as it is written.
    User,
    /// A user runs it dry, or with overrides.
    Custom,
}

/// A policy executes one run at a time in each.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Regular,
    Guard,
}

pub struct Effects {
    /// The value of the trigger label. Only the operator's own runs have one, and they are pruned.
    pub label: Option<&'static str>,
    pub lane: Lane,
    pub moves_schedule: bool,
    pub sets_ready: bool,
}

impl Trigger {
    pub const OPERATORS: [Self; 4] = [Self::Schedule, Self::Trial, Self::Retry, Self::Guard];

    #[rustfmt::skip]
    pub fn effects(self) -> Effects {
        let (label, lane, moves_schedule, sets_ready) = match self {
            Self::Schedule => (Some("schedule"), Lane::Regular, true,  true),
            Self::Trial    => (Some("trial"),    Lane::Regular, false, true),
            Self::Retry    => (Some("retry"),    Lane::Regular, false, true),
            Self::Guard    => (Some("guard"),    Lane::Guard,   false, false),
            Self::User     => (None,             Lane::Regular, false, true),
            Self::Custom   => (None,             Lane::Regular, false, false),
        };
        Effects { label, lane, moves_schedule, sets_ready }
    }

    /// A label alone makes no run the operator's: that takes the policy as its owner.
    pub fn of(run: &CleanupRun) -> Self {
        match run.scheduled_by() {
            None if run.has_overrides() || run.spec.dry_run => Self::Custom,
            None => Self::User,
            Some(_) if Self::Guard.labels(run) => Self::Guard,
            Some(_) if run.spec.dry_run => Self::Trial,
            Some(_) if run.spec.brokers.is_some() => Self::Retry,
            Some(_) => Self::Schedule,
        }
    }

    pub fn labels(self, run: &CleanupRun) -> bool {
        let label = run.labels().get(TRIGGER_LABEL);
        label.is_some_and(|label| self.effects().label == Some(label))
    }

    pub fn lane(self) -> Lane {
        self.effects().lane
    }

    pub fn is_users(self) -> bool {
        self.effects().label.is_none()
    }
}

impl Lane {
    /// The name of the run that holds this lane, until it is counted.
    pub fn active(self, status: &PolicyStatus) -> Option<&String> {
        match self {
            Self::Regular => status.active_run.as_ref(),
            Self::Guard => status.active_guard_run.as_ref(),
        }
    }

    pub fn set_active(self, status: &mut PolicyStatus, run: Option<String>) {
        match self {
            Self::Regular => status.active_run = run,
            Self::Guard => status.active_guard_run = run,
        }
    }
}
