//! What lives as long as a term: the caches, and what the leader remembers of each policy.

use std::{collections::HashMap, sync::Arc};

use futures::channel::mpsc;
use kube::{Resource, ResourceExt, runtime::reflector::Store};
use parking_lot::Mutex;

use super::{
    hosted_guard::HostedGuard,
    operator::Operator,
    pauses::Pauses,
    plan::Memory,
    watch::cache::{Policy, PolicyRef, RunCache},
};
use crate::{
    api::{ResponseStorePolicy, Runner},
    engine::{Fleet, Membership},
    leader::Term,
    run::LastSecrets,
};

/// One watched namespace, or all of them, for one term.
pub struct Scope {
    pub operator: Arc<Operator>,
    pub term: Term,
    pub policies: Store<Policy>,
    pub runs: RunCache,
    states: Mutex<HashMap<PolicyRef, Arc<PolicyState>>>,
    /// Has a policy reconciled.
    wake: mpsc::UnboundedSender<PolicyRef>,
}

/// What the API server does not hold of a policy. A new leader starts without it.
#[derive(Default)]
pub struct PolicyState {
    uid: Option<String>,
    pub memory: Mutex<Memory>,
    pub pauses: Mutex<Pauses>,
    pub fleet: Arc<Fleet>,
    pub secrets: LastSecrets,
    /// The latest generation that has been seen, and its guard.
    guard: Mutex<(Option<i64>, Option<Arc<HostedGuard>>)>,
}

impl Scope {
    pub fn new(
        operator: Arc<Operator>,
        term: Term,
        policies: Store<Policy>,
        wake: mpsc::UnboundedSender<PolicyRef>,
    ) -> Arc<Self> {
        Arc::new(Self {
            operator,
            term,
            policies,
            runs: RunCache::default(),
            states: Mutex::default(),
            wake,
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

    /// A policy that is made again under the same name starts afresh. Its guard starts here, so
    /// that a new leader looks at once, however many reconciles are waiting.
    pub fn observe(&self, policy: &Policy) -> Arc<PolicyState> {
        let mut states = self.states.lock();
        let state = states.entry(PolicyRef::from_obj(policy)).or_default();
        if state.uid != policy.uid() {
            let status = policy.0.as_ref().ok().and_then(|it| it.status.as_ref());
            let refusals = status.map(|it| it.scheduling.refusals.clone());
            *state = Arc::new(PolicyState {
                uid: policy.uid(),
                fleet: Fleet::inheriting(refusals.unwrap_or_default()).into(),
                ..PolicyState::default()
            });
            let (namespace, name) = (policy.namespace().unwrap_or_default(), policy.name_any());
            *state.fleet.membership.lock() =
                Some(Membership::new(&self.operator.overlaps, &namespace, &name));
        }
        if policy.0.as_ref().is_ok_and(|it| it.spec.is_suspended()) {
            state
                .fleet
                .membership
                .lock()
                .iter_mut()
                .for_each(Membership::leave);
        }
        match &policy.0 {
            Ok(policy) => drop(self.guard_of(state, policy)),
            Err(_) => *state.guard.lock() = (policy.meta().generation, None),
        }
        state.clone()
    }

    /// The guard of just this generation, which takes the place of an earlier one's.
    pub fn guard_of(
        &self,
        state: &PolicyState,
        policy: &ResponseStorePolicy,
    ) -> Option<Arc<HostedGuard>> {
        let (generation, guard) = &mut *state.guard.lock();
        if *generation < policy.metadata.generation {
            let (runner, wake) = (self.runner(), self.wake.clone());
            *generation = policy.metadata.generation;
            *guard = HostedGuard::start(
                &self.operator,
                &runner,
                policy,
                (&state.fleet, &state.secrets),
                wake,
            )
            .map(Arc::new);
        }
        guard
            .clone()
            .filter(|_| *generation == policy.metadata.generation)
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
