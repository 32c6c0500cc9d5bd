//! The API server's objects as JSON, so that tests see what users see.

use std::path::Path;

use http::Method;
use kube::api::{ApiResource, GroupVersionKind};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

/// A namespaced kind: its `apiVersion` and its name.
#[derive(Clone, Copy, Debug)]
pub struct Kind<'a>(pub &'a str, pub &'a str);

impl Kind<'_> {
    /// `ResponseStorePolicy`.
    pub const POLICY: Self = Self("responsestore.dev/v1alpha1", "ResponseStorePolicy");
    /// `CleanupRun`.
    pub const RUN: Self = Self("responsestore.dev/v1alpha1", "CleanupRun");
    /// `Lease`.
    pub const LEASE: Self = Self("coordination.k8s.io/v1", "Lease");
    /// `Event`, with `reason`, `note` and `regarding`.
    pub const EVENT: Self = Self("events.k8s.io/v1", "Event");
    /// `Pod`.
    pub const POD: Self = Self("v1", "Pod");
    /// `Service`.
    pub const SERVICE: Self = Self("v1", "Service");
    /// `Secret`.
    pub const SECRET: Self = Self("v1", "Secret");
    /// `Deployment`.
    pub const DEPLOYMENT: Self = Self("apps/v1", "Deployment");
    /// `Role`.
    pub const ROLE: Self = Self("rbac.authorization.k8s.io/v1", "Role");

    pub(super) fn resource(self) -> ApiResource {
        let (group, version) = self.0.split_once('/').unwrap_or(("", self.0));
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, self.1))
    }

    /// The path of a namespace's objects of this kind.
    pub fn path(self, namespace: &str) -> String {
        let root = if self.0 == "v1" { "api" } else { "apis" };
        let plural = self.resource().plural;
        format!("/{root}/{}/namespaces/{namespace}/{plural}", self.0)
    }
}

/// A client of the API server. It works for as long as the runtime that made it.
#[derive(Clone)]
pub struct Api(kube::Client);

impl Api {
    pub(super) async fn connect(kubeconfig: &Path) -> Self {
        let kubeconfig = Kubeconfig::read_from(kubeconfig).expect("a kubeconfig");
        let options = KubeConfigOptions::default();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
        let client = config.expect("a valid kubeconfig").try_into();
        Self(client.expect("a client"))
    }

    /// The client underneath.
    pub fn client(&self) -> kube::Client {
        self.0.clone()
    }

    /// Reads an object or a list.
    pub async fn get(&self, path: &str) -> kube::Result<Value> {
        self.send(Method::GET, path, "json", &Value::Null).await
    }

    /// Creates an object.
    pub async fn post(&self, path: &str, object: &Value) -> kube::Result<Value> {
        self.send(Method::POST, path, "json", object).await
    }

    /// Replaces an object.
    pub async fn put(&self, path: &str, object: &Value) -> kube::Result<Value> {
        self.send(Method::PUT, path, "json", object).await
    }

    /// Applies a merge patch.
    pub async fn patch(&self, path: &str, patch: &Value) -> kube::Result<Value> {
        self.send(Method::PATCH, path, "merge-patch+json", patch)
            .await
    }

    /// Applies an object on the server's side, refusing unknown fields as kubectl does.
    pub async fn apply(&self, path: &str, object: &Value) -> kube::Result<Value> {
        let path = format!("{path}?fieldManager=testkit&force=true&fieldValidation=Strict");
        self.send(Method::PATCH, &path, "apply-patch+yaml", object)
            .await
    }

    /// Deletes an object.
    pub async fn delete(&self, path: &str) -> kube::Result<Value> {
        self.send(Method::DELETE, path, "json", &Value::Null).await
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        format: &str,
        body: &Value,
    ) -> kube::Result<Value> {
        let body = match body {
            Value::Null => Vec::new(),
            body => body.to_string().into(),
        };
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header("content-type", format!("application/{format}"));
        let request = request.body(body).expect("a valid request");
        let mut object: Value = self.0.request(request).await?;
        // They would drown the object in a failure's output.
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        Ok(object)
    }
}
