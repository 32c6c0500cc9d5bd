//! What a check has found of a sidecar, and what Pinot's list has given the next check to go by.

use crate::{
    pinot::{Entry, Failure},
    protocol::{BrokerId, Overview},
    retention::{Listing, SidecarTrouble},
};

#[derive(Debug, Clone, PartialEq)]
pub enum Check {
    Agreed,
    /// The sidecar shows no response, so there is nothing to agree on.
    Empty(Overview),
    /// Only Pinot's list can tell whether the responses there are this broker's.
    OwnerUnknown,
    Failed(SidecarTrouble),
}

impl Check {
    /// Adds what was found of the sidecar to a list that Pinot has given in its place.
    pub(super) fn annotate(&self, listing: &mut Listing) {
        match self {
            Self::Failed(trouble) => listing.origin_mut().sidecar_trouble = Some(trouble.clone()),
            // Even if it watches another directory, no delete can come of that.
            Self::Empty(overview) if listing.responses().is_empty() => {
                listing.origin_mut().overview = Some(*overview);
            }
            _ => {}
        }
    }
}

/// Adds what was found of the sidecar to the failure of a list that was to take its place.
pub(super) fn explain(check: Option<&Check>, mut failure: Failure) -> Failure {
    if let Some(Check::Failed(trouble)) = check {
        failure.message = format!("{failure}; it {}", trouble.explain());
    }
    failure
}

/// What Pinot's last complete list has shown of a broker since it started.
#[derive(Debug, Clone)]
pub(super) struct PinotList {
    /// By the broker's clock.
    pub began_ms: i64,
    pub newest: Option<Entry>,
    /// From the last list that had any response.
    pub broker: Option<BrokerId>,
}

impl PinotList {
    pub fn new(earlier: Option<Self>, listing: &Listing, newest: Option<Entry>) -> Self {
        let broker_before = earlier.and_then(|it| it.broker);
        Self {
            began_ms: listing.now_ms(),
            broker: newest.as_ref().map_or(broker_before, |it| it.broker),
            newest,
        }
    }
}
