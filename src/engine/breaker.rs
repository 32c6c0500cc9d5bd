//! The pace of the deletes to one broker: full speed, unless none of the recent ones has worked.

use std::time::Duration;

use tokio::time::Instant;

use crate::pinot::{Class, Failure};

/// So many failures in a row are the broker's fault, and not that of neighbouring responses.
const OPENS_AFTER: u32 = 48;
/// Between deletes while the breaker is open.
const TRIAL_GAP: Duration = Duration::from_millis(500);
/// The longest `Retry-After` that is obeyed, and the time after which failures are forgotten.
const MEMORY: Duration = Duration::from_secs(60);
/// A delete that worked longer before a try does not show that the broker still works.
pub const JUST_BEFORE: Duration = Duration::from_secs(10);

/// What has become of one delete.
#[derive(Debug, Clone)]
pub enum Outcome {
    Worked,
    /// It was answered as if it had worked, and a look will tell.
    Answered,
    Failed(Failure),
    /// It was answered as if it had worked, and a look has shown that it did not.
    Stayed(Failure),
}

/// The deletes that have failed since the last one that worked.
#[derive(Debug, Clone)]
pub struct Failures {
    pub first: Instant,
    pub last: Instant,
    pub cause: Failure,
    count: u32,
    /// Whether any of them was answered as if it had worked.
    has_false_answer: bool,
}

#[derive(Debug, Default)]
pub struct CircuitBreaker {
    /// When the latest delete that has worked was sent.
    worked: Option<Instant>,
    /// The same, counting those that no look has confirmed yet.
    accepted: Option<Instant>,
    failures: Option<Failures>,
    /// No delete is sent before this time, because of this failure.
    pause: Option<(Instant, Failure)>,
    /// The credentials that may not delete, by their fingerprint, and what the broker said.
    pub refusal: Option<(u64, Failure)>,
}

impl CircuitBreaker {
    pub fn worked(&self) -> Option<Instant> {
        self.worked
    }

    pub fn failures(&self, now: Instant) -> Option<&Failures> {
        self.failures.as_ref().filter(|it| now < it.last + MEMORY)
    }

    /// Whether the broker's word that a delete has worked counts, until a look says otherwise.
    pub fn believes_answers(&self, now: Instant) -> bool {
        self.failures(now).is_none_or(|it| !it.has_false_answer)
    }

    /// What the broker said, if it has refused a delete with these credentials and taken none since.
    pub fn refusal(&self, credentials: u64) -> Option<&Failure> {
        let (refused, failure) = self.refusal.as_ref()?;
        (*refused == credentials).then_some(failure)
    }

    /// Lets one delete through, or says until when and why it has to wait.
    pub fn admit(&mut self, now: Instant) -> Result<(), (Instant, Failure)> {
        if let Some(pause) = self.pause.as_ref().filter(|(until, _)| now < *until) {
            return Err(pause.clone());
        }
        let open = self.failures(now).filter(|it| it.count >= OPENS_AFTER);
        self.pause = open.map(|it| (now + TRIAL_GAP, it.cause.clone()));
        Ok(())
    }

    /// Takes in the outcome of a delete that was `sent` then, with these credentials.
    pub fn note(&mut self, now: Instant, sent: Instant, credentials: u64, outcome: Outcome) {
        let (cause, is_false_answer) = match outcome {
            Outcome::Worked => {
                self.worked = self.worked.max(Some(sent));
                return self.note_success(sent);
            }
            Outcome::Answered => return self.note_success(sent),
            Outcome::Failed(cause) => (cause, false),
            Outcome::Stayed(cause) => (cause, true),
        };
        if let Some(wait) = cause.retry_after {
            self.pause = Some((now + wait.min(MEMORY), cause.clone()));
        }
        let before = self.failures(now);
        let failures = Failures {
            first: before.map_or(now, |it| it.first),
            last: now,
            count: before.map_or(0, |it| it.count).saturating_add(1),
            has_false_answer: is_false_answer || before.is_some_and(|it| it.has_false_answer),
            cause,
        };
        if failures.cause.class == Class::Unauthorized && !self.takes_others(&failures, sent) {
            self.refusal = Some((credentials, failures.cause.clone()));
        }
        self.failures = Some(failures);
    }

    /// Whether a refusal at that time concerns single responses, and not the credentials.
    fn takes_others(&self, failures: &Failures, then: Instant) -> bool {
        failures.count < OPENS_AFTER && self.accepted.is_some_and(|at| then < at + JUST_BEFORE)
    }

    /// A delete that was sent before the failures began says nothing of the broker's health since.
    fn note_success(&mut self, sent: Instant) {
        self.accepted = self.accepted.max(Some(sent));
        if let Some(failures) = self.failures.as_ref().filter(|it| sent < it.first) {
            if self.takes_others(failures, failures.last) {
                self.refusal = None;
            }
        } else {
            self.failures = None;
            self.refusal = None;
            self.pause.take_if(|(_, cause)| cause.retry_after.is_none());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(class: Class) -> Outcome {
        Outcome::Failed(Failure::new(class, "no"))
    }

    /// How many deletes it lets through at one moment, up to a hundred.
    fn admitted(breaker: &mut CircuitBreaker, now: Instant) -> usize {
        (0..100).take_while(|_| breaker.admit(now).is_ok()).count()
    }

    #[test]
    fn it_slows_deletes_only_while_none_of_the_recent_ones_has_worked() {
        let (mut breaker, now) = (CircuitBreaker::default(), Instant::now());
        for _ in 0..10 {
            breaker.note(now, now, 0, Outcome::Worked);
            for _ in 1..OPENS_AFTER {
                breaker.note(now, now, 0, failed(Class::ServerError));
            }
        }
        assert_eq!(admitted(&mut breaker, now), 100);

        breaker.note(now, now, 0, failed(Class::ServerError));
        assert_eq!(admitted(&mut breaker, now), 1);
        assert_eq!(admitted(&mut breaker, now + TRIAL_GAP), 1);

        breaker.note(now, now + TRIAL_GAP, 0, Outcome::Worked);
        assert_eq!(admitted(&mut breaker, now + TRIAL_GAP), 100);
    }

    #[test]
    fn after_a_false_answer_only_a_later_delete_that_has_worked_makes_answers_count_again() {
        let (mut breaker, sent) = (CircuitBreaker::default(), Instant::now());
        let now = sent + TRIAL_GAP;
        let stayed = Outcome::Stayed(Failure::new(Class::Unknown, "still there"));
        breaker.note(now, sent, 0, stayed);

        breaker.note(now, sent, 0, Outcome::Worked);
        assert!(!breaker.believes_answers(now));

        breaker.note(now, now, 0, Outcome::Worked);
        assert!(breaker.believes_answers(now));
    }

    #[test]
    fn a_refusal_stands_until_a_delete_works_or_the_credentials_change() {
        let (mut breaker, now) = (CircuitBreaker::default(), Instant::now());
        breaker.note(now, now, 7, failed(Class::Unauthorized));
        assert_eq!(
            [7, 8].map(|it| breaker.refusal(it).is_some()),
            [true, false]
        );

        breaker.note(now, now, 7, Outcome::Worked);
        assert!(breaker.refusal(7).is_none());
    }

    #[test]
    fn a_refusal_beside_a_delete_that_works_is_not_one_of_the_credentials() {
        let sent = Instant::now();
        let (now, refused) = (sent + TRIAL_GAP, failed(Class::Unauthorized));
        for outcomes in [
            [Outcome::Answered, refused.clone()],
            [refused.clone(), Outcome::Answered],
        ] {
            let mut breaker = CircuitBreaker::default();
            for outcome in outcomes {
                breaker.note(now, sent, 7, outcome);
            }
            assert!(breaker.refusal(7).is_none());

            breaker.note(now + JUST_BEFORE, sent + JUST_BEFORE, 7, refused.clone());
            breaker.note(now + JUST_BEFORE, sent, 7, Outcome::Worked);
            assert!(breaker.refusal(7).is_some());
        }
    }

    #[test]
    fn a_right_that_is_lost_between_two_deletes_shows_once_the_breaker_opens() {
        let (mut breaker, now) = (CircuitBreaker::default(), Instant::now());
        breaker.note(now, now, 7, Outcome::Worked);
        for _ in 0..OPENS_AFTER {
            assert!(breaker.refusal(7).is_none());
            breaker.note(now, now, 7, failed(Class::Unauthorized));
        }
        assert!(breaker.refusal(7).is_some());
    }
}
