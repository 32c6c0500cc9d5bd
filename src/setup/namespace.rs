//! The requests that `setup` sends about the brokers' namespace.

use std::fmt::Debug;

use anyhow::{Context, anyhow, bail};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Pod},
    },
};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::Selector,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    live::Live,
    owner::MANAGER,
    pod,
    workload::{self, Kind, Target, Workload},
};
use crate::{
    api::ResponseStorePolicy,
    apiserver::{self, call},
};

/// A kind of object that lives in a namespace.
pub trait Object:
    Resource<Scope = NamespaceResourceScope, DynamicType = ()>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
{
}

impl<K> Object for K where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
{
}

/// Whether the API server stores a write, or only says what would come of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    DryRun,
    Real,
}

pub struct Namespace {
    pub client: Client,
    pub name: String,
}

impl Namespace {
    pub async fn survey(&self, target: Option<&Target>) -> anyhow::Result<Live> {
        let mut neighbours = self.workloads().await?;
        let workload = workload::take(&mut neighbours, target, &self.name)?;
        let policies = self.policies().await?;
        let version = call(self.client.apiserver_version()).await;
        Ok(Live {
            namespace: self.name.clone(),
            version: version.context("cannot read the cluster's version")?,
            pods: self.pods_of(&workload).await?,
            config_maps: self.config_maps_of(&workload).await?,
            services: self.list(&ListParams::default()).await?,
            operators: self.operators().await?,
            workload,
            neighbours,
            policies,
        })
    }

    pub async fn policies(&self) -> anyhow::Result<Vec<ResponseStorePolicy>> {
        match call(self.api().list(&ListParams::default())).await {
            Err(error) if error.is_not_found() => {
                bail!("the operator is not installed in this cluster: install its chart first")
            }
            policies => Ok(policies.context("cannot list policies")?.items),
        }
    }

    async fn workloads(&self) -> anyhow::Result<Vec<Workload>> {
        let mut workloads = Vec::new();
        for kind in [Kind::StatefulSet, Kind::Deployment] {
            let listed = call(self.workload_api(kind).list(&ListParams::default())).await;
            for object in listed.context("cannot list workloads")? {
                workloads.push(Workload::parse(kind, object)?);
            }
        }
        Ok(workloads)
    }

    async fn config_maps_of(&self, workload: &Workload) -> anyhow::Result<Vec<ConfigMap>> {
        let mut config_maps = Vec::new();
        let volumes = workload.pod.volumes.iter().flatten();
        for name in volumes.flat_map(pod::config_map_names) {
            config_maps.extend(self.get(name).await?);
        }
        Ok(config_maps)
    }

    /// A user who may not look into other namespaces sees none, and passes `--image`.
    async fn operators(&self) -> anyhow::Result<Vec<Workload>> {
        let labelled =
            ListParams::default().labels("app.kubernetes.io/name=response-store-operator");
        match call(Api::<Deployment>::all(self.client.clone()).list(&labelled)).await {
            Ok(found) => Ok(found.into_iter().map(Workload::of_deployment).collect()),
            Err(error) if error.code() == Some(403) => Ok(Vec::new()),
            Err(error) => Err(error).context("cannot look for the operator"),
        }
    }

    pub async fn workload(&self, target: &Target) -> anyhow::Result<Workload> {
        let object = call(self.workload_api(target.kind).get(&target.name)).await;
        let object = object.with_context(|| format!("cannot read {target}"))?;
        Workload::parse(target.kind, object)
    }

    pub async fn pods_of(&self, workload: &Workload) -> anyhow::Result<Vec<Pod>> {
        let selector = Selector::try_from(workload.selector.clone())?;
        self.list(&ListParams::default().labels_from(&selector))
            .await
    }

    pub async fn get<K: Object>(&self, name: &str) -> anyhow::Result<Option<K>> {
        let object = call(self.api().get_opt(name)).await;
        object.with_context(|| format!("cannot read {} {name}", K::kind(&())))
    }

    pub async fn list<K: Object>(&self, which: &ListParams) -> anyhow::Result<Vec<K>> {
        let listed = call(self.api().list(which)).await;
        let listed = listed.with_context(|| format!("cannot list {}", K::plural(&())))?;
        Ok(listed.items)
    }

    pub async fn create<K: Object>(&self, object: &K, write: Write) -> Result<K, apiserver::Error> {
        let params = PostParams {
            dry_run: write == Write::DryRun,
            field_manager: Some(MANAGER.into()),
        };
        call(self.api().create(&params, object)).await
    }

    /// Deletes this very object, and never a later one of its name. It may be gone already.
    pub async fn delete<K: Object>(&self, object: &K) -> anyhow::Result<()> {
        let name = object.meta().name.as_deref().unwrap_or_default();
        let params = DeleteParams::background().preconditions(Preconditions {
            uid: object.meta().uid.clone(),
            resource_version: None,
        });
        match call(self.api::<K>().delete(name, &params)).await {
            Err(error) if !error.is_not_found() && !error.is_conflict() => {
                Err(error).with_context(|| format!("cannot delete {} {name}", K::kind(&())))
            }
            _ => Ok(()),
        }
    }

    pub async fn apply_workload(
        &self,
        target: &Target,
        fields: &Value,
        write: Write,
    ) -> anyhow::Result<Workload> {
        let applied = apply(self.workload_api(target.kind), &target.name, fields, write).await;
        let applied = applied.with_context(|| format!("cannot change {target}"))?;
        Workload::parse(target.kind, applied)
    }

    pub async fn apply_policy(
        &self,
        name: &str,
        fields: &Value,
        write: Write,
    ) -> anyhow::Result<ResponseStorePolicy> {
        let applied = apply(self.api(), name, fields, write).await;
        applied.with_context(|| format!("cannot write policy {name}"))
    }

    fn api<K: Object>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.name)
    }

    fn workload_api(&self, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(self.client.clone(), &self.name, &kind.resource())
    }
}

/// Server-side apply. It never takes a field from another manager.
async fn apply<K>(api: Api<K>, name: &str, fields: &Value, write: Write) -> anyhow::Result<K>
where
    K: Clone + Debug + DeserializeOwned,
{
    let mut params = PatchParams::apply(MANAGER).validation_strict();
    params.dry_run = write == Write::DryRun;
    match call(api.patch(name, &params, &Patch::Apply(fields))).await {
        Err(error) if error.is_conflict() => Err(anyhow!(
            "{error}. Somebody else has set that, and setup never overrides it: change it where it was set"
        )),
        applied => Ok(applied?),
    }
}

/// Whether a request failed for a reason that may pass. A write that failed so may have been stored.
pub fn is_transient(error: &anyhow::Error) -> bool {
    (error.downcast_ref()).is_some_and(apiserver::Error::is_transient)
}
