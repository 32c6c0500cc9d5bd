//! The release binary's `sweep` command, measured from outside.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::Value;
use testkit::cluster::operator_binary;

use crate::process::Process;

/// A sweep under way. Dropping it kills the process.
pub struct Sweep {
    child: Child,
    started: Instant,
}

/// What a successful sweep did, and what that took.
pub struct Cost {
    pub status: Value,
    pub time: Duration,
    pub cpu: Duration,
    pub peak_rss: f64,
}

impl Sweep {
    pub fn start(urls: &[String], flags: &[&str]) -> Result<Self> {
        let mut command = Command::new(operator_binary());
        command.args(["sweep", "-o", "json"]).args(flags);
        command.args(urls.iter().flat_map(|url| ["--broker", url]));
        command.stdout(Stdio::piped()).stderr(Stdio::null());
        Ok(Self {
            started: Instant::now(),
            child: command.spawn()?,
        })
    }

    pub async fn finish(mut self) -> Result<Cost> {
        let process = Process(self.child.id());
        let mut peak_rss = 0.0;
        while let Ok(so_far) = process.peak_rss() {
            peak_rss = so_far;
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
        let (time, cpu) = (self.started.elapsed(), process.cpu()?);
        let output = self.child.stdout.take().expect("a pipe");
        let status: Value = serde_json::from_reader(output)?;
        ensure!(self.child.wait()?.success(), "the sweep failed: {status}");
        Ok(Cost {
            status,
            time,
            cpu,
            peak_rss,
        })
    }
}

impl Drop for Sweep {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
