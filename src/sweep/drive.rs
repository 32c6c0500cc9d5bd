//! Carries out what one broker's machine asks for: requests, timers, turns and the fence.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Either, OptionFuture},
    stream::FuturesUnordered,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, sleep, sleep_until},
};
use tracing::{debug, warn};

use super::{
    Sweep,
    machine::{Action, BrokerSweep, Event},
    queue::Attempt,
    stats::LogLine,
    survey::Survey,
    turns::{BrokerPermit, STALL},
};
use crate::{
    pinot::{Deletion, Entry, Fence, Probe},
    source::{Broker, Request, Settings, Source, log_deletion},
};

/// Where a driver finds the brokers.
pub trait Locate: Sync {
    fn current(&self) -> BoxFuture<'_, Arc<[Broker]>>;
}

/// What the drivers of one run share.
pub(super) struct Shared<'a> {
    pub sweep: &'a Sweep<'a>,
    pub brokers: &'a dyn Locate,
    /// One for each of `limits.brokersAtOnce`.
    pub places: Arc<Semaphore>,
    pub survey: Survey,
}

/// The way to a broker, and all brokers as they were when it was found.
type Route = (Arc<Source>, Arc<[Broker]>);

pub struct Driver {
    pub name: String,
    machine: Mutex<BrokerSweep>,
    source: Mutex<Option<Route>>,
    permit: Mutex<Option<BrokerPermit>>,
    /// Entries listed and deletes answered.
    pub(super) activity: AtomicU64,
    /// Whether the last question for the start time got no answer at all.
    silent: AtomicBool,
    woken: Notify,
}

/// A delete needs the run's fence open, and a listing that can still be trusted.
struct DeleteFence<'a>(&'a dyn Fence, &'a Driver);

impl Fence for DeleteFence<'_> {
    fn is_open(&self) -> bool {
        self.0.is_open() && self.1.machine().may_delete(Instant::now())
    }
}

impl Driver {
    pub fn new(name: String, settings: &Arc<Settings>) -> Arc<Self> {
        Arc::new(Self {
            name,
            machine: BrokerSweep::new(settings.clone(), Instant::now(), fastrand::u64(..)).into(),
            source: Mutex::default(),
            permit: Mutex::default(),
            activity: AtomicU64::default(),
            silent: AtomicBool::default(),
            woken: Notify::new(),
        })
    }

    pub fn machine(&self) -> MutexGuard<'_, BrokerSweep> {
        self.machine.lock()
    }

    fn tell(&self, event: Event) {
        self.machine().handle(Instant::now(), event);
    }

    pub(super) fn make_way(&self) {
        self.tell(Event::MakeWay);
        self.woken.notify_one();
    }

    /// Sweeps the broker to the end.
    pub(super) async fn run(&self, run: &Shared<'_>) {
        let supervising = async {
            loop {
                let before = self.activity.load(Relaxed);
                sleep(STALL.1).await;
                if self.activity.load(Relaxed) - before < STALL.0 {
                    (self.permit.lock().iter_mut())
                        .for_each(|permit| run.sweep.resources.set_aside(permit));
                }
            }
        };
        tokio::select! {
            biased;
            () = self.drive(run) => {}
            never = supervising => never,
        }
        (*self.permit.lock(), *self.source.lock()) = (None, None);
        run.survey.leave(&self.name);
        let (report, broker) = (self.machine().report(), &self.name);
        if report.failure().is_some() && report.first.is_none() {
            run.sweep.stores.failed(broker);
        }
        match (report.failure(), report.counters.failed) {
            (Some(failure), failed) => warn!(broker, failed, "the broker failed: {failure}"),
            (None, failed @ 1..) => warn!(broker, failed, "some responses could not be deleted"),
            (None, 0) => {}
        }
    }

    async fn drive(&self, run: &Shared<'_>) {
        let mut requests = FuturesUnordered::new();
        loop {
            if !run.sweep.fence.is_open() {
                self.tell(Event::Fenced);
            }
            let action = self.machine().poll(Instant::now());
            let source = self.source.lock().clone();
            let step = match (action, source) {
                (Action::Finish, _) => break,
                (Action::Log(line), _) => {
                    self.log(line);
                    continue;
                }
                (Action::Delete(attempt), Some((source, _))) => {
                    requests.push(Either::Left(self.delete(run.sweep, source, attempt)));
                    continue;
                }
                (Action::AskStartTime, Some((source, _))) => {
                    requests.push(Either::Right(self.probe(source)));
                    continue;
                }
                (Action::Wait(until), _) => {
                    let event = tokio::select! {
                        biased;
                        Some(event) = requests.next() => Some(event),
                        Some(()) = OptionFuture::from(until.map(sleep_until)) => None,
                        () = self.woken.notified() => None,
                    };
                    event.into_iter().for_each(|event| self.tell(event));
                    continue;
                }
                (Action::List, Some((source, peers))) => {
                    self.list(run, source, peers).map(Some).boxed()
                }
                (Action::Rest(until), _) => {
                    if let Some(trouble) = self.machine().trouble() {
                        debug!(broker = self.name, "trying again: {trouble}");
                    }
                    *self.permit.lock() = None;
                    sleep_until(until).map(|()| None).boxed()
                }
                // The machine asks for no request before it has an address.
                (Action::Locate, _) | (_, None) => self.locate(run).map(Some).boxed(),
            };
            tokio::select! {
                biased;
                event = step => event.into_iter().for_each(|event| self.tell(event)),
                () = self.woken.notified() => {}
            }
        }
    }

    async fn locate(&self, run: &Shared<'_>) -> Event {
        let (sweep, before) = (
            run.sweep,
            self.source.lock().clone().map(|(source, _)| source),
        );
        let held = before.as_ref().filter(|_| self.permit.lock().is_some());
        let mut admitted = held.map(|source| source.endpoint.clone());
        let (found, peers) = loop {
            let peers = run.brokers.current().await;
            let found = peers.iter().find(|broker| broker.name == self.name);
            // The turn may be long in coming, so the address is looked up again after it.
            match found.and_then(|broker| broker.endpoint.as_ref().ok()) {
                Some(endpoint) if admitted.as_ref() != Some(endpoint) => {
                    *self.permit.lock() = None;
                    let permit = sweep.resources.admit(&run.places, endpoint).await;
                    *self.permit.lock() = Some(permit);
                    admitted = Some(endpoint.clone());
                }
                _ => break (found.cloned(), peers.clone()),
            }
        };
        sweep.stores.serve(&self.name);
        run.survey.begin(sweep, &self.name);
        if let Some(endpoint) = found.as_ref().and_then(|it| it.endpoint.as_ref().ok()) {
            let source =
                (before.filter(|source| source.endpoint == *endpoint)).unwrap_or_else(|| {
                    Source::new(sweep.context(), sweep.network, &self.name, endpoint)
                });
            *self.source.lock() = Some((source, peers));
        }
        Event::Located(found)
    }

    async fn probe(&self, source: Arc<Source>) -> Event {
        let breaks = source.api.breaks();
        let probe = source.api.start_time().await;
        if source.api.breaks() > breaks {
            self.tell(Event::ConnectionLost);
        }
        self.silent.store(matches!(probe, Probe::Silent), Relaxed);
        Event::StartTime(probe)
    }

    async fn list(&self, run: &Shared<'_>, source: Arc<Source>, peers: Arc<[Broker]>) -> Event {
        let (sweep, (broker, started)) = (run.sweep, self.machine().located());
        let Some(broker) = broker else {
            return Event::Located(None);
        };
        let seen = |entry: &Entry| {
            self.activity.fetch_add(1, Relaxed);
            self.machine().note_listed(entry);
            false
        };
        let request = Request {
            broker: &broker,
            peers: &peers,
            started,
            seen: &seen,
            sees_just_deleted: false,
        };
        let (began, before) = (Instant::now(), self.activity.load(Relaxed));
        let suspecting = async {
            sleep(sweep.settings.request_timeout).await;
            if self.activity.load(Relaxed) == before {
                self.tell(Event::Silent);
            }
            pending().await
        };
        let listed = tokio::select! {
            biased;
            listed = source.read(sweep.context(), &request) => listed,
            never = suspecting, if self.silent.load(Relaxed) => never,
        };
        let time = began..Instant::now();
        let listing = match listed {
            Ok(listing) => listing,
            Err(failure) => return Event::Listed(Err(failure), time),
        };

        // While it waits for the others, they may need its place.
        let stepped_aside = self
            .permit
            .lock()
            .take_if(|_| run.survey.awaits(&self.name));
        let stepped_aside = stepped_aside.map(drop).is_some();
        let Some(listing) = run.survey.judge(sweep, &broker, listing).await else {
            return Event::Located(Some(broker));
        };
        (sweep.observer.iter()).for_each(|observer| observer.listed(&broker, &listing));
        let selection = listing.into_selection();
        sweep.stores.listed(&broker, &selection.summary);
        if stepped_aside {
            let permit = sweep.resources.admit(&run.places, &source.endpoint).await;
            *self.permit.lock() = Some(permit);
        }
        Event::Listed(Ok(selection.into()), time)
    }

    async fn delete(&self, sweep: &Sweep<'_>, source: Arc<Source>, attempt: Attempt) -> Event {
        let fence = DeleteFence(sweep.fence, self);
        let (context, response) = (sweep.context(), &attempt.response);
        let deletion = source.delete(context, response, &fence, false).await;
        self.activity.fetch_add(1, Relaxed);
        if !matches!(deletion, Deletion::Deleted) || !self.machine().would_name(response) {
            source.note_answer(context, response, &deletion);
            return Event::Answered(attempt, deletion);
        }
        let answered = Instant::now();
        let is_stored = source.is_known_to_have(response).await;
        if !is_stored {
            source.note_answer(context, response, &deletion);
        }
        Event::LookedUp {
            attempt,
            answered,
            is_stored,
        }
    }

    fn log(&self, line: LogLine) {
        let broker = &self.name;
        match line {
            LogLine::Failed(response, failure) => {
                warn!(id = %response.id, broker, "cannot delete a response: {failure}");
            }
            LogLine::Deleted(response, details) => log_deletion(broker, &response, &details),
        }
    }
}
