//! What lives as long as the process.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::Api;
use tokio::sync::watch;

use super::{
    runs::active_runs::ActiveRuns,
    schedule::{scheduler::Scheduler, start_slots::StartSlots},
};
use crate::{
    api::ResponseStorePolicy,
    engine::Overlaps,
    run::{Environment, LastSecrets, Overrides, ResolvedSpec, Secrets},
    telemetry::Metrics,
};

pub struct Settings {
    pub identity: String,
    /// As `namespace/name`.
    pub lease: String,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub read_secrets: bool,
    pub environment: Environment,
}

/// A run that is cut off from the API server outlives its term, so that its true counts can still
/// be recorded. It keeps this, and nothing of the term but its fence.
pub struct Operator {
    pub(super) client: kube::Client,
    pub(super) settings: Settings,
    pub(super) metrics: Arc<Metrics>,
    pub(super) active_runs: ActiveRuns,
    pub(super) slots: StartSlots,
    pub(super) overlaps: Arc<Overlaps>,
    pub(super) old_crds: watch::Sender<bool>,
}

impl Operator {
    pub fn new(client: kube::Client, settings: Settings, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            client,
            settings,
            metrics,
            active_runs: ActiveRuns::default(),
            slots: StartSlots::default(),
            overlaps: Arc::default(),
            old_crds: watch::Sender::default(),
        })
    }

    pub(super) fn secrets(
        &self,
        namespace: &str,
        retry_for: Duration,
        last: LastSecrets,
    ) -> Secrets {
        let withheld =
            "the operator runs without access to Secrets (--no-secrets): ask its administrator";
        let api = || Api::namespaced(self.client.clone(), namespace);
        Secrets {
            api: self.settings.read_secrets.then(api).ok_or(withheld.into()),
            retry_for,
            last,
        }
    }

    pub(super) fn scheduler<'a>(&self, policy: &'a ResponseStorePolicy) -> Scheduler<'a> {
        let environment = &self.settings.environment;
        let timing = ResolvedSpec::new(&policy.spec, Overrides::default(), environment)
            .and_then(|_| policy.spec.timing());
        Scheduler::new(policy, timing, Timestamp::now()).with_old_crds(*self.old_crds.borrow())
    }
}
