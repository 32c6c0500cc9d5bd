//! One run's brokers, side by side: who is swept, in which order, and when to stop waiting.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::Semaphore,
    time::{Instant, interval_at},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{Progress, Sweep, broker::sweep_broker, shared::Shared, status::Status};
use crate::{
    engine::{Ask, BrokerReport, Detail, Discover, Ending, Link, Part, RetryWindow, Roster, Store},
    pinot::{Class, Failure, clean},
};

/// How often a run looks for brokers that have joined, and at whether it should make way.
const TICK: Duration = Duration::from_millis(100);

type Statuses = BTreeMap<String, Arc<Status>>;

impl Sweep<'_> {
    /// Fails only if the brokers cannot be found. Each broker's own failure is in `progress`.
    /// `awaited` says that another run is waiting for this one.
    pub async fn run(
        &self,
        discovery: &impl Discover,
        progress: &Progress,
        awaited: &CancellationToken,
    ) -> Result<(), Failure> {
        let roster = self.find_brokers(discovery, progress).await?;
        let mut statuses = Statuses::new();
        let mut joining = self.join(&roster, &mut statuses, progress);
        let mut first_listings = self.look_at_shared_store(&joining).await;
        let shared = &Shared {
            sweep: self,
            discovery,
            roster: roster.into(),
            places: Semaphore::new(self.context.settings.brokers_at_once).into(),
        };
        let mut sweeps = FuturesUnordered::new();
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        loop {
            for link in std::mem::take(&mut joining) {
                let (status, first) = (
                    statuses[link.name()].clone(),
                    first_listings.remove(link.name()),
                );
                sweeps.push(sweep_broker(shared, status, first));
            }
            if sweeps.is_empty() {
                break;
            }
            tokio::select! {
                biased;
                _ = sweeps.next() => {}
                _ = ticks.tick() => if awaited.is_cancelled() { make_way(&statuses) },
            }
            let roster = match sweeps.is_empty() {
                true => Some(shared.current().await),
                false => shared.roster.try_lock().ok(),
            };
            joining.extend(
                roster
                    .iter()
                    .flat_map(|it| self.join(it, &mut statuses, progress)),
            );
        }

        self.report_unknown_names(&statuses, &*shared.roster.lock().await, progress);
        if self.fence.is_open() {
            let notes = discovery.notes().await;
            progress.update(|report| report.notes = notes);
        }
        Ok(())
    }

    /// It tries for as long as `retryFor` lasts.
    async fn find_brokers(
        &self,
        discovery: &impl Discover,
        progress: &Progress,
    ) -> Result<Roster, Failure> {
        let mut window = RetryWindow::new(self.context.settings.retry_for);
        let mut roster = Roster::new(self.context.clone());
        while let Err(failure) = roster.refresh(discovery, &self.network).await {
            progress.update(|report| report.discovery_trouble = Some(failure.to_string()));
            if !(failure.class.is_transient() && window.back_off(failure.retry_after).await) {
                return Err(failure);
            }
            progress.update(|report| report.discovery_retries += 1);
        }
        progress.update(|report| {
            report.found = Some(roster.links.len());
            report.missing = roster.missing.clone();
            report.discovery_trouble = None;
        });
        Ok(roster)
    }

    /// Takes on the brokers that the run wants and does not have, least recently served first.
    fn join(
        &self,
        roster: &Roster,
        statuses: &mut Statuses,
        progress: &Progress,
    ) -> Vec<Arc<Link>> {
        let settings = &self.context.settings;
        let is_wanted = |name: &String| {
            let is_named = settings
                .only
                .as_ref()
                .is_none_or(|only| only.contains(name));
            is_named && !statuses.contains_key(name) && self.fence.is_open()
        };
        let wanted = roster.links.iter().filter(|(name, _)| is_wanted(name));
        let mut joining = Vec::from_iter(wanted.map(|(_, link)| link.clone()));
        joining.sort_by_cached_key(|link| link.broker.known().served);
        for link in &joining {
            let status = Status::new(link, settings);
            progress.follow(&status);
            statuses.insert(link.name().into(), status);
        }
        joining
    }

    /// A shared store is judged whole, so the first listings of its brokers come from one look. A
    /// broker that has no part in that look is judged by itself later.
    async fn look_at_shared_store(
        &self,
        links: &[Arc<Link>],
    ) -> BTreeMap<String, Result<Part, Failure>> {
        let settings = &self.context.settings;
        if links.len() < 2
            || !settings.shared_store
            || !(settings.sidecar || self.applies_pressure())
        {
            return BTreeMap::new();
        }
        let ask = Ask {
            detail: Detail::All,
            since_ms: None,
            sidecar_until: None,
        };
        let mut look = Store::default().look(links, ask).await;
        self.judge(&mut look.parts);
        let parts = look
            .parts
            .into_iter()
            .map(|it| (it.link.name().into(), Ok(it)));
        let failures = look.failures.into_iter().map(|(name, it)| (name, Err(it)));
        parts.chain(failures).collect()
    }

    /// A name in `only` that no broker has may be a typo, and the broker meant is still full.
    fn report_unknown_names(&self, statuses: &Statuses, roster: &Roster, progress: &Progress) {
        let settings = &self.context.settings;
        if settings.retry || roster.links.is_empty() {
            return;
        }
        let known = Vec::from_iter(roster.links.keys().take(5).map(String::as_str)).join(", ");
        let message = format!("the policy has no such broker running: name one such as {known}");
        let named = settings.only.iter().flatten();
        for name in named
            .filter(|name| !statuses.contains_key(*name))
            .map(|name| clean(name))
        {
            warn!(broker = name, "{message}");
            let failed = BrokerReport {
                ending: Some(Ending::Failed(Failure::new(Class::Fatal, &message))),
                ..BrokerReport::default()
            };
            progress.update(|report| match statuses.is_empty() {
                true => report.unmatched = Some(format!("{name}: {message}")),
                false => drop(report.brokers.insert(name, failed)),
            });
        }
    }
}

fn make_way(statuses: &Statuses) {
    let each = statuses
        .values()
        .map(|it| (it.is_done(), it.trouble().map(|it| it.failure.class)));
    if should_make_way(&Vec::from_iter(each)) {
        statuses
            .values()
            .for_each(|status| status.makes_way.cancel());
    }
}

/// Given for each broker whether it is done, and what it is retrying. One that can be reached keeps
/// its retries, unless a healthy one is waiting for its next sweep.
fn should_make_way(brokers: &[(bool, Option<Class>)]) -> bool {
    let healthy_waits = brokers.contains(&(true, None));
    (brokers.iter().filter(|(done, _)| !done))
        .all(|(_, trouble)| trouble.is_some_and(|class| class.is_unreachable() || healthy_waits))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_makes_way_only_when_all_that_remain_are_sick() {
        let (swept, working) = ((true, None), (false, None));
        let (dead, busy) = (
            (false, Some(Class::Unreachable)),
            (false, Some(Class::Busy)),
        );
        assert!(should_make_way(&[swept, dead]));
        assert!(should_make_way(&[dead]));
        assert!(should_make_way(&[swept, dead, busy]));
        assert!(!should_make_way(&[dead, working]));
        assert!(!should_make_way(&[dead, busy]));
    }
}
