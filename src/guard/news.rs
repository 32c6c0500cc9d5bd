//! What people read of a guard's work. It is written to the API server, so it changes seldom.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{state::GuardState, store::StoreGuard};
use crate::{
    api::show_bytes,
    retention::Fullness,
    run::{count, evicting},
    sweep::Report,
};

const NEWS_EVERY: Duration = Duration::from_secs(5);
/// A store's size is news when it has changed by this part of its capacity.
const SIZE_STEP: u128 = 20;
/// The same for its high mark.
const MARK_STEP: u128 = 100;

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

    /// `report` is the open run's.
    pub fn update(
        &mut self,
        now: Instant,
        state: &mut GuardState,
        stores: &BTreeMap<String, StoreGuard>,
        report: Option<&Report>,
        is_dry: bool,
    ) {
        if now < self.next {
            return;
        }
        let activity = if is_dry {
            would_evict(stores)
        } else {
            report.and_then(evicting)
        };
        let judged = || {
            stores
                .values()
                .filter_map(|it| Some((it, it.history.fullness()?)))
        };
        let surge = judged().map(|(_, it)| it.surge).max().or(state.surge);
        let fullest = judged().max_by_key(|(_, it)| it.disk.used * 1000 / it.disk.capacity.max(1));
        let fullest = fullest
            .filter(|(_, it)| self.is_news(it))
            .and_then(|(store, fullness)| {
                self.fullest = Some(*fullness);
                Some(fullness.as_fullest(store.brokers.keys().next()?))
            });
        if fullest.is_some() || activity != state.activity || surge != state.surge {
            self.next = now + NEWS_EVERY;
        }
        state.activity = activity;
        state.surge = surge;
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

fn would_evict(stores: &BTreeMap<String, StoreGuard>) -> Option<String> {
    let (name, store) = stores
        .iter()
        .max_by_key(|(_, store)| store.history.picked.disk)?;
    let picked = store.history.picked;
    let place = if name.is_empty() {
        "the shared store"
    } else {
        name
    };
    let table = store.history.picked_table.as_ref();
    let table = table.map(|table| format!(", most from table {table}"));
    (picked.responses > 0).then(|| {
        format!(
            "dry run: the guard would evict {} ({}) on {place}{}",
            count(picked.responses, "response"),
            show_bytes(picked.disk_bytes()),
            table.unwrap_or_default()
        )
    })
}
