//! Carries out what one broker's machine asks for: sockets, timers, turns and the fence.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Either, OptionFuture},
    stream::FuturesUnordered,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::{
    sync::{Notify, Semaphore, watch},
    time::{Instant, sleep, sleep_until},
};
use tracing::{debug, info, warn};

use super::{
    Broker, BrokerReport, Settings, Sweep,
    books::Record,
    machine::{Action, BrokerSweep, Event, Mode},
    queue::Attempt,
    traffic::Keys,
    turns::{BrokerPermit, STALL, keys},
};
use crate::{
    api::ApiDuration,
    pinot::{BrokerClient, Class, Deletion, Fence, Probe},
    retention::{Response, Verdict},
};

/// Where a driver finds the brokers.
pub trait Locate: Sync {
    fn current(&self) -> BoxFuture<'_, Arc<[Broker]>>;
}

impl Locate for Arc<[Broker]> {
    fn current(&self) -> BoxFuture<'_, Arc<[Broker]>> {
        std::future::ready(self.clone()).boxed()
    }
}

/// Whose responses a driver sweeps.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Broker(String),
    /// Those remembered of a broker that has left a shared store. They go through one that remains.
    Departed(String),
}

impl Subject {
    pub fn name(&self) -> &str {
        let (Self::Broker(name) | Self::Departed(name)) = self;
        name
    }

    pub fn is_departed(&self) -> bool {
        matches!(self, Self::Departed(_))
    }

    /// As status shows it.
    pub fn label(&self) -> String {
        match self {
            Self::Broker(name) => name.clone(),
            Self::Departed(name) => format!("{name} (gone)"),
        }
    }
}

/// What the brokers of one run share. A guard has none of it, and waits for nothing.
pub(super) struct Company {
    pub places: Arc<Semaphore>,
    /// Has a receiver for each broker that is yet to try its first listing.
    pub unlisted: watch::Sender<()>,
}

pub struct Driver {
    pub subject: Subject,
    machine: Mutex<BrokerSweep>,
    line: Mutex<Option<Line>>,
    pub(super) permit: Mutex<Option<BrokerPermit>>,
    pub(super) unlisted: Mutex<Option<watch::Receiver<()>>>,
    /// Entries listed and deletes answered.
    pub(super) activity: AtomicU64,
    /// Whether the last question for the start time got no answer at all.
    pub(super) silent: AtomicBool,
    woken: Notify,
}

/// The way to a broker.
#[derive(Clone)]
pub(super) struct Line {
    pub client: Arc<BrokerClient>,
    pub keys: Keys,
}

/// A delete needs the run's fence open, and a listing that can still be trusted.
struct Clearance<'a>(&'a dyn Fence, &'a Driver);

impl Fence for Clearance<'_> {
    fn is_open(&self) -> bool {
        self.0.is_open() && self.1.machine().may_delete(Instant::now())
    }
}

impl Driver {
    pub fn new(subject: Subject, settings: &Arc<Settings>, mode: Mode) -> Arc<Self> {
        let machine = BrokerSweep::new(settings.clone(), mode, Instant::now(), fastrand::u64(..));
        Arc::new(Self {
            subject,
            machine: machine.into(),
            line: Mutex::default(),
            permit: Mutex::default(),
            unlisted: Mutex::default(),
            activity: AtomicU64::default(),
            silent: AtomicBool::default(),
            woken: Notify::new(),
        })
    }

    pub fn machine(&self) -> MutexGuard<'_, BrokerSweep> {
        self.machine.lock()
    }

    pub fn report(&self) -> BrokerReport {
        let mut report = self.machine().report();
        if self.subject.is_departed() {
            (report.reclaiming, report.counters.reclaimed) = (true, report.counters.deleted);
        }
        report
    }

    pub(super) fn tell(&self, event: Event) {
        self.machine().handle(Instant::now(), event);
    }

    pub(super) fn make_way(&self) {
        self.tell(Event::MakeWay);
        self.woken.notify_one();
    }

    /// A guard's look: one listing, and no delete.
    pub async fn look(&self, sweep: &Sweep<'_>, brokers: &dyn Locate) {
        self.machine().look();
        self.drive(sweep, brokers, None).await;
    }

    /// Deletes what the look selected, ahead of any run, until the next look is due.
    pub async fn evict(&self, sweep: &Sweep<'_>, brokers: &dyn Locate, deadline: Instant) {
        let Some(line) = self.line.lock().clone() else {
            return;
        };
        let _priority = sweep.resources.traffic.evict(&line.keys).await;
        self.machine().evict(deadline);
        self.drive(sweep, brokers, None).await;
    }

    pub fn hang_up(&self) {
        self.line
            .lock()
            .iter()
            .for_each(|line| line.client.hang_up());
    }

    /// A run's sweep of the broker, to its end.
    pub(super) async fn run(&self, sweep: &Sweep<'_>, brokers: &dyn Locate, company: &Company) {
        let supervising = async {
            loop {
                let before = self.activity.load(Relaxed);
                sleep(STALL.1).await;
                if self.activity.load(Relaxed) - before < STALL.0 {
                    (self.permit.lock().iter_mut())
                        .for_each(|permit| sweep.resources.set_aside(permit));
                }
            }
        };
        tokio::select! {
            () = self.drive(sweep, brokers, Some(company)) => {}
            never = supervising => never,
        }
        self.step_aside();
        *self.line.lock() = None;
        let (report, broker) = (self.report(), self.subject.label());
        match (report.failure(), report.counters.failed) {
            (Some(failure), failed) => warn!(broker, failed, "the broker failed: {failure}"),
            (None, failed @ 1..) => warn!(broker, failed, "some responses could not be deleted"),
            (None, 0) => {}
        }
    }

    /// Gives up the broker's place and turn, and has nobody wait for its listing.
    pub(super) fn step_aside(&self) {
        (*self.permit.lock(), *self.unlisted.lock()) = (None, None);
    }

    async fn drive(&self, sweep: &Sweep<'_>, brokers: &dyn Locate, company: Option<&Company>) {
        let (mut requests, for_guard) = (FuturesUnordered::new(), company.is_none());
        // An eviction follows a listing of its own.
        let mut listed = self.machine().is_listed();
        loop {
            // A look deletes nothing, so it needs no run.
            if !sweep.fence.is_open() && (!for_guard || listed) {
                self.tell(Event::Fenced);
            }
            let (action, line) = (
                self.machine().poll(Instant::now()),
                self.line.lock().clone(),
            );
            let step = match (action, line) {
                (Action::Finish, _) => break,
                (Action::Record(record), _) => {
                    self.record(sweep, record);
                    continue;
                }
                (Action::Delete(attempt), Some(line)) => {
                    requests.push(Either::Left(self.delete(sweep, line, attempt, for_guard)));
                    continue;
                }
                (Action::AskStartTime, Some(line)) => {
                    requests.push(Either::Right(self.probe(sweep, line)));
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
                (Action::List { large }, Some(line)) => {
                    self.list(sweep, line, company, large).map(Some).boxed()
                }
                (Action::Rest(until), _) => {
                    if let Some(trouble) = self.machine().trouble() {
                        debug!(broker = self.subject.name(), "trying again: {trouble}");
                    }
                    self.step_aside();
                    sleep_until(until).map(|()| None).boxed()
                }
                // The machine asks for no request before it has an address.
                (Action::Locate, _) | (_, None) => {
                    self.locate(sweep, brokers, company).map(Some).boxed()
                }
            };
            tokio::select! {
                event = step => {
                    listed |= matches!(event, Some(Event::Listed(Ok(_), _)));
                    event.into_iter().for_each(|event| self.tell(event));
                }
                () = self.woken.notified() => {}
            }
        }
        let failure = self.machine().failure().cloned();
        if let (Some(failure), Subject::Broker(name)) = (failure, &self.subject)
            && (!listed || failure.class == Class::OutOfHeap)
        {
            sweep.stores.failed(name, &failure);
        }
    }

    async fn locate(
        &self,
        sweep: &Sweep<'_>,
        brokers: &dyn Locate,
        company: Option<&Company>,
    ) -> Event {
        let (stores, name) = (sweep.stores, self.subject.name());
        let held = self
            .line
            .lock()
            .clone()
            .filter(|_| self.permit.lock().is_some());
        let mut admitted = held.map(|line| line.client.endpoint.clone());
        let found = loop {
            let current = brokers.current().await;
            let found = match self.subject {
                Subject::Broker(_) => current.iter().find(|broker| broker.name == name),
                Subject::Departed(_) if stores.is_sound(name) => return Event::Fenced,
                Subject::Departed(_) => (current.iter()).find(|broker| {
                    broker.confirmed && broker.endpoint.is_ok() && stores.is_sound(&broker.name)
                }),
            };
            // The turn may be long in coming, so the address is looked up again after it.
            match (
                found.and_then(|broker| broker.endpoint.as_ref().ok()),
                company,
            ) {
                (Some(endpoint), Some(company)) if admitted.as_ref() != Some(endpoint) => {
                    *self.permit.lock() = None;
                    let permit = sweep.resources.admit(&company.places, endpoint).await;
                    *self.permit.lock() = Some(permit);
                    admitted = Some(endpoint.clone());
                }
                _ => break found.cloned(),
            }
        };
        stores.serve(name);
        if let Some(Broker {
            endpoint: Ok(endpoint),
            ..
        }) = &found
        {
            let mut line = self.line.lock();
            line.take_if(|line| {
                line.client.endpoint != *endpoint || !Arc::ptr_eq(&line.client.access, sweep.access)
            });
            line.get_or_insert_with(|| Line {
                client: BrokerClient::new(endpoint.clone(), sweep.access.clone()).into(),
                keys: (keys(endpoint).into_iter())
                    .chain(sweep.settings.shared_store.then(|| stores.key()))
                    .collect(),
            });
        }
        Event::Located(found)
    }

    async fn probe(&self, sweep: &Sweep<'_>, line: Line) -> Event {
        let breaks = line.client.breaks();
        let probe = line.client.start_time().await;
        if line.client.breaks() > breaks {
            self.tell(Event::ConnectionLost);
        }
        self.silent.store(matches!(probe, Probe::Silent), Relaxed);
        match (&probe, &self.subject) {
            (Probe::Unreachable(failure), Subject::Broker(name))
                if failure.class.is_unreachable() =>
            {
                sweep.stores.reached(name, false);
            }
            (Probe::Started(_) | Probe::Denied, Subject::Broker(name)) => {
                sweep.stores.reached(name, true)
            }
            _ => {}
        }
        Event::StartTime(probe)
    }

    async fn delete(
        &self,
        sweep: &Sweep<'_>,
        line: Line,
        attempt: Attempt,
        for_guard: bool,
    ) -> Event {
        let _pass = sweep.resources.traffic.delete(&line.keys, for_guard).await;
        let deletion = match self.vet(sweep, &line, &attempt.response).await {
            Some(instead) => instead,
            None => {
                line.client
                    .delete(&attempt.response.id, &Clearance(sweep.fence, self))
                    .await
            }
        };
        self.activity.fetch_add(1, Relaxed);
        Event::Answered(attempt, deletion)
    }

    /// A remembered id may since have been given to another response, which is not ours to take.
    async fn vet(&self, sweep: &Sweep<'_>, line: &Line, response: &Response) -> Option<Deletion> {
        let Subject::Departed(name) = &self.subject else {
            return None;
        };
        match line.client.describe(&response.id).await {
            Ok(Some(entry))
                if entry.submitted_ms == Some(response.submitted_ms)
                    && entry.broker.is_some()
                    && entry.broker == sweep.stores.id_of(name) =>
            {
                None
            }
            Ok(_) => Some(Deletion::Gone),
            Err(failure) => Some(Deletion::Failed(failure)),
        }
    }

    fn record(&self, sweep: &Sweep<'_>, record: Record) {
        let broker = self.subject.name();
        let response = match record {
            Record::Failed(response, failure) => {
                return warn!(id = %response.id, broker, "cannot delete a response: {failure}");
            }
            Record::Gone(response) => response,
            Record::Deleted {
                response,
                tables,
                age,
            } => {
                let expired = response.verdict == Verdict::Expired;
                if !expired || sweep.settings.log_expired {
                    log_deletion(broker, &response, &tables, age);
                }
                response
            }
        };
        let remaining = self.machine().books().remaining();
        sweep.stores.removed(broker, &response.id, remaining);
    }
}

fn log_deletion(broker: &str, response: &Response, tables: &[String], age: Duration) {
    let kind = if response.verdict == Verdict::Expired {
        "expired"
    } else {
        "unexpired"
    };
    info!(
        id = %response.id,
        broker,
        age = %ApiDuration(age),
        rule = response.verdict.rule(),
        tables = tables.join(","),
        bytes = response.bytes,
        "deleted an {kind} response"
    );
}
