//! Says from its status whether a pod is ready, and why not.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

use super::containers::is_sidecar;
use crate::{
    engine::{Member, Transition, Waiting},
    pinot::clean,
};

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
pub fn trouble(pod: &Pod) -> Option<Trouble> {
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

/// For a pod that is not Ready, or is being deleted.
pub fn transition(pod: &Pod) -> Transition {
    let metadata = &pod.metadata;
    // A deletion is dated by the end of its grace period.
    let grace_ms = 1000 * metadata.deletion_grace_period_seconds.unwrap_or(0);
    let deleted_ms = metadata
        .deletion_timestamp
        .as_ref()
        .map(|it| it.0.as_millisecond() - grace_ms);
    let mut conditions = pod.status.iter().flat_map(|it| &it.conditions).flatten();
    let changed = conditions
        .find(|it| it.type_ == "Ready")
        .and_then(|it| it.last_transition_time.as_ref());
    let changed_ms = changed
        .or(metadata.creation_timestamp.as_ref())
        .map(|it| it.0.as_millisecond());
    let in_trouble = || Some(format!("cannot start: {}", clean(&trouble(pod)?.cause)));
    Transition {
        since_ms: deleted_ms.or(changed_ms).unwrap_or(0),
        is_stopping: deleted_ms.is_some(),
        obstacle: stuck_behind_sidecar(pod).or_else(in_trouble),
    }
}

/// Names the first of the pods that say what keeps them from starting, or else the first that is
/// not running.
pub fn first_obstacle(brokers: &[Member], waiting: &[Waiting]) -> Option<String> {
    let running = brokers
        .iter()
        .filter_map(|it| Some((&it.name, it.transition.as_ref()?)));
    let mut stuck = (waiting.iter().map(|it| (&it.name, &it.transition)))
        .chain(running.filter(|(_, transition)| !transition.is_stopping))
        .filter_map(|(name, transition)| Some((name, transition.obstacle.as_ref()?)));
    let Some((name, obstacle)) = stuck.next() else {
        // With no broker running, there is more to say: what to check.
        let first = waiting.first().filter(|_| !brokers.is_empty())?;
        return Some(format!("{} is not running yet", first.name));
    };
    Some(match stuck.count() {
        0 => format!("{name} {obstacle}"),
        more => format!("{name} {obstacle} (and {more} more cannot start)"),
    })
}

/// For a pod whose broker waits for its sidecar. This continues a sentence that begins with its name.
fn stuck_behind_sidecar(pod: &Pod) -> Option<String> {
    let mut inits = pod.spec.as_ref()?.init_containers.iter().flatten();
    let sidecar = inits.find(|container| is_sidecar(container))?;
    let status = pod
        .status
        .as_ref()
        .filter(|it| it.phase.as_deref() != Some("Running"))?;
    if sidecar.restart_policy.as_deref() != Some("Always") {
        return Some("is stuck in Init behind the sidecar, which has lost its restartPolicy: a client or webhook that is older than Kubernetes 1.29 drops that, so upgrade it, and run `setup` again".into());
    }
    let mut statuses = status.init_container_statuses.iter().flatten();
    let status = statuses.find(|it| it.name == sidecar.name && it.started != Some(true))?;
    Some(format!(
        "is stuck in Init behind the sidecar, which `setup --image` replaces and `setup --undo` removes: {}",
        clean(&of_container(status, false)?.cause)
    ))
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
            assert_eq!(trouble(&pod), Some(Trouble { cause, is_final }));
        }
    }

    fn pod(image: &str, restart_policy: Option<&str>, status: Value) -> Pod {
        let init = json!({"name": "c", "image": image, "args": ["sidecar"], "restartPolicy": restart_policy});
        let spec = json!({"containers": [], "initContainers": [init]});
        from_value(json!({"metadata": {"name": "b"}, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn a_pod_that_does_not_start_says_whether_it_waits_for_the_sidecar_or_for_something_else() {
        let ours = |status| pod("response-store-operator", Some("Always"), status);
        let mut running = container(json!({"state": {"running": {}}}));
        running["initContainerStatuses"][0]["started"] = true.into();
        let starting = container(json!({"state": {"waiting": {"reason": "PodInitializing"}}}));
        let unbound =
            json!([{"type": "PodScheduled", "status": "False", "message": "unbound PVC"}]);
        for (pod, start, end) in [
            (ours(running.clone()), "", ""),
            (ours(starting), "", ""),
            (
                ours(waiting("ErrImagePull")),
                "is stuck in Init",
                "cannot be pulled: no",
            ),
            (
                pod("response-store-operator", None, running),
                "is stuck in Init",
                "run `setup` again",
            ),
            (
                pod("busybox", None, crashed(3)),
                "cannot start",
                "OOMKilled",
            ),
            (
                ours(json!({"conditions": unbound})),
                "cannot start",
                "unbound PVC",
            ),
        ] {
            let said = transition(&pod).obstacle.unwrap_or_default();
            assert!(said.starts_with(start) && said.ends_with(end), "{said}");
            assert_eq!(said.is_empty(), start.is_empty(), "{said}");
        }
    }

    #[test]
    fn a_transition_is_dated_by_the_deletion_or_else_by_readiness_or_else_by_the_creation() {
        let at = |second: u32| format!("1970-01-01T00:00:{second:02}Z");
        let mut pod = json!({"metadata": {"creationTimestamp": at(1)}});
        let since = |pod: &Value| transition(&from_value(pod.clone()).unwrap()).since_ms;
        assert_eq!(since(&pod), 1000);

        pod["status"] = json!({"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": at(5)}]});
        assert_eq!(since(&pod), 5000);

        pod["metadata"]["deletionTimestamp"] = at(39).into();
        pod["metadata"]["deletionGracePeriodSeconds"] = 30.into();
        assert_eq!(since(&pod), 9000);
    }

    #[test]
    fn a_pod_that_is_only_starting_has_no_trouble() {
        let starting = container(json!({"state": {"waiting": {"reason": "PodInitializing"}}}));
        assert_eq!(
            trouble(&from_value(json!({"status": starting})).unwrap()),
            None
        );
    }
}
