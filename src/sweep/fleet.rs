//! One run's brokers, side by side: who is swept, in which order, and when to stop waiting.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::Semaphore,
    time::{Instant, interval_at},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    BrokerReport, Ending, Progress, Sweep,
    cache::BrokerCache,
    drive::{Driver, Locate, Shared},
    survey::Survey,
};
use crate::{
    pinot::{Class, Failure, clean},
    source::{Broker, Discover},
};

/// How often a run looks for brokers that have joined, and at whether it should make way.
const TICK: Duration = Duration::from_millis(100);

/// Frees what the drivers hold, wherever the sweep is dropped.
struct Fleet<'a> {
    drivers: BTreeMap<String, Arc<Driver>>,
    progress: &'a Progress,
}

impl Drop for Fleet<'_> {
    fn drop(&mut self) {
        self.progress.freeze();
    }
}

impl Sweep<'_> {
    /// Fails only if the brokers cannot be found. Each broker's own failure is in `progress`.
    /// `awaited` says that another run is waiting for this one.
    pub async fn run(
        &self,
        discovery: &impl Discover,
        progress: &Progress,
        awaited: &CancellationToken,
    ) -> Result<(), Failure> {
        let cache = BrokerCache::fill(discovery, self, progress).await?;
        let shared = Shared {
            sweep: self,
            brokers: &cache,
            places: Semaphore::new(self.settings.brokers_at_once).into(),
            survey: Survey::default(),
        };
        let mut fleet = Fleet {
            drivers: BTreeMap::new(),
            progress,
        };
        let (mut sweeps, mut found) = (FuturesUnordered::new(), cache.known());
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        loop {
            let joining = self.joining(&found, &fleet);
            for name in joining.into_iter().filter(|_| self.fence.is_open()) {
                let (driver, shared) = (Driver::new(name.clone(), self.settings), &shared);
                shared.survey.expect(self, &name);
                progress.follow(&driver);
                fleet.drivers.insert(name, driver.clone());
                sweeps.push(async move { driver.run(shared).await });
            }
            if sweeps.is_empty() {
                break;
            }
            tokio::select! {
                biased;
                _ = sweeps.next() => {}
                _ = ticks.tick() => if awaited.is_cancelled() { fleet.make_way() },
            }
            found = if sweeps.is_empty() {
                cache.current().await
            } else {
                cache.known()
            };
        }

        self.report_unknown_names(&fleet, &found);
        if self.fence.is_open() {
            let notes = discovery.notes().await;
            progress.update(|report| report.notes = notes);
        }
        Ok(())
    }

    /// The brokers that the run wants and does not have, least recently served first.
    fn joining(&self, found: &[Broker], fleet: &Fleet) -> Vec<String> {
        let only = self.settings.only.as_ref();
        let mut joining: Vec<_> = (found.iter().map(|broker| &broker.name))
            .filter(|name| !fleet.drivers.contains_key(*name))
            .filter(|name| only.is_none_or(|only| only.contains(name)))
            .cloned()
            .collect();
        joining.sort_by_cached_key(|name| self.stores.served(name));
        joining
    }

    /// A name in `only` that no broker has may be a typo, and the broker meant is still full.
    fn report_unknown_names(&self, fleet: &Fleet, found: &[Broker]) {
        if self.settings.retry || found.is_empty() {
            return;
        }
        let named = self.settings.only.iter().flatten();
        for name in named.filter(|name| !fleet.drivers.contains_key(*name)) {
            let (name, known) = (
                clean(name),
                found.iter().take(5).map(|broker| broker.name.as_str()),
            );
            let known = known.collect::<Vec<_>>().join(", ");
            let message =
                format!("the policy has no such broker running: name one such as {known}");
            warn!(broker = name, "{message}");
            fleet.progress.update(|report| {
                if fleet.drivers.is_empty() {
                    report.unmatched = Some(format!("{name}: {message}"));
                } else {
                    let ending = Some(Ending::Failed(Failure::new(Class::Fatal, message)));
                    report.brokers.insert(
                        name,
                        BrokerReport {
                            ending,
                            ..BrokerReport::default()
                        },
                    );
                }
            });
        }
    }
}

impl Fleet<'_> {
    fn make_way(&self) {
        let each = self.drivers.values().map(|driver| {
            let machine = driver.machine();
            (
                machine.is_done(),
                machine.trouble().map(|trouble| trouble.class),
            )
        });
        if should_make_way(&each.collect::<Vec<_>>()) {
            self.drivers.values().for_each(|driver| driver.make_way());
        }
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
