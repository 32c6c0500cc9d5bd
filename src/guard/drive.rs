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
    sync::{Notify, oneshot},
    time::{Instant, sleep_until},
};
use tracing::{Span, debug, warn};

use super::{
    GuardTask,
    broker::Pick,
    discover::{Connect, Found, discover},
    machine::{Action, Event, LookOrder, PolicyGuard, Seen},
    run::Outcome,
};
use crate::{
    pinot::{Class, Entry, Failure, Fence, Network, Probe},
    retention::Verdict,
    run::Stop,
    source::{Broker, Context, Request, Source, log_deletion},
    sweep::Progress,
};

/// Further failures of one run are only counted.
const MAX_WARNINGS: usize = 5;

pub enum Message {
    Lend(Loan),
    Refused(String),
}

/// A guard run, which the controller lends until this is dropped.
pub struct Loan {
    pub stop: Arc<Stop>,
    pub progress: Progress,
    pub timeout: Duration,
    /// Names the run in log lines.
    pub span: Span,
    pub borrowed: oneshot::Sender<()>,
}

/// A delete needs its run's fence open, and the machine's word that it is still wanted.
struct DeleteFence<'a>(&'a Stop, &'a Mutex<PolicyGuard>, &'a Pick);

impl Fence for DeleteFence<'_> {
    fn is_open(&self) -> bool {
        self.0.is_open() && self.1.lock().may_delete(Instant::now(), self.2)
    }

    fn pass(&self) -> bool {
        let is_open = self.is_open();
        if is_open {
            self.1.lock().written(Instant::now(), self.2);
        }
        is_open
    }
}

pub struct Driver<'a> {
    context: Context<'a>,
    /// Only the fences of this task's own requests share it.
    machine: &'a Mutex<PolicyGuard>,
    refused: &'a Notify,
    network: Option<Arc<dyn Network>>,
    brokers: Arc<[Broker]>,
    /// For each broker: the way to it, and its latest look.
    sources: HashMap<String, (Arc<Source>, AbortHandle)>,
    requests: FuturesUnordered<BoxFuture<'a, Option<Event>>>,
    /// With whether it has been stopped, and how many of its failures have been logged.
    loan: Option<(Loan, bool, usize)>,
}

impl Driver<'_> {
    pub async fn run(
        mut task: GuardTask,
        context: Context<'_>,
        write_rate: u64,
        connect: &impl Connect,
    ) -> ! {
        let machine = PolicyGuard::new(context.settings.clone(), write_rate, Instant::now());
        let (machine, refused) = (&Mutex::new(machine), &Notify::new());
        let mut discoveries = pin!(discover(connect, refused));
        let mut this = Driver {
            context,
            machine,
            refused,
            network: None,
            brokers: Arc::default(),
            sources: HashMap::new(),
            requests: FuturesUnordered::new(),
            loan: None,
        };
        loop {
            while let Some(action) = { machine.lock().poll(Instant::now()) } {
                this.carry_out(action, &task);
            }
            let wake = machine.lock().wake();
            let running = this.loan.as_mut().filter(|(_, is_stopped, _)| !is_stopped);
            let stopping = running.map(|(loan, is_stopped, _)| async {
                tokio::select! {
                    () = loan.stop.stopped() => {}
                    () = loan.borrowed.closed() => {}
                }
                *is_stopped = true;
            });
            let event = tokio::select! {
                biased;
                Some(()) = OptionFuture::from(stopping) => Some(Event::RunStopped),
                Some(message) = task.messages.recv() => Some(this.receive(message)),
                Some(found) = discoveries.next() => Some(this.discovered(found)),
                Some(event) = this.requests.next() => event,
                () = sleep_until(wake) => None,
            };
            (event.into_iter()).for_each(|event| machine.lock().handle(Instant::now(), event));
        }
    }

    fn receive(&mut self, message: Message) -> Event {
        match message {
            Message::Refused(why) => Event::RunRefused(why),
            Message::Lend(loan) => Event::RunOpened(self.loan.insert((loan, false, 0)).0.timeout),
        }
    }

    fn discovered(&mut self, found: Found) -> Event {
        if found.network.is_some() {
            (self.context.stores).discovered(&found.brokers, self.context.settings);
        }
        let names: HashSet<_> = found.brokers.iter().map(|broker| &broker.name).collect();
        let gone = self.sources.extract_if(|name, _| !names.contains(name));
        gone.for_each(|(_, (_, look))| look.abort());
        (self.network, self.brokers) = (found.network, found.brokers.as_slice().into());
        Event::Discovered(found.brokers, found.problem)
    }

    fn carry_out(&mut self, action: Action, task: &GuardTask) {
        let stores = self.context.stores;
        match action {
            Action::Look(order) => self.look(*order),
            Action::Delete(pick) => self.delete(pick),
            Action::Listed(broker, summary) => {
                let (disk_bytes, took) =
                    (summary.room.map(|it| it.size_bytes()), summary.origin.took);
                debug!(broker = broker.name, disk_bytes, ?took, "looked");
                stores.listed(&broker, &summary, self.context.settings.shared_store);
            }
            Action::NotListed(name) => stores.failed(&name),
            Action::Counted(pick, outcome) => self.log(&pick, outcome),
            Action::HangUp(name) => self
                .sources
                .get(&name)
                .iter()
                .for_each(|it| it.0.link.hang_up()),
            Action::ReadSecrets => self.refused.notify_one(),
            Action::Progress(report) => {
                if let Some((loan, ..)) = &self.loan {
                    loan.progress.update(|progress| *progress = *report);
                }
            }
            Action::EndRun => self.loan = None,
            Action::Publish(state) => drop(task.state.send_replace(state)),
        }
    }

    fn look(&mut self, order: LookOrder) {
        let (context, peers) = (self.context, self.brokers.clone());
        let (name, number) = (order.broker.name.clone(), order.number);
        let before = self.sources.remove(&name).map(|(source, look)| {
            look.abort();
            source
        });
        let no_login = || Failure::new(Class::Fatal, "its Secret cannot be used");
        let source = order.broker.endpoint.clone().and_then(|endpoint| {
            let network = self.network.as_ref().ok_or_else(no_login)?;
            let is_same =
                |it: &Arc<Source>| it.endpoint == endpoint && Arc::ptr_eq(&it.network, network);
            Ok((before.filter(is_same))
                .unwrap_or_else(|| Source::new(context, network, &name, &endpoint)))
        });
        let kept = source.clone().ok();
        let (looking, handle) =
            abortable(async move { look(context, &*source?, &peers, order).await });
        self.sources
            .extend(kept.map(|source| (name.clone(), (source, handle))));
        let event =
            move |seen: Result<_, _>| Some(Event::Looked(name, number, Box::new(seen.ok()?)));
        self.requests.push(looking.map(event).boxed());
    }

    fn delete(&mut self, pick: Pick) {
        let (context, machine) = (self.context, self.machine);
        let source = self.sources.get(&*pick.broker).map(|it| it.0.clone());
        let stop = self.loan.as_ref().map(|(loan, ..)| loan.stop.clone());
        let deleting = async move {
            let deletion = match source.zip(stop) {
                Some((source, stop)) => {
                    let fence = DeleteFence(&stop, machine, &pick);
                    source.delete(context, &pick.response, &fence, true).await
                }
                None => crate::pinot::Deletion::Fenced,
            };
            Some(Event::Answered(pick, deletion))
        };
        self.requests.push(deleting.boxed());
    }

    fn log(&mut self, pick: &Pick, outcome: Outcome) {
        let _entered = self
            .loan
            .as_ref()
            .map(|(loan, ..)| loan.span.clone().entered());
        let (response, broker) = (&pick.response, &*pick.broker);
        match (outcome, &mut self.loan) {
            (Outcome::Deleted, _)
                if response.verdict != Verdict::Expired || self.context.settings.log_expired =>
            {
                log_deletion(broker, response, &pick.sets);
            }
            (Outcome::Failed(failure), Some((_, _, warnings))) if *warnings < MAX_WARNINGS => {
                *warnings += 1;
                warn!(id = %response.id, broker, "cannot delete a response: {failure}");
            }
            _ => {}
        }
    }
}

/// One listing, after the start time that says for how long it can be trusted.
async fn look(
    context: Context<'_>,
    source: &Source,
    peers: &[Broker],
    order: LookOrder,
) -> Result<Seen, Failure> {
    let probe = source.link.start_time().await;
    let started = match &probe {
        Probe::Unreachable(failure) => return Err(failure.clone()),
        Probe::Started(time) => Some(*time),
        _ => None,
    };
    let still_there = Mutex::new(HashSet::new());
    let seen = |entry: &Entry| {
        let key = (!order.watched.is_empty() && entry.batch.is_none()).then(|| entry.key());
        let watched = key
            .flatten()
            .and_then(|key| order.watched.get_key_value(&key));
        still_there.lock().extend(watched.map(|(&key, _)| key));
        watched.is_some_and(|(_, &is_stuck)| is_stuck)
    };
    let request = Request {
        broker: &order.broker,
        peers,
        started,
        look: Some(order.look),
        seen: &seen,
    };
    let listing = source
        .read(context, &request)
        .await
        .map_err(|failure| match probe {
            // A broker that answers nothing has not shown that its list needs more time.
            Probe::Silent if failure.class == Class::TimedOut => {
                Failure::new(Class::Unreachable, "it does not answer")
            }
            _ => failure,
        })?;
    Ok(Seen {
        probe,
        listing,
        still_there: still_there.into_inner(),
    })
}
