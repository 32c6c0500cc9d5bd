//! Does a sidecar see what its broker writes? It does if both have one and the same response, and
//! Pinot has listed none that is newer than all of the sidecar's.
//!
//! The check costs Pinot a few single files. Only a small store is listed for it.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Link,
    budget::COMPARE_EVERY,
    collect::{DELETE_LAG, Writers, vet},
    finding::{Check, PinotList},
};
use crate::{
    pinot::{Class, Entry, Failure, Sink},
    protocol::{Overview, Query},
    retention::{LONGEST_WRITE_MS, SidecarTrouble},
};

/// The sidecar sums up the rest in batches, and each of those names one response too.
const LIMIT: usize = 8;
/// No sidecar sends more for that limit, unless it has tens of thousands of sets of tables.
const MAX_ENTRIES: usize = 4096;
/// Pinot lists this many responses in a tenth of a second.
const SMALL_STORE: u64 = 1000;
const COMPARISON_TIMEOUT: Duration = Duration::from_secs(5);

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

impl Sample {
    async fn of(link: &Link) -> Result<Self, SidecarTrouble> {
        let mut sample = Self::default();
        let query = Query {
            limit: Some(LIMIT),
            ..Query::default()
        };
        let listing = async { link.api()?.list_sidecar(query, &mut sample).await };
        listing.await.map_err(|it| link.sidecar_trouble(it))?;
        sample.entries.retain(|entry| entry.key().is_some());
        sample
            .entries
            .sort_by_key(|entry| Reverse(entry.submitted_ms));
        Ok(sample)
    }

    /// One that shows the disk as it is now, or later, if the sidecar is no further behind than it
    /// was for this one.
    async fn again(&self, link: &Link) -> Result<Self, SidecarTrouble> {
        sleep(Duration::from_millis(self.overview.age_ms) + DELETE_LAG).await;
        Self::of(link).await
    }

    /// A sidecar that watches a former copy of the store agrees with Pinot on every response it has.
    /// Only a list can tell that from a broker that writes nothing.
    fn is_small_and_quiet(&self) -> bool {
        let quiet_ms = |newest_ms: i64| self.overview.now_ms.saturating_sub(newest_ms);
        self.overview.responses < SMALL_STORE
            && self.newest_ms.map(quiet_ms) > Some(COMPARE_EVERY.as_millis() as i64)
    }
}

async fn pinot_has(link: &Link, entry: &Entry) -> Result<bool, Failure> {
    let Some((id, submitted_ms)) = entry.id.as_ref().zip(entry.submitted_ms) else {
        return Ok(false);
    };
    link.api()?.has(id, submitted_ms).await
}

fn unconfirmed(failure: Failure) -> SidecarTrouble {
    SidecarTrouble::Unconfirmed(failure.message)
}

/// `listing` asks Pinot for its list, if it is awaited.
pub(super) async fn check(link: &Link, listing: impl Future) -> Result<Check, SidecarTrouble> {
    let shown = Sample::of(link).await?;
    if shown.is_small_and_quiet() && link.known().lists.allows_comparison(Instant::now()) {
        // The list only adds a witness, so its failure says nothing against the sidecar.
        let _ = timeout(COMPARISON_TIMEOUT, listing).await;
    }
    let last_list = link.known().pinot_list.clone();
    if let Some(witness) = last_list.as_ref().and_then(|list| list.newest.as_ref()) {
        check_witness(link, &shown, witness).await?;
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
        match pinot_has(link, &shown.entries[index]).await {
            Ok(true) if knows_owners(link, &shown, last_list.as_ref()) => return Ok(Check::Agreed),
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
    let again = shown.again(link).await?;
    if again.entries.is_empty() {
        return Ok(Check::Empty(again.overview));
    }
    let is_still_shown = |&index: &usize| {
        let key = shown.entries[index].key();
        again.entries.iter().any(|it| it.key() == key)
    };
    Err(match asked.iter().any(is_still_shown) {
        true => SidecarTrouble::Mismatch,
        false => SidecarTrouble::Unconfirmed("they were deleted before it could be asked".into()),
    })
}

/// A sidecar is wrong if it goes on showing nothing as new as a response that Pinot goes on having.
async fn check_witness(link: &Link, shown: &Sample, witness: &Entry) -> Result<(), SidecarTrouble> {
    let lacks_it = |it: &Sample| it.newest_ms < witness.submitted_ms && !it.overview.truncated;
    let is_stored = async || match pinot_has(link, witness).await {
        Err(failure) if failure.class == Class::Unknown => Ok(false),
        answer => answer.map_err(unconfirmed),
    };
    let is_wrong = lacks_it(shown)
        && is_stored().await?
        && lacks_it(&shown.again(link).await?)
        && is_stored().await?;
    match is_wrong {
        true => Err(SidecarTrouble::Mismatch),
        false => Ok(()),
    }
}

/// Whether the broker's own responses can be told from others', or it is known to have none.
fn knows_owners(link: &Link, shown: &Sample, last_list: Option<&PinotList>) -> bool {
    if link.settings().shared_store || link.member.owns_volume {
        return true;
    }
    let writers = Writers::new(link, &[]);
    let mut oldest_of_strangers = HashMap::new();
    for entry in &shown.entries {
        match writers.is_own(entry) {
            Some(true) => return true,
            Some(false) => {}
            None => drop(oldest_of_strangers.insert(entry.broker, entry.submitted_ms)),
        }
    }
    // A list would have had any response of this broker's that was whole by then.
    let listed_ms = last_list.map(|list| list.began_ms - LONGEST_WRITE_MS);
    let was_not_listed = |oldest_ms| oldest_ms < listed_ms;
    writers.own_id.is_some() || oldest_of_strangers.into_values().all(was_not_listed)
}
