//! Mounts that a scenario needs. `scripts/bench` gives this process a mount namespace of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use testkit::cluster::scratch;

/// It lasts until this is dropped.
pub struct Mount(PathBuf);

impl Mount {
    /// A file system of the given size.
    pub fn volume(size: &str) -> Result<Self> {
        let options = format!("size={size}");
        Self::at(scratch(), &["-t", "tmpfs", "-o", &options, "store"])
    }

    /// The file at `path` reads as `content`.
    pub fn over_file(path: &str, content: &str) -> Result<Self> {
        let file = scratch().join("content");
        fs::write(&file, content)?;
        Self::at(path.into(), &["--bind", &file.to_string_lossy()])
    }

    fn at(path: PathBuf, arguments: &[&str]) -> Result<Self> {
        let may_mount = std::env::var_os("BENCH_MAY_MOUNT").is_some();
        ensure!(may_mount, "run this through scripts/bench");
        let status = Command::new("mount").args(arguments).arg(&path).status()?;
        ensure!(status.success(), "cannot mount on {}", path.display());
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}
