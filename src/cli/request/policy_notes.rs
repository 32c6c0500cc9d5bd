//! What would make `inspect` misleading: another policy that deletes, or no operator that does.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::{Api, ResourceExt, api::ListParams, core::DeserializeGuard};
use serde_json::json;

use crate::{
    api::{GUARDED, Reason, ResponseStorePolicy},
    apiserver::call,
    cli::cluster::Cluster,
    engine::overlap_note,
};

/// An operator starts a run within seconds of its time. This also allows for a wrong clock here.
const OVERDUE: Duration = Duration::from_secs(120);

pub async fn of(cluster: &Cluster, policy: &ResponseStorePolicy) -> Vec<String> {
    let (name, status) = (policy.name_any(), policy.status.clone().unwrap_or_default());
    let api = Api::<DeserializeGuard<ResponseStorePolicy>>::namespaced(
        cluster.client.clone(),
        &cluster.namespace,
    );
    let listed = call(api.list(&ListParams::default().limit(500))).await;
    let overlaps = |other: &ResponseStorePolicy| {
        let names_it = other
            .status
            .iter()
            .any(|it| it.overlaps_with.contains(&name));
        let is_live = !other.spec.is_dry() && !other.spec.is_suspended();
        other.name_any() != name
            && is_live
            && (names_it || json!(other.spec.brokers) == json!(policy.spec.brokers))
    };
    let others = listed
        .into_iter()
        .flatten()
        .filter_map(|it| it.0.ok())
        .filter(overlaps);
    let others = others
        .map(|other| other.name_any())
        .chain(status.overlaps_with.clone());
    let others = Vec::from_iter(BTreeSet::from_iter(others));

    let has_left =
        (status.condition(GUARDED)).is_some_and(|it| it.reason == Reason::NoOperator.to_string());
    let is_late =
        (status.next_run_time.as_ref()).is_some_and(|time| time.0 + OVERDUE < Timestamp::now());
    let is_unseen = status.observed_generation != policy.metadata.generation;
    let is_unattended = has_left || is_unseen || is_late && status.active_run.is_none();
    let unattended = is_unattended.then(|| {
        format!("no operator seems to be running policy {name}, so nothing is deleted: check the operator's pods, and that it watches this namespace")
    });
    overlap_note(&others)
        .into_iter()
        .chain(unattended)
        .collect()
}
