//! Does a sidecar see what its broker writes? It does if both have one and the same response.
//!
//! The check costs Pinot at most a few single files, whatever the size of its store.

use std::{collections::HashMap, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::sleep;

use super::{Context, Request, collect::vet, stores::PinotList};
use crate::{
    pinot::{BrokerApi, Entry, Failure, Sink},
    protocol::{Overview, Query},
    retention::{Listing, SidecarTrouble},
};

/// The sidecar sums up the rest in batches, and each of those names one response too.
const LIMIT: usize = 16;
/// No sidecar sends more for that limit, unless it has tens of thousands of sets of tables.
const MAX_ENTRIES: usize = 4096;
/// Time for a sidecar to notice a response that has only just come or gone.
const CATCH_UP: Duration = Duration::from_secs(1);
/// A response that was submitted this long before a list was whole when that began.
const LONGEST_WRITE_MS: i64 = 60_000;

#[derive(Debug, Clone, PartialEq)]
pub enum Check {
    Agreed,
    /// The sidecar shows no response, so there is nothing to agree on.
    Empty(Overview),
    /// Only Pinot's list can tell whether the responses there are this broker's.
    OwnerUnknown,
    Failed(SidecarTrouble),
}

impl Check {
    /// Adds what was found of the sidecar to a list that Pinot has given in its place.
    pub fn explain(&self, mut listed: Result<Listing, Failure>) -> Result<Listing, Failure> {
        match (self, &mut listed) {
            (Self::Failed(trouble), Ok(listing)) => {
                listing.origin_mut().sidecar_trouble = Some(trouble.clone());
            }
            (Self::Failed(trouble), Err(failure)) => {
                failure.message = format!("{failure}; it {}", trouble.explain());
            }
            // Even if it watches another directory, no delete can come of that.
            (Self::Empty(overview), Ok(listing)) if listing.responses().is_empty() => {
                listing.origin_mut().overview = Some(*overview);
            }
            _ => {}
        }
        listed
    }
}

#[derive(Default)]
struct Sample {
    overview: Overview,
    /// The newest first.
    entries: Vec<Entry>,
}

impl Sink for Sample {
    fn overview(&mut self, overview: Overview) -> Result<(), Failure> {
        self.overview = overview;
        vet(&overview)
    }

    fn entry(&mut self, entry: Entry) {
        if self.entries.len() < MAX_ENTRIES {
            self.entries.push(Entry {
                tables: None,
                ..entry
            });
        }
    }

    fn make_room(&mut self) -> BoxFuture<'_, ()> {
        async {}.boxed()
    }
}

async fn sample(
    api: &dyn BrokerApi,
    context: Context<'_>,
    broker: &str,
) -> Result<Sample, SidecarTrouble> {
    let mut sample = Sample::default();
    let query = Query {
        limit: Some(LIMIT),
        since_ms: None,
    };
    let listed = api.list_sidecar(query, &mut sample).await;
    listed?;
    if sample.overview.unreadable > 0 {
        return Err(SidecarTrouble::Unreadable);
    }
    let is_kept = |key| {
        context
            .stores
            .deleted_at(broker, key, context.settings)
            .is_none()
    };
    sample
        .entries
        .retain(|entry| entry.key().is_some_and(is_kept));
    sample
        .entries
        .sort_by_key(|entry| std::cmp::Reverse(entry.submitted_ms));
    Ok(sample)
}

async fn pinot_has(api: &dyn BrokerApi, entry: &Entry) -> Result<bool, SidecarTrouble> {
    let Some((id, submitted_ms)) = entry.id.as_ref().zip(entry.submitted_ms) else {
        return Ok(false);
    };
    let has = api.has(id, submitted_ms).await;
    has.map_err(|failure| SidecarTrouble::Unconfirmed(failure.message))
}

pub(super) async fn check(
    api: &dyn BrokerApi,
    context: Context<'_>,
    request: &Request<'_>,
) -> Result<Check, SidecarTrouble> {
    let broker = &request.broker.name;
    let last_list = context.stores.last_pinot_list(broker, request.started);
    let shown = sample(api, context, broker).await?;
    if shown.entries.is_empty() {
        return check_empty(api, context, broker, shown, last_list).await;
    }

    // Clients delete the newest responses and expiry takes the oldest, so one 404 proves nothing.
    let count = shown.entries.len();
    let mut asked = vec![0, count / 2, count - 1];
    asked.dedup();
    for &index in &asked {
        if pinot_has(api, &shown.entries[index]).await? {
            return Ok(match knows_owners(context, request, &shown, last_list) {
                true => Check::Agreed,
                false => Check::OwnerUnknown,
            });
        }
    }
    sleep(CATCH_UP).await;
    let again = sample(api, context, broker).await?;
    let is_still_shown = |&index: &usize| {
        again
            .entries
            .iter()
            .any(|it| it.key() == shown.entries[index].key())
    };
    Err(match asked.iter().any(is_still_shown) {
        true => SidecarTrouble::Mismatch,
        false => SidecarTrouble::Unconfirmed("they were deleted before it could be asked".into()),
    })
}

/// An empty sidecar is wrong if it stays empty while Pinot goes on having a response.
async fn check_empty(
    api: &dyn BrokerApi,
    context: Context<'_>,
    broker: &str,
    shown: Sample,
    last_list: Option<PinotList>,
) -> Result<Check, SidecarTrouble> {
    if let Some(witness) = last_list.and_then(|list| list.newest)
        && pinot_has(api, &witness).await?
    {
        sleep(CATCH_UP).await;
        let is_still_empty = sample(api, context, broker).await?.overview.responses == 0;
        if is_still_empty && pinot_has(api, &witness).await? {
            return Err(SidecarTrouble::Mismatch);
        }
    }
    Ok(Check::Empty(shown.overview))
}

/// Whether the broker's own responses can be told from others', or it is known to have none.
fn knows_owners(
    context: Context<'_>,
    request: &Request<'_>,
    shown: &Sample,
    last_list: Option<PinotList>,
) -> bool {
    if context.settings.shared_store || request.broker.owns_volume {
        return true;
    }
    let own_id = last_list.as_ref().and_then(|list| list.broker);
    let mut oldest_of_strangers = HashMap::new();
    for entry in &shown.entries {
        match request.writer_of(entry, own_id) {
            Some(writer) if writer.name == request.broker.name => return true,
            Some(_) => {}
            None => drop(oldest_of_strangers.insert(entry.broker, entry.submitted_ms)),
        }
    }
    // A list would have had any response of this broker's that was whole by then.
    let listed_ms = last_list.map(|list| list.began_ms - LONGEST_WRITE_MS);
    own_id.is_some()
        || oldest_of_strangers
            .into_values()
            .all(|oldest_ms| oldest_ms < listed_ms)
}
