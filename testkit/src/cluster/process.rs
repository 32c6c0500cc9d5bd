//! Child processes and scratch folders that never outlive this process, however it ends.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;

use parking_lot::Mutex;
pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};

use super::wait::eventually;

/// A shell that runs `script` when this process ends, and so closes the pipe that it reads.
/// Statics are never dropped, and `kill -9` runs no code, so nothing in this process could do it.
fn at_exit(script: &str, argument: &Path) -> Child {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("trap '' HUP; read -r _; {script}")]);
    shell.arg(argument).process_group(0).stdin(Stdio::piped());
    shell.stdout(Stdio::null()).stderr(Stdio::null());
    shell.spawn().expect("sh starts")
}

/// The process group of all children. Its leader kills it.
fn group() -> i32 {
    static LEADER: LazyLock<Child> = LazyLock::new(|| at_exit("kill -KILL 0", Path::new("sh")));
    Pid::from_child(&LEADER).as_raw_nonzero().get()
}

/// A new folder, removed once this process has ended.
pub fn scratch() -> PathBuf {
    static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
        let root = tempfile::tempdir().expect("a temporary folder").keep();
        // The pause lets the children die first.
        let remover = at_exit(r#"sleep 1; rm -rf "$0""#, &root);
        (root, remover)
    });
    let folder = tempfile::tempdir_in(&ROOT.0);
    folder.expect("a temporary folder").keep()
}

/// A child that runs in the background. It is killed when dropped.
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, appending all that it prints to the file `log`.
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let open = || File::options().create(true).append(true).open(log);
        command.stdout(open().expect("a log file"));
        command.stderr(open().expect("a log file"));
        let child = command.stdin(Stdio::null()).process_group(group()).spawn();
        Self {
            child: Mutex::new(child.unwrap_or_else(|error| panic!("{command:?}: {error}"))),
            log: log.into(),
        }
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// Sends a signal, unless it has ended.
    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock();
        if let Ok(None) = child.try_wait() {
            kill_process(Pid::from_child(&child), signal).expect("a child takes signals");
        }
    }

    /// Kills it as `kill -9` does, and returns when it is gone.
    pub fn kill(&self) {
        self.signal(Signal::KILL);
        self.child.lock().wait().expect("a child can be awaited");
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        let status = self.child.lock().try_wait();
        status.expect("a child can be awaited")
    }

    /// Waits until it has ended.
    pub async fn until_exit(&self) -> ExitStatus {
        let ended = || async { self.exit_status().ok_or_else(|| self.logs()) };
        eventually("a process to end", ended).await
    }

    /// All that it has printed.
    pub fn logs(&self) -> String {
        read_log(&self.log)
    }

    /// Waits until it has printed `words`, and returns that line.
    pub async fn until_logged(&self, words: &str) -> String {
        eventually(&format!("the log line {words:?}"), || async {
            let logs = self.logs();
            let line = logs.lines().find(|line| line.contains(words));
            line.map(String::from).ok_or_else(|| tail(&logs))
        })
        .await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(super) fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into()
}

/// The end of a log.
pub(super) fn tail(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(60)..].join("\n")
}

/// What a finished command printed.
#[derive(Debug)]
pub struct Output {
    /// Whether it exited with 0.
    pub success: bool,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Runs `command` to its end.
    pub async fn of(mut command: Command) -> Self {
        command.stdin(Stdio::null()).process_group(group());
        let mut command = tokio::process::Command::from(command);
        let output = command.kill_on_drop(true).output().await;
        let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self {
            success: output.status.success(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// The standard output of a command that must have succeeded.
    #[track_caller]
    pub fn succeeded(self) -> String {
        assert!(self.success, "{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// The standard error of a command that must have failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert!(!self.success, "it succeeded: {}", self.stdout);
        self.stderr
    }
}
