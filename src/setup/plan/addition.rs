//! What `setup` adds to a broker's pod, as the fields that it applies.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use k8s_openapi::{
    api::core::v1::{EnvVar, Volume, VolumeMount},
    apimachinery::pkg::api::resource::Quantity,
};
use serde_json::{Value, json};

use super::config::Directories;
use crate::{
    api::{SIDECAR_CERTIFICATE, quantity_bytes},
    setup::{
        live::Live,
        pod::{self, DATA_VOLUME, NO_ACCOUNT_VOLUME, SIDECAR, TEMP_VOLUME, TOKEN_VOLUME},
        secret::SIDECAR_KEY,
    },
};

/// Names the `emptyDir` volumes that need not keep the cluster autoscaler from removing a node.
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";
/// Where the sidecar has the temporary directory if it cannot have it where the broker does.
pub const TEMP_ASIDE: &str = "/response-store-temp";
/// Where the sidecar looks for its token unless it is told otherwise.
pub const TOKEN_DIR: &str = "/var/run/secrets/response-store";

/// The volume under the data directory.
#[derive(Debug, Clone, PartialEq)]
pub enum Store {
    /// A generic ephemeral volume, of the cluster's default class if it names none.
    Claim {
        size: u64,
        class: Option<String>,
    },
    EmptyDir {
        size: u64,
    },
    /// The broker has one with a size already, and mounts it so.
    Kept(VolumeMount),
}

#[derive(Debug, Clone)]
pub struct Addition {
    /// The name of the broker's container.
    pub broker: String,
    pub directories: Directories,
    pub store: Store,
    /// The broker's own mount at the temporary directory, if it has one.
    pub kept_temp: Option<VolumeMount>,
    /// The variables that the kept mounts' `subPathExpr` needs.
    pub variables: Vec<EnvVar>,
    pub image: String,
    pub listen: SocketAddr,
    pub token_secret: String,
    /// Whether the sidecar serves the certificate that is beside its token.
    pub has_tls: bool,
    pub user: Option<i64>,
    pub footprint: Footprint,
}

/// What the addition asks of the pod. No change of it is worth a restart.
#[derive(Debug, Clone, Copy)]
pub struct Footprint {
    /// Equal requests and limits keep a Guaranteed pod Guaranteed.
    pub requests_its_limits: bool,
    /// Some namespaces demand one, and OpenShift's `anyuid` forbids it.
    pub has_seccomp_profile: bool,
    /// An `emptyDir`, in place of an empty projected volume, hides the service-account token.
    pub has_second_empty_dir: bool,
    pub is_marked_safe_to_evict: bool,
}

impl Addition {
    /// A pod's template that names only these fields, so that every other one stays as it is.
    pub fn template(&self) -> Value {
        let mut volumes = Vec::from_iter(self.store.volume());
        let mut mounts = Vec::new();
        if !matches!(self.store, Store::Kept(_)) {
            mounts.push(self.data_mount());
        }
        if self.kept_temp.is_none() {
            // On a full volume Pinot would leave its temporary files behind, and they would fill it for good.
            volumes.push(json!({"name": TEMP_VOLUME, "emptyDir": {}}));
            mounts.push(self.temp_mount());
        }
        // A missing Secret that is not optional would keep the broker from starting.
        let token = json!({"secretName": self.token_secret, "optional": true});
        volumes.push(json!({"name": TOKEN_VOLUME, "secret": token}));
        volumes.push(match self.footprint.has_second_empty_dir {
            true => json!({"name": NO_ACCOUNT_VOLUME, "emptyDir": {}}),
            false => json!({"name": NO_ACCOUNT_VOLUME, "projected": {}}),
        });

        let mut fields = json!({"initContainers": [self.sidecar()], "volumes": volumes});
        if !mounts.is_empty() {
            fields["containers"] = json!([{"name": self.broker, "volumeMounts": mounts}]);
        }
        let mut template = json!({"spec": fields});
        if self.footprint.is_marked_safe_to_evict && !self.empty_dirs().is_empty() {
            template["metadata"]["annotations"][SAFE_TO_EVICT] = self.empty_dirs().join(",").into();
        }
        template
    }

    /// The names of the `emptyDir` volumes that it gives the broker.
    pub fn empty_dirs(&self) -> Vec<&'static str> {
        let data = matches!(self.store, Store::EmptyDir { .. }).then_some(DATA_VOLUME);
        let temp = self.kept_temp.is_none().then_some(TEMP_VOLUME);
        data.into_iter().chain(temp).collect()
    }

    /// Whether the workload has it already, with whatever footprint.
    pub fn is_in(&self, live: &Live) -> bool {
        let (wanted, present) = (self.sidecar(), json!(live.own_sidecar()));
        let same_in_sidecar = [
            "/image",
            "/args",
            "/env",
            "/volumeMounts",
            "/restartPolicy",
            "/securityContext/runAsUser",
        ];
        let volume = |name| pod::volume(&live.workload.pod, name);
        same_in_sidecar
            .iter()
            .all(|field| wanted.pointer(field) == present.pointer(field))
            && volume(TOKEN_VOLUME).and_then(pod::secret_name) == Some(&self.token_secret)
            && (matches!(self.store, Store::Kept(_))
                || volume(DATA_VOLUME).and_then(Store::of).as_ref() == Some(&self.store))
    }

    fn data_mount(&self) -> VolumeMount {
        match &self.store {
            Store::Kept(mount) => mount.clone(),
            // The root of a new file system holds lost+found, which Pinot cannot list.
            _ => VolumeMount {
                sub_path: Some("data".into()),
                ..mount(DATA_VOLUME, &self.directories.data)
            },
        }
    }

    fn temp_mount(&self) -> VolumeMount {
        let own = || mount(TEMP_VOLUME, &self.directories.temp);
        self.kept_temp.clone().unwrap_or_else(own)
    }

    /// No mount point can be made inside a read-only mount, so there the sidecar has another path.
    fn sidecar_temp_dir(&self) -> PathBuf {
        let temp = &self.directories.temp;
        match temp.starts_with(self.data_mount().mount_path) {
            true => TEMP_ASIDE.into(),
            false => temp.clone(),
        }
    }

    /// It has no probe, because one that failed would take the broker out of its Service.
    fn sidecar(&self) -> Value {
        let temp_dir = self.sidecar_temp_dir();
        let mounts = [
            self.data_mount(),
            VolumeMount {
                mount_path: temp_dir.display().to_string(),
                ..self.temp_mount()
            },
            mount(TOKEN_VOLUME, TOKEN_DIR),
            // An empty directory here keeps the pod's service-account token out of the sidecar.
            mount(
                NO_ACCOUNT_VOLUME,
                "/var/run/secrets/kubernetes.io/serviceaccount",
            ),
        ];
        let mounts = mounts.map(|mount| VolumeMount {
            read_only: Some(true),
            mount_propagation: None,
            ..mount
        });
        let mut args = vec![
            "sidecar".into(),
            format!("--data-dir={}", self.directories.data.display()),
            format!("--temp-dir={}", temp_dir.display()),
            format!("--listen={}", self.listen),
        ];
        if self.has_tls {
            args.push(format!("--tls-cert-file={TOKEN_DIR}/{SIDECAR_CERTIFICATE}"));
            args.push(format!("--tls-key-file={TOKEN_DIR}/{SIDECAR_KEY}"));
        }
        let mut sidecar = json!({
            "name": SIDECAR,
            "image": self.image,
            "args": args,
            "restartPolicy": "Always",
            "ports": [{"name": SIDECAR, "containerPort": self.listen.port(), "protocol": "TCP"}],
            "resources": self.resources(),
            "securityContext": {
                "runAsNonRoot": true,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": mounts,
        });
        if self.footprint.has_seccomp_profile {
            sidecar["securityContext"]["seccompProfile"] = json!({"type": "RuntimeDefault"});
        }
        if let Some(user) = self.user {
            sidecar["securityContext"]["runAsUser"] = user.into();
        }
        if !self.variables.is_empty() {
            sidecar["env"] = json!(self.variables);
        }
        sidecar
    }

    pub fn resources(&self) -> Value {
        let limits = json!({"cpu": "250m", "memory": "192Mi"});
        let mut requests = match self.footprint.requests_its_limits {
            true => limits.clone(),
            false => json!({"cpu": "50m", "memory": "64Mi"}),
        };
        if let Store::EmptyDir { size } = self.store {
            // Only a request reserves room on the node. A limit would become the whole pod's.
            requests["ephemeral-storage"] = quantity(size).into();
        }
        json!({"requests": requests, "limits": limits})
    }
}

impl Store {
    /// What an `emptyDir` or an ephemeral volume asks for, if that includes a size.
    pub fn of(volume: &Volume) -> Option<Self> {
        let bytes = |size: &Quantity| quantity_bytes(&size.0).filter(|&bytes| bytes > 0);
        if let Some(dir) = &volume.empty_dir {
            return Some(Self::EmptyDir {
                size: bytes(dir.size_limit.as_ref()?)?,
            });
        }
        let claim = &volume
            .ephemeral
            .as_ref()?
            .volume_claim_template
            .as_ref()?
            .spec;
        let requests = claim.resources.as_ref()?.requests.as_ref()?;
        Some(Self::Claim {
            size: bytes(requests.get("storage")?)?,
            class: claim.storage_class_name.clone(),
        })
    }

    /// The size of the volume that `setup` adds, if it adds one.
    pub fn size(&self) -> Option<u64> {
        match self {
            Self::Claim { size, .. } | Self::EmptyDir { size } => Some(*size),
            Self::Kept(_) => None,
        }
    }

    fn volume(&self) -> Option<Value> {
        match self {
            Self::Kept(_) => None,
            Self::EmptyDir { size } => {
                Some(json!({"name": DATA_VOLUME, "emptyDir": {"sizeLimit": quantity(*size)}}))
            }
            Self::Claim { size, class } => {
                let mut spec = json!({
                    "accessModes": ["ReadWriteOnce"],
                    "resources": {"requests": {"storage": quantity(*size)}},
                });
                if let Some(class) = class {
                    spec["storageClassName"] = class.as_str().into();
                }
                let ephemeral = json!({"volumeClaimTemplate": {"spec": spec}});
                Some(json!({"name": DATA_VOLUME, "ephemeral": ephemeral}))
            }
        }
    }
}

fn mount(volume: &str, path: impl AsRef<Path>) -> VolumeMount {
    VolumeMount {
        name: volume.into(),
        mount_path: path.as_ref().display().to_string(),
        ..VolumeMount::default()
    }
}

/// Exactly so many bytes, in the largest binary unit that divides them.
pub fn quantity(bytes: u64) -> String {
    let units = [("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];
    match units
        .iter()
        .find(|(_, bits)| bytes.trailing_zeros() >= *bits)
    {
        Some((unit, bits)) => format!("{}{unit}", bytes >> bits),
        None => bytes.to_string(),
    }
}
