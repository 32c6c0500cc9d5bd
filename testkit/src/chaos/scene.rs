//! The policies and the load that the faults strike.

use std::time::Duration;

/// Two policies on the same brokers, so that they also have to take turns. The first has a guard.
pub(super) const POLICIES: [&str; 2] = ["by-service", "by-pods"];
/// That of [`short_lease`](crate::cluster::short_lease).
pub(super) const RENEW_DEADLINE: Duration = Duration::from_secs(4);
/// The policies' `limits.concurrency`.
pub(super) const CONCURRENCY: usize = 4;
/// How long a response that arrives during the faults stays live.
pub(super) const LIFETIME: Duration = Duration::from_secs(2);

/// The guard's capacity, in MiB. Half of its low mark is more than the small responses ever take.
pub(super) const CAPACITY: u64 = 100;
/// The size of each response of the one table that the guard may evict from.
pub(super) const EXPORT: u64 = 1 << 20;
