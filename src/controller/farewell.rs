//! What the last leader leaves behind: no `Guarded=True` that nobody keeps true.

use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::ListParams};
use tokio::time::{Instant, sleep};

use super::{Operator, runs::records::Records, watch::cache::Policy};
use crate::{
    api::{GUARDED, Reason, ResponseStorePolicy, Truth},
    apiserver::call,
    leader::LeaseRef,
};

/// A standby takes a released Lease in well under a second.
const SUCCESSOR_WAIT: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(200);

impl Operator {
    /// For a leader that has released its Lease. Each write is compare-and-swap, so it cannot undo
    /// a successor's.
    pub async fn mark_unguarded(&self, lease: &LeaseRef) -> Option<()> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), &lease.namespace);
        let is_vacant = async || {
            let holder = call(leases.get(&lease.name))
                .await
                .ok()?
                .spec?
                .holder_identity;
            holder.is_none_or(|holder| holder.is_empty()).then_some(())
        };
        let deadline = Instant::now() + SUCCESSOR_WAIT;
        is_vacant().await?;
        let guarded = Some(self.guarded_policies().await).filter(|all| !all.is_empty())?;
        while Instant::now() < deadline {
            sleep(PAUSE).await;
            is_vacant().await?;
        }
        let mark = async |policy: ResponseStorePolicy| {
            let mut scheduler = self.scheduler(&policy);
            let message = "no operator is running, so nothing guards the brokers: start one";
            scheduler.set_guarded(Truth::Unknown, Reason::NoOperator, message);
            scheduler.summarize(Some(message));
            let records = Records::beside(&self.client, &policy);
            drop(records.write_policy(&policy, scheduler.status).await);
        };
        stream::iter(guarded).for_each_concurrent(16, mark).await;
        Some(())
    }

    async fn guarded_policies(&self) -> Vec<ResponseStorePolicy> {
        let mut apis: Vec<Api<Policy>> = (self.settings.namespaces.iter())
            .map(|namespace| Api::namespaced(self.client.clone(), namespace))
            .collect();
        apis.extend(apis.is_empty().then(|| Api::all(self.client.clone())));
        let is_guarded = |policy: &ResponseStorePolicy| {
            let guarded = policy.status.as_ref().and_then(|it| it.condition(GUARDED));
            guarded.is_some_and(|guarded| guarded.status == Truth::True)
        };
        let mut found = Vec::new();
        for api in apis {
            let mut page = ListParams::default().limit(500);
            while let Ok(list) = call(api.list(&page)).await {
                page.continue_token = list.metadata.continue_.filter(|token| !token.is_empty());
                found.extend(
                    list.items
                        .into_iter()
                        .filter_map(|it| it.0.ok())
                        .filter(is_guarded),
                );
                if page.continue_token.is_none() {
                    break;
                }
            }
        }
        found
    }
}
