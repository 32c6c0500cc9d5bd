//! The way from a policy's spec to a run's status, which the controller and the commands share.

mod budget;
mod contact;
mod credentials;
mod notes;
mod outcome;
mod spec;
mod status;
mod stop;
mod words;

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tokio::time::{sleep, timeout};

use crate::{
    api::{ApiDuration, Reason, RunStatus},
    discovery::explain_empty,
    pinot::Class,
    sweep::{ListingObserver, Progress, Stores, Sweep},
};
pub use contact::{Cluster, Contact};
pub use credentials::{Credentials, Login, Secrets};
pub use spec::{Environment, Overrides, ResolvedSpec, run_timeout};
pub use stop::{Cause, Stop};

/// How long deletes that are in flight may take to be counted, once a run is cut short.
pub const GRACE: Duration = Duration::from_millis(300);

/// One run of a [`ResolvedSpec`].
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub spec: &'a ResolvedSpec,
    pub environment: &'a Environment,
    pub cluster: Cluster<'a>,
    /// Who runs it, as brokers' access logs will show.
    pub runner: &'a str,
    pub stop: &'a Arc<Stop>,
    pub progress: &'a Progress,
    pub stores: &'a Stores,
    pub observer: Option<&'a dyn ListingObserver>,
}

impl Run<'_> {
    /// Runs to the end or until it is cut short, and makes `status` final.
    pub async fn run(
        &self,
        credentials: impl Future<Output = Result<Credentials, Cause>>,
        status: RunStatus,
    ) -> RunStatus {
        let cut_short = async {
            let limit = self.spec.run_timeout;
            if timeout(limit, self.stop.stopped()).await.is_err() {
                let advice = "raise limits.runTimeout if it is only slow";
                let message = format!("the run took longer than {} ({advice})", ApiDuration(limit));
                self.stop.stop(Reason::Timeout, message);
            }
            sleep(GRACE).await;
        };
        let failed = tokio::select! {
            result = async { self.sweep(credentials.await?).await } => result.err(),
            () = cut_short => None,
        };
        self.conclude(status, failed)
    }

    /// `status` with the counts so far.
    pub fn so_far(&self, mut status: RunStatus) -> RunStatus {
        self.progress
            .read(|report| status::update(&mut status, report, &self.spec.settings));
        status
    }

    /// Makes `status` final. `failed` is why the run failed as a whole, unless it was stopped first.
    pub fn conclude(&self, mut status: RunStatus, failed: Option<Cause>) -> RunStatus {
        let (cause, now) = (self.stop.cause().or(failed), Timestamp::now());
        (self.progress)
            .read(|report| status::conclude(&mut status, report, &self.spec.settings, cause, now));
        status
    }

    async fn sweep(&self, credentials: Credentials) -> Result<(), Cause> {
        let contact = Contact::new(self.spec, self.environment, self.runner, credentials);
        self.stores.use_source(format!("{:?}", self.spec.source));
        let sweep = Sweep {
            settings: &self.spec.settings,
            access: &contact.brokers,
            fence: &**self.stop,
            resources: &self.environment.resources,
            stores: self.stores,
            observer: self.observer,
        };
        let discovery = contact.discovery(self.cluster);
        (sweep
            .run(&discovery, self.progress, &self.stop.awaited)
            .await)
            .map_err(|failure| match failure.class {
                Class::Unauthorized => Cause::new(Reason::Unauthorized, failure.message),
                _ => Cause::new(Reason::DiscoveryFailed, failure.message),
            })?;
        self.progress
            .read(|report| match (&report.unmatched, report.found) {
                (Some(unmatched), _) => Err(Cause::new(Reason::NoBrokers, unmatched)),
                (None, Some(0)) => Err(Cause::new(
                    Reason::NoBrokers,
                    explain_empty(&self.spec.source),
                )),
                _ => Ok(()),
            })
    }
}
