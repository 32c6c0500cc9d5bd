//! A pod without the metadata that discovery does not read. Its `managedFields` alone would take
//! longer to decode than all the rest, and a guard lists its pods every few seconds.

use k8s_openapi::{
    api::core::v1::{Pod, PodSpec, PodStatus},
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time},
};
use kube::Resource;
use serde::{Deserialize, Deserializer};

#[derive(Debug, Clone, Deserialize, Resource)]
#[resource(inherit = Pod)]
pub struct ListedPod {
    #[serde(deserialize_with = "name_and_times")]
    metadata: ObjectMeta,
    spec: Option<PodSpec>,
    status: Option<PodStatus>,
}

fn name_and_times<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Wanted {
        name: Option<String>,
        namespace: Option<String>,
        creation_timestamp: Option<Time>,
        deletion_timestamp: Option<Time>,
        deletion_grace_period_seconds: Option<i64>,
    }
    Wanted::deserialize(deserializer).map(|it| ObjectMeta {
        name: it.name,
        namespace: it.namespace,
        creation_timestamp: it.creation_timestamp,
        deletion_timestamp: it.deletion_timestamp,
        deletion_grace_period_seconds: it.deletion_grace_period_seconds,
        ..ObjectMeta::default()
    })
}

impl From<ListedPod> for Pod {
    fn from(pod: ListedPod) -> Self {
        Self {
            metadata: pod.metadata,
            spec: pod.spec,
            status: pod.status,
        }
    }
}
