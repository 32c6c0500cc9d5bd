//! The request to one broker's sidecar.

use std::sync::Arc;

use futures::stream::BoxStream;

use super::{Access, Class, Endpoint, Entry, Failure};
use crate::sidecar::Overview;

pub struct SidecarClient {
    pub endpoint: Endpoint,
    pub access: Arc<Access>,
}

impl SidecarClient {
    pub fn new(endpoint: Endpoint, access: Arc<Access>) -> Self {
        Self { endpoint, access }
    }

    /// What the sidecar sees. The entries are all of them only if the stream ends with no error.
    /// With a `limit`, about that many are single responses, and the rest come in batches.
    pub async fn responses(
        &self,
        _limit: Option<usize>,
    ) -> Result<(Overview, BoxStream<'_, Result<Vec<Entry>, Failure>>), Failure> {
        Err(Failure::new(
            Class::Fatal,
            "this build has no client for it",
        ))
    }
}
