//! A file system of a given size.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use testkit::cluster::scratch;

/// A tmpfs, until this is dropped. `scripts/bench` gives this process a mount namespace of its own.
pub struct Volume(PathBuf);

impl Volume {
    pub fn of(size: &str) -> Result<Self> {
        let may_mount = std::env::var_os("BENCH_MAY_MOUNT").is_some();
        ensure!(may_mount, "run this through scripts/bench");
        let (path, mut mount) = (scratch(), Command::new("mount"));
        mount.args(["-t", "tmpfs", "-o", &format!("size={size}"), "store"]);
        ensure!(mount.arg(&path).status()?.success(), "cannot mount a tmpfs");
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
