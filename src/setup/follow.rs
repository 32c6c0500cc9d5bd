//! Follows a rollout to its end, and then the policy until it guards the new pods.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::{
    namespace::{Namespace, is_transient},
    pod, trouble,
    user::User,
    workload::{Strategy, Workload},
};
use crate::api::{ApiDuration, GUARDED, ResponseStorePolicy, Truth};
use crate::discovery::readiness;

const PAUSE: Duration = Duration::from_millis(500);
/// The guard looks for new pods every five seconds, and may take four more to tell of a problem.
/// Until then, `Guarded` may still be about the old ones.
pub const SETTLING: Duration = Duration::from_secs(10);

pub struct Follower<'a> {
    pub namespace: &'a Namespace,
    pub user: &'a dyn User,
    /// For each broker, and for the policy.
    pub timeout: Duration,
}

impl Follower<'_> {
    /// Waits until every pod is of the latest template, and ready. `old` are the pods from before
    /// the change, whose troubles are no reason to give up.
    pub async fn rollout(&self, applied: &Workload, old: &[Pod]) -> anyhow::Result<()> {
        let target = &applied.target;
        let mut deadline = Instant::now() + self.timeout;
        let (mut most_updated, mut deleted) = (0, HashSet::new());
        loop {
            let (workload, pods) = match self.read(applied).await {
                Err(error) if is_transient(&error) && Instant::now() < deadline => {
                    sleep(PAUSE).await;
                    continue;
                }
                read => read?,
            };
            ensure!(
                pod::sidecar(&workload.pod).is_some() == pod::sidecar(&applied.pod).is_some(),
                "something has taken the change to {target} back: if you keep it in Git, put the change there, as `setup -o yaml` prints it"
            );
            if workload.is_rolled_out() {
                return Ok(());
            }
            let is_overdue = Instant::now() + self.timeout / 2 >= deadline;
            let stuck = pods
                .iter()
                .filter(|pod| blocks_rollout(&workload, pod, is_overdue));
            // The controller may make it again from the old template, so each is deleted only once.
            for pod in Vec::from_iter(stuck.filter(|pod| deleted.insert(pod.name_any()))) {
                self.namespace.delete(pod).await?;
                let name = pod.name_any();
                self.user
                    .done(&format!("Deleted pod {name}, which was stuck"));
            }

            let is_new = |pod: &&Pod| !old.iter().any(|old| old.uid() == pod.uid());
            let is_lost =
                |pod: &&Pod| readiness::trouble(pod).is_some_and(|trouble| trouble.is_final);
            if let Some(pod) = waited_for(&pods).filter(is_new).find(is_lost) {
                let cause = trouble::explain(self.namespace, pod).await;
                let (name, namespace) = (pod.name_any(), &self.namespace.name);
                bail!(
                    "{name} has not come back: {cause}\nTo see its logs: kubectl logs {name} -n {namespace} --all-containers"
                );
            }
            let (updated, replicas) = (workload.rollout.updated, workload.replicas);
            if workload.is_observed() && updated > most_updated {
                most_updated = updated;
                deadline = Instant::now() + self.timeout;
            }
            if Instant::now() >= deadline {
                let cause = self.explain(&workload, &pods).await;
                bail!(
                    "the rollout has stood still for {}: {cause}",
                    ApiDuration(self.timeout)
                );
            }
            let ready = workload.rollout.ready;
            self.user.waiting(format!(
                "{updated} of {replicas} brokers replaced, {ready} ready"
            ));
            sleep(PAUSE).await;
        }
    }

    async fn read(&self, workload: &Workload) -> anyhow::Result<(Workload, Vec<Pod>)> {
        let latest = self.namespace.workload(&workload.target).await?;
        Ok((latest, self.namespace.pods_of(workload).await?))
    }

    async fn explain(&self, workload: &Workload, pods: &[Pod]) -> String {
        if let Some(pod) = waited_for(pods).next() {
            let cause = trouble::explain(self.namespace, pod).await;
            return format!("{} is not ready: {cause}", pod.name_any());
        }
        if let Strategy::Held(why) = workload.strategy {
            return why.into();
        }
        let uid = workload.metadata.uid.as_deref().unwrap_or_default();
        let warnings = format!("involvedObject.uid={uid},type=Warning");
        let warning = trouble::last_event(self.namespace, &warnings).await;
        let cause = workload.rollout.failure.clone().or(warning);
        cause.unwrap_or_else(|| format!("see `kubectl describe {}`", workload.target))
    }

    /// Waits until the policy has been `Guarded` for `steady`, and returns the condition's message.
    /// A dry policy never is, and gives `None`.
    pub async fn guard(&self, name: &str, steady: Duration) -> anyhow::Result<Option<String>> {
        let deadline = Instant::now() + self.timeout;
        let mut guarded_since = None;
        loop {
            let verdict = match self.namespace.get::<ResponseStorePolicy>(name).await {
                Err(error) if is_transient(&error) => Err(format!("{error:#}")),
                policy => match policy?.with_context(|| format!("policy {name} was deleted"))? {
                    policy if policy.spec.is_dry() => return Ok(None),
                    policy => guarded(&policy),
                },
            };
            match verdict {
                Ok(message) => {
                    if guarded_since.get_or_insert_with(Instant::now).elapsed() >= steady {
                        return Ok(Some(message));
                    }
                    self.user
                        .waiting("waiting for the guard to see every new broker".into());
                }
                Err(cause) if Instant::now() >= deadline => {
                    bail!(
                        "policy {name} is not Guarded after {}: {cause}",
                        ApiDuration(self.timeout)
                    )
                }
                Err(cause) => {
                    guarded_since = None;
                    self.user
                        .waiting(format!("waiting for policy {name}: {cause}"));
                }
            }
            sleep(PAUSE).await;
        }
    }
}

/// The pods that are to become ready. An evicted one is replaced by its controller.
fn waited_for(pods: &[Pod]) -> impl Iterator<Item = &Pod> {
    pods.iter().filter(|pod| {
        let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
        let is_leaving = pod.metadata.deletion_timestamp.is_some() || phase == Some("Failed");
        !is_leaving && !readiness::is_ready(pod)
    })
}

/// A StatefulSet waits for a pod that is not ready, even one of a template that it no longer has.
/// Only such a pod is deleted, and only if it has a sidecar that may be what holds it back. One
/// that shows no trouble may only be starting, and is left until it is overdue.
fn blocks_rollout(workload: &Workload, pod: &Pod, is_overdue: bool) -> bool {
    let Some(latest) = &workload.rollout.revision else {
        return false;
    };
    let is_outdated = pod.labels().get("controller-revision-hash") != Some(latest);
    let is_its_own = (pod.owner_references().iter())
        .any(|owner| Some(&owner.uid) == workload.metadata.uid.as_ref());
    let has_sidecar = pod.spec.as_ref().and_then(pod::sidecar).is_some();
    let is_stuck = !readiness::is_ready(pod)
        && pod.metadata.deletion_timestamp.is_none()
        && (is_overdue || readiness::trouble(pod).is_some());
    workload.is_observed() && is_its_own && is_outdated && has_sidecar && is_stuck
}

/// The message of `Guarded`, as an error unless it is True for the policy's present spec.
fn guarded(policy: &ResponseStorePolicy) -> Result<String, String> {
    let mut conditions = policy.status.iter().flat_map(|status| &status.conditions);
    let generation = policy.metadata.generation;
    match conditions.find(|it| it.kind == GUARDED && it.observed_generation == generation) {
        Some(condition) if condition.status == Truth::True => Ok(condition.message.clone()),
        Some(condition) => Err(format!("{}: {}", condition.reason, condition.message)),
        None => Err(
            "no operator has reported on it, so check that one runs and watches this namespace"
                .into(),
        ),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;
    use crate::setup::workload::Kind;

    fn blocks(observed: i64, change: impl Fn(&mut Value)) -> bool {
        let set = json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"uid": "set", "generation": 2},
            "status": {"observedGeneration": observed, "replicas": 1, "updateRevision": "new"},
        });
        let mut pod = json!({
            "metadata": {
                "labels": {"controller-revision-hash": "old"},
                "ownerReferences": [{"apiVersion": "", "kind": "", "name": "", "uid": "set"}],
            },
            "spec": {"containers": [], "initContainers": [{"name": "response-store"}]},
            "status": {"conditions": [
                {"type": "Ready", "status": "False"},
                {"type": "PodScheduled", "status": "False", "message": "no volume"},
            ]},
        });
        change(&mut pod);
        let workload = Workload::parse(Kind::StatefulSet, from_value(set).unwrap()).unwrap();
        blocks_rollout(&workload, &from_value(pod).unwrap(), false)
    }

    #[test]
    fn only_a_stuck_pod_with_an_outdated_sidecar_is_deleted() {
        assert!(blocks(2, |_| {}));
        assert!(!blocks(1, |_| {}), "the revision may not be the latest");
        for (field, value) in [
            ("/status/conditions/0/status", "True"),
            ("/status/conditions/1/status", "True"),
            ("/metadata/labels/controller-revision-hash", "new"),
            ("/metadata/ownerReferences/0/uid", "another"),
            ("/spec/initContainers/0/name", "keystore"),
        ] {
            assert!(
                !blocks(2, |pod| *pod.pointer_mut(field).unwrap() = value.into()),
                "{field}"
            );
        }
    }

    #[test]
    fn guarded_counts_only_for_the_policys_present_spec() {
        let policy = |observed: i64, status: &str| {
            let condition = json!({
                "type": "Guarded",
                "status": status,
                "reason": "Why",
                "observedGeneration": observed,
                "lastTransitionTime": "2026-01-01T00:00:00Z",
            });
            let (spec, status) = (json!({"brokers": {}}), json!({"conditions": [condition]}));
            from_value(json!({"metadata": {"generation": 2}, "spec": spec, "status": status}))
                .unwrap()
        };
        assert!(guarded(&policy(2, "True")).is_ok());
        assert!(guarded(&policy(1, "True")).is_err());
        assert!(guarded(&policy(2, "False")).unwrap_err().contains("Why"));
    }
}
