//! The deletes that are in flight to one broker, and the pace at which more may follow.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::events::Pick;
use crate::{
    pinot::{Class, Failure, Probe},
    source::{Doubt, Freshness},
};

/// The most that are in flight to one broker, those that have stalled included.
pub const MAX_IN_FLIGHT: usize = 64;
/// A delete that takes this long may have hung. It then holds up no other.
pub const STALL: Duration = Duration::from_secs(3);
/// Each delete that fails costs this much of a pause, beyond this allowance.
const FAILURE_COST: Duration = Duration::from_millis(40);
const FAILURE_ALLOWANCE: Duration = Duration::from_millis(600);
/// Between deletes while they free nothing, and after a refused login.
const LONG_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flight {
    /// Waiting for its turn or its connection.
    Queued,
    Written(Attempt),
    Stalled(Attempt),
}

/// One delete that was written.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Attempt {
    pub sent: Instant,
    /// [`Sender::worked`] as it was then.
    pub worked: [Option<Instant>; 2],
}

/// Whether a broker's deletes work.
#[derive(Debug, Clone)]
pub enum DeleteHealth {
    Working,
    /// None has succeeded since.
    Failing(Failures),
    /// They are answered with success, and none has been seen to free anything since.
    FreeingNothing(Failures),
}

#[derive(Debug, Clone)]
pub struct Failures {
    pub since: Instant,
    pub count: u32,
    pub last: Failure,
}

pub struct Sender {
    pub freshness: Freshness,
    pub health: DeleteHealth,
    /// When the last two deletes were sent that a look has shown to have worked, the later first.
    worked: [Option<Instant>; 2],
    /// By the key of each response.
    in_flight: BTreeMap<u64, (Flight, Pick)>,
    /// Runs ahead of the time by what failures have cost.
    debt: Instant,
}

impl Sender {
    pub fn new(now: Instant) -> Self {
        Self {
            freshness: Freshness::default(),
            health: DeleteHealth::Working,
            worked: [None; 2],
            in_flight: BTreeMap::new(),
            debt: now,
        }
    }

    pub fn is_working(&self) -> bool {
        matches!(self.health, DeleteHealth::Working)
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn has(&self, key: u64) -> bool {
        self.in_flight.contains_key(&key)
    }

    pub fn has_written(&self, key: u64) -> bool {
        self.in_flight
            .get(&key)
            .is_some_and(|(flight, _)| *flight != Flight::Queued)
    }

    /// How many are in flight, and have not stalled.
    pub fn active(&self) -> usize {
        let flights = self.in_flight.values();
        flights
            .filter(|(flight, _)| !matches!(flight, Flight::Stalled(_)))
            .count()
    }

    /// From when another delete may be sent. `None` until one is answered or stalls.
    pub fn ready_at(&self, now: Instant, concurrency: usize) -> Option<Instant> {
        let has_room =
            self.active() < concurrency && self.in_flight.len() < MAX_IN_FLIGHT.max(concurrency);
        has_room.then(|| self.debt.max(now + FAILURE_ALLOWANCE) - FAILURE_ALLOWANCE)
    }

    pub fn queue(&mut self, now: Instant, pick: Pick) {
        self.in_flight
            .insert(pick.response.key(), (Flight::Queued, pick));
        if self.frees_nothing() {
            self.pause(now, LONG_PAUSE);
        }
    }

    /// The fence of this delete was found open for the last time, and the request is written.
    pub fn written(&mut self, now: Instant, key: u64) {
        if let Some((flight, _)) = self.in_flight.get_mut(&key) {
            *flight = Flight::Written(Attempt {
                sent: now,
                worked: self.worked,
            });
        }
    }

    /// `None` if it was never written.
    pub fn answered(&mut self, key: u64) -> Option<Attempt> {
        match self.in_flight.remove(&key)?.0 {
            Flight::Queued => None,
            Flight::Written(attempt) | Flight::Stalled(attempt) => Some(attempt),
        }
    }

    /// Those that have stalled just now.
    pub fn take_stalled(&mut self, now: Instant) -> Vec<(Pick, Attempt)> {
        let mut stalled = Vec::new();
        for (flight, pick) in self.in_flight.values_mut() {
            if let Flight::Written(attempt) = *flight
                && now >= attempt.sent + STALL
            {
                *flight = Flight::Stalled(attempt);
                stalled.push((pick.clone(), attempt));
            }
        }
        stalled
    }

    /// A new listing follows this answer.
    pub fn listed(&mut self, now: Instant, probe: &Probe) {
        self.freshness = Freshness::after(probe);
        self.freshness.hear(now);
    }

    /// Whether the last listing stands, given the answer to a check.
    pub fn settle(&mut self, now: Instant, probe: &Probe, lost_connection: bool) -> bool {
        if lost_connection {
            self.freshness.doubt(Doubt::Grave);
        }
        self.freshness.settle(now, probe)
    }

    pub fn frees_nothing(&self) -> bool {
        matches!(self.health, DeleteHealth::FreeingNothing(_))
    }

    /// A look has shown that the delete which was sent then has worked.
    pub fn confirmed(&mut self, sent: Instant) {
        let ([later, earlier], sent_at) = (self.worked, Some(sent));
        self.worked = [later.max(sent_at), earlier.max(later.min(sent_at))];
        self.succeeded(sent);
    }

    /// The delete that was sent then is believed to have worked.
    pub fn succeeded(&mut self, sent: Instant) {
        let is_since = |failures: &Failures| sent >= failures.since;
        match &self.health {
            DeleteHealth::Failing(it) | DeleteHealth::FreeingNothing(it) if !is_since(it) => {}
            _ => self.health = DeleteHealth::Working,
        }
    }

    /// Slows down, whoever is at fault.
    pub fn back_off(&mut self, now: Instant, failure: &Failure) {
        self.debt = self.debt.max(now) + FAILURE_COST;
        match failure.retry_after {
            Some(pause) => self.pause(now, pause.min(MAX_PAUSE)),
            None if failure.class == Class::Unauthorized => self.pause(now, LONG_PAUSE),
            None => {}
        }
    }

    fn pause(&mut self, now: Instant, pause: Duration) {
        self.debt = self.debt.max(now + FAILURE_ALLOWANCE + pause);
    }

    /// A delete has failed, and the fault may be the broker's.
    pub fn failed(&mut self, now: Instant, last: Failure, freed_nothing: bool) {
        let (since, count, freed_nothing) = match &self.health {
            DeleteHealth::Working => (now, 0, freed_nothing),
            DeleteHealth::Failing(it) => (it.since, it.count, freed_nothing),
            DeleteHealth::FreeingNothing(it) => (it.since, it.count, true),
        };
        let failures = Failures {
            since,
            count: count.saturating_add(1),
            last,
        };
        self.health = match freed_nothing {
            true => DeleteHealth::FreeingNothing(failures),
            false => DeleteHealth::Failing(failures),
        };
    }
}
