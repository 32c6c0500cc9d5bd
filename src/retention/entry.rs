//! One entry of a list, from Pinot or from a sidecar.

use super::ResponseId;
use crate::protocol::{Batch, BrokerId};

/// What a broker says of one response. `None` is missing, unreadable or said twice.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub id: Option<ResponseId>,
    pub submitted_ms: Option<i64>,
    pub expires_ms: Option<i64>,
    pub bytes: Option<u64>,
    pub broker: Option<BrokerId>,
    pub broker_host: Option<String>,
    pub broker_port: Option<u16>,
    /// Empty if the entry names none.
    pub tables: Option<Vec<String>>,
    /// What the response really takes on disk. Only a sidecar knows.
    pub disk: Option<u64>,
    /// When a client last fetched a page of it. Only a sidecar knows.
    pub read_ms: Option<i64>,
    /// Whether only an earlier listing has shown it to be paged. See [`Self::recall`].
    pub is_recalled: bool,
    /// Whether a sidecar has said that it watches the response for reads.
    pub is_watched: bool,
    /// Set if the entry stands for several responses, which a sidecar has summed up.
    pub batch: Option<Batch>,
}

impl Default for Entry {
    fn default() -> Self {
        Self {
            id: None,
            submitted_ms: None,
            expires_ms: None,
            bytes: None,
            broker: None,
            broker_host: None,
            broker_port: None,
            tables: Some(Vec::new()),
            disk: None,
            read_ms: None,
            is_recalled: false,
            is_watched: false,
            batch: None,
        }
    }
}

impl Entry {
    /// Takes in the read that an earlier listing had of this response.
    pub fn recall(&mut self, read_ms: Option<i64>) {
        self.is_recalled = self.read_ms.is_none() && read_ms.is_some();
        self.read_ms = self.read_ms.max(read_ms);
    }

    /// See [`ResponseId::key`].
    pub fn key(&self) -> Option<u64> {
        Some(self.id.as_ref()?.key(self.submitted_ms?))
    }
}
