//! Turns the entries of one list into a [`Listing`], deciding for each whose it is.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;

use super::{Context, Request, clock::ahead_of};
use crate::{
    api::ApiDuration,
    pinot::{Class, Entry, Failure, Sink},
    protocol::{BrokerId, Overview},
    retention::{Listing, Origin, Owner},
};

/// A sidecar that has not been up to date for this long is stuck, or cannot keep up.
const MAX_AGE: Duration = Duration::from_secs(5);
/// Time for a delete that was answered to show on the disk.
const DELETE_LAG: Duration = Duration::from_secs(1);
/// More than a sidecar names for one look.
const MAX_READS: usize = 4096;
/// A broker that has had more ids than this has the sizes under the others left out.
const MAX_BROKER_IDS: usize = 64;

/// Refuses a sidecar's answer that is too old, or leaves out what it may not read.
pub(super) fn vet(overview: &Overview) -> Result<(), Failure> {
    if overview.unreadable > 0 {
        let message = "it has no permission to read all of the store";
        return Err(Failure::new(Class::Unreadable, message));
    }
    let age = Duration::from_millis(overview.age_ms);
    if age > MAX_AGE {
        let age = ApiDuration(Duration::from_secs(age.as_secs()));
        let message = format!("it last saw the disk {age} ago: the file system may hang");
        return Err(Failure::new(Class::TimedOut, message));
    }
    Ok(())
}

pub(super) struct Collector<'a> {
    context: Context<'a>,
    request: &'a Request<'a>,
    began: Instant,
    own_ms: i64,
    /// The broker's id, if one of Pinot's lists has shown it.
    own_id: Option<BrokerId>,
    /// The reads that the broker's last listing had, and those that this one has.
    reads_before: Arc<HashMap<u64, i64>>,
    reads: HashMap<u64, i64>,
    listing: Listing,
    origin: Origin,
    /// The entry of Pinot's list that was submitted last.
    pub newest: Option<Entry>,
}

impl<'a> Collector<'a> {
    pub fn new(
        context: Context<'a>,
        request: &'a Request<'a>,
        own_ms: i64,
        clock_ahead_ms: Option<i64>,
    ) -> Self {
        let began = Instant::now();
        let last_list = context
            .stores
            .last_pinot_list(&request.broker.name, request.started);
        Self {
            context,
            request,
            began,
            own_ms,
            // On a shared store the others would not know it, and would count its responses again.
            own_id: last_list
                .and_then(|it| it.broker)
                .filter(|_| !context.settings.shared_store),
            reads_before: (context.stores).with(&request.broker.name, |known| known.reads.clone()),
            reads: HashMap::new(),
            listing: empty_listing(context, own_ms, clock_ahead_ms),
            origin: Origin {
                clock_ahead_ms,
                current_at: Some(began.into()),
                ..Origin::default()
            },
            newest: None,
        }
    }

    pub fn took(&self) -> Duration {
        self.began.elapsed()
    }

    /// The listing, with the first three rules applied.
    pub fn complete(mut self) -> Listing {
        self.origin.took = self.took();
        let (stores, name) = (self.context.stores, &self.request.broker.name);
        stores.with(name, |known| known.reads = self.reads.into());
        self.listing.complete(self.origin);
        self.listing
    }

    /// `None` for a response that another broker's own listing covers.
    fn owner(&mut self, entry: &Entry) -> Option<Owner> {
        let broker = self.request.broker;
        let shared = self.context.settings.shared_store;
        let own = Some(broker.owner_by_address(entry));
        let is_pinots = self.origin.overview.is_none();
        if !shared && (is_pinots || broker.owns_volume) {
            return own;
        }
        match self.request.writer_of(entry, self.own_id) {
            Some(writer) if writer.name == broker.name => own,
            _ if is_pinots => {
                self.origin.misnamed = true;
                own
            }
            Some(_) if !shared => Some(Owner::Peer),
            None if !shared => Some(Owner::Stranger),
            None if broker.confirmed => Some(Owner::Departed),
            _ => None,
        }
    }

    /// Pinot's list has no reads, and a sidecar that has just started has missed the earlier ones.
    fn recall_read(&mut self, key: u64, entry: &mut Entry) {
        entry.recall(self.reads_before.get(&key).copied());
        let read_ms = entry.read_ms.filter(|_| self.reads.len() < MAX_READS);
        self.reads.extend(read_ms.map(|read_ms| (key, read_ms)));
    }

    fn count_by_broker_id(&mut self, entry: &Entry) {
        let sums = &mut self.origin.by_broker_id;
        let (disk, has_room) = (
            u128::from(entry.disk.unwrap_or(0)),
            sums.len() < MAX_BROKER_IDS,
        );
        match sums.iter_mut().find(|(id, _)| *id == entry.broker) {
            Some((_, sum)) => *sum += disk,
            None => sums.extend(has_room.then_some((entry.broker, disk))),
        }
    }

    /// Whether a sidecar shows this response only because it is a moment behind a delete.
    fn is_behind(&self, key: u64) -> bool {
        let Context {
            stores, settings, ..
        } = self.context;
        let deleted_at = stores.deleted_at(&self.request.broker.name, key, settings);
        deleted_at.is_some() && deleted_at.map(Instant::into_std) >= self.origin.current_at
    }
}

fn empty_listing(context: Context<'_>, own_ms: i64, clock_ahead_ms: Option<i64>) -> Listing {
    let now_ms = own_ms.saturating_add(clock_ahead_ms.unwrap_or(0));
    Listing::new(
        context.settings.rules.clone(),
        now_ms,
        context.memory.permit(),
    )
}

impl Sink for Collector<'_> {
    fn overview(&mut self, overview: Overview) -> Result<(), Failure> {
        vet(&overview)?;
        let clock_ahead_ms = ahead_of(overview.now_ms, self.own_ms);
        let behind = Duration::from_millis(overview.age_ms) + DELETE_LAG;
        self.listing = empty_listing(self.context, self.own_ms, clock_ahead_ms);
        self.origin = Origin {
            clock_ahead_ms,
            current_at: self.began.into_std().checked_sub(behind),
            overview: Some(overview),
            ..Origin::default()
        };
        Ok(())
    }

    fn entry(&mut self, mut entry: Entry) {
        let is_sidecars = self.origin.overview.is_some();
        let needs_key = entry.batch.is_none() && (is_sidecars || !self.reads_before.is_empty());
        let key = needs_key.then(|| entry.key()).flatten();
        if let Some(key) = key {
            self.recall_read(key, &mut entry);
        }
        let is_just_deleted = is_sidecars && key.is_some_and(|key| self.is_behind(key));
        let stuck =
            (!is_just_deleted || self.request.sees_just_deleted) && (self.request.seen)(&entry);
        if is_just_deleted {
            return;
        }
        if let Some(owner) = self.owner(&entry) {
            self.listing.add(&entry, owner, stuck);
        }
        if is_sidecars && self.request.broker.owns_volume {
            self.count_by_broker_id(&entry);
        }
        let is_newer = |newest: &Entry| entry.submitted_ms > newest.submitted_ms;
        if !is_sidecars && entry.id.is_some() && self.newest.as_ref().is_none_or(is_newer) {
            self.newest = Some(entry);
        }
    }

    fn make_room(&mut self) -> BoxFuture<'_, ()> {
        self.listing.make_room().boxed()
    }
}
