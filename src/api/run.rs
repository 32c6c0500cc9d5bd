//! `CleanupRun`: one run of a policy, and its record.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{CustomResource, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, Phase, ResponseStorePolicy, Retention, RunStatus, Runner, Size};

/// At the root, because a rule on the field itself is bypassed by removing the field first.
const PHASE_IS_FINAL: &str = "!has(oldSelf.status) || !has(oldSelf.status.phase) \
    || oldSelf.status.phase in ['Pending', 'Running'] \
    || has(self.status) && has(self.status.phase) && self.status.phase == oldSelf.status.phase";

/// Which policy to run, and how this run differs from it. It cannot be changed.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "responsestore.dev",
    version = "v1alpha1",
    kind = "CleanupRun",
    doc = "A CleanupRun is one run of a ResponseStorePolicy, and its record. Create one to run a policy now.",
    shortname = "rsrun",
    namespaced,
    status = "RunStatus",
    validation = Rule::new(PHASE_IS_FINAL).message("a final phase never changes: create a new CleanupRun"),
    printcolumn = r#"{"name": "Policy", "type": "string", "jsonPath": ".spec.policy"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.reason"}"#,
    printcolumn = r#"{"name": "Listed", "type": "integer", "jsonPath": ".status.listed"}"#,
    printcolumn = r#"{"name": "Deleted", "type": "integer", "jsonPath": ".status.deleted"}"#,
    printcolumn = r#"{"name": "Failed", "type": "integer", "jsonPath": ".status.failed"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Runner", "type": "string", "priority": 1, "jsonPath": ".status.runner.identity"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message"}"#
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self == oldSelf", "message": "a run's spec is immutable: create a new CleanupRun"},
]))]
pub struct RunSpec {
    /// The ResponseStorePolicy to run, in the same namespace.
    pub policy: Name,
    /// Report what would be deleted, and delete nothing. A dry-run policy makes every run dry.
    #[serde(default)]
    pub dry_run: bool,
    /// Only these brokers, by the names that status gives them.
    #[schemars(length(min = 1, max = 256), inner(length(min = 1, max = 512)))]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brokers: Option<Vec<String>>,
    /// Fields that replace those of the policy's retention, for this run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<Retention>,
    /// Bring each broker's disk size down to this, at once, taking from the largest tables first. `minAge` yields to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_to: Option<Size>,
}

impl CleanupRun {
    pub fn phase(&self) -> Phase {
        self.status
            .as_ref()
            .map_or(Phase::Pending, |status| status.phase)
    }

    pub fn runner(&self) -> Option<&Runner> {
        self.status.as_ref()?.runner.as_ref()
    }

    pub fn has_overrides(&self) -> bool {
        self.spec.brokers.is_some() || self.spec.retention.is_some() || self.spec.free_to.is_some()
    }

    /// The policy that scheduled this run. A user's run has none.
    pub fn scheduled_by(&self) -> Option<&OwnerReference> {
        let is_policy = |owner: &&OwnerReference| {
            owner.controller == Some(true) && owner.kind == ResponseStorePolicy::kind(&())
        };
        self.owner_references().iter().find(is_policy)
    }
}
