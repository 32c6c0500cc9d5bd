//! What both directions of `setup` work with.

use std::time::Duration;

use super::{follow::Follower, live::Live, namespace::Namespace, user::User};

pub struct Session<'a> {
    pub namespace: Namespace,
    pub live: Live,
    pub user: &'a dyn User,
    pub timeout: Duration,
    /// The command that led to this workload, for the user to run again.
    pub command: String,
}

impl Session<'_> {
    pub fn follower(&self) -> Follower<'_> {
        Follower {
            namespace: &self.namespace,
            user: self.user,
            timeout: self.timeout,
        }
    }

    /// Tells the user of a step that has succeeded.
    pub fn done(&self, step: impl AsRef<str>) {
        self.user.done(step.as_ref());
    }
}
