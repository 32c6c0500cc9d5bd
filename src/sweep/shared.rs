//! What the sweeps of one run's brokers share.

use std::{sync::Arc, time::Duration};

use tokio::sync::{Mutex, Semaphore};
use tracing::warn;

use super::Turns;
use crate::{
    engine::{Context, Discover, Link, Member, Part, Roster, join_shared, judge_store},
    pinot::{Fence, Network},
    retention::{Burst, Listing, Recent},
};

/// No longer than the shortest backoff, so that every retry gets new addresses.
const FRESH_FOR: Duration = Duration::from_millis(250);

/// All that sweeping a policy's brokers takes.
pub struct Sweep<'a> {
    pub context: Arc<Context>,
    pub network: Arc<dyn Network>,
    pub fence: Arc<dyn Fence>,
    pub turns: &'a Turns,
    pub observer: Option<&'a dyn ListingObserver>,
}

/// Sees each complete listing, once the rules have been applied.
pub trait ListingObserver: Sync {
    fn listed(&self, broker: &Member, listing: &Listing);
}

/// A sweep whose brokers have been found.
pub(super) struct Shared<'a, D> {
    pub sweep: &'a Sweep<'a>,
    pub discovery: &'a D,
    pub roster: Mutex<Roster>,
    /// One for each of `limits.brokersAtOnce`.
    pub places: Arc<Semaphore>,
}

impl Sweep<'_> {
    /// A guard's looks are always newer than a run's listing, so a run leaves rule 4 to it.
    pub(super) fn applies_pressure(&self) -> bool {
        let settings = &self.context.settings;
        let is_guards = settings.guarded && !settings.dry_run && settings.rules.free_to.is_none();
        settings.rules.has_pressure() && !is_guards
    }

    /// Applies rule 4 to the listings of one store, if that is this run's to do.
    pub(super) fn judge(&self, parts: &mut [Part]) {
        let Context {
            settings, fleet, ..
        } = &*self.context;
        let each = parts
            .iter_mut()
            .map(|it| (&it.link.member, &mut it.listing));
        let (members, mut listings): (Vec<_>, Vec<_>) = each.unzip();
        if settings.shared_store {
            join_shared(&mut listings);
        }
        if self.applies_pressure() {
            let recent = Recent {
                surge: fleet.surge.lock().unwrap_or(0),
                ..Recent::default()
            };
            let members = members.into_iter();
            judge_store(settings, members, &mut listings, recent, Burst::default());
        }
    }
}

impl<D: Discover> Shared<'_, D> {
    /// The roster, with the brokers where they are now.
    pub async fn current(&self) -> tokio::sync::MutexGuard<'_, Roster> {
        let mut roster = self.roster.lock().await;
        if roster.at.elapsed() >= FRESH_FOR
            && let Err(failure) = roster.refresh(self.discovery, &self.sweep.network).await
        {
            warn!("cannot look the brokers up again, so their last addresses are used: {failure}");
        }
        roster
    }

    /// `None` if the broker is no longer among the policy's.
    pub async fn locate(&self, name: &str) -> Option<Arc<Link>> {
        self.current().await.links.get(name).cloned()
    }
}
