//! Which of a policy's own finished runs to delete.

use std::sync::Arc;

use kube::ResourceExt;

use super::naming::{is_owned_by, sequence_of};
use crate::{
    api::{CleanupRun, Phase, ResponseStorePolicy},
    controller::schedule::trigger::Lane,
};

/// Each is kept apart, so that idle runs never push out one that someone will ask about.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Succeeded,
    Failed,
    Evicting,
}

fn class_of(run: &CleanupRun) -> Class {
    match &run.status {
        Some(status) if status.evictions().next().is_some() => Class::Evicting,
        _ if run.phase() == Phase::Succeeded => Class::Succeeded,
        _ => Class::Failed,
    }
}

/// The runs that have been counted, least worth keeping first.
pub fn expendable<'a>(
    policy: &ResponseStorePolicy,
    runs: &'a [Arc<CleanupRun>],
) -> Vec<&'a Arc<CleanupRun>> {
    let is_uncounted = |run: &CleanupRun| {
        let holds = |lane: Lane| {
            let active = policy.status.as_ref().and_then(|s| lane.active(s));
            active == run.metadata.name.as_ref()
        };
        holds(Lane::Regular) || holds(Lane::Guard)
    };
    let mut runs: Vec<_> = runs
        .iter()
        .filter(|run| run.phase().is_final() && run.metadata.deletion_timestamp.is_none())
        .filter(|run| is_owned_by(run, policy) && !is_uncounted(run))
        .collect();
    // By their ends, so that all that was deleted since the first of them ended is on record.
    runs.sort_by_key(|run| {
        let ended = run
            .status
            .as_ref()
            .and_then(|it| it.completion_time.clone());
        let created = run.creation_timestamp();
        (class_of(run), ended, created, sequence_of(run))
    });
    runs
}

/// The oldest run of a class that has more than `history` keeps.
pub fn excess<'a>(
    policy: &ResponseStorePolicy,
    runs: &'a [Arc<CleanupRun>],
) -> Option<&'a Arc<CleanupRun>> {
    let history = policy.spec.history.clone().unwrap_or_default();
    let kept = |class| match class {
        Class::Succeeded => history.succeeded.unwrap_or(3),
        Class::Failed => history.failed.unwrap_or(5),
        Class::Evicting => history.evicting(),
    };
    expendable(policy, runs)
        .chunk_by(|a, b| class_of(a) == class_of(b))
        .find(|runs| runs.len() as u64 > kept(class_of(runs[0])))
        .map(|runs| runs[0])
}
