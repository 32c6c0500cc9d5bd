//! A policy's guard, at work for as long as its generation and the term last.

use std::{sync::Arc, time::Duration};

use futures::channel::mpsc;
use kube::{Resource, ResourceExt};
use tokio::{task::AbortHandle, time::sleep};
use tracing::{Instrument, error_span, warn};

use super::{events::EventReason, operator::Operator, surge, watch::cache::PolicyRef};
use crate::{
    api::{Connection, ResponseStorePolicy, Runner},
    discovery::Discovery,
    engine::Fleet,
    guard::{Connect, Guard},
    pinot::Network,
    run::{LastSecrets, Overrides, ResolvedSpec, clients},
};

/// A store fills most easily while the API server is away, so its event is tried again.
const EVENT_RETRY: Duration = Duration::from_secs(5);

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
        (fleet, secrets): (&Arc<Fleet>, &LastSecrets),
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
        let (resources, surge) = (environment.resources.clone(), surge::carried_over(policy));
        let (guard, mut overruns) =
            Guard::new(&spec.settings, fleet.clone(), resources, write_rate, surge);
        let guard = Arc::new(guard);
        let host = Host {
            operator: operator.clone(),
            runner: runner.to_string(),
            connection: policy.spec.connection.clone().unwrap_or_default(),
            secrets: secrets.clone(),
            namespace,
            spec,
        };
        let (working, regarding) = (guard.clone(), policy.object_ref(&()));
        let work = async move {
            let tell = async {
                let mut state = working.state();
                while state.changed().await.is_ok() {
                    let _ = wake.unbounded_send(PolicyRef::new(&name).within(&host.namespace));
                }
            };
            let record_overruns = async {
                while let Some(note) = overruns.recv().await {
                    warn!("{note}");
                    let record = || {
                        host.operator
                            .record(&regarding, EventReason::Overrun, &note)
                    };
                    while record().await.is_err_and(|error| error.is_transient()) {
                        sleep(EVENT_RETRY).await;
                    }
                }
            };
            let connect = &host;
            tokio::select! {
                biased;
                () = tell => {}
                () = record_overruns => {}
                never = working.run(&connect) => never,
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
    secrets: LastSecrets,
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
            secrets,
            namespace,
            spec,
        } = *self;
        // The guard tries again by itself, and says meanwhile what is wrong.
        let secrets = operator.secrets(namespace, Duration::ZERO, secrets.clone());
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
