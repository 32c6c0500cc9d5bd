//! May a listing still be acted on?
//!
//! Pinot 1.3 and 1.4 reuse ids after a restart, so an id from before one may now name a live
//! response. A listing therefore belongs to an [`Epoch`], which ends whenever a restart cannot be
//! ruled out. After any sign of one, no delete is sent until the broker has given its start time.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::pinot::Probe;

/// No JVM restarts faster than this, so a broker that answers more often has not.
const MAX_SILENCE: Duration = Duration::from_secs(5);

/// A stretch of time in which a broker is known not to have restarted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Epoch(u64);

impl Default for Epoch {
    /// Unlike any other, also that of the same broker at another address.
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// A sign that a broker may have restarted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Doubt {
    /// The epoch goes on unless the broker gives another start time.
    Slight,
    /// The epoch goes on only if the broker gives the same start time.
    Grave,
}

/// A request for the start time. Its answer settles only the doubts that came before it.
#[derive(Debug, Clone, Copy)]
pub struct Question(u64);

/// What is known of the process that answers at a broker's address.
#[derive(Debug, Default)]
pub struct Process {
    epoch: Epoch,
    started: Option<Timestamp>,
    /// When the broker itself, and no proxy, last answered in this epoch.
    heard: Option<Instant>,
    /// Doubts are numbered. These are the latest, the latest grave one, and the latest settled one.
    doubts: u64,
    grave: u64,
    settled: u64,
}

impl Process {
    pub fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// Whether a delete may be sent on the word of a listing from that epoch.
    pub fn allows_deletes(&self, epoch: Epoch, now: Instant) -> bool {
        self.epoch == epoch && self.doubts == self.settled && !self.is_silent(now)
    }

    fn is_silent(&self, now: Instant) -> bool {
        self.heard.is_none_or(|heard| now - heard >= MAX_SILENCE)
    }

    /// A reply came on an unbroken connection. A slow one may have lain in a buffer while this
    /// process was paused.
    pub fn hear(&mut self, now: Instant) {
        if self.heard.is_some() && self.is_silent(now) {
            self.doubt(Doubt::Slight);
        }
        self.heard = Some(now);
    }

    pub fn doubt(&mut self, doubt: Doubt) {
        self.doubts += 1;
        if doubt == Doubt::Grave {
            self.grave = self.doubts;
        }
    }

    pub fn ask(&self) -> Question {
        Question(self.doubts)
    }

    /// Takes in the answer to a question. Returns whether the broker is known to have restarted.
    pub fn settle(&mut self, now: Instant, question: Question, probe: &Probe) -> bool {
        if let Probe::Unreachable(_) = probe {
            self.doubt(Doubt::Grave);
            return false;
        }
        let is_same = probe.started().zip(self.started).map(|(a, b)| a == b);
        let is_unbroken = self.grave <= self.settled && !self.is_silent(now);
        if !is_same.unwrap_or(is_unbroken) {
            self.epoch = Epoch::default();
            self.heard = None;
        }
        self.started = probe.started().or(self.started);
        self.settled = self.settled.max(question.0);
        if probe.is_answer() {
            self.heard = Some(now);
        }
        is_same == Some(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pinot::{Class, Failure};

    fn started(second: i64) -> Probe {
        Probe::Started(Timestamp::from_second(second).unwrap())
    }

    fn listed(now: Instant) -> (Process, Epoch) {
        let mut process = Process::default();
        process.settle(now, process.ask(), &started(1));
        let epoch = process.epoch();
        (process, epoch)
    }

    #[test]
    fn only_the_same_start_time_settles_a_lost_connection_or_a_silence() {
        let now = Instant::now();
        for (doubt, wait, answer, stands) in [
            (Some(Doubt::Grave), 0, started(1), true),
            (Some(Doubt::Grave), 0, started(2), false),
            (Some(Doubt::Grave), 0, Probe::Denied, false),
            (None, 5, started(1), true),
            (None, 5, Probe::Denied, false),
            (Some(Doubt::Slight), 0, started(2), false),
            (Some(Doubt::Slight), 0, Probe::Denied, true),
            (Some(Doubt::Slight), 5, Probe::Failed, false),
        ] {
            let ((mut process, epoch), later) = (listed(now), now + Duration::from_secs(wait));
            doubt.inspect(|&doubt| process.doubt(doubt));
            assert!(!process.allows_deletes(epoch, later));

            process.settle(later, process.ask(), &answer);

            let allows = process.allows_deletes(epoch, later);
            assert_eq!(allows, stands, "{doubt:?} {wait} {answer:?}");
        }
    }

    #[test]
    fn an_answer_does_not_settle_what_happened_after_the_question() {
        let now = Instant::now();
        let (mut process, epoch) = listed(now);
        let question = process.ask();
        process.doubt(Doubt::Grave);

        process.settle(now, question, &started(1));

        assert_eq!(process.epoch(), epoch);
        assert!(!process.allows_deletes(epoch, now));
    }

    #[test]
    fn a_restart_is_known_only_by_a_start_time_that_differs_from_the_last_one_given() {
        let now = Instant::now();
        let (mut process, _) = listed(now);
        let down = Probe::Unreachable(Failure::new(Class::Unreachable, "connecting timed out"));

        let answers = [down.clone(), started(1), down, Probe::Denied, started(2)];
        let restarts = answers.map(|answer| process.settle(now, process.ask(), &answer));

        assert_eq!(restarts, [false, false, false, false, true]);
    }
}
