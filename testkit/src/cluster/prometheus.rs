//! A real Prometheus, to put the chart's queries to.

use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::loopback::unused_ip;
use super::namespace::Namespace;
use super::process::{Process, scratch};
use super::programs::{chart, tool};
use super::release::RELEASE;
use super::wait::eventually;

/// A Prometheus with one target. It is killed when dropped.
pub struct Prometheus {
    process: Process,
    address: SocketAddr,
}

impl Prometheus {
    /// Scrapes `target` every second, labelled as a ServiceMonitor labels a Service's pods.
    pub fn scraping(target: SocketAddr, namespace: &str, service: &str) -> Self {
        Self::alerting(target, namespace, service, &json!({}))
    }

    /// The same, and evaluates the `spec` of a PrometheusRule.
    pub fn alerting(target: SocketAddr, namespace: &str, service: &str, rules: &Value) -> Self {
        let (folder, address) = (scratch(), SocketAddr::from((unused_ip(), 9090)));
        let config = json!({"global": {"evaluation_interval": "1s"}, "rule_files": ["rules.yml"], "scrape_configs": [{
            "job_name": service,
            "scrape_interval": "1s",
            "static_configs": [{"targets": [target], "labels": {"namespace": namespace}}],
        }]});
        fs::write(folder.join("prometheus.yml"), config.to_string()).expect("a writable folder");
        fs::write(folder.join("rules.yml"), rules.to_string()).expect("a writable folder");
        let mut command = Command::new(tool("prometheus"));
        command.env_clear().current_dir(&folder);
        command.arg(format!("--web.listen-address={address}"));
        let process = Process::start(&mut command, &folder.join("log"));
        Self { process, address }
    }

    /// The labels of each series that a query gives now, or why there was no answer.
    pub async fn query(&self, query: &str) -> anyhow::Result<Vec<Value>> {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        let body = self.get(&format!("query?query={escaped}")).await?;
        match body["data"]["result"].as_array() {
            Some(series) => Ok(series.iter().map(|one| one["metric"].clone()).collect()),
            None => anyhow::bail!("{body}"),
        }
    }

    async fn get(&self, route: &str) -> anyhow::Result<Value> {
        let mut stream = TcpStream::connect(self.address).await?;
        // With HTTP/1.0 the body is all that follows the head.
        let request = format!("GET /api/v1/{route} HTTP/1.0\r\n\r\n");
        stream.write_all(request.as_bytes()).await?;
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await?;
        let (_, body) = reply.split_once("\r\n\r\n").unwrap_or_default();
        Ok(serde_json::from_str(body)?)
    }

    /// Waits until an alert of this name is pending or firing, or until none is. Returns it.
    pub async fn until_alert(&self, name: &str, raised: bool) -> Option<Value> {
        eventually(&format!("{name} to change"), || async {
            let body = self
                .get("alerts")
                .await
                .map_err(|error| format!("{error}\n{}", self.process.logs()))?;
            let mut alerts = body["data"]["alerts"].as_array().into_iter().flatten();
            let alert = alerts.find(|alert| alert["labels"]["alertname"] == name);
            (alert.is_some() == raised)
                .then(|| alert.cloned())
                .ok_or(body.to_string())
        })
        .await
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

impl Namespace {
    /// The `spec` of the PrometheusRule that the chart gives a release in this namespace.
    pub async fn alert_rules(&self) -> Value {
        let only_rules = [
            "template",
            RELEASE,
            &chart(),
            "--show-only=templates/prometheusrule.yaml",
            "--set=metrics.prometheusRule.enabled=true",
        ];
        let yaml = self.tool("helm", &only_rules).await.succeeded();
        serde_yaml::from_str::<Value>(&yaml).expect("YAML")["spec"].take()
    }
}
