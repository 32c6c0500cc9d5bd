//! The runs that this process is executing: for each policy, at most one in each lane.

use std::{collections::HashMap, sync::Arc};

use futures::channel::mpsc;
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt, core::DeserializeGuard};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    api::{CleanupRun, Reason, ResponseStorePolicy},
    controller::{
        schedule::trigger::Trigger,
        watch::cache::{Policy, PolicyRef, policy_of},
    },
    run::Stop,
};

#[derive(Clone, Default)]
pub struct ActiveRuns(Arc<Shared>);

#[derive(Default)]
struct Shared {
    executions: watch::Sender<HashMap<PolicyRef, Vec<Execution>>>,
    listeners: Mutex<Vec<mpsc::UnboundedSender<PolicyRef>>>,
}

#[derive(Clone)]
pub struct Execution {
    policy_uid: Option<String>,
    generation: Option<i64>,
    pub run_uid: Option<String>,
    pub run_name: String,
    pub trigger: Trigger,
    /// Whether it has a `freeTo`.
    pub frees: bool,
    pub started: Timestamp,
    pub stop: Arc<Stop>,
}

/// Keeps an execution registered until it is dropped.
pub struct Registration {
    active_runs: ActiveRuns,
    policy: PolicyRef,
    pub execution: Execution,
}

impl ActiveRuns {
    pub fn register(
        &self,
        policy: &ResponseStorePolicy,
        run: &CleanupRun,
        stop: Stop,
    ) -> Registration {
        let execution = Execution::new(policy, run, stop, Timestamp::now());
        self.0.executions.send_modify(|executions| {
            let executions = executions.entry(policy_of(run)).or_default();
            executions.push(execution.clone());
        });
        Registration {
            active_runs: self.clone(),
            policy: policy_of(run),
            execution,
        }
    }

    pub fn of(&self, policy: &PolicyRef) -> Vec<Execution> {
        let executions = self.0.executions.borrow();
        executions.get(policy).cloned().unwrap_or_default()
    }

    pub fn stop_all(&self, reason: Reason, message: &str) {
        for execution in self.0.executions.borrow().values().flatten() {
            execution.stop.stop(reason, message);
        }
    }

    pub async fn idle(&self) {
        let mut executions = self.0.executions.subscribe();
        let _ = executions.wait_for(HashMap::is_empty).await;
    }

    /// The policies whose executions end from now on.
    pub fn endings(&self) -> mpsc::UnboundedReceiver<PolicyRef> {
        let (listener, endings) = mpsc::unbounded();
        self.0.listeners.lock().push(listener);
        endings
    }
}

impl Registration {
    /// Has the policy reconciled.
    pub fn end(self) {
        let (shared, policy) = (self.active_runs.0.clone(), self.policy.clone());
        drop(self);
        shared
            .listeners
            .lock()
            .retain(|listener| listener.unbounded_send(policy.clone()).is_ok());
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.active_runs.0.executions.send_modify(|all| {
            let executions = all.entry(self.policy.clone()).or_default();
            executions.retain(|other| !Arc::ptr_eq(&other.stop, &self.execution.stop));
            if executions.is_empty() {
                all.remove(&self.policy);
            }
        });
    }
}

impl Execution {
    pub fn new(policy: &ResponseStorePolicy, run: &CleanupRun, stop: Stop, now: Timestamp) -> Self {
        Self {
            policy_uid: policy.uid(),
            generation: policy.metadata.generation,
            run_uid: run.uid(),
            run_name: run.name_any(),
            trigger: Trigger::of(run),
            frees: run.spec.free_to.is_some(),
            started: now,
            stop: Arc::new(stop),
        }
    }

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
