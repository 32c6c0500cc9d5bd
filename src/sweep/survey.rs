//! Applies rule 4 in a run. A shared store is judged whole, so its first listings wait for each
//! other, but not for a broker that takes much longer than it usually does.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

use super::Sweep;
use crate::{
    retention::{Burst, Listing, Recent},
    source::{Broker, join_shared, judge_store},
};

#[derive(Default)]
pub(super) struct Survey {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    /// The brokers that are yet to give a first listing, and until when those that have begun are
    /// waited for.
    awaited: BTreeMap<String, Option<Instant>>,
    listings: BTreeMap<String, (Broker, Listing)>,
    is_judged: bool,
}

impl Sweep<'_> {
    /// A guard's looks are always newer than a run's listing, so a run leaves rule 4 to it.
    fn applies_pressure(&self) -> bool {
        let settings = self.settings;
        let is_guards = settings.guarded && !settings.dry_run && settings.rules.free_to.is_none();
        settings.rules.has_pressure() && !is_guards
    }

    fn judge<'a>(&self, store: impl Iterator<Item = (&'a Broker, &'a mut Listing)>) {
        let (brokers, mut listings): (Vec<_>, Vec<_>) = store.unzip();
        if self.settings.shared_store {
            join_shared(&mut listings);
        }
        if self.applies_pressure() {
            let recent = Recent {
                surge: self.stores.surge.lock().unwrap_or(0),
                ..Recent::default()
            };
            judge_store(
                self.settings,
                brokers.into_iter(),
                &mut listings,
                recent,
                Burst::default(),
            );
        }
    }
}

impl Survey {
    pub fn expect(&self, sweep: &Sweep<'_>, name: &str) {
        let mut state = self.state.lock();
        let is_needed = sweep.applies_pressure() || sweep.settings.sidecar;
        if sweep.settings.shared_store && is_needed && !state.is_judged {
            state.awaited.insert(name.into(), None);
        }
    }

    /// The broker has its turn, so its time runs from now.
    pub fn begin(&self, sweep: &Sweep<'_>, name: &str) {
        let patience = (sweep.stores).patience(name, sweep.settings.request_timeout);
        if let Some(until) = self.state.lock().awaited.get_mut(name) {
            until.get_or_insert(Instant::now() + patience);
        }
        self.changed.notify_waiters();
    }

    /// The broker will give no listing.
    pub fn leave(&self, name: &str) {
        self.state.lock().awaited.remove(name);
        self.changed.notify_waiters();
    }

    pub fn awaits(&self, name: &str) -> bool {
        self.state.lock().awaited.contains_key(name)
    }

    /// Returns the listing with rule 4 applied: to the whole store if it is awaited, else to itself.
    pub async fn judge(
        &self,
        sweep: &Sweep<'_>,
        broker: &Broker,
        mut listing: Listing,
    ) -> Option<Listing> {
        if !self.awaits(&broker.name) {
            sweep.judge([(broker, &mut listing)].into_iter());
            return Some(listing);
        }
        (self.state.lock().listings).insert(broker.name.clone(), (broker.clone(), listing));
        self.leave(&broker.name);
        loop {
            let changed = self.changed.notified();
            let last = {
                let awaited = &self.state.lock().awaited;
                let times: Option<Vec<_>> = awaited.values().copied().collect();
                times.map(|times| times.into_iter().max())
            };
            match last {
                None => changed.await,
                Some(Some(last)) if Instant::now() < last => drop(timeout_at(last, changed).await),
                Some(_) => break,
            }
        }
        let state = &mut *self.state.lock();
        if !std::mem::replace(&mut state.is_judged, true) {
            state.awaited.clear();
            let store = state.listings.values_mut();
            sweep.judge(store.map(|(broker, listing)| (&*broker, listing)));
        }
        Some(state.listings.remove(&broker.name)?.1)
    }
}
