//! The limit on the responses that a process holds.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Responses held in memory, across all brokers, at 40 bytes each.
const RESPONSES: usize = 3_000_000;
/// So that one endless list leaves room for the others.
const RESPONSES_PER_BROKER: usize = 2_000_000;
/// What a listing may hold when the others have taken everything, and the step in which it grows.
const BLOCK: usize = 1024;
/// What a sweep waits for before it lists a broker again for want of memory: listing is costly.
const WORTH_A_LISTING: u32 = 100_000;

#[derive(Debug)]
pub struct Memory(Arc<Semaphore>);

/// The right to hold some responses.
#[derive(Debug, Default)]
pub struct MemoryPermit {
    floor: usize,
    shared: Option<OwnedSemaphorePermit>,
}

impl Default for Memory {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(RESPONSES)))
    }
}

impl Memory {
    /// A permit that starts small, and grows while there is room.
    pub fn permit(&self) -> MemoryPermit {
        MemoryPermit {
            floor: BLOCK,
            shared: self.0.clone().try_acquire_many_owned(0).ok(),
        }
    }

    pub async fn large_permit(&self) -> MemoryPermit {
        let shared = self.0.clone().acquire_many_owned(WORTH_A_LISTING).await;
        MemoryPermit {
            floor: BLOCK,
            shared: shared.ok(),
        }
    }
}

impl MemoryPermit {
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
