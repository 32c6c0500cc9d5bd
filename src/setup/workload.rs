//! A StatefulSet or a Deployment, as far as `setup` cares about either.

use std::{collections::BTreeMap, fmt, str::FromStr};

use anyhow::{Context, bail};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, StatefulSet},
        core::v1::{PodSpec, PodTemplateSpec},
    },
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use serde_json::{Value, json};

use super::{
    owner::Owned,
    pod::{self, Role},
    yaml::without_nulls,
};
use crate::{api::Name, kubeconfig::some_of};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    StatefulSet,
    Deployment,
}

impl Kind {
    pub fn resource(self) -> ApiResource {
        match self {
            Self::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
        }
    }
}

/// A workload as kubectl names it: `statefulset/pinot-broker`.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub kind: Kind,
    pub name: String,
}

impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        const ADVICE: &str = "write statefulset/NAME or deployment/NAME";
        let (kind, name) = text.split_once('/').context(ADVICE)?;
        let kind = match kind.to_lowercase().trim_end_matches(".apps") {
            "statefulset" | "statefulsets" | "sts" => Kind::StatefulSet,
            "deployment" | "deployments" | "deploy" => Kind::Deployment,
            _ => bail!(ADVICE),
        };
        let name = name.parse::<Name>()?.to_string();
        Ok(Self { kind, name })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind.resource().kind.to_lowercase();
        write!(f, "{kind}/{}", self.name)
    }
}

/// How a change of the template reaches the pods.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Strategy {
    Rolling,
    AllAtOnce,
    /// Somebody must act first, for this reason.
    Held(&'static str),
}

impl Strategy {
    /// Kubernetes rounds a percentage down, so only 100 % takes every pod.
    fn rolling(max_unavailable: Option<IntOrString>, replicas: Option<i32>) -> Self {
        match max_unavailable {
            Some(IntOrString::Int(count)) if count >= replicas.unwrap_or(1) => Self::AllAtOnce,
            Some(IntOrString::String(share)) if share == "100%" => Self::AllAtOnce,
            _ => Self::Rolling,
        }
    }
}

/// How far the controller has got.
#[derive(Debug, Clone, Default)]
pub struct Progress {
    pub observed_generation: Option<i64>,
    pub pods: i32,
    pub updated: i32,
    pub ready: i32,
    /// The `controller-revision-hash` of a StatefulSet's updated pods.
    pub revision: Option<String>,
    /// Why a Deployment cannot create a pod.
    pub failure: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Workload {
    pub target: Target,
    pub metadata: ObjectMeta,
    pub replicas: i32,
    pub selector: LabelSelector,
    pub pod_metadata: ObjectMeta,
    pub pod: PodSpec,
    /// The names of a StatefulSet's `volumeClaimTemplates`.
    pub claim_templates: Vec<String>,
    pub strategy: Strategy,
    pub rollout: Progress,
}

impl Workload {
    pub fn parse(kind: Kind, object: DynamicObject) -> anyhow::Result<Self> {
        Ok(match kind {
            Kind::StatefulSet => Self::of_stateful_set(object.try_parse()?),
            Kind::Deployment => Self::of_deployment(object.try_parse()?),
        })
    }

    fn new(kind: Kind, metadata: ObjectMeta, template: PodTemplateSpec) -> Self {
        let name = metadata.name.clone().unwrap_or_default();
        Self {
            target: Target { kind, name },
            metadata,
            replicas: 1,
            selector: LabelSelector::default(),
            pod_metadata: template.metadata.unwrap_or_default(),
            pod: template.spec.unwrap_or_default(),
            claim_templates: Vec::new(),
            strategy: Strategy::Rolling,
            rollout: Progress::default(),
        }
    }

    pub fn of_stateful_set(set: StatefulSet) -> Self {
        let spec = set.spec.unwrap_or_default();
        let status = set.status.unwrap_or_default();
        let update = spec.update_strategy.unwrap_or_default();
        let rolling = update.rolling_update.unwrap_or_default();
        let strategy = match (update.type_.as_deref(), rolling.partition) {
            (Some("OnDelete"), _) => {
                Strategy::Held("its updateStrategy is OnDelete, so you must delete each pod")
            }
            (_, Some(1..)) => Strategy::Held("it has a partition, which you must lower to 0"),
            _ => Strategy::rolling(rolling.max_unavailable, spec.replicas),
        };
        let claims = spec.volume_claim_templates.into_iter().flatten();
        Self {
            replicas: spec.replicas.unwrap_or(1),
            selector: spec.selector,
            claim_templates: claims.filter_map(|claim| claim.metadata.name).collect(),
            strategy,
            rollout: Progress {
                observed_generation: status.observed_generation,
                pods: status.replicas,
                updated: status.updated_replicas.unwrap_or(0),
                ready: status.ready_replicas.unwrap_or(0),
                revision: status.update_revision,
                failure: None,
            },
            ..Self::new(Kind::StatefulSet, set.metadata, spec.template)
        }
    }

    pub fn of_deployment(deployment: Deployment) -> Self {
        let spec = deployment.spec.unwrap_or_default();
        let status = deployment.status.unwrap_or_default();
        let update = spec.strategy.unwrap_or_default();
        let rolling = update.rolling_update.unwrap_or_default();
        let strategy = match (spec.paused, update.type_.as_deref()) {
            (Some(true), _) => Strategy::Held("it is paused, so you must resume it"),
            (_, Some("Recreate")) => Strategy::AllAtOnce,
            _ => Strategy::rolling(rolling.max_unavailable, spec.replicas),
        };
        let mut conditions = status.conditions.into_iter().flatten();
        let failure = conditions.find(|it| it.type_ == "ReplicaFailure" && it.status == "True");
        Self {
            replicas: spec.replicas.unwrap_or(1),
            selector: spec.selector,
            strategy,
            rollout: Progress {
                observed_generation: status.observed_generation,
                pods: status.replicas.unwrap_or(0),
                updated: status.updated_replicas.unwrap_or(0),
                ready: status.ready_replicas.unwrap_or(0),
                revision: None,
                failure: failure.and_then(|condition| condition.message),
            },
            ..Self::new(Kind::Deployment, deployment.metadata, spec.template)
        }
    }

    pub fn pod_labels(&self) -> BTreeMap<String, String> {
        self.pod_metadata.labels.clone().unwrap_or_default()
    }

    /// Whether the controller has seen the latest template, so that `rollout` is about that one.
    pub fn is_observed(&self) -> bool {
        self.rollout.observed_generation >= self.metadata.generation
    }

    pub fn is_rolled_out(&self) -> bool {
        let counts = [self.rollout.pods, self.rollout.updated, self.rollout.ready];
        self.is_observed() && counts == [self.replicas; 3]
    }

    /// Whether a rollout could replace a ready broker while another is down. One that has stopped
    /// at a broken pod goes on with that pod.
    pub fn could_lose_another(&self) -> bool {
        let Progress { updated, ready, .. } = self.rollout;
        let has_stopped_at_them = updated < self.replicas && self.replicas - ready <= updated;
        0 < ready && ready < self.replicas && !has_stopped_at_them
    }

    /// The object with no fields. Applying it removes all that was applied before.
    pub fn bare(&self) -> Value {
        without_nulls(&json!({
            "apiVersion": "apps/v1",
            "kind": self.target.kind.resource().kind,
            "metadata": {"name": self.target.name, "namespace": self.metadata.namespace},
        }))
    }

    /// Applying this gives the template back as it is now, whatever `setup` applies meanwhile.
    pub fn last_applied(&self) -> Value {
        let spec = json!({"template": {"metadata": self.pod_metadata, "spec": self.pod}});
        Owned::of(&self.metadata).last_applied(self.bare(), &spec)
    }
}

/// Takes the workload that the user means out of all those in a `place`, such as a namespace.
pub fn take(
    all: &mut Vec<Workload>,
    target: Option<&Target>,
    place: &str,
) -> anyhow::Result<Workload> {
    let is_meant = |workload: &Workload| match target {
        Some(target) => workload.target == *target,
        None => (workload.pod_labels().get("component")).is_some_and(|it| it == "broker"),
    };
    // Pulsar and Druid have that label too.
    let is_pinot = |workload: &Workload| pod::role(&workload.pod) == Role::Broker;
    let has_pinot = all.iter().any(|it| is_meant(it) && is_pinot(it));
    let names = |workloads: &[Workload]| {
        some_of(&Vec::from_iter(
            workloads.iter().map(|it| it.target.to_string()),
        ))
    };
    let mut meant: Vec<_> =
        (all.extract_if(.., |it| is_meant(it) && is_pinot(it) == has_pinot)).collect();
    match (meant.len(), target) {
        (1, _) => Ok(meant.remove(0)),
        (0, Some(target)) => bail!(
            "there is no {target} in {place}. The workloads there: {}",
            names(all)
        ),
        (0, None) => bail!(
            "no workload in {place} has pods with the label component=broker: pass -n, or name the brokers' workload. The workloads there: {}",
            names(all)
        ),
        _ => bail!(
            "several workloads have pods with the label component=broker: name one of {}",
            names(&meant)
        ),
    }
}
