//! The way from a policy's spec to a run's status, which the controller and the commands share.

mod budget;
mod clients;
mod credentials;
mod notes;
mod outcome;
mod spec;
mod status;
mod stop;

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tokio::time::{sleep, timeout};

use crate::{
    api::{ApiDuration, Reason, RunStatus},
    engine::{Context, Discover, Fleet, Settings, overlap_note},
    guard::Guard,
    pinot::{Class, Network},
    sweep::{ListingObserver, Progress, Sweep},
};
pub use clients::{Cluster, clients, http_clients};
pub use credentials::{Credentials, LastSecrets, Login, Secrets};
pub use spec::{Environment, Overrides, ResolvedSpec, run_timeout};
pub use stop::{Cause, Stop};

/// How long deletes that are in flight may take to be counted, once a run is cut short.
const GRACE: Duration = Duration::from_millis(300);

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
    pub fleet: &'a Arc<Fleet>,
    pub observer: Option<&'a dyn ListingObserver>,
}

impl Run<'_> {
    /// Runs to the end or until it is cut short, and makes `status` final.
    pub async fn run(
        &self,
        credentials: impl Future<Output = Result<Credentials, Cause>>,
        status: RunStatus,
    ) -> RunStatus {
        let Self {
            spec,
            environment,
            cluster,
            runner,
            ..
        } = *self;
        let connecting = async {
            Ok(clients(
                spec,
                environment,
                cluster,
                runner,
                credentials.await?,
            ))
        };
        self.run_with(connecting, status).await
    }

    /// The same, with the brokers that `clients` gives.
    pub async fn run_with(
        &self,
        clients: impl Future<Output = Result<(impl Discover, Arc<dyn Network>), Cause>>,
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
            biased;
            result = async { self.sweep(clients.await?).await } => result.err(),
            () = cut_short => None,
        };
        self.conclude(status, &self.spec.settings, failed)
    }

    /// `status` with the counts so far.
    pub fn so_far(&self, mut status: RunStatus) -> RunStatus {
        self.progress
            .read(|report| status::update(&mut status, report, &self.spec.settings));
        status
    }

    /// Makes `status` final. `failed` is why the run failed as a whole, unless it was stopped first.
    fn conclude(
        &self,
        mut status: RunStatus,
        settings: &Settings,
        failed: Option<Cause>,
    ) -> RunStatus {
        let (cause, now) = (self.stop.cause().or(failed), Timestamp::now());
        (self.progress).read(|report| status::conclude(&mut status, report, settings, cause, now));
        status
    }

    /// Lets the guard delete under this run until the burst is over, and makes `status` final. A
    /// burst that outlasts `runTimeout` goes on under another run.
    pub async fn evict(&self, guard: &Guard, status: RunStatus) -> RunStatus {
        let progress = |report| self.progress.update(|progress| *progress = report);
        let times = [self.spec.run_timeout, GRACE];
        guard
            .evict(self.stop.clone(), self.stop.stopped(), times, progress)
            .await;
        // It says nothing of budgets, nor of the tables that its few brokers do not have.
        let settings = Settings {
            rules: Arc::default(),
            ..(*self.spec.settings).clone()
        };
        self.conclude(status, &settings, None)
    }

    async fn sweep(
        &self,
        (discovery, network): (impl Discover, Arc<dyn Network>),
    ) -> Result<(), Cause> {
        let resources = self.environment.resources.clone();
        let sweep = Sweep {
            context: Context::new(self.spec.settings.clone(), self.fleet.clone(), resources),
            network,
            fence: self.stop.clone(),
            turns: &self.environment.turns,
            observer: self.observer,
        };
        (sweep
            .run(&discovery, self.progress, &self.stop.awaited)
            .await)
            .map_err(|failure| match failure.class {
                Class::Unauthorized => Cause::new(Reason::Unauthorized, failure.message),
                _ => Cause::new(Reason::DiscoveryFailed, failure.message),
            })?;
        let overlap = overlap_note(&self.fleet.overlaps().unwrap_or_default());
        self.progress.update(|report| report.notes.extend(overlap));
        self.progress
            .read(|report| match (&report.unmatched, report.found) {
                (Some(unmatched), _) => Err(Cause::new(Reason::NoBrokers, unmatched)),
                (None, Some(0)) => Err(Cause::new(
                    Reason::NoBrokers,
                    report.missing.clone().unwrap_or_default(),
                )),
                _ => Ok(()),
            })
    }
}
