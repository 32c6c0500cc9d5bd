//! The room that a pod gives its broker's store. It never guesses, and says what is in doubt.

use std::path::Path;

use k8s_openapi::api::core::v1::{Container, EmptyDirVolumeSource, Pod, PodSpec, Volume};
use kube::ResourceExt;

use crate::{
    api::{Port, quantity_bytes, show_bytes},
    retention,
};

/// Pinot's default.
const STORE: &str = "/tmp/broker/responseStore/data";
const EPHEMERAL: &str = "ephemeral-storage";

/// What bounds the room of a store.
#[derive(Debug, Clone, PartialEq)]
pub enum Bound {
    Bytes(u64),
    /// That of the claim of this name.
    Claim(String),
}

/// Where a pod's store is.
#[derive(Debug, Clone, PartialEq)]
pub struct Placement {
    /// An error says what to set.
    pub room: Result<Bound, String>,
    /// Why the store may have less room than any capacity says, and what to write.
    pub doubt: Option<String>,
    /// What the store is on. That of a claim is unknown until the claim has been read.
    pub volume: retention::Volume,
    /// Whether the store is certainly on this volume, and that could be the pod's alone.
    pub is_private: bool,
}

type Mount<'a> = (&'a Path, &'a Volume);

/// `path` is `guard.path`.
pub fn placement(pod: &Pod, port: &Port, path: Option<&str>) -> Placement {
    let unknown = |why: &str| Placement {
        room: Err(format!("{why}: set guard.capacity to a size")),
        doubt: None,
        volume: retention::Volume::Unknown,
        is_private: false,
    };
    let local = path.map(|path| {
        path.strip_prefix("file://")
            .or(path.strip_prefix("file:"))
            .unwrap_or(path)
    });
    let store = Path::new(local.unwrap_or(STORE));
    if !store.is_absolute() {
        return unknown(
            "guard.path is not on the pod's own disk, so the pod does not limit the store",
        );
    }
    let Some((spec, container)) =
        (pod.spec.as_ref()).and_then(|spec| Some((spec, broker_container(spec, port, store)?)))
    else {
        return unknown(
            "no one container mounts a volume over guard.path or declares the broker's port",
        );
    };
    let own: Vec<_> = mounts(spec, container).collect();
    let over = own.iter().filter(|(at, _)| store.starts_with(at));
    let volume = over
        .max_by_key(|(at, _)| at.components().count())
        .map(|(_, volume)| *volume);

    // Without a volume over the store, it is not even certain which container is the broker's.
    let containers = spec
        .containers
        .iter()
        .filter(|it| volume.is_none() || it.name == container.name);
    let is_elsewhere =
        |(at, _): &Mount| path.is_none() && !store.starts_with(at) && !at.starts_with(store);
    let elsewhere: Vec<_> = containers
        .flat_map(|it| mounts(spec, it))
        .filter(is_elsewhere)
        .collect();
    let room = match elsewhere
        .iter()
        .find(|(_, volume)| claim(pod, volume).is_some())
    {
        Some((at, _)) => Err(format!(
            "it mounts a claim at {}, where the store may be: set guard.path",
            at.display()
        )),
        None => room(pod, spec, container, volume),
    };

    let size = |volume: &Volume| size_limit(volume.empty_dir.as_ref()?);
    let beside = own.iter().filter(|mount| volume.is_none() && is_elsewhere(mount)).find_map(|(at, volume)| {
        let size = show_bytes(size(volume)?);
        Some(format!("it mounts an emptyDir of {size} at {}, where the store may be: set guard.path to the store's directory", at.display()))
    });
    let is_sized = |volume| size(volume).is_some() || claim(pod, volume).is_some();
    let below = own
        .iter()
        .find(|(at, volume)| at.starts_with(store) && *at != store && is_sized(volume));
    let below = below.map(|(at, _)| {
        format!("a volume with a size of its own is mounted at {}, below guard.path: set guard.path to the store's directory", at.display())
    });
    let doubt = beside
        .or(below)
        .or_else(|| doubt_of_memory(container, volume?));
    let is_below = |(at, _): &&Mount| at.starts_with(store) && *at != store;
    let mut other_places = elsewhere.iter().chain(own.iter().filter(is_below));
    let is_certain = other_places.all(|(_, volume)| is_pods_own(volume));
    Placement {
        is_private: is_certain
            && volume.is_none_or(|it| is_pods_own(it) || claim(pod, it).is_some()),
        volume: match volume {
            _ if !is_certain => retention::Volume::Unknown,
            None => retention::Volume::NodeDisk,
            Some(volume) => kind_of(volume),
        },
        room,
        doubt,
    }
}

/// Whether no other pod can write to it.
fn is_pods_own(volume: &Volume) -> bool {
    volume.empty_dir.is_some()
        || volume.ephemeral.is_some()
        || volume.config_map.is_some()
        || volume.secret.is_some()
        || volume.projected.is_some()
        || volume.downward_api.is_some()
}

fn kind_of(volume: &Volume) -> retention::Volume {
    match &volume.empty_dir {
        Some(dir) if dir.medium.as_deref().unwrap_or_default().is_empty() => {
            retention::Volume::NodeDisk
        }
        Some(dir) => size_limit(dir).map_or(retention::Volume::Unknown, retention::Volume::Sized),
        // A hostPath may be a disk of its own, or a share that every node mounts.
        None => retention::Volume::Unknown,
    }
}

fn doubt_of_memory(container: &Container, volume: &Volume) -> Option<String> {
    let dir = volume
        .empty_dir
        .as_ref()
        .filter(|dir| dir.medium.as_deref() == Some("Memory"))?;
    let is_bounded =
        size_limit(dir).is_some_and(|size| limit(container, "memory").is_none_or(|all| size < all));
    (!is_bounded).then(|| {
        format!(
            "its store is in memory, which the JVM shares: give the emptyDir {} a sizeLimit that leaves the JVM its part of the container's memory limit",
            volume.name
        )
    })
}

fn room(
    pod: &Pod,
    spec: &PodSpec,
    container: &Container,
    volume: Option<&Volume>,
) -> Result<Bound, String> {
    let (limits, missing) = match volume {
        None => (
            [limit(container, EPHEMERAL), pod_limit(spec)],
            format!("give container {} an {EPHEMERAL} limit", container.name),
        ),
        Some(Volume {
            empty_dir: Some(dir),
            name,
            ..
        }) => {
            let also = match dir.medium.as_deref().unwrap_or_default() {
                "" => pod_limit(spec),
                // The heap shares this limit, so it is no capacity by itself.
                _ => size_limit(dir).and(limit(container, "memory")),
            };
            (
                [size_limit(dir), also],
                format!("give the emptyDir {name} a sizeLimit"),
            )
        }
        Some(volume) => {
            return claim(pod, volume).map(Bound::Claim).ok_or_else(|| {
                format!(
                    "the store is on volume {}, which has no size: set guard.capacity to a size",
                    volume.name
                )
            });
        }
    };
    let least = limits.into_iter().flatten().min();
    least.map(Bound::Bytes).ok_or_else(|| {
        format!("nothing limits its store: {missing}, or set guard.capacity to a size")
    })
}

/// The volumes that a container can write to, and where.
fn mounts<'a>(spec: &'a PodSpec, container: &'a Container) -> impl Iterator<Item = Mount<'a>> {
    let writable =
        (container.volume_mounts.iter().flatten()).filter(|mount| mount.read_only != Some(true));
    writable.filter_map(|mount| {
        let volume = spec
            .volumes
            .iter()
            .flatten()
            .find(|volume| volume.name == mount.name)?;
        Some((Path::new(&mount.mount_path), volume))
    })
}

/// The one that can write to a volume over the store. A proxy may declare the broker's port, so
/// the port decides only if the mounts do not.
fn broker_container<'a>(spec: &'a PodSpec, port: &Port, store: &Path) -> Option<&'a Container> {
    let declares = |container: &&Container| {
        container.ports.iter().flatten().any(|declared| match port {
            Port::Number(number) => declared.container_port == i32::from(*number),
            Port::Name(name) => declared.name.as_ref() == Some(name),
        })
    };
    let mounts_store =
        |container: &&Container| mounts(spec, container).any(|(at, _)| store.starts_with(at));
    let mounting: Vec<_> = spec.containers.iter().filter(mounts_store).collect();
    match (mounting.as_slice(), spec.containers.as_slice()) {
        (&[only], _) | (_, [only]) => Some(only),
        ([], all) => all.iter().find(declares),
        (several, _) => several.iter().copied().find(declares),
    }
}

fn size_limit(dir: &EmptyDirVolumeSource) -> Option<u64> {
    quantity_bytes(&dir.size_limit.as_ref()?.0).filter(|&size| size > 0)
}

fn claim(pod: &Pod, volume: &Volume) -> Option<String> {
    let named = volume
        .persistent_volume_claim
        .as_ref()
        .map(|source| source.claim_name.clone());
    named.or_else(|| {
        volume
            .ephemeral
            .as_ref()
            .map(|_| format!("{}-{}", pod.name_any(), volume.name))
    })
}

fn limit(container: &Container, resource: &str) -> Option<u64> {
    let limits = container.resources.as_ref()?.limits.as_ref()?;
    quantity_bytes(&limits.get(resource)?.0).filter(|&limit| limit > 0)
}

/// As the kubelet adds it up: a container with no limit adds nothing, and is bound all the same.
fn pod_limit(spec: &PodSpec) -> Option<u64> {
    let of = |container| limit(container, EPHEMERAL).unwrap_or(0);
    let (mut sidecars, mut starting) = (0u64, 0);
    for init in spec.init_containers.iter().flatten() {
        starting = starting.max(sidecars.saturating_add(of(init)));
        if init.restart_policy.as_deref() == Some("Always") {
            sidecars = sidecars.saturating_add(of(init));
        }
    }
    let running = spec
        .containers
        .iter()
        .map(of)
        .fold(sidecars, u64::saturating_add);
    Some(running.max(starting)).filter(|&limit| limit > 0)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const MI: u64 = 1 << 20;

    /// A broker with this limit and these volumes by their mount paths, beside a sidecar.
    fn pod(limit: Option<&str>, sidecar: Option<&str>, volumes: &[(&str, Value)]) -> Pod {
        let limits =
            |limit: Option<&str>| json!({"limits": limit.map(|limit| json!({EPHEMERAL: limit}))});
        let (mounts, volumes): (Vec<_>, Vec<_>) = (volumes.iter().enumerate())
            .map(|(index, (path, source))| {
                let mut volume = source.clone();
                volume["name"] = format!("v{index}").into();
                (json!({"name": volume["name"], "mountPath": path}), volume)
            })
            .unzip();
        let containers = json!([
            {"name": "proxy", "resources": limits(sidecar)},
            {"name": "pinot", "resources": limits(limit), "ports": [{"containerPort": 8099}], "volumeMounts": mounts},
        ]);
        from_value(json!({"metadata": {"name": "b"}, "spec": {"containers": containers, "volumes": volumes}})).unwrap()
    }

    fn room(path: Option<&str>, pod: Pod) -> Result<Bound, String> {
        placement(&pod, &Port::Number(8099), path).room
    }

    fn dir(size: Option<&str>) -> Value {
        json!({"emptyDir": {"sizeLimit": size}})
    }

    fn data() -> Value {
        json!({"persistentVolumeClaim": {"claimName": "data"}})
    }

    #[test]
    fn the_least_of_the_limits_that_bind_the_store_is_its_room() {
        let memory = json!({"emptyDir": {"medium": "Memory", "sizeLimit": "900Mi"}});
        for (pod, mebibytes) in [
            (pod(Some("300Mi"), Some("50Mi"), &[]), 300),
            (
                pod(Some("314572800000m"), None, &[("/tmp/b", dir(Some("1Mi")))]),
                300,
            ),
            (pod(None, Some("50Mi"), &[]), 50),
            (
                pod(Some("300Mi"), None, &[("/tmp", dir(Some("200Mi")))]),
                200,
            ),
            (
                pod(Some("300Mi"), Some("50Mi"), &[("/tmp", dir(Some("1Gi")))]),
                350,
            ),
            (
                pod(
                    Some("300Mi"),
                    None,
                    &[("/tmp/broker/", memory), ("/tmp", dir(None))],
                ),
                900,
            ),
        ] {
            assert_eq!(room(None, pod), Ok(Bound::Bytes(mebibytes * MI)));
        }
    }

    #[test]
    fn a_claim_over_the_path_is_the_room_whatever_the_limits() {
        let claimed = pod(Some("300Mi"), None, &[("/data", data())]);
        assert_eq!(
            room(Some("/data/cursors"), claimed.clone()),
            Ok(Bound::Claim("data".into()))
        );
        assert_eq!(room(Some(STORE), claimed), Ok(Bound::Bytes(300 * MI)));
        let generic = pod(None, None, &[("/tmp", json!({"ephemeral": {}}))]);
        assert_eq!(room(None, generic), Ok(Bound::Claim("b-v0".into())));
    }

    #[test]
    fn in_doubt_it_says_what_to_set() {
        for (pod, advice) in [
            (
                pod(None, None, &[]),
                "container pinot an ephemeral-storage limit",
            ),
            (pod(None, None, &[("/tmp", dir(None))]), "sizeLimit"),
            (
                pod(Some("1Gi"), None, &[("/data", data())]),
                "set guard.path",
            ),
            (
                pod(
                    Some("1Gi"),
                    None,
                    &[("/tmp", json!({"hostPath": {"path": "/x"}}))],
                ),
                "has no size",
            ),
        ] {
            let problem = room(None, pod).unwrap_err();
            assert!(problem.contains(advice), "{problem}");
        }
    }

    #[test]
    fn a_proxy_that_declares_the_port_does_not_decide_the_room() {
        let mut pod = pod(None, Some("1Gi"), &[("/tmp", data())]);
        let containers = &mut pod.spec.as_mut().unwrap().containers;
        containers[0].ports = containers[1].ports.take();
        containers[0].volume_mounts =
            from_value(json!([{"name": "v0", "mountPath": "/tmp", "readOnly": true}])).unwrap();
        assert_eq!(room(None, pod), Ok(Bound::Claim("data".into())));
    }

    #[test]
    fn a_path_may_be_a_uri_and_only_a_file_is_limited_by_the_pod() {
        let pod = || pod(Some("300Mi"), None, &[("/data", data())]);
        assert_eq!(
            room(Some("file:///data/x"), pod()),
            Ok(Bound::Claim("data".into()))
        );
        assert!(
            room(Some("s3://data/x"), pod())
                .unwrap_err()
                .contains("to a size")
        );
    }

    #[test]
    fn a_smaller_volume_that_may_hold_the_store_is_a_doubt() {
        let memory =
            |size: Option<&str>| json!({"emptyDir": {"medium": "Memory", "sizeLimit": size}});
        for (path, mount, volume, doubt) in [
            (
                None,
                "/cursors",
                dir(Some("2Gi")),
                Some("emptyDir of 2.0Gi at /cursors"),
            ),
            (Some(STORE), "/cursors", dir(Some("2Gi")), None),
            (None, "/cursors", dir(None), None),
            (
                Some("/store"),
                "/store/data",
                dir(Some("2Gi")),
                Some("below guard.path"),
            ),
            (Some("/store"), "/store", dir(Some("2Gi")), None),
            (None, "/tmp", memory(None), Some("in memory")),
            (None, "/tmp", memory(Some("4Gi")), Some("in memory")),
            (None, "/tmp", memory(Some("2Gi")), None),
        ] {
            let mut pod = pod(Some("10Gi"), None, &[(mount, volume)]);
            let resources = pod.spec.as_mut().unwrap().containers[1]
                .resources
                .as_mut()
                .unwrap();
            resources
                .limits
                .as_mut()
                .unwrap()
                .insert("memory".into(), from_value(json!("4Gi")).unwrap());
            let found = placement(&pod, &Port::Number(8099), path).doubt;
            assert_eq!(found.is_some(), doubt.is_some(), "{found:?}");
            assert!(
                found.iter().all(|found| found.contains(doubt.unwrap())),
                "{found:?}"
            );
        }
    }

    #[test]
    fn a_store_is_private_only_if_it_cannot_be_on_a_volume_that_other_pods_write_to() {
        use retention::Volume::{NodeDisk, Sized, Unknown};

        let share = json!({"nfs": {"server": "nfs", "path": "/"}});
        let memory = json!({"emptyDir": {"medium": "Memory", "sizeLimit": "200Mi"}});
        for (path, volumes, expected) in [
            (None, vec![], (true, NodeDisk)),
            (None, vec![("/tmp", memory)], (true, Sized(200 * MI))),
            (None, vec![("/tmp", share.clone())], (false, Unknown)),
            (None, vec![("/cursors", share.clone())], (false, Unknown)),
            (Some(STORE), vec![("/cursors", share)], (true, NodeDisk)),
        ] {
            let found = placement(&pod(None, None, &volumes), &Port::Number(8099), path);
            assert_eq!((found.is_private, found.volume), expected, "{volumes:?}");
        }
    }
}
