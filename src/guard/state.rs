//! What a guard tells the controller.

use crate::api::{Fullest, Reason, Truth};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct GuardState {
    /// `None` until the first looks have ended.
    pub condition: Option<Guarded>,
    /// The brokers that need deletes, while there is no guard run.
    pub wanted: Vec<String>,
    /// What the guard is evicting or, if it is dry, would evict.
    pub activity: Option<String>,
    pub fullest: Option<Fullest>,
    /// `None` until a store has been judged.
    pub surge: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Guarded {
    pub status: Truth,
    pub reason: Reason,
    pub message: String,
    /// The message quotes errors and sizes, which vary. It is news only when this changes.
    pub(super) subject: String,
}

impl Guarded {
    pub(super) fn says_the_same(&self, other: &Self) -> bool {
        (self.reason, &self.subject) == (other.reason, &other.subject)
    }
}
