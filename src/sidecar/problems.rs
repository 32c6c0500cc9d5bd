//! What keeps the sidecar from seeing everything. The log says when each problem begins and ends.

use tracing::{info, warn};

use super::notifications::Refusal;
use crate::protocol::Overview;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Problems {
    unreadable: bool,
    unmeasured: bool,
    truncated: bool,
    refusal: Option<Refusal>,
}

impl Problems {
    pub fn of(overview: &Overview, refusal: Option<Refusal>) -> Self {
        Self {
            unreadable: overview.unreadable > 0,
            unmeasured: overview.unmeasured > 0,
            truncated: overview.truncated,
            refusal,
        }
    }

    pub fn any(self) -> bool {
        self != Self::default()
    }

    /// No line names an entry, because the id of a stored response is a secret.
    pub fn log_changes_since(self, before: Self) {
        match (before.unreadable, self.unreadable) {
            (false, true) => warn!(
                "it has no permission to read some of the broker's files: \
                 give the broker the umask 022, or run the sidecar as the broker's user or group"
            ),
            (true, false) => info!("it can read all of the broker's files again"),
            _ => {}
        }
        match (before.unmeasured, self.unmeasured) {
            (false, true) => warn!(
                "some files that are no response are too many, too large or too damaged to measure: \
                 remove them from --data-dir and --temp-dir"
            ),
            (true, false) => info!("it measures all files again"),
            _ => {}
        }
        match (before.truncated, self.truncated) {
            (false, true) => warn!("the store has more responses than --max-responses"),
            (true, false) => info!("it holds all responses again"),
            _ => {}
        }
        match self.refusal {
            same if same == before.refusal => {}
            Some(refusal) => warn!("it cannot see every read of a cursor, because {refusal}"),
            None => info!("it sees which cursors are being read again"),
        }
    }
}
