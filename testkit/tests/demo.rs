//! The demo, like all that stands on the testkit, cleans up after itself.

use std::fs;
use std::process::Command;

use testkit::cluster::{Process, scratch, until};

/// The name and the parent of a process that has not ended.
fn living(pid: u32) -> Option<(String, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    let (state, parent) = (rest.split(' ').next()?, rest.split(' ').nth(1)?);
    (state != "Z").then_some((name.into(), parent.parse().ok()?))
}

fn children(parent: u32) -> Vec<(u32, String)> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let child = |pid| Some((pid, living(pid).filter(|process| process.1 == parent)?.0));
    pids.filter_map(child).collect()
}

#[tokio::test]
async fn a_demo_that_is_killed_leaves_no_process_and_no_file() {
    let temporary = scratch();
    let mut command = Command::new(env!("CARGO_BIN_EXE_testkit"));
    command.arg("demo").env("TMPDIR", &temporary);
    let demo = Process::start(&mut command, &scratch().join("log"));
    demo.until_logged("Applying a policy").await;
    let children = children(demo.pid());
    for program in [
        "etcd",
        "java",
        "kube-apiserver",
        "kube-controller",
        "response-store",
    ] {
        assert!(children.iter().any(|(_, name)| name.starts_with(program)));
    }

    demo.kill();

    let ended = || children.iter().all(|&(pid, _)| living(pid).is_none());
    until("its children to end", ended).await;
    let emptied = || fs::read_dir(&temporary).unwrap().next().is_none();
    until("its files to go", emptied).await;
}
