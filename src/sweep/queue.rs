//! Which response to delete next, and when, so that stuck ones never hold up the others.

use std::{collections::VecDeque, time::Duration};

use fastrand::Rng;
use tokio::time::Instant;

use crate::{
    pinot::{Class, Failure, ResponseId},
    retention::{MemoryPermit, Response},
};

pub const ATTEMPTS: u8 = 3;
/// Before each round of repeats, so that a rival deleter can finish.
const REPEAT_PAUSE: Duration = Duration::from_millis(200);
/// When this many deletes in a row are refused, it is the broker that needs a pause.
const REFUSING_AFTER: usize = 16;
/// When this many responses in a row time out, it is the broker that hangs, not they.
pub const HUNG_AFTER: usize = 32;

#[derive(Debug, Clone)]
pub struct Attempt {
    pub response: Response,
    /// Of its three attempts. `None` until it has been sent.
    pub spent: Option<u8>,
    /// How many deletes had succeeded when it last failed.
    successes: u64,
}

pub enum Next {
    Send(Attempt),
    At(Instant),
    /// All that was tried lately was refused, like this.
    Pause(Failure),
}

pub struct Queue {
    untried: VecDeque<Response>,
    tried: VecDeque<Attempt>,
    _permit: MemoryPermit,
    not_before: Instant,
    round: u8,
    last_failed: Option<ResponseId>,
    successes: u64,
    /// Since the last success or pause: how many, and the latest.
    refusals: Option<(usize, Failure)>,
    timeouts: usize,
    rng: Rng,
}

impl Queue {
    pub fn new(now: Instant, seed: u64) -> Self {
        Self {
            untried: VecDeque::new(),
            tried: VecDeque::new(),
            _permit: MemoryPermit::default(),
            not_before: now,
            round: 0,
            last_failed: None,
            successes: 0,
            refusals: None,
            timeouts: 0,
            rng: Rng::with_seed(seed),
        }
    }

    /// Takes a listing's responses: those never tried, and the others with the attempts they spent.
    pub fn fill(
        &mut self,
        untried: Vec<Response>,
        tried: Vec<(Response, u8)>,
        permit: MemoryPermit,
    ) {
        let attempt = |(response, spent)| Attempt {
            response,
            spent: Some(spent),
            successes: self.successes,
        };
        self.tried = tried.into_iter().map(attempt).collect();
        // A listing has forgotten their order, so go on from the one that failed last.
        let is_last = |attempt: &Attempt| Some(&attempt.response.id) == self.last_failed.as_ref();
        let last = self.tried.iter().position(is_last);
        self.tried.rotate_left(last.map_or(0, |index| index + 1));
        (self.untried, self._permit) = (untried.into(), permit);
        (self.round, self.refusals) = (0, None);
    }

    /// Gives up the responses, and the memory that they took.
    pub fn drain(&mut self) -> impl Iterator<Item = (Response, Option<u8>)> + use<> {
        self._permit = MemoryPermit::default();
        let untried = std::mem::take(&mut self.untried).into_iter();
        let tried = std::mem::take(&mut self.tried).into_iter();
        (untried.map(|response| (response, None)))
            .chain(tried.map(|attempt| (attempt.response, attempt.spent)))
    }

    pub fn is_empty(&self) -> bool {
        self.untried.is_empty() && self.tried.is_empty()
    }

    /// Whether each response that is left has failed while others went.
    pub fn is_stuck(&self) -> bool {
        !self.is_empty()
            && self.untried.is_empty()
            && self.tried.iter().all(|attempt| attempt.spent > Some(0))
    }

    pub fn is_hung(&self) -> bool {
        self.timeouts >= HUNG_AFTER
    }

    /// `None` if it is empty.
    pub fn next(&mut self, now: Instant) -> Option<Next> {
        let left = self.untried.len() + self.tried.len();
        if let Some((refused, failure)) = &self.refusals
            && left > 0
            && (*refused >= left.min(REFUSING_AFTER) || failure.retry_after.is_some())
        {
            return Some(Next::Pause(failure.clone()));
        }
        if self.untried.is_empty() {
            let round = self.tried.front()?.spent.unwrap_or(0);
            if round > self.round {
                self.round = round;
                self.not_before = self.not_before.max(now + REPEAT_PAUSE * round.into());
            }
        }
        if now < self.not_before {
            return Some(Next::At(self.not_before));
        }
        // Stuck responses are often neighbours. Look elsewhere before blaming the broker.
        if (self.refusals.is_some() || self.timeouts > 0) && !self.untried.is_empty() {
            self.untried.swap(0, self.rng.usize(..self.untried.len()));
        }
        let untried = self.untried.pop_front().map(|response| Attempt {
            response,
            spent: None,
            successes: 0,
        });
        untried.or_else(|| self.tried.pop_front()).map(Next::Send)
    }

    /// The pause that [`Next::Pause`] asked for is being taken.
    pub fn pause(&mut self) {
        self.refusals = None;
    }

    pub fn succeeded(&mut self) {
        (self.successes, self.timeouts) = (self.successes + 1, 0);
        self.refusals
            .take_if(|(_, failure)| failure.retry_after.is_none());
    }

    /// It was never sent.
    pub fn put_back(&mut self, attempt: Attempt) {
        match attempt.spent {
            None => self.untried.push_front(attempt.response),
            Some(_) => self.tried.push_front(attempt),
        }
    }

    /// Moves it last, or returns it if it has no attempt left.
    pub fn failed(&mut self, mut attempt: Attempt, failure: &Failure) -> Option<Response> {
        let first = attempt.spent.is_none();
        let cost = match failure.class {
            class if class.is_refusal() => {
                let (refused, before) = self.refusals.take().unzip();
                let retry_after = before.and_then(|before| before.retry_after);
                let failure = Failure {
                    retry_after: retry_after.max(failure.retry_after),
                    ..failure.clone()
                };
                self.refusals = Some((refused.unwrap_or(0) + 1, failure));
                // The fault is the response's only if the broker has shown that it works.
                u8::from(self.successes > attempt.successes)
            }
            Class::TimedOut => {
                self.timeouts += usize::from(first);
                1
            }
            class => {
                self.timeouts = 0;
                if class == Class::Unknown { ATTEMPTS } else { 1 }
            }
        };
        let spent = attempt.spent.unwrap_or(0) + cost;
        if spent >= ATTEMPTS {
            return Some(attempt.response);
        }
        (attempt.spent, attempt.successes) = (Some(spent), self.successes);
        self.last_failed = Some(attempt.response.id.clone());
        self.tried.push_back(attempt);
        // When everything fails, both queues must not be at their largest.
        if self.untried.len() < self.untried.capacity() / 2 {
            self.untried.shrink_to_fit();
        }
        None
    }
}
