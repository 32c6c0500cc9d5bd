//! The requests that `setup` sends about the brokers' namespace.

use std::{cell::RefCell, fmt::Debug};

use anyhow::{Context, anyhow, bail};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Pod, Secret},
        storage::v1::StorageClass,
    },
};
use kube::{
    Api, Client, Config, Resource,
    api::{
        ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
        Preconditions,
    },
    core::Selector,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, from_value, json};

use super::{
    live::{Live, Route},
    owner::MANAGER,
    pod,
    workload::{self, Kind, Target, Workload},
};
use crate::{api::ResponseStorePolicy, apiserver, kubeconfig};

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
    pub name: String,
    /// As it was before its credential helper ran. The kubeconfig may name another cluster by now.
    config: Config,
    client: RefCell<Client>,
}

impl Namespace {
    pub fn open(config: Config) -> anyhow::Result<Self> {
        Ok(Self {
            name: config.default_namespace.clone(),
            client: kubeconfig::log_in(config.clone())?.into(),
            config,
        })
    }

    /// What a credential helper gives can expire during a rollout. It then runs again, as in kubectl.
    async fn call<T>(
        &self,
        request: impl AsyncFn(Client) -> kube::Result<T>,
    ) -> Result<T, apiserver::Error> {
        let client = self.client.borrow().clone();
        match apiserver::call(request(client)).await {
            Err(error) if error.code() == Some(401) && self.config.auth_info.exec.is_some() => {
                let client = kubeconfig::log_in(self.config.clone());
                let client =
                    client.map_err(|error| apiserver::Error::Login(format!("{error:#}")))?;
                self.client.replace(client.clone());
                apiserver::call(request(client)).await
            }
            outcome => outcome,
        }
    }

    pub async fn survey(&self, target: Option<&Target>, route: Route) -> anyhow::Result<Live> {
        let mut neighbours = Vec::new();
        let all = ListParams::default();
        neighbours.extend(
            self.list(&all)
                .await?
                .into_iter()
                .map(Workload::of_stateful_set),
        );
        neighbours.extend(
            self.list(&all)
                .await?
                .into_iter()
                .map(Workload::of_deployment),
        );
        let workload =
            workload::take(&mut neighbours, target, &format!("namespace {}", self.name))?;
        let written_policies = self.policies().await?;
        Ok(Live {
            route,
            policies: from_value(json!(written_policies)).context(
                "cannot read a policy: if the operator is newer than this program, upgrade it",
            )?,
            written_policies,
            pods: self.pods_of(&workload).await?,
            config_maps: self.config_maps_of(&workload).await?,
            services: self.list(&all).await?,
            autoscalers: unless_forbidden(self.list(&all).await)?,
            operators: unless_forbidden(self.operators().await)?,
            workload,
            neighbours,
        })
    }

    pub async fn policies(&self) -> anyhow::Result<Vec<Value>> {
        let kind = ApiResource::erase::<ResponseStorePolicy>(&());
        let api = |client| Api::<DynamicObject>::namespaced_with(client, &self.name, &kind);
        match self
            .call(async |client| api(client).list(&ListParams::default()).await)
            .await
        {
            Err(error) if error.is_not_found() => {
                bail!("the operator is not installed in this cluster: install its chart first")
            }
            policies => Ok(policies
                .context("cannot list policies")?
                .iter()
                .map(|it| json!(it))
                .collect()),
        }
    }

    async fn config_maps_of(&self, workload: &Workload) -> anyhow::Result<Vec<ConfigMap>> {
        let mut config_maps = Vec::new();
        let volumes = workload.pod.volumes.iter().flatten();
        for (name, _) in volumes.flat_map(pod::config_maps) {
            config_maps.extend(self.get(name).await?);
        }
        for name in (workload.pod.containers.iter()).flat_map(pod::config_maps_in_env) {
            config_maps.extend(unless_forbidden(self.get(name).await)?);
        }
        Ok(config_maps)
    }

    async fn operators(&self) -> anyhow::Result<Vec<Workload>> {
        let labelled =
            ListParams::default().labels("app.kubernetes.io/name=response-store-operator");
        let found = self.call(async |client| Api::<Deployment>::all(client).list(&labelled).await);
        let found = found.await.context("cannot look for the operator")?;
        Ok(found.into_iter().map(Workload::of_deployment).collect())
    }

    /// `None` if the user may not read it, as few may outside their namespace.
    pub async fn storage_class(&self, name: &str) -> anyhow::Result<Option<StorageClass>> {
        match self
            .call(async |client| Api::all(client).get(name).await)
            .await
        {
            Err(error) if error.is_not_found() => bail!(
                "there is no storage class {name}: `kubectl get storageclass` lists those that you can pass as --storage-class"
            ),
            class => unless_forbidden(
                class
                    .map(Some)
                    .with_context(|| format!("cannot read storage class {name}")),
            ),
        }
    }

    pub async fn workload(&self, target: &Target) -> anyhow::Result<Workload> {
        let object = self.call(async |client| {
            self.workload_api(client, target.kind)
                .get(&target.name)
                .await
        });
        let object = object
            .await
            .with_context(|| format!("cannot read {target}"))?;
        Workload::parse(target.kind, object)
    }

    pub async fn pods_of(&self, workload: &Workload) -> anyhow::Result<Vec<Pod>> {
        let selector = Selector::try_from(workload.selector.clone())?;
        self.list(&ListParams::default().labels_from(&selector))
            .await
    }

    pub async fn get<K: Object>(&self, name: &str) -> anyhow::Result<Option<K>> {
        let object = self.call(async |client| self.api(client).get_opt(name).await);
        object
            .await
            .with_context(|| format!("cannot read {} {name}", K::kind(&())))
    }

    pub async fn list<K: Object>(&self, which: &ListParams) -> anyhow::Result<Vec<K>> {
        let listed = self.call(async |client| self.api(client).list(which).await);
        let listed = listed
            .await
            .with_context(|| format!("cannot list {}", K::plural(&())))?;
        Ok(listed.items)
    }

    pub async fn create<K: Object>(&self, object: &K, write: Write) -> Result<K, apiserver::Error> {
        let params = PostParams {
            dry_run: write == Write::DryRun,
            field_manager: Some(MANAGER.into()),
        };
        self.call(async |client| self.api(client).create(&params, object).await)
            .await
    }

    /// Deletes this very object, and never a later one of its name. It may be gone already.
    pub async fn delete<K: Object>(&self, object: &K) -> anyhow::Result<()> {
        let name = object.meta().name.as_deref().unwrap_or_default();
        let params = DeleteParams::background().preconditions(Preconditions {
            uid: object.meta().uid.clone(),
            resource_version: None,
        });
        match self
            .call(async |client| self.api::<K>(client).delete(name, &params).await)
            .await
        {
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
        let api = |client| self.workload_api(client, target.kind);
        let applied = self.apply(api, &target.name, fields, write).await;
        let applied = applied.with_context(|| format!("cannot change {target}"))?;
        Workload::parse(target.kind, applied)
    }

    pub async fn apply_policy(
        &self,
        name: &str,
        fields: &Value,
        write: Write,
    ) -> anyhow::Result<ResponseStorePolicy> {
        let applied = self
            .apply(|client| self.api(client), name, fields, write)
            .await;
        applied.with_context(|| format!("cannot write policy {name}"))
    }

    pub async fn apply_secret(&self, name: &str, fields: &Value) -> anyhow::Result<Secret> {
        let applied = self
            .apply(|client| self.api(client), name, fields, Write::Real)
            .await;
        applied.with_context(|| format!("cannot change Secret {name}"))
    }

    /// Applying no keys would also remove those that were written as `stringData`, which nobody owns.
    pub async fn remove_keys(&self, secret: &str, keys: [&str; 2]) -> anyhow::Result<()> {
        let patch = Patch::Merge(json!({"data": Value::from_iter(keys.map(|key| (key, ())))}));
        let params = PatchParams::default();
        let patched = self.call(async |client| {
            self.api::<Secret>(client)
                .patch(secret, &params, &patch)
                .await
        });
        patched
            .await
            .with_context(|| format!("cannot change Secret {secret}"))?;
        Ok(())
    }

    /// Server-side apply. It takes nothing from another manager but a list or a map that is null.
    async fn apply<K: Clone + Debug + DeserializeOwned>(
        &self,
        api: impl Fn(Client) -> Api<K>,
        name: &str,
        fields: &Value,
        write: Write,
    ) -> anyhow::Result<K> {
        let send = async |force: bool| {
            let mut params = PatchParams::apply(MANAGER).validation_strict();
            (params.dry_run, params.force) = (write == Write::DryRun, force);
            self.call(async |client| {
                api(client)
                    .patch(name, &params, &Patch::Apply(fields))
                    .await
            })
            .await
        };
        match send(false).await {
            Err(error) if error.is_conflict() && is_over_nulls(&error.to_string()) => {
                Ok(send(true).await?)
            }
            Err(error) if error.is_conflict() => Err(anyhow!(
                "{error}. Somebody else has set that, and setup never overrides it: change it where it was set"
            )),
            applied => Ok(applied?),
        }
    }

    fn api<K: Object>(&self, client: Client) -> Api<K> {
        Api::namespaced(client, &self.name)
    }

    fn workload_api(&self, client: Client, kind: Kind) -> Api<DynamicObject> {
        Api::namespaced_with(client, &self.name, &kind.resource())
    }
}

/// These are merged item by item. So a conflict can be over a whole one only if it was applied as null.
fn is_over_nulls(conflict: &str) -> bool {
    const MERGED: [&str; 4] = [
        ".initContainers",
        ".volumes",
        ".volumeMounts",
        ".annotations",
    ];
    let paths = Vec::from_iter(
        conflict
            .split_whitespace()
            .filter(|word| word.starts_with('.')),
    );
    !paths.is_empty()
        && paths
            .iter()
            .all(|path| MERGED.iter().any(|it| path.ends_with(it)))
}

/// For what only adds to a plan: a user who may not read it sees none.
fn unless_forbidden<T: Default>(read: anyhow::Result<T>) -> anyhow::Result<T> {
    match read {
        Err(error) if code(&error) == Some(403) => Ok(T::default()),
        read => read,
    }
}

fn code(error: &anyhow::Error) -> Option<u16> {
    error.downcast_ref().and_then(apiserver::Error::code)
}

/// Whether a request failed for a reason that may pass. A write that failed so may have been stored.
pub fn is_transient(error: &anyhow::Error) -> bool {
    (error.downcast_ref()).is_some_and(apiserver::Error::is_transient)
}
