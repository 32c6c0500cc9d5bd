//! etcd, kube-apiserver and kube-controller-manager, as local processes.

use std::fs;
use std::net::{SocketAddr, SocketAddrV4};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::access::Access;
use super::loopback::unused_ip;
use super::pod_runner::PodRunner;
use super::process::{Output, Process, read_log, scratch, tail};
use super::programs::{repository, tool};
use super::runtime::RUNTIME;
use super::wait::eventually;

const CONTROLLERS: &str = "garbagecollector,namespace,serviceaccount,deployment,replicaset,clusterrole-aggregation,resourcequota";
/// What a real kubelet's pods need besides. A later flag overrides an earlier one, or adds to a list.
const NODE_API_SERVER: &str = "--service-cluster-ip-range=10.96.0.0/16
    --kubelet-preferred-address-types=InternalIP --disable-admission-plugins=TaintNodesByCondition";
const NODE_CONTROLLERS: &str = "--controllers=root-ca-cert-publisher --root-ca-file=apiserver.crt
    --controllers=statefulset,ephemeral-volume,persistentvolume-binder,pvc-protection";

/// A cluster without nodes, whose operator pods run as local processes. It stops when dropped.
pub struct ControlPlane {
    pub(super) pods: PodRunner,
    access: Access,
    controllers: Mutex<Option<Process>>,
    api_server: Mutex<Option<Process>>,
    _etcd: Process,
}

impl ControlPlane {
    /// The one that this process's tests share, with the CRDs installed.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Arc<ControlPlane>> = OnceCell::const_new();
        SHARED.get_or_init(Self::start_with_crds).await.clone()
    }

    /// A private one with the CRDs installed.
    pub async fn start_with_crds() -> Arc<Self> {
        let plane = Self::start().await;
        plane.install_crds().await;
        plane
    }

    /// A private, empty one, for a test that needs the cluster to itself.
    pub async fn start() -> Arc<Self> {
        let plane = Self::start_at(SocketAddrV4::new(unused_ip(), 6443), false).await;
        plane.pods.start(&RUNTIME, plane.access.clone());
        plane
    }

    /// One that leaves its pods to a real kubelet.
    pub(crate) async fn start_for_node(address: SocketAddrV4) -> Arc<Self> {
        Self::start_at(address, true).await
    }

    async fn start_at(address: SocketAddrV4, has_node: bool) -> Arc<Self> {
        let access = Access {
            folder: scratch(),
            address,
            has_node,
            admin_token: format!("{:032x}", fastrand::u128(..)),
        };
        let key = rcgen::KeyPair::generate().expect("a key");
        let admin = format!("{},admin,admin,system:masters", access.admin_token);
        for (name, content) in [
            ("accounts.key", key.serialize_pem()),
            ("accounts.pub", key.public_key_pem()),
            ("tokens.csv", admin),
            ("audit.json", audit_policy().to_string()),
        ] {
            fs::write(access.folder.join(name), content).expect("a writable folder");
        }
        let ip = address.ip();
        let etcd = format!(
            "--data-dir=etcd --unsafe-no-fsync --listen-peer-urls=http://{ip}:2380
             --listen-client-urls=http://{ip}:2379 --advertise-client-urls=http://{ip}:2379"
        );
        let plane = Self {
            _etcd: access.serve("etcd", &etcd),
            api_server: Mutex::default(),
            controllers: Mutex::default(),
            pods: PodRunner::default(),
            access,
        };
        plane.start_api_server().await;
        plane.start_controllers();
        Arc::new(plane)
    }

    fn start_controllers(&self) {
        let node = if self.access.has_node {
            NODE_CONTROLLERS
        } else {
            ""
        };
        let flags = format!(
            "--kubeconfig={} --secure-port=0 --leader-elect=false --controllers={CONTROLLERS}
             --kube-api-qps=500 --kube-api-burst=500 {node}",
            self.kubeconfig("default").display()
        );
        let controllers = self.access.serve("kube-controller-manager", &flags);
        *self.controllers.lock() = Some(controllers);
    }

    /// Applies `crds/`, and waits until both kinds are served.
    pub async fn install_crds(&self) {
        let crds = format!("--filename={}/crds", repository().display());
        let apply = ["apply", "--server-side", &crds];
        self.kubectl(&apply).await.succeeded();
        eventually("the CRDs to be served", || async {
            let output = self.kubectl(&["get", "rsp,rsrun"]).await;
            output.success.then_some(()).ok_or(output.stderr)
        })
        .await;
        // A running garbage collector would take up to 40 s to notice the new kinds.
        self.start_controllers();
    }

    /// Kills the API server. Its data stays in etcd.
    pub fn stop_api_server(&self) {
        self.api_server.lock().take();
    }

    /// Starts the API server, in place of any that runs, and waits until it is ready.
    pub async fn start_api_server(&self) {
        self.stop_api_server();
        let (ip, port) = (self.access.address.ip(), self.access.address.port());
        let node = if self.access.has_node {
            NODE_API_SERVER
        } else {
            ""
        };
        let flags = format!(
            "--etcd-servers=http://{ip}:2379 --bind-address={ip} --advertise-address=127.0.0.1
             --cert-dir=. --endpoint-reconciler-type=none --service-cluster-ip-range=127.96.0.0/16
             --authorization-mode=RBAC --token-auth-file=tokens.csv
             --enable-admission-plugins=OwnerReferencesPermissionEnforcement
             --service-account-issuer=https://local --service-account-key-file=accounts.pub
             --service-account-signing-key-file=accounts.key
             --audit-policy-file=audit.json --audit-log-path=audit.log --audit-log-maxsize=4096
             --secure-port={port} {node}"
        );
        *self.api_server.lock() = Some(self.access.serve("kube-apiserver", &flags));
        let kubeconfig = self.kubeconfig("default");
        let log = || tail(&read_log(&self.access.log("kube-apiserver")));
        eventually("the API server", || async {
            let ended = self
                .api_server
                .lock()
                .as_ref()
                .and_then(Process::exit_status);
            assert!(ended.is_none(), "the API server ended:\n{}", log());
            let listening = tokio::net::TcpStream::connect(self.address()).await;
            listening.map_err(|_| log())?;
            let ready = self.command("kubectl", &kubeconfig, &["get", "--raw=/readyz"]);
            Output::of(ready)
                .await
                .success
                .then_some(())
                .ok_or_else(log)
        })
        .await;
    }

    /// Where the API server listens.
    pub fn address(&self) -> SocketAddr {
        self.access.address()
    }

    /// An administrator's kubeconfig, with this default namespace.
    pub fn kubeconfig(&self, namespace: &str) -> PathBuf {
        self.access.admin_kubeconfig(namespace)
    }

    /// A kubeconfig for the holder of `token`, who reaches the API server at `server`.
    pub fn kubeconfig_for(&self, server: SocketAddr, token: &str, namespace: &str) -> PathBuf {
        self.access.kubeconfig(server, token, namespace)
    }

    /// Runs kubectl as an administrator.
    pub async fn kubectl(&self, args: &[&str]) -> Output {
        Output::of(self.command("kubectl", &self.kubeconfig("default"), args)).await
    }

    /// A command for a tool that sees neither the user's home folder nor their clusters.
    pub(super) fn command(&self, program: &str, kubeconfig: &Path, args: &[&str]) -> Command {
        let mut command = Command::new(tool(program));
        command.args(args).env_clear().current_dir(repository());
        command.env("HOME", &self.access.folder);
        command.env("KUBECONFIG", kubeconfig);
        command
    }

    pub(super) fn audit_log(&self) -> PathBuf {
        self.access.folder.join("audit.log")
    }
}

/// Records the writes of service accounts, which only operators use here.
fn audit_policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "resources": [{"group": "authorization.k8s.io"}]},
            {
                "level": "Metadata",
                "userGroups": ["system:serviceaccounts"],
                "verbs": ["create", "update", "patch", "delete", "deletecollection"],
            },
        ],
    })
}
