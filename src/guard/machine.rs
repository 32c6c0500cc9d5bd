//! A policy's guard, as a state machine with no I/O: events in, actions out, time as an argument.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    GuardState,
    broker::{BrokerGuard, Pick},
    condition::PolicyHealth,
    run::{GuardRun, Outcome},
    store::StoreGuard,
};
use crate::{
    api::{Fullest, show_bytes},
    pinot::{Deletion, Failure, Probe},
    retention::{Listing, Summary},
    run::{count, evicting},
    source::{Broker, Look, Settings},
    sweep::Report,
};

/// For the condition, which changes with time alone, and for deletes that stall or pause.
const TICK: Duration = Duration::from_millis(500);
/// What people read of a burst is written to the API server no more often.
const NEWS_EVERY: Duration = Duration::from_secs(5);
/// A store's size is news when it has changed by this part of its capacity.
const NEWS_STEP: u128 = 20;

pub enum Event {
    /// The brokers, and what is wrong if they may not be all.
    Discovered(Vec<Broker>, Option<String>),
    /// With the broker's name and the look's number.
    Looked(String, u64, Box<Result<Seen, Failure>>),
    Answered(Pick, Deletion),
    /// With its timeout.
    RunOpened(Duration),
    RunStopped,
    RunRefused(String),
}

pub enum Action {
    /// Takes the place of any look at this broker that is under way.
    Look(Box<LookOrder>),
    /// No permission: see [`PolicyGuard::may_delete`].
    Delete(Pick),
    /// The rest only tell what has happened.
    Listed(Box<Broker>, Box<Summary>),
    NotListed(String),
    Counted(Pick, Outcome),
    HangUp(String),
    ReadSecrets,
    Progress(Box<Report>),
    EndRun,
    Publish(GuardState),
}

pub struct LookOrder {
    pub broker: Broker,
    pub number: u64,
    pub look: Look,
    /// The keys of the responses to watch for, and whether each is stuck.
    pub watched: HashMap<u64, bool>,
}

/// What one broker showed.
pub struct Seen {
    pub probe: Probe,
    pub listing: Listing,
    /// Those of the watched responses that it listed.
    pub still_there: HashSet<u64>,
}

/// What the parts of the machine are given, and what they ask for.
pub struct Outbox {
    pub settings: Arc<Settings>,
    pub write_rate: u64,
    /// How many looks have begun.
    pub looks: u64,
    actions: VecDeque<Action>,
}

impl Outbox {
    pub fn push(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn count(&mut self, pick: Pick, outcome: Outcome) {
        self.push(Action::Counted(pick, outcome));
    }
}

pub struct PolicyGuard {
    out: Outbox,
    /// By the broker's name, or under an empty name if they share one.
    stores: BTreeMap<String, StoreGuard>,
    health: PolicyHealth,
    run: Option<GuardRun>,
    state: GuardState,
    /// The store that `state` gives as the fullest: its size and its capacity.
    fullest: (u128, u128),
    next_step: Instant,
    next_tick: Instant,
    next_news: Instant,
}

impl PolicyGuard {
    pub fn new(settings: Arc<Settings>, write_rate: u64, now: Instant) -> Self {
        Self {
            out: Outbox {
                settings,
                write_rate,
                looks: 0,
                actions: VecDeque::new(),
            },
            stores: BTreeMap::new(),
            health: PolicyHealth::default(),
            run: None,
            state: GuardState::default(),
            fullest: (0, 0),
            next_step: now,
            next_tick: now,
            next_news: now,
        }
    }

    fn key<'a>(&self, broker: &'a str) -> &'a str {
        if self.out.settings.shared_store {
            ""
        } else {
            broker
        }
    }

    fn broker(&self, name: &str) -> Option<(&StoreGuard, &BrokerGuard)> {
        let store = self.stores.get(self.key(name))?;
        Some((store, store.brokers.get(name)?))
    }

    fn brokers(&self) -> impl Iterator<Item = &BrokerGuard> {
        self.stores
            .values()
            .flat_map(|store| store.brokers.values())
    }

    fn has_open_run(&self, now: Instant) -> bool {
        self.run.as_ref().is_some_and(|run| run.is_open(now))
    }

    /// To be asked after connecting, in the poll that writes a delete.
    pub fn may_delete(&self, now: Instant, pick: &Pick) -> bool {
        let allows = |(store, broker): (&StoreGuard, &BrokerGuard)| {
            !store.is_looking() && broker.may_delete(now, pick)
        };
        self.has_open_run(now) && self.broker(&pick.broker).is_some_and(allows)
    }

    pub fn written(&mut self, now: Instant, pick: &Pick) {
        let store = self.stores.get_mut(self.key(&pick.broker));
        if let Some(broker) = store.and_then(|store| store.brokers.get_mut(&*pick.broker)) {
            broker.written(now, pick);
        }
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        match event {
            Event::Discovered(brokers, problem) => {
                let since = self
                    .health
                    .undiscovered
                    .take()
                    .map_or(now, |(since, _)| since);
                self.health.undiscovered = problem.map(|problem| (since, problem));
                self.discovered(now, brokers);
            }
            Event::Looked(name, number, seen) => {
                let is_current = self
                    .broker(&name)
                    .is_some_and(|(_, it)| it.look.0 == number);
                if let Some(store) = self.stores.get_mut(self.key(&name)).filter(|_| is_current) {
                    store.listed(now, &name, *seen, &mut self.out);
                }
                return self.step(now, self.key(&name));
            }
            Event::Answered(pick, deletion) => {
                let name = pick.broker.clone();
                let store = self.stores.get_mut(self.key(&name));
                match (
                    store.and_then(|store| store.brokers.get_mut(&*name)),
                    deletion,
                ) {
                    (Some(broker), deletion) => broker.answered(now, pick, deletion, &mut self.out),
                    (None, Deletion::Deleted) => self.out.count(pick, Outcome::Deleted),
                    (None, _) => {}
                }
                // Its outcome is counted before the store's next step, which depends on it.
                return self.next_step = now;
            }
            Event::RunOpened(timeout) => {
                (self.run, self.health.refused) = (Some(GuardRun::new(now, timeout)), None);
            }
            Event::RunStopped => self
                .run
                .iter_mut()
                .for_each(|run| run.deadline = run.deadline.min(now)),
            Event::RunRefused(why) => self.health.refused = Some(why),
        }
        self.next_tick = now;
    }

    /// A broker that is new, or has moved, is looked at at once.
    fn discovered(&mut self, now: Instant, found: Vec<Broker>) {
        let mut before: BTreeMap<_, _> = (self.stores.values_mut())
            .flat_map(|store| std::mem::take(&mut store.brokers))
            .collect();
        for broker in found {
            let store = self.stores.entry(self.key(&broker.name).into());
            let store = store.or_insert_with(|| StoreGuard::new(now));
            let known = before.remove(&broker.name);
            let known = known.filter(|known| known.broker.endpoint == broker.endpoint);
            if known
                .as_ref()
                .is_none_or(|it| it.broker.capacity != broker.capacity)
            {
                store.next_look = now;
            }
            let mut guard = known.unwrap_or_else(|| BrokerGuard::new(broker.clone(), now));
            guard.wants_look |= guard.broker.confirmed && !broker.confirmed;
            guard.broker = broker;
            store.brokers.insert(guard.broker.name.clone(), guard);
        }
        self.stores.retain(|_, store| !store.brokers.is_empty());
    }

    fn step(&mut self, now: Instant, key: &str) {
        let may_send = self.has_open_run(now);
        if let Some(store) = self.stores.get_mut(key) {
            store.step(now, may_send, &mut self.out);
            self.next_step = store
                .wake()
                .map_or(self.next_step, |it| it.min(self.next_step));
            let is_needed = !may_send && store.brokers.values().any(|broker| broker.is_behind);
            if is_needed && self.state.wanted.is_empty() || self.state.condition.is_none() {
                self.next_tick = now;
            }
        }
    }

    /// When to poll again, if nothing happens.
    pub fn wake(&self) -> Instant {
        let end = self.run.as_ref().map(GuardRun::end);
        end.into_iter()
            .fold(self.next_step.min(self.next_tick), Instant::min)
    }

    pub fn poll(&mut self, now: Instant) -> Option<Action> {
        if self.out.actions.is_empty() && now >= self.wake() {
            let may_send = self.has_open_run(now);
            (self.stores.values_mut()).for_each(|store| store.step(now, may_send, &mut self.out));
            let wakes = self.stores.values().filter_map(StoreGuard::wake);
            self.next_step = wakes.fold(now + TICK, Instant::min);
            // The run's counts must have all that has happened, before it can end.
            if self.out.actions.is_empty() {
                self.tick(now);
            }
        }
        let action = self.out.actions.pop_front()?;
        match self.note(now, &action) {
            true => Some(action),
            false => self.poll(now),
        }
    }

    /// Keeps the run's counts. Returns whether the action is worth passing on.
    fn note(&mut self, now: Instant, action: &Action) -> bool {
        match (action, &mut self.run) {
            (Action::Listed(broker, summary), Some(run)) => run.listed(broker, summary),
            (Action::Delete(pick), Some(run)) => {
                let brokers = self
                    .stores
                    .values()
                    .flat_map(|it| it.brokers.get(&*pick.broker));
                (brokers.take(1)).for_each(|it| run.sending(now, &it.broker, &it.health.summary));
            }
            (Action::Counted(pick, outcome), run) => {
                let is_news = run.as_mut().is_none_or(|run| run.count(pick, outcome));
                let store = self.stores.get_mut(self.key(&pick.broker));
                if let (Some(store), Outcome::Deleted | Outcome::Gone) = (store, outcome) {
                    store.removed += pick.response.usage();
                }
                return is_news;
            }
            _ => {}
        }
        true
    }

    fn tick(&mut self, now: Instant) {
        let is_over = |run: &GuardRun| {
            now >= run.end() || !run.is_open(now) && self.brokers().all(BrokerGuard::is_idle)
        };
        let is_over = self.run.as_ref().is_some_and(is_over);
        if now < self.next_tick && !is_over {
            return;
        }
        self.next_tick = now + TICK;
        let report = self
            .run
            .as_ref()
            .map(|run| run.report(self.brokers().count()));
        let mut state = self.state.clone();
        if now >= self.next_news {
            let activity = report
                .as_ref()
                .and_then(evicting)
                .or_else(|| self.would_evict());
            state.activity = activity;
            state.fullest = self.fullest_if_news().or(state.fullest);
            self.next_news = if state == self.state {
                now
            } else {
                now + NEWS_EVERY
            };
        }
        self.out
            .actions
            .extend(report.map(|report| Action::Progress(report.into())));
        if is_over {
            self.run = None;
            self.out.push(Action::EndRun);
        }

        let behind = self
            .brokers()
            .filter(|it| it.is_behind && self.run.is_none());
        state.wanted = behind.map(|it| it.broker.name.clone()).collect();
        self.health.waiting(now, !state.wanted.is_empty());
        let condition = self.health.condition(now, &self.stores, &self.out.settings);
        let is_news = |new: &_| {
            !state
                .condition
                .as_ref()
                .is_some_and(|old| old.says_the_same(new))
        };
        state.condition = condition.filter(is_news).or(state.condition);
        if state != self.state {
            self.state = state.clone();
            self.out.push(Action::Publish(state));
        }
    }

    fn would_evict(&self) -> Option<String> {
        let stores = self.stores.iter().filter(|_| self.out.settings.dry_run);
        let (name, store) = stores.max_by_key(|(_, store)| store.picked.0.disk)?;
        let (picked, table) = &store.picked;
        let table = table
            .as_ref()
            .map(|table| format!(", most from table {table}"));
        (picked.responses > 0).then(|| {
            format!(
                "dry run: the guard would evict {} ({}) on {}{}",
                count(picked.responses, "response"),
                show_bytes(picked.disk_bytes()),
                if name.is_empty() {
                    "the shared store"
                } else {
                    name
                },
                table.unwrap_or_default()
            )
        })
    }

    fn fullest_if_news(&mut self) -> Option<Fullest> {
        let rooms = (self.stores.values()).filter_map(|store| Some((store, store.last?.1?)));
        let (store, room) =
            rooms.max_by_key(|(_, room)| room.size * 1000 / room.capacity.max(1))?;
        let step = room.capacity / NEWS_STEP;
        let (size, capacity) = self.fullest;
        let is_news = room.size.abs_diff(size) >= step || room.capacity.abs_diff(capacity) >= step;
        let broker = store.brokers.keys().next().filter(|_| is_news)?.clone();
        self.fullest = (room.size, room.capacity);
        Some(Fullest {
            broker,
            used: show_bytes(room.size_bytes()),
            limit: show_bytes(room.capacity.try_into().unwrap_or(u64::MAX)),
        })
    }
}
