//! The way from one guard or run to one broker, with one set of credentials.
//!
//! Whatever a request shows of the broker goes into the [`Broker`], for all to know.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::MutexGuard;
use tokio::time::{Instant, sleep_until};

use super::{
    Broker, Context, Key, Knowledge, Member, Settings,
    epoch::{Doubt, Epoch},
    keys,
};
use crate::pinot::{BrokerApi, Failure, Network, Probe};

pub struct Link {
    pub member: Member,
    pub broker: Arc<Broker>,
    pub(super) context: Arc<Context>,
    pub network: Arc<dyn Network>,
    api: Result<Arc<dyn BrokerApi>, Failure>,
    /// The names of its store.
    pub(super) keys: Vec<Key>,
    /// How many of its broken connections have been taken for a sign of a restart.
    breaks: AtomicU64,
    pub(super) since: Instant,
}

impl Link {
    pub(super) fn new(
        context: &Arc<Context>,
        network: &Arc<dyn Network>,
        member: Member,
        broker: Arc<Broker>,
    ) -> Self {
        let shared = (context.settings.shared_store).then(|| context.fleet.shared_key.clone());
        Self {
            api: member.endpoint.clone().map(|it| network.api(&it)),
            keys: member
                .endpoint
                .iter()
                .flat_map(keys)
                .chain(shared)
                .collect(),
            member,
            broker,
            context: context.clone(),
            network: network.clone(),
            breaks: AtomicU64::default(),
            since: Instant::now(),
        }
    }

    pub fn name(&self) -> &str {
        &self.member.name
    }

    pub fn settings(&self) -> &Settings {
        &self.context.settings
    }

    /// Fails for a broker that has no usable address.
    pub(super) fn api(&self) -> Result<&dyn BrokerApi, Failure> {
        self.api.as_deref().map_err(Failure::clone)
    }

    /// What is known of the broker, including that one of this link's connections has broken.
    pub(super) fn known(&self) -> MutexGuard<'_, Knowledge> {
        let mut known = self.broker.known();
        let breaks = self.api.as_ref().map_or(0, |api| api.breaks());
        if self.breaks.swap(breaks, Relaxed) != breaks {
            known.process.doubt(Doubt::Grave);
        }
        known
    }

    /// Whether a delete may be written now, on the word of a listing from that epoch.
    pub(super) fn allows_deletes(&self, epoch: Epoch) -> bool {
        self.known().process.allows_deletes(epoch, Instant::now())
    }

    pub fn uses_sidecar(&self) -> bool {
        self.broker.known().uses_sidecar(self.settings())
    }

    /// From when the broker may be asked for a listing.
    pub fn ready_at(&self) -> Instant {
        match self.uses_sidecar() {
            true => self.since,
            false => self.broker.known().lists.ready_at(),
        }
    }

    /// Asks for the start time. Fails only if no connection can be made.
    pub(super) async fn probe(&self) -> Result<Probe, Failure> {
        let question = self.known().process.ask();
        let probe = match self.api() {
            Ok(api) => api.start_time().await,
            Err(failure) => Probe::Unreachable(failure),
        };
        let was_well = self.known().error.is_none();
        (self.broker).learn(|known| known.hear_probe(Instant::now(), question, &probe));
        match probe {
            Probe::Unreachable(_) if was_well => self.context.broker_failed.notify_one(),
            Probe::Refused(_) => self.context.credentials_refused.notify_one(),
            _ => {}
        }
        match probe {
            Probe::Unreachable(failure) => Err(failure),
            probe => Ok(probe),
        }
    }

    /// Keeps up the evidence that the broker answers, and that its sidecar sees what it writes.
    /// `is_idle` says that no other request will follow soon.
    pub async fn monitor(&self, is_idle: impl Fn() -> bool) -> ! {
        let next_check = |known: &Knowledge| known.next_check(self.since, self.settings());
        loop {
            let due = next_check(&self.broker.known());
            if Instant::now() < due {
                tokio::select! {
                    () = sleep_until(due) => {}
                    () = self.broker.until(|known| next_check(known) < due) => {}
                }
                continue;
            }
            // Boxed, since every broker that rests would otherwise take as much room as a check.
            Box::pin(self.check()).await;
            if is_idle() {
                self.hang_up();
            }
        }
    }

    async fn check(&self) {
        match self.probe().await {
            Ok(probe) if self.settings().sidecar => self.check_sidecar(&probe).await,
            _ => self.broker.known().checked = Some(Instant::now()),
        }
    }

    /// Closes the idle connections.
    pub fn hang_up(&self) {
        self.api.iter().for_each(|api| api.hang_up());
    }

    /// How long others wait for a list of Pinot's. `unknown` serves until one has been timed.
    pub(super) fn patience(&self, unknown: Duration) -> Duration {
        let usual = self.broker.known().lists.timing.usual();
        usual
            .map_or(unknown, |usual| 3 * usual)
            .max(super::lock::PATIENCE)
    }
}
