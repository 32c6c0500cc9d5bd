//! Starts the node: containerd, a control plane, the scheduler and the kubelet.

use std::sync::Arc;

use tokio::sync::OnceCell;

use super::programs::{daemon, kubernetes, packaged, settings};
use super::{images, network};
use crate::cluster::{ControlPlane, Process, eventually};

pub(super) struct Node {
    pub(super) plane: Arc<ControlPlane>,
    _daemons: [Process; 3],
}

impl Node {
    /// One that has the operator's image and CRDs.
    pub(super) async fn shared() -> &'static Self {
        static SHARED: OnceCell<Node> = OnceCell::const_new();
        let start = async || {
            let node = Self::start().await;
            tokio::join!(images::import_operator(), node.plane.install_crds());
            node
        };
        SHARED.get_or_init(start).await
    }

    /// One that has nothing of the operator. A program can start only one of the two.
    pub(super) async fn bare() -> &'static Self {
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
