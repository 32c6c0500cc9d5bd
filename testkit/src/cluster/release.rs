//! The chart, installed.

use std::sync::Arc;

use serde_json::{Value, json};

use super::api::Kind;
use super::namespace::Namespace;
use super::pattern::{merged, text};
use super::programs::chart;
use super::replica::Replica;
use super::wait::eventually;

/// The name of the release that [`Namespace::install`] makes, and of its Deployment and Lease.
pub const RELEASE: &str = "response-store-operator";

/// Values for so many replicas with a Lease of six seconds, for stories that wait one out.
pub fn short_lease(replicas: usize) -> Value {
    let timings = json!({"leaseDuration": "6s", "renewDeadline": "4s", "retryPeriod": "500ms"});
    json!({"replicaCount": replicas, "leaderElection": timings})
}

/// Values for a Lease that outlasts any outage of a story, so that it explains nothing in it.
pub fn long_lease() -> Value {
    json!({"leaderElection": {"leaseDuration": "300s", "renewDeadline": "280s"}})
}

/// A Helm release of the operator.
pub struct Release<'a> {
    namespace: &'a Namespace,
    name: String,
}

impl Namespace {
    /// Installs the chart, and waits until its replicas are ready and one leads.
    ///
    /// Unless `values` say otherwise, it has one replica, watches this namespace and has no CRDs.
    pub async fn install(&self, values: Value) -> Release<'_> {
        let release = self.install_without_waiting(values).await;
        release.until_rolled_out().await;
        release.leader().await;
        release
    }

    /// As [`install`](Self::install), for a release that may never be ready.
    pub async fn install_without_waiting(&self, values: Value) -> Release<'_> {
        let defaults = json!({
            "replicaCount": 1,
            "watchNamespaces": [self.name()],
            "crds": {"enabled": false},
        });
        let values = Self::file(&merged(defaults, values).to_string());
        let install = ["install", RELEASE, &chart(), "--values", &values];
        self.tool("helm", &install).await.succeeded();
        self.release(RELEASE)
    }

    /// A release that the test installed by itself, by the name of its Deployment and Lease.
    pub fn release(&self, name: &str) -> Release<'_> {
        Release {
            namespace: self,
            name: name.into(),
        }
    }
}

impl Release<'_> {
    /// Waits until the Deployment has only pods of its latest template, all ready.
    pub async fn until_rolled_out(&self) {
        let rolled_out = |deployment: &Value| {
            let count = |value: &Value| value.as_u64().unwrap_or(0);
            let (status, wanted) = (&deployment["status"], &deployment["spec"]["replicas"]);
            status["observedGeneration"] == deployment["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "readyReplicas"]
                    .iter()
                    .all(|field| count(&status[field]) == count(wanted))
        };
        self.namespace
            .until_it(Kind::DEPLOYMENT, &self.name, "its rollout", rolled_out)
            .await;
    }

    /// Every replica that it has had, oldest first.
    pub fn all_replicas(&self) -> Vec<Arc<Replica>> {
        let pods = &self.namespace.control_plane().pods;
        let mut replicas = pods.replicas(self.namespace.name());
        replicas.retain(|replica| {
            let replica_set = text(&replica.pod["metadata"]["ownerReferences"][0]["name"]);
            replica_set.rsplit_once('-').map(|(name, _)| name) == Some(&self.name)
        });
        replicas
    }

    /// The replicas that have a process now.
    pub fn replicas(&self) -> Vec<Arc<Replica>> {
        let mut replicas = self.all_replicas();
        replicas.retain(|replica| replica.operator().exit_status().is_none());
        replicas
    }

    /// What all its replicas have printed.
    pub fn logs(&self) -> String {
        self.all_replicas().iter().map(|r| r.logs()).collect()
    }

    /// Its Lease.
    pub async fn lease(&self) -> Value {
        self.namespace.get(Kind::LEASE, &self.name).await
    }

    /// Waits until a replica holds the Lease and says that it leads.
    pub async fn leader(&self) -> Arc<Replica> {
        self.leader_that(|_| true).await
    }

    /// Waits until a replica other than `deposed` leads.
    pub async fn successor(&self, deposed: &Replica) -> Arc<Replica> {
        self.leader_that(|replica| replica.name() != deposed.name())
            .await
    }

    async fn leader_that(&self, wanted: impl Fn(&Replica) -> bool) -> Arc<Replica> {
        let path = self.namespace.path(Kind::LEASE, &self.name);
        eventually("a leader", || async {
            let lease = self.namespace.api().get(&path).await;
            let lease = lease.map_err(|error| error.to_string())?;
            let holder = text(&lease["spec"]["holderIdentity"]);
            match self.replicas().into_iter().find(|r| r.is(holder)) {
                Some(replica) if wanted(&replica) && replica.operator().leads().await => {
                    Ok(replica)
                }
                _ => Err(lease.to_string()),
            }
        })
        .await
    }

    /// Its present term.
    pub async fn term(&self) -> u64 {
        let term = self.lease().await["spec"]["leaseTransitions"].as_u64();
        term.expect("a Lease with a term")
    }

    /// Takes a resource such as `cleanupruns/status` out of its Role, and returns the Role as it
    /// was, for [`permit`](Self::permit).
    pub async fn forbid(&self, resource: &str) -> Value {
        let ns = self.namespace;
        let before = ns.get(Kind::ROLE, &self.name).await["rules"].take();
        let mut rules = before.as_array().expect("rules").clone();
        rules.retain(|rule| rule["resources"][0] != resource);
        self.permit(rules.into()).await;
        let (kind, part) = resource.split_once('/').unwrap_or((resource, ""));
        let account = format!("--as=system:serviceaccount:{}:{}", ns.name(), self.name);
        let can_i = [
            "auth",
            "can-i",
            "update",
            kind,
            "--subresource",
            part,
            &account,
        ];
        eventually("RBAC to change", || async {
            let answer = ns.tool("kubectl", &can_i).await;
            (!answer.success).then_some(()).ok_or(answer.stdout)
        })
        .await;
        before
    }

    /// Sets the rules of its Role.
    pub async fn permit(&self, rules: Value) {
        let patch = json!({"rules": rules});
        self.namespace.patch(Kind::ROLE, &self.name, patch).await;
    }

    /// Waits until the Lease has been written `count` more times: time for the operator to act,
    /// in a story whose point is that it does not.
    pub async fn until_renewed(&self, count: usize) {
        for _ in 0..count {
            let before = self.lease().await;
            let renewed = |lease: &Value| lease["spec"]["renewTime"] != before["spec"]["renewTime"];
            self.namespace
                .until_it(Kind::LEASE, &self.name, "a renewal", renewed)
                .await;
        }
    }
}
