//! One store under a guard: when it is looked at, and what follows from a look.
//!
//! A store is one broker's or, if they share one, all of theirs. A look lists them side by side, and
//! does not wait for a broker that takes much longer than it usually does. No delete is sent while
//! a look is under way, so every delete rests on the latest look.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{
    broker::BrokerGuard,
    condition::StoreHealth,
    machine::{Action, Outbox, Seen},
    pace::Pace,
};
use crate::{
    pinot::{Class, Failure},
    retention::{Burst, Listing, Room, Usage, apply_pressure},
    source::{Settings, join_shared},
    sweep::race,
};

const MAX_CONCURRENCY: usize = 64;
/// The least time for deletes between two looks, and for a broker to recover between two failures.
const LEAST_REST: Duration = Duration::from_millis(125);
const LEAST_TIMEOUT: Duration = Duration::from_secs(5);
const LEAST_PATIENCE: Duration = Duration::from_secs(1);
/// A connection is kept for the next look only if that is this near.
const KEEP_ALIVE: Duration = Duration::from_secs(5);
/// How many deletes a second a broker is taken to manage, until that has been measured.
const ASSUMED_RATE: u64 = 200;

pub struct StoreGuard {
    pub brokers: BTreeMap<String, BrokerGuard>,
    pub health: StoreHealth,
    pub next_look: Instant,
    /// When the look that is under way began, and the listings that it has so far.
    look: Option<(Instant, BTreeMap<String, Listing>)>,
    /// When the last look that found anything began, and what it found.
    pub last: Option<(Instant, Option<Room>, Pace)>,
    /// What rule 4 picked then, and the table that it picked the most from.
    pub picked: (Usage, Option<String>),
    /// What has been deleted since.
    pub removed: Usage,
    /// Whether a sidecar summed up some of the picks, so that only another look can name them.
    has_unnamed: bool,
    /// How long the last two looks took.
    took: [Duration; 2],
    concurrency: usize,
}

impl StoreGuard {
    pub fn new(now: Instant) -> Self {
        Self {
            brokers: BTreeMap::new(),
            health: StoreHealth::default(),
            next_look: now,
            look: None,
            last: None,
            picked: Default::default(),
            removed: Usage::default(),
            has_unnamed: false,
            took: Default::default(),
            concurrency: 0,
        }
    }

    pub fn is_looking(&self) -> bool {
        self.look.is_some()
    }

    /// Does all that is due. `may_send` says whether there is a guard run.
    pub fn step(&mut self, now: Instant, may_send: bool, out: &mut Outbox) {
        if self
            .look_ends()
            .is_some_and(|end| end.is_some_and(|end| now >= end))
        {
            self.end_look(now, out);
        }
        if self.look.is_some() {
            return;
        }
        for broker in self.brokers.values_mut().filter(|_| may_send) {
            broker.send(now, self.concurrency, out);
        }
        let is_drained = self.brokers.values().all(BrokerGuard::has_sent_all);
        if self.has_unnamed && is_drained && self.removed.responses > 0 {
            self.next_look = now;
        } else if self.brokers.values().any(|broker| broker.wants_look) {
            self.next_look = self.next_look.min(now + self.rest());
        }
        if now >= self.next_look {
            self.begin_look(now, out);
        }
    }

    /// When [`step`](Self::step) has something to do, if nothing happens.
    pub fn wake(&self) -> Option<Instant> {
        self.look_ends().unwrap_or(Some(self.next_look))
    }

    /// Only lists that are slow every time earn a long rest.
    fn usual_time(&self) -> Duration {
        self.took[0].min(self.took[1])
    }

    fn rest(&self) -> Duration {
        self.usual_time().max(LEAST_REST)
    }

    fn begin_look(&mut self, now: Instant, out: &mut Outbox) {
        // A broker whose list is still awaited from an earlier look is left out.
        for broker in self.brokers.values_mut().filter(|it| it.look.1.is_none()) {
            out.looks += 1;
            let order = broker.begin_look(now, out.looks);
            out.push(Action::Look(order.into()));
            self.look = Some((now, BTreeMap::new()));
        }
        self.next_look = now + LEAST_PATIENCE;
    }

    /// If a look is under way: when it ends, unless it must wait for an answer.
    fn look_ends(&self) -> Option<Option<Instant>> {
        let (began, listings) = self.look.as_ref()?;
        let awaited = self.brokers.values().filter(|it| it.look.1 == Some(*began));
        Some(match awaited.map(|broker| 3 * broker.took).max() {
            None => Some(*began),
            Some(_) if listings.is_empty() => None,
            Some(patience) => Some(*began + patience.max(LEAST_PATIENCE)),
        })
    }

    pub fn listed(
        &mut self,
        now: Instant,
        name: &str,
        seen: Result<Seen, Failure>,
        out: &mut Outbox,
    ) {
        let Some((broker, began)) = (self.brokers.get_mut(name))
            .and_then(|broker| broker.look.1.take().map(|began| (broker, began)))
        else {
            return;
        };
        match seen {
            Ok(seen) => {
                broker.took = seen.listing.origin().took;
                broker.timeout = LEAST_TIMEOUT.max(4 * broker.took);
                if let Some((_, listings)) = self.look.as_mut().filter(|(at, _)| *at == began) {
                    broker.check_claims(now, began, &seen, out);
                    listings.insert(name.into(), seen.listing);
                }
            }
            Err(failure) => {
                broker.health.error = Some(failure.to_string());
                (broker.took, broker.is_behind) = (Duration::ZERO, false);
                match failure.class {
                    Class::TimedOut => {
                        broker.timeout = (2 * broker.timeout).min(out.settings.list_timeout)
                    }
                    Class::Unauthorized => out.push(Action::ReadSecrets),
                    Class::MissingFile(_) => {
                        broker.took = now - began;
                        broker.health.error = Some(format!("{}: {failure}", race(&out.settings)));
                    }
                    _ => {}
                }
                out.push(Action::NotListed(name.into()));
            }
        }
    }

    fn end_look(&mut self, now: Instant, out: &mut Outbox) {
        let Some((began, listings)) = self.look.take() else {
            return;
        };
        let took = listings.values().map(|it| it.origin().took).max();
        let raced = self.brokers.values().map(|broker| broker.took).max();
        self.took = [self.took[1], took.or(raced).unwrap_or_default()];
        self.next_look = match (took, self.last) {
            (Some(_), _) => self.judge(now, began, listings, out),
            (None, Some((.., pace))) => began + self.paced(pace).retry_gap(),
            (None, None) => began + LEAST_PATIENCE,
        };
        self.next_look = self.next_look.max(now + self.rest());
        if self.next_look > now + KEEP_ALIVE {
            (self.brokers.keys()).for_each(|name| out.push(Action::HangUp(name.clone())));
        }
    }

    fn paced(&self, pace: Pace) -> Pace {
        Pace {
            took: self.usual_time(),
            ..pace
        }
    }

    /// Applies rule 4, and hands each broker its part. Returns when the next look is due.
    fn judge(
        &mut self,
        now: Instant,
        began: Instant,
        mut listings: BTreeMap<String, Listing>,
        out: &mut Outbox,
    ) -> Instant {
        let settings = out.settings.clone();
        let was_behind = self.has_unnamed || self.brokers.values().any(|it| it.is_behind);
        let before = self
            .last
            .and_then(|(at, room, _)| Some((began - at, room?)));
        let burst = Burst {
            evicting: was_behind && !settings.dry_run,
            pace: before
                .map(|(time, room)| (room.size, self.delete_rate(time, was_behind, &settings))),
        };
        let limits = self.brokers.values().map(|it| it.broker.limit());
        let limit = limits.min_by_key(|limit| limit.capacity.unwrap_or(u64::MAX));
        let mut all: Vec<_> = listings.values_mut().collect();
        if settings.shared_store {
            join_shared(&mut all);
        }
        let room = apply_pressure(&mut all, limit.unwrap_or_default(), burst);
        let is_evicting = room.is_some_and(|room| room.pressed || burst.evicting);
        let is_growing = before
            .zip(room)
            .is_some_and(|((_, before), room)| room.size > before.size);
        self.concurrency = match settings.max_concurrency {
            None if is_evicting && was_behind && is_growing && self.removed.responses > 0 => {
                (2 * self.concurrency).min(MAX_CONCURRENCY)
            }
            None if is_evicting => self.concurrency.max(settings.concurrency()),
            _ => settings.concurrency(),
        };

        let pace = self.measure(room, before, out.write_rate);
        let gap = self.paced(pace).gap();
        let error = self
            .brokers
            .values()
            .find_map(|it| Some((it.error.as_ref()?, it.strikes.is_unproven)));
        let behind = was_behind.then_some(is_growing);
        self.health
            .observe(now, room, pace, (error, behind), &settings);
        (self.picked, self.removed, self.has_unnamed) = Default::default();
        for (name, listing) in listings {
            let Some(broker) = self.brokers.get_mut(&name) else {
                continue;
            };
            let mut selection = listing.into_selection();
            let summary = &selection.summary;
            broker
                .health
                .seen(now, gap, began + pace.time_to_fill(), summary);
            if is_evicting {
                self.picked.0 += summary.selected();
                let table = summary.picked_table.as_ref().map(ToString::to_string);
                self.picked.1 = self.picked.1.take().or(table);
            }
            out.push(Action::Listed(
                broker.broker.clone().into(),
                summary.clone().into(),
            ));
            // Below the high mark, what is expired or too old waits for a regular run.
            if is_evicting && !settings.dry_run {
                self.has_unnamed |= summary.selected().responses > selection.selected.len() as u64;
            } else {
                selection.selected = Vec::new();
            }
            broker.take(selection);
        }
        self.last = Some((began, room, pace));
        let has_failed = self
            .brokers
            .values()
            .any(|it| it.is_behind || it.health.error.is_some());
        began
            + if has_failed {
                self.paced(pace).retry_gap()
            } else {
                gap
            }
    }

    /// Deletes a second. They show what the broker can manage only if it had more to do.
    fn delete_rate(&self, time: Duration, was_behind: bool, settings: &Settings) -> u64 {
        let measured = (self.removed.responses as f64 / time.as_secs_f64()) as u64;
        let assumed = ASSUMED_RATE.min(settings.deletes_per_second.unwrap_or(u64::MAX));
        match was_behind && measured > 0 {
            true => measured,
            false => measured.max(assumed),
        }
    }

    fn measure(
        &self,
        room: Option<Room>,
        before: Option<(Duration, Room)>,
        write_rate: u64,
    ) -> Pace {
        let size = room.map_or(0.0, |room| room.size as f64);
        let written = |before: Room| size + self.removed.disk as f64 - before.size as f64;
        let rate =
            |(time, before): (Duration, Room)| written(before) / time.as_secs_f64().max(0.001);
        let rate_seen = before.map_or(0.0, rate).max(0.0);
        let faded = (before.zip(self.last))
            .map(|((time, _), (.., last))| last.peak_rate * 0.5f64.powf(time.as_secs_f64()));
        Pace {
            size,
            low_mark: room.map_or(f64::INFINITY, |room| room.low as f64),
            capacity: room.map_or(f64::INFINITY, |room| size + room.free() as f64),
            rate_seen,
            peak_rate: rate_seen.max(faded.unwrap_or_default()),
            max_rate: write_rate as f64,
            took: self.took[1],
        }
    }
}
