//! Starting a run: the writes that must land before its first delete.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tracing::{Instrument, error_span};

use super::{execute::Executor, naming::lacks_mark, records::Records};
use crate::{
    api::{CleanupRun, Phase, PolicyStatus, Reason, ResponseStorePolicy, RunStatus, whole_second},
    apiserver::Error,
    controller::{
        hosted_guard::HostedGuard,
        schedule::trigger::Trigger,
        scope::{PolicyState, Scope},
    },
    run::{Overrides, ResolvedSpec, Stop},
    telemetry::Counted,
};

pub struct Start<'a> {
    pub scope: &'a Scope,
    pub state: &'a PolicyState,
    /// That of the policy's generation.
    pub guard: Option<Arc<HostedGuard>>,
    /// As the API server has it, before and after.
    pub policy: &'a mut ResponseStorePolicy,
}

impl Start<'_> {
    /// Marks `run`, makes it its lane's active run and `Running`, in that order, and sets it going.
    /// Returns its record, which must have been as the API server has it.
    pub async fn run(
        self,
        run: &CleanupRun,
        mut status: PolicyStatus,
    ) -> Result<CleanupRun, Error> {
        let Self {
            scope,
            state,
            guard,
            policy,
        } = self;
        let (operator, trigger, now) = (&scope.operator, Trigger::of(run), Timestamp::now());
        let records = Records::beside(&operator.client, run);
        let mut running = RunStatus {
            phase: Phase::Running,
            runner: Some(scope.runner()),
            policy_generation: policy.metadata.generation,
            dry_run: run.spec.dry_run || policy.spec.is_dry(),
            start_time: Some(whole_second(now)),
            ..RunStatus::default()
        };
        let environment = &operator.settings.environment;
        let overrides = Overrides {
            guarded: guard.is_some(),
            ..overrides(run, trigger)
        };
        let spec = match ResolvedSpec::new(&policy.spec, overrides, environment) {
            Ok(spec) => spec,
            Err(invalid) => {
                running.finish(
                    Phase::Failed,
                    Reason::InvalidSpec,
                    &invalid.to_string(),
                    now,
                );
                let run = records.write_run(run, running).await?;
                operator.metrics.count_run(&run);
                return Ok(run);
            }
        };

        // First, so that a change either fails one of the writes or finds the run to stop.
        let stop = Stop::within(scope.term.clone());
        let registration = operator.active_runs.register(policy, run, stop);
        let run = match lacks_mark(run) {
            true => records.mark_run(run).await?,
            false => run.clone(),
        };
        trigger
            .lane()
            .set_active(&mut status, run.metadata.name.clone());
        // Only `write_status` adds to the overlaps, since it records the event.
        status.overlaps_with = policy.status.clone().unwrap_or_default().overlaps_with;
        *policy = records.write_policy(policy, status).await?;
        let uid = run.uid().unwrap_or_default();
        state.memory.lock().unexecuted.insert(uid.clone());
        let run = records.write_run(&run, running).await?;

        let mut memory = state.memory.lock();
        memory.unexecuted.remove(&uid);
        if trigger == Trigger::Guard {
            memory.last_guard_start = Some(now);
        }
        let span = error_span!(
            "run",
            namespace = run.namespace(),
            policy = policy.name_any(),
            run = run.name_any()
        );
        let executor = Executor {
            operator: operator.clone(),
            records,
            registration,
            policy: policy.clone(),
            run: run.clone(),
            fleet: state.fleet.clone(),
            secrets: state.secrets.clone(),
            counted: Counted::default(),
        };
        let guard = guard.filter(|_| trigger == Trigger::Guard);
        tokio::spawn(executor.execute(spec, guard).instrument(span));
        Ok(run)
    }
}

fn overrides(run: &CleanupRun, trigger: Trigger) -> Overrides {
    match trigger {
        // Its spec names the brokers that began the burst, and others join.
        Trigger::Guard => Overrides::default(),
        _ => Overrides {
            dry_run: run.spec.dry_run,
            brokers: run.spec.brokers.clone(),
            retry: trigger == Trigger::Retry,
            retention: run.spec.retention.clone(),
            free_to: run.spec.free_to,
            guarded: false,
            by_user: trigger.is_users(),
        },
    }
}
