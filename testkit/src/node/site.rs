//! A test's namespace on the node, and the verbs for the operator's pods in it.

use std::fs;
use std::ops::Deref;
use std::process::Command;

use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::daemons::Node;
use super::{images, network};
use crate::cluster::{Kind, Namespace, Proxy, RELEASE, Signal, chart, eventually, text, tool};
use crate::pinot::Broker;

/// A [`Namespace`] whose pods the kubelet runs. They are deleted when it is dropped.
pub struct Site {
    namespace: Namespace,
    _share: SemaphorePermit<'static>,
}

/// More shares of the machine than there are tests.
const ALL: u32 = 100;
static MACHINE: Semaphore = Semaphore::const_new(ALL as usize);

impl Deref for Site {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Site {
    /// A new one, under Pod Security `restricted`. The first starts the node.
    pub async fn new(name: &str) -> Self {
        Self::sharing(Node::shared().await, name, 1).await
    }

    /// The same, once there is no other. Others then wait for it.
    pub async fn alone(name: &str) -> Self {
        Self::sharing(Node::shared().await, name, ALL).await
    }

    /// The only one, on a node that has neither the operator's image nor its CRDs.
    pub async fn bare(name: &str) -> Self {
        Self::sharing(Node::bare().await, name, ALL).await
    }

    async fn sharing(node: &Node, name: &str, shares: u32) -> Self {
        let _share = MACHINE.acquire_many(shares).await.expect("never closed");
        let namespace = Namespace::on(&node.plane, name).await;
        Self { namespace, _share }
    }

    /// Installs the chart with the node's image, and waits until one of its two replicas leads.
    pub async fn install_operator(&self, mut values: Value) {
        values["image"] = json!({"tag": images::TAG, "pullPolicy": "Never"});
        values["replicaCount"] = 2.into();
        self.install_without_waiting(values).await;
        self.until_rolled_out().await;
    }

    /// Has Helm replace the operator's pods, and waits until a new one leads.
    pub async fn upgrade_operator(&self) {
        let change = format!("--set-string=podAnnotations.revision={}", fastrand::u32(..));
        let upgrade = ["upgrade", RELEASE, &chart(), "--reuse-values", &change];
        self.tool("helm", &upgrade).await.succeeded();
        self.until_rolled_out().await;
    }

    /// Waits until the operator has only ready pods of its latest template, and one leads.
    pub async fn until_rolled_out(&self) {
        self.release(RELEASE).until_rolled_out().await;
        self.leader().await;
    }

    /// Waits until a pod that is not on its way out holds the Lease, and returns its name.
    pub async fn leader(&self) -> String {
        eventually("a leader", || async {
            let lease = self.api().get(&self.path(Kind::LEASE, RELEASE)).await;
            let lease = lease.map_err(|error| error.to_string())?;
            let holder = text(&lease["spec"]["holderIdentity"]).rsplit_once('_');
            let (name, _) = holder.ok_or(lease.to_string())?;
            match self.api().get(&self.path(Kind::POD, name)).await {
                Ok(pod) if pod["metadata"]["deletionTimestamp"].is_null() => Ok(name.into()),
                _ => Err(lease.to_string()),
            }
        })
        .await
    }

    /// The process of a pod's first container.
    pub async fn process_of(&self, pod: &str) -> Pid {
        let process = self.first_process(pod, "containerStatuses").await;
        process.expect("a running container")
    }

    /// That of the first container in one of the lists of a pod's status.
    pub(super) async fn first_process(&self, pod: &str, list: &str) -> Option<Pid> {
        let pod = self.get(Kind::POD, pod).await;
        let id = text(&pod["status"][list][0]["containerID"]);
        let id = id.trim_start_matches("containerd://");
        let file = format!("/run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/init.pid");
        let pid = fs::read_to_string(file)
            .ok()
            .and_then(|pid| pid.parse().ok());
        pid.and_then(Pid::from_raw)
    }

    /// Signals that process from the node, as the kernel does when it is out of memory.
    pub async fn signal(&self, pod: &str, signal: Signal) {
        kill_process(self.process_of(pod).await, signal).expect("a running container");
    }

    /// Lets pods reach a simulated broker while the proxy lasts. Returns a policy's `brokers`.
    pub fn expose(broker: &Broker) -> (Proxy, Value) {
        let proxy = Proxy::at(network::NODE, broker.address());
        let url = format!("http://{}", proxy.address());
        (proxy, json!({"urls": [url]}))
    }

    /// Runs kubectl where nothing can be awaited.
    fn kubectl_now(&self, args: &str) -> String {
        let mut kubectl = Command::new(tool("kubectl"));
        kubectl.env("KUBECONFIG", self.kubeconfig());
        let output = kubectl
            .args(args.split(' '))
            .arg("--request-timeout=20s")
            .output();
        output.map_or_else(
            |e| e.to_string(),
            |o| String::from_utf8_lossy(&o.stdout).into(),
        )
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.kubectl_now("logs --selector=!none --prefix --tail=-1 --ignore-errors");
            // A burst's deletes would crowd out the looks that explain them.
            let mut logs: Vec<_> = logs.lines().collect();
            logs.retain(|line| !line.contains("deleted an unexpired response"));
            eprintln!(
                "--- logs\n{}",
                logs[logs.len().saturating_sub(300)..].join("\n")
            );
            eprintln!(
                "--- policies\n{}",
                self.kubectl_now("get rsp --output=yaml")
            );
        }
        self.kubectl_now(&format!("delete namespace {} --wait=false", self.name()));
    }
}
