//! Says why a pod did not become ready, from its status and from events.

use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{ResourceExt, api::ListParams};

use super::{namespace::Namespace, pod::DATA_VOLUME, workload::Workload};
use crate::discovery::readiness;

/// Why a pod did not become ready: its status, and the last warning about it and about its store's PVC.
pub async fn explain(namespace: &Namespace, pod: &Pod) -> String {
    let trouble = readiness::trouble(pod);
    if let Some(trouble) = trouble.as_ref().filter(|trouble| trouble.is_final) {
        return trouble.cause.clone();
    }
    let mut causes = Vec::from_iter(trouble.map(|trouble| trouble.cause));
    if causes.is_empty() {
        let about_pod = format!(
            "involvedObject.uid={},type=Warning",
            pod.uid().unwrap_or_default()
        );
        causes.extend(last_event(namespace, &about_pod).await);
    }
    if pod
        .spec
        .as_ref()
        .is_some_and(|spec| spec.node_name.is_none())
    {
        let claim = format!("{}-{DATA_VOLUME}", pod.name_any());
        let event = last_event(namespace, &format!("involvedObject.name={claim}")).await;
        causes.extend(event.map(|event| format!("Its PVC {claim} says: {event}")));
    }
    match causes.is_empty() {
        true => "Kubernetes gives no reason".into(),
        false => causes.join(" "),
    }
}

/// Why a workload's controller cannot create a pod, if it cannot.
pub async fn refusal(namespace: &Namespace, workload: &Workload, pods: &[Pod]) -> Option<String> {
    let mut refusal = workload.rollout.failure.clone();
    // A StatefulSet says so only in an event, which stays when the pod has been created after all.
    if refusal.is_none() && pods.len() < workload.replicas as usize {
        let uid = workload.metadata.uid.as_deref()?;
        let failures = format!("involvedObject.uid={uid},reason=FailedCreate");
        refusal = last_event(namespace, &failures).await;
    }
    Some(format!(
        "{} cannot create a pod: {}",
        workload.target, refusal?
    ))
}

/// Events only add to an explanation, so one that cannot be read is left out.
async fn last_event(namespace: &Namespace, fields: &str) -> Option<String> {
    let events = ListParams::default().fields(fields);
    let events: Vec<Event> = namespace.list(&events).await.ok()?;
    let time = |event: &Event| {
        let last = event.last_timestamp.as_ref().map(|time| time.0);
        last.or(event.event_time.as_ref().map(|time| time.0))
    };
    events.into_iter().max_by_key(time)?.message
}
