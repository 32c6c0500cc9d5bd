//! The limit on the responses that a process holds, at 40 bytes each.
//!
//! Listings grow within a common pool. One that finds the pool empty waits until it can be the one
//! large listing, which never waits, so listings cannot block each other for good.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const POOL: usize = 1_000_000;
const LARGE_LISTING: usize = 2_000_000;
/// What any listing may hold without asking, and the step in which it grows.
const BLOCK: usize = 4096;

#[derive(Debug, Clone)]
pub struct Memory {
    pool: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

/// The right to hold some responses.
#[derive(Debug, Default)]
pub struct MemoryPermit {
    memory: Option<Memory>,
    floor: usize,
    pooled: Option<OwnedSemaphorePermit>,
    large: Option<OwnedSemaphorePermit>,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            pool: Semaphore::new(POOL).into(),
            large: Semaphore::new(1).into(),
        }
    }
}

impl Memory {
    pub fn permit(&self) -> MemoryPermit {
        MemoryPermit {
            memory: Some(self.clone()),
            floor: BLOCK,
            ..MemoryPermit::default()
        }
    }
}

impl MemoryPermit {
    #[cfg(test)]
    pub fn fixed(floor: usize) -> Self {
        Self {
            floor,
            ..Self::default()
        }
    }

    /// How many responses may be held.
    pub fn limit(&self) -> usize {
        let pooled = self
            .pooled
            .as_ref()
            .map_or(0, |pooled| pooled.num_permits());
        match self.large {
            Some(_) => LARGE_LISTING,
            None => self.floor + pooled,
        }
    }

    /// Makes room for the next part of a list, which has fewer entries than half a block.
    pub async fn grow_beyond(&mut self, held: usize) {
        let has_room = self.large.is_some() || held + BLOCK / 2 <= self.limit();
        let Some(memory) = self.memory.as_ref().filter(|_| !has_room) else {
            return;
        };
        let more = memory.pool.clone().try_acquire_many_owned(BLOCK as u32);
        match (more, &mut self.pooled) {
            (Ok(more), Some(pooled)) => pooled.merge(more),
            (Ok(more), None) => self.pooled = Some(more),
            (Err(_), _) => {
                self.large = memory.large.clone().acquire_owned().await.ok();
                self.pooled = None;
            }
        }
    }

    pub fn shrink_to(&mut self, held: usize) {
        let needed = held.saturating_sub(self.floor);
        match (&mut self.pooled, &self.memory) {
            (Some(pooled), _) => drop(pooled.split(pooled.num_permits().saturating_sub(needed))),
            (None, Some(memory)) => {
                let pooled = memory.pool.clone().try_acquire_many_owned(needed as u32);
                self.pooled = pooled.ok();
                self.large.take_if(|_| self.pooled.is_some());
            }
            (None, None) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    /// Whether the permit could grow to this size without waiting.
    fn grows_to(permit: &mut MemoryPermit, size: usize) -> bool {
        let mut steps = (0..size).step_by(BLOCK / 2);
        steps.all(|held| permit.grow_beyond(held).now_or_never().is_some())
    }

    #[test]
    fn a_second_large_listing_waits_for_the_first_and_small_ones_wait_for_nobody() {
        let memory = Memory::default();
        let (mut first, mut second) = (memory.permit(), memory.permit());
        assert!(grows_to(&mut first, 3_000_000));
        assert_eq!(first.limit(), LARGE_LISTING);

        assert!(!grows_to(&mut second, 1_500_000));
        assert!(grows_to(&mut memory.permit(), BLOCK / 2));

        first.shrink_to(10);
        assert!(grows_to(&mut second, 1_500_000));
    }
}
