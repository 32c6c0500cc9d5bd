//! What people read of a guard's work. It is written to the API server, so it changes seldom.

use std::time::Duration;

use parking_lot::MutexGuard;
use tokio::time::Instant;

use super::{evicting, shared::Shared, state::GuardState, view::View};
use crate::{api::show_bytes, retention::Fullness, words::count};

const NEWS_EVERY: Duration = Duration::from_secs(5);
/// A store's size is news when it has changed by this part of its capacity.
const SIZE_STEP: u128 = 20;
/// The same for its high mark.
const MARK_STEP: u128 = 100;

/// Each store with its name, which is empty for a shared one.
type Stores<'a> = [(&'a String, MutexGuard<'a, View>)];

pub struct News {
    next: Instant,
    /// Of the store that was last given as the fullest.
    fullest: Option<Fullness>,
}

impl News {
    pub fn new(now: Instant) -> Self {
        Self {
            next: now,
            fullest: None,
        }
    }

    /// Brings the guard's state up to date.
    pub fn update(&mut self, now: Instant, state: &mut GuardState, shared: &Shared) {
        let views = shared.views.lock();
        let mut stores = Vec::from_iter(views.iter().map(|(name, it)| (name, it.lock())));
        let mut condition = shared.condition.lock();

        let wanted = stores.iter().flat_map(|(_, store)| &store.wanted);
        let has_run = shared.run.borrow().is_some();
        state.wanted = wanted.filter(|_| !has_run).cloned().collect();
        condition.wants_run(now, !state.wanted.is_empty());
        let brokers = stores.iter().map(|(_, it)| it.brokers.len() as u64).sum();
        state.brokers = condition
            .has_found_brokers()
            .then_some(brokers)
            .or(state.brokers);

        let views = stores.iter_mut().map(|(_, store)| &mut **store);
        let judged = condition.judge(now, views.collect(), &shared.context.settings);
        let is_news = |new: &_| {
            !state
                .condition
                .as_ref()
                .is_some_and(|old| old.says_the_same(new))
        };
        if let Some(new) = judged.filter(is_news) {
            state.condition = Some(new);
        }
        if now >= self.next {
            self.update_figures(now, state, &stores, shared);
        }
    }

    fn update_figures(
        &mut self,
        now: Instant,
        state: &mut GuardState,
        stores: &Stores,
        shared: &Shared,
    ) {
        let activity = match (shared.context.settings.dry_run, &*shared.run.borrow()) {
            (true, _) => would_evict(stores),
            (false, run) => run.as_ref().and_then(|run| evicting(&run.report(0))),
        };
        let judgements = stores.iter().filter_map(|(_, it)| it.last.as_ref());
        let latest_ms = judgements.clone().map(|it| it.at_ms).max();
        let surges = judgements
            .filter(|it| it.fullness.is_some())
            .map(|it| it.surge);
        let surge = surges
            .max_by_key(|it| (it.bytes, -it.at_ms))
            .or(state.surge);
        let lasting = latest_ms.map(|now_ms| shared.rates.surges.lock().lasting(now_ms));

        let judged = stores
            .iter()
            .filter_map(|(_, it)| Some((it, it.fullness()?)));
        let fullest = judged.max_by_key(|(_, it)| it.disk.used * 1000 / it.disk.capacity.max(1));
        let fullest = fullest.filter(|(_, it)| self.is_news(it));
        let fullest = fullest.and_then(|(store, fullness)| {
            self.fullest = Some(*fullness);
            Some(fullness.as_fullest(store.brokers.keys().next()?))
        });
        if fullest.is_some() || activity != state.activity || surge != state.surge {
            self.next = now + NEWS_EVERY;
        }
        state.activity = activity;
        state.surge = surge;
        state.lasting_surge = lasting.or(state.lasting_surge);
        state.fullest = fullest.or(state.fullest.take());
    }

    fn is_news(&self, Fullness { disk, .. }: &Fullness) -> bool {
        self.fullest.is_none_or(|Fullness { disk: told, .. }| {
            let step = disk.capacity / SIZE_STEP;
            disk.used.abs_diff(told.used) >= step
                || disk.capacity.abs_diff(told.capacity) >= step
                || disk.headroom().abs_diff(told.headroom()) >= disk.capacity / MARK_STEP
        })
    }
}

fn would_evict(stores: &Stores) -> Option<String> {
    let (name, store) = stores.iter().max_by_key(|(_, store)| store.picked.disk)?;
    let place = if name.is_empty() {
        "the shared store"
    } else {
        name
    };
    let table = store.picked_table.as_ref();
    let table = table.map(|table| format!(", most from table {table}"));
    (store.picked.responses > 0).then(|| {
        format!(
            "dry run: the guard would evict {} ({}) on {place}{}",
            count(store.picked.responses, "response"),
            show_bytes(store.picked.disk_bytes()),
            table.unwrap_or_default()
        )
    })
}
