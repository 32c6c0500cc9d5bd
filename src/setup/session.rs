//! What both directions of `setup` work with.

use std::time::Duration;

use super::{live::Live, namespace::Namespace, user::User};

/// Between two reads of something that is waited for.
pub const PAUSE: Duration = Duration::from_millis(500);

pub struct Session<'a> {
    pub namespace: Namespace,
    pub live: Live,
    pub user: &'a dyn User,
    /// For the trial pod, for each broker, and for the policy.
    pub timeout: Duration,
    /// The command that led to this workload, for the user to run again.
    pub command: String,
}

impl Session<'_> {
    /// Tells the user of a step that has succeeded.
    pub fn done(&self, step: impl AsRef<str>) {
        self.user.done(step.as_ref());
    }
}
