//! Lists one broker and applies the rules, with the rest of a shared store where rule 4 needs it.

use std::{future::pending, ops::Range, sync::atomic::Ordering::Relaxed};

use futures::future::OptionFuture;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{
    Broker, Sweep,
    drive::{Company, Driver, Line, Subject},
    machine::Event,
    memo::Memo,
};
use crate::{
    pinot::{Class, Entry, Failure},
    retention::{Listing, MemoryPermit},
};

/// Sees each complete listing, once the rules have been applied.
pub trait ListingObserver: Sync {
    fn listed(&self, broker: &str, listing: &Listing);
}

impl Driver {
    pub(super) async fn list(
        &self,
        sweep: &Sweep<'_>,
        line: Line,
        company: Option<&Company>,
        large: bool,
    ) -> Event {
        let Some(broker) = self.machine().broker().cloned() else {
            return Event::Located(None);
        };
        let permit = match large {
            true => sweep.resources.memory.large_permit().await,
            false => sweep.resources.memory.permit(),
        };
        let (listed, time) = match &self.subject {
            Subject::Broker(_) => {
                self.fetch(sweep, &line, &broker, permit, company.is_none())
                    .await
            }
            Subject::Departed(_) => (
                Ok(self.recall(sweep, permit)),
                Instant::now()..Instant::now(),
            ),
        };
        let mut listing = match listed {
            Ok(listing) => listing,
            Err(failure) => return Event::Listed(Err(failure), time),
        };
        listing.complete();

        let (settings, capacity) = (sweep.settings, broker.known_capacity());
        let marks = settings.rules.marks(capacity);
        // A shared store is judged whole, so in a run the first to be listed wait for the last.
        let together = company
            .filter(|_| marks.is_some() && settings.shared_store && self.unlisted.lock().is_some());
        if let Some(company) = together {
            self.step_aside();
            company.unlisted.closed().await;
        }
        *self.unlisted.lock() = None;
        if let Some(marks) = marks {
            listing.press(
                &mut self.rest_of_store(sweep, listing.now_ms()),
                marks,
                company.is_none(),
            );
        }
        if let Some(observer) = sweep.observer {
            observer.listed(&self.subject.label(), &listing);
        }
        let mut selection = listing.into_selection();
        if company.is_none() {
            selection.put_largest_first();
        }
        if let Subject::Broker(name) = &self.subject {
            sweep
                .stores
                .listed(name, &selection.summary, capacity, time.end - time.start);
        }
        if let Some(company) = together {
            let permit = sweep
                .resources
                .admit(&company.places, &line.client.endpoint)
                .await;
            *self.permit.lock() = Some(permit);
        }
        Event::Listed(Ok(selection.into()), time)
    }

    fn add(&self, listing: &mut Listing, entry: Entry, own: bool) {
        self.activity.fetch_add(1, Relaxed);
        self.machine().note_listed(&entry);
        listing.add(entry, own);
    }

    async fn fetch<'a>(
        &self,
        sweep: &Sweep<'a>,
        line: &Line,
        broker: &Broker,
        permit: MemoryPermit,
        for_guard: bool,
    ) -> (Result<Listing<'a>, Failure>, Range<Instant>) {
        let (settings, traffic) = (sweep.settings, &sweep.resources.traffic);
        // A broker that hangs must not pause the deletes of all who share its store.
        let silent = self.silent.load(Relaxed);
        let _pass =
            OptionFuture::from((!silent).then(|| traffic.list(&line.keys, for_guard))).await;

        let (started, before) = (Instant::now(), self.activity.load(Relaxed));
        let mut listing = Listing::new(&settings.rules, Timestamp::now().as_millisecond(), permit);
        let mut memo = (settings.shared_store).then(|| Memo::new(sweep.resources.memory.permit()));
        let streaming = line.client.list(settings.list_timeout, |entry| {
            let own = broker.owns(entry.broker_host.as_deref());
            memo.iter_mut().for_each(|memo| memo.add(&entry, own));
            self.add(&mut listing, entry, own);
        });
        let suspecting = async {
            sleep(sweep.access.request_timeout).await;
            if self.activity.load(Relaxed) == before {
                self.tell(Event::Silent);
            }
            pending().await
        };
        let listed = tokio::select! {
            listed = streaming => listed,
            () = traffic.overruled(&line.keys), if !for_guard => {
                Err(Failure::new(Class::Busy, "its list gave way to the guard's deletes"))
            }
            never = suspecting, if silent => never,
        };
        if let (Ok(()), Some(memo)) = (&listed, memo) {
            sweep.stores.remember(&broker.name, memo);
        }
        (listed.map(|()| listing), started..Instant::now())
    }

    /// A departed broker's listing is what is remembered of it, judged anew.
    fn recall<'a>(&self, sweep: &Sweep<'a>, permit: MemoryPermit) -> Listing<'a> {
        let mut listing = Listing::new(
            &sweep.settings.rules,
            Timestamp::now().as_millisecond(),
            permit,
        );
        sweep.stores.recall(|name, memo| {
            if name == self.subject.name() {
                memo.replay(|entry, own| self.add(&mut listing, entry, own));
            }
        });
        listing
    }

    fn rest_of_store<'a>(&self, sweep: &Sweep<'a>, now_ms: i64) -> Vec<Listing<'a>> {
        let mut others = Vec::new();
        sweep.stores.recall(|name, memo| {
            if name != self.subject.name() {
                let mut listing = Listing::new(
                    &sweep.settings.rules,
                    now_ms,
                    sweep.resources.memory.permit(),
                );
                memo.replay(|entry, own| listing.add(entry, own));
                listing.complete();
                others.push(listing);
            }
        });
        others
    }
}
