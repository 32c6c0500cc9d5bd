//! Follows a rollout to its end, and says why it stands still if it does.

use std::{collections::HashSet, time::Duration};

use anyhow::{bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::time::{Instant, sleep};

use super::{
    namespace::is_transient,
    pod,
    session::{PAUSE, Session},
    trouble,
    workload::{Strategy, Workload},
};
use crate::{api::ApiDuration, discovery::readiness};

/// How long a controller may fail to create a pod before that counts as final.
const REFUSED_FOR: Duration = Duration::from_secs(15);
/// A new pod often waits a moment for its PVC, which is not worth a line.
const WORTH_TELLING: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    /// It gives up on a pod whose trouble is final.
    Usual,
    /// Giving up on the first pod would restart it again, so that one has all of the timeout.
    WithTheFirst,
    /// The pods of the former template have had their time, and go at once unless they are ready.
    NoneWithTheOutdated,
}

/// The rollout has stopped before any broker came back with the change.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FirstBrokerLost(String);

pub struct Rollout<'a> {
    session: &'a Session<'a>,
    applied: &'a Workload,
    /// The pods from before the change, whose troubles are no reason to give up.
    old: &'a [Pod],
    patience: Patience,
    deadline: Instant,
    most_updated: i32,
    has_one_come_back: bool,
    refused_since: Option<Instant>,
    /// What the cluster says is wrong, and since when.
    cause: Option<(String, Instant)>,
    told: HashSet<String>,
    deleted: HashSet<String>,
}

impl<'a> Rollout<'a> {
    pub fn new(
        session: &'a Session<'a>,
        applied: &'a Workload,
        old: &'a [Pod],
        patience: Patience,
    ) -> Self {
        Self {
            session,
            applied,
            old,
            patience,
            deadline: Instant::now() + session.timeout,
            most_updated: 0,
            has_one_come_back: false,
            refused_since: None,
            cause: None,
            told: HashSet::new(),
            deleted: HashSet::new(),
        }
    }

    /// Waits until every pod is of the latest template, and ready. The API server has a timeout
    /// of its own, so that an outage at the deadline does not hide that a broker is lost.
    pub async fn follow(mut self) -> anyhow::Result<()> {
        let mut answered = Instant::now();
        loop {
            match self.look().await {
                Ok(true) => return Ok(()),
                Ok(false) => answered = Instant::now(),
                Err(error) if is_transient(&error) && answered.elapsed() < self.session.timeout => {
                }
                Err(error) => return Err(error),
            }
            sleep(PAUSE).await;
        }
    }

    /// Returns whether the rollout has ended.
    async fn look(&mut self) -> anyhow::Result<bool> {
        let (namespace, target) = (&self.session.namespace, &self.applied.target);
        let workload = namespace.workload(target).await?;
        let pods = namespace.pods_of(&workload).await?;
        ensure!(
            pod::sidecar(&workload.pod).is_some() == pod::sidecar(&self.applied.pod).is_some(),
            "something has taken the change to {target} back: if you keep it in Git, put the change there, with `setup -f` or `setup -o yaml`"
        );
        if workload.is_rolled_out() {
            return Ok(true);
        }
        self.delete_stuck(&workload, &pods).await?;

        let (updated, ready) = (workload.rollout.updated, workload.rollout.ready);
        if workload.is_observed() && updated > self.most_updated {
            self.most_updated = updated;
            self.deadline = Instant::now() + self.session.timeout;
        }
        let is_new = |pod: &&Pod| !self.old.iter().any(|old| old.uid() == pod.uid());
        let new = Vec::from_iter(pods.iter().filter(is_new));
        self.has_one_come_back |=
            (new.iter()).any(|pod| readiness::is_ready(pod) && !is_outdated(&workload, pod));

        if let Some(cause) = self.reason_to_give_up(&workload, &pods, &new).await {
            // One that waits for the user has taken no broker down.
            let is_held =
                matches!(workload.strategy, Strategy::Held(_)) && ready >= workload.replicas;
            ensure!(self.has_one_come_back || is_held, FirstBrokerLost(cause));
            bail!(cause);
        }
        let replicas = workload.replicas;
        (self.session.user).waiting(format!(
            "{updated} of {replicas} brokers replaced, {ready} ready"
        ));
        Ok(false)
    }

    async fn reason_to_give_up(
        &mut self,
        workload: &Workload,
        pods: &[Pod],
        new: &[&Pod],
    ) -> Option<String> {
        let namespace = &self.session.namespace;
        let refusal = trouble::refusal(namespace, workload, pods).await;
        self.refused_since =
            (refusal.as_ref()).map(|_| self.refused_since.unwrap_or_else(Instant::now));
        let troubled = (new.iter().filter(|pod| is_waited_for(pod)))
            .filter_map(|pod| Some((*pod, readiness::trouble(pod)?)))
            .max_by_key(|(_, trouble)| trouble.is_final);
        let said = troubled
            .as_ref()
            .map(|(pod, it)| format!("{} is not ready: {}", pod.name_any(), it.cause));
        self.tell(refusal.clone().or(said));

        if self
            .refused_since
            .is_some_and(|since| since.elapsed() >= REFUSED_FOR)
        {
            return refusal;
        }
        let is_patient = self.patience == Patience::WithTheFirst && !self.has_one_come_back;
        let lost = troubled.filter(|(_, trouble)| trouble.is_final && !is_patient);
        if let Some((pod, trouble)) = lost {
            let (name, namespace) = (pod.name_any(), &namespace.name);
            return Some(format!(
                "{name} has not come back: {}\nTo see its logs: kubectl logs {name} -n {namespace} --all-containers",
                trouble.cause
            ));
        }
        if Instant::now() < self.deadline {
            return None;
        }
        let cause = match (
            pods.iter().find(|pod| is_waited_for(pod)),
            workload.strategy,
        ) {
            (Some(pod), _) => format!(
                "{} is not ready: {}",
                pod.name_any(),
                trouble::explain(namespace, pod).await
            ),
            (None, Strategy::Held(why)) => why.into(),
            (None, _) => {
                refusal.unwrap_or_else(|| format!("see `kubectl describe {}`", workload.target))
            }
        };
        Some(format!(
            "the rollout has stood still for {}: {cause}",
            ApiDuration(self.session.timeout)
        ))
    }

    fn tell(&mut self, cause: Option<String>) {
        let before = self
            .cause
            .take()
            .filter(|(before, _)| Some(before) == cause.as_ref());
        self.cause = before.or(cause.map(|cause| (cause, Instant::now())));
        if let Some((cause, since)) = &self.cause
            && since.elapsed() >= WORTH_TELLING
            && self.told.insert(cause.clone())
        {
            self.session.user.warn(cause);
        }
    }

    async fn delete_stuck(&mut self, workload: &Workload, pods: &[Pod]) -> anyhow::Result<()> {
        let is_overdue = self.patience == Patience::NoneWithTheOutdated
            || Instant::now() + self.session.timeout / 2 >= self.deadline;
        for pod in pods
            .iter()
            .filter(|pod| blocks_rollout(workload, pod, is_overdue))
        {
            // The controller may make it again from the old template, so each is deleted only once.
            let name = pod.name_any();
            if !self.deleted.contains(&name) {
                self.session.namespace.delete(pod).await?;
                self.session
                    .done(format!("Deleted pod {name}, which was stuck"));
                self.deleted.insert(name);
            }
        }
        Ok(())
    }
}

/// Whether a pod is yet to become ready. An evicted one is replaced by its controller.
fn is_waited_for(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
    let is_leaving = pod.metadata.deletion_timestamp.is_some() || phase == Some("Failed");
    !is_leaving && !readiness::is_ready(pod)
}

/// Only a StatefulSet says which template is its latest.
fn is_outdated(workload: &Workload, pod: &Pod) -> bool {
    let latest = workload.rollout.revision.as_ref();
    latest.is_some() && pod.labels().get("controller-revision-hash") != latest
}

/// A StatefulSet waits for a pod that is not ready, even one of a template that it no longer has.
/// Only such a pod is deleted, and only if it has a sidecar that may be what holds it back. One
/// that shows no trouble may only be starting, and is left until it is overdue.
pub fn blocks_rollout(workload: &Workload, pod: &Pod, is_overdue: bool) -> bool {
    let is_its_own = (pod.owner_references().iter())
        .any(|owner| Some(&owner.uid) == workload.metadata.uid.as_ref());
    let has_sidecar = pod.spec.as_ref().and_then(pod::sidecar).is_some();
    let is_stuck = !readiness::is_ready(pod)
        && pod.metadata.deletion_timestamp.is_none()
        && (is_overdue || readiness::trouble(pod).is_some());
    workload.is_observed() && is_its_own && is_outdated(workload, pod) && has_sidecar && is_stuck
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
}
