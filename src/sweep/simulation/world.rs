//! A broker, the way to it, and a driver with no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use tokio::time::Instant;

use crate::{
    pinot::{Class, Deletion, Endpoint, Entry, Failure, Probe, ResponseId},
    retention::{Listing, MemoryPermit, Origin, Owner, Selection, Usage},
    source::{Broker, Settings},
    sweep::{
        BrokerReport,
        machine::{Action, BrokerSweep, Event},
        queue::Attempt,
    },
};

const NOW_MS: i64 = 1_000_000;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
pub const LIST_TIME: Duration = Duration::from_millis(40);

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Proxy {
    #[default]
    None,
    Honest,
    /// Passes a DELETE on, and answers with an empty 200.
    StripsBodies,
    /// Answers with an empty 200, and does nothing.
    Swallows,
    /// Answers in Pinot's words, and does nothing.
    Lies,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stuck {
    Status(u16),
    Resets,
    Hangs,
}

#[derive(Debug, Clone, Copy)]
pub struct Restart {
    pub at: Duration,
    pub down: Duration,
    /// Whether it comes back with live responses under the old ids.
    pub wipes: bool,
}

#[derive(Debug, Default)]
pub struct Faults {
    pub proxy: Proxy,
    pub restart: Option<Restart>,
    pub hides_start_time: bool,
    /// Of the deletes: how many a rival gets in ahead of, and how many get a passing 503.
    pub rival_percent: u8,
    pub refused_percent: u8,
    /// How many of the first lists lose a race.
    pub lost_races: u8,
    pub list_fails: Option<Class>,
    pub delete_time: Option<Duration>,
    /// How long the first delete takes to connect.
    pub first_connect: Option<Duration>,
    /// Whether a restart shows in its address, and not in its start time.
    pub moves: bool,
    pub leaves_after: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Seen {
    pub lists: u64,
    pub deletes: u64,
    /// Deletes that took effect, their size, and those of them that Pinot's words confirmed.
    pub removed: u64,
    pub freed: u64,
    pub acknowledged: u64,
    /// Lost connections and silences.
    pub signs: u64,
    pub last_removal: Duration,
    pub took: Duration,
}

struct Stored {
    submitted_ms: i64,
    expired: bool,
    bytes: u64,
    stuck: Option<Stuck>,
    was_refused: bool,
}

enum Request {
    Probe(Instant),
    /// Not yet written.
    Connecting(Attempt),
    Sent(Attempt, Instant),
}

pub struct World {
    pub settings: Settings,
    pub faults: Faults,
    pub seen: Seen,
    rng: Rng,
    start: Instant,
    now: Instant,
    store: BTreeMap<ResponseId, Stored>,
    restarted: bool,
    /// When the connection that lies idle was last used.
    idle: Option<Instant>,
    /// What the last listing selected.
    selected: BTreeSet<(ResponseId, i64)>,
    requests: Vec<(Instant, Request)>,
}

fn failure(class: Class) -> Failure {
    Failure::new(class, format!("{class:?}"))
}

impl World {
    pub fn new(seed: u64, faults: Faults) -> Self {
        let now = Instant::now();
        Self {
            settings: Settings {
                retry_for: Duration::from_secs(120),
                ..Settings::default()
            },
            faults,
            seen: Seen::default(),
            rng: Rng::with_seed(seed),
            start: now,
            now,
            store: BTreeMap::new(),
            restarted: false,
            idle: None,
            selected: BTreeSet::new(),
            requests: Vec::new(),
        }
    }

    pub fn limit_responses(&mut self, most: Option<u64>) {
        Arc::make_mut(&mut self.settings.rules).max_responses = most;
    }

    pub fn add(&mut self, count: usize, expired: bool) {
        for _ in 0..count {
            let number = self.store.len() + 1;
            let stored = Stored {
                submitted_ms: number as i64,
                expired,
                bytes: self.rng.u64(1..1000),
                stuck: None,
                was_refused: false,
            };
            self.store
                .insert(ResponseId::parse(&number.to_string()).unwrap(), stored);
        }
    }

    /// Makes the nth oldest response stuck.
    pub fn stick(&mut self, nth: usize, how: Stuck) {
        self.store
            .values_mut()
            .nth(nth)
            .map(|stored| stored.stuck.insert(how));
    }

    /// How many expired responses are left: healthy ones, and stuck ones.
    pub fn expired(&self) -> (u64, u64) {
        let count = |stuck| {
            self.store
                .values()
                .filter(|s| s.expired && s.stuck.is_some() == stuck)
                .count()
        };
        (count(false) as u64, count(true) as u64)
    }

    pub fn usage(&self) -> Usage {
        self.store
            .values()
            .map(|stored| Usage::of(stored.bytes))
            .sum()
    }

    pub fn sweep(&mut self) -> BrokerReport {
        let settings = Arc::new(self.settings.clone());
        let mut machine = BrokerSweep::new(settings, self.now, self.rng.u64(..));
        for _ in 0..1_000_000 {
            match machine.poll(self.now) {
                Action::Locate => machine.handle(self.now, Event::Located(self.locate())),
                Action::AskStartTime => self.request(Request::Probe(self.now), None),
                Action::List => self.list(&mut machine),
                Action::Delete(attempt) => {
                    let takes = self.faults.first_connect.take();
                    self.request(Request::Connecting(attempt), takes);
                }
                Action::Log(_) => {}
                Action::Rest(until) => self.advance(until),
                Action::Wait(until) => self.wait(&mut machine, until),
                Action::Finish => {
                    self.seen.took = self.now - self.start;
                    return machine.report();
                }
            }
            assert!(self.requests.len() <= self.settings.concurrency());
        }
        panic!("it never finished: {:?} {:?}", self.faults, self.seen);
    }

    fn request(&mut self, request: Request, takes: Option<Duration>) {
        let takes = takes.unwrap_or(Duration::from_millis(self.rng.u64(1..10)));
        self.requests.push((self.now + takes, request));
    }

    fn advance(&mut self, time: Instant) {
        self.now = self.now.max(time);
        let Some(restart) = self
            .faults
            .restart
            .filter(|restart| self.now >= self.start + restart.at)
        else {
            return;
        };
        if !std::mem::replace(&mut self.restarted, true) && restart.wipes {
            for stored in self.store.values_mut() {
                (stored.submitted_ms, stored.expired, stored.stuck) =
                    (stored.submitted_ms + 10_000, false, None);
            }
        }
    }

    /// Whether the broker was down at some moment since then.
    fn was_down(&self, since: Instant) -> bool {
        let outage = |restart: Restart| {
            (
                self.start + restart.at,
                self.start + restart.at + restart.down,
            )
        };
        self.has_left()
            || self
                .faults
                .restart
                .map(outage)
                .is_some_and(|(from, to)| since < to && self.now >= from)
    }

    fn has_left(&self) -> bool {
        self.faults
            .leaves_after
            .is_some_and(|removed| self.seen.removed >= removed)
    }

    fn is_direct(&self) -> bool {
        self.faults.proxy == Proxy::None
    }

    fn outage(&mut self) -> Failure {
        (self.seen.signs, self.idle) = (self.seen.signs + 1, None);
        failure(if self.is_direct() {
            Class::Unreachable
        } else {
            Class::Gateway
        })
    }

    /// Whether the idle connection proves to have been closed.
    fn finds_broken(&mut self) -> bool {
        let broken = self.idle.is_some_and(|since| self.was_down(since)) && self.is_direct();
        broken && self.outage().class == Class::Unreachable
    }

    fn locate(&self) -> Option<Broker> {
        let moved = self.restarted && self.faults.moves;
        let url = if moved { "http://new" } else { "http://old" };
        let endpoint = Endpoint {
            url: url.parse().unwrap(),
            address: None,
        };
        (!self.has_left()).then(|| Broker::new("broker".into(), Ok(endpoint)))
    }

    fn wait(&mut self, machine: &mut BrokerSweep, until: Option<Instant>) {
        let next = (0..self.requests.len()).min_by_key(|&index| self.requests[index].0);
        let Some(index) =
            next.filter(|&index| until.is_none_or(|until| self.requests[index].0 <= until))
        else {
            return self.advance(until.expect("it waits for nothing"));
        };
        let (time, request) = self.requests.remove(index);
        self.advance(time);
        let event = match request {
            Request::Probe(asked) => {
                if self.finds_broken() {
                    machine.handle(self.now, Event::ConnectionLost);
                }
                Event::StartTime(self.probe(asked))
            }
            Request::Connecting(attempt) if self.finds_broken() => {
                Event::Answered(attempt, Deletion::Dropped)
            }
            Request::Connecting(attempt) if self.was_down(self.now) && self.is_direct() => {
                Event::Answered(attempt, Deletion::Unreachable(self.outage()))
            }
            Request::Connecting(attempt) if !machine.may_delete(self.now) => {
                Event::Answered(attempt, Deletion::Fenced)
            }
            Request::Connecting(attempt) => {
                let hangs = self
                    .store
                    .get(&attempt.response.id)
                    .is_some_and(|s| s.stuck == Some(Stuck::Hangs));
                self.seen.deletes += 1;
                let takes = if hangs {
                    Some(REQUEST_TIMEOUT)
                } else {
                    self.faults.delete_time
                };
                return self.request(Request::Sent(attempt, self.now), takes);
            }
            Request::Sent(attempt, sent) => {
                let deletion = self.delete(&attempt.response.id, sent);
                Event::Answered(attempt, deletion)
            }
        };
        machine.handle(self.now, event);
    }

    fn probe(&mut self, asked: Instant) -> Probe {
        if self.was_down(asked) {
            let failure = self.outage();
            return if self.is_direct() {
                Probe::Unreachable(failure)
            } else {
                Probe::Failed
            };
        }
        self.idle = Some(self.now);
        match self.faults.hides_start_time {
            true => Probe::Denied,
            false => Probe::Started(
                jiff::Timestamp::from_second((self.restarted && !self.faults.moves).into())
                    .unwrap(),
            ),
        }
    }

    fn delete(&mut self, id: &ResponseId, sent: Instant) -> Deletion {
        if self.was_down(sent) {
            return Deletion::Failed(self.outage());
        }
        self.idle = Some(self.now);
        let (rival, refuse) = (
            self.rng.u8(..100) < self.faults.rival_percent,
            self.rng.u8(..100) < self.faults.refused_percent,
        );
        let Some(stored) = self.store.get_mut(id) else {
            return Deletion::Gone;
        };
        assert!(
            self.selected.contains(&(id.clone(), stored.submitted_ms)),
            "{id} was not selected: {:?}",
            self.faults
        );
        let class = match (stored.stuck, self.faults.proxy) {
            (_, Proxy::Swallows) => return Deletion::Doubtful("HTTP 200 OK".into()),
            (_, Proxy::Lies) if !rival => return Deletion::Deleted,
            (Some(Stuck::Status(500)), _) => Class::ServerError,
            (Some(Stuck::Status(429)), _) => Class::Busy,
            (Some(Stuck::Status(_)), _) => Class::Gateway,
            (Some(Stuck::Resets), _) => Class::Unreachable,
            (Some(Stuck::Hangs), _) => Class::TimedOut,
            (None, _) if refuse && !std::mem::replace(&mut stored.was_refused, true) => {
                Class::Gateway
            }
            (None, _) if rival => {
                self.store.remove(id);
                return Deletion::Gone;
            }
            (None, proxy) => {
                (self.seen.removed, self.seen.freed) = (
                    self.seen.removed + 1,
                    self.seen.freed + Usage::of(stored.bytes).disk_bytes(),
                );
                self.seen.last_removal = self.now - self.start;
                self.store.remove(id);
                if proxy == Proxy::StripsBodies {
                    return Deletion::Doubtful("HTTP 200 OK".into());
                }
                self.seen.acknowledged += 1;
                return Deletion::Deleted;
            }
        };
        self.seen.signs += u64::from(matches!(class, Class::Unreachable | Class::TimedOut));
        Deletion::Failed(failure(class))
    }

    fn list(&mut self, machine: &mut BrokerSweep) {
        let asked = self.now;
        self.advance(asked + LIST_TIME);
        let listed = if self.was_down(asked) {
            Err(self.outage())
        } else {
            (self.seen.lists, self.idle) = (self.seen.lists + 1, Some(self.now));
            let race = (self.seen.lists <= self.faults.lost_races.into())
                .then_some(Class::MissingFile(self.seen.lists));
            race.or(self.faults.list_fails)
                .map_or(Ok(()), |class| Err(failure(class)))
        };
        let selection = listed.map(|()| {
            let selection = self.select(|entry| machine.note_listed(entry));
            self.selected = (selection.selected.iter())
                .map(|response| (response.id.clone(), response.submitted_ms))
                .collect();
            Box::new(selection)
        });
        machine.handle(self.now, Event::Listed(selection, asked..self.now));
    }

    fn select(&self, mut each: impl FnMut(&Entry)) -> Selection {
        let mut listing = Listing::new(
            self.settings.rules.clone(),
            NOW_MS,
            MemoryPermit::fixed(usize::MAX),
        );
        for (id, stored) in &self.store {
            let entry = Entry {
                id: Some(id.clone()),
                submitted_ms: Some(stored.submitted_ms),
                expires_ms: Some(NOW_MS + i64::from(!stored.expired)),
                bytes: Some(stored.bytes),
                ..Entry::default()
            };
            each(&entry);
            listing.add(&entry, Owner::Own, false);
        }
        listing.complete(Origin::default());
        listing.into_selection()
    }
}
