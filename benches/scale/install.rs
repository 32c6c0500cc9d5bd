//! The operator as its chart installs it, on a control plane of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use testkit::cluster::{ControlPlane, Namespace, Replica};

use crate::process::Process;

/// A namespace in a new cluster, so that no scenario inherits another's objects.
pub async fn namespace() -> Namespace {
    Namespace::on(&ControlPlane::start_with_crds().await, "bench").await
}

/// One replica that watches the whole cluster, with the chart's other defaults.
pub struct Installed {
    pub replica: Arc<Replica>,
    pub process: Process,
}

impl Installed {
    pub async fn new(namespace: &Namespace) -> Self {
        let release = namespace.install(json!({"watchNamespaces": []})).await;
        let replica = release.leader().await;
        let process = Process(replica.operator().pid());
        Self { replica, process }
    }

    /// Scrapes the metrics every so often, until so many runs have succeeded in all.
    pub async fn until_runs(&self, count: usize, every: Duration) -> Result<()> {
        let (mut seen, mut changed) = (0.0, Instant::now());
        loop {
            let metrics = self.replica.metrics().await;
            let runs = |labels| metrics.value("response_store_runs_total", labels);
            let succeeded = runs(&[("phase", "Succeeded")]).unwrap_or(0.0);
            ensure!(runs(&[]).unwrap_or(0.0) == succeeded, "a run failed");
            if succeeded >= count as f64 {
                return Ok(());
            }
            if succeeded > seen {
                (seen, changed) = (succeeded, Instant::now());
            }
            ensure!(changed.elapsed().as_secs() < 180, "stuck at {seen} runs");
            tokio::time::sleep(every).await;
        }
    }
}
