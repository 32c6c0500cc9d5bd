//! Where one broker's listings come from, and where its deletes go.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::{
    Broker, Settings, StoreLocks, Stores,
    clock::Clock,
    collect::Collector,
    lock::{Key, PATIENCE, keys},
};
use crate::{
    api::ApiDuration,
    pinot::{Class, Deletion, Endpoint, Entry, Failure, Fence, Link, Network},
    retention::{Details, Listing, Memory, Response, SidecarTrouble, Verdict},
};

/// How long a guard leaves Pinot's list alone, after one has exhausted the broker's heap.
const HEAP_PAUSE: Duration = Duration::from_secs(600);
/// A sidecar that shows fewer responses may be watching the wrong directory.
const FEW: u64 = 1000;
const CHECK_EVERY: Duration = Duration::from_secs(60);
/// Time for a sidecar to notice a response that Pinot has only just written.
const CATCH_UP: Duration = Duration::from_millis(500);

/// What the sources of one run or one guard share.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub settings: &'a Arc<Settings>,
    pub stores: &'a Stores,
    pub memory: &'a Memory,
    pub locks: &'a StoreLocks,
}

pub struct Request<'a> {
    pub broker: &'a Broker,
    /// All of the policy's brokers, this one included.
    pub peers: &'a [Broker],
    /// When the broker says that it started.
    pub started: Option<Timestamp>,
    /// `None` for a run, which needs every response and has time.
    pub look: Option<Look>,
    /// Sees each entry, and says whether it is stuck.
    pub seen: &'a (dyn Fn(&Entry) -> bool + Sync),
}

/// How a guard's listing differs from a run's.
#[derive(Debug, Clone, Copy)]
pub struct Look {
    /// About how many responses a sidecar should name.
    pub limit: usize,
    pub timeout: Duration,
}

pub struct Source {
    pub endpoint: Endpoint,
    pub network: Arc<dyn Network>,
    pub link: Arc<dyn Link>,
    name: String,
    keys: Vec<Key>,
}

impl Source {
    pub fn new(
        context: Context<'_>,
        network: &Arc<dyn Network>,
        name: &str,
        endpoint: &Endpoint,
    ) -> Arc<Self> {
        let shared = (context.settings.shared_store).then(|| context.stores.shared_key());
        Arc::new(Self {
            endpoint: endpoint.clone(),
            network: network.clone(),
            link: network.link(endpoint),
            name: name.into(),
            keys: keys(endpoint).into_iter().chain(shared).collect(),
        })
    }

    /// A complete listing, with the first three rules applied.
    pub async fn read(
        &self,
        context: Context<'_>,
        request: &Request<'_>,
    ) -> Result<Listing, Failure> {
        let read = match context.settings.sidecar {
            true => self.read_either(context, request).await,
            false => self.read_pinot(context, request).await,
        };
        read.map(|mut read| {
            read.listing.complete(read.origin);
            read.listing
        })
    }

    async fn read_either<'a>(
        &self,
        context: Context<'a>,
        request: &'a Request<'a>,
    ) -> Result<Collector<'a>, Failure> {
        let checked = context
            .stores
            .with(&self.name, |known| known.sidecar_checked);
        let recently =
            checked.filter(|(at, _)| request.look.is_some() && at.elapsed() < CHECK_EVERY);
        let limit = request.look.map(|look| look.limit);
        let trouble = match self.read_sidecar(context, request, limit).await {
            Err(failure) => SidecarTrouble::Absent(failure.message),
            Ok(read) if counted(context, &read) >= FEW => return Ok(read),
            Ok(read) if recently.is_some_and(|(_, agreed)| agreed) => return Ok(read),
            Ok(_) if recently.is_some() => SidecarTrouble::Mismatch,
            Ok(mut read) => match self.agrees_with_pinot(context, request).await {
                Ok(false) => SidecarTrouble::Mismatch,
                // The check took time, and a look must be of the present.
                Ok(true) => return self.read_sidecar(context, request, limit).await,
                Err(failure) if checked.is_some_and(|(_, agreed)| !agreed) => return Err(failure),
                Err(failure) => {
                    let unconfirmed = SidecarTrouble::Unconfirmed(failure.message);
                    read.origin.sidecar_trouble = checked.is_none().then_some(unconfirmed);
                    return Ok(read);
                }
            },
        };
        // Pinot can take a minute to list a busy store. A sidecar that only stumbled is back sooner.
        let is_absent = matches!(trouble, SidecarTrouble::Absent(_));
        let listed = tokio::select! {
            biased;
            listed = self.read_pinot(context, request) => listed,
            read = self.sidecar_again(context, request, limit), if is_absent => return Ok(read),
        };
        match listed {
            Ok(mut read) => {
                read.origin.sidecar_trouble = Some(trouble);
                Ok(read)
            }
            Err(failure) => Err(Failure {
                message: format!("{failure}; it {}", trouble.explain()),
                ..failure
            }),
        }
    }

    /// Asks until the sidecar shows so many responses that it needs no check against Pinot.
    async fn sidecar_again<'a>(
        &self,
        context: Context<'a>,
        request: &'a Request<'a>,
        limit: Option<usize>,
    ) -> Collector<'a> {
        loop {
            sleep(CATCH_UP).await;
            match self.read_sidecar(context, request, limit).await {
                Ok(read) if counted(context, &read) >= FEW => return read,
                _ => {}
            }
        }
    }

    /// Whether no response is in two of Pinot's lists in a row, and unknown to the sidecar.
    async fn agrees_with_pinot(
        &self,
        context: Context<'_>,
        request: &Request<'_>,
    ) -> Result<bool, Failure> {
        let keys = |read: Collector| -> HashSet<u64> {
            read.listing.responses().iter().map(Response::key).collect()
        };
        let mut unknown = keys(self.read_pinot(context, request).await?);
        for is_last in [false, true] {
            let known = keys(self.read_sidecar(context, request, None).await?);
            unknown.retain(|&key| !known.contains(&key) && !context.stores.was_just_deleted(key));
            if is_last || unknown.is_empty() {
                break;
            }
            sleep(CATCH_UP).await;
        }
        let agrees = unknown.is_empty()
            || keys(self.read_pinot(context, request).await?).is_disjoint(&unknown);
        let checked = Some((Instant::now(), agrees));
        (context.stores).with(&self.name, |known| known.sidecar_checked = checked);
        Ok(agrees)
    }

    async fn read_sidecar<'a>(
        &self,
        context: Context<'a>,
        request: &'a Request<'a>,
        limit: Option<usize>,
    ) -> Result<Collector<'a>, Failure> {
        let began = Instant::now();
        let mut read = Collector::new(context, request, self.network.now_ms(), None);
        within(context, request, self.link.list_sidecar(limit, &mut read)).await?;
        read.origin.took = began.elapsed();
        Ok(read)
    }

    async fn read_pinot<'a>(
        &self,
        context: Context<'a>,
        request: &'a Request<'a>,
    ) -> Result<Collector<'a>, Failure> {
        let (stores, name) = (context.stores, &self.name);
        let out_of_heap = stores.with(name, |known| known.out_of_heap);
        if request.look.is_some() && out_of_heap.is_some_and(|at| at.elapsed() < HEAP_PAUSE) {
            let message = "a list ran it out of heap, so the guard waits 10m before it asks for another: add the sidecar, which needs no list";
            return Err(Failure::new(Class::OutOfHeap, message));
        }
        let clock = self.clock(stores, request.started).await;
        let [urgent, patience] =
            [PATIENCE, context.settings.request_timeout].map(|first| stores.patience(name, first));
        let _permit = context.locks.list(&self.keys, urgent, patience).await;

        let (began, own_ms) = (Instant::now(), self.network.now_ms());
        let ahead = clock.and_then(|clock| clock.ahead_of(own_ms));
        let mut read = Collector::new(context, request, own_ms, ahead);
        let listed = within(context, request, self.link.list(&mut read)).await;
        read.origin.took = began.elapsed();
        stores.with(name, |known| {
            match listed.as_ref().map_err(|failure| failure.class) {
                Ok(()) | Err(Class::MissingFile(_)) => known.list_time = Some(read.origin.took),
                Err(Class::OutOfHeap) => known.out_of_heap = Some(Instant::now()),
                Err(_) => {}
            }
        });
        listed.map(|()| read)
    }

    /// The last reading of the broker's clock, which is renewed when it is old.
    async fn clock(&self, stores: &Stores, started: Option<Timestamp>) -> Option<Clock> {
        let last = stores.with(&self.name, |known| known.clock);
        let is_known = |started: &Timestamp| last.is_some_and(|last| last.is_fresh_for(*started));
        let Some(started) = started.filter(|started| !is_known(started)) else {
            return last;
        };
        let clock = Clock::read(&*self.link, &*self.network, started)
            .await
            .or(last);
        stores.with(&self.name, |known| known.clock = clock);
        clock
    }

    /// `is_urgent` is for a guard, which waits less for a list that may have hung.
    pub async fn delete(
        &self,
        context: Context<'_>,
        response: &Response,
        fence: &dyn Fence,
        is_urgent: bool,
    ) -> Deletion {
        let throttle = context.stores.throttle(&self.name, context.settings);
        let Some(_slot) = throttle.admit(fence).await else {
            return Deletion::Fenced;
        };
        let _permit = context.locks.delete(&self.keys, is_urgent).await;
        let deletion = self.link.delete(&response.id, fence).await;
        if matches!(deletion, Deletion::Deleted | Deletion::Gone) {
            context.stores.removed(&self.name, response.usage());
            if context.settings.sidecar {
                context.stores.note_deleted(response.key());
            }
        }
        deletion
    }
}

/// How many of a sidecar's responses count for the store.
fn counted(context: Context<'_>, read: &Collector) -> u64 {
    let all = read.origin.overview.map_or(0, |seen| seen.responses);
    match context.settings.shared_store {
        true => all,
        false => all.saturating_sub(read.passed_over),
    }
}

async fn within(
    context: Context<'_>,
    request: &Request<'_>,
    listing: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let (limit, advice) = match (request.look, context.settings.list_timeout) {
        (Some(look), limit) if look.timeout < limit => (look.timeout, ""),
        (_, limit) => (
            limit,
            ": raise limits.listTimeout if the broker is only slow",
        ),
    };
    timeout(limit, listing).await.unwrap_or_else(|_| {
        let message = format!("the list timed out after {}{advice}", ApiDuration(limit));
        Err(Failure::new(Class::TimedOut, message))
    })
}

/// Every sidecar of a shared store shows what departed brokers left. This leaves that in one of the
/// `listings`, or in none if one of Pinot's lists may have the same responses under another host.
pub fn join_shared(listings: &mut [&mut Listing]) {
    let mut is_counted = listings.iter().any(|listing| listing.origin().misnamed);
    for listing in listings {
        if is_counted {
            listing.drop_foreign();
        }
        is_counted |= listing.responses().iter().any(|response| response.foreign);
    }
}

pub fn log_deletion(broker: &str, response: &Response, details: &Details) {
    let last_read = details.since_read(response).map(ApiDuration);
    let kind = match response.verdict {
        Verdict::Expired => "expired",
        _ => "unexpired",
    };
    info!(
        id = %response.id,
        broker,
        age = %ApiDuration(details.age(response)),
        last_read = last_read.map(tracing::field::display),
        rule = response.verdict.rule(),
        tables = details.sets.joined(response.tables),
        bytes = response.bytes,
        disk_bytes = response.usage().disk_bytes(),
        "deleted an {kind} response"
    );
}
