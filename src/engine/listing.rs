//! One listing of one broker: from its sidecar if that can be believed, and else from Pinot.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::{
    Check, Link, Via,
    check::check,
    clock::Clock,
    collect::Collector,
    epoch::Epoch,
    finding::{PinotList, explain},
    ledger::{Ledger, Sighting},
    lock::PATIENCE,
    race,
};
use crate::{
    api::ApiDuration,
    pinot::{Class, Failure, Probe},
    protocol::Query,
    retention::{Listing, SidecarTrouble},
};

/// A sidecar answers a guard from memory, within milliseconds.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(15);
/// A sidecar that comes and goes must not make Pinot begin one list after another.
const MAX_FRESH_STARTS: u32 = 2;
const HEAP_ADVICE: &str = "no other list is asked for in the next 10m, unless the broker restarts: add the sidecar, which needs no list";

/// How much a sidecar is asked for. Pinot's list always has every response.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Detail {
    /// It names about this many responses, and sums up the rest in batches. This is for a guard,
    /// which does not wait long for a listing, since another look soon follows.
    Sample(usize),
    All,
}

/// What a look asks for.
#[derive(Debug, Clone)]
pub struct Ask {
    pub detail: Detail,
    /// From when writes count for the surge, by the brokers' clock.
    pub since_ms: Option<i64>,
    /// Until when a sidecar that is silent is waited for, before Pinot's list takes its place.
    pub sidecar_until: Option<Instant>,
}

/// One broker's complete listing, with the first three rules applied.
pub struct Part {
    pub link: Arc<Link>,
    pub listing: Listing,
    /// Whether it came from the sidecar, which also shows other brokers' responses.
    pub is_sidecars: bool,
    /// [`Knowledge::generation`](super::Knowledge::generation) when it was asked for.
    pub generation: u64,
    pub(super) epoch: Epoch,
    pub(super) sighting: Sighting,
}

/// One request for a listing, with what only the store knows.
#[derive(Clone)]
pub(super) struct Order {
    pub ask: Ask,
    pub ledger: Arc<Mutex<Ledger>>,
    /// The brokers of a shared store whose responses the others' sidecars are to show.
    pub covered: Arc<[String]>,
}

/// What to do next to get a listing.
enum Step {
    AskSidecar,
    AskPinot(Option<Check>),
    WaitUntil(Instant),
}

/// A list of Pinot's that is under way. It is charged to the broker's budget however it ends.
struct Charge<'a> {
    link: &'a Link,
    began: Instant,
    is_answered: bool,
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let lists = &mut self.link.broker.known().lists;
        match self.is_answered {
            true => lists.ended(self.began, Instant::now()),
            false => lists.abandoned(self.began, Instant::now()),
        }
    }
}

impl Link {
    pub(super) async fn list(self: Arc<Self>, order: Order) -> Result<Part, Failure> {
        let began = Instant::now();
        let listed = self.list_from_best_source(&order).await;
        let now = Instant::now();
        match &listed {
            Ok(_) => {
                let mut known = self.known();
                known.process.hear(now);
                known.error = None;
                known.listed = Some(began..now);
                known.look_timing.note(now - began);
            }
            Err(failure) => self.broker.learn(|known| {
                known.distrust(now);
                known.error = Some(match failure.class {
                    Class::MissingFile(_) => format!("{}: {failure}", race(self.settings())),
                    _ => failure.to_string(),
                });
            }),
        }
        listed
    }

    async fn list_from_best_source(self: &Arc<Self>, order: &Order) -> Result<Part, Failure> {
        let (mut fresh_starts, mut has_rested) = (0, false);
        loop {
            let probe = self.probe().await?;
            let epoch = self.known().process.epoch();
            self.decide_source(&probe, order.ask.detail).await;
            let generation = self.known().generation;
            let is_last_start = fresh_starts >= MAX_FRESH_STARTS;
            let outdated = self.broker.until(|known| known.generation != generation);
            let part = |(listing, sighting), is_sidecars| Part {
                link: self.clone(),
                listing,
                is_sidecars,
                generation,
                epoch,
                sighting,
            };
            let check = match self.next_step(&order.ask, has_rested)? {
                Step::WaitUntil(until) => {
                    tokio::select! {
                        () = sleep_until(until) => has_rested = until >= self.ready_at(),
                        () = outdated => {}
                    }
                    continue;
                }
                Step::AskPinot(check) => check,
                Step::AskSidecar => match self.read_sidecar(order).await {
                    Ok(listed) => return Ok(part(listed, true)),
                    Err(trouble) if is_last_start => Some(Check::Failed(trouble)),
                    Err(_) => {
                        fresh_starts += 1;
                        continue;
                    }
                },
            };
            fresh_starts += 1;
            let listed = tokio::select! {
                biased;
                listed = self.read_pinot(&probe, order) => listed,
                () = outdated, if !is_last_start => continue,
            };
            let mut check = check;
            // Pinot's list may be just what the check lacked. A guard learns that at its next look.
            let was_undecided = matches!(check, Some(Check::Empty(_) | Check::OwnerUnknown));
            if was_undecided && listed.is_ok() && order.ask.detail == Detail::All {
                self.check_sidecar(&probe).await;
                match self.next_step(&order.ask, true) {
                    Ok(Step::AskSidecar) if !is_last_start => continue,
                    Ok(Step::AskPinot(newer)) => check = newer,
                    _ => {}
                }
            }
            let (mut listing, sighting) = listed.map_err(|it| explain(check.as_ref(), it))?;
            check.inspect(|check| check.annotate(&mut listing));
            return Ok(part((listing, sighting), false));
        }
    }

    /// A guard's look waits only for the first check after a start. Later ones go on beside it.
    async fn decide_source(&self, probe: &Probe, detail: Detail) {
        let is_needed = {
            let known = self.broker.known();
            let is_due = Instant::now() >= known.next_check(self.since, self.settings());
            known.via == Via::Undecided || is_due && detail == Detail::All
        };
        if self.settings().sidecar && is_needed {
            self.check_sidecar(probe).await;
        }
    }

    fn next_step(&self, ask: &Ask, has_rested: bool) -> Result<Step, Failure> {
        let (known, now) = (self.broker.known(), Instant::now());
        let check = match &known.via {
            _ if !self.settings().sidecar => None,
            // A guard keeps a sidecar that only cannot be confirmed, and says so in its condition.
            Via::Sidecar { agreed }
                if ask.detail == Detail::All && Some(*agreed) < known.checked =>
            {
                let why = "its last check had no result".into();
                Some(Check::Failed(SidecarTrouble::Unconfirmed(why)))
            }
            Via::Sidecar { .. } => return Ok(Step::AskSidecar),
            Via::Pinot(check) => Some(check.clone()),
            Via::Undecided => None,
        };
        let is_absent = matches!(check, Some(Check::Failed(SidecarTrouble::Absent(_))));
        if let Some(until) = ask.sidecar_until.filter(|&until| is_absent && now < until) {
            return Ok(Step::WaitUntil(until));
        }
        // Somebody who starts a run by hand may just have made room in the heap.
        if let Some(refusal) = known
            .lists
            .refusal(now)
            .filter(|_| !self.settings().by_user)
        {
            return Err(explain(check.as_ref(), refusal.clone()));
        }
        Ok(match known.lists.ready_at() {
            ready_at if now < ready_at && !has_rested => Step::WaitUntil(ready_at),
            _ => Step::AskPinot(check),
        })
    }

    /// Checks the sidecar, unless somebody else has just done so.
    pub(super) async fn check_sidecar(&self, probe: &Probe) {
        let before = self.broker.known().checked;
        let _turn = self.broker.checking.lock().await;
        let (checked, is_decided) = {
            let known = self.broker.known();
            (known.checked, known.via != Via::Undecided)
        };
        if checked != before && is_decided {
            return;
        }
        let unwatched = Order {
            ask: Ask {
                detail: Detail::Sample(0),
                since_ms: None,
                sidecar_until: None,
            },
            ledger: Arc::default(),
            covered: Arc::default(),
        };
        let generation = self.known().generation;
        let found = check(self, self.read_pinot(probe, &unwatched)).await;
        self.broker.learn(|known| {
            let now = Instant::now();
            known.checked = Some(now);
            // What was found before a restart says nothing of the process that runs now.
            if known.generation == generation || known.via != Via::Undecided {
                known.take_check(now, found.unwrap_or_else(Check::Failed));
            }
        });
    }

    /// It takes the sidecar at its word.
    async fn read_sidecar(&self, order: &Order) -> Result<(Listing, Sighting), SidecarTrouble> {
        let (query, limit) = match order.ask.detail {
            Detail::All => (Query::default(), self.settings().list_timeout),
            Detail::Sample(limit) => {
                let query = Query {
                    limit: Some(limit),
                    since_ms: order.ask.since_ms,
                    ids: order.ledger.lock().watched_ids(),
                };
                (query, SAMPLE_TIMEOUT)
            }
        };
        let mut read = Collector::new(self, &order.ledger, &order.covered, query.ids.clone(), None);
        let listing = async { self.api()?.list_sidecar(query, &mut read).await };
        match self.within(limit, listing).await {
            Ok(()) => Ok(read.complete()),
            Err(failure) => {
                let trouble = self.sidecar_trouble(failure);
                let check = Check::Failed(trouble.clone());
                (self.broker).learn(|known| known.take_check(Instant::now(), check));
                Err(trouble)
            }
        }
    }

    pub(super) fn sidecar_trouble(&self, failure: Failure) -> SidecarTrouble {
        if failure.class == Class::Unauthorized {
            self.context.credentials_refused.notify_one();
        }
        failure.into()
    }

    async fn read_pinot(
        &self,
        probe: &Probe,
        order: &Order,
    ) -> Result<(Listing, Sighting), Failure> {
        let (settings, api) = (self.settings(), self.api()?);
        let clock = self.clock(probe.started()).await;
        // A guard that has sidecars can do without this list, so its deletes hardly wait for it.
        let urgent = match settings.sidecar {
            true => PATIENCE,
            false => self.patience(PATIENCE),
        };
        let patience = self.patience(settings.request_timeout);
        let locks = &self.context.resources.locks;
        let _permit = locks.list(&self.keys, urgent, patience).await;

        let limit = match order.ask.detail {
            Detail::All => settings.list_timeout,
            Detail::Sample(_) => settings.list_timeout.min(self.known().lists.timeout()),
        };
        let ahead = clock.and_then(|clock| clock.ahead_of(self.network.now_ms()));
        let mut read = Collector::new(
            self,
            &order.ledger,
            &order.covered,
            Default::default(),
            ahead,
        );
        let mut charge = Charge {
            link: self,
            began: Instant::now(),
            is_answered: false,
        };
        let listed = self.within(limit, api.list(&mut read)).await;
        charge.is_answered = !matches!(&listed, Err(it) if it.class == Class::TimedOut);
        drop(charge);
        self.note_list(listed)?;

        let newest = read.newest.take();
        let (listing, sighting) = read.complete();
        let selects_any = || {
            listing
                .responses()
                .iter()
                .any(|it| it.verdict.is_selected())
        };
        if clock.is_none() && selects_any() {
            self.confirm_own_clock().await?;
        }
        let mut known = self.known();
        known.pinot_list = Some(PinotList::new(known.pinot_list.take(), &listing, newest));
        drop(known);
        Ok((listing, sighting))
    }

    fn note_list(&self, listed: Result<(), Failure>) -> Result<(), Failure> {
        let now = Instant::now();
        let Err(mut failure) = listed else {
            self.broker.learn(|known| {
                known.answers(now);
                known.lists.note_heap(now, None);
            });
            return Ok(());
        };
        match failure.class {
            Class::Unauthorized => self.context.credentials_refused.notify_one(),
            Class::OutOfHeap => {
                failure.message = format!("{failure}; {HEAP_ADVICE}");
                self.known().lists.note_heap(now, Some(failure.clone()));
            }
            _ => {}
        }
        Err(failure)
    }

    /// For a listing that was judged by the operator's clock. A broker that was too busy to tell its
    /// own before the list may tell it now, and show that the listing took live responses for old.
    async fn confirm_own_clock(&self) -> Result<(), Failure> {
        let api = self.api()?;
        let breaks = api.breaks();
        let clock = self.clock(api.start_time().await.started()).await;
        let why = match clock.and_then(|clock| clock.ahead_of(self.network.now_ms())) {
            Some(_) => "its clock differs from this one, and could not be read before its list",
            None if api.breaks() > breaks => "it may have restarted just after its list",
            None => return Ok(()),
        };
        Err(Failure::new(Class::ServerError, why))
    }

    /// The last reading of the broker's clock, which is renewed when it is old.
    async fn clock(&self, started: Option<Timestamp>) -> Option<Clock> {
        let last = self.known().clock;
        let is_known = |started: &Timestamp| last.is_some_and(|last| last.is_fresh_for(*started));
        let Some(started) = started.filter(|started| !is_known(started)) else {
            return last;
        };
        let read = Clock::read(self.api().ok()?, &*self.network, started).await;
        self.known().clock = read.or(last);
        read.or(last)
    }

    async fn within(
        &self,
        limit: Duration,
        listing: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        timeout(limit, listing).await.unwrap_or_else(|_| {
            let advice = match limit == self.settings().list_timeout {
                true => ": raise limits.listTimeout if the broker is only slow",
                false => "",
            };
            let limit = ApiDuration(Duration::from_millis(limit.as_millis() as u64));
            let message = format!("the list timed out after {limit}{advice}");
            Err(Failure::new(Class::TimedOut, message))
        })
    }
}
