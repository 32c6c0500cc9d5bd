//! What both directions of `setup` work with.

use std::time::Duration;

use super::{dialogue::Consent, follow::Follower, live::Live, namespace::Namespace};
use crate::cli::spinner::Spinner;

pub struct Session {
    pub namespace: Namespace,
    pub live: Live,
    pub consent: Consent,
    pub timeout: Duration,
    /// The command that led to this workload, for the user to run again.
    pub command: String,
    pub spinner: Spinner,
}

impl Session {
    pub fn follower(&self) -> Follower<'_> {
        Follower {
            namespace: &self.namespace,
            spinner: &self.spinner,
            timeout: self.timeout,
        }
    }

    /// Tells the user of a step that has succeeded.
    pub fn done(&self, step: impl AsRef<str>) {
        self.spinner.note(&format!("✓ {}", step.as_ref()));
    }
}
