//! When a delete is sent, and what follows from its answer.

use tokio::time::Instant;

use super::{Action, BrokerSweep, Purpose, State};
use crate::{
    pinot::{Class, Deletion, Failure},
    source::Doubt,
    sweep::{
        ledger::Fate,
        queue::{Attempt, HUNG_AFTER, Next},
        report::Ending,
    },
};

impl BrokerSweep {
    /// `None` if the state has changed.
    pub(super) fn poll_deletes(&mut self, now: Instant) -> Option<Action> {
        let idle = self.in_flight == 0 && !self.probing;
        if self.queue.is_empty() && self.in_flight == 0 {
            self.after_deletes();
        } else if self.queue.is_empty()
            || self.probing
            || self.in_flight >= self.settings.concurrency()
        {
            return Some(Action::Wait(None));
        } else {
            match self.queue.next(now)? {
                Next::Send(attempt) if self.freshness.allows_deletes(now) => {
                    self.in_flight += 1;
                    return Some(Action::Delete(attempt));
                }
                Next::Send(attempt) => {
                    self.queue.put_back(attempt);
                    return Some(self.probe());
                }
                Next::At(time) => return Some(Action::Wait(Some(time))),
                Next::Pause(_) if !idle => return Some(Action::Wait(None)),
                Next::Pause(failure) => {
                    self.queue.pause();
                    self.retry(failure);
                    self.refused = true;
                }
            }
        }
        None
    }

    fn after_deletes(&mut self) {
        if self.stats.needs_checking() {
            self.list_again(Purpose::Close);
        } else {
            self.end(Some(Ending::Swept));
        }
    }

    pub(super) fn on_answer(&mut self, now: Instant, attempt: Attempt, deletion: Deletion) {
        self.in_flight -= 1;
        let fate = match deletion {
            Deletion::Deleted => Fate::Deleted,
            Deletion::Gone => Fate::Gone,
            Deletion::Doubtful(said) => {
                self.stats.doubt = format!(
                    "deletes got {said}, which is not Pinot's answer, and did nothing: is a proxy in the way?"
                );
                Fate::Doubted
            }
            Deletion::Failed(failure) => return self.on_failed_delete(now, attempt, failure),
            Deletion::Fenced => return self.queue.put_back(attempt),
            Deletion::Dropped => {
                self.queue.put_back(attempt);
                return self.freshness.doubt(Doubt::Grave);
            }
            Deletion::Unreachable(failure) => {
                self.queue.put_back(attempt);
                return self.on_unreachable(failure);
            }
        };
        self.on_success(now, attempt, fate);
    }

    /// A listing has the last word, as it has on any other delete that is in doubt.
    pub(super) fn on_still_stored(&mut self, answered: Instant, attempt: Attempt) {
        self.in_flight -= 1;
        self.stats.doubt = "responses that it reported deleted are still there: check its storage, and any proxy that caches".into();
        self.on_success(answered, attempt, Fate::Doubted);
    }

    fn on_success(&mut self, now: Instant, attempt: Attempt, fate: Fate) {
        self.freshness.hear(now);
        self.queue.succeeded();
        if fate != Fate::Doubted {
            self.window.renew();
        }
        if !matches!(self.state, State::Failing) {
            self.trouble = None;
        }
        self.stats.record(now, attempt.response, fate);
    }

    fn on_failed_delete(&mut self, now: Instant, attempt: Attempt, failure: Failure) {
        match failure.class {
            Class::Unauthorized | Class::Fatal => {
                self.queue.put_back(attempt);
                return self.fail(failure);
            }
            Class::Unreachable => self.freshness.doubt(Doubt::Grave),
            Class::Gateway => self.freshness.doubt(Doubt::Slight),
            Class::TimedOut => {}
            _ => self.freshness.hear(now),
        }
        if !failure.class.is_refusal() {
            // The fault is this response's, so it costs the broker's window nothing.
            self.window.stop_clock(now);
        }
        match self.queue.failed(attempt, &failure) {
            Some(response) => self.stats.give_up(response, &failure),
            None => self.stats.retries += 1,
        }
        if self.queue.is_hung() && failure.class == Class::TimedOut {
            let message = format!("it answered none of {HUNG_AFTER} deletes in a row: {failure}");
            self.fail(Failure::new(Class::TimedOut, message));
        }
    }
}
