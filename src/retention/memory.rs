//! The limit on the responses that a process holds, at 40 bytes each.
//!
//! Listings grow within a common pool. One that finds the pool empty waits until it can be the one
//! large listing, which never waits, so listings cannot block each other for good.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures::lock::{Mutex, OwnedMutexGuard};

const POOL: usize = 1_000_000;
const LARGE_LISTING: usize = 2_000_000;
/// What any listing may hold without asking, and the step in which it grows.
const BLOCK: usize = 4096;

#[derive(Debug, Clone, Default)]
pub struct Memory {
    /// How much of the pool is taken.
    taken: Arc<AtomicUsize>,
    large: Arc<Mutex<()>>,
}

/// The right to hold some responses.
#[derive(Debug, Default)]
pub struct MemoryPermit {
    memory: Option<Memory>,
    floor: usize,
    pooled: usize,
    large: Option<OwnedMutexGuard<()>>,
}

impl Memory {
    pub fn permit(&self) -> MemoryPermit {
        MemoryPermit {
            memory: Some(self.clone()),
            floor: BLOCK,
            pooled: 0,
            large: None,
        }
    }
}

impl MemoryPermit {
    #[cfg(test)]
    pub fn fixed(floor: usize) -> Self {
        let mut permit = Self::default();
        permit.floor = floor;
        permit
    }

    /// How many responses may be held.
    pub fn limit(&self) -> usize {
        match self.large {
            Some(_) => LARGE_LISTING,
            None => self.floor + self.pooled,
        }
    }

    /// Makes room for the next part of a list, which has fewer entries than half a block.
    pub async fn grow_beyond(&mut self, held: usize) {
        let has_room = self.large.is_some() || held + BLOCK / 2 <= self.limit();
        if has_room || self.set_pooled(self.pooled + BLOCK) {
            return;
        }
        if let Some(memory) = &self.memory {
            self.large = Some(memory.large.clone().lock_owned().await);
            self.set_pooled(0);
        }
    }

    pub fn shrink_to(&mut self, held: usize) {
        if self.set_pooled(held.saturating_sub(self.floor)) {
            self.large = None;
        }
    }

    /// Makes its part of the pool this large. Returns whether the pool has room for that.
    fn set_pooled(&mut self, pooled: usize) -> bool {
        let Some(memory) = &self.memory else {
            return false;
        };
        let change = |taken| Some(taken - self.pooled + pooled).filter(|&taken| taken <= POOL);
        let has_room = memory.taken.fetch_update(Relaxed, Relaxed, change).is_ok();
        if has_room {
            self.pooled = pooled;
        }
        has_room
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        self.set_pooled(0);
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

    #[test]
    fn a_permit_gives_back_what_it_took() {
        let memory = Memory::default();
        for _ in 0..3 {
            let mut permit = memory.permit();
            assert!(grows_to(&mut permit, POOL / 2));
            assert!(permit.limit() < POOL);
        }
    }
}
