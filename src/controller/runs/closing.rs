//! Closing the books on a run: reaping it if it is an orphan, and counting it exactly once.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tracing::warn;

use super::{findings::Findings, records::Records};
use crate::{
    api::{CleanupRun, Phase, Reason, ResponseStorePolicy, RunStatus, Runner},
    apiserver::Error,
    controller::{operator::Operator, schedule::trigger::Lane},
};

/// An orphan's final status, as `me` writes it. It keeps the counts that its runner last wrote.
pub fn reaped(mut status: RunStatus, me: &Runner, now: Timestamp) -> RunStatus {
    let what = match &status.runner {
        Some(runner) if runner == me => format!(
            "the API server refused this run's result: see the log of {}",
            runner.identity
        ),
        Some(Runner { identity, term, .. }) => format!(
            "{identity} (term {term}) left this run unfinished: it crashed or lost its Lease"
        ),
        None => "an unknown runner left this run unfinished".into(),
    };
    let message = format!("{what}. The counts are lower bounds");
    status.finish(Phase::Failed, Reason::Interrupted, &message, now);
    status
}

impl Operator {
    pub async fn reap(
        &self,
        records: &Records,
        run: &CleanupRun,
        me: &Runner,
    ) -> Result<CleanupRun, Error> {
        let status = reaped(run.status.clone().unwrap_or_default(), me, Timestamp::now());
        let run = records.write_run(run, status).await?;
        let runner = run.runner().map(|runner| &runner.identity);
        warn!(namespace = run.namespace(), policy = %run.spec.policy, run = run.name_any(), runner, "reaped");
        self.metrics.count_run(&run);
        Ok(run)
    }

    /// One compare-and-swap frees the lane, which `run` must hold, and adds to the totals.
    pub async fn settle(
        &self,
        records: &Records,
        policy: &ResponseStorePolicy,
        (lane, run): (Lane, &CleanupRun),
        findings: &Findings,
    ) -> Result<ResponseStorePolicy, Error> {
        let status = (self.scheduler(policy)).settle(lane, run, findings, &self.slots);
        let policy = records.write_policy(policy, status).await?;
        self.emit_result(&policy, run).await;
        Ok(policy)
    }
}
