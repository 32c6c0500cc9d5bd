//! A control plane's address, credentials and folder.

use std::fs;
use std::net::{SocketAddr, SocketAddrV4};
use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::process::{Process, scratch};
use super::programs::tool;

/// How to reach a control plane.
#[derive(Clone)]
pub(super) struct Access {
    pub(super) folder: PathBuf,
    pub(super) address: SocketAddrV4,
    pub(super) has_node: bool,
    pub(super) admin_token: String,
}

impl Access {
    pub(super) fn address(&self) -> SocketAddr {
        self.address.into()
    }

    pub(super) fn kubeconfig(&self, server: SocketAddr, token: &str, namespace: &str) -> PathBuf {
        let authority = self.folder.join("apiserver.crt");
        let cluster =
            json!({"server": format!("https://{server}"), "certificate-authority": authority});
        let context = json!({"cluster": "local", "user": "local", "namespace": namespace});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": context}],
        });
        let path = scratch().join("kubeconfig");
        fs::write(&path, config.to_string()).expect("a writable folder");
        path
    }

    pub(super) fn admin_kubeconfig(&self, namespace: &str) -> PathBuf {
        self.kubeconfig(self.address(), &self.admin_token, namespace)
    }

    /// Starts a server in the control plane's folder. No flag has a space in it.
    pub(super) fn serve(&self, program: &str, flags: &str) -> Process {
        let mut command = Command::new(tool(program));
        command.env_clear().current_dir(&self.folder);
        // etcd 3.4 wants to be told that it may run on Arm.
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        Process::start(command.args(flags.split_whitespace()), &self.log(program))
    }

    pub(super) fn log(&self, program: &str) -> PathBuf {
        self.folder.join(format!("{program}.log"))
    }
}
