//! Executes one run, from `Running` in the API to its place in the policy's totals.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use k8s_openapi::jiff::Timestamp;
use kube::{ResourceExt, core::DeserializeGuard};
use tokio::time::{Instant, sleep};
use tracing::{Instrument, error_span, info, warn};

use super::{Operator, Scope, events::Happening, records::Records, registry::Registration};
use crate::{
    api::{
        CleanupRun, Phase, PolicyStatus, Reason, ResponseStorePolicy, RunStatus, Runner,
        whole_second,
    },
    apiserver::Error,
    run::{Overrides, ResolvedSpec, Run, Secrets, Stop},
    sweep::Progress,
    telemetry::Counted,
};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);
const RECHECK_EVERY: Duration = Duration::from_secs(10);
const WRITE_RETRY: Duration = Duration::from_millis(500);

/// Makes `run` the policy's active run and `Running`, in that order, then sets it going.
/// `policy` and `run` must be as the API server has them.
pub async fn start(
    scope: &Scope,
    policy: &ResponseStorePolicy,
    status: PolicyStatus,
    run: &CleanupRun,
) -> Result<(), Error> {
    let operator = &scope.operator;
    let (records, now) = (Records::beside(&operator.client, run), Timestamp::now());
    let mut running = RunStatus {
        phase: Phase::Running,
        runner: Some(Runner {
            identity: operator.settings.identity.clone(),
            lease: operator.settings.lease.clone(),
            term: scope.term.number(),
        }),
        policy_generation: policy.metadata.generation,
        dry_run: run.spec.dry_run || policy.spec.is_dry(),
        start_time: Some(whole_second(now)),
        ..RunStatus::default()
    };
    let overrides = Overrides {
        dry_run: run.spec.dry_run,
        brokers: run.spec.brokers.clone(),
        retry: false,
        retention: run.spec.retention.clone(),
        free_to: run.spec.free_to,
    };
    let order = match ResolvedSpec::new(&policy.spec, overrides, &operator.settings.environment) {
        Ok(order) => order,
        Err(invalid) => {
            running.finish(
                Phase::Failed,
                Reason::InvalidSpec,
                &invalid.to_string(),
                now,
            );
            return records
                .write_run(run, running)
                .await
                .map(|run| operator.metrics.count_run(&run));
        }
    };

    // First, so that a change either fails one of the two writes or finds the run to stop.
    let registration = operator
        .registry
        .register(policy, run, Stop::within(scope.term.clone()));
    let policy = records
        .write_policy(
            policy,
            PolicyStatus {
                active_run: run.metadata.name.clone(),
                ..status
            },
        )
        .await?;
    let run = records.write_run(run, running).await?;

    let span = error_span!(
        "run",
        namespace = run.namespace(),
        policy = policy.name_any(),
        run = run.name_any()
    );
    tokio::spawn(
        Executor {
            operator: operator.clone(),
            records,
            registration,
            policy,
            run,
            counted: Counted::default(),
        }
        .execute(order)
        .instrument(span),
    );
    Ok(())
}

struct Executor {
    operator: Arc<Operator>,
    records: Records,
    registration: Registration,
    policy: ResponseStorePolicy,
    /// The record as last written or read.
    run: CleanupRun,
    counted: Counted,
}

impl Executor {
    async fn execute(mut self, order: ResolvedSpec) {
        info!(dry_run = order.settings.dry_run, "run started");
        let (started, progress) = (Instant::now(), Progress::default());
        let result = self.sweep(&order, &progress).await;
        info!(phase = ?result.phase, reason = result.reason, outcome = result.message, "run finished");
        progress.read(|report| {
            self.operator
                .metrics
                .count_progress(&self.run, report, &mut self.counted)
        });

        until_it_lands("the run's final status", &mut self, |this| {
            Box::pin(this.record(result.clone()))
        })
        .await;
        self.operator.metrics.count_run(&self.run);
        progress.read(|report| {
            self.operator.metrics.observe_sweep(
                &self.run,
                report,
                &order.settings,
                started.elapsed(),
            )
        });
        until_it_lands("the policy's totals", &mut self, |this| {
            Box::pin(this.settle())
        })
        .await;

        let departed: Vec<_> = progress.read(|report| {
            report
                .brokers
                .iter()
                .filter(|(_, broker)| broker.departed)
                .map(|(name, _)| name.clone())
                .collect()
        });
        if !departed.is_empty() {
            let note = format!(
                "{}: left during the run and did not come back: {}",
                self.run.name_any(),
                departed.join(", ")
            );
            self.operator
                .announce(&self.policy, Happening::BrokerLeft, &note)
                .await;
        }
        self.registration.end();
    }

    async fn sweep(&mut self, order: &ResolvedSpec, progress: &Progress) -> RunStatus {
        let (operator, stop) = (
            self.operator.clone(),
            self.registration.execution.stop.clone(),
        );
        let (namespace, running) = (
            self.run.namespace().unwrap_or_default(),
            self.run.status.clone().unwrap_or_default(),
        );
        let runner = running
            .runner
            .as_ref()
            .map(|runner| format!("{}; term {}", runner.identity, runner.term))
            .unwrap_or_default();
        let cleanup = Run {
            spec: order,
            environment: &operator.settings.environment,
            cluster: Some((&operator.client, &namespace)),
            runner: &runner,
            stop: &stop,
            progress,
        };
        let withheld = || {
            "the operator runs without access to Secrets (--no-secrets): ask its administrator"
                .to_owned()
        };
        let secrets = Secrets {
            api: operator
                .settings
                .read_secrets
                .then(|| self.records.api())
                .ok_or_else(withheld),
            retry_for: order.settings.retry_for,
        };
        let connection = self.policy.spec.connection.clone().unwrap_or_default();

        let reporting = async {
            let mut checked = Instant::now();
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
                if let Err(error) = self.report(cleanup.so_far(running.clone())).await {
                    warn!("cannot write the run's progress: {error}");
                }
            }
        };
        tokio::select! {
            result = cleanup.run(secrets.credentials(&connection), running.clone()) => result,
            never = reporting => never,
        }
    }

    /// Writes progress, if there is any.
    async fn report(&mut self, status: RunStatus) -> Result<(), Error> {
        if self.run.status.as_ref() == Some(&status) {
            return Ok(());
        }
        match self.records.write_run(&self.run, status).await {
            Ok(run) => self.run = run,
            Err(error) if error.is_conflict() || error.is_not_found() => self.recheck().await?,
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Stops a run that is outdated, should the watch have stalled and missed it.
    async fn recheck(&mut self) -> Result<(), Error> {
        let execution = &self.registration.execution;
        let policy = self.records.refresh(&self.policy).await?;
        execution.check_policy(policy.map(|policy| DeserializeGuard(Ok(policy))).as_ref());
        let run = self.records.refresh(&self.run).await?;
        execution.check_run(run.as_ref());
        if let Some(run) = run {
            self.run = run;
        }
        Ok(())
    }

    /// Leaves in `self.run` the result that stands: ours, unless the record was closed first.
    async fn record(&mut self, result: RunStatus) -> Result<(), Error> {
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
            None => self.run.status = Some(result),
        }
        if self.run.phase().is_final() {
            Ok(())
        } else {
            Err(error)
        }
    }

    async fn settle(&mut self) -> Result<(), Error> {
        let is_active = |policy: &ResponseStorePolicy| {
            policy
                .status
                .as_ref()
                .is_some_and(|status| status.active_run == self.run.metadata.name)
        };
        if let Some(policy) = self.records.refresh(&self.policy).await?.filter(is_active) {
            self.operator
                .settle(&self.records, &policy, &self.run)
                .await?;
        }
        Ok(())
    }
}

async fn until_it_lands<T>(
    what: &str,
    state: &mut T,
    write: impl Fn(&mut T) -> BoxFuture<'_, Result<(), Error>>,
) {
    let mut warned = false;
    while let Err(error) = write(state).await {
        if error.is_conflict() {
            continue;
        }
        if !std::mem::replace(&mut warned, true) {
            warn!("cannot write {what}, and will keep trying: {error}");
        }
        sleep(WRITE_RETRY).await;
    }
}
