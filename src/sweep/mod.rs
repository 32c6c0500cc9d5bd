//! The sweep: for each broker, side by side, list, select and delete. It knows nothing of Kubernetes.

mod broker;
mod capacity;
mod ledger;
mod listing;
mod lookup;
mod queue;
mod report;
mod select;

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, stream};
use tracing::warn;

use crate::pinot::{Access, Class, Endpoint, Failure, Fence, clean};
use broker::BrokerSweep;
pub use capacity::Capacity;
use lookup::Lookup;
pub use report::{BrokerReport, OverBudgetCause, Progress, Report};
pub use select::Rules;

/// "Where are the brokers now?"
pub trait Discover: Sync {
    fn brokers(&self) -> impl Future<Output = Result<Vec<Broker>, Failure>> + Send;
}

#[derive(Debug, Clone, PartialEq)]
pub struct Broker {
    pub name: String,
    /// A broker that cannot be addressed fails alone.
    pub endpoint: Result<Endpoint, Failure>,
    /// The values of `brokerHost` that prove a response to be this broker's. Empty unless its
    /// address can pass to another.
    pub own_hosts: Vec<String>,
    /// Whether the address is known to be still this broker's.
    pub confirmed: bool,
}

impl Broker {
    pub fn owns(&self, broker_host: Option<&str>) -> bool {
        self.confirmed
            || self
                .own_hosts
                .iter()
                .any(|own| Some(own.as_str()) == broker_host)
    }
}

#[derive(Debug, Clone)]
pub struct Settings {
    pub rules: Rules,
    pub dry_run: bool,
    /// Only the brokers of these names.
    pub only: Option<Vec<String>>,
    pub concurrency: usize,
    pub brokers_at_once: usize,
    pub deletes_per_second: Option<u64>,
    pub list_timeout: Duration,
    pub retry_for: Duration,
}

/// One sweep. All that it finds and does goes to `progress` as it happens, so it can be dropped at
/// any time and leave a true report.
pub struct Sweep<'a> {
    pub settings: &'a Settings,
    pub access: &'a Access,
    pub fence: &'a dyn Fence,
    pub capacity: &'a Capacity,
    pub progress: &'a Progress,
}

impl Sweep<'_> {
    /// Fails only if the brokers cannot be found. Each broker's own failure is in the report.
    pub async fn run(&self, layout: &impl Discover) -> Result<(), Failure> {
        let (lookup, mut found) =
            Lookup::first(layout, self.settings.retry_for, self.progress).await?;
        let mut swept = BTreeSet::new();
        // Until no broker has joined meanwhile.
        while self.fence.is_open() {
            let wanted = |name: &String| {
                self.settings
                    .only
                    .as_ref()
                    .is_none_or(|only| only.contains(name))
            };
            let names: Vec<_> = found
                .iter()
                .map(|broker| broker.name.clone())
                .filter(|name| wanted(name) && swept.insert(name.clone()))
                .collect();
            if names.is_empty() {
                break;
            }
            self.progress.update(|report| {
                report.brokers.extend(
                    names
                        .iter()
                        .map(|name| (name.clone(), BrokerReport::default())),
                )
            });
            let sweep_one = |name| BrokerSweep::new(self, name).run(&lookup);
            stream::iter(names)
                .for_each_concurrent(self.settings.brokers_at_once, sweep_one)
                .await;
            found = lookup.current().await;
        }

        if !found.is_empty() {
            self.report_unknown_names(&swept, &found);
        }
        Ok(())
    }

    /// A name in `only` that no broker has may be a typo, and the broker meant is still full.
    fn report_unknown_names(&self, swept: &BTreeSet<String>, found: &[Broker]) {
        for name in self
            .settings
            .only
            .iter()
            .flatten()
            .filter(|name| !swept.contains(*name))
        {
            let name = clean(name);
            let known: Vec<_> = found
                .iter()
                .take(5)
                .map(|broker| broker.name.as_str())
                .collect();
            let failure = Failure::new(
                Class::Fatal,
                format!(
                    "the policy has no such broker: name one such as {}",
                    known.join(", ")
                ),
            );
            warn!(broker = name, "{failure}");
            if swept.is_empty() {
                self.progress
                    .update(|report| report.unmatched = Some(format!("{name}: {failure}")));
            } else {
                self.progress
                    .update_broker(&name, |broker| broker.failure = Some(failure));
            }
        }
    }
}
