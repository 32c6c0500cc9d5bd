//! One store, which is one broker's or is shared, and how a look at it is made.
//!
//! A look lists the store's brokers side by side. On a shared store it does not wait for one that
//! takes much longer than it usually does. A guard then has the others' sidecars show what that
//! one holds: it is *covered*.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::{join_all, select_all};
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

use super::{
    Ask, Detail, Link, Part,
    budget::SLOW,
    ledger::{Ledger, Lesson, Standing},
    listing::Order,
    lock::PATIENCE,
};
use crate::{pinot::Failure, retention::Response};

/// While a look waits for one broker, the others are asked this often whether they have restarted.
const KEEP_IN_TOUCH: Duration = Duration::from_secs(2);

/// It owns its requests. They outlive a look or a round of deletes that is given up, and end with it.
#[derive(Default)]
pub struct Store {
    pub(super) ledger: Arc<Mutex<Ledger>>,
    pub(super) deletes: Mutex<JoinSet<()>>,
    pub(super) lookups: JoinSet<()>,
    /// Those of a shared store that are under way, with the number of the look that asked for each.
    listings: JoinSet<(u64, Arc<Link>, Result<Part, Failure>)>,
    being_listed: BTreeSet<String>,
    looks: u64,
}

/// What one look has brought.
pub struct Look {
    pub began: Instant,
    pub parts: Vec<Part>,
    /// The brokers whose responses are in the others' parts.
    pub covered: Arc<[String]>,
    /// Why some brokers gave no part. One that was only too slow is not among them.
    pub failures: BTreeMap<String, Failure>,
}

impl Look {
    pub fn shows(&self, link: &Link) -> bool {
        let has_part = self
            .parts
            .iter()
            .any(|part| part.link.name() == link.name());
        has_part || self.covered.iter().any(|name| name == link.name())
    }

    /// Whether a sidecar has summed up some of the responses.
    pub fn has_batches(&self) -> bool {
        self.parts.iter().any(|part| part.sighting.only.is_some())
    }

    /// Whether one of its parts comes from a sidecar that can show other brokers' responses.
    pub fn has_stand_in(&self) -> bool {
        self.parts
            .iter()
            .any(|it| it.is_sidecars && it.link.member.confirmed)
    }
}

impl Store {
    /// Lists the store's brokers, and settles the ledger against each listing.
    pub async fn look(&mut self, links: &[Arc<Link>], ask: Ask) -> Look {
        self.ledger.lock().begin_look(ask.detail != Detail::All);
        let mut look = match links {
            [only] => self.look_at_one(only, ask).await,
            _ => self.look_at_several(links, ask).await,
        };
        for part in &look.parts {
            self.settle(links, part);
        }
        if !look.has_stand_in() && !look.covered.is_empty() {
            look.parts.clear();
        }
        look
    }

    fn order(&self, ask: Ask, covered: Arc<[String]>) -> Order {
        Order {
            ask,
            ledger: self.ledger.clone(),
            covered,
        }
    }

    async fn look_at_one(&self, link: &Arc<Link>, ask: Ask) -> Look {
        let mut look = Look {
            began: Instant::now(),
            parts: Vec::new(),
            covered: Arc::default(),
            failures: BTreeMap::new(),
        };
        // Boxed, since every store that rests would otherwise take as much room as one that lists.
        match Box::pin(link.clone().list(self.order(ask, Arc::default()))).await {
            Ok(part) => look.parts.push(part),
            Err(failure) => drop(look.failures.insert(link.name().into(), failure)),
        }
        look
    }

    async fn look_at_several(&mut self, links: &[Arc<Link>], ask: Ask) -> Look {
        let ready = self.until_ready(links).await;
        let began = Instant::now();
        let mut look = Look {
            began,
            parts: Vec::new(),
            covered: match ask.detail {
                Detail::Sample(_) => covered(links, &ready).into(),
                Detail::All => Arc::default(),
            },
            failures: BTreeMap::new(),
        };
        self.looks += 1;
        // A broker that is covered is asked too, so that it can show itself to be well again.
        for link in &ready {
            let (number, link) = (self.looks, link.clone());
            let order = self.order(ask.clone(), look.covered.clone());
            self.being_listed.insert(link.name().into());
            (self.listings).spawn(async move { (number, link.clone(), link.list(order).await) });
        }
        let is_awaited = |link: &&Arc<Link>| !look.covered.iter().any(|it| it == link.name());
        let mut awaited = Vec::from_iter(ready.iter().filter(is_awaited).cloned());
        let unknown = match ask.detail {
            Detail::Sample(_) => Duration::ZERO,
            Detail::All => {
                links
                    .first()
                    .map_or(PATIENCE, |it| it.settings().request_timeout)
                    / 3
            }
        };
        let mut slowest_part = Duration::ZERO;
        while !awaited.is_empty() {
            let usual = |link: &Arc<Link>| {
                let known = link.broker.known();
                let unknown = if known.is_silent {
                    Duration::ZERO
                } else {
                    unknown
                };
                known.look_timing.usual().unwrap_or(unknown)
            };
            let usual = awaited.iter().map(usual).fold(slowest_part, Duration::max);
            // With nothing in hand and nobody else to ask, ending sooner would gain nothing.
            let has_deadline = awaited.len() < links.len();
            let ended = tokio::select! {
                biased;
                Some(ended) = self.next_listing() => ended,
                () = sleep_until(began + PATIENCE.max(3 * usual)), if has_deadline => break,
                never = keep_in_touch(&look.parts) => never,
            };
            let (number, link, listed) = ended;
            let place = awaited.iter().position(|it| it.name() == link.name());
            match (
                place
                    .filter(|_| number == self.looks)
                    .map(|it| awaited.remove(it)),
                listed,
            ) {
                (Some(_), Ok(part)) => {
                    slowest_part = began.elapsed();
                    look.parts.push(part);
                }
                (Some(_), Err(failure)) => drop(look.failures.insert(link.name().into(), failure)),
                (None, _) => {}
            }
        }
        for link in links {
            if look.covered.iter().any(|name| name == link.name()) {
                link.broker.known().covered();
            } else if !look.shows(link) {
                link.broker.learn(|known| known.distrust(Instant::now()));
            }
        }
        look.parts.sort_by(|a, b| a.link.name().cmp(b.link.name()));
        look
    }

    async fn next_listing(&mut self) -> Option<(u64, Arc<Link>, Result<Part, Failure>)> {
        let ended = self.listings.join_next().await?.ok()?;
        self.being_listed.remove(ended.1.name());
        Some(ended)
    }

    /// Waits until the brokers that are well may be listed, or any may if none is well. Returns
    /// all that may be listed then.
    async fn until_ready(&mut self, links: &[Arc<Link>]) -> Vec<Arc<Link>> {
        while let Some(Ok((_, link, _))) = self.listings.try_join_next() {
            self.being_listed.remove(link.name());
        }
        let has_sidecar = links.iter().any(|link| link.uses_sidecar());
        loop {
            let free = Vec::from_iter(
                links
                    .iter()
                    .filter(|it| !self.being_listed.contains(it.name())),
            );
            let is_well = |link: &&&Arc<Link>| {
                let has_failed = link.broker.known().is_failing();
                !(has_failed || has_sidecar && is_slow(link))
            };
            let of_the_well = free.iter().filter(is_well).map(|it| it.ready_at()).max();
            let Some(ready_at) = of_the_well.or(free.iter().map(|it| it.ready_at()).min()) else {
                self.next_listing().await;
                continue;
            };
            let generations = links.iter().map(|link| {
                let before = link.broker.known().generation;
                Box::pin(link.broker.until(move |known| known.generation != before))
            });
            let changed = select_all(generations);
            tokio::select! {
                biased;
                () = sleep_until(ready_at) => {}
                _ = changed => continue,
                Some(_) = self.next_listing() => continue,
            }
            let is_ready = |link: &&Arc<Link>| link.ready_at() <= Instant::now();
            let ready = Vec::from_iter(free.into_iter().filter(is_ready).cloned());
            if !ready.is_empty() {
                return ready;
            }
        }
    }

    fn settle(&mut self, links: &[Arc<Link>], part: &Part) {
        let broker = (part.link.name(), part.epoch);
        let mut ledger = self.ledger.lock();
        let lessons = ledger.settle(
            Instant::now(),
            broker,
            &part.listing,
            &part.sighting,
            part.is_sidecars,
        );
        drop(ledger);
        for lesson in lessons {
            let link = links.iter().find(|link| link.name() == &*lesson.broker);
            link.inspect(|link| link.teach(Some(lesson)));
        }
        if let Some(named) = &part.sighting.only {
            self.look_up_others(&part.link, named);
        }
    }

    /// Whether only another look can tell what became of some response.
    pub fn is_unsettled(&self) -> bool {
        self.ledger.lock().unsettled().next().is_some()
    }

    /// Whether the last look still showed a response that counts as removed, and was too old to
    /// say more.
    pub fn awaits_newer_look(&self) -> bool {
        self.is_unsettled() || self.ledger.lock().awaits_newer_look()
    }

    pub fn standing(&self, response: &Response) -> Standing {
        self.ledger.lock().standing(Instant::now(), response.key())
    }
}

impl Link {
    pub(super) fn teach(&self, lesson: Option<Lesson>) {
        if let Some(Lesson { sent, outcome, .. }) = lesson {
            let credentials = self.network.credentials();
            (self.broker.known().deletes).note(Instant::now(), sent, credentials, outcome);
        }
    }
}

fn is_slow(link: &Link) -> bool {
    link.broker.known().look_timing.usual() >= Some(SLOW)
}

/// The brokers that a look should not depend on, if another's sidecar can stand in for them.
fn covered(links: &[Arc<Link>], ready: &[Arc<Link>]) -> Vec<String> {
    let now = Instant::now();
    let is_ready = |link: &Link| ready.iter().any(|it| it.name() == link.name());
    let can_stand_in = |link: &Link| is_ready(link) && link.uses_sidecar() && link.member.confirmed;
    let is_troubled = |link: &Link| {
        let is_slow = is_slow(link);
        let known = link.broker.known();
        is_slow || known.has_just_failed(now) || known.deletes.failures(now).is_some()
    };
    let has_healthy = links.iter().any(|it| can_stand_in(it) && !is_troubled(it));
    let is_covered = |link: &&Arc<Link>| {
        !is_ready(link) || is_troubled(link) && (has_healthy || !can_stand_in(link))
    };
    match links.iter().any(|it| can_stand_in(it)) {
        true => links
            .iter()
            .filter(is_covered)
            .map(|it| it.name().into())
            .collect(),
        false => Vec::new(),
    }
}

/// Keeps the listings that have come from being outdated by silence.
async fn keep_in_touch<Never>(parts: &[Part]) -> Never {
    let links = Vec::from_iter(parts.iter().map(|part| part.link.clone()));
    loop {
        sleep(KEEP_IN_TOUCH).await;
        join_all(links.iter().map(|link| link.probe())).await;
    }
}
