//! A policy's `sidecar`: where the process that reads each broker's disk answers.

use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, Scheme};

/// The port on which a sidecar listens unless it is told otherwise.
pub const SIDECAR_PORT: u16 = 8199;

/// The key in the token's Secret that holds the only certificate which sidecars may show.
pub const SIDECAR_CERTIFICATE: &str = "sidecar.crt";

/// Reads each broker's store through the sidecar in its pod, instead of through Pinot's list. Pinot's list is used while a sidecar does not answer.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SidecarSpec {
    /// A Secret with the key `token`, labelled responsestore.dev/credentials=true. It is required if the policy has a credentialsSecret, and must be another Secret.
    pub token_secret: Option<Name>,
    /// The sidecar's port, on each broker's own host. Default: 8199.
    #[schemars(with = "Option<i32>", range(min = 1, max = 65535))]
    pub port: Option<NonZeroU16>,
    /// Whether the sidecar speaks http or https. With https, its certificate must be the `sidecar.crt` of tokenSecret, or if there is none, pass the policy's tlsSecret and serverName. Default: https if there is a `sidecar.crt`, or else the scheme of the brokers.
    pub scheme: Option<Scheme>,
}

impl SidecarSpec {
    pub fn port(&self) -> u16 {
        self.port.map_or(SIDECAR_PORT, u16::from)
    }
}
