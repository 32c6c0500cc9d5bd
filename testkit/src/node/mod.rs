//! A real one-node Kubernetes, with a kubelet and containerd, and real Pinot brokers as its pods.
//!
//! It starts only inside `scripts/contain`, which also ends it. It has no DNS and no kube-proxy:
//! the API server listens at its Service's address, and no other Service has a route.

mod broker;
mod disks;
mod guard;
mod images;
mod load;
mod network;
mod sidecar;
mod site;
mod workload;

pub use broker::{BrokerPod, LIMIT, STORE};
pub use load::{Burst, KIB, MIB, Written};
pub use network::Laptop;
pub use sidecar::sidecar_by_hand;
pub use site::Site;
pub use workload::{CLAIM, STATEFUL_SET};

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tokio::sync::OnceCell;

use crate::cluster::{ControlPlane, Output, Process, eventually, repository, scratch, tool};

struct Node {
    plane: Arc<ControlPlane>,
    _daemons: [Process; 3],
}

impl Node {
    /// One that has the operator's image and CRDs.
    async fn shared() -> &'static Self {
        static SHARED: OnceCell<Node> = OnceCell::const_new();
        let start = async || {
            let node = Self::start().await;
            tokio::join!(images::import_operator(), node.plane.install_crds());
            node
        };
        SHARED.get_or_init(start).await
    }

    /// One that has nothing of the operator. A program can start only one of the two.
    async fn bare() -> &'static Self {
        static BARE: OnceCell<Node> = OnceCell::const_new();
        BARE.get_or_init(Self::start).await
    }

    async fn start() -> Self {
        let contained = std::env::var_os("CONTAINED").is_some();
        assert!(
            contained,
            "a kubelet would change this machine: use scripts/test-node"
        );
        network::create().await;
        let config = format!("--config={}", settings("containerd.toml").display());
        let containerd = daemon(packaged("containerd"), &[&config]);
        let (plane, ()) = tokio::join!(ControlPlane::start_for_node(network::API_SERVER), async {
            containerd.until_logged("successfully booted").await;
            images::import_busybox().await;
        });

        let kubeconfig = format!("--kubeconfig={}", plane.kubeconfig("default").display());
        let flags = [&kubeconfig, "--secure-port=0", "--leader-elect=false"];
        let scheduler = daemon(kubernetes("kube-scheduler"), &flags);
        let config = format!("--config={}", settings("kubelet.yaml").display());
        let address = format!("--node-ip={}", network::NODE);
        let kubelet = daemon(kubernetes("kubelet"), &[&kubeconfig, &config, &address]);
        eventually("the kubelet", || async {
            let logs = || kubelet.logs();
            assert!(kubelet.exit_status().is_none(), "it ended:\n{}", logs());
            let ready = ["wait", "node/node", "--for=condition=Ready"];
            plane
                .kubectl(&ready)
                .await
                .success
                .then_some(())
                .ok_or_else(logs)
        })
        .await;
        Self {
            plane,
            _daemons: [containerd, scheduler, kubelet],
        }
    }
}

fn settings(name: &str) -> PathBuf {
    repository().join("testkit/node").join(name)
}

/// Where `scripts/on-node` unpacked the distribution's packages.
fn packages() -> PathBuf {
    repository().join(".tools/node")
}

/// A command for one of their programs.
fn packaged(program: &str) -> Command {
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
async fn run(line: &str, folder: &Path) {
    let mut words = line.split_whitespace();
    let mut command = packaged(words.next().expect("a program"));
    command.args(words).current_dir(folder);
    Output::of(command).await.succeeded();
}

/// A command for a program that comes with the API server.
fn kubernetes(program: &str) -> Command {
    let api_server = fs::canonicalize(tool("kube-apiserver")).expect("an API server");
    Command::new(api_server.with_file_name(program))
}

fn daemon(mut command: Command, flags: &[&str]) -> Process {
    Process::start(command.args(flags), &scratch().join("log"))
}
