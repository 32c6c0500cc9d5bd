//! The check at start-up: a cluster, the CRDs and the RBAC, or one line that says what is missing.

use std::time::Duration;

use anyhow::{anyhow, bail};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::{Api, Client, Resource, api::PostParams};
use tracing::{error, warn};

use crate::{
    api::{CleanupRun, GROUP, ResponseStorePolicy},
    apiserver::{self, call},
    leader::LeaseRef,
};

/// Without these nothing works. A lack of the others shows in the status of the policy that needs them.
const NEEDED: [(&str, &[&str]); 4] = [
    ("responsestorepolicies", &["get", "list", "watch"]),
    ("responsestorepolicies/status", &["update"]),
    (
        "cleanupruns",
        &["get", "list", "watch", "create", "patch", "delete"],
    ),
    ("cleanupruns/status", &["update"]),
];

pub struct Preflight<'a> {
    pub client: &'a Client,
    pub server: &'a http::Uri,
    pub lease: &'a LeaseRef,
    pub namespaces: &'a [String],
}

impl Preflight<'_> {
    /// If `patient`, logs each new fault and waits for it to go.
    pub async fn run(&self, patient: bool) -> anyhow::Result<()> {
        let mut last = String::new();
        loop {
            match self.check().await {
                Err(fault) if patient => {
                    if std::mem::replace(&mut last, fault.to_string()) != last {
                        error!("{fault}; waiting");
                    }
                }
                result => return result,
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn check(&self) -> anyhow::Result<()> {
        let served = match call(
            self.client
                .list_api_group_resources(&ResponseStorePolicy::api_version(&())),
        )
        .await
        {
            Ok(served) => served.resources,
            Err(error) if error.is_not_found() => Vec::new(),
            Err(error) => return Err(self.unusable(&error)),
        };
        for plural in [ResponseStorePolicy::plural(&()), CleanupRun::plural(&())] {
            if !served.iter().any(|resource| resource.name == plural) {
                bail!(
                    "the CRD {plural}.{GROUP} is not installed: install the chart, or run `response-store-operator crds | kubectl apply -f -`"
                );
            }
        }
        let mut denied = self.denied_of(self.lease_rights()).await?;
        let all = self.namespaces.is_empty().then_some(None);
        let mut lacking = Vec::new();
        for namespace in self.namespaces.iter().map(Some).chain(all) {
            lacking.push(self.denied_of(rights_in(namespace)).await?);
        }
        // A namespace that is deleted takes its Role along, and must not stop the others.
        if lacking.iter().all(|rights| !rights.is_empty()) {
            denied.extend(lacking.drain(..).flatten());
        }
        match denied.as_slice() {
            [] => {}
            [only] => bail!("RBAC does not let the operator {only}: grant it, as the chart does"),
            [first, rest @ ..] => bail!(
                "RBAC does not let the operator {first}, and {} more: grant the chart's roles, or narrow --watch-namespaces",
                rest.len()
            ),
        }
        for right in lacking.iter().filter_map(|rights| rights.first()) {
            warn!(
                "RBAC does not let the operator {right}: it serves the other namespaces meanwhile"
            );
        }
        Ok(())
    }

    async fn denied_of(&self, rights: Vec<ResourceAttributes>) -> anyhow::Result<Vec<String>> {
        let reviews = stream::iter(rights).map(|right| self.denied(right));
        let denied = reviews
            .buffered(16)
            .try_filter_map(async |denied| Ok(denied));
        denied.try_collect().await
    }

    fn unusable(&self, error: &apiserver::Error) -> anyhow::Error {
        anyhow!(
            "cannot use the cluster at {}: {error}: check KUBECONFIG and its credentials",
            self.server
        )
    }

    fn lease_rights(&self) -> Vec<ResourceAttributes> {
        let namespace = Some(&self.lease.namespace);
        Vec::from(
            ["get", "create", "update", "list", "watch"].map(|verb| ResourceAttributes {
                name: (verb != "create").then(|| self.lease.name.clone()),
                ..right("coordination.k8s.io", "leases", verb, namespace)
            }),
        )
    }

    /// The right in words, if it is denied.
    async fn denied(&self, right: ResourceAttributes) -> anyhow::Result<Option<String>> {
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(right.clone()),
            ..Default::default()
        };
        let (api, review) = (
            Api::all(self.client.clone()),
            SelfSubjectAccessReview {
                spec,
                ..Default::default()
            },
        );
        let review: SelfSubjectAccessReview = call(api.create(&PostParams::default(), &review))
            .await
            .map_err(|error| self.unusable(&error))?;
        let resource = right
            .resource
            .into_iter()
            .chain(right.subresource)
            .collect::<Vec<_>>()
            .join("/");
        let place = right
            .namespace
            .map_or("all namespaces".into(), |namespace| {
                format!("namespace {namespace}")
            });
        Ok((!review.status.is_some_and(|status| status.allowed))
            .then(|| format!("{} {resource} in {place}", right.verb.unwrap_or_default())))
    }
}

/// What the operator needs in a namespace, or in all.
fn rights_in(namespace: Option<&String>) -> Vec<ResourceAttributes> {
    let rights = NEEDED.iter().flat_map(|(resource, verbs)| {
        (verbs.iter()).map(|verb| right(GROUP, resource, verb, namespace))
    });
    rights.collect()
}

fn right(
    group: &str,
    resource: &str,
    verb: &str,
    namespace: Option<&String>,
) -> ResourceAttributes {
    let (resource, subresource) = resource
        .split_once('/')
        .map_or((resource, None), |(resource, sub)| {
            (resource, Some(sub.into()))
        });
    ResourceAttributes {
        group: Some(group.into()),
        resource: Some(resource.into()),
        subresource,
        verb: Some(verb.into()),
        namespace: namespace.cloned(),
        ..Default::default()
    }
}
