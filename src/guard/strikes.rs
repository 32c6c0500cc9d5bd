//! The responses whose deletes keep failing. They are stuck: they come off the capacity, and the
//! guard picks others in their place.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

pub const ATTEMPTS: u8 = 3;
/// After this long, a stuck response is tried once more.
const RETRY_AFTER: Duration = Duration::from_secs(60);
const MAX_RESPONSES: usize = 10_000;

#[derive(Debug)]
struct Strike {
    failures: u8,
    last: Instant,
    /// How many of the broker's deletes had succeeded when this response was first sent.
    successes: u64,
    /// Whether others succeeded meanwhile, so that the fault is the response's and not the broker's.
    is_own_fault: bool,
}

/// By the key of each response.
#[derive(Debug, Default)]
pub struct Strikes {
    strikes: HashMap<u64, Strike>,
    pub successes: u64,
    /// Whether some response is stuck that may only have met a broker on which nothing worked.
    pub is_unproven: bool,
}

impl Strikes {
    /// `successes` is that count when the delete was sent. Returns whether the fault is its own.
    pub fn fail(&mut self, now: Instant, key: u64, successes: u64, failures: u8) -> bool {
        if self.strikes.len() >= MAX_RESPONSES && !self.strikes.contains_key(&key) {
            return false;
        }
        let strike = self.strikes.entry(key).or_insert(Strike {
            failures: 0,
            last: now,
            successes,
            is_own_fault: false,
        });
        strike.failures = (strike.failures + failures).min(ATTEMPTS);
        (strike.last, strike.is_own_fault) = (now, self.successes > strike.successes);
        self.is_unproven |= strike.failures == ATTEMPTS && !strike.is_own_fault;
        strike.is_own_fault
    }

    /// Returns whether responses that counted as stuck get another attempt, now that the broker works.
    pub fn succeed(&mut self, key: u64) -> bool {
        self.successes += 1;
        self.strikes.remove(&key);
        if self.is_unproven {
            for strike in self.strikes.values_mut().filter(|it| !it.is_own_fault) {
                strike.failures = strike.failures.min(ATTEMPTS - 1);
            }
        }
        std::mem::take(&mut self.is_unproven)
    }

    /// Each response that has failed, and whether it is stuck.
    pub fn all(&self, now: Instant) -> impl Iterator<Item = (u64, bool)> {
        let is_stuck = move |it: &Strike| it.failures == ATTEMPTS && now < it.last + RETRY_AFTER;
        (self.strikes.iter()).map(move |(&key, strike)| (key, is_stuck(strike)))
    }

    /// Forgets those that a look, which began at `began`, did not find.
    pub fn keep_listed(&mut self, began: Instant, listed: &HashSet<u64>) {
        (self.strikes).retain(|key, strike| listed.contains(key) || strike.last >= began);
        self.is_unproven &= !self.strikes.is_empty();
    }
}
