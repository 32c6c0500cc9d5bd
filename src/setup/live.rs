//! The live objects from which a plan is made.

use k8s_openapi::{
    api::core::v1::{ConfigMap, Pod, Service},
    apimachinery::pkg::version::Info,
};

use super::workload::Workload;
use crate::api::ResponseStorePolicy;

pub struct Live {
    pub namespace: String,
    pub version: Info,
    /// The brokers' workload.
    pub workload: Workload,
    pub pods: Vec<Pod>,
    /// Those that the workload's pods have as volumes.
    pub config_maps: Vec<ConfigMap>,
    /// The namespace's other workloads.
    pub neighbours: Vec<Workload>,
    pub services: Vec<Service>,
    pub policies: Vec<ResponseStorePolicy>,
    /// The Deployments, in any namespace, that are labelled as the operator's.
    pub operators: Vec<Workload>,
}
