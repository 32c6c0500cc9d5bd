//! Chooses the sidecar's image, address and user, or reads them from a sidecar that is there.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
};

use anyhow::Context;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use super::{
    addition::{Footprint, SAFE_TO_EVICT, TOKEN_DIR},
    store::user_of,
};
use crate::{
    api::{SIDECAR_PORT, Scheme},
    setup::{
        live::{Live, Route},
        owner,
        pod::{self, NO_ACCOUNT_VOLUME},
        wishes::Wishes,
        workload::Workload,
    },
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
        let token_file = pod::flag(sidecar, "--token-file").unwrap_or(TOKEN_DIR);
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
pub fn address(live: &Live, port: u16) -> SocketAddr {
    let earlier = live.own_sidecar().and_then(address_of);
    let mut addresses = (live.pods.iter()).filter_map(|pod| pod.status.as_ref()?.pod_ip.as_ref());
    let address = addresses.find_map(|address| address.parse().ok());
    match address.or(earlier.map(|address| address.ip())) {
        Some(IpAddr::V6(_)) => (Ipv6Addr::UNSPECIFIED, port).into(),
        _ => (Ipv4Addr::UNSPECIFIED, port).into(),
    }
}

/// The broker's user, who can read all that it writes, but never root. Where the pod names none,
/// neither does the sidecar, so that OpenShift can choose.
pub fn user(original: &PodSpec, broker: &Container) -> Option<i64> {
    user_of(original, broker).map(|user| if user == 0 { NOBODY } else { user })
}

/// The least that this pod allows.
pub fn footprint(live: &Live, original: &PodSpec, broker: &Container) -> Footprint {
    // A LimitRange can make a pod Guaranteed whose template is not.
    let mut classes = (live.pods.iter()).filter_map(|pod| pod.status.as_ref()?.qos_class.as_ref());
    Footprint {
        requests_its_limits: pod::is_guaranteed(original) || classes.any(|it| it == "Guaranteed"),
        has_seccomp_profile: has_seccomp_profile(broker),
        has_second_empty_dir: false,
        is_marked_safe_to_evict: can_mark_safe_to_evict(live),
    }
}

fn can_mark_safe_to_evict(live: &Live) -> bool {
    // Pinot's chart renders no annotations as null. Helm 3 would then remove the mark at the next
    // upgrade, and so restart every broker.
    let is_fleeting = live.route == Route::Apply
        && live.workload.pod_metadata.annotations.is_none()
        && owner::is_from_helm_3(&live.workload.metadata);
    // The annotation is one text, so `setup` cannot add to what the user has written there.
    !is_fleeting && safe_to_evict(live).into_iter().all(pod::is_addition_name)
}

/// That of the addition which the workload has.
pub fn present_footprint(live: &Live, sidecar: &Container) -> Footprint {
    let (marked, pod) = (safe_to_evict(live), &live.workload.pod);
    Footprint {
        requests_its_limits: pod::requests_its_limits(sidecar),
        has_seccomp_profile: has_seccomp_profile(sidecar),
        has_second_empty_dir: pod::volume(pod, NO_ACCOUNT_VOLUME)
            .is_some_and(|it| it.empty_dir.is_some()),
        is_marked_safe_to_evict: !marked.is_empty()
            && marked.iter().all(|it| pod::is_addition_name(it)),
    }
}

fn has_seccomp_profile(container: &Container) -> bool {
    (container.security_context.iter()).any(|it| it.seccomp_profile.is_some())
}

/// The volumes that the pods' annotation names.
pub fn safe_to_evict(live: &Live) -> Vec<&str> {
    let annotations = live.workload.pod_metadata.annotations.as_ref();
    let list = annotations.and_then(|it| it.get(SAFE_TO_EVICT));
    list.iter().flat_map(|list| list.split(',')).collect()
}

/// An earlier `setup`'s image stays after an upgrade of the operator, since a new one restarts every broker.
pub fn image(live: &Live, wishes: &Wishes) -> anyhow::Result<String> {
    let earlier = live.own_sidecar();
    let running = earlier.or_else(|| operator(live));
    let image = wishes.image.clone().or_else(|| running?.image.clone());
    image.with_context(|| match live.route {
        Route::Manifests => "pass --image with the operator's image, which the sidecar runs too".into(),
        _ => format!(
            "found no running operator that watches namespace {}: install or start one, or pass --image if it runs where you may not look",
            live.namespace().unwrap_or_default()
        ),
    })
}

/// The container of a running operator that watches the brokers' namespace.
pub fn operator(live: &Live) -> Option<&Container> {
    let is_running = |workload: &&Workload| workload.rollout.ready > 0;
    let watches = |container: &&Container| {
        let watched = pod::flag(container, "--watch-namespaces");
        pod::words(container).next() == Some("run")
            && pod::flag(container, "--lease-name").is_some()
            && watched.is_none_or(|list| list.split(',').any(|name| Some(name) == live.namespace()))
    };
    let workloads = live.operators.iter().chain(&live.neighbours);
    let mut containers = (workloads.filter(is_running)).flat_map(|it| &it.pod.containers);
    containers.find(watches)
}
