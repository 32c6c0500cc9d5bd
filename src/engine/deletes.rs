//! Sends the deletes of one look's picks to one broker.
//!
//! In the poll that writes a request, a fence checks that the caller still allows it, that the
//! round is not over, and that the broker has not restarted since the look. A delete that has been
//! written outlives its round, so its answer always reaches the ledger.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, VecDeque},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use parking_lot::Mutex;
use tokio::{sync::mpsc, time::Instant};

use super::{
    Fate, Link, Part, Store, Tally,
    collect::DELETE_LAG,
    epoch::{Doubt, Epoch},
    ledger::{Answer, Ledger, Pick, Presence},
};
use crate::{
    pinot::{Class, Deletion, Failure, Fence},
    retention::{Details, MemoryPermit, Response, Summary, Usage},
};

/// A run's ledger holds no more rows than this, at about 200 bytes each.
const MAX_ROWS: usize = 16_384;
/// A request for the start time can itself meet a broken connection, which calls for another.
const MAX_PROBES: u32 = 3;

/// What one look has selected from one broker, and has not been deleted yet.
pub struct Picks {
    pub link: Arc<Link>,
    epoch: Epoch,
    listed: Instant,
    /// Whether they are a guard's. Its next look settles its deletes, and it gives no response up.
    is_guards: bool,
    pub queue: VecDeque<Response>,
    /// Those whose deletes have failed in this pass over the queue, and may be tried again.
    pub failed: Vec<Response>,
    pub details: Arc<Details>,
    /// What the broker has said is gone, whether or not that is believed.
    pub answered: Usage,
    _permit: MemoryPermit,
}

/// Why a round of deletes has ended before all were done.
#[derive(Debug)]
pub enum Halt {
    /// The caller's fence is closed.
    Fenced,
    /// Only another look can say what to delete, since the broker may have restarted.
    Outdated,
    /// The same, since the ledger is full of answers that only a look can settle.
    Unsettled,
    /// No request can succeed just now.
    Failed(Failure),
    /// The circuit breaker lets no delete through until then.
    Paused(Instant, Failure),
    /// Each pick has had its try, and some may be tried again. This is the last failure, and
    /// whether any of them may be the broker's fault.
    Retry(Failure, bool),
}

/// What one delete reports to its round.
enum Reply {
    Answered(Usage),
    GivenUp,
    NotSent(Response, Option<Failure>),
    Failed(Response, Failure, bool),
}

/// One delete, which has a task of its own.
struct Request {
    link: Arc<Link>,
    ledger: Arc<Mutex<Ledger>>,
    pick: Pick,
    is_guards: bool,
    fence: Arc<dyn Fence>,
    round: mpsc::UnboundedSender<Reply>,
}

impl Picks {
    /// Takes what the rules have selected from a listing, and tells the broker what it came to.
    pub fn new(part: Part, is_guards: bool) -> (Self, Summary) {
        let selection = part.listing.into_selection();
        let (link, summary) = (part.link, selection.summary);
        link.broker
            .learn(|known| known.judged(&link.member, &summary));
        let picks = Self {
            link,
            epoch: part.epoch,
            listed: Instant::now(),
            is_guards,
            queue: selection.selected.into(),
            failed: Vec::new(),
            details: selection.details,
            answered: Usage::default(),
            _permit: selection.permit,
        };
        (picks, summary)
    }

    /// Leaves out what must not be sent a delete now, and moves what has failed to the back. A
    /// guard's largest go first, since its next look may come before all are sent.
    pub fn sift(&mut self, store: &Store) {
        let (ledger, now) = (store.ledger.lock(), Instant::now());
        let standing = |response: &Response| ledger.standing(now, response.key());
        if !ledger.is_empty() {
            let is_open = |it: &Response| {
                let standing = standing(it);
                !standing.is_pending && (self.is_guards || !standing.is_given_up)
            };
            self.queue.retain(is_open);
        }
        if self.is_guards {
            let order = |it: &Response| (standing(it).tries, Reverse(it.usage().disk.ilog2()));
            self.queue.make_contiguous().sort_by_cached_key(order);
        }
    }

    pub fn len(&self) -> usize {
        self.queue.len() + self.failed.len()
    }

    /// Stuck responses are often neighbours, so after a failure the next is taken from elsewhere.
    fn next(&mut self) -> Option<Response> {
        let is_failing = self
            .link
            .broker
            .known()
            .deletes
            .failures(Instant::now())
            .is_some();
        if is_failing && !self.is_guards && !self.queue.is_empty() {
            self.queue.swap(0, fastrand::usize(..self.queue.len()));
        }
        self.queue.pop_front()
    }
}

impl Store {
    /// Gives each pick one try, with so many deletes in flight at once, and counts them in `tally`.
    pub async fn delete(
        &self,
        picks: &mut Picks,
        tally: &Arc<Mutex<Tally>>,
        fence: &Arc<dyn Fence>,
        concurrency: usize,
    ) -> Result<(), Halt> {
        let (round, mut replies) = mpsc::unbounded_channel();
        let broker: Arc<str> = picks.link.name().into();
        let (mut in_flight, mut halt, mut pause, mut retry) = (0, None, None, None);
        let mut refused = None;
        if picks.queue.is_empty() {
            picks.queue = std::mem::take(&mut picks.failed).into();
        }
        loop {
            while in_flight < concurrency
                && halt.is_none()
                && pause.is_none()
                && !picks.queue.is_empty()
            {
                match self.clear_next(picks, &**fence).await {
                    Ok(()) => {}
                    Err(paused @ Halt::Paused(..)) => {
                        pause = Some(paused);
                        break;
                    }
                    Err(other) => {
                        halt = Some(other);
                        break;
                    }
                }
                let Some(response) = picks.next() else { break };
                let request = Request {
                    link: picks.link.clone(),
                    ledger: self.ledger.clone(),
                    pick: Pick {
                        response,
                        details: picks.details.clone(),
                        tally: tally.clone(),
                        broker: broker.clone(),
                        epoch: picks.epoch,
                        listed: picks.listed,
                    },
                    is_guards: picks.is_guards,
                    fence: fence.clone(),
                    round: round.clone(),
                };
                let mut deletes = self.deletes.lock();
                while deletes.try_join_next().is_some() {}
                deletes.spawn(request.send());
                in_flight += 1;
            }
            if in_flight == 0 {
                let refused = refused.filter(|_| self.takes_no_delete(&picks.link));
                let halt = halt.or(refused.map(Halt::Failed));
                let retry = retry.map(|(failure, is_brokers)| Halt::Retry(failure, is_brokers));
                return halt.or(pause).or(retry).map_or(Ok(()), Err);
            }
            in_flight -= 1;
            match replies.recv().await {
                Some(Reply::Answered(usage)) => {
                    picks.answered += usage;
                    // It may have closed the circuit breaker.
                    pause = None;
                }
                Some(Reply::NotSent(response, failure)) => {
                    picks.queue.push_front(response);
                    halt = halt.or(failure.map(Halt::Failed));
                }
                Some(Reply::Failed(response, failure, is_brokers)) => {
                    picks.failed.push(response);
                    match failure.class {
                        Class::Fatal => halt = halt.or(Some(Halt::Failed(failure.clone()))),
                        Class::Unauthorized => refused = Some(failure.clone()),
                        _ => {}
                    }
                    let was_brokers = retry.is_some_and(|(_, is_brokers)| is_brokers);
                    retry = Some((failure, is_brokers || was_brokers));
                }
                Some(Reply::GivenUp) | None => {}
            }
        }
    }

    /// Whether the broker refuses the credentials, and no answer that awaits a look says otherwise.
    fn takes_no_delete(&self, link: &Link) -> bool {
        let credentials = link.network.credentials();
        !self.is_unsettled() && link.known().deletes.refusal(credentials).is_some()
    }

    /// Whether the next pick may be sent. After any sign of a restart, it asks the broker first.
    async fn clear_next(&self, picks: &Picks, fence: &dyn Fence) -> Result<(), Halt> {
        let link = &picks.link;
        let mut probes = 0..MAX_PROBES;
        while fence.is_open() && !link.allows_deletes(picks.epoch) {
            if link.known().process.epoch() != picks.epoch || probes.next().is_none() {
                return Err(Halt::Outdated);
            }
            link.probe().await.map_err(Halt::Failed)?;
        }
        if !fence.is_open() {
            return Err(Halt::Fenced);
        }
        if !picks.is_guards && self.ledger.lock().rows() >= MAX_ROWS {
            return Err(Halt::Unsettled);
        }
        let admitted = link.known().deletes.admit(Instant::now());
        admitted.map_err(|(until, failure)| Halt::Paused(until, failure))
    }

    /// Asks the broker about the deleted responses of which a sample, which has `named` some, could
    /// not tell. Looks and deletes go on meanwhile.
    pub(super) fn look_up_others(&mut self, link: &Arc<Link>, named: &BTreeSet<u64>) {
        while self.lookups.try_join_next().is_some() {}
        let is_untold = |pick: &&Pick| {
            pick.response
                .id
                .number()
                .is_none_or(|id| !named.contains(&id))
        };
        let ledger = self.ledger.lock();
        let untold = Vec::from_iter(
            ledger
                .unsettled()
                .filter(is_untold)
                .map(|it| it.response.clone()),
        );
        if self.lookups.is_empty() && !untold.is_empty() {
            let (link, ledger) = (link.clone(), self.ledger.clone());
            self.lookups.spawn(async move {
                for response in &untold {
                    if !look_up(&link, &ledger, response).await {
                        return;
                    }
                }
            });
        }
    }
}

/// Asks whether one response is still stored, and tells the ledger. Returns whether the broker said.
async fn look_up(link: &Link, ledger: &Mutex<Ledger>, response: &Response) -> bool {
    let as_of = Instant::now().checked_sub(DELETE_LAG).unwrap_or(link.since);
    let asking = async { link.api()?.has(&response.id, response.submitted_ms).await };
    let presence = match asking.await {
        Ok(true) => Presence::Stored,
        Ok(false) => Presence::Gone,
        Err(_) => return false,
    };
    let lesson = ledger
        .lock()
        .looked_up(Instant::now(), response.key(), as_of, presence);
    link.teach(lesson);
    true
}

impl Fence for Request {
    fn is_open(&self) -> bool {
        self.fence.is_open() && !self.round.is_closed() && self.link.allows_deletes(self.pick.epoch)
    }

    fn pass(&self) -> bool {
        let is_open = self.is_open();
        if is_open {
            let worked = self.link.known().deletes.worked();
            (self.ledger.lock()).sent(Instant::now(), self.pick.clone(), worked);
        }
        is_open
    }
}

impl Request {
    async fn send(self) {
        let response = self.pick.response.clone();
        let reply = match self.write().await {
            Deletion::Deleted => self.note_answer(Answer::Deleted).await,
            Deletion::Gone => self.note_answer(Answer::NotFound).await,
            Deletion::Doubtful(said) => self.note_answer(Answer::Doubtful(said)).await,
            Deletion::Failed(failure) => self.note_failure(failure),
            Deletion::Fenced | Deletion::Dropped => Reply::NotSent(response, None),
            Deletion::Unreachable(failure) => {
                self.link.known().process.doubt(Doubt::Grave);
                Reply::NotSent(response, Some(failure))
            }
        };
        // Nobody listens once the round is over.
        let _ = self.round.send(reply);
    }

    async fn write(&self) -> Deletion {
        let link = &self.link;
        let throttle = link.known().throttle(link.settings());
        let locks = &link.context.resources.locks;
        let turn = async {
            let slot = throttle.admit(self).await?;
            Some((slot, locks.delete(&link.keys, self.is_guards).await))
        };
        let turn = tokio::select! {
            biased;
            turn = turn => turn,
            () = self.round.closed() => None,
        };
        match (turn, link.api()) {
            (None, _) => Deletion::Fenced,
            (_, Err(failure)) => Deletion::Unreachable(failure),
            (Some(_turn), Ok(api)) => api.delete(&self.pick.response.id, self).await,
        }
    }

    async fn note_answer(&self, answer: Answer) -> Reply {
        let (link, response, now) = (&self.link, &self.pick.response, Instant::now());
        link.broker.activity.fetch_add(1, Relaxed);
        let is_believed = {
            let mut known = link.known();
            known.process.hear(now);
            known.answered = Some(now);
            known.deletes.believes_answers(now)
        };
        let key = response.key();
        let lesson = self.ledger.lock().answered(now, key, answer, is_believed);
        let is_counted = lesson.is_some();
        link.teach(lesson);
        if let Some(last) = link.known().last_listing.as_mut().filter(|_| is_counted) {
            last.removed += response.usage();
        }
        if !self.is_guards {
            self.settle_for_run(is_counted).await;
        }
        Reply::Answered(response.usage())
    }

    /// Another listing is costly, and a run can be stopped before one. So a run takes Pinot's word
    /// for a delete that its record will not name, and looks any other response up at once.
    async fn settle_for_run(&self, is_counted: bool) {
        let Pick {
            response, details, ..
        } = &self.pick;
        let is_deleted = self.ledger.lock().fate(response.key()) == Some(Fate::Deleted);
        let is_named = is_deleted && self.pick.tally.lock().would_name(response, details);
        match is_counted && !is_named {
            true => {
                let lesson = self.ledger.lock().trust(Instant::now(), response.key());
                self.link.teach(lesson);
            }
            false => drop(look_up(&self.link, &self.ledger, response).await),
        }
    }

    fn note_failure(&self, failure: Failure) -> Reply {
        let (link, response, now) = (&self.link, &self.pick.response, Instant::now());
        link.broker.activity.fetch_add(1, Relaxed);
        match failure.class {
            Class::Unreachable => link.known().process.doubt(Doubt::Grave),
            Class::Gateway => link.known().process.doubt(Doubt::Slight),
            Class::TimedOut => {}
            Class::Unauthorized => link.context.credentials_refused.notify_one(),
            _ => link.known().process.hear(now),
        }
        let mut ledger = self.ledger.lock();
        let lesson = ledger.failed(now, response.key(), &failure);
        let is_given_up = ledger.fate(response.key()) == Some(Fate::Failed);
        drop(ledger);
        let is_brokers = lesson.is_some() && failure.class.is_refusal();
        link.teach(lesson);
        if is_given_up && failure.class != Class::Fatal {
            return Reply::GivenUp;
        }
        self.pick.tally.lock().retries += u64::from(!self.is_guards);
        Reply::Failed(response.clone(), failure, is_brokers)
    }
}
