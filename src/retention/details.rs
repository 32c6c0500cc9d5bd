//! What a listing said of its selected responses, beyond what each [`Response`] has room for.

use std::time::Duration;

use super::{Response, TableSets, extras::Extras};

#[derive(Debug, Default)]
pub struct Details {
    /// The time at which the responses were judged, by the broker's clock.
    pub now_ms: i64,
    pub sets: TableSets,
    pub(super) extras: Extras,
}

impl Details {
    pub fn age(&self, response: &Response) -> Duration {
        response.age(self.now_ms)
    }

    /// How long before the listing a client last fetched a page of it, if a sidecar saw that.
    pub fn since_read(&self, response: &Response) -> Option<Duration> {
        let ago_ms = self.now_ms.saturating_sub(self.extras.read_ms(response)?);
        Some(Duration::from_millis(ago_ms.try_into().unwrap_or(0)))
    }
}
