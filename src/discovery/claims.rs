//! What PersistentVolumeClaims say of themselves.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::capacity::Bound;
use crate::{api::quantity_bytes, apiserver::call};

/// A claim is seldom resized, and never shrinks.
const FRESH_FOR: Duration = Duration::from_secs(60);
/// While the API server cannot be asked, the last answer serves.
const KEPT_FOR: Duration = Duration::from_secs(600);
const AT_ONCE: usize = 8;

/// The room that a [`Bound`] stands for.
#[derive(Debug, Clone, Copy)]
pub(super) struct Allowance {
    pub bytes: u64,
    /// Whether it is a `ReadWriteMany` claim.
    pub is_shareable: bool,
}

/// By namespace and name.
#[derive(Debug, Default)]
pub struct Claims(Mutex<HashMap<(String, String), (Instant, Allowance)>>);

impl Claims {
    pub(super) async fn capacities(
        &self,
        client: &Client,
        namespace: &str,
        rooms: Vec<Result<Bound, String>>,
    ) -> Vec<Result<Allowance, String>> {
        self.0
            .lock()
            .retain(|_, (read, _)| read.elapsed() < KEPT_FOR);
        let capacity = |room: Result<Bound, String>| async move {
            match room? {
                Bound::Bytes(bytes) => Ok(Allowance {
                    bytes,
                    is_shareable: false,
                }),
                Bound::Claim(name) => self.capacity(client, namespace, &name).await,
            }
        };
        stream::iter(rooms)
            .map(capacity)
            .buffered(AT_ONCE)
            .collect()
            .await
    }

    async fn capacity(
        &self,
        client: &Client,
        namespace: &str,
        name: &str,
    ) -> Result<Allowance, String> {
        let key = (namespace.to_owned(), name.to_owned());
        let known = self.0.lock().get(&key).copied();
        if let Some((_, allowance)) = known.filter(|(read, _)| read.elapsed() < FRESH_FOR) {
            return Ok(allowance);
        }
        let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
        let claim = match (call(claims.get(name)).await, known) {
            (Ok(claim), _) => claim,
            (Err(error), Some((_, allowance))) if error.is_transient() => return Ok(allowance),
            (Err(error), _) => return Err(format!("its claim {name} cannot be read: {error}")),
        };
        let asked = claim.spec.iter().flat_map(|spec| &spec.access_modes);
        let granted = claim.status.iter().flat_map(|status| &status.access_modes);
        let is_shareable = asked
            .chain(granted)
            .flatten()
            .any(|mode| mode == "ReadWriteMany");
        let storage = claim
            .status
            .and_then(|status| status.capacity?.remove("storage"));
        let bytes = (storage
            .and_then(|storage| quantity_bytes(&storage.0))
            .filter(|&bytes| bytes > 0))
        .ok_or_else(|| {
            format!("its claim {name} reports no capacity: set guard.capacity to a size")
        })?;
        let allowance = Allowance {
            bytes,
            is_shareable,
        };
        self.0.lock().insert(key, (Instant::now(), allowance));
        Ok(allowance)
    }
}
