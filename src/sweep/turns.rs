//! What all sweeps in a process share: memory, sockets, and turns on each broker.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use url::Position;

use super::traffic::Traffic;
use crate::{pinot::Endpoint, retention::Memory};

/// Brokers being swept, across all policies. A guard needs no slot.
const BROKERS: usize = 256;
/// Further brokers that hang or crawl. Each costs little more than its sockets.
const STALLED_BROKERS: usize = 1024;
/// A broker has stalled if it lists or answers for fewer responses than this in this time.
pub(super) const STALL: (u64, Duration) = (16, Duration::from_secs(2));

type Turn = tokio::sync::Mutex<()>;

#[derive(Debug)]
pub struct Resources {
    pub(super) memory: Memory,
    pub(super) traffic: Traffic,
    slots: Arc<Semaphore>,
    stalled_slots: Arc<Semaphore>,
    turns: Mutex<HashMap<Arc<str>, Weak<Turn>>>,
}

/// The right to sweep one broker.
pub(super) struct BrokerPermit {
    _place: Option<OwnedSemaphorePermit>,
    _turns: Vec<OwnedMutexGuard<()>>,
    slot: Option<OwnedSemaphorePermit>,
}

impl Default for Resources {
    fn default() -> Self {
        Self {
            memory: Memory::default(),
            traffic: Traffic::default(),
            slots: Arc::new(Semaphore::new(BROKERS)),
            stalled_slots: Arc::new(Semaphore::new(STALLED_BROKERS)),
            turns: Mutex::default(),
        }
    }
}

/// A broker is the same as another if its name or its address is. The name comes first.
pub(super) fn keys(endpoint: &Endpoint) -> Vec<Arc<str>> {
    let url = &endpoint.url;
    let rest = format!(
        "{}{}",
        url.port_or_known_default().unwrap_or_default(),
        url.path().trim_end_matches('/')
    );
    let mut keys = vec![format!(
        "{}:{rest}",
        &url[Position::BeforeHost..Position::AfterHost]
    )];
    keys.extend(endpoint.address.map(|address| format!("{address}:{rest}")));
    keys.dedup();
    keys.into_iter().map(Arc::from).collect()
}

impl Resources {
    /// Waits for one of a run's `places`, for this broker's turn, then for a slot. Always in that
    /// order, so nobody deadlocks; and each goes to whoever has waited longest.
    pub(super) async fn admit(&self, places: &Arc<Semaphore>, endpoint: &Endpoint) -> BrokerPermit {
        let (place, mut turns) = (places.clone().acquire_owned().await, Vec::new());
        for key in keys(endpoint) {
            turns.push(self.turn(key).lock_owned().await);
        }
        BrokerPermit {
            _place: place.ok(),
            _turns: turns,
            slot: self.slots.clone().acquire_owned().await.ok(),
        }
    }

    /// Gives a stalled broker's slot to one that can use it.
    pub(super) fn set_aside(&self, permit: &mut BrokerPermit) {
        if let Ok(stalled) = self.stalled_slots.clone().try_acquire_owned() {
            permit.slot = Some(stalled);
        }
    }

    fn turn(&self, key: Arc<str>) -> Arc<Turn> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(key, Arc::downgrade(&turn));
        turn
    }
}
