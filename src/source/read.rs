//! Where one broker's listings come from, and where its deletes go.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tracing::info;

use super::{
    Check, Context, Request, Stores,
    check::{check, postpone_comparison},
    clock::Clock,
    collect::Collector,
    lock::{Key, PATIENCE, keys},
    stores::PinotList,
};
use crate::{
    api::ApiDuration,
    pinot::{BrokerApi, Class, Deletion, Endpoint, Failure, Fence, Network, ResponseId},
    protocol::Query,
    retention::{Details, Listing, Response, SidecarTrouble, Verdict},
};

/// How often a run asks a silent sidecar again, while Pinot builds its list.
const ASK_AGAIN: Duration = Duration::from_millis(500);

pub struct Source {
    pub endpoint: Endpoint,
    pub network: Arc<dyn Network>,
    pub api: Arc<dyn BrokerApi>,
    /// A lookup would mend a broken connection of `api`, and so hide a restart from the deletes.
    lookups: OnceLock<Arc<dyn BrokerApi>>,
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
            api: network.api(endpoint),
            lookups: OnceLock::new(),
            name: name.into(),
            keys: keys(endpoint).into_iter().chain(shared).collect(),
        })
    }

    /// Every response, for a run: from the sidecar if that can be believed, and else from Pinot.
    pub async fn read(
        &self,
        context: Context<'_>,
        request: &Request<'_>,
    ) -> Result<Listing, Failure> {
        if !context.settings.sidecar {
            return self.read_pinot(context, request).await;
        }
        let mut checked = match self.read_checked(context, request).await {
            Ok(listing) => return Ok(listing),
            Err(checked) => checked,
        };
        // Pinot can take a minute to list a busy store. A sidecar that only stumbled is back sooner.
        let is_absent = matches!(checked, Check::Failed(SidecarTrouble::Absent(_)));
        let sidecar_again = async {
            loop {
                sleep(ASK_AGAIN).await;
                if let Ok(listing) = self.read_checked(context, request).await {
                    return listing;
                }
            }
        };
        let listed = tokio::select! {
            biased;
            listed = self.read_pinot(context, request) => listed,
            listing = sidecar_again, if is_absent => return Ok(listing),
        };
        // That list may be just what the check lacked.
        if listed.is_ok() && !matches!(checked, Check::Failed(_)) {
            checked = match self.read_checked(context, request).await {
                Ok(listing) => return Ok(listing),
                Err(checked) => checked,
            };
        }
        checked.explain(listed)
    }

    async fn read_checked(
        &self,
        context: Context<'_>,
        request: &Request<'_>,
    ) -> Result<Listing, Check> {
        match self.check_sidecar(context, request).await {
            Check::Agreed => {
                let listed = self.read_sidecar(context, request, Query::default()).await;
                listed.map_err(Check::Failed)
            }
            checked => Err(checked),
        }
    }

    pub async fn check_sidecar(&self, context: Context<'_>, request: &Request<'_>) -> Check {
        let unwatched = Request {
            seen: &|_| false,
            ..*request
        };
        let listing = self.read_pinot(context, &unwatched);
        check(&*self.api, context, request, listing)
            .await
            .unwrap_or_else(Check::Failed)
    }

    /// A complete listing, with the first three rules applied. It takes the sidecar at its word.
    pub async fn read_sidecar(
        &self,
        context: Context<'_>,
        request: &Request<'_>,
        query: Query,
    ) -> Result<Listing, SidecarTrouble> {
        let mut read = Collector::new(context, request, self.network.now_ms(), None);
        within(context, self.api.list_sidecar(query, &mut read)).await?;
        Ok(read.complete())
    }

    /// The same from Pinot's list.
    pub async fn read_pinot(
        &self,
        context: Context<'_>,
        request: &Request<'_>,
    ) -> Result<Listing, Failure> {
        let (stores, name) = (context.stores, &self.name);
        postpone_comparison(stores, name, Duration::ZERO);
        let clock = self.clock(stores, request.started).await;
        let patience = stores.patience(name, context.settings.request_timeout);
        // A guard that has sidecars can do without this list, so its deletes hardly wait for it.
        let urgent = match context.settings.sidecar {
            true => PATIENCE,
            false => stores.patience(name, PATIENCE),
        };
        let _permit = context.locks.list(&self.keys, urgent, patience).await;

        let own_ms = self.network.now_ms();
        let ahead = clock.and_then(|clock| clock.ahead_of(own_ms));
        let mut read = Collector::new(context, request, own_ms, ahead);
        let listed = within(context, self.api.list(&mut read)).await;
        if let Ok(()) | Err(Class::MissingFile(_)) = listed.as_ref().map_err(|it| it.class) {
            stores.with(name, |known| known.list_time = Some(read.took()));
        }
        listed?;

        let newest = read.newest.take();
        let earlier = stores.last_pinot_list(name, request.started);
        let listing = read.complete();
        if clock.is_none()
            && listing
                .responses()
                .iter()
                .any(|it| it.verdict.is_selected())
        {
            self.confirm_own_clock(stores).await?;
        }
        let list = PinotList {
            started: request.started,
            began_ms: listing.now_ms(),
            broker: newest
                .as_ref()
                .map_or(earlier.and_then(|it| it.broker), |it| it.broker),
            newest,
        };
        stores.with(name, |known| known.pinot_list = Some(list));
        Ok(listing)
    }

    /// For a listing that was judged by the operator's clock. A broker that was too busy to tell its
    /// own before the list may tell it now, and show that the listing took live responses for old.
    async fn confirm_own_clock(&self, stores: &Stores) -> Result<(), Failure> {
        let breaks = self.api.breaks();
        let clock = self
            .clock(stores, self.api.start_time().await.started())
            .await;
        let why = match clock.and_then(|clock| clock.ahead_of(self.network.now_ms())) {
            Some(_) => "its clock differs from this one, and could not be read before its list",
            None if self.api.breaks() > breaks => "it may have restarted just after its list",
            None => return Ok(()),
        };
        Err(Failure::new(Class::ServerError, why))
    }

    /// The last reading of the broker's clock, which is renewed when it is old.
    async fn clock(&self, stores: &Stores, started: Option<Timestamp>) -> Option<Clock> {
        let last = stores.with(&self.name, |known| known.clock);
        let is_known = |started: &Timestamp| last.is_some_and(|last| last.is_fresh_for(*started));
        let Some(started) = started.filter(|started| !is_known(started)) else {
            return last;
        };
        let clock = Clock::read(&*self.api, &*self.network, started)
            .await
            .or(last);
        stores.with(&self.name, |known| known.clock = clock);
        clock
    }

    /// `is_urgent` is for a guard, which waits less for a list that may have hung. The caller passes
    /// the answer to [`Self::note_answer`], unless it knows it to be untrue.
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
        self.api.delete(&response.id, fence).await
    }

    /// Takes a response off its store's size, if the answer to its delete says that it is gone.
    pub fn note_answer(&self, context: Context<'_>, response: &Response, deletion: &Deletion) {
        let Context {
            stores, settings, ..
        } = context;
        if matches!(deletion, Deletion::Deleted | Deletion::Gone) {
            stores.removed(&self.name, response.usage());
            if settings.sidecar {
                stores.note_deleted(&self.name, response.key(), settings);
            }
        }
    }

    /// False also if the broker cannot be asked, or a gateway gives the same answer for every id.
    pub async fn is_known_to_have(&self, response: &Response) -> bool {
        let api = self
            .lookups
            .get_or_init(|| self.network.api(&self.endpoint));
        let has = async |id| api.has(id, response.submitted_ms).await.ok();
        has(&response.id).await == Some(true) && has(&ResponseId::UNUSED).await == Some(false)
    }
}

async fn within(
    context: Context<'_>,
    listing: impl Future<Output = Result<(), Failure>>,
) -> Result<(), Failure> {
    let limit = context.settings.list_timeout;
    timeout(limit, listing).await.unwrap_or_else(|_| {
        let advice = "raise limits.listTimeout if the broker is only slow";
        let message = format!("the list timed out after {}: {advice}", ApiDuration(limit));
        Err(Failure::new(Class::TimedOut, message))
    })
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
