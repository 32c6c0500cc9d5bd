//! One store under a guard: it rests, is looked at, and is evicted from.
//!
//! A store is one broker's or, if they share one, all of theirs. No delete is sent while a look is
//! under way, and each look replaces all picks, so every delete rests on the latest look. Every
//! look ends in [`StoreGuard::end_look`], whether it worked or not.

use std::{collections::BTreeMap, mem, time::Duration};

use tokio::time::Instant;

use super::{
    broker::{BrokerGuard, Change},
    deletes::{ATTEMPTS, Claim, Deletes, Sight},
    events::{Action, Checked, Listed, Pick, Ticket},
    eviction::Eviction,
    judgement::{History, Judgement},
    look::{Brokers, Look},
    pace::Pace,
    policy::Policy,
    sender::{Attempt, DeleteHealth},
};
use crate::{
    pinot::{Class, Deletion},
    retention::{Response, pick_substitute},
    source::Doubt,
};

/// The least time between the end of one look and the start of the next.
const LEAST_REST: Duration = Duration::from_millis(75);
/// After a look that has failed, if none has ever worked.
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// A substitute that works is one response more than the rules asked for, so there are few.
const SUBSTITUTE_EVERY: Duration = Duration::from_secs(15);
/// A connection is kept for the next look only if that is this near.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

enum Phase {
    Resting { until: Instant },
    Looking(Look),
    Evicting(Eviction),
}

pub struct StoreGuard {
    pub brokers: Brokers,
    pub history: History,
    phase: Phase,
    deletes: Deletes,
    /// No look begins before this, whatever calls for one.
    not_before: Instant,
    next_substitute: Instant,
}

impl StoreGuard {
    pub fn new(first_look: Instant) -> Self {
        Self {
            brokers: BTreeMap::new(),
            history: History::default(),
            phase: Phase::Resting { until: first_look },
            deletes: Deletes::default(),
            not_before: first_look,
            next_substitute: first_look,
        }
    }

    fn is_looking(&self) -> bool {
        matches!(self.phase, Phase::Looking(_))
    }

    /// To be asked after connecting, in the poll that writes a delete.
    pub fn may_delete(&self, now: Instant, pick: &Pick) -> bool {
        let Phase::Evicting(eviction) = &self.phase else {
            return false;
        };
        let is_fresh = |it: &BrokerGuard| it.sender.freshness.allows_deletes(now);
        eviction.stands_by(pick) && self.brokers.get(&*pick.broker).is_some_and(is_fresh)
    }

    /// The brokers that need deletes.
    pub fn wanted(&self) -> impl Iterator<Item = &String> {
        let has_picks = |name: &String| match &self.phase {
            Phase::Evicting(eviction) => eviction.waiting().any(|it| it == name),
            _ => false,
        };
        self.brokers
            .keys()
            .filter(move |name| has_picks(name) || self.history.is_owed(name))
    }

    /// Drops a broker's picks, and looks again as soon as that is allowed.
    pub fn doubt(&mut self, now: Instant, name: &str) {
        match &mut self.phase {
            Phase::Resting { until } => *until = now.min(*until),
            Phase::Looking(look) => drop(look.listings.remove(name)),
            Phase::Evicting(eviction) => eviction.drop_picks(now, name),
        }
    }

    /// The same, and does without a listing that was asked for when less was known of the broker.
    pub fn reconsider(&mut self, now: Instant, name: &str) {
        if let Phase::Looking(look) = &mut self.phase {
            look.stop_waiting_for(name);
        }
        self.doubt(now, name);
    }

    pub fn forget_departed(&mut self) {
        self.deletes
            .keep_brokers(|name| self.brokers.contains_key(name));
    }

    pub fn end_run(&mut self) {
        self.deletes.end_run();
    }

    /// Does all that is due.
    pub fn step(&mut self, now: Instant, policy: &mut Policy) {
        let is_looking = self.is_looking();
        for broker in self.brokers.values_mut() {
            broker.step(now, is_looking, policy);
            for (pick, attempt) in broker.sender.take_stalled(now) {
                self.deletes
                    .stalled(now, &pick, attempt, &mut broker.sender);
            }
        }
        if let Phase::Looking(look) = &mut self.phase {
            look.follow_up(now, &mut self.brokers, policy);
            if now >= look.deadline(&self.brokers) {
                self.end_look(now, policy);
            }
        }
        if let Phase::Evicting(eviction) = &mut self.phase
            && policy.has_open_run(now)
        {
            eviction.send(now, &mut self.brokers, self.history.concurrency, policy);
        }
        if self.next_look().is_some_and(|due| now >= due) {
            let watched = self.deletes.watched(now);
            let since_ms = self.history.writes.since_ms;
            self.phase = Phase::Looking(Look::begin(
                now,
                &mut self.brokers,
                watched,
                since_ms,
                policy,
            ));
        }
    }

    /// `None` during a look, and while no broker can be asked.
    fn next_look(&self) -> Option<Instant> {
        let due = match &self.phase {
            Phase::Resting { until } => *until,
            Phase::Looking(_) => return None,
            Phase::Evicting(eviction)
                if eviction.needs_names(&self.brokers) && self.history.has_deleted() =>
            {
                self.not_before
            }
            Phase::Evicting(eviction) => eviction.look_again,
        };
        // The brokers that are well are waited for, and the others only if none is.
        let has_sidecar = self.brokers.values().any(BrokerGuard::uses_sidecar);
        let is_well =
            |it: &BrokerGuard| it.evidence.error.is_none() && !(has_sidecar && it.lists_slowly());
        let ready = || {
            self.brokers
                .values()
                .filter_map(|it| Some((it, it.ready_at()?)))
        };
        let of_the_well = ready()
            .filter(|(it, _)| is_well(it))
            .map(|(_, at)| at)
            .max();
        let ready_at = of_the_well.or(ready().map(|(_, at)| at).min())?;
        Some(due.max(ready_at).max(self.not_before))
    }

    /// When [`step`](Self::step) has something to do, if nothing happens. Stalls are noticed by the
    /// machine's ticks.
    pub fn wake(&self, now: Instant, policy: &Policy) -> Option<Instant> {
        let of_phase = match &self.phase {
            Phase::Looking(look) => Some(look.deadline(&self.brokers)),
            Phase::Evicting(eviction) if policy.has_open_run(now) => {
                let senders = eviction
                    .waiting()
                    .filter_map(|name| Some(&self.brokers.get(name)?.sender));
                let ready = senders.filter_map(|it| it.ready_at(now, self.history.concurrency));
                ready.filter(|&at| at > now).min()
            }
            _ => None,
        };
        let of_brokers = self
            .brokers
            .values()
            .map(|it| it.wake(self.is_looking(), &policy.settings));
        of_brokers.chain(of_phase).chain(self.next_look()).min()
    }

    pub fn checked(
        &mut self,
        now: Instant,
        ticket: &Ticket,
        checked: Checked,
        policy: &mut Policy,
    ) {
        let Some(broker) = self.brokers.get_mut(&ticket.broker) else {
            return;
        };
        match (broker.checked(now, ticket, checked, policy), &self.phase) {
            (Change::None, _) | (Change::ListingInDoubt, Phase::Resting { .. }) => {}
            _ => self.doubt(now, &ticket.broker),
        }
        self.hang_up_if_idle(now, policy);
    }

    pub fn listed(
        &mut self,
        now: Instant,
        ticket: &Ticket,
        mut listed: Listed,
        policy: &mut Policy,
    ) {
        let still_there = mem::take(&mut listed.still_there);
        let Some(broker) = self.brokers.get_mut(&ticket.broker) else {
            return;
        };
        let Some(listing) = broker.listed(now, ticket, listed, policy) else {
            return;
        };
        let watched = mem::take(&mut broker.watched);
        let sight = Sight {
            broker: &ticket.broker,
            watched: &watched,
            still_there: &still_there,
            current_at: listing.origin().current_at.map(Instant::from_std),
            shows_others: broker.uses_sidecar(),
        };
        self.deletes.settle(now, &sight, &mut broker.sender, policy);
        if let Phase::Looking(look) = &mut self.phase {
            look.add(&ticket.broker, listing);
        }
    }

    fn end_look(&mut self, now: Instant, policy: &mut Policy) {
        let Phase::Looking(mut look) = mem::replace(&mut self.phase, Phase::Resting { until: now })
        else {
            return;
        };
        look.listings
            .retain(|name, _| self.brokers.contains_key(name));
        self.not_before = now + LEAST_REST;
        let is_shown =
            |name: &String| look.listings.contains_key(name) || look.covered.contains(name);
        let mut can_stand_in = false;
        let mut is_whole = true;
        for (name, broker) in &mut self.brokers {
            if !is_shown(name) {
                broker.distrust(now);
                is_whole = false;
            }
            can_stand_in |= look.listings.contains_key(name) && broker.uses_sidecar();
        }
        self.history
            .keep_owed(|name| look.listings.contains_key(name));
        let took = self
            .brokers
            .values()
            .map(BrokerGuard::usual_time)
            .min()
            .unwrap_or_default();
        let pace = self
            .history
            .last
            .as_ref()
            .map(|last| Pace { took, ..last.pace });
        let retry = pace.map_or(FIRST_RETRY, Pace::retry_gap);
        let lacks_cover = !look.covered.is_empty() && !can_stand_in;
        self.phase = if look.listings.is_empty() || lacks_cover {
            Phase::Resting {
                until: look.since + retry,
            }
        } else if !is_whole && can_stand_in {
            // Picks from a part of the store would be unfair. The next look has all of it.
            Phase::Resting { until: now }
        } else {
            self.judge(now, look, policy)
        };
        self.hang_up_if_idle(now, policy);
    }

    fn hang_up_if_idle(&self, now: Instant, policy: &mut Policy) {
        if matches!(self.phase, Phase::Resting { until } if until > now + KEEP_ALIVE) {
            for name in self.brokers.keys() {
                policy.push(Action::HangUp(name.clone()));
            }
        }
    }

    /// Applies rule 4, and hands each broker its picks.
    fn judge(&mut self, now: Instant, mut look: Look, policy: &mut Policy) -> Phase {
        let Judgement { pace, shortage, .. } =
            self.history.judge(now, &mut look, &self.brokers, policy);
        let is_pressed = self.history.is_pressed();
        let mut eviction = Eviction::new(look.number, look.since + pace.retry_gap());
        for name in look.covered.iter() {
            policy.push(Action::Covered(name.clone()));
        }
        for (name, mut listing) in look.listings {
            let broker = &self.brokers[&name];
            if is_pressed
                && !broker.sender.is_working()
                && !broker.has_just_failed(now)
                && now >= self.next_substitute
            {
                let keeps_failing =
                    |it: &Response| self.deletes.failures(now, it.key()) >= ATTEMPTS;
                if pick_substitute(&mut listing, keeps_failing) {
                    self.next_substitute = now + SUBSTITUTE_EVERY;
                }
            }
            let selection = listing.into_selection();
            let summary = selection.summary.clone();
            // Below the high mark, what is expired or too old waits for a regular run.
            if shortage.is_any() {
                self.history.note_picked(&summary);
            }
            if shortage.is_any() && !policy.settings.dry_run && summary.selected().responses > 0 {
                let owed = eviction.add(now, &name, selection, &self.brokers, &self.deletes);
                self.history.owe(&name, owed);
            }
            if let Some(broker) = self.brokers.get_mut(&name) {
                if let Some(run) = &mut policy.run {
                    run.listed(&broker.broker, &summary);
                }
                policy.push(Action::Judged(
                    broker.broker.clone().into(),
                    summary.clone().into(),
                ));
                broker.held = summary.total() - summary.foreign_kept - summary.foreign_selected;
                if summary.origin.overview.is_some() {
                    broker.evidence.sighted = Some(summary.clone());
                }
                broker.evidence.summary = summary;
            }
        }
        // Nothing can show that deletes work again while there is nothing to delete.
        for (name, broker) in &mut self.brokers {
            if !eviction.includes(name) {
                broker.sender.health = DeleteHealth::Working;
            }
        }

        let has_failed = self.brokers.values().any(|it| it.evidence.error.is_some());
        if !eviction.is_empty() {
            Phase::Evicting(eviction)
        } else if has_failed || self.deletes.has_claims() {
            Phase::Resting {
                until: eviction.look_again,
            }
        } else {
            Phase::Resting {
                until: look.since + pace.gap(),
            }
        }
    }

    pub fn answered(&mut self, now: Instant, pick: Pick, deletion: Deletion, policy: &mut Policy) {
        let name = pick.broker.clone();
        let Some(broker) = self.brokers.get_mut(&*name) else {
            return;
        };
        let attempt = broker.sender.answered(pick.response.key());
        let claim = match deletion {
            Deletion::Deleted => Claim::Deleted,
            Deletion::Gone => Claim::Gone,
            Deletion::Doubtful(said) => Claim::Doubtful(said),
            // It was not sent, so it is still owed, and the next look picks it again.
            Deletion::Fenced => return,
            Deletion::Dropped => return self.lose_touch(now, &name),
            Deletion::Unreachable(failure) | Deletion::Failed(failure) => {
                let class = failure.class;
                broker.sender.back_off(now, &failure);
                self.deletes
                    .failed(now, pick, failure, attempt, &mut broker.sender, policy);
                if class == Class::Unauthorized {
                    policy.push(Action::ReadSecrets);
                } else if class.is_unreachable() {
                    self.lose_touch(now, &name);
                }
                return;
            }
        };
        let attempt = attempt.unwrap_or(Attempt {
            sent: now,
            worked: [None; 2],
        });
        broker.sender.freshness.hear(now);
        broker.evidence.answered = Some(now);
        if !pick.response.foreign {
            broker.held = broker.held - pick.response.usage();
        }
        self.history.deleted(&name, pick.response.usage());
        self.deletes
            .claimed(now, attempt, pick, claim, &mut broker.sender, policy);
    }

    /// The broker may have restarted, and Pinot 1.3 and 1.4 then reuse ids.
    fn lose_touch(&mut self, now: Instant, name: &str) {
        if let Some(broker) = self.brokers.get_mut(name) {
            broker.sender.freshness.doubt(Doubt::Grave);
        }
        if !self.is_looking() {
            self.doubt(now, name);
        }
    }
}
