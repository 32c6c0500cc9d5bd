//! Events on a policy, for `kubectl describe`.

use k8s_openapi::{
    api::events::v1::Event, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::{
    Resource, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use tracing::warn;

use super::{Operator, records::Records};
use crate::{
    api::{Phase, Reason, ResponseStorePolicy, RunStatus, clip},
    apiserver::call,
};

#[derive(Debug, Clone, Copy)]
pub enum Happening {
    RunSucceeded,
    RunFailed,
    RunInterrupted,
    /// Superseded or cancelled, which a user asked for.
    RunStopped,
    BrokerLeft,
    ForeignRun,
    InvalidSpec,
}

impl Operator {
    /// A run that found nothing to delete is no news.
    pub(super) async fn announce_run(
        &self,
        policy: &ResponseStorePolicy,
        name: &str,
        run: &RunStatus,
    ) {
        let happening = match run.phase {
            Phase::Succeeded if run.counters.deleted == 0 && !run.dry_run => return,
            Phase::Succeeded => Happening::RunSucceeded,
            _ if run.ended_as(Reason::Interrupted) => Happening::RunInterrupted,
            _ if run.was_stopped() => Happening::RunStopped,
            _ => Happening::RunFailed,
        };
        self.announce(policy, happening, &format!("{name}: {}", run.message))
            .await;
    }

    /// Not kube's `Recorder`: it folds events into a series that keeps the first one's note, and
    /// these notes carry counts.
    pub(super) async fn announce(
        &self,
        policy: &ResponseStorePolicy,
        happening: Happening,
        note: &str,
    ) {
        let normal = matches!(
            happening,
            Happening::RunSucceeded | Happening::RunStopped | Happening::BrokerLeft
        );
        let event = Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}-", super::plan::stem(&policy.name_any()))),
                ..ObjectMeta::default()
            },
            regarding: Some(policy.object_ref(&())),
            type_: Some(if normal { "Normal" } else { "Warning" }.into()),
            reason: Some(format!("{happening:?}")),
            action: Some("Clean".into()),
            note: Some(clip(note, 1000)),
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some(env!("CARGO_PKG_NAME").into()),
            reporting_instance: Some(clip(&self.settings.identity, 120)),
            ..Event::default()
        };
        if let Err(error) = call(
            Records::beside(&self.client, policy)
                .api::<Event>()
                .create(&PostParams::default(), &event),
        )
        .await
        {
            warn!(
                namespace = policy.namespace(),
                policy = policy.name_any(),
                "cannot record an event: {error}"
            );
        }
    }
}
