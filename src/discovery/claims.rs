//! The capacities of PersistentVolumeClaims.

use std::{collections::HashMap, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::capacity::Room;
use crate::{api::quantity_bytes, apiserver::call};

/// A claim is seldom resized, and never shrinks.
const FRESH_FOR: Duration = Duration::from_secs(60);
/// While the API server cannot be asked, the last answer serves.
const KEPT_FOR: Duration = Duration::from_secs(600);
const AT_ONCE: usize = 8;

/// By namespace and name.
#[derive(Debug, Default)]
pub struct Claims(Mutex<HashMap<(String, String), (Instant, u64)>>);

impl Claims {
    pub(super) async fn capacities(
        &self,
        client: &Client,
        namespace: &str,
        rooms: Vec<Result<Room, String>>,
    ) -> Vec<Result<u64, String>> {
        self.0
            .lock()
            .retain(|_, (read, _)| read.elapsed() < KEPT_FOR);
        let capacity = |room: Result<Room, String>| async move {
            match room? {
                Room::Bytes(bytes) => Ok(bytes),
                Room::Claim(name) => self.capacity(client, namespace, &name).await,
            }
        };
        stream::iter(rooms)
            .map(capacity)
            .buffered(AT_ONCE)
            .collect()
            .await
    }

    async fn capacity(&self, client: &Client, namespace: &str, name: &str) -> Result<u64, String> {
        let key = (namespace.to_owned(), name.to_owned());
        let known = self.0.lock().get(&key).copied();
        if let Some((_, bytes)) = known.filter(|(read, _)| read.elapsed() < FRESH_FOR) {
            return Ok(bytes);
        }
        let claims = Api::<PersistentVolumeClaim>::namespaced(client.clone(), namespace);
        let claim = match (call(claims.get(name)).await, known) {
            (Ok(claim), _) => claim,
            (Err(error), Some((_, bytes))) if error.is_transient() => return Ok(bytes),
            (Err(error), _) => return Err(format!("its claim {name} cannot be read: {error}")),
        };
        let storage = claim
            .status
            .and_then(|status| status.capacity?.remove("storage"));
        let bytes = (storage
            .and_then(|storage| quantity_bytes(&storage.0))
            .filter(|&bytes| bytes > 0))
        .ok_or_else(|| {
            format!("its claim {name} reports no capacity: set guard.capacity to a size")
        })?;
        self.0.lock().insert(key, (Instant::now(), bytes));
        Ok(bytes)
    }
}
