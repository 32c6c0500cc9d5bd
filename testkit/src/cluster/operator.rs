//! One process of the operator, and what it serves.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::loopback::unused_ip;
use super::process::{Process, scratch};
use super::programs::operator_binary;
use super::wait::eventually;

/// A process of `response-store-operator run`. It is killed when dropped.
pub struct Operator {
    pub(super) process: Process,
    pub(super) address: SocketAddr,
}

impl Deref for Operator {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl Operator {
    /// Starts one outside any pod, with a `--listen` of its own and no environment but `env`.
    pub fn start(kubeconfig: &Path, flags: &[&str], env: &[(&str, &str)]) -> Self {
        let address = SocketAddr::from((unused_ip(), 8080));
        let mut command = Command::new(operator_binary());
        command.args(["run", &format!("--listen={address}")]);
        command.args(flags).env_clear().envs(env.iter().copied());
        command.env("KUBECONFIG", kubeconfig);
        let process = Process::start(&mut command, &scratch().join("log"));
        Self { process, address }
    }

    /// Where it serves probes and metrics.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The status and body of a GET, or nothing if there is no answer within five seconds.
    pub async fn get(&self, path: &str) -> Option<(u16, String)> {
        let exchange = async {
            let mut stream = TcpStream::connect(self.address).await.ok()?;
            // With HTTP/1.0 the body is all that follows the head.
            let request = format!("GET {path} HTTP/1.0\r\n\r\n");
            stream.write_all(request.as_bytes()).await.ok()?;
            let mut reply = String::new();
            stream.read_to_string(&mut reply).await.ok()?;
            let (head, body) = reply.split_once("\r\n\r\n")?;
            Some((head.split(' ').nth(1)?.parse().ok()?, body.into()))
        };
        let answer = tokio::time::timeout(Duration::from_secs(5), exchange).await;
        answer.ok().flatten()
    }

    /// The status of a GET, once it answers.
    pub async fn probe(&self, path: &str) -> u16 {
        self.answer(path).await.0
    }

    /// Its metrics, once it answers.
    pub async fn metrics(&self) -> Metrics {
        Metrics(self.answer("/metrics").await.1)
    }

    /// Whether it answers, and says that it leads.
    pub async fn leads(&self) -> bool {
        let metrics = self.get("/metrics").await.map(|(_, body)| Metrics(body));
        metrics.is_some_and(|metrics| metrics.value("response_store_leader", &[]) == Some(1.0))
    }

    async fn answer(&self, path: &str) -> (u16, String) {
        let answer = || async { self.get(path).await.ok_or_else(|| self.logs()) };
        eventually(&format!("an answer to {path}"), answer).await
    }
}

/// One scrape, as text.
#[derive(Clone, Debug)]
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series of this name that have these labels, if there are any.
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (its_name, pairs) = series.split_once('{').unwrap_or((series, ""));
            let pairs = pairs.trim_end_matches('}').split(',');
            let its: BTreeMap<_, _> = pairs.filter_map(|pair| pair.split_once('=')).collect();
            let has = |&(key, wanted)| its.get(key).map(|v| v.trim_matches('"')) == Some(wanted);
            (its_name == name && labels.iter().all(has)).then(|| value.parse::<f64>().ok())?
        };
        self.0.lines().filter_map(value).reduce(|a, b| a + b)
    }
}
