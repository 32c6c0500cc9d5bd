//! Does a sidecar see what its broker writes? It does if both have one and the same response, and
//! Pinot has listed none that is newer than all of the sidecar's.
//!
//! The check costs Pinot a few single files. Only a small store is listed for it.

use std::{collections::HashMap, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep, timeout};

use super::{Context, Request, Stores, collect::vet, stores::PinotList};
use crate::{
    pinot::{BrokerApi, Class, Entry, Failure, Sink},
    protocol::{Overview, Query},
    retention::{LONGEST_WRITE_MS, Listing, SidecarTrouble},
};

/// The sidecar sums up the rest in batches, and each of those names one response too.
const LIMIT: usize = 16;
/// No sidecar sends more for that limit, unless it has tens of thousands of sets of tables.
const MAX_ENTRIES: usize = 4096;
/// Time for a sidecar to notice a response that has only just come or gone.
const CATCH_UP: Duration = Duration::from_secs(1);
/// A store that has shown no write for this long is compared with Pinot's list, about as often.
const QUIET: Duration = Duration::from_secs(25);
/// Pinot lists this many responses in a tenth of a second.
const SMALL_STORE: u64 = 1000;
const COMPARISON_TIMEOUT: Duration = Duration::from_secs(5);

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
    /// When the last of all its responses was submitted.
    newest_ms: Option<i64>,
}

impl Sink for Sample {
    fn overview(&mut self, overview: Overview) -> Result<(), Failure> {
        self.overview = overview;
        vet(&overview)
    }

    fn entry(&mut self, entry: Entry) {
        let last_ms = entry.batch.map(|batch| batch.last_submitted_ms);
        self.newest_ms = self.newest_ms.max(last_ms.or(entry.submitted_ms));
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
        ..Query::default()
    };
    api.list_sidecar(query, &mut sample).await?;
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

async fn pinot_has(api: &dyn BrokerApi, entry: &Entry) -> Result<bool, Failure> {
    let Some((id, submitted_ms)) = entry.id.as_ref().zip(entry.submitted_ms) else {
        return Ok(false);
    };
    api.has(id, submitted_ms).await
}

fn unconfirmed(failure: Failure) -> SidecarTrouble {
    SidecarTrouble::Unconfirmed(failure.message)
}

/// `listing` asks Pinot for its list, if it is awaited.
pub(super) async fn check(
    api: &dyn BrokerApi,
    context: Context<'_>,
    request: &Request<'_>,
    listing: impl Future,
) -> Result<Check, SidecarTrouble> {
    let broker = &request.broker.name;
    let shown = sample(api, context, broker).await?;
    list_if_quiet(context.stores, broker, &shown, listing).await;
    let last_list = context.stores.last_pinot_list(broker, request.started);
    if let Some(witness) = last_list.as_ref().and_then(|list| list.newest.as_ref()) {
        check_witness(api, context, broker, &shown, witness).await?;
    }
    if shown.entries.is_empty() {
        return Ok(Check::Empty(shown.overview));
    }

    // Clients delete the newest responses and expiry takes the oldest, so one 404 proves nothing.
    let count = shown.entries.len();
    let mut asked = vec![0, count / 2, count - 1];
    asked.dedup();
    let mut undecided = None;
    for &index in &asked {
        match pinot_has(api, &shown.entries[index]).await {
            Ok(true) if knows_owners(context, request, &shown, last_list.as_ref()) => {
                return Ok(Check::Agreed);
            }
            Ok(true) => return Ok(Check::OwnerUnknown),
            Ok(false) => {}
            // One damaged response says nothing of the others.
            Err(failure) if failure.class == Class::Unknown => undecided = Some(failure),
            Err(failure) => return Err(unconfirmed(failure)),
        }
    }
    if let Some(failure) = undecided {
        return Err(unconfirmed(failure));
    }
    sleep(CATCH_UP).await;
    let again = sample(api, context, broker).await?;
    if again.entries.is_empty() {
        return Ok(Check::Empty(again.overview));
    }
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

/// A sidecar that watches a former copy of the store agrees with Pinot on every response it has.
/// Only a list can tell that from a broker that writes nothing.
async fn list_if_quiet(stores: &Stores, broker: &str, shown: &Sample, listing: impl Future) {
    let began = Instant::now();
    let due = stores.with(broker, |known| {
        Some(*known.next_comparison.get_or_insert(began + QUIET))
    });
    let is_quiet =
        |newest_ms: i64| shown.overview.now_ms.saturating_sub(newest_ms) > QUIET.as_millis() as i64;
    if due.is_some_and(|due| began >= due)
        && shown.overview.responses < SMALL_STORE
        && shown.newest_ms.is_some_and(is_quiet)
    {
        // The list only adds a witness, so its failure says nothing against the sidecar.
        let _ = timeout(COMPARISON_TIMEOUT, listing).await;
        postpone_comparison(stores, broker, 200 * began.elapsed());
    }
}

/// Any list does so, since it shows as much as one that is asked for a comparison.
pub(super) fn postpone_comparison(stores: &Stores, broker: &str, rest: Duration) {
    let next = Some(Instant::now() + rest.max(QUIET));
    stores.with(broker, |known| {
        known.next_comparison = known.next_comparison.max(next)
    });
}

/// A sidecar is wrong if it goes on showing nothing as new as a response that Pinot goes on having.
async fn check_witness(
    api: &dyn BrokerApi,
    context: Context<'_>,
    broker: &str,
    shown: &Sample,
    witness: &Entry,
) -> Result<(), SidecarTrouble> {
    let lacks_it = |it: &Sample| it.newest_ms < witness.submitted_ms && !it.overview.truncated;
    let is_stored = async || match pinot_has(api, witness).await {
        Err(failure) if failure.class == Class::Unknown => Ok(false),
        answer => answer.map_err(unconfirmed),
    };
    if lacks_it(shown) && is_stored().await? {
        sleep(CATCH_UP).await;
        if lacks_it(&sample(api, context, broker).await?) && is_stored().await? {
            return Err(SidecarTrouble::Mismatch);
        }
    }
    Ok(())
}

/// Whether the broker's own responses can be told from others', or it is known to have none.
fn knows_owners(
    context: Context<'_>,
    request: &Request<'_>,
    shown: &Sample,
    last_list: Option<&PinotList>,
) -> bool {
    if context.settings.shared_store || request.broker.owns_volume {
        return true;
    }
    let own_id = last_list.and_then(|list| list.broker);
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
