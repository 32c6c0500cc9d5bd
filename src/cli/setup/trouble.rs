//! Says why a pod is not ready, from its status and from events.

use k8s_openapi::api::core::v1::{ContainerStatus, Event, Pod};
use kube::{ResourceExt, api::ListParams};

use super::{namespace::Namespace, plan::DATA_VOLUME};

/// A broker that lost a race with ZooKeeper may fail once or twice, and then start.
const RESTARTS: i32 = 3;

#[derive(Debug, PartialEq)]
pub struct Trouble {
    pub cause: String,
    /// Whether waiting longer is of no use.
    pub is_final: bool,
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|it| &it.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// What keeps a pod from being ready, if its status says.
pub fn of(pod: &Pod) -> Option<Trouble> {
    let status = pod.status.as_ref()?;
    let containers = status.init_container_statuses.iter().flatten();
    let mut containers = containers.chain(status.container_statuses.iter().flatten());
    let has_ended = matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));
    if let Some(message) = status.message.as_ref().filter(|_| has_ended) {
        return Some(Trouble {
            cause: message.clone(),
            is_final: true,
        });
    }
    if let Some(trouble) = containers.find_map(|it| of_container(it, has_ended)) {
        return Some(trouble);
    }
    let mut conditions = status.conditions.iter().flatten();
    let unscheduled = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False")?;
    Some(Trouble {
        cause: format!("it cannot be scheduled: {}", unscheduled.message.as_ref()?),
        is_final: false,
    })
}

fn of_container(container: &ContainerStatus, pod_has_ended: bool) -> Option<Trouble> {
    let (name, state) = (&container.name, container.state.as_ref()?);
    let last_end = container.last_state.as_ref().filter(|_| !container.ready);
    let last_end = last_end.and_then(|state| state.terminated.as_ref());
    if let Some(end) = state
        .terminated
        .as_ref()
        .filter(|_| pod_has_ended)
        .or(last_end)
    {
        let said = end.message.as_deref().and_then(|text| text.lines().next());
        let why = said.or(end.reason.as_deref()).unwrap_or("no reason given");
        return Some(Trouble {
            cause: format!("container {name} exited with {}: {why}", end.exit_code),
            is_final: pod_has_ended || container.restart_count >= RESTARTS,
        });
    }
    let waiting = state.waiting.as_ref()?;
    let (reason, message) = (waiting.reason.as_deref()?, waiting.message.as_deref()?);
    let cause = match reason.contains("Image") {
        true => format!("the image {} cannot be pulled: {message}", container.image),
        false => format!("container {name} cannot start: {message}"),
    };
    // The kubelet backs off only after a pull has failed.
    let has_no_image =
        ["ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"].contains(&reason);
    let is_final = has_no_image || message.contains("runAsNonRoot");
    Some(Trouble { cause, is_final })
}

/// Why a pod did not become ready: its status, and the last warning about it and about its store's claim.
pub async fn explain(namespace: &Namespace, pod: &Pod) -> String {
    let trouble = of(pod);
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
        causes.extend(event.map(|event| format!("Its claim {claim} says: {event}")));
    }
    match causes.is_empty() {
        true => "Kubernetes gives no reason".into(),
        false => causes.join(" "),
    }
}

/// Events only add to an explanation, so one that cannot be read is left out.
pub async fn last_event(namespace: &Namespace, fields: &str) -> Option<String> {
    let events = ListParams::default().fields(fields);
    let events: Vec<Event> = namespace.list(&events).await.ok()?;
    let time = |event: &Event| {
        let last = event.last_timestamp.as_ref().map(|time| time.0);
        last.or(event.event_time.as_ref().map(|time| time.0))
    };
    events.into_iter().max_by_key(time)?.message
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn container(fields: Value) -> Value {
        let mut status =
            json!({"name": "c", "image": "i:1", "imageID": "", "ready": false, "restartCount": 0});
        let all = status.as_object_mut().unwrap();
        all.extend(fields.as_object().unwrap().clone());
        json!({"phase": "Pending", "initContainerStatuses": [status]})
    }

    fn waiting(reason: &str) -> Value {
        container(json!({"state": {"waiting": {"reason": reason, "message": "no"}}}))
    }

    fn crashed(times: i32) -> Value {
        let end = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
        container(json!({"state": {"running": {}}, "lastState": end, "restartCount": times}))
    }

    #[test]
    fn a_pods_status_says_why_it_is_not_ready_and_whether_to_go_on_waiting() {
        let unscheduled =
            json!([{"type": "PodScheduled", "status": "False", "message": "no room"}]);
        for (status, cause, is_final) in [
            (
                waiting("ErrImagePull"),
                "the image i:1 cannot be pulled: no",
                false,
            ),
            (
                waiting("ImagePullBackOff"),
                "the image i:1 cannot be pulled: no",
                true,
            ),
            (
                waiting("CreateContainerError"),
                "container c cannot start: no",
                false,
            ),
            (crashed(1), "container c exited with 137: OOMKilled", false),
            (crashed(3), "container c exited with 137: OOMKilled", true),
            (
                json!({"phase": "Failed", "message": "evicted"}),
                "evicted",
                true,
            ),
            (
                json!({"conditions": unscheduled}),
                "it cannot be scheduled: no room",
                false,
            ),
        ] {
            let pod = from_value(json!({"status": status})).unwrap();
            let cause = cause.into();
            assert_eq!(of(&pod), Some(Trouble { cause, is_final }));
        }
    }

    #[test]
    fn a_pod_that_is_only_starting_has_no_trouble() {
        let starting = container(json!({"state": {"waiting": {"reason": "PodInitializing"}}}));
        assert_eq!(of(&from_value(json!({"status": starting})).unwrap()), None);
    }
}
