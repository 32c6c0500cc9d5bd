//! Closing the books on a run: reaping it if it is an orphan, and counting it exactly once.

use std::collections::HashSet;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use tracing::warn;

use super::{Operator, events::Happening, outlook::Outlook, plan::reaped, records::Records};
use crate::{
    api::{CleanupRun, ResponseStorePolicy},
    apiserver::Error,
    run::{Overrides, ResolvedSpec},
};

impl Operator {
    pub(super) fn outlook<'a>(
        &self,
        policy: &'a ResponseStorePolicy,
        now: Timestamp,
    ) -> Outlook<'a> {
        let timing = ResolvedSpec::new(
            &policy.spec,
            Overrides::default(),
            &self.settings.environment,
        )
        .and_then(|_| policy.spec.timing());
        Outlook::new(policy, timing, now)
    }

    pub(super) async fn reap(
        &self,
        records: &Records,
        run: &CleanupRun,
    ) -> Result<CleanupRun, Error> {
        let status = reaped(run, Timestamp::now());
        let runner = status.runner.as_ref().map(|runner| runner.identity.clone());
        let run = records.write_run(run, status).await?;
        warn!(namespace = run.namespace(), policy = %run.spec.policy, run = run.name_any(), runner, "reaped");
        self.metrics.count_run(&run);
        Ok(run)
    }

    /// One compare-and-swap clears `activeRun`, which must be `run`, and adds to the totals.
    pub(super) async fn settle(
        &self,
        records: &Records,
        policy: &ResponseStorePolicy,
        run: &CleanupRun,
    ) -> Result<ResponseStorePolicy, Error> {
        let result = run.status.clone().unwrap_or_default();
        let status = self
            .outlook(policy, Timestamp::now())
            .settle(run, &result, &self.calendar);
        let policy = records.write_policy(policy, status).await?;
        self.announce_run(&policy, &run.name_any(), &result).await;
        Ok(policy)
    }

    /// Warns once of each run under another Lease.
    pub(super) async fn warn_of_overlap(&self, policy: &ResponseStorePolicy, run: &CleanupRun) {
        if !self.overlaps.is_news(run) {
            return;
        }
        let lease = run
            .status
            .iter()
            .flat_map(|status| &status.runner)
            .map(|runner| runner.lease.as_str())
            .collect::<String>();
        let note = format!(
            "{} is running under the Lease {lease}, so two releases watch this namespace: give each its own watchNamespaces",
            run.name_any()
        );
        warn!(
            namespace = policy.namespace(),
            policy = policy.name_any(),
            "{note}"
        );
        self.announce(policy, Happening::ForeignRun, &note).await;
    }
}

/// The UIDs of the foreign runs that have been warned of lately.
#[derive(Debug, Default)]
pub struct Overlaps(Mutex<HashSet<Option<String>>>);

impl Overlaps {
    fn is_news(&self, run: &CleanupRun) -> bool {
        let mut warned = self.0.lock();
        if warned.len() >= 4096 {
            warned.clear();
        }
        warned.insert(run.uid())
    }
}
