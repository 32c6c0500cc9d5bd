//! The node's network: a bridge for the pods, and a laptop that has no route to them.

use std::fs;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::json;

use super::programs::{packaged, packages, run};
use crate::cluster::{Namespace, Output, operator_binary};

/// The node's address, and the pods' gateway.
pub(super) const NODE: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 1);
/// What pods are told is the Service `kubernetes`.
pub(super) const API_SERVER: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(10, 96, 0, 1), 443);

pub(super) async fn create() {
    let api_server = API_SERVER.ip();
    // Without an address of its own a bridge takes a pod's, and loses it with that pod.
    let steps = format!(
        "link set lo up
         address add {api_server}/32 dev lo
         link add pods address 02:00:00:00:00:01 up type bridge
         address add {NODE}/16 dev pods
         netns add laptop
         link add laptop up type veth peer name cluster netns laptop
         address add 192.168.0.1/30 dev laptop
         -netns laptop link set lo up
         -netns laptop link set cluster up
         -netns laptop address add 192.168.0.2/30 dev cluster
         -netns laptop route add {api_server}/32 via 192.168.0.1"
    );
    for step in steps.lines() {
        run(&format!("ip {step}"), Path::new("/")).await;
    }

    let addresses = json!({
        "type": "host-local",
        "subnet": "10.244.0.0/16",
        "routes": [{"dst": "0.0.0.0/0", "gw": NODE}],
    });
    let bridge = json!({"type": "bridge", "bridge": "pods", "ipam": addresses});
    let config = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]});
    fs::create_dir("/run/cni").expect("a new /run");
    fs::write("/run/cni/pods.conflist", config.to_string()).expect("a writable folder");
    symlink(packages().join("usr/lib/cni"), "/run/cni/bin").expect("a writable folder");
}

/// A machine that reaches the API server and nothing else of the cluster.
pub struct Laptop<'a>(pub &'a Namespace);

impl Laptop<'_> {
    /// Runs the operator's binary there, with an administrator's kubeconfig.
    pub async fn run(&self, args: &[&str]) -> Output {
        let mut command = packaged("nsenter");
        command.arg("--net=/run/netns/laptop");
        command.arg(operator_binary()).args(args);
        command.env("KUBECONFIG", self.0.kubeconfig());
        Output::of(command).await
    }
}
