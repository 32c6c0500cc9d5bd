//! From what a pod allows and what the policy says, to a broker's capacity.

use super::{
    capacity::{Bound, Placement},
    claims::Allowance,
};
use crate::{
    api::{Capacity, show_bytes},
    engine::Member,
    retention::Volume,
};

/// On NFS a claim's size is only a token, and believing it would delete everything.
const LEAST_CLAIM: u64 = 100 << 20;

/// A pod's store, with the size of its room if that is known.
pub struct PodStore {
    pub placement: Placement,
    pub allowance: Result<Allowance, String>,
    /// How many of the policy's brokers are in that room.
    pub brokers: u64,
    /// Whether the policy says that they have one store.
    pub shared_store: bool,
}

impl PodStore {
    pub fn apply_to(self, broker: &mut Member, capacity: Option<Capacity>) {
        let claim = match &self.placement.room {
            Ok(Bound::Claim(claim)) => Some(claim),
            _ => None,
        };
        let is_unshared =
            self.brokers == 1 && self.allowance.as_ref().is_ok_and(|it| !it.is_shareable);
        broker.owns_volume = self.placement.is_private && (claim.is_none() || is_unshared);
        let stores = if self.shared_store { 1 } else { self.brokers };
        let limit = self.allowance.and_then(|Allowance { bytes, .. }| match claim {
            Some(claim) if bytes < LEAST_CLAIM => Err(format!(
                "its claim {claim} says {}, which is too small to be a real limit: set guard.capacity to a size",
                show_bytes(bytes)
            )),
            _ => Ok(bytes),
        });
        broker.pod_limit = limit.clone().ok();
        broker.volume = match claim {
            Some(_) => broker.pod_limit.map_or(Volume::Unknown, Volume::Sized),
            None => self.placement.volume,
        };
        let shared_claim = claim.filter(|_| stores > 1);
        let (found, too_large) = match (capacity, shared_claim) {
            (None, _) => return,
            (Some(Capacity::Auto), None) => (limit, None),
            (Some(Capacity::Auto), Some(claim)) => {
                let advice = "set sharedStore: true if they use one directory, or else a size";
                (
                    Err(format!("several brokers mount the claim {claim}: {advice}")),
                    None,
                )
            }
            (Some(Capacity::Fixed(size)), _) => {
                let limit = limit
                    .ok()
                    .filter(|&limit| size.0.saturating_mul(stores) > limit);
                let doubt = limit.map(|limit| match shared_claim {
                    Some(claim) => format!(
                        "{} brokers share the claim {claim} of {}: set sharedStore: true if they use one directory, or else write a capacity of at most {}",
                        stores,
                        show_bytes(limit),
                        show_bytes(limit / stores)
                    ),
                    None => format!(
                        "guard.capacity is {}, and its pod allows {}: write that or less, or auto",
 show_bytes(size.0),
                        show_bytes(limit)
                    ),
                });
                (Ok(size.0), doubt)
            }
        };
        (broker.capacity, broker.capacity_doubt) =
            (Some(found), too_large.or(self.placement.doubt));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pinot::{Class, Failure};

    const MI: u64 = 1 << 20;

    fn broker(capacity: &str, room: Bound, mebibytes: u64, stores: u64) -> Member {
        let mut broker = Member::new("b".into(), Err(Failure::new(Class::Fatal, "")));
        let pod_room = PodStore {
            placement: Placement {
                room: Ok(room),
                doubt: None,
                volume: Volume::Unknown,
                is_private: true,
            },
            allowance: Ok(Allowance {
                bytes: mebibytes * MI,
                is_shareable: false,
            }),
            brokers: stores,
            shared_store: false,
        };
        pod_room.apply_to(&mut broker, capacity.parse().ok());
        broker
    }

    fn claim() -> Bound {
        Bound::Claim("data".into())
    }

    #[test]
    fn auto_believes_no_tiny_claim_and_no_claim_that_holds_several_stores() {
        assert_eq!(broker("auto", claim(), 100, 1).capacity, Some(Ok(100 * MI)));
        for (broker, why) in [
            (broker("auto", claim(), 1, 1), "too small"),
            (broker("auto", claim(), 100, 2), "sharedStore"),
        ] {
            assert!(broker.capacity.unwrap().unwrap_err().contains(why));
        }
    }

    #[test]
    fn a_claim_belongs_to_its_pod_unless_another_broker_mounts_it() {
        let owned = [1, 2].map(|brokers| broker("auto", claim(), 100, brokers).owns_volume);
        assert_eq!(owned, [true, false]);
    }

    #[test]
    fn a_written_capacity_stands_and_is_in_doubt_if_the_pod_allows_less() {
        for (broker, doubt) in [
            (
                broker("10Gi", Bound::Bytes(0), 300, 1),
                Some("is 10.0Gi, and its pod allows 300.0Mi"),
            ),
            (broker("10Gi", claim(), 10_240, 3), Some("at most 3.3Gi")),
            (broker("10Gi", claim(), 10_240, 1), None),
            (broker("10Gi", claim(), 1, 3), None),
        ] {
            let found = broker.capacity_doubt;
            assert_eq!(broker.capacity, Some(Ok(10_240 * MI)));
            assert_eq!(found.is_some(), doubt.is_some(), "{found:?}");
            assert!(
                found.iter().all(|found| found.contains(doubt.unwrap())),
                "{found:?}"
            );
        }
    }
}
