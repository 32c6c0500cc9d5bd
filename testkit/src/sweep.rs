//! Running the real binary's `sweep` command, which needs no cluster.

use std::fmt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

/// How long a sweep may take before its test fails.
const PATIENCE: Duration = Duration::from_secs(150);

/// A `sweep` command that has not started yet. It inherits no environment.
pub struct Sweep {
    command: Command,
    folder: TempDir,
    input: Vec<u8>,
}

/// A `sweep` command under way. Dropping it kills the process.
pub struct Sweeping {
    child: Child,
    _folder: TempDir,
}

/// What a `sweep` command printed, and how it ended.
pub struct Swept {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
    /// Its standard output as JSON, or null.
    pub status: Value,
}

/// A policy named `pinot` with this spec, as `kubectl apply` takes it.
pub fn policy(spec: Value) -> Value {
    json!({
        "apiVersion": "responsestore.dev/v1alpha1",
        "kind": "ResponseStorePolicy",
        "metadata": {"name": "pinot"},
        "spec": spec,
    })
}

/// The first line of `text` that starts with `start`, with one space between its cells.
#[track_caller]
pub fn row(text: &str, start: &str) -> String {
    let line = text.lines().find(|line| line.starts_with(start));
    let line = line.unwrap_or_else(|| panic!("no row {start} in\n{text}"));
    Vec::from_iter(line.split_whitespace()).join(" ")
}

impl Sweep {
    /// `binary sweep`, in an empty folder.
    pub fn new(binary: impl AsRef<Path>) -> Self {
        Self::command(binary, "sweep")
    }

    /// Another of the binary's commands, such as `inspect`.
    pub fn command(binary: impl AsRef<Path>, name: &str) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let mut command = Command::new(binary.as_ref());
        command.arg(name).env_clear().current_dir(&folder);
        command.env("KUBECONFIG", folder.path().join("no-cluster"));
        Self {
            command,
            folder,
            input: Vec::new(),
        }
    }

    /// Adds arguments.
    pub fn args<const N: usize>(mut self, args: [&str; N]) -> Self {
        self.command.args(args);
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Writes a file, and passes it as the value of `flag`.
    pub fn file(self, flag: &str, content: impl AsRef<[u8]>) -> Self {
        let name = flag.trim_start_matches('-');
        std::fs::write(self.folder.path().join(name), content).expect("a writable folder");
        self.args([flag, name])
    }

    /// Gives it this on standard input.
    pub fn input(mut self, content: impl Into<Vec<u8>>) -> Self {
        self.input = content.into();
        self
    }

    /// Starts it.
    pub fn start(mut self) -> Sweeping {
        let command = self.command.kill_on_drop(true).stdin(Stdio::piped());
        let command = command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("the operator's binary");
        let mut stdin = child.stdin.take().expect("a pipe");
        tokio::spawn(async move { stdin.write_all(&self.input).await });
        Sweeping {
            child,
            _folder: self.folder,
        }
    }

    /// Runs it to its end.
    pub async fn run(self) -> Swept {
        self.start().finish().await
    }
}

impl Sweeping {
    /// Presses Ctrl-C.
    pub fn interrupt(&self) {
        self.signal(Signal::INT);
    }

    /// Makes it stand still until [`resume`](Self::resume).
    pub fn pause(&self) {
        self.signal(Signal::STOP);
    }

    /// Lets it go on.
    pub fn resume(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        let pid = self.child.id().and_then(|id| Pid::from_raw(id as i32));
        kill_process(pid.expect("a running sweep"), signal).expect("our own child");
    }

    /// Waits for its end. Panics if that never comes.
    pub async fn finish(self) -> Swept {
        let output = tokio::time::timeout(PATIENCE, self.child.wait_with_output()).await;
        let output = output.expect("the sweep never ended").expect("its output");
        Swept {
            code: output.status.code(),
            status: serde_json::from_slice(&output.stdout).unwrap_or_default(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Swept {
    /// Asserts that it exited with `code`.
    #[track_caller]
    pub fn exited(&self, code: i32) -> &Self {
        assert_eq!(self.code, Some(code), "{self}");
        self
    }

    /// Asserts that the run succeeded, and that the exit code says so.
    #[track_caller]
    pub fn succeeded(&self) -> &Self {
        self.has("/phase", "Succeeded").exited(0)
    }

    /// Asserts that the run ended in this phase for this reason, and that the exit code says so.
    #[track_caller]
    pub fn ended(&self, phase: &str, reason: &str) -> &Self {
        self.has("/phase", phase).has("/reason", reason).exited(1)
    }

    /// Asserts the value at a JSON pointer into the run's status.
    #[track_caller]
    pub fn has(&self, pointer: &str, value: impl Into<Value>) -> &Self {
        let found = self.status.pointer(pointer);
        assert_eq!(found, Some(&value.into()), "at {pointer} of {self}");
        self
    }

    /// Asserts that the run's message has these words, in any case. Without `-o json`, that
    /// anything it printed has them.
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        let message = self.status["message"].as_str();
        let text = message.map_or_else(|| self.to_string(), str::to_owned);
        let found = text.to_lowercase().contains(&words.to_lowercase());
        assert!(found, "no {words:?} in {self}");
        self
    }

    /// The counter of this name.
    #[track_caller]
    pub fn count(&self, name: &str) -> u64 {
        let count = self.status[name].as_u64();
        count.unwrap_or_else(|| panic!("no {name} in {self}"))
    }
}

impl fmt::Display for Swept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{}\n{}", self.stdout, self.stderr)
    }
}
