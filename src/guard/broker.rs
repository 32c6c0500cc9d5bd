//! One broker under a guard: the deletes that are sent to it, and what follows from their answers.
//!
//! Each look replaces what is waiting. At any doubt, that is dropped and the store is looked at again.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    condition::BrokerHealth,
    machine::{Action, LookOrder, Outbox, Seen},
    run::Outcome,
    strikes::{ATTEMPTS, Strikes},
};
use crate::{
    pinot::{Class, Deletion, Failure},
    retention::{MemoryPermit, Response, Selection},
    source::{Broker, Doubt, Freshness, Look},
};

/// A delete that takes this long may have hung. It then holds up no other.
const STALL: Duration = Duration::from_secs(3);
/// After this many failures in a row, it is the broker that needs a pause.
const REFUSING_AFTER: usize = 16;
const PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);
const MAX_IN_FLIGHT: usize = 128;
/// About how many responses a sidecar names in one look.
const LOOK_LIMIT: usize = 1024;

/// One response on its way to being deleted.
#[derive(Debug, Clone)]
pub struct Pick {
    pub broker: Arc<str>,
    pub response: Response,
    pub sets: Arc<crate::retention::Details>,
    /// The time of the look that picked it, and that look's number.
    pub now_ms: i64,
    pub look: u64,
    /// How many of the broker's deletes had succeeded when it was sent.
    successes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flight {
    /// Waiting for its turn or its connection.
    Queued,
    Written(Instant),
    Stalled,
}

/// What is left of the last look's selection.
#[derive(Default)]
struct Waiting {
    responses: VecDeque<Response>,
    sets: Arc<crate::retention::Details>,
    now_ms: i64,
    /// Whether a new look began before all was sent. That look has to pick the rest again.
    is_cut_short: bool,
    _permit: MemoryPermit,
}

pub struct BrokerGuard {
    pub broker: Broker,
    pub health: BrokerHealth,
    /// The number of the latest look, and when it began if it is still under way.
    pub look: (u64, Option<Instant>),
    /// How long its next list may take.
    pub timeout: Duration,
    /// How long its last list took.
    pub took: Duration,
    /// Whether some of what the last look picked has not been sent, or has failed.
    pub is_behind: bool,
    /// Whether what was waiting has been dropped, so that only a new look can help.
    pub wants_look: bool,
    /// Why deletes fail, while none succeeds.
    pub error: Option<Failure>,
    pub strikes: Strikes,
    freshness: Freshness,
    waiting: Waiting,
    /// By key, with the number of successes until each was sent.
    in_flight: BTreeMap<u64, (Flight, u64)>,
    /// By key: what is said to be deleted, when, and in what words if those were not Pinot's.
    claimed: HashMap<u64, (Pick, Instant, Option<String>)>,
    failures_in_a_row: usize,
    paused_until: Instant,
}

impl BrokerGuard {
    pub fn new(broker: Broker, now: Instant) -> Self {
        Self {
            broker,
            health: BrokerHealth::new(now),
            look: (0, None),
            timeout: Duration::from_secs(10),
            took: Duration::ZERO,
            is_behind: false,
            wants_look: false,
            error: None,
            strikes: Strikes::default(),
            freshness: Freshness::default(),
            waiting: Waiting::default(),
            in_flight: BTreeMap::new(),
            claimed: HashMap::new(),
            failures_in_a_row: 0,
            paused_until: now,
        }
    }

    pub fn begin_look(&mut self, now: Instant, number: u64) -> LookOrder {
        let is_queued = self.in_flight.values().any(|it| it.0 == Flight::Queued);
        self.waiting = Waiting {
            is_cut_short: is_queued || self.has_unsent(),
            ..Waiting::default()
        };
        (self.look, self.wants_look) = ((number, Some(now)), false);
        let claimed = self.claimed.keys().map(|&key| (key, false));
        let watched: HashMap<_, _> = claimed.chain(self.strikes.all(now)).collect();
        LookOrder {
            broker: self.broker.clone(),
            number,
            look: Look {
                limit: LOOK_LIMIT + watched.values().filter(|&&stuck| stuck).count(),
                timeout: self.timeout,
            },
            watched,
        }
    }

    /// Holds what was said of earlier deletes against a look that began at `began`.
    pub fn check_claims(&mut self, now: Instant, began: Instant, seen: &Seen, out: &mut Outbox) {
        self.freshness = Freshness::after(&seen.probe);
        self.freshness.hear(now);
        self.strikes.keep_listed(began, &seen.still_there);
        let mut settled: Vec<_> = self
            .claimed
            .extract_if(|_, (_, at, _)| *at < began)
            .collect();
        settled.sort_unstable_by_key(|(key, _)| *key);
        for (key, (pick, _, said)) in settled {
            let message = match (seen.still_there.contains(&key), said) {
                (false, None) => continue,
                (false, Some(_)) => {
                    self.succeed(key);
                    out.count(pick, Outcome::Deleted);
                    continue;
                }
                (true, Some(said)) => format!(
                    "deletes got {said}, which is not Pinot's answer, and did nothing: is a proxy in the way?"
                ),
                (true, None) => {
                    out.count(pick.clone(), Outcome::Returned);
                    "responses that it reported deleted are listed again: check its storage, and any proxy that caches".into()
                }
            };
            let successes = self.strikes.successes;
            let failure = Failure::new(Class::Unknown, message);
            self.fail(now, Pick { successes, ..pick }, failure, out);
        }
    }

    /// Takes on what a look has selected, the largest first: the next look may come before all is sent.
    pub fn take(&mut self, selection: Selection) {
        let mut responses = selection.selected;
        responses.retain(|response| {
            let key = response.key();
            let is_sent = |(flight, _): &(Flight, u64)| *flight != Flight::Queued;
            !self.in_flight.get(&key).is_some_and(is_sent) && !self.claimed.contains_key(&key)
        });
        responses.sort_by_key(|response| std::cmp::Reverse(response.usage().disk.ilog2()));
        self.is_behind = !responses.is_empty();
        self.error
            .take_if(|_| responses.is_empty() && !self.strikes.is_unproven);
        self.waiting = Waiting {
            responses: responses.into(),
            sets: selection.details,
            now_ms: selection.summary.now_ms,
            is_cut_short: false,
            _permit: selection.permit,
        };
    }

    fn has_unsent(&self) -> bool {
        !self.waiting.responses.is_empty() || self.waiting.is_cut_short || self.wants_look
    }

    pub fn is_idle(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn has_sent_all(&self) -> bool {
        self.waiting.responses.is_empty()
            && self
                .in_flight
                .values()
                .all(|(flight, _)| *flight == Flight::Stalled)
    }

    /// The fence of this delete was found open for the last time, and the request is written.
    pub fn written(&mut self, now: Instant, pick: &Pick) {
        if let Some((flight, _)) = self.in_flight.get_mut(&pick.response.key()) {
            *flight = Flight::Written(now);
        }
    }

    pub fn may_delete(&self, now: Instant, pick: &Pick) -> bool {
        self.look == (pick.look, None) && !self.wants_look && self.freshness.allows_deletes(now)
    }

    /// One that an earlier look has queued waits until that delete has been turned away.
    fn next_waiting(&mut self) -> Option<Response> {
        let is_free = |response: &Response| !self.in_flight.contains_key(&response.key());
        let index = self.waiting.responses.iter().position(is_free)?;
        self.waiting.responses.remove(index)
    }

    /// Sends as many deletes as `concurrency` allows.
    pub fn send(&mut self, now: Instant, concurrency: usize, out: &mut Outbox) {
        let mut active = 0;
        for (&key, (flight, successes)) in &mut self.in_flight {
            if matches!(*flight, Flight::Written(at) if now >= at + STALL) {
                *flight = Flight::Stalled;
                self.strikes.fail(now, key, *successes, ATTEMPTS);
            }
            active += usize::from(*flight != Flight::Stalled);
        }
        if !self.waiting.responses.is_empty() && !self.freshness.allows_deletes(now) {
            self.drop_waiting();
        }
        while active < concurrency
            && self.in_flight.len() < MAX_IN_FLIGHT
            && now >= self.paused_until
            && let Some(response) = self.next_waiting()
        {
            let successes = self.strikes.successes;
            self.in_flight
                .insert(response.key(), (Flight::Queued, successes));
            active += 1;
            out.push(Action::Delete(Pick {
                broker: self.broker.name.as_str().into(),
                response,
                sets: self.waiting.sets.clone(),
                now_ms: self.waiting.now_ms,
                look: self.look.0,
                successes,
            }));
        }
    }

    pub fn answered(&mut self, now: Instant, pick: Pick, deletion: Deletion, out: &mut Outbox) {
        let key = pick.response.key();
        self.in_flight.remove(&key);
        match deletion {
            Deletion::Deleted => {
                self.succeed(key);
                self.claimed.insert(key, (pick.clone(), now, None));
                out.count(pick, Outcome::Deleted);
            }
            Deletion::Gone => {
                self.succeed(key);
                out.count(pick, Outcome::Gone);
            }
            Deletion::Doubtful(said) => drop(self.claimed.insert(key, (pick, now, Some(said)))),
            // It was not sent, so the next look has to pick it again.
            Deletion::Fenced => return self.is_behind = true,
            Deletion::Dropped => return self.doubt(),
            Deletion::Unreachable(failure) | Deletion::Failed(failure) => {
                return self.fail(now, pick, failure, out);
            }
        }
        self.freshness.hear(now);
        self.is_behind &= !self.has_sent_all() || self.has_unsent() || self.failures_in_a_row > 0;
    }

    fn succeed(&mut self, key: u64) {
        (self.error, self.failures_in_a_row) = (None, 0);
        if self.strikes.succeed(key) {
            // What is waiting was picked in place of responses that can be deleted after all.
            self.drop_waiting();
        }
    }

    fn fail(&mut self, now: Instant, pick: Pick, failure: Failure, out: &mut Outbox) {
        let is_refused = failure.class == Class::Unauthorized;
        let is_own_fault = !is_refused
            && self
                .strikes
                .fail(now, pick.response.key(), pick.successes, 1);
        self.failures_in_a_row += 1;
        if failure.class.is_unreachable() {
            self.doubt();
        }
        if is_refused || self.failures_in_a_row >= REFUSING_AFTER || failure.retry_after.is_some() {
            self.paused_until = now + failure.retry_after.unwrap_or(PAUSE).min(MAX_PAUSE);
        }
        if is_refused {
            out.push(Action::ReadSecrets);
        }
        if !is_own_fault {
            self.error = Some(failure.clone());
        }
        out.count(pick, Outcome::Failed(failure));
    }

    /// The broker may have restarted, and Pinot 1.3 and 1.4 then reuse ids.
    fn doubt(&mut self) {
        self.freshness.doubt(Doubt::Grave);
        self.drop_waiting();
    }

    fn drop_waiting(&mut self) {
        (self.waiting, self.wants_look) = (Waiting::default(), true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        pinot::ResponseId,
        retention::{TableSet, Verdict},
    };

    /// A guard that has just heard from its broker, and a pick of its latest look.
    fn with_a_pick(now: Instant) -> (BrokerGuard, Pick) {
        let nowhere = Err(Failure::new(Class::Unknown, "nothing is sent"));
        let mut guard = BrokerGuard::new(Broker::new("b".into(), nowhere), now);
        guard.freshness.hear(now);
        let response = Response {
            id: ResponseId::parse("1").unwrap(),
            submitted_ms: 0,
            bytes: 1,
            disk_kib: 0,
            tables: TableSet::default(),
            verdict: Verdict::Pressure,
            foreign: false,
        };
        let pick = Pick {
            broker: "b".into(),
            response,
            sets: Arc::default(),
            now_ms: 0,
            look: guard.look.0,
            successes: 0,
        };
        (guard, pick)
    }

    #[test]
    fn a_queued_delete_is_turned_away_after_a_new_look_a_doubt_or_a_silence() {
        let now = Instant::now();
        let (guard, pick) = with_a_pick(now);
        assert!(guard.may_delete(now, &pick));
        assert!(!guard.may_delete(now + Duration::from_secs(5), &pick));

        let changes: [&dyn Fn(&mut BrokerGuard); 3] = [
            &|guard| drop(guard.begin_look(now, 1)),
            &BrokerGuard::doubt,
            &BrokerGuard::drop_waiting,
        ];
        for change in changes {
            let (mut guard, pick) = with_a_pick(now);
            change(&mut guard);
            assert!(!guard.may_delete(now, &pick));
        }
    }
}
