//! A policy's guard, at work for as long as its generation and the term last.

use std::sync::Arc;

use futures::channel::mpsc;
use kube::ResourceExt;
use tokio::task::AbortHandle;
use tracing::{Instrument, error_span};

use super::{operator::Operator, watch::cache::PolicyRef};
use crate::{
    api::{Connection, ResponseStorePolicy, Runner},
    discovery::Discovery,
    guard::{Connect, Guard},
    pinot::Network,
    run::{Overrides, ResolvedSpec, clients},
    source::Stores,
};

/// It stops looking when it is dropped, so a guard run keeps it until its deletes are counted.
pub struct HostedGuard {
    pub guard: Guard,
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
        let max_write_rate = policy
            .spec
            .guard
            .as_ref()
            .filter(|_| !is_off)?
            .max_write_rate;
        let write_rate = max_write_rate.map(|rate| rate.0);
        let environment = &operator.settings.environment;
        let spec = ResolvedSpec::new(&policy.spec, Overrides::default(), environment).ok()?;
        let (namespace, name) = (policy.namespace()?, policy.name_any());
        let span = error_span!("guard", namespace, policy = name);
        let (guard, task) = Guard::new();
        let (mut state, stores) = (guard.state(), stores.clone());
        let host = Host {
            operator: operator.clone(),
            runner: runner.to_string(),
            connection: policy.spec.connection.clone().unwrap_or_default(),
            namespace,
            spec,
        };
        let work = async move {
            let resources = &host.operator.settings.environment.resources;
            let tell = async {
                while state.changed().await.is_ok() {
                    let _ = wake.unbounded_send(PolicyRef::new(&name).within(&host.namespace));
                }
            };
            let (context, connect) = (resources.context(&host.spec.settings, &stores), &host);
            tokio::select! {
                () = tell => {}
                never = task.run(context, write_rate, &connect) => never,
            }
        };
        let task = tokio::spawn(work.instrument(span)).abort_handle();
        Some(Self { guard, task })
    }
}

/// All that a guard needs to get at its brokers.
struct Host {
    operator: Arc<Operator>,
    runner: String,
    connection: Connection,
    namespace: String,
    spec: ResolvedSpec,
}

impl<'a> Connect for &'a Host {
    type Clients = Discovery<'a>;

    async fn connect(&self) -> Result<(Discovery<'a>, Arc<dyn Network>), String> {
        let Host {
            operator,
            runner,
            connection,
            namespace,
            spec,
        } = *self;
        let secrets = operator.secrets(namespace, spec);
        let credentials = secrets.credentials(connection, spec.sidecar_token()).await;
        let credentials = credentials.map_err(|cause| cause.message)?;
        let (environment, cluster) = (
            &operator.settings.environment,
            (&operator.client, &**namespace),
        );
        Ok(clients(
            spec,
            environment,
            Some(cluster),
            runner,
            credentials,
        ))
    }
}

impl Drop for HostedGuard {
    fn drop(&mut self) {
        self.task.abort();
    }
}
