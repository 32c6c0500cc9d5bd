//! One run's brokers, side by side: who is swept, in which order, and when to stop waiting.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{Semaphore, watch},
    time::{Instant, interval_at},
};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    Broker, BrokerReport, Discover, Driver, Ending, Mode, Progress, Subject, Sweep,
    cache::BrokerCache,
    drive::{Company, Locate},
};
use crate::pinot::{Class, Failure, clean};

/// How often a run looks for brokers that have joined, and at whether it should make way.
const TICK: Duration = Duration::from_millis(100);

/// Frees what the drivers hold, wherever the sweep is dropped.
struct Fleet<'a> {
    drivers: BTreeMap<Subject, Arc<Driver>>,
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
        let company = Company {
            places: Semaphore::new(self.settings.brokers_at_once).into(),
            unlisted: watch::Sender::new(()),
        };
        let mut fleet = Fleet {
            drivers: BTreeMap::new(),
            progress,
        };
        let (mut sweeps, mut found) = (FuturesUnordered::new(), cache.known());
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        loop {
            let brokers = found
                .iter()
                .map(|broker| Subject::Broker(broker.name.clone()));
            let mut joining = self.joining(brokers, &fleet);
            // What the departed left is judged last, when those that remain have been heard from.
            if joining.is_empty()
                && sweeps.is_empty()
                && found
                    .iter()
                    .any(|broker| self.stores.is_sound(&broker.name))
            {
                let departed = self.stores.departed(self.settings).into_iter();
                joining = self.joining(departed.map(Subject::Departed), &fleet);
            }
            for subject in joining.into_iter().filter(|_| self.fence.is_open()) {
                let driver = Driver::new(subject.clone(), self.settings, Mode::Run);
                *driver.unlisted.lock() = Some(company.unlisted.subscribe());
                progress.follow(&driver);
                fleet.drivers.insert(subject, driver.clone());
                let (cache, company) = (&cache, &company);
                sweeps.push(async move { driver.run(self, cache, company).await });
            }
            if sweeps.is_empty() {
                break;
            }
            tokio::select! {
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

    /// Those of `candidates` that the run wants and does not have, least recently served first.
    fn joining(&self, candidates: impl Iterator<Item = Subject>, fleet: &Fleet) -> Vec<Subject> {
        let only = self.settings.only.as_ref();
        let mut joining: Vec<_> = candidates
            .filter(|subject| !fleet.drivers.contains_key(subject))
            .filter(|subject| only.is_none_or(|only| only.contains(&subject.label())))
            .collect();
        joining.sort_by_cached_key(|subject| self.stores.served(subject.name()));
        joining
    }

    /// A name in `only` that no broker has may be a typo, and the broker meant is still full.
    fn report_unknown_names(&self, fleet: &Fleet, found: &[Broker]) {
        if self.settings.retry || found.is_empty() {
            return;
        }
        let is_swept = |name: &&String| {
            fleet
                .drivers
                .keys()
                .any(|subject| subject.label() == **name)
        };
        for name in self
            .settings
            .only
            .iter()
            .flatten()
            .filter(|name| !is_swept(name))
        {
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
