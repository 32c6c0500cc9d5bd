//! The sweep of one broker: look, delete, and try again until nothing is left or `retryFor` is spent.

use std::{slice, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::{
    shared::Shared,
    status::{Setback, Status},
    turns::{BrokerPermit, STALL},
};
use crate::{
    engine::{
        Ask, Detail, Discover, Ending, Fate, Halt, Link, Part, Picks, RetryWindow, Store, race,
    },
    pinot::{Class, Failure},
    retention::Usage,
};

/// A list that fails in the same way so often in a row will go on failing.
const LIST_TRIES: u32 = 3;
/// What Pinot's list takes for each response. A silent sidecar is waited for as long as that would.
const LIST_COST: Duration = Duration::from_micros(150);
/// A sidecar is at most six seconds behind the disk, so this many looks are enough to catch it up.
const CLOSING_LOOKS: u32 = 8;
const CLOSING_GAP: Duration = Duration::from_secs(1);
const BALANCER: &str = "so this address looks like a load balancer: address each broker by itself";

/// Why one try at a broker has ended before all was done.
enum Interruption {
    Retry(Setback),
    /// With no ending, the run has been stopped.
    End(Option<Ending>),
}

impl Interruption {
    /// It is retried if any other request might have met the same.
    fn of(failure: Failure) -> Self {
        match failure.class.is_refusal() {
            true => Self::Retry(failure.into()),
            false => Self::End(Some(Ending::Failed(failure))),
        }
    }
}

struct BrokerSweep<'a, D> {
    shared: &'a Shared<'a, D>,
    status: &'a Status,
    permit: &'a Mutex<Option<BrokerPermit>>,
    store: Store,
    window: RetryWindow,
    /// Its part of a look at the whole shared store, until that has been used.
    first: Option<Result<Part, Failure>>,
    picks: Option<Picks>,
    /// The keys of the picks that were never sent when a new look became necessary, and their sum.
    unsent: (Vec<u64>, Usage),
    /// How many lists in a row have failed, and how.
    broken_lists: Option<(u32, Class)>,
    /// How many responses had been removed at the last setback, and found gone at the last listing.
    removed: u64,
    gone: u64,
}

/// Sweeps the broker to the end, which `status` then has.
pub async fn sweep_broker<D: Discover>(
    shared: &Shared<'_, D>,
    status: Arc<Status>,
    first: Option<Result<Part, Failure>>,
) {
    let permit = &Mutex::new(None);
    let mut sweep = BrokerSweep {
        shared,
        status: &status,
        permit,
        store: Store::default(),
        window: RetryWindow::new(shared.sweep.context.settings.retry_for),
        first,
        picks: None,
        unsent: Default::default(),
        broken_lists: None,
        removed: 0,
        gone: 0,
    };
    let supervising = async {
        loop {
            let before = status.activity();
            sleep(STALL.1).await;
            if status.activity().saturating_sub(before) < STALL.0 {
                (permit.lock().iter_mut()).for_each(|it| shared.sweep.turns.set_aside(it));
            }
        }
    };
    let ending = tokio::select! {
        biased;
        () = status.makes_way.cancelled() => status.trouble().map(|it| it.ending),
        ending = sweep.until_done() => ending,
        never = supervising => never,
    };
    {
        let mut state = status.state.lock();
        state.ending = ending;
        state.is_done = true;
    }
    let (report, broker) = (status.report(), &status.name);
    match (report.failure(), report.counters.failed) {
        (Some(failure), failed) => warn!(broker, failed, "the broker failed: {failure}"),
        (None, failed @ 1..) => warn!(broker, failed, "some responses could not be deleted"),
        (None, 0) => {}
    }
}

impl<D: Discover> BrokerSweep<'_, D> {
    async fn until_done(&mut self) -> Option<Ending> {
        loop {
            let setback = match self.try_once().await {
                Ok(()) => return Some(Ending::Swept),
                Err(Interruption::End(ending)) => return ending,
                Err(Interruption::Retry(setback)) => setback,
            };
            debug!(
                broker = self.status.name,
                "trying again: {}", setback.failure
            );
            let removed = self.status.tally.lock().removed().responses;
            if std::mem::replace(&mut self.removed, removed) < removed {
                self.window.renew();
            }
            self.status.state.lock().setback = Some((setback.clone(), removed));
            // Others have its place while it rests.
            *self.permit.lock() = None;
            if !self.window.back_off(setback.failure.retry_after).await {
                // Only a look can tell what became of deletes whose answers were not believed.
                let link = self.picks.as_ref().map(|picks| picks.link.clone());
                if let Some(link) = link.filter(|_| setback.ending == Ending::Stuck) {
                    let _ = Box::pin(self.close(&link)).await;
                }
                return Some(setback.ending);
            }
            self.status.tally.lock().retries += 1;
        }
    }

    async fn try_once(&mut self) -> Result<(), Interruption> {
        let link = self.take_turn().await?;
        // Boxed, since every broker that waits for its turn would otherwise take as much room.
        let swept = Box::pin(self.sweep(&link)).await;
        if !matches!(swept, Err(Interruption::Retry(_))) {
            link.hang_up();
        }
        swept
    }

    async fn sweep(&mut self, link: &Arc<Link>) -> Result<(), Interruption> {
        let sweep = self.shared.sweep;
        if self
            .picks
            .as_ref()
            .is_some_and(|it| !Arc::ptr_eq(&it.link.broker, &link.broker))
        {
            self.drop_picks();
        }
        loop {
            let picks = match self.picks.take() {
                Some(picks) => picks,
                None => self.select(link).await?,
            };
            let picks = self.picks.insert(picks);
            let (tally, concurrency) = (&self.status.tally, sweep.context.settings.concurrency());
            let halt = match self
                .store
                .delete(picks, tally, &sweep.fence, concurrency)
                .await
            {
                Ok(()) if picks.len() == 0 => return self.close(link).await,
                Ok(()) => continue,
                Err(halt) => halt,
            };
            let has_progressed = picks.answered.responses > 0;
            let (failure, is_brokers_fault) = match halt {
                Halt::Fenced => return Err(Interruption::End(None)),
                Halt::Failed(failure) => return Err(Interruption::of(failure)),
                // The last of several stuck responses has no later delete to clear the broker.
                Halt::Retry(failure, is_brokers_fault) => {
                    let has_stuck = tally.lock().total(Fate::Failed).responses > 0;
                    (failure, is_brokers_fault && !has_stuck)
                }
                Halt::Paused(until, mut failure) => {
                    failure.retry_after = failure.retry_after.max(Some(until - Instant::now()));
                    let is_brokers = failure.class.is_refusal() || failure.class == Class::TimedOut;
                    (failure, is_brokers)
                }
                Halt::Outdated | Halt::Unsettled => {
                    self.drop_picks();
                    if has_progressed {
                        continue;
                    }
                    // A listing that achieved nothing is repeated only after a pause.
                    let what = "it may have restarted since it was listed, and GET /start-time does not rule that out: allow that request, and let the broker, or the proxy before it, keep connections open";
                    let known = tally.lock().unmended_failure().cloned();
                    (
                        known.unwrap_or(Failure::new(Class::Unreachable, what)),
                        true,
                    )
                }
            };
            let mut setback = Setback::from(failure);
            if !is_brokers_fault {
                setback.ending = Ending::Stuck;
            }
            return Err(Interruption::Retry(setback));
        }
    }

    /// Waits for the broker's turn, and finds it where it is then.
    async fn take_turn(&mut self) -> Result<Arc<Link>, Interruption> {
        let (shared, mut admitted) = (self.shared, None);
        loop {
            if !shared.sweep.fence.is_open() {
                return Err(Interruption::End(None));
            }
            let Some(link) = shared.locate(&self.status.name).await else {
                let what = "it is no longer among the policy's brokers";
                return Err(Interruption::Retry(Setback {
                    failure: Failure::new(Class::Unreachable, what),
                    ending: Ending::Left,
                }));
            };
            if let Some(endpoint) = link
                .member
                .endpoint
                .clone()
                .ok()
                .filter(|it| admitted.as_ref() != Some(it))
            {
                *self.permit.lock() = None;
                let permit = shared.sweep.turns.admit(&shared.places, &endpoint).await;
                *self.permit.lock() = Some(permit);
                // The turn may have been long in coming, so the address is looked up again.
                admitted = Some(endpoint);
                continue;
            }
            link.broker.known().served = Some(Instant::now());
            let mut state = self.status.state.lock();
            state.broker = link.broker.clone();
            state.capacity = link.member.capacity.clone();
            return Ok(link);
        }
    }

    /// Keeps only what tells, at the next look, which of the picks somebody else has removed.
    fn drop_picks(&mut self) {
        let queue = self
            .picks
            .take()
            .map(|picks| picks.queue)
            .unwrap_or_default();
        for response in queue.iter().filter(|it| !self.store.standing(it).is_known) {
            self.unsent.0.push(response.key());
            self.unsent.1 += response.usage();
        }
        self.unsent.0.sort_unstable();
    }

    /// Takes on all that a new look selects.
    async fn select(&mut self, link: &Arc<Link>) -> Result<Picks, Interruption> {
        let mut picks = self.look(link).await?;
        picks.sift(&self.store);
        let mut tally = self.status.tally.lock();
        if link.settings().dry_run {
            for response in std::mem::take(&mut picks.queue) {
                tally.count_eviction(&response, &picks.details);
            }
        }
        let counted = tally.removed() + tally.total(Fate::Failed) + tally.total(Fate::Doubted);
        drop(tally);
        self.status.state.lock().target = counted.responses + picks.len() as u64;
        Ok(picks)
    }

    /// Looks once more at whether what was said of the deletes is true, if that is in doubt or a
    /// sidecar can tell.
    async fn close(&mut self, link: &Arc<Link>) -> Result<(), Interruption> {
        let tally = &self.status.tally;
        // A 404 is also what another broker behind the same address would say.
        let has_found_gone = tally.lock().total(Fate::Gone).responses > self.gone;
        let broker_before = tally.lock().latest.broker;
        let is_free = link.uses_sidecar() && tally.lock().removed_since_listing().responses > 0;
        let mut is_needed = is_free || has_found_gone || self.store.is_unsettled();
        for look in 0..CLOSING_LOOKS {
            if !is_needed || !self.shared.sweep.fence.is_open() {
                break;
            }
            sleep(CLOSING_GAP * look.min(1)).await;
            match self.look(link).await {
                Ok(_) => is_needed = self.store.awaits_newer_look(),
                // Pinot's own words stand without it.
                Err(_) if tally.lock().total(Fate::Doubted).responses == 0 => return Ok(()),
                Err(interruption) => return Err(interruption),
            }
        }
        let tally = tally.lock();
        let is_anothers = broker_before
            .zip(tally.latest.broker)
            .is_some_and(|(a, b)| a != b);
        let lie = match () {
            () if tally.has_found_the_unfound => "responses that were not found are listed again",
            () if has_found_gone && is_anothers => "two listings came from different brokers",
            () => return Ok(()),
        };
        Err(Interruption::of(Failure::new(
            Class::Fatal,
            format!("{lie}, {BALANCER}"),
        )))
    }

    /// Lists the broker, applies the rules, and brings the counts up to date.
    async fn look(&mut self, link: &Arc<Link>) -> Result<Picks, Interruption> {
        let listed = match self.first.take() {
            Some(first) => first,
            None => self.list(link).await,
        };
        let part = listed.map_err(|failure| self.after_failed_list(link, failure))?;
        let lost_a_race = matches!(self.broken_lists.take(), Some((_, Class::MissingFile(_))));
        self.window.stop_clock(Instant::now());
        if let Some(observer) = self.shared.sweep.observer {
            observer.listed(&link.member, &part.listing);
        }

        let mut tally = self.status.tally.lock();
        let (unsent, all) = std::mem::take(&mut self.unsent);
        if !unsent.is_empty() {
            let listed = part.listing.responses().iter();
            let stored = listed.filter(|it| unsent.binary_search(&it.key()).is_ok());
            tally.count_gone(all - stored.map(|it| it.usage()).sum());
        }
        tally.forget_reused_ids(&part.listing);
        let (picks, summary) = Picks::new(part, false);
        tally.listed(&summary);
        self.gone = tally.total(Fate::Gone).responses;
        drop(tally);
        let mut state = self.status.state.lock();
        state.raced |= lost_a_race;
        state.setback = None;
        Ok(picks)
    }

    async fn list(&mut self, link: &Arc<Link>) -> Result<Part, Failure> {
        let (settings, now) = (link.settings(), Instant::now());
        if link.ready_at() > now + settings.retry_for.max(settings.request_timeout) {
            let what = "it may still be working on a list that took too long, so it is not asked for another yet";
            return Err(Failure::new(Class::TimedOut, what));
        }
        let last = link
            .broker
            .known()
            .last_listing
            .clone()
            .map(|it| it.summary);
        let from_sidecar =
            last.filter(|it| it.origin.overview.is_some() && settings.rules.free_to.is_none());
        let ask = Ask {
            detail: Detail::All,
            since_ms: None,
            sidecar_until: from_sidecar
                .map(|it| now + LIST_COST.mul_f64(it.total().responses.min(1 << 20) as f64)),
        };
        let activity = self.status.activity();
        self.status.state.lock().looking = Some((now, activity));
        let mut look = tokio::select! {
            biased;
            look = self.store.look(slice::from_ref(link), ask) => look,
            // It notices a sidecar that is back, which ends the wait for Pinot's list.
            never = link.monitor(|| false) => never,
        };
        self.status.state.lock().looking = None;
        self.shared.sweep.judge(&mut look.parts);
        let failure = look.failures.into_values().next();
        look.parts
            .pop()
            .ok_or_else(|| failure.unwrap_or(Failure::new(Class::Unknown, "it gave no listing")))
    }

    /// A list is what hurts a full broker, so after a timeout it is not asked for again.
    fn after_failed_list(&mut self, link: &Link, mut failure: Failure) -> Interruption {
        let (mut count, before) = self.broken_lists.unwrap_or((0, failure.class));
        match (before, failure.class) {
            // Each time that another file is missing, the list has lost another race.
            (Class::MissingFile(before), Class::MissingFile(file)) if file != before => {
                count = 0;
                self.status.state.lock().raced = true;
                failure.message = format!("{}: {failure}", race(link.settings()));
            }
            (_, Class::MissingFile(_) | Class::ServerError) => {}
            _ => return Interruption::of(failure),
        }
        self.broken_lists = Some((count + 1, failure.class));
        match count + 1 < LIST_TRIES {
            true => Interruption::Retry(failure.into()),
            false => Interruption::of(failure),
        }
    }
}
