//! What all sweeps in a process share: sockets, and turns on each broker.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use crate::{
    engine::{Key, keys},
    pinot::Endpoint,
};

/// Brokers being swept, across all policies. A guard needs no slot.
const BROKERS: usize = 256;
/// Further brokers that hang or crawl. Each costs little more than its sockets.
const STALLED_BROKERS: usize = 1024;
/// A broker has stalled if it lists or answers for fewer responses than this in this time.
pub(super) const STALL: (u64, Duration) = (16, Duration::from_secs(2));

type Turn = tokio::sync::Mutex<()>;

#[derive(Debug)]
pub struct Turns {
    slots: Arc<Semaphore>,
    stalled_slots: Arc<Semaphore>,
    turns: Mutex<HashMap<Key, Weak<Turn>>>,
}

/// The right to sweep one broker.
pub(super) struct BrokerPermit {
    _place: Option<OwnedSemaphorePermit>,
    _turns: Vec<OwnedMutexGuard<()>>,
    slot: Option<OwnedSemaphorePermit>,
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            slots: Arc::new(Semaphore::new(BROKERS)),
            stalled_slots: Arc::new(Semaphore::new(STALLED_BROKERS)),
            turns: Mutex::default(),
        }
    }
}

impl Turns {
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

    fn turn(&self, key: Key) -> Arc<Turn> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(key, Arc::downgrade(&turn));
        turn
    }
}
