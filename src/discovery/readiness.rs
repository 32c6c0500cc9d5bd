//! Says from its status whether a pod is ready, and why not.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::ResourceExt;

use super::containers::is_sidecar;
use crate::pinot::clean;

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

/// Names the first of the pods whose broker cannot start because its sidecar has not, and says why.
pub fn stuck_behind_sidecar(pods: &[Pod]) -> Option<String> {
    let cause = |pod: &Pod| {
        let mut inits = pod.spec.as_ref()?.init_containers.iter().flatten();
        let sidecar = inits.find(|container| is_sidecar(container))?;
        let mut statuses = pod
            .status
            .as_ref()?
            .init_container_statuses
            .iter()
            .flatten();
        let status = statuses.find(|it| it.name == sidecar.name && it.started != Some(true))?;
        Some(of_container(status, false)?.cause)
    };
    let mut stuck = pods.iter().filter_map(|pod| Some((pod, cause(pod)?)));
    let (pod, cause) = stuck.next()?;
    let who = match stuck.count() {
        0 => format!("{} is", pod.name_any()),
        more => format!("{} and {more} more are", pod.name_any()),
    };
    Some(format!(
        "{who} stuck in Init behind the sidecar, which `setup --image` replaces and `setup --undo` removes: {}",
        clean(&cause)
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

    #[test]
    fn only_a_sidecar_that_fails_to_start_is_said_to_hold_its_broker_back() {
        let pod = |image: &str, status: Value| -> Pod {
            let init = json!({"name": "c", "image": image, "args": ["sidecar"]});
            let spec = json!({"containers": [], "initContainers": [init]});
            from_value(json!({"metadata": {"name": "b"}, "spec": spec, "status": status})).unwrap()
        };
        let ours = |status| pod("response-store-operator", status);
        let mut recovered = crashed(1);
        recovered["initContainerStatuses"][0]["started"] = true.into();
        let starting = container(json!({"state": {"waiting": {"reason": "PodInitializing"}}}));
        let others = [pod("busybox", crashed(3)), ours(recovered), ours(starting)];
        assert_eq!(stuck_behind_sidecar(&others), None);

        let said = stuck_behind_sidecar(&[ours(waiting("ErrImagePull")), ours(crashed(3))]);

        let said = said.unwrap();
        assert!(said.starts_with("b and 1 more are stuck in Init"), "{said}");
        assert!(
            said.ends_with("the image i:1 cannot be pulled: no"),
            "{said}"
        );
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
