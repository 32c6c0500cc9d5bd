//! Where the node's programs and settings are, and how to run them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::cluster::{Output, Process, repository, scratch, tool};

pub(super) fn settings(name: &str) -> PathBuf {
    repository().join("testkit/node").join(name)
}

/// Where `scripts/on-node` unpacked the distribution's packages.
pub(super) fn packages() -> PathBuf {
    repository().join(".tools/node")
}

/// A command for one of their programs.
pub(super) fn packaged(program: &str) -> Command {
    let search = |folders: &[&str]| {
        let roots = [packages(), "/".into()];
        let folders = roots
            .iter()
            .flat_map(|root| folders.iter().map(|f| root.join(f)));
        std::env::join_paths(folders).expect("paths without colons")
    };
    let libraries = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
    let mut command = Command::new(program);
    command.env_clear();
    command.env("PATH", search(&["usr/bin", "usr/sbin", "bin", "sbin"]));
    command.env(
        "LD_LIBRARY_PATH",
        search(&[&format!("usr/{libraries}"), &libraries]),
    );
    command
}

/// Runs one of their programs, which must succeed. No argument has a space in it.
pub(super) async fn run(line: &str, folder: &Path) {
    let mut words = line.split_whitespace();
    let mut command = packaged(words.next().expect("a program"));
    command.args(words).current_dir(folder);
    Output::of(command).await.succeeded();
}

/// A command for a program that comes with the API server.
pub(super) fn kubernetes(program: &str) -> Command {
    let api_server = fs::canonicalize(tool("kube-apiserver")).expect("an API server");
    Command::new(api_server.with_file_name(program))
}

pub(super) fn daemon(mut command: Command, flags: &[&str]) -> Process {
    Process::start(command.args(flags), &scratch().join("log"))
}
