//! Unfinished runs whose policy is missing or unreadable, and so is never reconciled.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tracing::warn;

use super::{Scope, plan::protected_until, records::Records, registry::policy_of};
use crate::{
    api::{CleanupRun, Phase, PolicySpec, Reason, RunStatus},
    apiserver::Error,
    run::run_timeout,
};

const EVERY: Duration = Duration::from_secs(1);
/// `kubectl apply` may create a run just before its policy.
const GRACE_ROUNDS: u32 = 2;

pub async fn tend(scope: &Scope) {
    let caches = &scope.caches;
    let _ = tokio::join!(
        caches.policies.wait_until_ready(),
        caches.runs.wait_until_ready()
    );
    let mut rounds = HashMap::<_, u32>::new();
    loop {
        let mut strays = caches.runs.state_filter(|run| !run.phase().is_final());
        strays.retain(|run| {
            caches
                .policies
                .get(&policy_of(run))
                .is_none_or(|policy| policy.0.is_err())
        });
        rounds = strays
            .iter()
            .map(|run| {
                (
                    run.uid(),
                    rounds.get(&run.uid()).map_or(0, |rounds| rounds + 1),
                )
            })
            .collect();
        for run in strays
            .iter()
            .filter(|run| run.phase() == Phase::Running || rounds[&run.uid()] >= GRACE_ROUNDS)
        {
            if let Err(error) = close(scope, run).await {
                warn!(
                    namespace = run.namespace(),
                    run = run.name_any(),
                    "cannot close a run that has no policy, trying again: {error}"
                );
            }
        }
        tokio::time::sleep(EVERY).await;
    }
}

async fn close(scope: &Scope, run: &CleanupRun) -> Result<(), Error> {
    let operator = &scope.operator;
    let records = Records::beside(&operator.client, run);
    let Some(run) = records.refresh(run).await? else {
        return Ok(());
    };
    let executing = operator
        .registry
        .get(&policy_of(&run))
        .is_some_and(|execution| execution.run_uid == run.uid());
    let protected = protected_until(
        &run,
        &operator.settings.lease,
        run_timeout(&PolicySpec::default()),
        Timestamp::now(),
    )
    .is_some();
    match run.phase() {
        _ if executing || protected || !scope.term.is_held() => Ok(()),
        Phase::Running => operator.reap(&records, &run).await.map(drop),
        Phase::Pending if !records.policy_exists(run.spec.policy.as_str()).await? => {
            let message = format!(
                "there is no ResponseStorePolicy {} in this namespace: create it, then a new run",
                run.spec.policy
            );
            let mut status = RunStatus::default();
            status.finish(
                Phase::Failed,
                Reason::PolicyNotFound,
                &message,
                Timestamp::now(),
            );
            records.write_run(&run, status).await.map(drop)
        }
        _ => Ok(()),
    }
}
