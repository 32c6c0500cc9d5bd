//! One pod of the operator, and the things that can happen to it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::operator::{Metrics, Operator};
use super::pattern::text;
use super::process::{Process, Signal, read_log};
use super::proxy::{Link, Proxy};
use super::wait::eventually;

/// A pod that the pod runner runs. Its container is restarted whenever it ends.
pub struct Replica {
    pub(super) pod: Value,
    pub(super) address: SocketAddr,
    proxy: Proxy,
    log: PathBuf,
    container: Mutex<Container>,
}

struct Container {
    command: Command,
    operator: Arc<Operator>,
    restarts: usize,
    stays_down: bool,
}

impl Replica {
    pub(super) fn start(
        pod: Value,
        mut command: Command,
        address: SocketAddr,
        proxy: Proxy,
    ) -> Self {
        let log = super::scratch().join("log");
        let process = Process::start(&mut command, &log);
        let container = Mutex::new(Container {
            command,
            operator: Arc::new(Operator { process, address }),
            restarts: 0,
            stays_down: false,
        });
        Self {
            pod,
            address,
            proxy,
            log,
            container,
        }
    }

    /// Starts the container again if it has ended, and says whether it did.
    pub(super) fn restart_if_ended(&self) -> bool {
        let mut container = self.container.lock();
        if container.stays_down || container.operator.exit_status().is_none() {
            return false;
        }
        let process = Process::start(&mut container.command, &self.log);
        let address = self.address;
        container.operator = Arc::new(Operator { process, address });
        container.restarts += 1;
        true
    }

    /// The pod's name.
    pub fn name(&self) -> &str {
        text(&self.pod["metadata"]["name"])
    }

    /// Whether `identity` is that of a process of this pod.
    pub fn is(&self, identity: &str) -> bool {
        identity.rsplit_once('_').map(|(pod, _)| pod) == Some(self.name())
    }

    /// Its current process, or its last.
    pub fn operator(&self) -> Arc<Operator> {
        self.container.lock().operator.clone()
    }

    /// How often its container has been restarted.
    pub fn restarts(&self) -> usize {
        self.container.lock().restarts
    }

    /// What all its containers have printed.
    pub fn logs(&self) -> String {
        read_log(&self.log)
    }

    /// Waits until it has printed `words`, and returns that line.
    pub async fn until_logged(&self, words: &str) -> String {
        self.operator().until_logged(words).await
    }

    /// Its metrics.
    pub async fn metrics(&self) -> Metrics {
        self.operator().metrics().await
    }

    /// Waits until the series of this name that have these labels add up to `wanted`.
    pub async fn until_metric(&self, name: &str, labels: &[(&str, &str)], wanted: f64) {
        eventually(&format!("{name} of {}: {wanted}", self.name()), || async {
            let value = self.metrics().await.value(name, labels);
            let is_wanted = value == Some(wanted);
            is_wanted.then_some(()).ok_or(format!("{value:?}"))
        })
        .await;
    }

    /// Waits until its metrics say that it leads, or that it does not.
    pub async fn until_leading(&self, leading: bool) {
        self.until_metric("response_store_leader", &[], leading.into())
            .await;
    }

    /// Signals its process.
    pub fn signal(&self, signal: Signal) {
        self.operator().signal(signal);
    }

    /// `kill -9`, as when memory runs out. The container is then restarted.
    pub fn kill(&self) {
        self.operator().kill();
    }

    /// Kills it, and keeps it down until [`regain_node`](Self::regain_node). The pod stays.
    pub fn lose_node(&self) {
        self.keep_down();
        self.kill();
    }

    /// Lets its container start again.
    pub fn regain_node(&self) {
        self.container.lock().stays_down = false;
    }

    /// Leaves its process running, but starts no other when that ends.
    pub fn keep_down(&self) {
        self.container.lock().stays_down = true;
    }

    /// Changes its network to the API server. Its way to the brokers stays open.
    pub fn set_link(&self, link: Link) {
        self.proxy.set(link);
    }

    /// Its open connections to the API server go silent for good. New ones work.
    pub fn strand_connections(&self) {
        self.proxy.strand();
    }
}
