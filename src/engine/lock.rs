//! Keeps our own lists and deletes apart on each store, since a delete breaks Pinot's list.
//!
//! A list pauses new deletes and waits for those in flight. Each holds up the other only for a
//! limited time, so a request that hangs stops nothing.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use url::Position;

use crate::pinot::Endpoint;

/// How long a request that may have hung holds up the others, at the least.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);

/// One name of a store.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Key {
    Address(Arc<str>),
    /// The shared store of the policy that has this number in this process.
    Shared(u64),
}

/// A broker is the same as another if its name or its address is. The name comes first.
pub fn keys(endpoint: &Endpoint) -> Vec<Key> {
    let url = &endpoint.url;
    let port = url.port_or_known_default().unwrap_or_default();
    let key = |host: &str| {
        Key::Address(format!("{host}:{port}{}", url.path().trim_end_matches('/')).into())
    };
    let mut keys = vec![key(&url[Position::BeforeHost..Position::AfterHost])];
    keys.extend(endpoint.address.map(|address| key(&address.to_string())));
    keys.dedup();
    keys
}

/// A request under way, and until when it holds up a guard's deletes and any other request.
#[derive(Debug, Clone, Copy)]
struct Holder {
    number: u64,
    is_list: bool,
    urgent_until: Instant,
    until: Instant,
}

#[derive(Debug, Default)]
pub struct StoreLocks {
    /// The number of the last holder, and the holders of each store.
    state: Mutex<(u64, HashMap<Key, Vec<Holder>>)>,
    released: Notify,
}

pub struct StorePermit<'a> {
    locks: &'a StoreLocks,
    keys: &'a [Key],
    number: u64,
}

impl StoreLocks {
    /// The list holds up a guard's deletes for `urgent`, and a run's for `patience`.
    pub async fn list<'a>(
        &'a self,
        keys: &'a [Key],
        urgent: Duration,
        patience: Duration,
    ) -> StorePermit<'a> {
        let pausing = self.hold(keys, true, 2 * PATIENCE, 2 * PATIENCE);
        self.wait(keys, |holder| (!holder.is_list).then_some(holder.until))
            .await;
        let permit = self.hold(keys, true, urgent, patience);
        drop(pausing);
        permit
    }

    pub async fn delete<'a>(&'a self, keys: &'a [Key], is_urgent: bool) -> StorePermit<'a> {
        let until = |holder: &Holder| match is_urgent {
            true => holder.is_list.then_some(holder.urgent_until),
            false => holder.is_list.then_some(holder.until),
        };
        self.wait(keys, until).await;
        self.hold(keys, false, PATIENCE, PATIENCE)
    }

    /// Waits until no holder is in the way. `until` says for how long one is.
    async fn wait(&self, keys: &[Key], until: impl Fn(&Holder) -> Option<Instant>) {
        loop {
            let released = self.released.notified();
            let last = {
                let stores = &self.state.lock().1;
                let holders = keys.iter().filter_map(|key| stores.get(key)).flatten();
                holders.filter_map(&until).max()
            };
            match last.filter(|&last| last > Instant::now()) {
                Some(last) => drop(timeout_at(last, released).await),
                None => return,
            }
        }
    }

    fn hold<'a>(
        &'a self,
        keys: &'a [Key],
        is_list: bool,
        urgent: Duration,
        patience: Duration,
    ) -> StorePermit<'a> {
        let ((number, stores), now) = (&mut *self.state.lock(), Instant::now());
        *number += 1;
        for key in keys {
            stores.entry(key.clone()).or_default().push(Holder {
                number: *number,
                is_list,
                urgent_until: now + urgent,
                until: now + patience,
            });
        }
        StorePermit {
            locks: self,
            keys,
            number: *number,
        }
    }
}

impl Drop for StorePermit<'_> {
    fn drop(&mut self) {
        let (stores, mut any_list) = (&mut self.locks.state.lock().1, false);
        for key in self.keys {
            let holders = stores.entry(key.clone()).or_default();
            any_list |= holders.iter().any(|holder| holder.is_list);
            holders.retain(|holder| holder.number != self.number);
            if holders.is_empty() {
                stores.remove(key);
            }
        }
        // Where there is no list, nothing can be waiting.
        if any_list {
            self.locks.released.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_due_list_pauses_new_deletes_on_its_store_and_waits_for_those_in_flight() {
        let (locks, store, other) = (StoreLocks::default(), [Key::Shared(1)], [Key::Shared(2)]);
        let in_flight = locks.delete(&store, false).await;

        let mut listing = pin!(locks.list(&store, PATIENCE, PATIENCE));
        assert!(listing.as_mut().now_or_never().is_none());
        assert!(locks.delete(&store, true).now_or_never().is_none());
        assert!(locks.delete(&other, false).now_or_never().is_some());

        drop(in_flight);
        drop(listing.now_or_never().unwrap());
        assert!(locks.delete(&store, false).now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_hangs_holds_up_the_others_for_a_limited_time() {
        let (locks, store, start) = (StoreLocks::default(), [Key::Shared(1)], Instant::now());
        let _hung_delete = locks.delete(&store, false).await;

        let _hung_list = locks.list(&store, 2 * PATIENCE, 5 * PATIENCE).await;
        assert_eq!(start.elapsed(), PATIENCE);
        locks.delete(&store, true).await;
        assert_eq!(start.elapsed(), 3 * PATIENCE);
        locks.delete(&store, false).await;
        assert_eq!(start.elapsed(), 6 * PATIENCE);
    }
}
