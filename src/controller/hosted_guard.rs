//! A policy's guard, at work for as long as its generation and the term last.

use std::sync::Arc;

use futures::channel::mpsc;
use kube::ResourceExt;
use tokio::task::AbortHandle;
use tracing::{Instrument, error_span};

use super::{operator::Operator, watch::cache::PolicyRef};
use crate::{
    api::{ResponseStorePolicy, Runner},
    guard::{Guard, Surroundings},
    run::{Overrides, ResolvedSpec},
    sweep::Stores,
};

/// It stops looking when it is dropped, so a guard run keeps it until its deletes are counted.
pub struct HostedGuard {
    pub guard: Arc<Guard>,
    task: AbortHandle,
}

impl HostedGuard {
    /// `None` if the policy has no guard, or is invalid, suspended or being deleted.
    /// Whenever the guard has news, the policy is sent to `wake`.
    pub fn start(
        operator: &Arc<Operator>,
        runner: &Runner,
        policy: &ResponseStorePolicy,
        stores: &Arc<Stores>,
        wake: mpsc::UnboundedSender<PolicyRef>,
    ) -> Option<Self> {
        let is_off = policy.spec.is_suspended() || policy.metadata.deletion_timestamp.is_some();
        policy.spec.guard.as_ref().filter(|_| !is_off)?;
        let environment = &operator.settings.environment;
        let spec = ResolvedSpec::new(&policy.spec, Overrides::default(), environment).ok()?;
        let (namespace, name) = (policy.namespace()?, policy.name_any());
        let span = error_span!("guard", namespace, policy = name);
        let secrets = operator.secrets(&namespace, &spec);
        let connection = policy.spec.connection.clone().unwrap_or_default();
        let guard = Arc::new(Guard::new(spec, stores.clone()));

        let (operator, runner, kept) = (operator.clone(), runner.to_string(), guard.clone());
        let work = async move {
            let surroundings = Surroundings {
                environment: &operator.settings.environment,
                cluster: Some((&operator.client, &namespace)),
                runner: &runner,
                secrets,
                connection,
            };
            let mut state = kept.state();
            let tell = async {
                while state.changed().await.is_ok() {
                    let _ = wake.unbounded_send(PolicyRef::new(&name).within(&namespace));
                }
            };
            tokio::select! {
                () = tell => {}
                never = kept.keep(surroundings) => never,
            }
        };
        let task = tokio::spawn(work.instrument(span)).abort_handle();
        Some(Self { guard, task })
    }
}

impl Drop for HostedGuard {
    fn drop(&mut self) {
        self.task.abort();
    }
}
