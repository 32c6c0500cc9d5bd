//! Reads a pod's spec: its broker, its sidecar, and the volumes under a directory.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Context, bail};
use k8s_openapi::{
    api::core::v1::{ConfigMap, Container, KeyToPath, PodSpec, Volume, VolumeMount},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

pub use crate::discovery::containers::{SIDECAR, words};
use crate::{api::quantity_bytes, discovery::containers::is_sidecar};

pub const DATA_VOLUME: &str = "response-store-data";
pub const TEMP_VOLUME: &str = "response-store-temp";
pub const TOKEN_VOLUME: &str = "response-store-token";
pub const NO_ACCOUNT_VOLUME: &str = "response-store-no-account";
pub const VOLUMES: [&str; 4] = [DATA_VOLUME, TEMP_VOLUME, TOKEN_VOLUME, NO_ACCOUNT_VOLUME];

/// The commands of `pinot-admin` that start a part of Pinot which has no response store.
const OTHER_PARTS: [&str; 4] = [
    "StartServer",
    "StartController",
    "StartMinion",
    "StartZookeeper",
];

/// What a pod's spec shows that it runs.
#[derive(Debug, PartialEq)]
pub enum Role {
    Broker,
    /// It has this command, and no broker.
    OtherPartOfPinot(&'static str),
    Unknown,
}

pub fn role(pod: &PodSpec) -> Role {
    let is_run = |command| pod.containers.iter().any(|it| runs(it, command));
    match OTHER_PARTS.into_iter().find(|command| is_run(*command)) {
        _ if pod.containers.iter().any(starts_broker) => Role::Broker,
        Some(command) => Role::OtherPartOfPinot(command),
        None if pod.containers.iter().any(has_pinots_image) => Role::Broker,
        None => Role::Unknown,
    }
}

fn runs(container: &Container, command: &str) -> bool {
    words(container).any(|word| word.contains(command))
}

pub fn starts_broker(container: &Container) -> bool {
    runs(container, "StartBroker")
}

fn has_pinots_image(container: &Container) -> bool {
    container.image.iter().any(|image| image.contains("pinot"))
}

/// The container that declares this port.
pub fn listener(pod: &PodSpec, port: u16) -> Option<&Container> {
    let mut containers = pod
        .containers
        .iter()
        .chain(pod.init_containers.iter().flatten());
    containers.find(|it| (it.ports.iter().flatten()).any(|it| it.container_port == i32::from(port)))
}

/// The container that runs Pinot. A proxy may declare the broker's port, so ports say nothing.
pub fn broker(pod: &PodSpec) -> anyhow::Result<&Container> {
    let signs: [fn(&Container) -> bool; 4] = [
        starts_broker,
        |it| ["broker", "pinot-broker"].contains(&it.name.as_str()),
        has_pinots_image,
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

/// The name of each ConfigMap in a volume, and the files that it gives unless it gives them all.
pub fn config_maps(volume: &Volume) -> Vec<(&str, &[KeyToPath])> {
    let projected = volume.projected.iter().flat_map(|it| &it.sources).flatten();
    let projected = projected
        .flat_map(|source| &source.config_map)
        .map(|it| (&it.name, &it.items));
    let plain = volume.config_map.iter().map(|it| (&it.name, &it.items));
    let all = plain.chain(projected);
    all.map(|(name, items)| (name.as_str(), items.as_deref().unwrap_or_default()))
        .collect()
}

/// The names of the ConfigMaps from which a container takes variables.
pub fn config_maps_in_env(container: &Container) -> impl Iterator<Item = &str> {
    let whole = container.env_from.iter().flatten();
    let whole = whole.filter_map(|it| Some(it.config_map_ref.as_ref()?.name.as_str()));
    let single = container.env.iter().flatten();
    let single = single.filter_map(|it| it.value_from.as_ref()?.config_map_key_ref.as_ref());
    whole.chain(single.map(|it| it.name.as_str()))
}

/// A container's variables, each with its value if the spec or one of these ConfigMaps has it.
pub fn variables<'a>(
    container: &'a Container,
    config_maps: &'a [ConfigMap],
) -> BTreeMap<String, Option<&'a str>> {
    let data = |name: &str| {
        config_maps
            .iter()
            .find(|it| it.name_any() == name)?
            .data
            .as_ref()
    };
    let mut variables = BTreeMap::new();
    for source in container.env_from.iter().flatten() {
        let prefix = source.prefix.as_deref().unwrap_or_default();
        let pairs = source.config_map_ref.iter().filter_map(|it| data(&it.name));
        for (key, value) in pairs.flatten() {
            variables.insert(format!("{prefix}{key}"), Some(value.as_str()));
        }
    }
    for variable in container.env.iter().flatten() {
        let source = variable.value_from.as_ref();
        let key = source.and_then(|it| it.config_map_key_ref.as_ref());
        let value = key.and_then(|it| data(&it.name)?.get(&it.key));
        let value = value.or(variable.value.as_ref());
        variables.insert(variable.name.clone(), value.map(String::as_str));
    }
    variables
}

pub fn secret_name(volume: &Volume) -> Option<&str> {
    volume.secret.as_ref()?.secret_name.as_deref()
}

/// Whether `setup` gives this name to a container or a volume.
pub fn is_addition_name(name: &str) -> bool {
    name == SIDECAR || VOLUMES.contains(&name)
}

/// Whether a pod has what `setup` adds, whoever has put it there. A sidecar or a volume that was
/// written by hand may have the same name, but not the same arguments or the same other volumes.
pub fn has_addition(pod: &PodSpec) -> bool {
    let has_our_arguments = |sidecar: &Container| {
        let flags = words(sidecar).filter_map(|word| Some(word.split_once('=')?.0));
        sidecar.name == SIDECAR && flags.take(3).eq(["--data-dir", "--temp-dir", "--listen"])
    };
    let has = |name| volume(pod, name).is_some();
    has(NO_ACCOUNT_VOLUME) && (has(DATA_VOLUME) || has(TEMP_VOLUME))
        || sidecar(pod).is_some_and(has_our_arguments)
}

/// A mount is known by its path. So one that Helm 3 has written over `setup`'s would go with that.
pub fn ensure_mounts_stay(original: &PodSpec, future: &PodSpec) -> anyhow::Result<()> {
    let all = |pod: &PodSpec| Vec::from_iter(containers(pod).flat_map(mounts).cloned());
    let kept = all(future);
    match all(original).iter().find(|mount| !kept.contains(mount)) {
        None => Ok(()),
        Some(lost) => bail!(
            "your mount of the volume {} at {} has taken the place of setup's, and would be removed with it: take it out of your chart's values, run setup --undo, and put it back",
            lost.name,
            lost.mount_path
        ),
    }
}

/// A quantity in the unit in which Kubernetes counts CPU.
pub fn thousandths(quantity: &Quantity) -> i128 {
    let whole = |text| quantity_bytes(text).map_or(0, i128::from);
    match (quantity.0.strip_suffix('m'), quantity.0.parse::<f64>()) {
        (Some(thousandths), _) => whole(thousandths),
        (None, Ok(number)) => (number * 1000.0).round() as i128,
        (None, Err(_)) => whole(&quantity.0) * 1000,
    }
}

pub fn is_guaranteed(pod: &PodSpec) -> bool {
    containers(pod).all(requests_its_limits)
}

/// Whether a container has limits of CPU and memory, and asks for exactly those.
pub fn requests_its_limits(container: &Container) -> bool {
    let resources = container.resources.clone().unwrap_or_default();
    let limits = resources.limits.unwrap_or_default();
    let requests = resources.requests.unwrap_or_default();
    ["cpu", "memory"].into_iter().all(|name| {
        let limit = limits.get(name).map(thousandths);
        limit.is_some() && requests.get(name).map(thousandths).or(limit) == limit
    })
}
