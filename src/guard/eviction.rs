//! The picks of one look, on their way to the brokers.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use tokio::time::Instant;

use super::{
    deletes::{ATTEMPTS, Deletes},
    events::{Action, Pick},
    look::Brokers,
    policy::Policy,
};
use crate::retention::{Details, MemoryPermit, Response, Selection};

pub struct Eviction {
    look: u64,
    pub look_again: Instant,
    /// By broker. One whose listing is in doubt has none.
    picks: BTreeMap<String, Picks>,
    /// Whether a sidecar summed up some of what was selected, so that only another look can name it.
    has_unnamed: bool,
}

/// What has not been sent yet.
struct Picks {
    responses: VecDeque<Response>,
    details: Arc<Details>,
    _permit: MemoryPermit,
}

impl Eviction {
    pub fn new(look: u64, look_again: Instant) -> Self {
        Self {
            look,
            look_again,
            picks: BTreeMap::new(),
            has_unnamed: false,
        }
    }

    /// Takes on what was selected from a broker. Returns how many of those are worth waiting for.
    pub fn add(
        &mut self,
        now: Instant,
        name: &str,
        selection: Selection,
        brokers: &Brokers,
        deletes: &Deletes,
    ) -> u64 {
        let selected = selection.summary.selected().responses;
        let mut responses = selection.selected;
        self.has_unnamed |= selected > responses.len() as u64;
        let is_over = |key| deletes.is_claimed(key) || deletes.failures(now, key) >= ATTEMPTS;
        let over = responses.iter().filter(|it| is_over(it.key())).count() as u64;

        let is_sent =
            |key| deletes.is_claimed(key) || brokers.values().any(|it| it.sender.has_written(key));
        responses.retain(|it| !is_sent(it.key()));
        // The largest go first, since the next look may come before all is sent.
        responses.sort_by_cached_key(|it| {
            (
                deletes.failures(now, it.key()),
                Reverse(it.usage().disk.ilog2()),
            )
        });
        let picks = Picks {
            responses: responses.into(),
            details: selection.details,
            _permit: selection.permit,
        };
        self.picks.insert(name.into(), picks);
        selected - over
    }

    pub fn is_empty(&self) -> bool {
        self.picks.is_empty()
    }

    pub fn includes(&self, broker: &str) -> bool {
        self.picks.contains_key(broker)
    }

    /// Whether a pick is one of its own, and has not been dropped.
    pub fn stands_by(&self, pick: &Pick) -> bool {
        self.look == pick.look && self.includes(&pick.broker)
    }

    /// The brokers that have picks which are not sent yet.
    pub fn waiting(&self) -> impl Iterator<Item = &String> {
        let waiting = self.picks.iter().filter(|(_, it)| !it.responses.is_empty());
        waiting.map(|(name, _)| name)
    }

    /// Whether it can only go on after another look.
    pub fn needs_names(&self, brokers: &Brokers) -> bool {
        self.has_unnamed
            && self.waiting().next().is_none()
            && brokers.values().all(|it| it.sender.active() == 0)
    }

    pub fn drop_picks(&mut self, now: Instant, broker: &str) {
        self.picks.remove(broker);
        self.look_again = now.min(self.look_again);
    }

    /// Sends as many deletes as each broker has room for.
    pub fn send(
        &mut self,
        now: Instant,
        brokers: &mut Brokers,
        concurrency: usize,
        policy: &mut Policy,
    ) {
        let is_fresh = |name: &&String| {
            brokers
                .get(*name)
                .is_some_and(|it| it.sender.freshness.allows_deletes(now))
        };
        for name in Vec::from_iter(self.waiting().filter(|name| !is_fresh(name)).cloned()) {
            self.drop_picks(now, &name);
        }
        for (name, guard) in brokers {
            let Some(picks) = self.picks.get_mut(name) else {
                continue;
            };
            // One that an earlier look has queued waits until that delete has been turned away.
            while guard.sender.ready_at(now, concurrency) == Some(now)
                && let Some(index) = picks
                    .responses
                    .iter()
                    .position(|it| !guard.sender.has(it.key()))
                && let Some(response) = picks.responses.remove(index)
            {
                let pick = Pick {
                    broker: name.as_str().into(),
                    response,
                    details: picks.details.clone(),
                    look: self.look,
                };
                if let Some(run) = &mut policy.run {
                    run.sending(now, &guard.broker, &guard.evidence.summary);
                }
                guard.sender.queue(now, pick.clone());
                policy.push(Action::Delete(pick));
            }
        }
    }
}
