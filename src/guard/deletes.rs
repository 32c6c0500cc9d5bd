//! What became of each response that the guard has tried to delete from one store.
//!
//! No answer is the last word. A response stays here until a look has shown it to be gone, and its
//! run's counts follow each turn.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    events::{Action, Pick},
    policy::Policy,
    sender::{Attempt, Sender},
};
use crate::{
    pinot::{Class, Failure},
    sweep::Fate,
};

/// After so many failures a response keeps failing. It is stuck if others work meanwhile: it then
/// comes off the capacity, and the guard picks others in its place.
pub const ATTEMPTS: u32 = 3;
/// A delete that worked longer before a failure does not show that the broker still works.
const JUST_BEFORE: Duration = Duration::from_secs(10);
/// After this long, its failures are forgotten and it is tried anew.
const FORGET_AFTER: Duration = Duration::from_secs(60);
/// Clients delete responses too, so a few that have gone do not show that the broker's deletes work.
const GONE_FOR_EACH_LEFT: u32 = 3;

/// What was said of a delete that may have worked.
#[derive(Debug, Clone)]
pub enum Claim {
    Deleted,
    Gone,
    /// A success, but not in Pinot's words. This is what was said.
    Doubtful(String),
}

#[derive(Debug)]
enum Status {
    /// A look that is current after `answered` will tell.
    Claimed {
        claim: Claim,
        /// Whether it has been counted on the broker's word.
        is_believed: bool,
        attempt: Attempt,
        answered: Instant,
    },
    Failed,
}

#[derive(Debug, Clone, Copy)]
struct Strikes {
    count: u32,
    first: Instant,
    last: Instant,
    /// Whether it went on failing after a later delete had worked, so that the fault is its own.
    is_own_fault: bool,
}

#[derive(Debug)]
struct Record {
    pick: Pick,
    status: Status,
    strikes: Option<Strikes>,
    /// Whether one of its deletes got no answer, and may have worked all the same.
    is_in_doubt: bool,
    /// How the open run has counted it.
    counted: Option<Fate>,
}

/// By the key of each response.
#[derive(Debug, Default)]
pub struct Deletes(BTreeMap<u64, Record>);

impl Record {
    fn strikes(&self, now: Instant) -> Option<Strikes> {
        self.strikes.filter(|it| now < it.last + FORGET_AFTER)
    }

    /// If the claim is true.
    fn fate(&self, claim: &Claim) -> Fate {
        match claim {
            Claim::Gone if !self.is_in_doubt => Fate::Gone,
            _ => Fate::Deleted,
        }
    }

    /// Returns whether the fault is the response's own.
    fn strike(&mut self, now: Instant, count: u32, attempt: Option<Attempt>) -> bool {
        let before = self.strikes(now);
        let first = before.map_or(now, |it| it.first);
        // A client's delete can make one empty claim look true, so a false claim takes two that worked.
        let witnesses = if matches!(self.status, Status::Claimed { .. }) {
            2
        } else {
            1
        };
        let is_shown_to_work = |it: Attempt| {
            it.worked[witnesses - 1] >= Some(first)
                && it.worked[0].is_some_and(|at| it.sent < at + JUST_BEFORE)
        };
        let is_own_fault = before.is_some() && attempt.is_some_and(is_shown_to_work);
        self.strikes = Some(Strikes {
            count: before.map_or(0, |it| it.count).saturating_add(count),
            first,
            last: now,
            is_own_fault,
        });
        self.status = Status::Failed;
        is_own_fault
    }

    /// Moves it to another of the run's counts. It may be another look's pick by now.
    fn count(&mut self, pick: Option<Pick>, fate: Fate, policy: &mut Policy) {
        if let (Some(run), Some(before)) = (&mut policy.run, self.counted.take()) {
            run.take_back(&self.pick, before);
        }
        if let Some(pick) = pick {
            self.pick = pick;
        }
        if let Some(run) = &mut policy.run {
            run.count(&self.pick, fate);
            self.counted = Some(fate);
        }
        if fate == Fate::Deleted {
            policy.push(Action::Deleted(self.pick.clone()));
        }
    }

    /// A look has shown it to be gone.
    fn confirm(&self, policy: &mut Policy) {
        if let (Some(run), Some(Fate::Deleted)) = (&mut policy.run, self.counted) {
            run.confirm(&self.pick, &policy.settings.rules);
        }
    }

    /// `sender` is given if the fault may be the broker's.
    fn fail(
        &mut self,
        now: Instant,
        attempt: Option<Attempt>,
        failure: Failure,
        sender: Option<&mut Sender>,
        policy: &mut Policy,
    ) {
        let is_news = self.strikes(now).is_none();
        let freed_nothing = matches!(self.status, Status::Claimed { .. });
        // A refused login says nothing of the response.
        let count = u32::from(failure.class != Class::Unauthorized);
        if !self.strike(now, count, attempt)
            && let Some(sender) = sender
        {
            sender.failed(now, failure.clone(), freed_nothing);
        }
        if let Some(run) = &mut policy.run {
            run.blame(&self.pick, &failure);
        }
        if is_news {
            policy.push(Action::NotDeleted(self.pick.clone(), failure));
        }
    }
}

impl Deletes {
    fn record(&mut self, pick: &Pick) -> &mut Record {
        self.0.entry(pick.response.key()).or_insert_with(|| Record {
            pick: pick.clone(),
            status: Status::Failed,
            strikes: None,
            is_in_doubt: false,
            counted: None,
        })
    }

    pub fn claimed(
        &mut self,
        now: Instant,
        attempt: Attempt,
        pick: Pick,
        claim: Claim,
        sender: &mut Sender,
        policy: &mut Policy,
    ) {
        let is_believed = !matches!(claim, Claim::Doubtful(_)) && !sender.frees_nothing();
        let record = self.record(&pick);
        let fate = match record.counted {
            _ if is_believed => record.fate(&claim),
            Some(Fate::Failed) => Fate::Failed,
            _ => Fate::Doubted,
        };
        record.count(Some(pick), fate, policy);
        record.status = Status::Claimed {
            claim,
            is_believed,
            attempt,
            answered: now,
        };
        if is_believed {
            sender.succeeded(attempt.sent);
        }
    }

    /// There is no `attempt` if the request was never written.
    pub fn failed(
        &mut self,
        now: Instant,
        pick: Pick,
        failure: Failure,
        attempt: Option<Attempt>,
        sender: &mut Sender,
        policy: &mut Policy,
    ) {
        let record = self.record(&pick);
        let is_unanswered = failure.class == Class::TimedOut || failure.class.is_unreachable();
        record.is_in_doubt |= attempt.is_some() && is_unanswered;
        record.count(Some(pick), Fate::Failed, policy);
        record.fail(now, attempt, failure, Some(sender), policy);
    }

    /// A delete that hangs is as bad as one that has failed every attempt, but it is not over yet.
    pub fn stalled(&mut self, now: Instant, pick: &Pick, attempt: Attempt, sender: &mut Sender) {
        if !self.record(pick).strike(now, ATTEMPTS, Some(attempt)) {
            let failure = Failure::new(Class::TimedOut, "they get no answer");
            sender.failed(now, failure, false);
        }
    }

    pub fn is_claimed(&self, key: u64) -> bool {
        self.0
            .get(&key)
            .is_some_and(|it| matches!(it.status, Status::Claimed { .. }))
    }

    pub fn has_claims(&self) -> bool {
        self.0
            .values()
            .any(|it| matches!(it.status, Status::Claimed { .. }))
    }

    pub fn failures(&self, now: Instant, key: u64) -> u32 {
        let strikes = self.0.get(&key).and_then(|it| it.strikes(now));
        strikes.map_or(0, |it| it.count)
    }

    /// The responses that the next look has to watch for, and whether each is stuck.
    pub fn watched(&self, now: Instant) -> HashMap<u64, bool> {
        let is_stuck = |record: &Record| {
            let strikes = record
                .strikes(now)
                .filter(|_| matches!(record.status, Status::Failed));
            strikes.is_some_and(|it| it.count >= ATTEMPTS && it.is_own_fault)
        };
        self.0
            .iter()
            .map(|(&key, record)| (key, is_stuck(record)))
            .collect()
    }

    /// Whether a listing bears out nearly all that the broker has claimed. One response that stays,
    /// or that a sidecar still shows, must not slow down the deletes of all.
    fn most_have_gone(&self, sight: &Sight<'_>) -> bool {
        let (mut gone, mut stayed) = (0, 0);
        for (&key, record) in self.0.iter().filter(|(key, it)| sight.covers(**key, it)) {
            if let Status::Claimed { answered, .. } = record.status {
                let is_there = sight.still_there.contains(&key);
                gone += u32::from(!is_there);
                stayed += u32::from(is_there && Some(answered) < sight.current_at);
            }
        }
        gone > GONE_FOR_EACH_LEFT * stayed
    }

    /// Holds what was said of one broker's deletes against its latest listing.
    pub fn settle(
        &mut self,
        now: Instant,
        sight: &Sight<'_>,
        sender: &mut Sender,
        policy: &mut Policy,
    ) {
        let most_have_gone = self.most_have_gone(sight);
        self.0.retain(|&key, record| {
            if !sight.covers(key, record) || sender.has(key) {
                return true;
            }
            let is_there = sight.still_there.contains(&key);
            match &record.status {
                Status::Claimed { answered, .. } if Some(*answered) >= sight.current_at => true,
                Status::Claimed { claim, attempt, .. } if is_there => {
                    let attempt = Some(*attempt);
                    let failure = Failure::new(Class::Unknown, contradiction(claim));
                    record.count(None, Fate::Failed, policy);
                    let blamed = Some(&mut *sender).filter(|_| !most_have_gone);
                    record.fail(now, attempt, failure, blamed, policy);
                    true
                }
                Status::Claimed {
                    claim,
                    is_believed,
                    attempt,
                    ..
                } => {
                    sender.confirmed(attempt.sent);
                    if !is_believed {
                        record.count(None, record.fate(claim), policy);
                    }
                    record.confirm(policy);
                    false
                }
                // Once no run counts it and its failures are forgotten, nothing is left to know.
                Status::Failed if is_there => {
                    record.counted.is_some() || record.strikes(now).is_some()
                }
                Status::Failed => {
                    if record.counted.is_some() {
                        record.count(None, record.fate(&Claim::Gone), policy);
                    }
                    record.confirm(policy);
                    false
                }
            }
        });
    }

    /// Whatever was counted belongs to a run that is over.
    pub fn end_run(&mut self) {
        for record in self.0.values_mut() {
            record.counted = None;
        }
    }

    /// Of a broker that has left, no look will say any more.
    pub fn keep_brokers(&mut self, is_present: impl Fn(&str) -> bool) {
        self.0.retain(|_, record| is_present(&record.pick.broker));
    }
}

/// What a look has shown of the responses that were deleted through one broker.
pub struct Sight<'a> {
    pub broker: &'a str,
    pub watched: &'a HashMap<u64, bool>,
    pub still_there: &'a HashSet<u64>,
    /// Whatever was deleted before this time is not in it.
    pub current_at: Option<Instant>,
    /// Whether it is a sidecar's, which shows other brokers' responses too.
    pub shows_others: bool,
}

impl Sight<'_> {
    /// Whether it would show this response, if that were still stored.
    fn covers(&self, key: u64, record: &Record) -> bool {
        let is_watched = *record.pick.broker == *self.broker && self.watched.contains_key(&key);
        is_watched && (self.shows_others || !record.pick.response.foreign)
    }
}

fn contradiction(claim: &Claim) -> String {
    match claim {
        Claim::Deleted => "responses that it reported deleted are still there: check its storage, and any proxy that caches".into(),
        Claim::Gone => "responses that it did not find are still there: check its storage, and that its address is not a load balancer's".into(),
        Claim::Doubtful(said) => format!(
            "deletes got {said}, which is not Pinot's answer, and did nothing: is a proxy in the way?"
        ),
    }
}
