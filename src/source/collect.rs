//! Turns the entries of one list into a [`Listing`], deciding for each whose it is.

use std::time::Duration;

use futures::{FutureExt, future::BoxFuture};

use super::{Context, Request, broker::writer_among, clock::ahead_of};
use crate::{
    api::ApiDuration,
    pinot::{Class, Entry, Failure, Sink},
    protocol::Overview,
    retention::{Listing, Origin, Owner},
};

/// A sidecar that has not been up to date for this long is stuck, or cannot keep up.
const MAX_AGE: Duration = Duration::from_secs(5);

pub(super) struct Collector<'a> {
    context: Context<'a>,
    request: &'a Request<'a>,
    own_ms: i64,
    pub listing: Listing,
    pub origin: Origin,
    /// How many of the sidecar's responses are left to other brokers, or not counted.
    pub passed_over: u64,
}

impl<'a> Collector<'a> {
    pub fn new(
        context: Context<'a>,
        request: &'a Request<'a>,
        own_ms: i64,
        clock_ahead_ms: Option<i64>,
    ) -> Self {
        let now_ms = own_ms.saturating_add(clock_ahead_ms.unwrap_or(0));
        let rules = context.settings.rules.clone();
        Self {
            context,
            request,
            own_ms,
            listing: Listing::new(rules, now_ms, context.memory.permit()),
            origin: Origin {
                clock_ahead_ms,
                ..Origin::default()
            },
            passed_over: 0,
        }
    }

    /// `None` for a response that another broker's own listing covers.
    fn owner(&mut self, entry: &Entry) -> Option<Owner> {
        let Request { broker, peers, .. } = self.request;
        let shared = self.context.settings.shared_store;
        let writer = || writer_among(peers, entry);
        let is_named = || writer().is_some_and(|writer| writer.name == broker.name);
        let own = Some(broker.owner_by_address(entry));
        match self.origin.overview {
            None => {
                self.origin.misnamed |= shared && !is_named();
                own
            }
            Some(overview) if !shared && !overview.several_brokers || is_named() => own,
            Some(_) if !shared => Some(Owner::Stranger),
            Some(_) if writer().is_some() || !broker.confirmed => None,
            Some(_) => Some(Owner::Departed),
        }
    }
}

impl Sink for Collector<'_> {
    fn overview(&mut self, overview: Overview) -> Result<(), Failure> {
        let age = Duration::from_millis(overview.age_ms);
        if age > MAX_AGE {
            let age = ApiDuration(Duration::from_secs(age.as_secs()));
            let message = format!("it last saw the disk {age} ago: the file system may hang");
            return Err(Failure::new(Class::TimedOut, message));
        }
        let ahead = ahead_of(overview.now_ms, self.own_ms);
        *self = Self::new(self.context, self.request, self.own_ms, ahead);
        self.origin.overview = Some(overview);
        Ok(())
    }

    fn entry(&mut self, entry: Entry) {
        let is_single_from_sidecar = self.origin.overview.is_some() && entry.batch.is_none();
        let is_gone = |key| self.context.stores.was_just_deleted(key);
        if is_single_from_sidecar && entry.key().is_some_and(is_gone) {
            return;
        }
        let owner = self.owner(&entry);
        if matches!(owner, None | Some(Owner::Stranger)) {
            self.passed_over += entry.batch.map_or(1, |batch| batch.responses);
        }
        if let Some(owner) = owner {
            let stuck = (self.request.seen)(&entry);
            self.listing.add(&entry, owner, stuck);
        }
    }

    fn make_room(&mut self) -> BoxFuture<'_, ()> {
        self.listing.make_room().boxed()
    }
}
