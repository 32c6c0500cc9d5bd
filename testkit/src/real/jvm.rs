//! Starting Java.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::cluster::{Process, eventually, install_tools, scratch};

/// The folder of `scripts/install-tools --pinot`, which runs on first use.
pub fn home() -> &'static Path {
    static HOME: LazyLock<PathBuf> = LazyLock::new(|| install_tools(&["--pinot"]));
    &HOME
}

/// What the JVMs of a cluster are good at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tuning {
    /// Starting, with little CPU and memory.
    Quick,
    /// Working: the compiler, collector and heap that Pinot's Helm chart gives them.
    Chart,
}

/// `java`, with Pinot on its class path and a scratch folder to work in.
pub(crate) fn java(tuning: Tuning) -> Command {
    let (home, folder) = (home().display(), scratch());
    // With a hosts file of its own, Java never asks DNS, not even for the machine's name.
    let name = fs::read_to_string("/proc/sys/kernel/hostname").expect("the machine's name");
    let hosts = folder.join("hosts");
    fs::write(&hosts, format!("127.0.0.1 localhost {name}")).expect("a writable folder");

    let mut java = Command::new(format!("{home}/jdk/bin/java"));
    java.env_clear().current_dir(&folder);
    java.arg(format!("@{home}/jvm.options"));
    java.arg(format!("-Djdk.net.hosts.file={}", hosts.display()));
    java.arg(format!("-Djava.io.tmpdir={}", folder.display()));
    java.args(["-cp", &format!("{home}/launcher.jar:{home}/lib/*")]);
    java.args(match tuning {
        Tuning::Quick => ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx1g"],
        Tuning::Chart => ["-Xms256m", "-XX:+UseG1GC", "-Xmx1g"],
    });
    java
}

pub(super) fn start(java: &mut Command) -> Process {
    Process::start(java, &scratch().join("log"))
}

/// Waits until `ready`, and fails at once if the process ends first.
pub(super) async fn until_ready(process: &Process, what: &str, ready: impl AsyncFn() -> bool) {
    eventually(what, || async {
        let ended = process.exit_status().is_some();
        assert!(!ended, "Java ended before {what}:\n{}", process.logs());
        ready().await.then_some(()).ok_or_else(|| process.logs())
    })
    .await;
}

/// Waits until the launcher says that its part of Pinot has joined the cluster.
pub(super) async fn until_started(process: &Process) {
    let started = async || process.logs().contains(" has started");
    until_ready(process, "Pinot's start", started).await;
}
