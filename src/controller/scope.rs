//! What lives as long as a term: the caches, and what the leader remembers of each policy.

use std::{collections::HashMap, sync::Arc};

use kube::{ResourceExt, runtime::reflector::Store};
use parking_lot::Mutex;

use super::{
    cache::{Policy, PolicyRef, RunCache},
    operator::Operator,
    pauses::Pauses,
    plan::Memory,
};
use crate::{api::Runner, leader::Term};

/// One watched namespace, or all of them, for one term.
pub struct Scope {
    pub operator: Arc<Operator>,
    pub term: Term,
    pub policies: Store<Policy>,
    pub runs: RunCache,
    states: Mutex<HashMap<PolicyRef, Arc<PolicyState>>>,
}

/// What the API server does not hold of a policy. A new leader starts without it.
#[derive(Default)]
pub struct PolicyState {
    uid: Option<String>,
    pub memory: Mutex<Memory>,
    pub pauses: Mutex<Pauses>,
}

impl Scope {
    pub fn new(operator: Arc<Operator>, term: Term, policies: Store<Policy>) -> Arc<Self> {
        Arc::new(Self {
            operator,
            term,
            policies,
            runs: RunCache::default(),
            states: Mutex::default(),
        })
    }

    /// This process in this term.
    pub fn runner(&self) -> Runner {
        Runner {
            identity: self.operator.settings.identity.clone(),
            lease: self.operator.settings.lease.clone(),
            term: self.term.number(),
        }
    }

    /// A policy that is made again under the same name starts afresh.
    pub fn observe(&self, policy: &Policy) -> Arc<PolicyState> {
        let mut states = self.states.lock();
        let state = states.entry(PolicyRef::from_obj(policy)).or_default();
        if state.uid != policy.uid() {
            *state = Arc::new(PolicyState {
                uid: policy.uid(),
                ..PolicyState::default()
            });
        }
        state.clone()
    }

    pub fn state_of(&self, policy: &Policy) -> Option<Arc<PolicyState>> {
        let states = self.states.lock();
        let state = states.get(&PolicyRef::from_obj(policy));
        state.filter(|state| state.uid == policy.uid()).cloned()
    }

    pub fn forget(&self, policy: &PolicyRef) {
        self.states.lock().remove(policy);
    }

    /// Forgets the policies that a new list no longer has.
    pub fn forget_unlisted(&self) {
        let mut states = self.states.lock();
        states.retain(|policy, _| self.policies.get(policy).is_some());
    }
}
