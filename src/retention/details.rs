//! What a listing said of its selected responses, beyond what each [`Response`] has room for.

use std::{collections::HashMap, time::Duration};

use super::{Response, ResponseId, TableSets};

#[derive(Debug, Default)]
pub struct Details {
    /// The time at which the responses were judged, by the broker's clock.
    pub now_ms: i64,
    pub sets: TableSets,
    /// When a client last fetched a page of each, where a sidecar saw that.
    pub(super) read_ms: HashMap<ResponseId, i64>,
}

impl Details {
    pub fn age(&self, response: &Response) -> Duration {
        response.age(self.now_ms)
    }

    /// How long before the listing a client last fetched a page of it, if a sidecar saw that.
    pub fn since_read(&self, response: &Response) -> Option<Duration> {
        let ago_ms = self.now_ms.saturating_sub(*self.read_ms.get(&response.id)?);
        Some(Duration::from_millis(ago_ms.try_into().unwrap_or(0)))
    }
}
