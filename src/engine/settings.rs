//! What a run or a guard is given: its rules and its limits.

use std::{sync::Arc, time::Duration};

use crate::retention::Rules;

const DEFAULT_CONCURRENCY: usize = 4;

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub rules: Arc<Rules>,
    pub dry_run: bool,
    /// Whether the policy is neither dry nor suspended, whatever this run is.
    pub is_live_policy: bool,
    /// Only the brokers of these names.
    pub only: Option<Vec<String>>,
    /// Whether a name in `only` that no broker has is passed over.
    pub retry: bool,
    /// Whether a guard is at work on these brokers, so that a run leaves rule 4 to it.
    pub guarded: bool,
    /// Whether a user has asked for this run, and no schedule.
    pub by_user: bool,
    pub shared_store: bool,
    pub sidecar: bool,
    pub log_expired: bool,
    /// As the user wrote it. It is then never exceeded.
    pub max_concurrency: Option<usize>,
    pub brokers_at_once: usize,
    pub deletes_per_second: Option<u64>,
    pub request_timeout: Duration,
    pub list_timeout: Duration,
    pub retry_for: Duration,
}

impl Settings {
    /// How many deletes are in flight on one broker, unless a guard needs more.
    pub fn concurrency(&self) -> usize {
        self.max_concurrency.unwrap_or(DEFAULT_CONCURRENCY)
    }
}
