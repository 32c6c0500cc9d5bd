//! Policies and runs in the API server, past every cache.

use std::fmt::Debug;

use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
    core::{DeserializeGuard, NamespaceResourceScope},
};
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    api::{CleanupRun, Condition, PolicyStatus, ResponseStorePolicy, RunStatus},
    apiserver::{Error, call},
};

/// The records of one namespace. A write succeeds only over the version that it is given.
pub struct Records {
    client: Client,
    namespace: String,
}

impl Records {
    pub fn beside(client: &Client, object: &impl Resource) -> Self {
        Self {
            client: client.clone(),
            namespace: object.namespace().unwrap_or_default(),
        }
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

    pub async fn policy_exists(&self, name: &str) -> Result<bool, Error> {
        Ok(
            call(self.api::<ResponseStorePolicy>().get_metadata_opt(name))
                .await?
                .is_some(),
        )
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
        let patch = json!({"metadata": {"resourceVersion": policy.resource_version()}, "status": {"conditions": [condition]}});
        let api = self.api::<DeserializeGuard<ResponseStorePolicy>>();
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
    use crate::api::Phase;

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
