//! Carries out what the guard's machine asks for, in the one task that owns it.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    future::{AbortHandle, BoxFuture, OptionFuture, abortable},
    stream::FuturesUnordered,
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};
use tracing::{Span, debug, warn};

use super::{
    discover::{Connect, Found, discover},
    events::{Action, Checked, Event, ListOrder, Pick, Ticket},
    machine::PolicyGuard,
    requests::{Route, check, list, unreachable_broker},
    state::GuardState,
};
use crate::{
    pinot::{Class, Deletion, Failure, Fence, Network, Probe},
    retention::Verdict,
    run::Stop,
    source::{Broker, Context, Source, log_deletion},
    sweep::Progress,
};

/// Further failures of one run are only counted.
const MAX_WARNINGS: usize = 5;

pub struct Channels {
    pub messages: mpsc::UnboundedReceiver<Message>,
    pub state: watch::Sender<GuardState>,
}

pub enum Message {
    RunOpened(OpenRun),
    RunRefused(String),
}

/// A guard run, which the controller keeps `Running` until this is dropped.
pub struct OpenRun {
    pub stop: Arc<Stop>,
    pub progress: Progress,
    pub timeout: Duration,
    /// Names the run in log lines.
    pub span: Span,
    pub on_end: oneshot::Sender<()>,
}

/// A delete needs its run's fence open, and the machine's word that it is still wanted.
struct DeleteFence<'a> {
    route: &'a Route,
    stop: &'a Stop,
    machine: &'a Mutex<PolicyGuard>,
    pick: &'a Pick,
}

impl Fence for DeleteFence<'_> {
    fn is_open(&self) -> bool {
        self.stop.is_open()
            && !self.route.is_broken()
            && self.machine.lock().may_delete(Instant::now(), self.pick)
    }

    fn pass(&self) -> bool {
        let is_open = self.is_open();
        if is_open {
            self.machine.lock().written(Instant::now(), self.pick);
        }
        is_open
    }
}

struct LatestListing {
    route: Option<Route>,
    handle: AbortHandle,
}

struct Driver<'a> {
    context: Context<'a>,
    /// Only the fences of this task's own requests share it.
    machine: &'a Mutex<PolicyGuard>,
    refused: &'a Notify,
    state: watch::Sender<GuardState>,
    network: Option<Arc<dyn Network>>,
    brokers: Arc<[Broker]>,
    /// By broker.
    sources: HashMap<String, Arc<Source>>,
    listings: HashMap<String, LatestListing>,
    requests: FuturesUnordered<BoxFuture<'a, Option<Event>>>,
    run: Option<OpenRun>,
    is_run_stopped: bool,
    /// How many of the run's failures have been logged.
    warnings: usize,
}

pub async fn drive(
    mut channels: Channels,
    context: Context<'_>,
    max_write_rate: Option<u64>,
    connect: &impl Connect,
) -> ! {
    let machine = PolicyGuard::new(context.settings.clone(), max_write_rate, Instant::now());
    let (machine, refused) = (&Mutex::new(machine), &Notify::new());
    let mut discoveries = pin!(discover(connect, context, refused));
    let mut driver = Driver {
        context,
        machine,
        refused,
        state: channels.state,
        network: None,
        brokers: Arc::default(),
        sources: HashMap::new(),
        listings: HashMap::new(),
        requests: FuturesUnordered::new(),
        run: None,
        is_run_stopped: false,
        warnings: 0,
    };
    loop {
        while let Some(action) = { machine.lock().poll(Instant::now()) } {
            driver.carry_out(action);
        }
        let wake = machine.lock().wake();
        let running = driver.run.as_mut().filter(|_| !driver.is_run_stopped);
        let stopping = running.map(|run| async {
            tokio::select! {
                () = run.stop.stopped() => {}
                () = run.on_end.closed() => {}
            }
        });
        let event = tokio::select! {
            biased;
            Some(()) = OptionFuture::from(stopping) => {
                driver.is_run_stopped = true;
                Some(Event::RunStopped)
            }
            Some(message) = channels.messages.recv() => Some(driver.receive(message)),
            Some(found) = discoveries.next() => Some(driver.discovered(found)),
            Some(event) = driver.requests.next() => event,
            () = sleep_until(wake) => None,
        };
        if let Some(event) = event {
            machine.lock().handle(Instant::now(), event);
        }
    }
}

impl Driver<'_> {
    fn receive(&mut self, message: Message) -> Event {
        match message {
            Message::RunRefused(why) => Event::RunRefused(why),
            Message::RunOpened(run) => {
                self.is_run_stopped = false;
                self.warnings = 0;
                Event::RunOpened {
                    timeout: self.run.insert(run).timeout,
                }
            }
        }
    }

    fn discovered(&mut self, found: Found) -> Event {
        let names: HashSet<_> = found.brokers.iter().map(|broker| &broker.name).collect();
        self.sources.retain(|name, _| names.contains(name));
        for (_, listing) in self.listings.extract_if(|name, _| !names.contains(name)) {
            listing.handle.abort();
        }
        self.network = found.network;
        self.brokers = found.brokers.clone();
        Event::Discovered {
            brokers: found.brokers,
            problem: found.problem,
            held_back: found.held_back,
        }
    }

    fn carry_out(&mut self, action: Action) {
        let stores = self.context.stores;
        match action {
            Action::Check(ticket, broker) => self.check(ticket, *broker),
            Action::List(ticket, order) => self.list(ticket, *order),
            Action::Abandon(name) => self.abandon(&name),
            Action::Delete(pick) => self.delete(pick),
            Action::HangUp(name) => {
                if let Some(source) = self.sources.get(&name) {
                    source.api.hang_up();
                }
            }
            Action::ReadSecrets => self.refused.notify_one(),
            Action::EndRun => self.run = None,
            Action::Judged(broker, summary) => {
                let (disk_bytes, took) = (summary.store_bytes(), summary.origin.took);
                debug!(broker = broker.name, disk_bytes, ?took, "looked");
                stores.listed(&broker, &summary);
            }
            Action::NotListed(name) => stores.failed(&name),
            Action::Covered(name) => stores.covered(&name),
            Action::Deleted(pick) => self.log_deleted(&pick),
            Action::NotDeleted(pick, failure) => self.log_failed(&pick, &failure),
            Action::Progress(report) => {
                if let Some(run) = &self.run {
                    run.progress.update(|progress| *progress = *report);
                }
            }
            Action::Publish(state) => {
                *stores.surge.lock() = state.surge;
                self.state.send_replace(state);
            }
        }
    }

    /// The way to a broker at its present address, with the present credentials.
    fn source(&mut self, broker: &Broker) -> Result<Arc<Source>, Failure> {
        let endpoint = broker.endpoint.clone()?;
        let no_login = || Failure::new(Class::Fatal, "its Secret cannot be used");
        let network = self.network.as_ref().ok_or_else(no_login)?;
        let is_same =
            |it: &Arc<Source>| it.endpoint == endpoint && Arc::ptr_eq(&it.network, network);
        let source = self.sources.remove(&broker.name).filter(is_same);
        let source =
            source.unwrap_or_else(|| Source::new(self.context, network, &broker.name, &endpoint));
        self.sources.insert(broker.name.clone(), source.clone());
        Ok(source)
    }

    fn check(&mut self, ticket: Ticket, broker: Broker) {
        let (context, peers, source) = (self.context, self.brokers.clone(), self.source(&broker));
        let checking = async move {
            let checked = match source {
                Ok(source) => check(context, &source, &broker, &peers).await,
                Err(failure) => Checked {
                    probe: Probe::Unreachable(failure),
                    sidecar: None,
                    lost_connection: false,
                },
            };
            Some(Event::Checked(ticket, checked.into()))
        };
        self.requests.push(checking.boxed());
    }

    fn list(&mut self, ticket: Ticket, order: ListOrder) {
        let context = self.context;
        let route = self.source(&order.broker).map(Route::new);
        let kept = route.clone().ok();
        let mut peers = self.brokers.clone();
        if !order.covered.is_empty() {
            let uncovered = peers.iter().filter(|it| !order.covered.contains(&it.name));
            peers = uncovered.cloned().collect();
        }
        let (listing, handle) = abortable(async move {
            match route {
                Ok(route) => list(context, &route, &peers, order).await,
                Err(failure) => unreachable_broker(failure),
            }
        });
        self.abandon(&ticket.broker);
        self.listings.insert(
            ticket.broker.clone(),
            LatestListing {
                route: kept,
                handle,
            },
        );
        let event = |listed: Result<_, _>| Some(Event::Listed(ticket, Box::new(listed.ok()?)));
        self.requests.push(listing.map(event).boxed());
    }

    fn abandon(&mut self, broker: &str) {
        if let Some(listing) = self.listings.remove(broker) {
            listing.handle.abort();
        }
    }

    fn delete(&mut self, pick: Pick) {
        let (context, machine) = (self.context, self.machine);
        let route = self
            .listings
            .get(&*pick.broker)
            .and_then(|it| it.route.clone());
        let stop = self.run.as_ref().map(|run| run.stop.clone());
        let deleting = async move {
            let deletion = match route.zip(stop) {
                Some((route, _)) if route.is_broken() => Deletion::Dropped,
                Some((route, stop)) => {
                    let fence = DeleteFence {
                        route: &route,
                        stop: &stop,
                        machine,
                        pick: &pick,
                    };
                    let (source, response) = (&route.source, &pick.response);
                    let deletion = source.delete(context, response, &fence, true).await;
                    source.note_answer(context, response, &deletion);
                    deletion
                }
                None => Deletion::Fenced,
            };
            Some(Event::Answered(pick, deletion))
        };
        self.requests.push(deleting.boxed());
    }

    fn log_deleted(&self, pick: &Pick) {
        let _entered = self.run.as_ref().map(|run| run.span.enter());
        if pick.response.verdict != Verdict::Expired || self.context.settings.log_expired {
            log_deletion(&pick.broker, &pick.response, &pick.details);
        }
    }

    fn log_failed(&mut self, pick: &Pick, failure: &Failure) {
        if let Some(run) = self.run.as_ref().filter(|_| self.warnings < MAX_WARNINGS) {
            let (_entered, broker) = (run.span.enter(), &*pick.broker);
            warn!(id = %pick.response.id, broker, "cannot delete a response: {failure}");
            self.warnings += 1;
        }
    }
}
