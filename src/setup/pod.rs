//! Reads a pod's spec: its broker, its sidecar, and the volumes under a directory.

use std::path::Path;

use anyhow::{Context, bail};
use k8s_openapi::api::core::v1::{Container, PodSpec, Volume, VolumeMount};

use super::{owner::Owned, workload::Workload};
use crate::discovery::containers::is_sidecar;
pub use crate::discovery::containers::{SIDECAR, words};

/// The container that runs Pinot. A proxy may declare the broker's port, so ports say nothing.
pub fn broker(pod: &PodSpec) -> anyhow::Result<&Container> {
    let signs: [fn(&Container) -> bool; 4] = [
        |it| words(it).any(|word| word.contains("StartBroker")),
        |it| ["broker", "pinot-broker"].contains(&it.name.as_str()),
        |it| it.image.iter().any(|image| image.contains("pinot")),
        |it| !is_sidecar(it),
    ];
    let only = |sign: fn(&Container) -> bool| {
        let mut matching = pod.containers.iter().filter(|it| sign(it));
        matching.next().filter(|_| matching.next().is_none())
    };
    (signs.into_iter().find_map(only))
        .context("cannot tell which of the pod's containers runs Pinot: name that one `broker`")
}

/// The sidecar, whoever added it.
pub fn sidecar(pod: &PodSpec) -> Option<&Container> {
    containers(pod).find(|container| is_sidecar(container))
}

pub fn containers(pod: &PodSpec) -> impl Iterator<Item = &Container> {
    pod.init_containers.iter().flatten().chain(&pod.containers)
}

/// The value of `--flag=value` or `--flag value`.
pub fn flag<'a>(container: &'a Container, name: &str) -> Option<&'a str> {
    let mut words = words(container);
    let rest = words.find_map(|word| word.strip_prefix(name))?;
    match rest {
        "" => words.next(),
        _ => rest.strip_prefix('='),
    }
}

pub fn mounts(container: &Container) -> impl Iterator<Item = &VolumeMount> {
    container.volume_mounts.iter().flatten()
}

/// The mount that holds `path`, unless the container's own layer does.
pub fn mount_over<'a>(container: &'a Container, path: &Path) -> Option<&'a VolumeMount> {
    let over = mounts(container).filter(|mount| path.starts_with(&mount.mount_path));
    over.max_by_key(|mount| Path::new(&mount.mount_path).components().count())
}

pub fn volume<'a>(pod: &'a PodSpec, name: &str) -> Option<&'a Volume> {
    let mut volumes = pod.volumes.iter().flatten();
    volumes.find(|volume| volume.name == name)
}

pub fn config_map_names(volume: &Volume) -> Vec<&str> {
    let projected = volume.projected.iter().flat_map(|it| &it.sources).flatten();
    let projected = projected.filter_map(|source| Some(source.config_map.as_ref()?.name.as_str()));
    let plain = volume.config_map.iter().map(|it| it.name.as_str());
    plain.chain(projected).collect()
}

pub fn secret_name(volume: &Volume) -> Option<&str> {
    volume.secret.as_ref()?.secret_name.as_deref()
}

/// The sidecar that an earlier `setup` added.
pub fn own_sidecar(workload: &Workload) -> Option<&Container> {
    let owned = Owned::of(&workload.metadata);
    sidecar(&workload.pod).filter(|it| owned.has_in_pod("initContainers", &it.name))
}

/// The workload's pod without what `setup` has added to it.
pub fn original(workload: &Workload) -> PodSpec {
    let owned = Owned::of(&workload.metadata);
    let mut pod = workload.pod.clone();
    if let Some(containers) = &mut pod.init_containers {
        containers.retain(|it| !owned.has_in_pod("initContainers", &it.name));
    }
    if let Some(volumes) = &mut pod.volumes {
        volumes.retain(|it| !owned.has_in_pod("volumes", &it.name));
    }
    let containers = pod.containers.iter_mut();
    for mounts in containers.filter_map(|it| it.volume_mounts.as_mut()) {
        mounts.retain(|it| !owned.has_in_pod("volumes", &it.name));
    }
    pod
}

/// A mount is known by its path. So one that Helm 3 has written over `setup`'s would go with that.
pub fn ensure_others_mounts_stay(present: &Workload, future: &Workload) -> anyhow::Result<()> {
    let all = |pod: &PodSpec| Vec::from_iter(containers(pod).flat_map(mounts).cloned());
    let kept = all(&future.pod);
    match all(&original(present))
        .iter()
        .find(|mount| !kept.contains(mount))
    {
        None => Ok(()),
        Some(lost) => bail!(
            "your mount of the volume {} at {} has taken the place of setup's, and would be removed with it: take it out of your chart's values, run setup --undo, and put it back",
            lost.name,
            lost.mount_path
        ),
    }
}
