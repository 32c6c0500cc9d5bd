//! No write is tried again without a pause, and the pauses grow for as long as it is needed.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use crate::apiserver::Error;

/// By the words that name each attempt.
#[derive(Debug, Default)]
pub struct Pauses(HashMap<String, Pause>);

#[derive(Debug)]
struct Pause {
    attempts: u32,
    until: Instant,
}

impl Pauses {
    /// A write that succeeds pauses too: a webhook or an older CRD may have dropped what it wrote.
    /// Whatever the fault, an `urgent` one is back within two seconds.
    pub fn record(&mut self, what: String, error: Option<&Error>, urgent: bool, now: Instant) {
        let (first, longest) = match error {
            _ if urgent => (100, 2_000),
            None => (100, 60_000),
            Some(error) if error.is_conflict() => (100, 2_000),
            Some(error) if error.is_transient() => (500, 5_000),
            Some(_) => (1_000, 60_000),
        };
        let attempts = self.0.get(&what).map_or(0, |pause| pause.attempts);
        let pause = Pause {
            attempts: (attempts + 1).min(16),
            until: now + Duration::from_millis(longest.min(first << attempts)),
        };
        self.0.insert(what, pause);
    }

    pub fn holds(&self, what: &str, now: Instant) -> bool {
        self.0.get(what).is_some_and(|pause| now < pause.until)
    }

    /// Forgets what is no longer to be done.
    pub fn retain(&mut self, is_needed: impl Fn(&str) -> bool) {
        self.0.retain(|what, _| is_needed(what));
    }

    pub fn first_end(&self) -> Option<Instant> {
        self.0.values().map(|pause| pause.until).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses_ms(code: Option<u16>, urgent: bool) -> [u128; 2] {
        let (mut pauses, now) = (Pauses::default(), Instant::now());
        let error = code.map(|code| Error::Refused {
            code,
            message: String::new(),
        });
        let mut attempt = || {
            pauses.record("write".into(), error.as_ref(), urgent, now);
            assert!(pauses.holds("write", now) && !pauses.holds("another", now));
            (pauses.first_end().unwrap() - now).as_millis()
        };
        [attempt(), (0..100).map(|_| attempt()).last().unwrap()]
    }

    #[test]
    fn every_attempt_is_followed_by_a_pause_that_suits_its_outcome() {
        assert_eq!(pauses_ms(None, false), [100, 60_000]);
        assert_eq!(pauses_ms(Some(409), false), [100, 2_000]);
        assert_eq!(pauses_ms(Some(504), false), [500, 5_000]);
        assert_eq!(pauses_ms(Some(403), false), [1_000, 60_000]);
        assert_eq!(pauses_ms(Some(403), true), [100, 2_000]);
    }
}
