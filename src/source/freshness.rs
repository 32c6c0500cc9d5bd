//! May a listing still be acted on?
//!
//! Pinot 1.3 and 1.4 reuse ids after a restart, so an id from before one may now name a live
//! response. Whenever a restart is possible, the broker's start time settles it.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::pinot::Probe;

/// A broker that has been silent for this long may have restarted.
const MAX_SILENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    #[default]
    None,
    /// No sign of a restart, but worth asking. If the broker will not say, the listing stands.
    Slight,
    /// The listing stands only if the start time is the same.
    Grave,
}

#[derive(Debug, Default)]
pub struct Freshness {
    /// As read before the listing.
    started: Option<Timestamp>,
    /// When the broker itself, and no proxy, last answered.
    heard: Option<Instant>,
    doubt: Doubt,
    /// The part of it that arose since the start time was asked for, which the answer cannot settle.
    since_asked: Doubt,
}

impl Freshness {
    /// For a listing that follows this answer.
    pub fn after(probe: &Probe) -> Self {
        Self {
            started: probe.started(),
            ..Self::default()
        }
    }

    pub fn started(&self) -> Option<Timestamp> {
        self.started
    }

    pub fn allows_deletes(&self, now: Instant) -> bool {
        self.doubt == Doubt::None && !self.is_silent(now)
    }

    fn is_silent(&self, now: Instant) -> bool {
        self.heard.is_none_or(|heard| now - heard >= MAX_SILENCE)
    }

    /// A reply came on an unbroken connection. A slow one may have lain in a buffer while this
    /// process was paused.
    pub fn hear(&mut self, now: Instant) {
        if self.heard.is_some() && self.is_silent(now) {
            self.doubt = self.doubt.max(Doubt::Slight);
        }
        self.heard = Some(now);
    }

    pub fn doubt(&mut self, doubt: Doubt) {
        self.doubt = self.doubt.max(doubt);
        self.since_asked = self.since_asked.max(doubt);
    }

    pub fn ask(&mut self) {
        self.since_asked = Doubt::None;
    }

    /// Whether the listing stands, given the answer.
    pub fn settle(&mut self, now: Instant, probe: &Probe) -> bool {
        let stands = match (probe, self.started) {
            (Probe::Started(time), Some(before)) => *time == before,
            _ => self.doubt < Doubt::Grave && !self.is_silent(now),
        };
        self.doubt = if stands {
            self.since_asked
        } else {
            Doubt::Grave
        };
        if probe.is_answer() {
            self.heard = Some(now);
        }
        stands
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn started(second: i64) -> Probe {
        Probe::Started(Timestamp::from_second(second).unwrap())
    }

    fn listed(now: Instant) -> Freshness {
        let mut freshness = Freshness::after(&started(1));
        freshness.hear(now);
        freshness
    }

    #[test]
    fn only_the_same_start_time_settles_a_lost_connection_or_a_silence() {
        let now = Instant::now();
        for (doubt, wait, answer, stands) in [
            (Doubt::Grave, 0, started(1), true),
            (Doubt::Grave, 0, started(2), false),
            (Doubt::Grave, 0, Probe::Denied, false),
            (Doubt::None, 5, started(1), true),
            (Doubt::None, 5, Probe::Denied, false),
            (Doubt::Slight, 0, started(2), false),
            (Doubt::Slight, 0, Probe::Denied, true),
            (Doubt::Slight, 5, Probe::Failed, false),
        ] {
            let (mut freshness, later) = (listed(now), now + Duration::from_secs(wait));
            freshness.doubt(doubt);
            assert!(!freshness.allows_deletes(later));
            freshness.ask();

            assert_eq!(
                freshness.settle(later, &answer),
                stands,
                "{doubt:?} {wait} {answer:?}"
            );
            assert_eq!(freshness.allows_deletes(later), stands);
        }
    }

    #[test]
    fn an_answer_does_not_settle_what_happened_after_the_question() {
        let now = Instant::now();
        let mut freshness = listed(now);
        freshness.ask();
        freshness.doubt(Doubt::Grave);

        assert!(freshness.settle(now, &started(1)));
        assert!(!freshness.allows_deletes(now));
    }
}
