//! The sweep of one broker, as a state machine with no I/O: events in, actions out.
//!
//! ```text
//! Locating ─▶ Probing ─▶ Listing ─▶ Deleting ─▶ Ending ─▶ Done
//!     ▲          any step that fails: Failing ─▶ Resting ─┐
//!     └───────────────────────────────────────────────────┘
//! ```
//!
//! After a rest it goes straight on deleting, unless the broker has moved or may have restarted.

mod deleting;
mod listing;

use std::{ops::Range, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    RetryWindow,
    queue::{Attempt, Queue},
    report::{BrokerReport, Ending},
    stats::{LogLine, SweepStats},
};
use crate::{
    pinot::{Class, Deletion, Entry, Failure, Probe},
    retention::{Response, Selection},
    source::{Broker, Doubt, Freshness, Settings},
};

pub enum Event {
    /// `None` if it is no longer among the policy's brokers.
    Located(Option<Broker>),
    StartTime(Probe),
    /// With when the broker was asked, and when it had answered.
    Listed(Result<Box<Selection>, Failure>, Range<Instant>),
    Answered(Attempt, Deletion),
    /// Pinot said then that it had deleted the response. It has since been asked whether it has it.
    LookedUp {
        attempt: Attempt,
        answered: Instant,
        is_stored: bool,
    },
    ConnectionLost,
    /// It has answered neither for its start time nor, so far, for its list.
    Silent,
    /// Another run is waiting, so stop retrying.
    MakeWay,
    /// Nothing more may be done.
    Fenced,
}

/// `Locate` and `List` come only when nothing is in flight, and are answered before the next poll.
#[derive(Debug)]
pub enum Action {
    Locate,
    AskStartTime,
    List,
    /// No permission: see [`BrokerSweep::may_delete`].
    Delete(Attempt),
    Log(LogLine),
    /// For an answer, or until then.
    Wait(Option<Instant>),
    /// Until then, while others have the broker's place.
    Rest(Instant),
    Finish,
}

#[derive(Debug)]
enum State {
    Locating,
    Probing,
    Listing,
    Deleting,
    Failing,
    Resting(Instant),
    /// With no ending, it was fenced.
    Ending(Option<Ending>),
    Done,
}

/// Why the broker has to be listed.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Purpose {
    Select,
    /// To see whether what was said of the deletes is true.
    Close,
}

pub struct BrokerSweep {
    settings: Arc<Settings>,
    state: State,
    /// How it was when it was last done.
    ending: Option<Ending>,
    broker: Option<Broker>,
    /// Whether the last lookup failed to find it.
    missing: bool,
    listing: Option<Purpose>,
    listing_took: Duration,
    /// Listings that failed in a row, and the class of the last.
    broken_listings: Option<(u8, Class)>,
    stats: SweepStats,
    queue: Queue,
    freshness: Freshness,
    window: RetryWindow,
    in_flight: usize,
    probing: bool,
    /// What is being retried.
    trouble: Option<Failure>,
    /// Whether that is deletes being refused, by a broker that can be reached.
    refused: bool,
}

impl BrokerSweep {
    pub fn new(settings: Arc<Settings>, now: Instant, seed: u64) -> Self {
        Self {
            state: State::Locating,
            ending: None,
            broker: None,
            missing: false,
            listing: Some(Purpose::Select),
            listing_took: Duration::ZERO,
            broken_listings: None,
            stats: SweepStats::new(&settings),
            queue: Queue::new(now, seed),
            freshness: Freshness::default(),
            window: RetryWindow::seeded(settings.retry_for, seed),
            in_flight: 0,
            probing: false,
            trouble: None,
            refused: false,
            settings,
        }
    }

    /// The broker as it was last found, and when it said that it started.
    pub fn located(&self) -> (Option<Broker>, Option<Timestamp>) {
        (self.broker.clone(), self.freshness.started())
    }

    pub fn trouble(&self) -> Option<&Failure> {
        self.trouble.as_ref()
    }

    pub fn is_done(&self) -> bool {
        matches!(self.state, State::Done)
    }

    /// To be asked after connecting, in the poll that writes a delete.
    pub fn may_delete(&self, now: Instant) -> bool {
        self.listing.is_none() && self.freshness.allows_deletes(now)
    }

    /// Whether the run's record would give away this response's id, once it counts as deleted.
    pub fn would_name(&self, response: &Response) -> bool {
        self.stats.would_name(response)
    }

    /// Entries stream by, and are no events.
    pub fn note_listed(&mut self, entry: &Entry) {
        self.stats.note_listed(entry);
    }

    pub fn report(&self) -> BrokerReport {
        let ending = self.ending.clone();
        BrokerReport {
            capacity: self
                .broker
                .as_ref()
                .and_then(|broker| broker.capacity.clone()),
            trouble: (self.trouble.as_ref().map(Failure::to_string)).filter(|_| ending.is_none()),
            ..self.stats.report(&self.settings, ending)
        }
    }

    pub fn poll(&mut self, now: Instant) -> Action {
        loop {
            if let Some(line) = self.stats.log.pop_front() {
                return Action::Log(line);
            }
            match &mut self.state {
                State::Deleting => match self.poll_deletes(now) {
                    Some(action) => return action,
                    None => continue,
                },
                State::Ending(ending) if self.in_flight == 0 => {
                    (self.ending, self.state) = (ending.take(), State::Done);
                    self.park_queue();
                    self.stats.close();
                }
                State::Done => return Action::Finish,
                _ if self.in_flight > 0 || self.probing => return Action::Wait(None),
                State::Locating => return Action::Locate,
                State::Probing => return self.probe(),
                State::Listing => return self.list(),
                State::Resting(until) if now < *until => return Action::Rest(*until),
                State::Resting(_) => self.state = State::Locating,
                State::Failing | State::Ending(_) => self.back_off(now),
            }
        }
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        match event {
            Event::Located(broker) => self.on_located(broker),
            Event::StartTime(probe) => self.on_start_time(now, probe),
            Event::Listed(listed, time) => {
                self.listing_took = time.end - time.start;
                match listed {
                    Ok(selection) => self.on_listing(now, *selection, time.end),
                    Err(failure) => self.on_failed_listing(failure),
                }
            }
            Event::Answered(attempt, deletion) => self.on_answer(now, attempt, deletion),
            // A lookup has its own connection, so it shows nothing of a restart since the answer.
            Event::LookedUp {
                attempt,
                answered,
                is_stored,
            } => match is_stored {
                true => self.on_still_stored(answered, attempt),
                false => self.on_answer(answered, attempt, Deletion::Deleted),
            },
            Event::ConnectionLost => self.freshness.doubt(Doubt::Grave),
            Event::Silent => {
                self.trouble = Some(Failure::new(Class::Unreachable, "it does not answer"))
            }
            Event::MakeWay => self.give_up(),
            Event::Fenced => self.end(None),
        }
    }

    /// Nothing follows an ending.
    fn go(&mut self, state: State) {
        if !matches!(self.state, State::Ending(_) | State::Done) {
            self.state = state;
        }
    }

    fn end(&mut self, ending: Option<Ending>) {
        self.go(State::Ending(ending));
    }

    fn fail(&mut self, failure: Failure) {
        self.end(Some(Ending::Failed(failure)));
    }

    /// Tries again after a pause, if that can help.
    fn retry_or_fail(&mut self, failure: Failure) {
        if failure.class.is_refusal() {
            self.retry(failure)
        } else {
            self.fail(failure)
        }
    }

    fn retry(&mut self, failure: Failure) {
        (self.trouble, self.refused) = (Some(failure), false);
        self.go(State::Failing);
    }

    fn back_off(&mut self, now: Instant) {
        let at_least = self
            .trouble
            .as_ref()
            .and_then(|failure| failure.retry_after);
        match self.window.next_try(now, at_least) {
            Some(until) => {
                self.stats.retries += 1;
                self.state = State::Resting(until);
            }
            None => self.give_up(),
        }
    }

    fn give_up(&mut self) {
        let Some(failure) = self.trouble.clone() else {
            return;
        };
        let ending = if self.missing {
            Ending::Left
        } else if self.refused && self.queue.is_stuck() {
            self.stats.blame(|| failure.to_string());
            if self.stats.has_doubts() {
                (self.listing, self.trouble) = (Some(Purpose::Close), None);
                return self.go(State::Locating);
            }
            Ending::Stuck
        } else {
            Ending::Failed(failure)
        };
        self.end(Some(ending));
    }

    fn on_located(&mut self, found: Option<Broker>) {
        self.missing = found.is_none();
        let Some(found) = found else {
            self.freshness.doubt(Doubt::Grave);
            return self.retry(Failure::new(
                Class::Unreachable,
                "it is no longer among the policy's brokers",
            ));
        };
        if self
            .broker
            .as_ref()
            .is_some_and(|known| known.endpoint != found.endpoint)
        {
            self.listing = Some(Purpose::Select);
        }
        match (&self.broker.insert(found).endpoint, self.listing) {
            (Err(failure), _) => {
                let failure = failure.clone();
                self.fail(failure);
            }
            (Ok(_), Some(_)) => self.go(State::Probing),
            (Ok(_), None) => self.go(State::Deleting),
        }
    }

    fn probe(&mut self) -> Action {
        self.probing = true;
        self.freshness.ask();
        Action::AskStartTime
    }

    fn on_start_time(&mut self, now: Instant, probe: Probe) {
        self.probing = false;
        match (probe, &self.state) {
            (Probe::Unreachable(failure), _) => self.on_unreachable(failure),
            (probe, State::Probing) => {
                if probe.is_answer() {
                    self.trouble
                        .take_if(|trouble| trouble.class.is_unreachable());
                }
                self.freshness = Freshness::after(&probe);
                self.go(State::Listing);
            }
            (probe, _) if self.freshness.settle(now, &probe) => {}
            _ => self.list_again(Purpose::Select),
        }
    }

    fn on_unreachable(&mut self, failure: Failure) {
        self.freshness.doubt(Doubt::Grave);
        match self.only_checks() {
            true => self.end(Some(Ending::Swept)),
            false => self.retry_or_fail(failure),
        }
    }
}
