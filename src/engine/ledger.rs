//! What became of each response that has been sent a delete. It has no I/O.
//!
//! No answer is the last word. A response has a row here until a look has shown it to be gone, and
//! its run's [`Tally`] follows each turn. Only then may the run's record name it.
//!
//! A run does not keep such a row for a response that Pinot says is gone and that nobody will miss.
//! It keeps eight bytes, by which a later listing can still take the count back.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Fate, Tally,
    breaker::{JUST_BEFORE, Outcome},
    epoch::Epoch,
};
use crate::{
    pinot::{Class, Failure},
    protocol::MAX_QUERY_IDS,
    retention::{Details, Listing, Response, Verdict},
};

/// After so many tries, a run gives a response up and the guard sets it aside.
const TRIES: u32 = 3;
const ASIDE_FOR: Duration = Duration::from_secs(60);
/// A broker deletes in milliseconds. A response that is still there after this long has failed.
const STALL: Duration = Duration::from_secs(3);

/// One response on its way to being deleted.
#[derive(Debug, Clone)]
pub struct Pick {
    pub response: Response,
    pub details: Arc<Details>,
    /// Of the broker that it is deleted through, in the run that it is deleted under.
    pub tally: Arc<Mutex<Tally>>,
    pub broker: Arc<str>,
    /// The epoch of the listing that it was picked from, and when that listing was made.
    pub epoch: Epoch,
    pub listed: Instant,
}

/// What was said of a delete that may have worked.
#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Deleted,
    NotFound,
    /// A success, but not in Pinot's words. This is what was said.
    Doubtful(String),
}

/// What a look says of one response.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Presence {
    Stored,
    Gone,
    /// It may be in a batch, or beyond a limit.
    Unknown,
}

/// What a listing is to do with a response that the ledger knows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Treatment {
    Count,
    /// The listing shows it only because it is a moment behind its delete.
    Omit,
    /// Its deletes keep failing while others work, so others are picked in its place.
    SetAside,
}

/// What a complete listing has shown of the responses that the ledger knows.
#[derive(Debug)]
pub struct Sighting {
    /// Whatever was deleted before this time is not in the listing.
    pub as_of: Instant,
    /// Their keys.
    pub shown: HashSet<u64>,
    /// If the listing does not name all that is stored: the ids that it would name.
    pub only: Option<BTreeSet<u64>>,
}

/// What the broker's circuit breaker is to learn of one delete.
#[derive(Debug)]
pub struct Lesson {
    pub broker: Arc<str>,
    pub sent: Instant,
    pub outcome: Outcome,
}

#[derive(Debug)]
enum State {
    InFlight { has_stalled: bool },
    Answered { answer: Answer, at: Instant },
    Failed,
}

#[derive(Debug, Clone, Copy)]
struct Tries {
    count: u32,
    first_failed: Instant,
    last_failed: Instant,
    /// Whether it has failed again after another delete had worked, so that the fault is its own.
    is_own_fault: bool,
}

#[derive(Debug)]
struct Row {
    pick: Pick,
    sent: Instant,
    /// When the latest delete that had worked by then was sent.
    worked: Option<Instant>,
    state: State,
    tries: Option<Tries>,
    /// Whether one of its deletes got no answer, and may have worked all the same.
    may_have_worked: bool,
    counted: Option<Fate>,
}

/// A response that was counted on Pinot's word: a hash, and in its low bits the rule and the fate.
/// A collision can miscount a response or keep it. It cannot delete one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Trusted(u64);

#[derive(Debug, Default)]
pub struct Ledger {
    /// By the key of each response.
    rows: BTreeMap<u64, Row>,
    /// Sorted whenever a look begins.
    trusted: Vec<Trusted>,
    /// Where those are counted, and when the last of them was answered.
    trusted_in: Option<(Arc<Mutex<Tally>>, Instant)>,
    sets_aside: bool,
}

impl Trusted {
    const FATES: [Fate; 3] = [Fate::Deleted, Fate::Gone, Fate::Failed];

    fn new(key: u64, rule: Verdict, fate: Fate) -> Self {
        let fate = Self::FATES.iter().position(|&it| it == fate).unwrap_or(0);
        Self(key >> 4 << 4 | (fate as u64) << 2 | rule as u64)
    }

    fn rule(self) -> Verdict {
        Verdict::RULES[self.0 as usize & 0b11]
    }

    fn fate(self) -> Fate {
        Self::FATES[self.0 as usize >> 2 & 0b11]
    }
}

impl Answer {
    /// For a response that is still there.
    fn contradiction(&self) -> Failure {
        let message = match self {
            Self::Deleted => "responses that it reported deleted are still there: check its storage, and any proxy that caches".into(),
            Self::NotFound => "responses that it did not find are still there: check its storage, and that its address is not a load balancer's".into(),
            Self::Doubtful(said) => format!(
                "deletes got {said}, which is not Pinot's answer, and did nothing: is a proxy in the way?"
            ),
        };
        Failure::new(Class::Unknown, message)
    }
}

impl Row {
    fn tries(&self, now: Instant) -> Option<Tries> {
        self.tries.filter(|it| now < it.last_failed + ASIDE_FOR)
    }

    fn count(&mut self, fate: Option<Fate>) {
        let Pick {
            response, details, ..
        } = &self.pick;
        let before = std::mem::replace(&mut self.counted, fate);
        (self.pick.tally.lock()).recount(response, details, before, fate);
    }

    /// Its fate, if it is gone. `epoch` is the broker's. After a restart it may have gone with its disk.
    fn fate_if_gone(&self, epoch: Option<Epoch>) -> Fate {
        match self.state {
            State::Answered {
                answer: Answer::Deleted | Answer::Doubtful(_),
                ..
            } => Fate::Deleted,
            _ if self.may_have_worked && epoch.is_none_or(|it| it == self.pick.epoch) => {
                Fate::Deleted
            }
            _ => Fate::Gone,
        }
    }

    fn lesson(&self, outcome: Outcome) -> Lesson {
        Lesson {
            broker: self.pick.broker.clone(),
            sent: self.sent,
            outcome,
        }
    }

    /// Counts a try that has failed. Returns whether the fault may be the broker's.
    fn fail(&mut self, now: Instant, failure: &Failure) -> bool {
        let before = self.tries(now);
        let has_other_worked = |before: Tries| {
            let is_since = |at| at >= before.first_failed && self.sent < at + JUST_BEFORE;
            self.worked.is_some_and(is_since)
        };
        let was_own_fault = before.is_some_and(|it| it.is_own_fault);
        let is_own_fault = was_own_fault || before.is_some_and(has_other_worked);
        let count = match before {
            // The tries while the whole broker was failing count as one.
            Some(_) if is_own_fault && !was_own_fault => 2,
            Some(before) => before.count.saturating_add(1),
            None => 1,
        };
        self.tries = Some(Tries {
            count,
            first_failed: before.map_or(now, |it| it.first_failed),
            last_failed: now,
            is_own_fault,
        });
        let is_spent = count >= TRIES && (is_own_fault || !failure.class.is_refusal());
        let is_final = is_spent || failure.class == Class::Unknown;
        let is_news = is_final && self.counted != Some(Fate::Failed);
        (self.pick.tally.lock()).blame(failure, is_news.then_some(&self.pick.response));
        self.count(Some(if is_final {
            Fate::Failed
        } else {
            Fate::Retrying
        }));
        !is_own_fault
    }

    /// Takes in what a look says of it. Returns a lesson, and whether the row is still needed.
    fn settle(
        &mut self,
        now: Instant,
        as_of: Instant,
        presence: Presence,
        epoch: Option<Epoch>,
    ) -> (Option<Lesson>, bool) {
        match (&self.state, presence) {
            (State::InFlight { has_stalled: false }, Presence::Stored)
                if as_of >= self.sent + STALL =>
            {
                self.state = State::InFlight { has_stalled: true };
                let failure = Failure::new(Class::TimedOut, "they get no answer");
                let is_brokers = self.fail(now, &failure);
                (
                    is_brokers.then(|| self.lesson(Outcome::Failed(failure))),
                    true,
                )
            }
            (State::InFlight { .. }, _)
            | (_, Presence::Unknown)
            | (State::Failed, Presence::Stored) => (None, true),
            (State::Answered { at, .. }, Presence::Stored) if as_of <= *at => (None, true),
            (State::Answered { answer, .. }, Presence::Stored) => {
                let failure = answer.contradiction();
                self.state = State::Failed;
                let is_brokers = self.fail(now, &failure);
                (
                    is_brokers.then(|| self.lesson(Outcome::Stayed(failure))),
                    true,
                )
            }
            (state, Presence::Gone) => {
                let lesson =
                    matches!(state, State::Answered { .. }).then(|| self.lesson(Outcome::Worked));
                let fate = self.fate_if_gone(epoch);
                self.count(Some(fate));
                if fate == Fate::Deleted {
                    (self.pick.tally.lock()).confirm(
                        &self.pick.response,
                        &self.pick.details,
                        self.sent - self.pick.listed,
                    );
                }
                (lesson, false)
            }
        }
    }
}

impl Ledger {
    /// The delete of a pick is written now. `worked` is from the broker's circuit breaker.
    pub fn sent(&mut self, now: Instant, pick: Pick, worked: Option<Instant>) {
        let before = self.rows.remove(&pick.response.key());
        let mut row = Row {
            sent: now,
            worked,
            state: State::InFlight { has_stalled: false },
            tries: before.as_ref().and_then(|it| it.tries),
            may_have_worked: before.as_ref().is_some_and(|it| it.may_have_worked),
            counted: None,
            pick,
        };
        // It may be another look's pick by now, with another rule, or another run's.
        if let Some(mut before) = before {
            let fate = before.counted;
            before.count(None);
            row.count(fate);
        }
        self.rows.insert(row.pick.response.key(), row);
    }

    /// An answer that `is_believed` counts at once, unless the response has outlasted one before.
    /// Returns a lesson if it does.
    pub fn answered(
        &mut self,
        now: Instant,
        key: u64,
        answer: Answer,
        is_believed: bool,
    ) -> Option<Lesson> {
        let row = self.rows.get_mut(&key)?;
        let is_believed = is_believed
            && !matches!(answer, Answer::Doubtful(_))
            && row.counted != Some(Fate::Failed);
        row.state = State::Answered { answer, at: now };
        match row.counted {
            _ if is_believed => row.count(Some(row.fate_if_gone(None))),
            Some(Fate::Failed) => {}
            _ => row.count(Some(Fate::Doubted)),
        }
        is_believed.then(|| row.lesson(Outcome::Answered))
    }

    /// Returns a lesson, unless the fault is the response's own.
    pub fn failed(&mut self, now: Instant, key: u64, failure: &Failure) -> Option<Lesson> {
        let row = self.rows.get_mut(&key)?;
        row.may_have_worked |= matches!(failure.class, Class::TimedOut | Class::Unreachable);
        row.state = State::Failed;
        let is_brokers = row.fail(now, failure);
        is_brokers.then(|| row.lesson(Outcome::Failed(failure.clone())))
    }

    /// How a response is counted. `None` if it has no row.
    pub fn fate(&self, key: u64) -> Option<Fate> {
        self.rows.get(&key)?.counted
    }

    /// Keeps only eight bytes of a response that counts as removed, and waits for no look at it.
    pub fn trust(&mut self, now: Instant, key: u64) -> Option<Lesson> {
        let row = self.rows.remove(&key)?;
        self.trusted
            .push(Trusted::new(key, row.pick.response.verdict, row.counted?));
        self.trusted_in = Some((row.pick.tally.clone(), now));
        Some(row.lesson(Outcome::Worked))
    }

    /// Takes in a lookup of one response, which shows the store as it was then.
    pub fn looked_up(
        &mut self,
        now: Instant,
        key: u64,
        as_of: Instant,
        presence: Presence,
    ) -> Option<Lesson> {
        let row = self.rows.get_mut(&key)?;
        if presence == Presence::Stored && row.counted.is_some_and(Fate::is_removed) {
            row.count(Some(Fate::Doubted));
        }
        let (lesson, is_needed) = row.settle(now, as_of, presence, None);
        // A sidecar may show it for a moment longer.
        if !is_needed {
            self.trust(now, key);
        }
        lesson
    }

    /// Only a guard `sets_aside` what keeps failing. A run's rules take no other in its place.
    pub fn begin_look(&mut self, sets_aside: bool) {
        self.sets_aside = sets_aside;
        self.trusted.sort_unstable();
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.trusted.is_empty()
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// The ids that a sample has to name, if they are stored. Those that await a verdict come first.
    pub fn watched_ids(&self) -> BTreeSet<u64> {
        let has_failed = |row: &&Row| matches!(row.state, State::Failed);
        let open = self.rows.values().filter(|row| !has_failed(row));
        let all = open.chain(self.rows.values().filter(has_failed));
        let ids = all.filter_map(|row| row.pick.response.id.number());
        ids.take(MAX_QUERY_IDS).collect()
    }

    fn find_trusted(&self, key: u64) -> Option<usize> {
        let found = self
            .trusted
            .binary_search_by_key(&(key >> 4), |it| it.0 >> 4);
        found.ok()
    }

    /// For an entry of a listing that is current as of then. `None` if the ledger does not know it.
    pub fn treatment(&self, now: Instant, key: u64, as_of: Instant) -> Option<Treatment> {
        let is_aside = |it: Tries| self.sets_aside && it.count >= TRIES && it.is_own_fault;
        let (fate, answered) = match self.rows.get(&key) {
            Some(row) if row.tries(now).is_some_and(is_aside) => return Some(Treatment::SetAside),
            Some(Row {
                state: State::Answered { at, .. },
                counted,
                ..
            }) => ((*counted)?, *at),
            Some(_) => return Some(Treatment::Count),
            None => (
                self.trusted[self.find_trusted(key)?].fate(),
                self.trusted_in.as_ref()?.1,
            ),
        };
        Some(match fate.is_removed() && as_of <= answered {
            true => Treatment::Omit,
            false => Treatment::Count,
        })
    }

    /// Holds all that was said against one broker's complete listing. A sidecar's listing shows the
    /// whole store, and Pinot's only what that broker has written.
    pub fn settle(
        &mut self,
        now: Instant,
        (broker, epoch): (&str, Epoch),
        listing: &Listing,
        sighting: &Sighting,
        is_sidecars: bool,
    ) -> Vec<Lesson> {
        let mut lessons = Vec::new();
        self.rows.retain(|key, row| {
            let (response, is_this_brokers) = (&row.pick.response, *row.pick.broker == *broker);
            let is_named =
                |only: &BTreeSet<u64>| response.id.number().is_some_and(|id| only.contains(&id));
            let would_show = (is_sidecars || is_this_brokers && !response.foreign)
                && sighting.only.as_ref().is_none_or(is_named);
            let presence = match sighting.shown.contains(key) {
                true => Presence::Stored,
                false if would_show => Presence::Gone,
                false => Presence::Unknown,
            };
            let epoch = Some(epoch).filter(|_| is_this_brokers);
            let (lesson, is_needed) = row.settle(now, sighting.as_of, presence, epoch);
            lessons.extend(lesson);
            is_needed
        });
        self.settle_trusted(listing, sighting);
        lessons
    }

    fn settle_trusted(&mut self, listing: &Listing, sighting: &Sighting) {
        let Some((tally, last_answer)) = self.trusted_in.clone() else {
            return;
        };
        let shown: HashSet<_> = sighting.shown.iter().map(|key| key >> 4).collect();
        self.trusted.retain(|it| shown.contains(&(it.0 >> 4)));
        self.trusted.shrink_to_fit();
        if self.trusted.is_empty() || sighting.as_of <= last_answer {
            return;
        }
        for response in listing.responses() {
            let Some(index) = self.find_trusted(response.key()) else {
                continue;
            };
            let (rule, fate) = (self.trusted[index].rule(), self.trusted[index].fate());
            if fate.is_removed() {
                let answer = if fate == Fate::Gone {
                    Answer::NotFound
                } else {
                    Answer::Deleted
                };
                let counted = Response {
                    verdict: rule,
                    ..response.clone()
                };
                let mut tally = tally.lock();
                tally.take_back(&counted, listing.sets(), fate);
                tally.blame(&answer.contradiction(), Some(response));
                self.trusted[index] = Trusted::new(response.key(), rule, Fate::Failed);
            }
        }
    }

    /// The responses whose deletes were answered, and of which no look has told yet.
    pub fn unsettled(&self) -> impl Iterator<Item = &Pick> {
        let rows = self.rows.values();
        rows.filter(|row| matches!(row.state, State::Answered { .. }))
            .map(|row| &row.pick)
    }

    /// Whether the last listing still showed a response that was counted on Pinot's word, and was
    /// too old to say more.
    pub fn awaits_newer_look(&self) -> bool {
        self.trusted.iter().any(|it| it.fate().is_removed())
    }

    /// How a response that a look has picked stands. It is only right between a look and the
    /// deletes that follow it.
    pub fn standing(&self, now: Instant, key: u64) -> Standing {
        let Some(row) = self.rows.get(&key) else {
            return match self.find_trusted(key) {
                Some(_) => Standing {
                    is_pending: true,
                    ..Standing::default()
                },
                None => Standing::default(),
            };
        };
        let tries = row.tries(now).map_or(0, |it| it.count);
        Standing {
            is_known: true,
            is_pending: !matches!(row.state, State::Failed),
            is_awaited: matches!(row.state, State::InFlight { has_stalled: false }),
            is_given_up: row.counted == Some(Fate::Failed),
            keeps_failing: tries >= TRIES,
            tries,
        }
    }
}

/// What the ledger knows of a response that has been picked again.
#[derive(Debug, Clone, Copy, Default)]
pub struct Standing {
    pub is_known: bool,
    /// A delete of it is in flight, or awaits a look. It gets no other meanwhile.
    pub is_pending: bool,
    /// The answer to that delete should come any moment.
    pub is_awaited: bool,
    /// A run sends it no other delete.
    pub is_given_up: bool,
    pub keeps_failing: bool,
    /// How many of its deletes have failed lately.
    pub tries: u32,
}

impl Standing {
    /// Whether waiting for it to go would be in vain: it has been answered for, or keeps failing.
    pub fn is_in_vain(self) -> bool {
        self.is_pending && !self.is_awaited || self.keeps_failing
    }
}
