//! Runs policies while this process leads: schedule, guard, run, reap, prune, status.
//!
//! A reconcile never awaits a sweep. It asks [`plan`] for steps, confirms what each rests on against
//! the API server, and applies it; a step that starts a run hands it to a task of its own. Every
//! write is compare-and-swap. The caches only say when there is something to look at.

mod events;
mod farewell;
mod hosted_guard;
pub mod installed_crds;
mod operator;
mod pauses;
mod plan;
mod reconcile;
mod runs;
mod schedule;
mod scope;
mod step;
mod surge;
mod watch;

use std::sync::Arc;

use futures::{StreamExt, future::join_all};
use kube::runtime::{Controller, controller::Config};

use crate::{
    api::Reason,
    leader::{Leadership, Term},
};
pub use operator::{Operator, Settings};
use runs::orphans;
use schedule::scheduler;
use watch::Watches;

/// Reconciles at once, which bounds the requests to the API server.
const RECONCILES: u16 = 16;

impl Operator {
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
                never = self.follow_crds() => never,
                _ = join_all(namespaces.iter().map(|&namespace| self.lead(namespace, term.clone()))) => {}
            }
            self.metrics.retain(|_| false);
        }
    }

    /// Stops all deletes at once, and returns when every run has been recorded as interrupted.
    pub async fn shut_down(&self) {
        let message = format!(
            "the operator {} {}",
            self.settings.identity,
            scheduler::SHUT_DOWN
        );
        self.active_runs.stop_all(Reason::Interrupted, &message);
        self.active_runs.idle().await;
    }

    async fn lead(self: &Arc<Self>, namespace: Option<&str>, term: Term) {
        let Watches {
            scope,
            policies,
            woken,
            relisted,
        } = watch::start(self, namespace, term);
        let reconciles = Controller::for_stream(policies, scope.policies.clone())
            .reconcile_on(woken)
            .reconcile_on(self.active_runs.endings())
            .reconcile_all_on(relisted)
            .with_config(Config::default().concurrency(RECONCILES))
            .run(
                reconcile::reconcile,
                |_, &never, _| match never {},
                scope.clone(),
            );
        tokio::join!(
            reconciles.for_each(async |_| {}),
            orphans::reap_without_policy(&scope)
        );
    }
}
