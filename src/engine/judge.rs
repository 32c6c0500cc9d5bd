//! Judges one store from its listings, for the guard, for runs and for `inspect` alike.

use super::{Member, Settings};
use crate::retention::{Burst, Fullness, Listing, Recent, evict, free_to};

/// Applies rule 4 to the complete listings of a store that these brokers have. Those of a shared
/// store must have been [joined](join_shared).
pub fn judge_store<'a>(
    settings: &Settings,
    brokers: impl Iterator<Item = &'a Member>,
    listings: &mut [&mut Listing],
    recent: Recent,
    burst: Burst,
) -> Option<Fullness> {
    if let Some(target) = settings.rules.free_to {
        free_to(listings, target.into());
        return None;
    }
    let limit = brokers
        .map(Member::limit)
        .min_by_key(|it| it.capacity.unwrap_or(u64::MAX))?;
    evict(listings, limit, recent, burst)
}

/// Every sidecar of a shared store shows what departed brokers left. This leaves that in one of the
/// `listings`, or in none if one of Pinot's lists may have the same responses under another host.
pub fn join_shared(listings: &mut [&mut Listing]) {
    let mut is_counted = listings.iter().any(|listing| listing.origin().misnamed);
    for listing in listings {
        if is_counted {
            listing.drop_foreign();
        }
        is_counted |= listing.responses().iter().any(|response| response.foreign);
    }
}
