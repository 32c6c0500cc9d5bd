//! What all sweeps in a process share: memory, sockets, and turns on each broker.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};
use url::Position;

use crate::pinot::Endpoint;

/// Responses held in memory, across all brokers, at 40 bytes each.
const RESPONSES: usize = 3_000_000;
/// So that one endless list leaves room for the others.
const RESPONSES_PER_BROKER: usize = 2_000_000;
/// What a listing may hold when the others have taken everything, and the step in which it grows.
const BLOCK: usize = 1024;
/// What a sweep waits for before it lists a broker again for want of memory: listing is costly.
const WORTH_A_LISTING: u32 = 100_000;
/// Brokers being listed or deleted from, across all policies.
const BROKERS: usize = 256;
/// Further brokers that hang or crawl. Each costs little more than its sockets.
const STALLED_BROKERS: usize = 1024;
/// A broker has stalled if it lists or answers for fewer responses than this in this time.
const STALL: (u64, Duration) = (16, Duration::from_secs(2));

type Turn = tokio::sync::Mutex<()>;

#[derive(Debug)]
pub struct Capacity {
    memory: Arc<Semaphore>,
    slots: Arc<Semaphore>,
    stalled_slots: Arc<Semaphore>,
    turns: Mutex<HashMap<String, Weak<Turn>>>,
}

/// The right to work on one broker.
pub struct Admission {
    _turns: Vec<OwnedMutexGuard<()>>,
    slot: Option<OwnedSemaphorePermit>,
    stalled_slots: Arc<Semaphore>,
}

/// The right to hold some responses in memory.
#[derive(Debug)]
pub struct Allowance {
    floor: usize,
    shared: Option<OwnedSemaphorePermit>,
}

impl Default for Capacity {
    fn default() -> Self {
        Self {
            memory: Arc::new(Semaphore::new(RESPONSES)),
            slots: Arc::new(Semaphore::new(BROKERS)),
            stalled_slots: Arc::new(Semaphore::new(STALLED_BROKERS)),
            turns: Mutex::default(),
        }
    }
}

/// A broker is the same as another if its name or its address is. The name comes first.
fn keys(endpoint: &Endpoint) -> Vec<String> {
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
    keys
}

impl Capacity {
    /// Waits for this broker's turn, then for a slot. Always in that order, so nobody deadlocks.
    pub(super) async fn admit(&self, endpoint: &Endpoint) -> Admission {
        let mut turns = Vec::new();
        for key in &keys(endpoint) {
            turns.push(self.turn(key).lock_owned().await);
        }
        Admission {
            _turns: turns,
            slot: self.slots.clone().acquire_owned().await.ok(),
            stalled_slots: self.stalled_slots.clone(),
        }
    }

    fn turn(&self, key: &str) -> Arc<Turn> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(key).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(key.into(), Arc::downgrade(&turn));
        turn
    }

    /// An allowance that starts small, and grows while there is room.
    pub(super) fn allowance(&self) -> Allowance {
        Allowance {
            floor: BLOCK,
            shared: self.memory.clone().try_acquire_many_owned(0).ok(),
        }
    }

    pub(super) async fn large_allowance(&self) -> Allowance {
        Allowance {
            floor: BLOCK,
            shared: self
                .memory
                .clone()
                .acquire_many_owned(WORTH_A_LISTING)
                .await
                .ok(),
        }
    }
}

impl Admission {
    /// Does `work`. If `activity`, a count, stalls, gives the slot to a broker that can use it.
    pub async fn supervise<T>(
        mut self,
        work: impl Future<Output = T>,
        activity: impl Fn() -> u64,
    ) -> T {
        let (enough, period) = STALL;
        let supervising = async {
            loop {
                let before = activity();
                tokio::time::sleep(period).await;
                if activity() - before < enough {
                    break;
                }
            }
            self.slot = self.stalled_slots.clone().acquire_owned().await.ok();
            std::future::pending().await
        };
        tokio::select! {
            done = work => done,
            never = supervising => never,
        }
    }
}

impl Allowance {
    #[cfg(test)]
    pub fn fixed(floor: usize) -> Self {
        Self {
            floor,
            shared: None,
        }
    }

    /// Whether this many responses may be held, taking more room if there is some.
    pub fn covers(&mut self, responses: usize) -> bool {
        let Some(shared) = &mut self.shared else {
            return responses <= self.floor;
        };
        if responses > self.floor + shared.num_permits()
            && responses <= RESPONSES_PER_BROKER
            && let Ok(more) = shared
                .semaphore()
                .clone()
                .try_acquire_many_owned(BLOCK as u32)
        {
            shared.merge(more);
        }
        responses <= self.floor + shared.num_permits()
    }

    pub fn shrink_to(&mut self, responses: usize) {
        if let Some(shared) = &mut self.shared {
            drop(shared.split(shared.num_permits().saturating_sub(responses)));
        }
    }
}
