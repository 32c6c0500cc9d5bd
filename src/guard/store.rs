//! One store under a guard: look, judge, delete, and look again.
//!
//! No delete is sent while a look is under way, and each look replaces all picks. So every delete
//! rests on the latest look.

use std::{
    future::pending,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::future::{join_all, select_all, try_join_all};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};
use tracing::debug;

use super::{
    judgement::{History, Judgement},
    shared::Shared,
    view::View,
};
use crate::{
    api::show_bytes,
    engine::{Ask, Detail, Halt, Link, Look, Part, Picks, Store},
    pinot::Fence,
    retention::{Fullness, Response, Summary, Usage, pick_substitute, storable},
};

/// About how many responses a sidecar names when there may be something to delete, and otherwise.
const MANY_NAMES: Detail = Detail::Sample(1024);
const FEW_NAMES: Detail = Detail::Sample(16);
/// The least time between the end of one look and the start of the next.
const LEAST_REST: Duration = Duration::from_millis(75);
/// After a look that has failed, if none has ever worked.
const FIRST_RETRY: Duration = Duration::from_secs(1);
/// A substitute that works is one response more than the rules asked for, so there are few.
const SUBSTITUTE_EVERY: Duration = Duration::from_secs(15);
/// A connection is kept for the next look only if that is this near.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

pub type Links = watch::Receiver<Vec<Arc<Link>>>;

struct StoreGuard<'a> {
    shared: &'a Shared,
    view: &'a Mutex<View>,
    store: Store,
    history: History,
    /// What the next look asks a sidecar for.
    detail: Detail,
    next_substitute: Instant,
    /// Whether it has been found full since it was last below its high mark.
    is_overrun: bool,
}

/// What follows from one look.
struct Plan {
    picks: Vec<Picks>,
    /// Whether a sidecar summed up some of what was selected, so that only another look can name it.
    has_unnamed: bool,
    look_again: Instant,
}

impl Plan {
    fn rest_until(look_again: Instant) -> Self {
        Self {
            picks: Vec::new(),
            has_unnamed: false,
            look_again,
        }
    }
}

/// Guards the store of these brokers, until it is dropped.
pub async fn guard_store(shared: &Shared, view: &Mutex<View>, links: Links) -> ! {
    let mut guard = StoreGuard {
        shared,
        view,
        store: Store::default(),
        history: History::default(),
        detail: FEW_NAMES,
        next_substitute: Instant::now(),
        is_overrun: false,
    };
    tokio::select! {
        biased;
        never = guard.run(links.clone()) => never,
        never = monitor(view, links) => never,
    }
}

async fn monitor(view: &Mutex<View>, mut found: Links) -> ! {
    loop {
        let links = found.borrow_and_update().clone();
        let monitors = links.iter().map(|it| it.monitor(|| view.lock().is_resting));
        tokio::select! {
            biased;
            Ok(()) = found.changed() => {}
            _ = join_all(monitors) => {}
        }
    }
}

impl StoreGuard<'_> {
    async fn run(&mut self, mut found: Links) -> ! {
        loop {
            let links = found.borrow_and_update().clone();
            let look = self.store.look(&links, self.ask()).await;
            let rested = Instant::now() + LEAST_REST;
            // A listing that was asked for when less was known of its broker is of no use.
            if found.has_changed().is_ok_and(|has_changed| !has_changed) {
                let outdated = until_outdated(&links, &look.parts);
                let mut plan = self.plan(&links, look);
                self.rest_connections(&links, &plan);
                // However slow the look was, its deletes get their turn.
                let look_again = plan.look_again.max(rested);
                tokio::select! {
                    biased;
                    () = outdated => {}
                    _ = found.changed() => {}
                    () = self.until_run_closes() => {}
                    _ = timeout_at(look_again, self.evict(&mut plan.picks, plan.has_unnamed)) => {}
                }
                self.history.deleted += plan.picks.iter().map(|it| it.answered).sum();
                self.view.lock().is_resting = false;
            }
            sleep_until(rested).await;
        }
    }

    /// Ends if a run closes whose last deletes only another look can put in its record.
    async fn until_run_closes(&self) {
        let mut runs = self.shared.run.subscribe();
        while runs.changed().await.is_ok() {
            if runs.borrow().is_none() && self.store.is_unsettled() {
                return;
            }
        }
    }

    fn ask(&self) -> Ask {
        Ask {
            detail: self.detail,
            since_ms: self.history.writes.since_ms,
            sidecar_until: self
                .history
                .last
                .as_ref()
                .and_then(Judgement::can_wait_for_sidecar),
        }
    }

    /// Applies rule 4, if the look has shown enough of the store.
    fn plan(&mut self, links: &[Arc<Link>], mut look: Look) -> Plan {
        let (now, began) = (Instant::now(), look.began);
        self.view.lock().wanted.clear();
        if look.parts.is_empty() {
            let retry = self
                .history
                .last
                .as_ref()
                .map(|it| it.pace.retry_gap_after_failure());
            return Plan::rest_until(began + retry.unwrap_or(FIRST_RETRY));
        }
        // Picks from a part of the store would be unfair. The next look has all of it.
        if look.has_stand_in() && !links.iter().all(|link| look.shows(link)) {
            return Plan::rest_until(now);
        }
        let (settings, rates) = (&self.shared.context.settings, &self.shared.rates);
        let judgement = self.history.judge(now, &mut look, links, settings, rates);
        self.note_overrun(links, judgement.fullness.as_ref());
        let is_short = judgement.shortage.is_any();
        // A few names show how full a store is, but not what it should lose.
        let lacks_names = is_short && self.detail == FEW_NAMES && look.has_batches();
        self.detail = if judgement.could_be_short_soon() {
            MANY_NAMES
        } else {
            FEW_NAMES
        };

        let mut plan = Plan::rest_until(began + judgement.pace.retry_gap());
        let mut view = self.view.lock();
        view.picked = Usage::default();
        view.picked_table = None;
        for part in look.parts {
            let (mut picks, summary) = self.select(part, &judgement);
            let (name, selected) = (picks.link.name().to_owned(), summary.selected());
            // Below the high mark, what is expired or too old waits for a regular run.
            if is_short {
                view.picked += selected;
                let table = summary.picked_table.as_ref().map(ToString::to_string);
                view.picked_table = view.picked_table.take().or(table);
            }
            if is_short && !lacks_names && !picks.link.settings().dry_run && selected.responses > 0
            {
                plan.has_unnamed |= selected.responses > picks.len() as u64;
                let is_in_vain = |it: &&Response| self.store.standing(it).is_in_vain();
                self.history.owed +=
                    selected.responses - picks.queue.iter().filter(is_in_vain).count() as u64;
                picks.sift(&self.store);
                plan.look_again = plan.look_again.max(picks.link.ready_at());
                view.wanted.extend((picks.len() > 0).then(|| name.clone()));
                plan.picks.push(picks);
            }
            if let Some(broker) = view.brokers.get_mut(&name) {
                broker.summary = summary;
            }
        }
        let has_failed = !look.failures.is_empty();
        if lacks_names {
            plan.look_again = now;
        } else if plan.picks.is_empty() && !has_failed && !self.store.is_unsettled() {
            plan.look_again = began + judgement.pace.gap();
        }
        if is_short || view.last.is_none() {
            self.shared.news.notify_one();
        }
        view.last = Some(judgement);
        plan
    }

    /// Takes one broker's picks from its part of the look.
    fn select(&mut self, mut part: Part, judgement: &Judgement) -> (Picks, Summary) {
        let (link, now, is_sidecars) = (part.link.clone(), Instant::now(), part.is_sidecars);
        let is_failing = {
            let known = link.broker.known();
            known.deletes.failures(now).is_some() && !known.has_just_failed(now)
        };
        if is_failing && judgement.pressed_since.is_some() && now >= self.next_substitute {
            let keeps_failing = |it: &Response| self.store.standing(it).keeps_failing;
            if pick_substitute(&mut part.listing, keeps_failing) {
                self.next_substitute = now + SUBSTITUTE_EVERY;
            }
        }
        let tally = self
            .shared
            .run
            .borrow()
            .as_ref()
            .and_then(|run| run.tally_of(link.name()));
        tally
            .iter()
            .for_each(|it| it.lock().forget_reused_ids(&part.listing));
        let (picks, summary) = Picks::new(part, true);
        tally.iter().for_each(|it| it.lock().listed(&summary));
        if is_sidecars {
            link.broker.known().last_from_sidecar = Some(summary.clone().into());
        }
        let (disk_bytes, took) = (summary.store_bytes(), summary.origin.took);
        debug!(broker = link.name(), disk_bytes, ?took, "looked");
        (picks, summary)
    }

    /// Sends the deletes, once a guard run is open. It returns only if a look is needed at once.
    async fn evict(&self, picks: &mut [Picks], has_unnamed: bool) {
        let rounds = picks.iter_mut().map(|picks| self.evict_from(picks));
        let is_outdated = try_join_all(rounds).await.is_err();
        let has_progressed = picks.iter().any(|it| it.answered.responses > 0);
        let needs_look = is_outdated || has_unnamed && has_progressed;
        if !needs_look {
            pending().await
        }
    }

    /// Fails if the broker may have restarted since the look.
    async fn evict_from(&self, picks: &mut Picks) -> Result<(), ()> {
        let mut runs = self.shared.run.subscribe();
        while !picks.queue.is_empty() {
            let open = runs
                .wait_for(|run| run.as_ref().is_some_and(|run| run.is_open()))
                .await;
            let Some(run) = open.ok().and_then(|run| run.clone()) else {
                return Ok(());
            };
            let tally = run.join(&picks.link, &self.view.lock());
            let fence: Arc<dyn Fence> = run;
            match self
                .store
                .delete(picks, &tally, &fence, self.history.concurrency)
                .await
            {
                Err(Halt::Paused(until, _)) => sleep_until(until).await,
                Err(Halt::Fenced) => {}
                Err(Halt::Outdated | Halt::Unsettled) => return Err(()),
                Err(Halt::Failed(failure)) if failure.class.is_unreachable() => return Err(()),
                Ok(()) | Err(Halt::Failed(_) | Halt::Retry(..)) => break,
            }
        }
        Ok(())
    }

    fn rest_connections(&self, links: &[Arc<Link>], plan: &Plan) {
        if plan.picks.is_empty() && plan.look_again > Instant::now() + KEEP_ALIVE {
            self.view.lock().is_resting = true;
            links.iter().for_each(|link| link.hang_up());
        }
    }

    /// A store that is full is told of once, even if the next look finds it healed.
    fn note_overrun(&mut self, links: &[Arc<Link>], fullness: Option<&Fullness>) {
        let Some(fullness) = fullness else { return };
        self.is_overrun &= fullness.shortage().is_any();
        if !fullness.is_nearly_full() || std::mem::replace(&mut self.is_overrun, true) {
            return;
        }
        let store = match links {
            [only] => format!("the store of {}", only.name()),
            _ => "the shared store".into(),
        };
        let [used, capacity] =
            [fullness.disk.used, fullness.disk.capacity].map(|it| show_bytes(storable(it)));
        let inodes = match fullness.inodes.filter(|it| it.is_nearly_full()) {
            Some(inodes) => format!(" and {} of {} inodes", inodes.used, inodes.capacity),
            None => String::new(),
        };
        self.shared.context.fleet.overruns.fetch_add(1, Relaxed);
        let _ = self.shared.overruns.send(format!(
            "{store} was found full, with {used} of {capacity}{inodes}, so cursors may have failed: give it more room"
        ));
    }
}

/// Ends when one of the brokers has restarted, has thawed, or has another source than for its part.
fn until_outdated(links: &[Arc<Link>], parts: &[Part]) -> impl Future<Output = ()> + use<> {
    let change = |link: &Arc<Link>| {
        let part = parts.iter().find(|it| it.link.name() == link.name());
        let before = part.map_or_else(|| link.broker.known().generation, |it| it.generation);
        let broker = link.broker.clone();
        Box::pin(async move { broker.until(|known| known.generation != before).await })
    };
    let changes = select_all(links.iter().map(change));
    async { drop(changes.await) }
}
