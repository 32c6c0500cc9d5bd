//! `capacity: auto`: the room that a pod gives its broker's store. It never guesses.

use std::{collections::HashMap, path::Path};

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Volume};
use kube::ResourceExt;

use crate::api::{Port, quantity_bytes};

/// Pinot's default.
const STORE: &str = "/tmp/broker/responseStore/data";
const EPHEMERAL: &str = "ephemeral-storage";

#[derive(Debug, Clone, Copy)]
pub struct Auto<'a> {
    pub path: Option<&'a str>,
    pub shared_store: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Room {
    Bytes(u64),
    /// That of the claim of this name.
    Claim(String),
}

impl Auto<'_> {
    /// For each pod: its room, or what to set.
    pub fn rooms(self, pods: &[Pod], port: &Port) -> Vec<Result<Room, String>> {
        let rooms: Vec<_> = pods.iter().map(|pod| self.room(pod, port)).collect();
        let mut users = HashMap::<_, usize>::new();
        for room in &rooms {
            if let Ok(Room::Claim(claim)) = room {
                *users.entry(claim.clone()).or_default() += 1;
            }
        }
        let unless_shared = |room| match room {
            Room::Claim(claim) if users[&claim] > 1 && !self.shared_store => Err(format!(
                "several brokers mount the claim {claim}: set sharedStore: true if they use one directory, or else a size"
            )),
            room => Ok(room),
        };
        rooms
            .into_iter()
            .map(|room| room.and_then(unless_shared))
            .collect()
    }

    fn room(self, pod: &Pod, port: &Port) -> Result<Room, String> {
        let spec = pod.spec.as_ref().ok_or("the pod has no spec")?;
        let container = broker_container(spec, port)
            .ok_or("no one container declares the broker's port: declare it, or set guard.capacity to a size")?;
        let mut mounts: Vec<_> = (container.volume_mounts.iter().flatten())
            .filter_map(|mount| {
                let volume = spec
                    .volumes
                    .iter()
                    .flatten()
                    .find(|volume| volume.name == mount.name)?;
                Some((Path::new(&mount.mount_path), volume))
            })
            .collect();
        mounts.sort_by_key(|(path, _)| path.components().count());
        let store = Path::new(self.path.unwrap_or(STORE));
        let over_store = mounts.iter().rposition(|(path, _)| store.starts_with(path));
        let volume = over_store.map(|index| mounts.remove(index).1);

        if let Some((path, _)) = (mounts.iter()).find(|(path, volume)| {
            self.path.is_none() && claim(pod, volume).is_some() && !store.starts_with(path)
        }) {
            return Err(format!(
                "it mounts a claim at {}, where the store may be: set guard.path",
                path.display()
            ));
        }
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
                let own = dir
                    .size_limit
                    .as_ref()
                    .and_then(|size| quantity_bytes(&size.0))
                    .filter(|&size| size > 0);
                let also = match dir.medium.as_deref().unwrap_or_default() {
                    "" => pod_limit(spec),
                    // The heap shares this limit, so it is no capacity by itself.
                    _ => own.and(limit(container, "memory")),
                };
                ([own, also], format!("give the emptyDir {name} a sizeLimit"))
            }
            Some(volume) => {
                return claim(pod, volume).map(Room::Claim).ok_or_else(|| {
                    format!("the store is on volume {}, which has no size: set guard.capacity to a size", volume.name)
                });
            }
        };
        let least = limits.into_iter().flatten().min();
        least.map(Room::Bytes).ok_or_else(|| {
            format!("nothing limits its store: {missing}, or set guard.capacity to a size")
        })
    }
}

fn broker_container<'a>(spec: &'a PodSpec, port: &Port) -> Option<&'a Container> {
    let declares = |container: &&Container| {
        container.ports.iter().flatten().any(|declared| match port {
            Port::Number(number) => declared.container_port == i32::from(*number),
            Port::Name(name) => declared.name.as_ref() == Some(name),
        })
    };
    let only = spec
        .containers
        .first()
        .filter(|_| spec.containers.len() == 1);
    spec.containers.iter().find(declares).or(only)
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

    fn room(path: Option<&str>, pod: Pod) -> Result<Room, String> {
        Auto {
            path,
            shared_store: false,
        }
        .rooms(&[pod], &Port::Number(8099))
        .remove(0)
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
            assert_eq!(room(None, pod), Ok(Room::Bytes(mebibytes * MI)));
        }
    }

    #[test]
    fn a_claim_over_the_path_is_the_room_whatever_the_limits() {
        let claimed = pod(Some("300Mi"), None, &[("/data", data())]);
        assert_eq!(
            room(Some("/data/cursors"), claimed.clone()),
            Ok(Room::Claim("data".into()))
        );
        assert_eq!(room(Some(STORE), claimed), Ok(Room::Bytes(300 * MI)));
        let generic = pod(None, None, &[("/tmp", json!({"ephemeral": {}}))]);
        assert_eq!(room(None, generic), Ok(Room::Claim("b-v0".into())));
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
    fn pods_may_share_a_claim_only_under_shared_store() {
        let pods = [(); 2].map(|()| pod(None, None, &[("/tmp", data())]));
        let [alone, shared] = [false, true].map(|shared_store| {
            Auto {
                path: None,
                shared_store,
            }
            .rooms(&pods, &Port::Number(8099))
            .remove(1)
        });
        assert!(alone.unwrap_err().contains("sharedStore"));
        assert_eq!(shared, Ok(Room::Claim("data".into())));
    }
}
