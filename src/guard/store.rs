//! One store under a guard: it rests, is looked at, and is evicted from.
//!
//! A store is one broker's or, if they share one, all of theirs. No delete is sent while a look is
//! under way, and each look replaces all picks, so every delete rests on the latest look. Every
//! look ends in [`StoreGuard::end_look`], whether it worked or not.

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{
    broker::{BrokerGuard, Change},
    deletes::{ATTEMPTS, Claim, Deletes, Sight},
    events::{Action, Checked, Listed, Pick, Ticket},
    judgement::{History, Judgement},
    look::{Brokers, Look},
    pace::Pace,
    policy::Policy,
    sender::{Attempt, DeleteHealth},
};
use crate::{
    pinot::{Class, Deletion},
    retention::{Details, MemoryPermit, Response, Selection, pick_substitute},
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

struct Eviction {
    look: u64,
    look_again: Instant,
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
    pub fn new(now: Instant) -> Self {
        Self {
            brokers: BTreeMap::new(),
            history: History::default(),
            phase: Phase::Resting { until: now },
            deletes: Deletes::default(),
            not_before: now,
            next_substitute: now,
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
        eviction.look == pick.look
            && eviction.picks.contains_key(&*pick.broker)
            && self.brokers.get(&*pick.broker).is_some_and(is_fresh)
    }

    /// The brokers that need deletes.
    pub fn wanted(&self) -> impl Iterator<Item = &String> {
        let has_picks = |name: &String| match &self.phase {
            Phase::Evicting(it) => it
                .picks
                .get(name)
                .is_some_and(|it| !it.responses.is_empty()),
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
            Phase::Evicting(eviction) => {
                eviction.picks.remove(name);
                eviction.look_again = now.min(eviction.look_again);
            }
        }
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
        if policy.has_open_run(now) {
            self.send(now, policy);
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
            Phase::Evicting(eviction) if eviction.has_unnamed && self.has_sent_all(eviction) => {
                self.not_before
            }
            Phase::Evicting(eviction) => eviction.look_again,
        };
        // The brokers that are well are waited for, and the others only if none is.
        let ready = || {
            self.brokers
                .values()
                .filter_map(|it| Some((it, it.ready_at()?)))
        };
        let of_the_well = ready()
            .filter(|(it, _)| it.evidence.error.is_none())
            .map(|(_, at)| at)
            .max();
        let ready_at = of_the_well.or(ready().map(|(_, at)| at).min())?;
        Some(due.max(ready_at).max(self.not_before))
    }

    fn has_sent_all(&self, eviction: &Eviction) -> bool {
        self.history.has_deleted()
            && eviction
                .picks
                .values()
                .all(|picks| picks.responses.is_empty())
            && self.brokers.values().all(|it| it.sender.active() == 0)
    }

    /// When [`step`](Self::step) has something to do, if nothing happens. Stalls are noticed by the
    /// machine's ticks.
    pub fn wake(&self, now: Instant, policy: &Policy) -> Option<Instant> {
        let of_phase = match &self.phase {
            Phase::Looking(look) => Some(look.deadline(&self.brokers)),
            Phase::Evicting(eviction) if policy.has_open_run(now) => {
                let waiting = eviction
                    .picks
                    .iter()
                    .filter(|(_, it)| !it.responses.is_empty());
                let ready = |(name, _): (&String, _)| {
                    self.brokers
                        .get(name)?
                        .sender
                        .ready_at(now, self.history.concurrency)
                };
                waiting.filter_map(ready).filter(|&at| at > now).min()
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
            current_at: listing.origin().current_at,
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
        let mut eviction = Eviction {
            look: look.number,
            look_again: look.since + pace.retry_gap(),
            picks: BTreeMap::new(),
            has_unnamed: false,
        };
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
                eviction.has_unnamed |=
                    summary.selected().responses > selection.selected.len() as u64;
                let picks = self.queue(now, &name, selection);
                eviction.picks.insert(name.clone(), picks);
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
                broker.evidence.summary = summary;
            }
        }
        // Nothing can show that deletes work again while there is nothing to delete.
        for (name, broker) in &mut self.brokers {
            if !eviction.picks.contains_key(name) {
                broker.sender.health = DeleteHealth::Working;
            }
        }

        let has_failed = self.brokers.values().any(|it| it.evidence.error.is_some());
        if !eviction.picks.is_empty() {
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

    /// The largest first, since the next look may come before all is sent, and those that have
    /// failed last.
    fn queue(&mut self, now: Instant, name: &str, selection: Selection) -> Picks {
        let mut responses = selection.selected;
        let is_over = |it: &&Response| {
            self.deletes.is_claimed(it.key()) || self.deletes.failures(now, it.key()) >= ATTEMPTS
        };
        let over = responses.iter().filter(is_over).count() as u64;
        self.history
            .owe(name, selection.summary.selected().responses - over);

        responses.retain(|response| {
            let key = response.key();
            !self.deletes.is_claimed(key)
                && !self.brokers.values().any(|it| it.sender.has_written(key))
        });
        responses.sort_by_cached_key(|response| {
            let failures = self.deletes.failures(now, response.key());
            (failures, std::cmp::Reverse(response.usage().disk.ilog2()))
        });
        Picks {
            responses: responses.into(),
            details: selection.details,
            _permit: selection.permit,
        }
    }

    /// Sends as many deletes as each broker has room for.
    fn send(&mut self, now: Instant, policy: &mut Policy) {
        let Phase::Evicting(eviction) = &mut self.phase else {
            return;
        };
        let mut stale = Vec::new();
        for (name, picks) in &mut eviction.picks {
            let Some(BrokerGuard {
                broker,
                sender,
                evidence,
                ..
            }) = self.brokers.get_mut(name)
            else {
                continue;
            };
            if !picks.responses.is_empty() && !sender.freshness.allows_deletes(now) {
                stale.push(name.clone());
                continue;
            }
            // One that an earlier look has queued waits until that delete has been turned away.
            while sender.ready_at(now, self.history.concurrency) == Some(now)
                && let Some(index) = picks.responses.iter().position(|it| !sender.has(it.key()))
                && let Some(response) = picks.responses.remove(index)
            {
                let pick = Pick {
                    broker: name.as_str().into(),
                    response,
                    details: picks.details.clone(),
                    look: eviction.look,
                };
                if let Some(run) = &mut policy.run {
                    run.sending(now, broker, &evidence.summary);
                }
                sender.queue(now, pick.clone());
                policy.push(Action::Delete(pick));
            }
        }
        for name in stale {
            self.doubt(now, &name);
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
            last_worked: None,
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
