//! A real Prometheus, to put the chart's queries to.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::process::{Process, scratch};
use super::programs::tool;
use super::unused_ip;
use super::wait::eventually;

/// A Prometheus with one target. It is killed when dropped.
pub struct Prometheus {
    process: Process,
    address: SocketAddr,
}

impl Prometheus {
    /// Scrapes `target` every second, labelled as a ServiceMonitor labels a Service's pods.
    pub fn scraping(target: SocketAddr, namespace: &str, service: &str) -> Self {
        let (folder, address) = (scratch(), SocketAddr::from((unused_ip(), 9090)));
        let config = json!({"scrape_configs": [{
            "job_name": service,
            "scrape_interval": "1s",
            "static_configs": [{"targets": [target], "labels": {"namespace": namespace}}],
        }]});
        fs::write(folder.join("prometheus.yml"), config.to_string()).expect("a writable folder");
        let mut command = Command::new(tool("prometheus"));
        command.env_clear().current_dir(&folder);
        command.arg(format!("--web.listen-address={address}"));
        let process = Process::start(&mut command, &folder.join("log"));
        Self { process, address }
    }

    /// The labels of each series that a query gives now, or why there was no answer.
    pub async fn query(&self, query: &str) -> anyhow::Result<Vec<Value>> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let mut stream = TcpStream::connect(self.address).await?;
        // With HTTP/1.0 the body is all that follows the head.
        let request = format!("GET /api/v1/query?query={escaped} HTTP/1.0\r\n\r\n");
        stream.write_all(request.as_bytes()).await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        let (_, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
        match serde_json::from_str::<Value>(body)?["data"]["result"].as_array() {
            Some(series) => Ok(series.iter().map(|one| one["metric"].clone()).collect()),
            None => anyhow::bail!("{body}"),
        }
    }

    /// Waits until a query gives a series, and returns its labels.
    pub async fn until_found(&self, query: &str) -> Value {
        eventually(&format!("a series for {query}"), || async {
            let series = self.query(query).await;
            let mut series = series.map_err(|error| format!("{error}\n{}", self.process.logs()))?;
            series.pop().ok_or_else(String::new)
        })
        .await
    }
}
