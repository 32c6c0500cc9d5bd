//! Events on a policy, for `kubectl describe`.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use tracing::warn;

use super::{operator::Operator, runs::naming::stem};
use crate::{
    api::{CleanupRun, Phase, Reason, ResponseStorePolicy, clip},
    apiserver::{Error, call},
};

#[derive(Debug, Clone, Copy)]
pub enum EventReason {
    RunSucceeded,
    RunFailed,
    RunInterrupted,
    /// Superseded or cancelled, which a user asked for.
    RunStopped,
    BrokerLeft,
    /// A guard has begun to evict or, if it is dry, would have.
    Evicting,
    /// A guard has found a store full.
    Overrun,
    PolicyOverlap,
    ForeignRun,
    InvalidSpec,
}

impl Operator {
    /// A run that found nothing to delete is no news.
    pub(super) async fn emit_result(&self, policy: &ResponseStorePolicy, run: &CleanupRun) {
        let (name, Some(run)) = (run.name_any(), &run.status) else {
            return;
        };
        let reason = match run.phase {
            Phase::Succeeded if run.counters.deleted == 0 && !run.dry_run => return,
            Phase::Succeeded => EventReason::RunSucceeded,
            _ if run.ended_as(Reason::Interrupted) => EventReason::RunInterrupted,
            _ if run.was_stopped() => EventReason::RunStopped,
            _ => EventReason::RunFailed,
        };
        // First, so that no long message can push it out.
        let evictions: Vec<_> = (run.evictions())
            .map(|(rule, amount)| format!("{} by the rule {rule}", amount.responses))
            .collect();
        let note = match evictions.join(", ") {
            none if none.is_empty() => format!("{name}: {}", run.message),
            some => format!(
                "{name}: evicted unexpired responses, {some}; {}",
                run.message
            ),
        };
        self.emit(policy, reason, &note).await;
    }

    pub(super) async fn warn_of_overlap(&self, policy: &ResponseStorePolicy, run: &CleanupRun) {
        let note = format!(
            "{} is running under the Lease {}, so two releases watch this namespace: give each its own watchNamespaces",
            run.name_any(),
            run.runner().map_or("", |runner| &runner.lease)
        );
        warn!(
            namespace = policy.namespace(),
            policy = policy.name_any(),
            "{note}"
        );
        self.emit(policy, EventReason::ForeignRun, &note).await;
    }

    pub(super) async fn emit(&self, policy: &ResponseStorePolicy, reason: EventReason, note: &str) {
        if let Err(error) = self.record(&policy.object_ref(&()), reason, note).await {
            let (namespace, policy) = (policy.namespace(), policy.name_any());
            warn!(namespace, policy, "cannot record an event: {error}");
        }
    }

    /// Not kube's `Recorder`: it folds events into a series that keeps the first one's note, and
    /// these notes carry counts.
    pub(super) async fn record(
        &self,
        policy: &ObjectReference,
        reason: EventReason,
        note: &str,
    ) -> Result<(), Error> {
        let [namespace, name] =
            [&policy.namespace, &policy.name].map(|it| it.as_deref().unwrap_or_default());
        let normal = matches!(
            reason,
            EventReason::RunSucceeded | EventReason::RunStopped | EventReason::BrokerLeft
        );
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}-", stem(name))),
                ..ObjectMeta::default()
            },
            regarding: Some(policy.clone()),
            type_: Some(if normal { "Normal" } else { "Warning" }.into()),
            reason: Some(format!("{reason:?}")),
            action: Some("Clean".into()),
            note: Some(clip(note, 1000)),
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some(env!("CARGO_PKG_NAME").into()),
            reporting_instance: Some(clip(&self.settings.identity, 120)),
            ..Event::default()
        };
        let events = Api::<Event>::namespaced(self.client.clone(), namespace);
        call(events.create(&PostParams::default(), &event))
            .await
            .map(drop)
    }
}
