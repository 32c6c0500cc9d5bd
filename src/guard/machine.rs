//! A policy's guard, as a state machine with no I/O: events in, actions out, time as an argument.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    broker::BrokerGuard,
    claims::Case,
    condition::Condition,
    events::{Action, Event, Pick},
    news::News,
    policy::Policy,
    run::GuardRun,
    state::GuardState,
    store::StoreGuard,
};
use crate::{
    pinot::Deletion,
    source::{Broker, Settings},
    sweep::Fate,
};

/// For the condition, which changes with time alone, and for deletes that stall.
const TICK: Duration = Duration::from_millis(500);
/// After a look, the condition is brought up to date this soon.
const PROMPT_TICK: Duration = Duration::from_millis(50);
/// Between the first looks at stores that are found together. Hundreds of listings would otherwise
/// be in memory at once, then and every minute after.
const STAGGER: Duration = Duration::from_millis(5);
const LONGEST_STAGGER: Duration = Duration::from_millis(2500);

pub struct PolicyGuard {
    policy: Policy,
    /// By the broker's name, or under an empty name if they share one.
    stores: BTreeMap<String, StoreGuard>,
    condition: Condition,
    news: News,
    state: GuardState,
    next_step: Instant,
    next_tick: Instant,
}

impl PolicyGuard {
    pub fn new(settings: Arc<Settings>, max_write_rate: Option<u64>, now: Instant) -> Self {
        Self {
            policy: Policy::new(settings, max_write_rate),
            stores: BTreeMap::new(),
            condition: Condition::default(),
            news: News::new(now),
            state: GuardState::default(),
            next_step: now,
            next_tick: now,
        }
    }

    fn key<'a>(&self, broker: &'a str) -> &'a str {
        if self.policy.settings.shared_store {
            ""
        } else {
            broker
        }
    }

    fn brokers(&self) -> impl Iterator<Item = &BrokerGuard> {
        self.stores
            .values()
            .flat_map(|store| store.brokers.values())
    }

    /// To be asked after connecting, in the poll that writes a delete.
    pub fn may_delete(&self, now: Instant, pick: &Pick) -> bool {
        let store = self.stores.get(self.key(&pick.broker));
        self.policy.has_open_run(now) && store.is_some_and(|store| store.may_delete(now, pick))
    }

    pub fn written(&mut self, now: Instant, pick: &Pick) {
        let store = self.stores.get_mut(self.key(&pick.broker));
        if let Some(broker) = store.and_then(|store| store.brokers.get_mut(&*pick.broker)) {
            broker.sender.written(now, pick.response.key());
        }
    }

    pub fn handle(&mut self, now: Instant, event: Event) {
        match event {
            Event::Checked(ticket, checked) => {
                self.with_store(now, &ticket.broker, |store, policy| {
                    store.checked(now, &ticket, *checked, policy)
                });
                return;
            }
            Event::Listed(ticket, listed) => {
                self.with_store(now, &ticket.broker, |store, policy| {
                    store.listed(now, &ticket, *listed, policy)
                });
                return;
            }
            Event::Answered(pick, deletion) => {
                self.answered(now, pick, deletion);
                return;
            }
            Event::Discovered {
                brokers,
                problem,
                held_back,
            } => {
                self.condition.held_back = held_back;
                self.condition.discovered(now, problem);
                self.discovered(now, &brokers);
            }
            Event::RunOpened { timeout } => {
                self.policy.run = Some(GuardRun::new(now, timeout));
                self.condition.run_refused = None;
            }
            Event::RunStopped => {
                if let Some(run) = &mut self.policy.run {
                    run.deadline = run.deadline.min(now);
                }
            }
            Event::RunRefused(why) => self.condition.run_refused = Some(why),
        }
        self.next_tick = now;
    }

    fn answered(&mut self, now: Instant, pick: Pick, deletion: Deletion) {
        let name = pick.broker.clone();
        let store = self.stores.get(self.key(&name));
        if store.is_some_and(|store| store.brokers.contains_key(&*name)) {
            self.with_store(now, &name, |store, policy| {
                store.answered(now, pick, deletion, policy)
            });
        } else if let Deletion::Deleted = deletion {
            // The broker has left meanwhile, so its word has to do.
            if let Some(run) = &mut self.policy.run {
                run.count(&pick, Fate::Deleted);
            }
            self.policy.push(Action::Deleted(pick));
        }
    }

    /// Tells a broker's store something, and lets it act on that.
    fn with_store(
        &mut self,
        now: Instant,
        broker: &str,
        tell: impl FnOnce(&mut StoreGuard, &mut Policy),
    ) {
        let Some(store) = self.stores.get_mut(self.key(broker)) else {
            return;
        };
        tell(store, &mut self.policy);
        store.step(now, &mut self.policy);
        let wake = store.wake(now, &self.policy);
        self.next_step = wake.map_or(self.next_step, |wake| wake.min(self.next_step));
        let needs_run = self.policy.run.is_none()
            && self.state.wanted.is_empty()
            && store.wanted().next().is_some();
        if needs_run {
            self.next_tick = now;
        } else if self.state.condition.is_none() || store.history.is_pressed() {
            self.next_tick = self.next_tick.min(now + PROMPT_TICK);
        }
    }

    /// A broker that is new, has moved or has another capacity is looked at at once.
    fn discovered(&mut self, now: Instant, found: &[Broker]) {
        let is_same = |(known, found): (&BrokerGuard, &Broker)| known.broker == *found;
        if self.brokers().count() == found.len() && self.brokers().zip(found).all(is_same) {
            return;
        }
        let stores = self.stores.values_mut();
        let mut before: BTreeMap<_, _> = stores
            .flat_map(|store| mem::take(&mut store.brokers))
            .collect();
        let mut delay = Duration::ZERO;
        for broker in found {
            let store = self.stores.entry(self.key(&broker.name).into());
            let store = store.or_insert_with(|| {
                let first_look = now + delay;
                delay = LONGEST_STAGGER.min(delay + STAGGER);
                StoreGuard::new(first_look)
            });
            let known = before
                .remove(&broker.name)
                .filter(|known| known.broker.endpoint == broker.endpoint);
            let is_judged_alike = |BrokerGuard { broker: known, .. }: &BrokerGuard| {
                known.capacity == broker.capacity && (broker.confirmed || !known.confirmed)
            };
            if !known.as_ref().is_some_and(is_judged_alike) {
                store.reconsider(now, &broker.name);
            }
            let mut guard = known
                .unwrap_or_else(|| BrokerGuard::new(broker.clone(), now, &self.policy.settings));
            guard.broker = broker.clone();
            store.brokers.insert(broker.name.clone(), guard);
        }
        self.stores.retain(|_, store| !store.brokers.is_empty());
        self.stores
            .values_mut()
            .for_each(StoreGuard::forget_departed);
    }

    /// When to poll again, if nothing happens.
    pub fn wake(&self) -> Instant {
        let wake = self.next_step.min(self.next_tick);
        self.policy
            .run
            .as_ref()
            .map_or(wake, |run| wake.min(run.end()))
    }

    pub fn poll(&mut self, now: Instant) -> Option<Action> {
        if self.policy.actions.is_empty() && now >= self.wake() {
            self.next_step = now + TICK;
            for store in self.stores.values_mut() {
                store.step(now, &mut self.policy);
                let wake = store.wake(now, &self.policy);
                self.next_step = wake.map_or(self.next_step, |wake| wake.min(self.next_step));
            }
            if now >= self.next_tick || self.is_run_over(now) {
                self.tick(now);
            }
        }
        self.policy.actions.pop_front()
    }

    fn is_run_over(&self, now: Instant) -> bool {
        let is_idle = || self.brokers().all(|it| it.sender.is_idle());
        let run = self.policy.run.as_ref();
        run.is_some_and(|run| now >= run.end() || !run.is_open(now) && is_idle())
    }

    fn tick(&mut self, now: Instant) {
        self.next_tick = now + TICK;
        let settings = self.policy.settings.clone();
        let mut state = self.state.clone();
        let report = self
            .policy
            .run
            .as_ref()
            .map(|run| run.report(self.brokers().count()));
        self.news.update(
            now,
            &mut state,
            &self.stores,
            report.as_ref(),
            settings.dry_run,
        );
        if let Some(report) = report {
            self.policy.push(Action::Progress(report.into()));
        }
        if self.is_run_over(now) {
            self.policy.run = None;
            self.stores.values_mut().for_each(StoreGuard::end_run);
            self.policy.push(Action::EndRun);
        }

        state.wanted = match self.policy.run {
            None => self
                .stores
                .values()
                .flat_map(StoreGuard::wanted)
                .cloned()
                .collect(),
            Some(_) => Vec::new(),
        };
        self.condition.wants_run(now, !state.wanted.is_empty());
        let mut cases = Vec::new();
        for store in self.stores.values() {
            cases.extend(store.brokers.values().map(|broker| Case {
                now,
                broker,
                last: store.history.last.as_ref(),
                settings: &settings,
            }));
        }
        if let Some(new) = self.condition.judge(now, &cases, &settings)
            && !state
                .condition
                .as_ref()
                .is_some_and(|old| old.says_the_same(&new))
        {
            state.condition = Some(new);
        }
        if state != self.state {
            self.state = state.clone();
            self.policy.push(Action::Publish(state));
        }
    }
}
