//! Who leads: one step function, with no I/O and no clock of its own.
//!
//! Safety rests on two rules. A leader stops `renew_deadline` after it *sent* its last renewal. Any
//! other candidate takes the Lease only by compare-and-swap on a version that it has seen stay the
//! same for a whole `duration`, or one whose holder is known to have stopped.

use std::time::{Duration, Instant};

#[derive(Debug, Clone, Copy)]
pub struct Timings {
    duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "these timings cannot be safe: make --lease-duration longer than --renew-deadline, and that longer than 1.2 times a --retry-period above zero"
)]
pub struct UnsafeTimings;

impl Timings {
    pub fn new(
        duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
    ) -> Result<Self, UnsafeTimings> {
        if duration > renew_deadline
            && renew_deadline > retry_period.mul_f64(1.2)
            && !retry_period.is_zero()
        {
            Ok(Self {
                duration,
                renew_deadline,
                retry_period,
            })
        } else {
            Err(UnsafeTimings)
        }
    }

    /// Leaves time for a second try when a request hangs.
    pub(super) fn request_timeout(&self) -> Duration {
        self.renew_deadline / 2
    }
}

#[derive(Debug, Clone)]
pub struct Candidate {
    /// Unique to the process.
    pub identity: String,
    pub seat: Option<Seat>,
}

/// A pod and an address bound in it. Only one live process can have both.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Seat {
    pub pod_uid: String,
    pub listen: String,
}

/// What a Lease says.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Record {
    pub holder: Option<String>,
    pub term: i32,
    pub duration: Duration,
    /// The holder's.
    pub seat: Option<Seat>,
    /// The holder that gave the Lease up.
    pub released_by: Option<String>,
}

/// A record as the API server has it.
#[derive(Debug, Clone, PartialEq)]
pub struct Stored {
    pub record: Record,
    pub version: String,
    /// The renewal time, only ever compared with an earlier one for equality.
    pub renewal: Option<i128>,
}

/// The right to delete, until `deadline`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Claim {
    pub term: i32,
    pub deadline: Instant,
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Read,
    /// Compare-and-swap over what was last read; a create if that was nothing.
    Write(Record),
    /// Until then, or until the Lease may have changed.
    Sleep(Instant),
    Stop,
}

/// What came of the last [`Action`].
#[derive(Debug)]
pub enum Outcome {
    Woke,
    Read(Option<Stored>),
    Written(Stored),
    Conflict,
    /// A write that failed may still have been applied, or be applied later.
    Failed,
}

#[derive(Debug)]
pub struct Election {
    me: Candidate,
    timings: Timings,
    claim: Option<Claim>,
    /// The Lease as last seen, and when it was first seen so.
    seen: Option<(Stored, Instant)>,
    /// How long the Lease must stay the same before it may be taken.
    patience: Duration,
    last_holder: Option<(String, i32)>,
    highest_term: i32,
    /// The version that gave the latest claim. While it stands, nobody else has led.
    own_version: Option<String>,
    /// When the request in flight was decided on, which is no later than it was sent.
    sent: Option<Instant>,
    /// Whether that request renews a claim, and so is void once the claim has lapsed.
    renewing: bool,
    resigned: bool,
}

impl Election {
    pub fn new(me: Candidate, timings: Timings) -> Self {
        Self {
            me,
            timings,
            claim: None,
            seen: None,
            patience: timings.duration,
            last_holder: None,
            highest_term: 0,
            own_version: None,
            sent: None,
            renewing: false,
            resigned: false,
        }
    }

    pub fn claim(&self) -> Option<Claim> {
        self.claim.filter(|_| !self.resigned)
    }

    /// The next steps release the Lease, if it is ours, and stop.
    pub fn resign(&mut self) {
        self.resigned = true;
    }

    pub fn step(&mut self, now: Instant, outcome: Outcome) -> Action {
        self.claim = self.claim.filter(|claim| now < claim.deadline);
        let sent = self.sent.unwrap_or(now);
        let action = match outcome {
            Outcome::Woke | Outcome::Conflict => Action::Read,
            Outcome::Read(None) => self.on_missing(),
            Outcome::Read(Some(stored)) => self.on_found(now, stored),
            Outcome::Written(stored) => self.on_written(now, sent, stored),
            Outcome::Failed if self.resigned => Action::Stop,
            Outcome::Failed => Action::Sleep(sent + self.timings.retry_period),
        };
        self.sent = Some(now);
        self.renewing = self.claim.is_some();
        action
    }

    fn on_missing(&self) -> Action {
        match (self.claim, &self.seen) {
            _ if self.resigned => Action::Stop,
            (Some(claim), _) => self.hold(claim.term),
            (None, None) => self.acquire(),
            // A create cannot tell that the Lease came and went meanwhile. So put back one without a
            // holder, and take that by compare-and-swap once it has stood for a whole duration.
            (None, Some(_)) => Action::Write(self.vacant()),
        }
    }

    fn on_found(&mut self, now: Instant, stored: Stored) -> Action {
        let record = &stored.record;
        let taken = record
            .holder
            .as_ref()
            .is_some_and(|holder| *holder != self.me.identity);
        self.claim = self
            .claim
            .filter(|claim| !taken && record.term <= claim.term);
        let untouched = self.own_version.as_ref() == Some(&stored.version);
        let abandoned = self.is_abandoned(&stored);
        let ours = record.holder.as_ref() == Some(&self.me.identity);
        let unchanged_since = self.observe(now, stored);

        if self.resigned {
            if !(untouched || self.claim.is_some()) {
                return Action::Stop;
            }
            return Action::Write(Record {
                released_by: Some(self.me.identity.clone()),
                ..self.vacant()
            });
        }
        match self.claim {
            Some(claim) => {
                let renew_at =
                    claim.deadline - self.timings.renew_deadline + self.timings.retry_period;
                if untouched && ours && now < renew_at {
                    Action::Sleep(renew_at)
                } else {
                    self.hold(claim.term)
                }
            }
            None => {
                let expiry = unchanged_since + self.patience;
                if untouched || abandoned || now >= expiry {
                    self.acquire()
                } else {
                    Action::Sleep(expiry.min(now + self.timings.retry_period))
                }
            }
        }
    }

    fn on_written(&mut self, now: Instant, sent: Instant, stored: Stored) -> Action {
        let claim = Claim {
            term: stored.record.term,
            deadline: sent + self.timings.renew_deadline,
        };
        let held = stored.record.holder.is_some();
        let in_time = if self.renewing {
            self.claim.is_some()
        } else {
            now < claim.deadline
        };
        self.claim = (held && in_time).then_some(claim);
        self.own_version = self.claim.map(|_| stored.version.clone());
        self.observe(now, stored);
        match (self.resigned, self.claim) {
            (true, Some(_)) => Action::Read,
            (true, None) => Action::Stop,
            (false, _) => Action::Sleep(sent + self.timings.retry_period),
        }
    }

    /// Whether the Lease shows that nobody is acting on it.
    fn is_abandoned(
        &self,
        Stored {
            record, renewal, ..
        }: &Stored,
    ) -> bool {
        let marked = match (&record.holder, &record.released_by, &self.last_holder) {
            (Some(holder), _, _) => {
                *holder != self.me.identity && record.seat.is_some() && record.seat == self.me.seat
            }
            (None, Some(releaser), Some((holder, term))) => {
                releaser == holder || record.term > *term
            }
            (None, Some(_), None) => true,
            (None, None, last_holder) => {
                last_holder.is_none() && renewal.is_none() && record.term == 0
            }
        };
        marked && record.term >= self.highest_term
    }

    /// Notes what the Lease says, and returns since when it has said so.
    fn observe(&mut self, now: Instant, stored: Stored) -> Instant {
        let before = self.seen.as_ref();
        if let Some((_, since)) = before.filter(|(before, _)| before.version == stored.version) {
            return *since;
        }
        // Only a plain renewal may shorten the wait. An edit can only lengthen it.
        let renewed = before.is_some_and(|(before, _)| {
            before.record == stored.record && before.renewal != stored.renewal
        });
        let floor = if renewed {
            self.timings.duration
        } else {
            self.patience
        };
        self.patience = floor.max(stored.record.duration);
        self.highest_term = self.highest_term.max(stored.record.term);
        if let Some(holder) = &stored.record.holder {
            self.last_holder = Some((holder.clone(), stored.record.term));
        }
        self.seen = Some((stored, now));
        now
    }

    fn acquire(&self) -> Action {
        self.hold(self.highest_term.saturating_add(1))
    }

    fn hold(&self, term: i32) -> Action {
        Action::Write(Record {
            holder: Some(self.me.identity.clone()),
            seat: self.me.seat.clone(),
            term,
            ..self.vacant()
        })
    }

    fn vacant(&self) -> Record {
        Record {
            term: self.highest_term,
            duration: self.timings.duration,
            ..Record::default()
        }
    }
}

#[cfg(test)]
mod tests;
