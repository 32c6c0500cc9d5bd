//! The requests of one check and of one listing.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use super::events::{Checked, ListOrder, Listed, NoListing};
use crate::{
    pinot::{Entry, Failure, Probe},
    source::{Broker, Context, Request, Source},
};

/// Deletes go the way that their listing came, so that a restart since then shows as a broken
/// connection, whichever request has met it.
#[derive(Clone)]
pub struct Route {
    pub source: Arc<Source>,
    /// How many connections had broken when the listing was asked for.
    breaks: Arc<AtomicU64>,
}

impl Route {
    pub fn new(source: Arc<Source>) -> Self {
        Self {
            source,
            breaks: Arc::default(),
        }
    }

    pub fn is_broken(&self) -> bool {
        self.source.api.breaks() > self.breaks.load(Relaxed)
    }
}

pub async fn check(
    context: Context<'_>,
    source: &Source,
    broker: &Broker,
    peers: &[Broker],
) -> Checked {
    let breaks = source.api.breaks();
    let probe = source.api.start_time().await;
    let request = Request {
        broker,
        peers,
        started: probe.started(),
        seen: &|_| false,
        sees_just_deleted: false,
    };
    let sidecar = match context.settings.sidecar && !matches!(probe, Probe::Unreachable(_)) {
        true => Some(source.check_sidecar(context, &request).await),
        false => None,
    };
    Checked {
        probe,
        sidecar,
        lost_connection: source.api.breaks() > breaks,
    }
}

pub fn unreachable_broker(failure: Failure) -> Listed {
    Listed {
        probe: Probe::Unreachable(failure.clone()),
        listing: Err(NoListing::Broker(failure)),
        still_there: HashSet::new(),
    }
}

/// One listing, after the start time that says for how long it can be trusted.
pub async fn list(
    context: Context<'_>,
    route: &Route,
    peers: &[Broker],
    order: ListOrder,
) -> Listed {
    let source = &route.source;
    let probe = source.api.start_time().await;
    route.breaks.store(source.api.breaks(), Relaxed);
    if let Probe::Unreachable(failure) = probe {
        return unreachable_broker(failure);
    }
    let still_there = Mutex::new(HashSet::new());
    let seen = |entry: &Entry| {
        let key = (!order.watched.is_empty()).then(|| entry.key()).flatten();
        let watched = key.and_then(|key| order.watched.get_key_value(&key));
        still_there.lock().extend(watched.map(|(&key, _)| key));
        watched.is_some_and(|(_, &is_stuck)| is_stuck && entry.batch.is_none())
    };
    let request = Request {
        broker: &order.broker,
        peers,
        started: probe.started(),
        seen: &seen,
        sees_just_deleted: true,
    };
    let listing = match order.query.clone() {
        Some(query) => source
            .read_sidecar(context, &request, query)
            .await
            .map_err(NoListing::Sidecar),
        None => source
            .read_pinot(context, &request)
            .await
            .map_err(NoListing::Broker),
    };
    Listed {
        probe,
        listing,
        still_there: still_there.into_inner(),
    }
}
