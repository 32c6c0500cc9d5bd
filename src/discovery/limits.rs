//! From what a pod allows and what the policy says, to a broker's capacity.

use super::capacity::{Placement, Room};
use crate::{
    api::{Capacity, show_bytes},
    source::Broker,
};

/// On NFS a claim's size is only a token, and believing it would delete everything.
const LEAST_CLAIM: u64 = 100 << 20;

/// A pod's store, with the size of its room if that is known.
pub struct PodRoom {
    pub placement: Placement,
    pub bytes: Result<u64, String>,
    /// How many of the policy's brokers have a store of their own in that room.
    pub stores: u64,
}

impl PodRoom {
    pub fn apply_to(self, broker: &mut Broker, capacity: Option<Capacity>) {
        let claim = match &self.placement.room {
            Ok(Room::Claim(claim)) => Some(claim),
            _ => None,
        };
        let limit = self.bytes.and_then(|bytes| match claim {
            Some(claim) if bytes < LEAST_CLAIM => Err(format!(
                "its claim {claim} says {}, which is too small to be a real limit: set guard.capacity to a size",
                show_bytes(bytes)
            )),
            _ => Ok(bytes),
        });
        (broker.on_claim, broker.pod_limit) = (claim.is_some(), limit.clone().ok());
        let shared_claim = claim.filter(|_| self.stores > 1);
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
                    .filter(|&limit| size.0.saturating_mul(self.stores) > limit);
                let doubt = limit.map(|limit| match shared_claim {
                    Some(claim) => format!(
                        "{} brokers share the claim {claim} of {}: set sharedStore: true if they use one directory, or else write a capacity of at most {}",
                        self.stores,
                        show_bytes(limit),
                        show_bytes(limit / self.stores)
                    ),
                    None => format!(
                        "guard.capacity is {size}, and its pod allows {}: write that or less, or auto",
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

    fn broker(capacity: &str, room: Room, mebibytes: u64, stores: u64) -> Broker {
        let mut broker = Broker::new("b".into(), Err(Failure::new(Class::Fatal, "")));
        let pod_room = PodRoom {
            placement: Placement {
                room: Ok(room),
                doubt: None,
            },
            bytes: Ok(mebibytes * MI),
            stores,
        };
        pod_room.apply_to(&mut broker, capacity.parse().ok());
        broker
    }

    fn claim() -> Room {
        Room::Claim("data".into())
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
    fn a_written_capacity_stands_and_is_in_doubt_if_the_pod_allows_less() {
        for (broker, doubt) in [
            (
                broker("10Gi", Room::Bytes(0), 300, 1),
                Some("allows 300.0Mi"),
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
