//! Chooses the sidecar's image, address and user, or reads them from a sidecar that is there.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
};

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use super::{addition::TOKEN_FILE, store::user_of};
use crate::{
    api::{SIDECAR_PORT, Scheme},
    setup::{live::Live, pod, wishes::Wishes, workload::Workload},
};

/// The one that the operator's chart may read by default.
pub const TOKEN_SECRET: &str = "response-store-sidecar";
/// The image's own user.
const NOBODY: i64 = 65532;

/// How the operator reaches a sidecar.
pub struct Access {
    pub port: u16,
    pub scheme: Scheme,
    pub token_secret: Option<String>,
}

impl Access {
    /// That of a sidecar which is in `spec` already.
    pub fn of(spec: &PodSpec, sidecar: &Container) -> Self {
        let token_file = pod::flag(sidecar, "--token-file").unwrap_or(TOKEN_FILE);
        let mount = pod::mount_over(sidecar, Path::new(token_file));
        let volume = mount.and_then(|mount| pod::volume(spec, &mount.name));
        Self {
            port: address_of(sidecar).map_or(SIDECAR_PORT, |address| address.port()),
            scheme: pod::flag(sidecar, "--tls-cert-file").map_or(Scheme::Http, |_| Scheme::Https),
            token_secret: volume.and_then(pod::secret_name).map(Into::into),
        }
    }

    /// A policy's `sidecar`. The scheme is written out, because its default is that of the brokers.
    pub fn fields(&self) -> Value {
        let mut fields = json!({"scheme": self.scheme});
        if let Some(secret) = &self.token_secret {
            fields["tokenSecret"] = secret.as_str().into();
        }
        if self.port != SIDECAR_PORT {
            fields["port"] = self.port.into();
        }
        fields
    }
}

fn address_of(sidecar: &Container) -> Option<SocketAddr> {
    pod::flag(sidecar, "--listen")?.parse().ok()
}

/// Every address of the family that the operator will dial.
pub fn address(live: &Live, original: &PodSpec, port: u16) -> anyhow::Result<SocketAddr> {
    let declares = |container: &&Container| {
        let mut ports = container.ports.iter().flatten();
        ports.any(|declared| declared.container_port == i32::from(port))
    };
    if let Some(container) = pod::containers(original).find(declares) {
        bail!(
            "container {} has port {port}, which the sidecar needs: apply a policy with another sidecar.port, and setup will use that",
            container.name
        );
    }
    let earlier = pod::own_sidecar(&live.workload).and_then(address_of);
    let mut addresses = (live.pods.iter()).filter_map(|pod| pod.status.as_ref()?.pod_ip.as_ref());
    let address = addresses.find_map(|address| address.parse().ok());
    Ok(match address.or(earlier.map(|address| address.ip())) {
        Some(IpAddr::V6(_)) => (Ipv6Addr::UNSPECIFIED, port).into(),
        _ => (Ipv4Addr::UNSPECIFIED, port).into(),
    })
}

/// The broker's user, who can read all that it writes, but never root. Where the pod names none,
/// neither does the sidecar, so that OpenShift can choose.
pub fn user(original: &PodSpec, broker: &Container) -> Option<i64> {
    user_of(original, broker).map(|user| if user == 0 { NOBODY } else { user })
}

/// An earlier `setup`'s image stays after an upgrade of the operator, since a new one restarts every broker.
pub fn image(live: &Live, wishes: &Wishes) -> anyhow::Result<String> {
    let earlier = pod::own_sidecar(&live.workload);
    let running = earlier.or_else(|| operator(live));
    let image = wishes.image.clone().or_else(|| running?.image.clone());
    image.with_context(|| {
        format!(
            "found no running operator that watches namespace {}: install or start one, or pass --image if it runs where you may not look",
            live.namespace
        )
    })
}

/// The container of a running operator that watches the brokers' namespace.
pub fn operator(live: &Live) -> Option<&Container> {
    let is_running = |workload: &&Workload| workload.rollout.ready > 0;
    let watches = |container: &&Container| {
        let watched = pod::flag(container, "--watch-namespaces");
        pod::words(container).next() == Some("run")
            && pod::flag(container, "--lease-name").is_some()
            && watched.is_none_or(|list| list.split(',').any(|name| name == live.namespace))
    };
    let workloads = live.operators.iter().chain(&live.neighbours);
    let mut containers = (workloads.filter(is_running)).flat_map(|it| &it.pod.containers);
    containers.find(watches)
}
