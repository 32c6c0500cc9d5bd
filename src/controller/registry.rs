//! The runs that this process is executing: at most one for each policy.

use std::{collections::HashMap, sync::Arc};

use futures::channel::mpsc;
use kube::{Resource, ResourceExt, core::DeserializeGuard, runtime::reflector::ObjectRef};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    api::{CleanupRun, Reason, ResponseStorePolicy},
    run::Stop,
};

pub type Policy = DeserializeGuard<ResponseStorePolicy>;
pub type PolicyRef = ObjectRef<Policy>;

pub fn policy_of(run: &CleanupRun) -> PolicyRef {
    ObjectRef::new(run.spec.policy.as_str()).within(&run.namespace().unwrap_or_default())
}

#[derive(Clone, Default)]
pub struct Registry(Arc<Shared>);

#[derive(Default)]
struct Shared {
    executions: watch::Sender<HashMap<PolicyRef, Execution>>,
    listeners: Mutex<Vec<mpsc::UnboundedSender<PolicyRef>>>,
}

#[derive(Clone)]
pub struct Execution {
    policy_uid: Option<String>,
    generation: Option<i64>,
    pub run_uid: Option<String>,
    pub stop: Arc<Stop>,
}

/// Keeps an execution registered until it is dropped.
pub struct Registration {
    registry: Registry,
    policy: PolicyRef,
    pub execution: Execution,
}

impl Registry {
    pub fn register(
        &self,
        policy: &ResponseStorePolicy,
        run: &CleanupRun,
        stop: Stop,
    ) -> Registration {
        let execution = Execution {
            policy_uid: policy.uid(),
            generation: policy.metadata.generation,
            run_uid: run.uid(),
            stop: Arc::new(stop),
        };
        self.0
            .executions
            .send_modify(|executions| drop(executions.insert(policy_of(run), execution.clone())));
        Registration {
            registry: self.clone(),
            policy: policy_of(run),
            execution,
        }
    }

    pub fn get(&self, policy: &PolicyRef) -> Option<Execution> {
        self.0.executions.borrow().get(policy).cloned()
    }

    pub fn stop_all(&self, reason: Reason, message: &str) {
        self.0
            .executions
            .borrow()
            .values()
            .for_each(|execution| execution.stop.stop(reason, message));
    }

    pub async fn idle(&self) {
        let _ = self
            .0
            .executions
            .subscribe()
            .wait_for(HashMap::is_empty)
            .await;
    }

    /// The policies whose executions end from now on.
    pub fn endings(&self) -> mpsc::UnboundedReceiver<PolicyRef> {
        let (listener, endings) = mpsc::unbounded();
        self.0.listeners.lock().push(listener);
        endings
    }
}

impl Registration {
    /// Has the policy reconciled. A start that fails does not, or it would be retried with no pause.
    pub fn end(self) {
        let (shared, policy) = (self.registry.0.clone(), self.policy.clone());
        drop(self);
        shared
            .listeners
            .lock()
            .retain(|listener| listener.unbounded_send(policy.clone()).is_ok());
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.registry
            .0
            .executions
            .send_modify(|executions| drop(executions.remove(&self.policy)));
    }
}

impl Execution {
    /// Stops the run unless `policy`, its policy's latest state, is still what it started from.
    pub fn check_policy(&self, policy: Option<&Policy>) {
        match policy.filter(|policy| {
            policy.uid() == self.policy_uid && policy.meta().deletion_timestamp.is_none()
        }) {
            None => self.stop.stop(Reason::Cancelled, "the policy was deleted"),
            Some(policy) if policy.meta().generation <= self.generation => {}
            Some(DeserializeGuard(Ok(policy))) if policy.spec.is_suspended() => self
                .stop
                .stop(Reason::Cancelled, "the policy was suspended"),
            Some(_) => self
                .stop
                .stop(Reason::Superseded, "the policy's spec changed"),
        }
    }

    /// Stops the run unless `run`, its record's latest state, is still open.
    pub fn check_run(&self, run: Option<&CleanupRun>) {
        match run.filter(|run| run.metadata.deletion_timestamp.is_none()) {
            None => self.stop.stop(Reason::Cancelled, "the run was deleted"),
            Some(run) if run.phase().is_final() => self.stop.stop(
                Reason::Interrupted,
                "the run's record was closed by another",
            ),
            Some(_) => {}
        }
    }
}
