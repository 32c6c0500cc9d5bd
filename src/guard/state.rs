//! What a guard tells the controller.

use super::Surge;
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
    pub surge: Option<Surge>,
    /// What a later guard should start from.
    pub lasting_surge: Option<Surge>,
    /// How many brokers there are. `None` until they have been found.
    pub brokers: Option<u64>,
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
