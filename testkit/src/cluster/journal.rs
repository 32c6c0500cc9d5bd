//! Every version of a namespace's objects, for questions of order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::api::{Api, Kind};
use super::namespace::Namespace;
use super::pattern::{has, text};
use super::runtime::RUNTIME;
use super::wait::eventually;

/// One version of an object.
#[derive(Clone, Debug)]
pub struct Change {
    /// When the watch brought it, which is after it was written.
    pub at: Instant,
    /// Its place among all the writes to the cluster.
    pub revision: u64,
    /// The object.
    pub object: Value,
}

/// A watch that keeps what it sees. It can miss versions only while the API server restarts.
pub struct Journal {
    changes: Arc<Mutex<Vec<Change>>>,
    task: JoinHandle<()>,
}

impl Namespace {
    /// Starts recording objects of a kind.
    pub async fn journal(&self, kind: Kind<'_>) -> Journal {
        let (name, kubeconfig) = (self.name().to_owned(), self.kubeconfig().to_owned());
        let resource = kind.resource();
        let changes = Arc::new(Mutex::new(Vec::new()));
        let listed = Arc::new(Notify::new());
        let (record, notify) = (changes.clone(), listed.clone());
        let task = RUNTIME.spawn(async move {
            let client = Api::connect(&kubeconfig).await.client();
            let api = kube::Api::<DynamicObject>::namespaced_with(client, &name, &resource);
            let mut events = watcher::watcher(api, watcher::Config::default()).boxed();
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Apply(object) | Event::InitApply(object) | Event::Delete(object)) => {
                        record.lock().push(Change::now(object));
                    }
                    Ok(Event::InitDone) => notify.notify_one(),
                    Ok(Event::Init) => {}
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        listed.notified().await;
        Journal { changes, task }
    }
}

impl Change {
    fn now(mut object: DynamicObject) -> Self {
        object.metadata.managed_fields = None;
        let object = json!(object);
        let revision = text(&object["metadata"]["resourceVersion"]).parse();
        Self {
            at: Instant::now(),
            revision: revision.expect("etcd's revisions are numbers"),
            object,
        }
    }
}

impl Journal {
    /// All that it has seen, in order.
    pub fn changes(&self) -> Vec<Change> {
        self.changes.lock().clone()
    }

    /// The latest version that it has seen.
    pub fn last(&self) -> Option<Change> {
        self.changes.lock().last().cloned()
    }

    /// Waits for the first version that [`has`] all that `pattern` has.
    pub async fn first(&self, pattern: Value) -> Change {
        self.first_that(&pattern.to_string(), |object| has(object, &pattern))
            .await
    }

    /// Waits for the first version of which `holds`.
    pub async fn first_that(&self, what: &str, holds: impl Fn(&Value) -> bool) -> Change {
        eventually(what, || async {
            let changes = self.changes.lock();
            let found = changes.iter().find(|change| holds(&change.object));
            found.cloned().ok_or(format!("{:?}", changes.last()))
        })
        .await
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        self.task.abort();
    }
}
