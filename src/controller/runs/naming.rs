//! The names and marks of runs, by which one that has been restored from a backup is known.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use ring::digest::{SHA256, digest};

use crate::{
    api::{
        CleanupRun, POLICY_LABEL, Reason, ResponseStorePolicy, RunSpec, STARTED_ANNOTATION,
        TRIGGER_LABEL,
    },
    controller::schedule::trigger::Trigger,
    run::Cause,
};

const MAX_LABEL: usize = 63;
/// As many as a run's spec may name.
pub const MAX_BROKERS: usize = 256;

/// The name stands for one slot of one generation, so creating it twice is a conflict.
pub fn scheduled_run(
    policy: &ResponseStorePolicy,
    sequence: u64,
    trigger: Trigger,
    brokers: &[String],
) -> Option<CleanupRun> {
    let suffix = format!(
        "{sequence}-{}",
        origin(policy, policy.metadata.generation?)?
    );
    owned_run(policy, &suffix, trigger, brokers)
}

/// Each has a new name, since only the leader that creates one ever executes it.
pub fn guard_run(
    policy: &ResponseStorePolicy,
    nonce: i64,
    brokers: &[String],
) -> Option<CleanupRun> {
    let suffix = format!("guard-{}", origin(policy, nonce)?);
    owned_run(policy, &suffix, Trigger::Guard, brokers)
}

fn origin(policy: &ResponseStorePolicy, number: i64) -> Option<String> {
    Some(short_hash(&format!("{}/{number}", policy.uid()?))[..5].into())
}

fn owned_run(
    policy: &ResponseStorePolicy,
    suffix: &str,
    trigger: Trigger,
    brokers: &[String],
) -> Option<CleanupRun> {
    let name = policy.name_any();
    let spec = RunSpec {
        policy: name.parse().ok()?,
        dry_run: trigger == Trigger::Trial,
        brokers: (!brokers.is_empty()).then(|| brokers.iter().take(MAX_BROKERS).cloned().collect()),
        retention: None,
        free_to: None,
    };
    let mut run = CleanupRun::new(&format!("{}-{suffix}", stem(&name)), spec);
    run.labels_mut().extend([
        (POLICY_LABEL.into(), label_value(&name)),
        (TRIGGER_LABEL.into(), trigger.effects().label?.into()),
    ]);
    // Blocking the owner's deletion would need more RBAC, and nothing here should block it.
    run.owner_references_mut().push(OwnerReference {
        block_owner_deletion: None,
        ..policy.controller_owner_ref(&())?
    });
    Some(run)
}

pub fn is_owned_by(run: &CleanupRun, policy: &ResponseStorePolicy) -> bool {
    run.scheduled_by()
        .is_some_and(|owner| Some(&owner.uid) == policy.metadata.uid.as_ref())
}

/// Orders scheduled runs more finely than their times, which are whole seconds.
pub fn sequence_of(run: &CleanupRun) -> Option<u64> {
    let name = run.metadata.name.as_ref()?;
    let suffix = name.strip_prefix(stem(run.spec.policy.as_str()))?;
    let (sequence, origin) = suffix.strip_prefix('-')?.split_once('-')?;
    let is_origin = origin.len() == 5 && origin.bytes().all(|byte| byte.is_ascii_hexdigit());
    sequence.parse().ok().filter(|_| is_origin)
}

/// Whether the operator made it, going by what a backup keeps. Release 0.1 set no trigger label.
fn looks_like_the_operators(run: &CleanupRun) -> bool {
    Trigger::OPERATORS.iter().any(|trigger| trigger.labels(run))
        || run.labels().contains_key(POLICY_LABEL) && sequence_of(run).is_some()
}

/// Whether a copy of the run, without its status, UID and owner, would pass for a new one.
pub fn lacks_mark(run: &CleanupRun) -> bool {
    run.scheduled_by().is_none()
        && !looks_like_the_operators(run)
        && !run.annotations().contains_key(STARTED_ANNOTATION)
}

/// Why a run with no owner must not start, though it is `Pending`.
pub fn refusal(run: &CleanupRun) -> Option<Cause> {
    let started_as = run.annotations().get(STARTED_ANNOTATION);
    if run.scheduled_by().is_some() {
        None
    } else if started_as.is_some_and(|uid| Some(uid) != run.metadata.uid.as_ref()) {
        let message = format!(
            "this is a copy of an earlier run, as from a backup, so it does not run again: to run the policy, create a run without the annotation {STARTED_ANNOTATION}"
        );
        Some(Cause::new(Reason::AlreadyStarted, message))
    } else if looks_like_the_operators(run) {
        let message = format!(
            "this is labelled as one of the operator's own runs but no policy owns it, as after a restore, so it does not run: to run the policy, create a run without the labels {TRIGGER_LABEL} and {POLICY_LABEL}"
        );
        Some(Cause::new(Reason::OwnerLost, message))
    } else {
        None
    }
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
