//! Runs that no reconcile sees: their policy is missing or unreadable, or they are.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{from_value, json};
use tracing::warn;

use super::{closing::reaped, naming, records::Records};
use crate::{
    api::{CleanupRun, Phase, PolicySpec, Reason, RunStatus},
    apiserver::Error,
    controller::{
        pauses::Pauses,
        plan::protected_until,
        scope::Scope,
        watch::cache::{RunRef, policy_of},
    },
    run::{Cause, run_timeout},
};

const EVERY: Duration = Duration::from_secs(1);
/// `kubectl apply` may create a run just before its policy.
const GRACE: Duration = Duration::from_secs(2);
const UNREADABLE_POLICY: &str =
    "waiting for the policy, which the operator cannot read: see its Ready condition";

pub async fn reap_without_policy(scope: &Scope) {
    let _ = scope.policies.wait_until_ready().await;
    let (mut first_seen, mut pauses) = (HashMap::new(), Pauses::default());
    loop {
        let is_unusable = |policy: &_| scope.policies.get(policy).is_none_or(|p| p.0.is_err());
        let orphans = scope.runs.open(is_unusable);
        let since = |run: &CleanupRun| first_seen.get(&run.uid()).copied();
        first_seen = (orphans.iter())
            .map(|run| (run.uid(), since(run).unwrap_or_else(Instant::now)))
            .collect();
        let is_ripe = |run: &CleanupRun| {
            let is_told = scope.policies.get(&policy_of(run)).is_some()
                && run.status.iter().any(|s| s.message == UNREADABLE_POLICY);
            run.phase() != Phase::Pending || !is_told && first_seen[&run.uid()].elapsed() >= GRACE
        };
        let runs: HashMap<_, _> = (orphans.iter().filter(|run| is_ripe(run)))
            .map(|run| (run.namespace().unwrap_or_default(), run.name_any()))
            .chain(scope.runs.unreadable())
            .map(|run| (format!("{}/{}", run.0, run.1), run))
            .collect();

        pauses.retain(|what| runs.contains_key(what));
        for (what, run) in runs {
            if pauses.holds(&what, Instant::now()) || !scope.term.is_held() {
                continue;
            }
            let error = close(scope, &run).await.err();
            match &error {
                Some(error) => warn!("cannot close the run {what}, trying again: {error}"),
                None => scope.runs.dealt_with(&run),
            }
            pauses.record(what, error.as_ref(), false, Instant::now());
        }
        tokio::time::sleep(EVERY).await;
    }
}

async fn close(scope: &Scope, (namespace, name): &RunRef) -> Result<(), Error> {
    let operator = &scope.operator;
    let records = Records::within(&operator.client, namespace);
    let Some(raw) = records.get_raw_run(name).await? else {
        return Ok(());
    };
    let run: CleanupRun = match serde_path_to_error::deserialize(json!(raw)) {
        Ok(run) => run,
        Err(error) => return close_unreadable(scope, &records, raw, &error.to_string()).await,
    };
    let policy = policy_of(&run);
    let executions = operator.active_runs.of(&policy);
    let timeout = run_timeout(&PolicySpec::default());
    let is_tended = scope.policies.get(&policy).is_some_and(|p| p.0.is_ok())
        || executions.iter().any(|e| e.run_uid == run.metadata.uid);
    let is_protected =
        protected_until(&run, &operator.settings.lease, timeout, Timestamp::now()).is_some();
    match run.phase() {
        _ if is_tended || !scope.term.is_held() => return Ok(()),
        Phase::Running if is_protected => return Ok(()),
        Phase::Running => operator.reap(&records, &run, &scope.runner()).await,
        Phase::Pending => {
            match records.get_policy(run.spec.policy.as_str()).await? {
                Some(policy) if policy.0.is_ok() => return Ok(()),
                Some(_) => {
                    return records
                        .queue_run(&run, UNREADABLE_POLICY, None)
                        .await
                        .map(drop);
                }
                None => {}
            }
            let message = format!(
                "there is no ResponseStorePolicy {} in this namespace: create it, then a new run",
                run.spec.policy
            );
            let cause = naming::refusal(&run);
            let cause = cause.unwrap_or(Cause::new(Reason::PolicyNotFound, message));
            records.refuse_run(&run, &cause).await
        }
        _ => records.mark_run(&run).await,
    }
    .map(drop)
}

/// It is failed, not left waiting: an upgrade must not set off a run that nobody remembers.
async fn close_unreadable(
    scope: &Scope,
    records: &Records,
    run: DynamicObject,
    error: &str,
) -> Result<(), Error> {
    let message = format!("the run cannot be read by this release of the operator: {error}");
    let status = from_value::<Option<RunStatus>>(run.data["status"].clone());
    let (me, now) = (scope.runner(), Timestamp::now());
    let status = match status.map(Option::unwrap_or_default) {
        Ok(status) if status.phase.is_final() => return Ok(()),
        Ok(mut status) if status.phase == Phase::Pending => {
            status.finish(Phase::Failed, Reason::InvalidSpec, &message, now);
            Some(status)
        }
        Ok(status) if status.runner.iter().all(|runner| runner.lease == me.lease) => {
            Some(reaped(status, &me, now))
        }
        // Only the release that wrote it can tell whether it is over.
        _ => None,
    };
    warn!(
        namespace = run.namespace(),
        run = run.name_any(),
        "{message}"
    );
    match status {
        Some(status) => records.write_raw_run(run, status).await,
        None => Ok(()),
    }
}
