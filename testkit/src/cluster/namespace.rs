//! A test's own namespace, and the verbs for any object in it.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::api::{Api, Kind};
use super::control_plane::ControlPlane;
use super::operator::Operator;
use super::pattern::{has, text};
use super::process::{Output, scratch, tail};
use super::wait::eventually;
use crate::pinot::Broker;

/// A namespace under Pod Security `restricted`. Its operators are killed when it is dropped.
pub struct Namespace {
    name: String,
    plane: Arc<ControlPlane>,
    kubeconfig: PathBuf,
    api: Api,
    operators: Mutex<Vec<Arc<Operator>>>,
    /// Keeps the brokers that have pods running, for tests that need no handle to them.
    pub(super) brokers: Mutex<Vec<Broker>>,
}

impl Namespace {
    /// A new one on the shared control plane.
    pub async fn new() -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed));
        Self::on(&ControlPlane::shared().await, &name).await
    }

    /// A new one of this name on this control plane.
    pub async fn on(plane: &Arc<ControlPlane>, name: &str) -> Self {
        let kubeconfig = plane.kubeconfig(name);
        let api = Api::connect(&kubeconfig).await;
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let object = json!({"metadata": {"name": name, "labels": labels}});
        let created = api.post("/api/v1/namespaces", &object).await;
        created.expect("a new namespace");
        let namespace = Self {
            name: name.into(),
            plane: plane.clone(),
            kubeconfig,
            api,
            operators: Mutex::default(),
            brokers: Mutex::default(),
        };
        // No pod is admitted before it exists.
        let account = Kind("v1", "ServiceAccount");
        namespace.until(account, "default", json!({})).await;
        namespace
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The cluster that it is in.
    pub fn control_plane(&self) -> &Arc<ControlPlane> {
        &self.plane
    }

    /// An administrator's kubeconfig that defaults to it.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// An administrator's client, for requests that may fail.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The path of an object, or of a part of one such as `pinot/status`.
    pub fn path(&self, kind: Kind, name: &str) -> String {
        format!("{}/{name}", kind.path(&self.name))
    }

    /// Runs `kubectl`, `helm` or `helm3` here, as an administrator, from the checkout's root.
    pub async fn tool(&self, program: &str, args: &[&str]) -> Output {
        Output::of(self.plane.command(program, &self.kubeconfig, args)).await
    }

    /// Runs kubectl, which must succeed, and returns what it printed.
    pub async fn kubectl(&self, args: &[&str]) -> String {
        self.tool("kubectl", args).await.succeeded()
    }

    /// Gives a user a Role of this namespace.
    pub async fn bind_role(&self, role: &str, user: &str) {
        let flags = [format!("--role={role}"), format!("--user={user}")];
        self.kubectl(&["create", "rolebinding", role, &flags[0], &flags[1]])
            .await;
    }

    /// Runs `kubectl apply` on this YAML or JSON.
    pub async fn kubectl_apply(&self, manifest: &str) -> Output {
        let file = format!("--filename={}", Self::file(manifest));
        self.tool("kubectl", &["apply", &file]).await
    }

    /// The path of a new file with this content.
    pub fn file(content: &str) -> String {
        let path = scratch().join("file.yaml");
        fs::write(&path, content).expect("a writable folder");
        path.display().to_string()
    }

    /// Creates or changes an object. `fields` is all of it but its kind and name.
    pub async fn apply(&self, kind: Kind<'_>, name: &str, mut fields: Value) -> Value {
        fields["apiVersion"] = kind.0.into();
        fields["kind"] = kind.1.into();
        fields["metadata"]["name"] = name.into();
        let applied = self.api.apply(&self.path(kind, name), &fields).await;
        applied.unwrap_or_else(|error| panic!("applying {name}: {error}"))
    }

    /// Applies a merge patch to an object, or to a part of one such as `pinot/status`.
    pub async fn patch(&self, kind: Kind<'_>, name: &str, patch: Value) -> Value {
        let patched = self.api.patch(&self.path(kind, name), &patch).await;
        patched.unwrap_or_else(|error| panic!("patching {name}: {error}"))
    }

    /// Deletes an object, without waiting for it to go.
    pub async fn delete(&self, kind: Kind<'_>, name: &str) {
        let deleted = self.api.delete(&self.path(kind, name)).await;
        deleted.unwrap_or_else(|error| panic!("deleting {name}: {error}"));
    }

    /// An object that must exist.
    pub async fn get(&self, kind: Kind<'_>, name: &str) -> Value {
        let object = self.api.get(&self.path(kind, name)).await;
        object.unwrap_or_else(|error| panic!("getting {name}: {error}"))
    }

    /// All objects of a kind.
    pub async fn list(&self, kind: Kind<'_>) -> Vec<Value> {
        let list = self.api.get(&kind.path(&self.name)).await;
        let mut list = list.unwrap_or_else(|error| panic!("listing {}: {error}", kind.1));
        let mut items: Vec<Value> = serde_json::from_value(list["items"].take()).expect("a list");
        for item in &mut items {
            item["metadata"]["managedFields"].take();
        }
        items
    }

    /// Waits until an object exists and [`has`] all that `pattern` has.
    pub async fn until(&self, kind: Kind<'_>, name: &str, pattern: Value) -> Value {
        let matches = |object: &Value| has(object, &pattern);
        self.until_it(kind, name, &pattern.to_string(), matches)
            .await
    }

    /// Waits until an object exists and `holds` of it.
    pub async fn until_it(
        &self,
        kind: Kind<'_>,
        name: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        let path = self.path(kind, name);
        eventually(&format!("{} {name}: {what}", kind.1), || async {
            match self.api.get(&path).await {
                Ok(object) if holds(&object) => Ok(object),
                Ok(object) => Err(format!("{object:#}")),
                Err(error) => Err(error.to_string()),
            }
        })
        .await
    }

    /// Waits until some object of a kind has all that `pattern` has.
    pub async fn until_any(&self, kind: Kind<'_>, pattern: Value) -> Value {
        eventually(&format!("a {} with {pattern}", kind.1), || async {
            let objects = self.list(kind).await;
            let found = objects.iter().find(|object| has(object, &pattern));
            found.cloned().ok_or_else(|| json!(objects).to_string())
        })
        .await
    }

    /// Waits until there are exactly so many objects of a kind.
    pub async fn until_count(&self, kind: Kind<'_>, count: usize) -> Vec<Value> {
        eventually(&format!("{count} of {}", kind.1), || async {
            match self.list(kind).await {
                objects if objects.len() == count => Ok(objects),
                objects => Err(format!("there are {}", objects.len())),
            }
        })
        .await
    }

    /// Waits for an event with this reason, and returns its note.
    pub async fn until_event(&self, reason: &str) -> String {
        let event = self.until_any(Kind::EVENT, json!({"reason": reason})).await;
        text(&event["note"]).into()
    }

    /// Starts an operator without the chart: an administrator that watches this namespace.
    pub fn operator(&self, flags: &[&str]) -> Arc<Operator> {
        let watch = format!("--watch-namespaces={}", self.name);
        let lease = format!("--lease-namespace={}", self.name);
        let flags = [&[watch.as_str(), lease.as_str()], flags].concat();
        let operator = Arc::new(Operator::start(&self.kubeconfig, &flags, &[]));
        self.operators.lock().push(operator.clone());
        operator
    }

    fn describe_failure(&self) {
        for replica in self.plane.pods.replicas(&self.name) {
            eprintln!("--- log of {}\n{}", replica.name(), tail(&replica.logs()));
        }
        for operator in self.operators.lock().iter() {
            eprintln!("--- log of {}\n{}", operator.pid(), tail(&operator.logs()));
        }
        for kinds in ["pods,leases", "rsp,rsrun", "events"] {
            let args = ["get", kinds, "--output=wide", "--request-timeout=5s"];
            let mut kubectl = self.plane.command("kubectl", &self.kubeconfig, &args);
            if let Ok(output) = kubectl.output() {
                let table = String::from_utf8_lossy(&output.stdout);
                eprintln!("--- {kinds}\n{}", tail(&table));
            }
        }
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.describe_failure();
        }
        self.plane.pods.close(&self.name);
    }
}
