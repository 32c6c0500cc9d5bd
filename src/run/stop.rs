//! Cutting a run short.

use std::sync::OnceLock;

use tokio_util::sync::CancellationToken;

use crate::{api::Reason, leader::Term, pinot::Fence};

/// Why a run failed as a whole.
#[derive(Debug, Clone, PartialEq)]
pub struct Cause {
    pub reason: Reason,
    pub message: String,
}

impl Cause {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }
}

/// A run's fence. Once it has closed it stays closed, and the first cause is the one that is told.
#[derive(Debug)]
pub struct Stop {
    term: Option<Term>,
    cause: OnceLock<Cause>,
    stopped: CancellationToken,
    pub(super) awaited: CancellationToken,
}

impl Stop {
    /// For the operator: closes by itself when the term ends.
    pub fn within(term: Term) -> Self {
        Self {
            term: Some(term),
            ..Self::by_hand()
        }
    }

    /// For a user's own sweep, which needs no Lease.
    pub fn by_hand() -> Self {
        Self {
            term: None,
            cause: OnceLock::new(),
            stopped: CancellationToken::new(),
            awaited: CancellationToken::new(),
        }
    }

    pub fn stop(&self, reason: Reason, message: impl Into<String>) {
        self.cause.get_or_init(|| Cause::new(reason, message));
        self.stopped.cancel();
    }

    /// Another run is waiting: end once only sick brokers remain.
    pub fn make_way(&self) {
        self.awaited.cancel();
    }

    pub fn cause(&self) -> Option<Cause> {
        self.cause.get().cloned()
    }

    pub async fn stopped(&self) {
        if let Some(term) = &self.term
            && self
                .stopped
                .run_until_cancelled(term.ended())
                .await
                .is_some()
        {
            self.lose_lease();
        }
        self.stopped.cancelled().await;
    }

    fn lose_lease(&self) {
        self.stop(Reason::Interrupted, "the operator lost its Lease");
    }
}

impl Fence for Stop {
    fn is_open(&self) -> bool {
        if self.term.as_ref().is_some_and(|term| !term.is_held()) {
            self.lose_lease();
        }
        self.cause.get().is_none()
    }
}
