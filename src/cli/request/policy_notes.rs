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
const OVERDUE: Duration = Duration::from_secs(60);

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

    overlap_note(&others)
        .into_iter()
        .chain(no_operator(policy, Timestamp::now()))
        .collect()
}

/// An operator that has crashed cannot say so. It shows only in what has not been done.
fn no_operator(policy: &ResponseStorePolicy, now: Timestamp) -> Option<String> {
    let status = policy.status.clone().unwrap_or_default();
    let guarded = status.condition(GUARDED);
    let has_left = guarded.is_some_and(|it| it.reason == Reason::NoOperator.to_string());
    let is_late = (status.next_run_time.as_ref()).is_some_and(|time| time.0 < now - OVERDUE);
    let is_unseen = status.observed_generation != policy.metadata.generation;
    let verb = match has_left || is_late && status.active_run.is_none() {
        true => "is",
        // The spec may have changed only a moment ago.
        false if is_unseen => "seems to be",
        false => return None,
    };
    let stale = match guarded.is_some() && !has_left {
        true => ", and Guarded is out of date",
        false => "",
    };
    let name = policy.name_any();
    Some(format!(
        "no operator {verb} running policy {name}, so nothing is deleted{stale}: check the operator's pods, and that it watches this namespace"
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    /// So many seconds after the policy's next run was due.
    fn note(mut status: Value, late: i64) -> Option<String> {
        status["nextRunTime"] = "1970-01-01T00:00:00Z".into();
        let mut policy = ResponseStorePolicy::new("pinot", Default::default());
        policy.status = Some(from_value(status).unwrap());
        no_operator(&policy, Timestamp::from_second(late).unwrap())
    }

    #[test]
    fn there_is_no_operator_once_a_run_is_over_a_minute_late_and_none_is_active() {
        assert_eq!(note(json!({}), 60), None);
        assert_eq!(note(json!({"activeRun": "slow"}), 3600), None);

        let note = note(json!({}), 61).unwrap();
        assert!(note.starts_with("no operator") && !note.contains("Guarded"));
    }
}
