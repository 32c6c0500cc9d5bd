//! The objects from which a plan is made, whether a cluster or a file has given them.

use k8s_openapi::api::{
    autoscaling::v2::HorizontalPodAutoscaler,
    core::v1::{ConfigMap, Container, Pod, PodSpec, Service},
};
use kube::ResourceExt;
use serde_json::Value;

use super::{owner::Owned, pod, workload::Workload};
use crate::api::ResponseStorePolicy;

/// How a plan reaches the brokers.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// `setup` writes it to the cluster.
    Apply,
    /// It reads the cluster, and prints a patch.
    Patch,
    /// It reads manifests, and prints them again.
    Manifests,
}

pub struct Live {
    pub route: Route,
    /// The brokers' workload.
    pub workload: Workload,
    pub pods: Vec<Pod>,
    /// Those that the workload's pods have as volumes, or take variables from.
    pub config_maps: Vec<ConfigMap>,
    /// The namespace's other workloads.
    pub neighbours: Vec<Workload>,
    pub services: Vec<Service>,
    pub autoscalers: Vec<HorizontalPodAutoscaler>,
    pub policies: Vec<ResponseStorePolicy>,
    /// The same as their authors wrote them, where a size of `10Gi` is not yet a number of bytes.
    pub written_policies: Vec<Value>,
    /// The Deployments, in any namespace, that are labelled as the operator's.
    pub operators: Vec<Workload>,
}

impl Live {
    /// Manifests need not have one.
    pub fn namespace(&self) -> Option<&str> {
        self.workload.metadata.namespace.as_deref()
    }

    /// What makes a kubectl command act in that namespace.
    pub fn namespace_flag(&self) -> String {
        (self.namespace()).map_or_else(String::new, |name| format!(" -n {name}"))
    }

    pub fn policy(&self, name: &str) -> Option<&ResponseStorePolicy> {
        self.policies.iter().find(|it| it.name_any() == name)
    }

    /// The spec of a policy as it was written, or null if there is no such policy.
    pub fn written_spec(&self, name: &str) -> &Value {
        let mut policies = self.written_policies.iter();
        let policy = policies.find(|it| it["metadata"]["name"] == name);
        policy.map_or(&Value::Null, |it| &it["spec"])
    }

    /// Those that scale the brokers' workload.
    pub fn own_autoscalers(&self) -> impl Iterator<Item = &HorizontalPodAutoscaler> {
        let target = &self.workload.target;
        self.autoscalers.iter().filter(|autoscaler| {
            let mut scaled = autoscaler.spec.iter().map(|spec| &spec.scale_target_ref);
            scaled.any(|it| it.name == target.name && it.kind == target.kind.resource().kind)
        })
    }

    /// Whether this item of a pod's list, such as `volumes`, is for `setup` to change. In a cluster
    /// it must have set the item itself. What it prints is applied by others, so there the name decides.
    pub fn owns(&self, list: &str, name: &str) -> bool {
        pod::is_addition_name(name)
            && !self.workload.claim_templates.iter().any(|it| it == name)
            && match self.route {
                Route::Apply => Owned::of(&self.workload.metadata).has_in_pod(list, name),
                Route::Patch | Route::Manifests => pod::has_addition(&self.workload.pod),
            }
    }

    /// The sidecar that an earlier `setup` added.
    pub fn own_sidecar(&self) -> Option<&Container> {
        pod::sidecar(&self.workload.pod).filter(|it| self.owns("initContainers", &it.name))
    }

    /// The workload's pod without what `setup` has added to it.
    pub fn original(&self) -> PodSpec {
        let mut pod = self.workload.pod.clone();
        if let Some(containers) = &mut pod.init_containers {
            containers.retain(|it| !self.owns("initContainers", &it.name));
        }
        if let Some(volumes) = &mut pod.volumes {
            volumes.retain(|it| !self.owns("volumes", &it.name));
        }
        let containers = pod.containers.iter_mut();
        for mounts in containers.filter_map(|it| it.volume_mounts.as_mut()) {
            mounts.retain(|it| !self.owns("volumes", &it.name));
        }
        pod
    }
}
