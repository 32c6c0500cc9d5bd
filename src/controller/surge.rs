//! The surge in a policy's status, from which a new leader or a changed spec starts.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use ring::digest::{SHA256, digest};

use crate::{
    api::{PolicyStatus, RememberedSurge, ResponseStorePolicy, show_bytes, whole_second},
    guard::{GuardState, Surge},
};

/// What the status remembers, unless that was learned of other brokers.
pub fn carried_over(policy: &ResponseStorePolicy) -> Option<Surge> {
    let remembered = policy.status.as_ref()?.scheduling.surge.as_ref()?;
    (remembered.brokers == brokers_hash(policy)).then(|| Surge {
        bytes: remembered.bytes,
        at_ms: remembered.time.0.as_millisecond(),
    })
}

/// Writes what the policy's guard has learned. Without a guard, as while the policy is suspended,
/// the surge is forgotten.
pub fn remember(
    status: &mut PolicyStatus,
    policy: &ResponseStorePolicy,
    guard: Option<&GuardState>,
) {
    let is_outdated = |it: &RememberedSurge| it.brokers != brokers_hash(policy);
    if guard.is_none() || status.scheduling.surge.as_ref().is_some_and(is_outdated) {
        status.surge = None;
        status.surge_time = None;
        status.scheduling.surge = None;
    }
    if let Some(surge) = guard.and_then(|guard| guard.surge) {
        status.surge = Some(show_bytes(surge.bytes));
        status.surge_time = time_of(surge);
    }
    if let Some(surge) = guard.and_then(|guard| guard.lasting_surge) {
        status.scheduling.surge = time_of(surge).map(|time| RememberedSurge {
            bytes: surge.bytes,
            time,
            brokers: brokers_hash(policy),
        });
    }
}

/// `None` if nothing has been written.
fn time_of(surge: Surge) -> Option<Time> {
    let time = Timestamp::from_millisecond(surge.at_ms).ok();
    time.filter(|_| surge.bytes > 0).map(whole_second)
}

fn brokers_hash(policy: &ResponseStorePolicy) -> String {
    let brokers = serde_json::json!(policy.spec.brokers).to_string();
    let hash = digest(&SHA256, brokers.as_bytes());
    hash.as_ref()[..8]
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const SURGE: Surge = Surge {
        bytes: 60 << 20,
        at_ms: 1_800_000_000_000,
    };

    fn policy(spec: Value, status: &PolicyStatus) -> ResponseStorePolicy {
        let mut policy = ResponseStorePolicy::new("pinot", serde_json::from_value(spec).unwrap());
        policy.status = Some(status.clone());
        policy
    }

    #[test]
    fn the_surge_outlasts_a_change_of_spec_but_not_other_brokers_or_a_suspension() {
        let spec = |url, interval| json!({"brokers": {"urls": [url]}, "interval": interval});
        let mut status = PolicyStatus::default();
        let learned = GuardState {
            surge: Some(SURGE),
            lasting_surge: Some(SURGE),
            ..GuardState::default()
        };
        let first = policy(spec("http://a", "5m"), &status);
        remember(&mut status, &first, Some(&learned));

        let slower = policy(spec("http://a", "1h"), &status);
        let other = policy(spec("http://b", "5m"), &status);
        assert_eq!([&slower, &other].map(carried_over), [Some(SURGE), None]);

        let starting = Some(&GuardState::default());
        for (policy, guard, is_kept) in [
            (&slower, starting, true),
            (&other, starting, false),
            (&slower, None, false),
        ] {
            let mut next = status.clone();
            remember(&mut next, policy, guard);
            assert_eq!(
                next,
                if is_kept {
                    status.clone()
                } else {
                    PolicyStatus::default()
                }
            );
        }
    }
}
