//! What `setup` adds to a broker's pod, as the fields that it applies.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use k8s_openapi::api::core::v1::{EnvVar, VolumeMount};
use serde_json::{Value, json};

use super::config::Directories;
use crate::setup::pod::SIDECAR;

pub const DATA_VOLUME: &str = "response-store-data";
const TEMP_VOLUME: &str = "response-store-temp";
pub const TOKEN_VOLUME: &str = "response-store-token";
const NO_ACCOUNT_VOLUME: &str = "response-store-no-account";
pub const VOLUMES: [&str; 4] = [DATA_VOLUME, TEMP_VOLUME, TOKEN_VOLUME, NO_ACCOUNT_VOLUME];

/// Where the sidecar has the temporary directory if it cannot have it where the broker does.
pub const TEMP_ASIDE: &str = "/response-store-temp";
/// Where the sidecar looks for its token unless it is told otherwise.
pub const TOKEN_FILE: &str = "/var/run/secrets/response-store/token";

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
    pub user: Option<i64>,
}

impl Addition {
    /// A pod's spec that names only these fields, so that every other one stays as it is.
    pub fn fields(&self) -> Value {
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
        volumes.push(json!({"name": NO_ACCOUNT_VOLUME, "emptyDir": {}}));

        let mut fields = json!({"initContainers": [self.sidecar()], "volumes": volumes});
        if !mounts.is_empty() {
            fields["containers"] = json!([{"name": self.broker, "volumeMounts": mounts}]);
        }
        fields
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
            mount(TOKEN_VOLUME, TOKEN_FILE.trim_end_matches("/token")),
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
        let mut sidecar = json!({
            "name": SIDECAR,
            "image": self.image,
            "args": [
                "sidecar",
                format!("--data-dir={}", self.directories.data.display()),
                format!("--temp-dir={}", temp_dir.display()),
                format!("--listen={}", self.listen),
            ],
            "restartPolicy": "Always",
            "ports": [{"name": SIDECAR, "containerPort": self.listen.port(), "protocol": "TCP"}],
            "resources": self.resources(),
            "securityContext": {
                "runAsNonRoot": true,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "volumeMounts": mounts,
        });
        if let Some(user) = self.user {
            sidecar["securityContext"]["runAsUser"] = user.into();
        }
        if !self.variables.is_empty() {
            sidecar["env"] = json!(self.variables);
        }
        sidecar
    }

    /// Equal requests and limits keep a Guaranteed pod Guaranteed.
    fn resources(&self) -> Value {
        let limits = json!({"cpu": "250m", "memory": "192Mi"});
        let mut requests = limits.clone();
        if let Store::EmptyDir { size } = self.store {
            // Only a request reserves room on the node. A limit would become the whole pod's.
            requests["ephemeral-storage"] = quantity(size).into();
        }
        json!({"requests": requests, "limits": limits})
    }
}

impl Store {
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
