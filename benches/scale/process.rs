//! What Linux says about a process.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// The unit of `/proc/<pid>/stat`, which is the same on every Linux.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// Resident memory now, in MiB.
    pub fn rss(self) -> Result<f64> {
        self.memory("VmRSS:")
    }

    /// The part of it that is not the binary's own pages, in MiB. Those the kernel may drop at any
    /// time, which would hide a leak.
    pub fn anonymous_rss(self) -> Result<f64> {
        self.memory("RssAnon:")
    }

    /// The most resident memory so far, in MiB. It is gone once the process has exited.
    pub fn peak_rss(self) -> Result<f64> {
        self.memory("VmHWM:")
    }

    fn memory(self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let kib = line
            .context("the process has exited")?
            .trim_end_matches("kB");
        Ok(kib.trim().parse::<f64>()? / 1024.0)
    }

    /// User and system time of all threads. It stays readable until the process is waited for.
    pub fn cpu(self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0))?;
        let (_, fields) = stat.rsplit_once(") ").context("an unknown format")?;
        let ticks = fields.split(' ').skip(11).take(2).map(str::parse::<u32>);
        Ok(TICK * ticks.sum::<Result<u32, _>>()?)
    }

    pub fn open_files(self) -> Result<usize> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.0))?.count())
    }
}
