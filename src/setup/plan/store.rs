//! Chooses the volume under a broker's data directory.

use std::path::Path;

use anyhow::{bail, ensure};
use k8s_openapi::api::core::v1::{Container, PodSpec, Volume, VolumeMount};

use super::addition::{Store, quantity};
use crate::{
    api::{Name, quantity_bytes},
    setup::{
        live::{Live, Route},
        pod::{self, DATA_VOLUME},
        wishes::Wishes,
        workload::Workload,
    },
};

const DEFAULT_SIZE: u64 = 10 << 30;
/// The guard does not believe the size of a smaller claim.
const LEAST_CLAIM: u64 = 100 << 20;

pub const CANNOT_WRITE: &str = "does not run as root and its pod has no fsGroup, so it could not write to a new volume: set securityContext.fsGroup (broker.podSecurityContext.fsGroup in Pinot's chart), or pass --empty-dir";

/// `broker` is without what an earlier `setup` added.
pub fn choose(
    live: &Live,
    broker: &Container,
    data_dir: &Path,
    wishes: &Wishes,
) -> anyhow::Result<Store> {
    if let Some(mount) = pod::mount_over(broker, data_dir) {
        let has_size = is_claim(&live.workload, mount)
            || pod::volume(&live.workload.pod, &mount.name)
                .and_then(Store::of)
                .is_some();
        if has_size && mount.read_only != Some(true) {
            return Ok(Store::Kept(mount.clone()));
        }
    }
    let is_in_the_way = |mount: &&VolumeMount| Path::new(&mount.mount_path).starts_with(data_dir);
    if let Some(mount) = pod::mounts(broker).find(is_in_the_way) {
        bail!(
            "the broker mounts the volume {} at {}, where the store's volume must go: give it a size and mount it at {}, or remove it",
            mount.name,
            mount.mount_path,
            data_dir.display()
        );
    }

    let store = wished(wishes, pod::volume(&live.workload.pod, DATA_VOLUME));
    match store {
        Store::Claim { size, .. } => {
            ensure!(
                size >= LEAST_CLAIM,
                "the guard does not believe the size of so small a volume: pass a --size of at least {}",
                quantity(LEAST_CLAIM)
            );
            // Manifests do not show an fsGroup that admission adds, so with those it is only a note.
            ensure!(
                live.route == Route::Manifests || can_write(live, broker),
                "the broker {CANNOT_WRITE}"
            );
        }
        Store::EmptyDir { size } => ensure_within_limit(broker, size)?,
        Store::Kept(_) => {}
    }
    Ok(store)
}

fn is_claim(workload: &Workload, mount: &VolumeMount) -> bool {
    let is_claim = |it: &Volume| it.persistent_volume_claim.is_some() || it.ephemeral.is_some();
    workload.claim_templates.contains(&mount.name)
        || pod::volume(&workload.pod, &mount.name).is_some_and(is_claim)
}

/// Whether several brokers keep their store in one directory of one PVC.
pub fn is_shared(live: &Live, broker: &Container, data_dir: &Path) -> bool {
    let mount = pod::mount_over(broker, data_dir).filter(|it| it.sub_path_expr.is_none());
    let mount = mount.filter(|it| !live.workload.claim_templates.contains(&it.name));
    let volume = mount.and_then(|it| pod::volume(&live.workload.pod, &it.name));
    volume.is_some_and(|it| it.persistent_volume_claim.is_some())
        && (live.workload.replicas > 1 || live.own_autoscalers().next().is_some())
}

/// Whether the broker mounts a claim that does not hold the store.
pub fn has_other_claim(workload: &Workload, broker: &Container, data_dir: &Path) -> bool {
    let mut elsewhere = pod::mounts(broker).filter(|it| !data_dir.starts_with(&it.mount_path));
    elsewhere.any(|mount| is_claim(workload, mount))
}

/// What the flags say, and otherwise what the volume of an earlier `setup` has.
fn wished(wishes: &Wishes, earlier: Option<&Volume>) -> Store {
    let earlier = earlier.and_then(Store::of);
    let size = wishes.size.map(|size| size.0);
    let size = (size.or(earlier.as_ref().and_then(Store::size))).unwrap_or(DEFAULT_SIZE);
    match (wishes.storage_class.as_ref().map(Name::to_string), earlier) {
        _ if wishes.empty_dir => Store::EmptyDir { size },
        (None, Some(Store::EmptyDir { .. })) => Store::EmptyDir { size },
        (None, Some(Store::Claim { class, .. })) | (class, _) => Store::Claim { size, class },
    }
}

/// The user that a container runs as, if its pod's spec says.
pub fn user_of(pod: &PodSpec, container: &Container) -> Option<i64> {
    let own = container.security_context.as_ref();
    let own = own.and_then(|context| context.run_as_user);
    own.or_else(|| pod.security_context.as_ref()?.run_as_user)
}

/// Only root can write to a new claim, unless the pod has an `fsGroup`. Admission may set either, as
/// OpenShift's does, so the running pods count too.
pub fn can_write(live: &Live, broker: &Container) -> bool {
    let running = live.pods.iter().filter_map(|pod| pod.spec.as_ref());
    let specs: Vec<_> = running.chain([&live.workload.pod]).collect();
    let has_group = |pod: &&PodSpec| pod.security_context.iter().any(|it| it.fs_group.is_some());
    let is_not_root = |pod: &&PodSpec| {
        let own = broker.security_context.as_ref();
        let own = own.and_then(|context| context.run_as_non_root);
        let is_required = own.or_else(|| pod.security_context.as_ref()?.run_as_non_root);
        is_required == Some(true) || user_of(pod, broker).is_some_and(|user| user != 0)
    };
    specs.iter().any(has_group) || !specs.iter().any(is_not_root)
}

/// An `emptyDir` counts against the pod's limit, beside the broker's logs.
fn ensure_within_limit(broker: &Container, size: u64) -> anyhow::Result<()> {
    let limits = broker.resources.as_ref().and_then(|it| it.limits.as_ref());
    let limit = limits.and_then(|limits| limits.get("ephemeral-storage"));
    match limit.and_then(|limit| quantity_bytes(&limit.0)) {
        Some(limit) if limit <= size => bail!(
            "the broker has an ephemeral-storage limit of {}, so the kubelet would evict it before an emptyDir of {} is full: pass a smaller --size, or raise that limit",
            quantity(limit),
            quantity(size)
        ),
        _ => Ok(()),
    }
}
