//! Policies and runs in the API server, past every cache.

use std::fmt::Debug;

use k8s_openapi::jiff::Timestamp;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions,
    },
    core::{DeserializeGuard, NamespaceResourceScope},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    api::{
        CleanupRun, Condition, Phase, PolicyStatus, Reason, ResponseStorePolicy, RunStatus,
        STARTED_ANNOTATION,
    },
    apiserver::{Error, call},
    controller::watch::cache::Policy,
    run::Cause,
};

/// The records of one namespace. A write succeeds only over the version that it is given.
#[derive(Clone)]
pub struct Records {
    client: Client,
    namespace: String,
}

impl Records {
    pub fn within(client: &Client, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.into(),
        }
    }

    pub fn beside(client: &Client, object: &impl Resource) -> Self {
        Self::within(client, &object.namespace().unwrap_or_default())
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// An object that cannot be decoded is as good as none: nothing may be done on its word.
    pub async fn get<K>(&self, name: &str) -> Result<Option<K>, Error>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + DeserializeOwned
            + Debug,
    {
        Ok(call(self.api::<DeserializeGuard<K>>().get_opt(name))
            .await?
            .and_then(|object| object.0.ok()))
    }

    /// The same object now; `None` if it is gone, even if another has its name.
    pub async fn refresh<K>(&self, object: &K) -> Result<Option<K>, Error>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + DeserializeOwned
            + Debug,
    {
        Ok(self
            .get::<K>(&object.name_any())
            .await?
            .filter(|now| now.uid() == object.uid()))
    }

    /// Whether or not it can be decoded.
    pub async fn get_policy(&self, name: &str) -> Result<Option<Policy>, Error> {
        call(self.api().get_opt(name)).await
    }

    pub async fn write_policy(
        &self,
        policy: &ResponseStorePolicy,
        status: PolicyStatus,
    ) -> Result<ResponseStorePolicy, Error> {
        let mut policy = ResponseStorePolicy {
            status: Some(status),
            ..policy.clone()
        };
        policy.metadata.managed_fields = None;
        call(
            self.api()
                .replace_status(&policy.name_any(), &PostParams::default(), &policy),
        )
        .await
    }

    /// For a policy that cannot be decoded, whose other status must stay as it is.
    pub async fn write_only_condition(
        &self,
        policy: &impl Resource,
        condition: Condition,
    ) -> Result<(), Error> {
        // With no next run, a release that can read it starts the generation afresh.
        let status = json!({"observedGeneration": condition.observed_generation, "nextRunTime": null, "conditions": [condition]});
        let patch =
            json!({"metadata": {"resourceVersion": policy.resource_version()}, "status": status});
        let api = self.api::<Policy>();
        call(api.patch_status(
            &policy.name_any(),
            &PatchParams::default(),
            &Patch::Merge(patch),
        ))
        .await
        .map(drop)
    }

    pub async fn create_run(&self, run: &CleanupRun) -> Result<CleanupRun, Error> {
        call(self.api().create(&PostParams::default(), run)).await
    }

    /// A final record is returned as it is. The API server guards only its phase, and a reaped run
    /// and an interrupted one are both `Failed`.
    pub async fn write_run(
        &self,
        run: &CleanupRun,
        status: RunStatus,
    ) -> Result<CleanupRun, Error> {
        if run.phase().is_final() {
            return Ok(run.clone());
        }
        let mut run = CleanupRun {
            metadata: run.metadata.clone(),
            spec: run.spec.clone(),
            status: Some(status),
        };
        run.metadata.managed_fields = None;
        call(
            self.api()
                .replace_status(&run.name_any(), &PostParams::default(), &run),
        )
        .await
    }

    /// Ends a run that has not started.
    pub async fn refuse_run(&self, run: &CleanupRun, cause: &Cause) -> Result<CleanupRun, Error> {
        let mut status = RunStatus::default();
        status.finish(
            Phase::Failed,
            cause.reason,
            &cause.message,
            Timestamp::now(),
        );
        self.write_run(run, status).await
    }

    /// Says what a run waits for, and under which `generation` of its policy it began to.
    pub async fn queue_run(
        &self,
        run: &CleanupRun,
        message: &str,
        generation: Option<i64>,
    ) -> Result<CleanupRun, Error> {
        let since = run.status.as_ref().and_then(|s| s.policy_generation);
        let status = RunStatus {
            reason: Reason::Queued.to_string(),
            message: message.into(),
            policy_generation: since.or(generation),
            ..RunStatus::default()
        };
        self.write_run(run, status).await
    }

    /// A backup keeps annotations but not the UID, so a copy's mark names another.
    pub async fn mark_run(&self, run: &CleanupRun) -> Result<CleanupRun, Error> {
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": run.resource_version(),
            "annotations": {STARTED_ANNOTATION: run.uid()},
        }}));
        call(
            self.api()
                .patch(&run.name_any(), &PatchParams::default(), &patch),
        )
        .await
    }

    /// For a run that may not be decodable.
    pub async fn get_raw_run(&self, name: &str) -> Result<Option<DynamicObject>, Error> {
        call(self.raw_runs().get_opt(name)).await
    }

    pub async fn write_raw_run(
        &self,
        mut run: DynamicObject,
        status: RunStatus,
    ) -> Result<(), Error> {
        (run.metadata.managed_fields, run.data["status"]) = (None, json!(status));
        let (api, params) = (self.raw_runs(), PostParams::default());
        call(api.replace_status(&run.name_any(), &params, &run))
            .await
            .map(drop)
    }

    fn raw_runs(&self) -> Api<DynamicObject> {
        let kind = ApiResource::erase::<CleanupRun>(&());
        Api::namespaced_with(self.client.clone(), &self.namespace, &kind)
    }

    pub async fn delete_run(&self, run: &CleanupRun) -> Result<(), Error> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: run.uid(),
            resource_version: run.resource_version(),
        });
        match call(self.api::<CleanupRun>().delete(&run.name_any(), &params)).await {
            Err(error) if !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_final_record_is_never_written_over() {
        // Nothing answers here, so a request would fail.
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let config = kube::Config::new(
            format!("http://{}", silent.local_addr().unwrap())
                .parse()
                .unwrap(),
        );
        let reaped: CleanupRun = serde_json::from_value(json!({
            "metadata": {"name": "run", "namespace": "pinot"},
            "spec": {"policy": "pinot"},
            "status": {"phase": "Failed", "message": "reaped"},
        }))
        .unwrap();

        let own = RunStatus {
            phase: Phase::Failed,
            ..RunStatus::default()
        };
        let stored = Records::beside(&config.try_into().unwrap(), &reaped)
            .write_run(&reaped, own)
            .await;

        assert_eq!(stored.unwrap().status, reaped.status);
    }
}
