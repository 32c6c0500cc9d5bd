//! Runs policies while this process leads: schedule, run, reap, prune, status.
//!
//! A reconcile never awaits a sweep. It takes the steps that [`plan`] chooses, and the last of them
//! may hand a run to a task in the [`Registry`]. Every write is compare-and-swap, on an object read
//! from the API server; the caches only say when there is something to look at.

mod calendar;
mod closing;
mod events;
mod execute;
mod outlook;
mod plan;
mod reconcile;
mod records;
mod registry;
mod strays;
mod watch;

use std::sync::Arc;

use futures::{StreamExt, future::join_all};
use kube::runtime::{Controller, controller::Config};

use crate::{
    api::Reason,
    leader::{Leadership, Term},
    run::Environment,
    telemetry::Metrics,
};
use calendar::Calendar;
use closing::Overlaps;
use registry::Registry;
use watch::{Caches, Watches};

/// Reconciles at once, which bounds the requests to the API server.
const RECONCILES: u16 = 16;

pub struct Settings {
    pub identity: String,
    /// As `namespace/name`.
    pub lease: String,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub read_secrets: bool,
    pub environment: Environment,
}

/// What lives as long as the process. A run that is cut off from the API server outlives its term,
/// so that its true counts can still be recorded.
pub struct Operator {
    client: kube::Client,
    settings: Settings,
    metrics: Arc<Metrics>,
    registry: Registry,
    calendar: Calendar,
    overlaps: Overlaps,
}

/// One watched namespace, or all of them, for one term.
struct Scope {
    operator: Arc<Operator>,
    term: Term,
    caches: Caches,
}

impl Operator {
    pub fn new(client: kube::Client, settings: Settings, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new(Self {
            client,
            settings,
            metrics,
            registry: Registry::default(),
            calendar: Calendar::default(),
            overlaps: Overlaps::default(),
        })
    }

    /// Works during each term, and stands by in between. A standby watches nothing but the Lease.
    pub async fn serve(self: &Arc<Self>, mut leadership: Leadership) {
        let namespaces = match self.settings.namespaces.as_slice() {
            [] => vec![None],
            some => some
                .iter()
                .map(|namespace| Some(namespace.as_str()))
                .collect(),
        };
        loop {
            let term = leadership.acquired().await;
            tokio::select! {
                () = term.ended() => {}
                _ = join_all(namespaces.iter().map(|&namespace| self.lead(namespace, term.clone()))) => {}
            }
            self.metrics.retain(|_| false);
        }
    }

    /// Stops all deletes at once, and returns when every run has been recorded as interrupted.
    pub async fn shut_down(&self) {
        self.registry.stop_all(
            Reason::Interrupted,
            &format!("the operator {} was shut down", self.settings.identity),
        );
        self.registry.idle().await;
    }

    async fn lead(self: &Arc<Self>, namespace: Option<&str>, term: Term) {
        let Watches {
            caches,
            policies,
            runs,
            relisted,
        } = watch::start(self, namespace);
        let controller = Controller::for_stream(policies, caches.policies.clone())
            .reconcile_on(runs)
            .reconcile_on(self.registry.endings())
            .reconcile_all_on(relisted)
            .with_config(Config::default().concurrency(RECONCILES));
        let scope = Arc::new(Scope {
            operator: self.clone(),
            term,
            caches,
        });
        let reconciles = controller.run(reconcile::reconcile, reconcile::on_error, scope.clone());
        tokio::join!(reconciles.for_each(async |_| {}), strays::tend(&scope));
    }
}
