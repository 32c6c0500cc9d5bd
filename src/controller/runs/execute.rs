//! Executes one run, from `Running` in the API to its place in the policy's totals.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use kube::ResourceExt;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use super::{
    active_runs::{Execution, Registration},
    cadence::{Cadence, Due, PROGRESS_EVERY},
    findings::Findings,
    records::Records,
};
use crate::{
    api::{CleanupRun, REQUESTED_BY_ANNOTATION, Reason, ResponseStorePolicy, RunStatus, Runner},
    apiserver::Error,
    controller::{events::EventReason, hosted_guard::HostedGuard, operator::Operator},
    engine::{Fleet, Report},
    guard::evicting,
    pinot::clean,
    run::{LastSecrets, ResolvedSpec, Run},
    sweep::Progress,
    telemetry::Counted,
};

const RECHECK_EVERY: Duration = Duration::from_secs(10);
/// How long deletes go on after the policy was last known to be unchanged.
const UNCONFIRMED: Duration = Duration::from_secs(9);
const CONFIRM_EVERY: Duration = Duration::from_secs(3);
/// A question that is not answered so soon may be on a dead connection, and is asked on another.
const ASK_AGAIN: Duration = Duration::from_secs(1);
const WRITE_RETRY: Duration = Duration::from_millis(500);
const CONFLICT_RETRY: Duration = Duration::from_millis(50);
/// A write that is refused so often is left to the reconciler, whose pauses are longer.
const REFUSALS: u32 = 20;

pub struct Executor {
    pub operator: Arc<Operator>,
    pub records: Records,
    pub registration: Registration,
    pub policy: ResponseStorePolicy,
    /// The record as last written or read.
    pub run: CleanupRun,
    pub fleet: Arc<Fleet>,
    pub secrets: LastSecrets,
    pub counted: Counted,
}

impl Executor {
    /// With a `guard`, it is that guard's run.
    pub async fn execute(mut self, spec: ResolvedSpec, guard: Option<Arc<HostedGuard>>) {
        let requested_by = self
            .run
            .annotations()
            .get(REQUESTED_BY_ANNOTATION)
            .map(|user| clean(user));
        info!(dry_run = spec.settings.dry_run, requested_by, "run started");
        let (started, progress) = (Instant::now(), Progress::default());
        let result = self.sweep(&spec, &progress, guard).await;
        info!(phase = ?result.phase, reason = result.reason, outcome = result.message, "run finished");
        progress.read(|report| {
            self.operator
                .metrics
                .count_progress(&self.run, report, &mut self.counted)
        });

        let record: Write<RunStatus> = |this, result| Box::pin(this.record(result));
        if !self
            .until_it_lands("the run's final status", record, &result)
            .await
        {
            return self.registration.end();
        }
        self.operator.metrics.count_run(&self.run);
        self.operator.metrics.time_run(started.elapsed());
        let findings =
            progress.read(|report| Findings::of_report(report, &self.fleet, &spec.settings));
        let settle: Write<Findings> = |this, findings| Box::pin(this.settle(findings));
        self.until_it_lands("the policy's totals", settle, &findings)
            .await;

        let left = progress.read(|report| {
            let left = report
                .brokers
                .iter()
                .filter(|(_, broker)| broker.has_left());
            left.map(|(name, _)| name.as_str())
                .collect::<Vec<_>>()
                .join(", ")
        });
        let name = self.run.name_any();
        let during = (!left.is_empty())
            .then(|| format!("{name}: left during the run and did not come back: {left}"));
        // The lane is free first: the next run does not wait for events.
        self.registration.end();
        for note in during.into_iter().chain(self.fleet.take_departures()) {
            self.operator
                .emit(&self.policy, EventReason::BrokerLeft, &note)
                .await;
        }
    }

    async fn sweep(
        &mut self,
        spec: &ResolvedSpec,
        progress: &Progress,
        guard: Option<Arc<HostedGuard>>,
    ) -> RunStatus {
        let (operator, execution) = (self.operator.clone(), self.registration.execution.clone());
        let (namespace, running) = (
            self.run.namespace().unwrap_or_default(),
            self.run.status.clone().unwrap_or_default(),
        );
        let runner = self.run.runner().map(Runner::to_string).unwrap_or_default();
        let fleet = self.fleet.clone();
        let run = Run {
            spec,
            environment: &operator.settings.environment,
            cluster: Some((&operator.client, &namespace)),
            runner: &runner,
            stop: &execution.stop,
            progress,
            fleet: &fleet,
            observer: None,
        };
        let secrets = operator.secrets(&namespace, spec.settings.retry_for, self.secrets.clone());
        let connection = self.policy.spec.connection.clone().unwrap_or_default();

        let deleting = async {
            match &guard {
                Some(hosted) => run.evict(&hosted.guard, running.clone()).await,
                None => {
                    run.run(
                        secrets.credentials(&connection, spec.sidecar_token()),
                        running.clone(),
                    )
                    .await
                }
            }
        };
        let confirming = keep_confirming(self.records.clone(), self.policy.name_any(), &execution);
        let reporting = async {
            let mut checked = Instant::now();
            let mut cadence = Cadence::new(checked);
            loop {
                sleep(PROGRESS_EVERY).await;
                if checked.elapsed() >= RECHECK_EVERY && self.recheck().await.is_ok() {
                    checked = Instant::now();
                }
                progress.read(|report| {
                    operator
                        .metrics
                        .count_progress(&self.run, report, &mut self.counted)
                });
                let stored = self
                    .run
                    .status
                    .as_ref()
                    .and_then(|it| it.deletions.as_ref());
                let Some(due) = cadence.due(Instant::now(), stored) else {
                    continue;
                };
                let mut status = run.so_far(running.clone());
                status.deletions = match due {
                    Due::Progress => stored.cloned(),
                    Due::Record => progress.read(Report::deletions),
                };
                if guard.is_some() {
                    status.message = progress.read(evicting).unwrap_or_default();
                }
                match self.report(status).await {
                    Ok(true) => cadence.note_written(due, Instant::now()),
                    Ok(false) => {}
                    Err(error) => warn!("cannot write the run's progress: {error}"),
                }
            }
        };
        tokio::select! {
            result = deleting => result,
            never = reporting => never,
            never = confirming => never,
        }
    }

    /// Writes progress, if there is any. Returns whether `status` is what is stored.
    async fn report(&mut self, status: RunStatus) -> Result<bool, Error> {
        if self.run.status.as_ref() == Some(&status) {
            return Ok(true);
        }
        match self.records.write_run(&self.run, status).await {
            Ok(run) => self.run = run,
            Err(error) if error.is_conflict() || error.is_not_found() => {
                return self.recheck().await.map(|()| false);
            }
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    /// Stops a run whose record is closed or gone, should the watch have stalled and missed it.
    async fn recheck(&mut self) -> Result<(), Error> {
        let execution = &self.registration.execution;
        let run = self.records.refresh(&self.run).await?;
        execution.check_run(run.as_ref());
        if let Some(run) = run {
            self.run = run;
        }
        Ok(())
    }

    /// Leaves in `self.run` the result that stands: ours, unless the record was closed first.
    async fn record(&mut self, result: &RunStatus) -> Result<(), Error> {
        let error = match self.records.write_run(&self.run, result.clone()).await {
            Ok(run) => {
                self.run = run;
                return Ok(());
            }
            Err(error) => error,
        };
        match self.records.refresh(&self.run).await? {
            Some(run) => self.run = run,
            // What a deleted run did still belongs in the totals.
            None => self.run.status = Some(result.clone()),
        }
        if self.run.phase().is_final() {
            Ok(())
        } else {
            Err(error)
        }
    }

    async fn settle(&mut self, findings: &Findings) -> Result<(), Error> {
        let lane = self.registration.execution.trigger.lane();
        let is_active = |policy: &ResponseStorePolicy| {
            let active = policy
                .status
                .as_ref()
                .and_then(|status| lane.active(status));
            active == self.run.metadata.name.as_ref()
        };
        if let Some(policy) = self.records.refresh(&self.policy).await?.filter(is_active) {
            self.operator
                .settle(&self.records, &policy, (lane, &self.run), findings)
                .await?;
        }
        Ok(())
    }

    /// Waits out an outage, however long, but not a refusal. Returns whether the write landed.
    async fn until_it_lands<T: Sync>(&mut self, what: &str, write: Write<T>, value: &T) -> bool {
        let (mut warned, mut refusals) = (false, 0);
        while let Err(error) = write(self, value).await {
            refusals += u32::from(!error.is_transient());
            if refusals == REFUSALS {
                warn!("giving up on {what}: {error}");
                return false;
            }
            if error.is_conflict() {
                sleep(CONFLICT_RETRY).await;
                continue;
            }
            if !std::mem::replace(&mut warned, true) {
                warn!("cannot write {what}, trying again: {error}");
            }
            sleep(WRITE_RETRY).await;
        }
        true
    }
}

type Write<T> = for<'a> fn(&'a mut Executor, &'a T) -> BoxFuture<'a, Result<(), Error>>;

/// A watch on a dead connection says nothing, so a run goes on only while its policy can be read.
async fn keep_confirming<Never>(records: Records, policy: String, execution: &Execution) -> Never {
    let ask = async |sent: Instant| {
        let policy = records.get_policy(&policy).await.ok()?;
        execution.check_policy(policy.as_ref());
        Some(sent)
    };
    let (mut confirmed, mut questions) = (Instant::now(), FuturesUnordered::new());
    let mut next = confirmed + CONFIRM_EVERY;
    loop {
        tokio::select! {
            biased;
            Some(answer) = questions.next() => if let Some(sent) = answer {
                confirmed = Instant::max(confirmed, sent);
                next = confirmed + CONFIRM_EVERY;
            },
            () = sleep_until(confirmed + UNCONFIRMED) => break,
            () = sleep_until(next) => {
                questions.push(ask(Instant::now()));
                next = Instant::now() + ASK_AGAIN;
            }
        }
    }
    let message = "the operator could not read the policy from the API server, so it could not tell whether to go on";
    execution.stop.stop(Reason::Interrupted, message);
    std::future::pending().await
}
