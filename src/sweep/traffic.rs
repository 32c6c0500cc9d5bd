//! Keeps our own lists and deletes apart on each store, since a delete breaks a list under way.
//!
//! A list that is due pauses new deletes, and waits for those in flight. A guard that is evicting
//! goes before any run's lists and deletes.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

/// How long a run's list may hold up a guard.
const GRACE: Duration = Duration::from_millis(500);

/// The names of one store.
pub type Keys = Arc<[Arc<str>]>;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    List,
    Delete,
    Eviction,
}

/// How many of each kind are under way.
type Counts = [u32; 3];

#[derive(Debug, Default)]
pub struct Traffic {
    stores: Mutex<HashMap<Arc<str>, Counts>>,
    changed: Notify,
}

pub struct Pass<'a> {
    traffic: &'a Traffic,
    keys: Keys,
    kind: Kind,
}

impl Traffic {
    pub async fn list(&self, keys: &Keys, for_guard: bool) -> Pass<'_> {
        let pass = self
            .enter(keys, Kind::List, |[_, _, evictions]| {
                for_guard || evictions == 0
            })
            .await;
        self.until(keys, None, |all| {
            all.iter().all(|[_, deletes, _]| *deletes == 0)
        })
        .await;
        pass
    }

    pub async fn delete(&self, keys: &Keys, for_guard: bool) -> Pass<'_> {
        let clear = |[lists, _, evictions]: Counts| lists == 0 && (for_guard || evictions == 0);
        self.enter(keys, Kind::Delete, clear).await
    }

    pub async fn evict(&self, keys: &Keys) -> Pass<'_> {
        let pass = self.enter(keys, Kind::Eviction, |_| true).await;
        self.changed.notify_waiters();
        pass
    }

    /// Returns when a run's list has to be abandoned.
    pub async fn overruled(&self, keys: &Keys) {
        self.until(keys, None, |all| {
            all.iter().any(|[_, _, evictions]| *evictions > 0)
        })
        .await;
        sleep(GRACE).await;
    }

    async fn enter(&self, keys: &Keys, kind: Kind, clear: impl Fn(Counts) -> bool) -> Pass<'_> {
        self.until(keys, Some(kind), |all| all.iter().copied().all(&clear))
            .await;
        Pass {
            traffic: self,
            keys: keys.clone(),
            kind,
        }
    }

    /// Waits until `holds`, and in the same step counts one more of `kind`.
    async fn until(&self, keys: &Keys, kind: Option<Kind>, holds: impl Fn(&[Counts]) -> bool) {
        loop {
            let changed = self.changed.notified();
            {
                let mut stores = self.stores.lock();
                let counts: Vec<_> = keys
                    .iter()
                    .filter_map(|key| stores.get(key).copied())
                    .collect();
                if holds(&counts) {
                    for (kind, key) in kind
                        .iter()
                        .flat_map(|kind| keys.iter().map(move |key| (kind, key)))
                    {
                        stores.entry(key.clone()).or_default()[*kind as usize] += 1;
                    }
                    return;
                }
            }
            changed.await;
        }
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let (mut stores, mut awaited) = (self.traffic.stores.lock(), self.kind != Kind::Delete);
        for key in self.keys.iter() {
            let Some(counts) = stores.get_mut(key) else {
                continue;
            };
            counts[self.kind as usize] -= 1;
            awaited |= counts[Kind::List as usize] > 0;
            if *counts == Counts::default() {
                stores.remove(key);
            }
        }
        if awaited {
            self.traffic.changed.notify_waiters();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    fn keys<const N: usize>(names: [&str; N]) -> Keys {
        names.map(Arc::from).into()
    }

    #[tokio::test]
    async fn a_due_list_pauses_new_deletes_on_its_store_and_waits_for_those_in_flight() {
        let (traffic, a, b) = (
            Traffic::default(),
            keys(["a", "shared"]),
            keys(["b", "shared"]),
        );
        let in_flight = traffic.delete(&a, false).await;

        let mut listing = pin!(traffic.list(&b, false));
        assert!(listing.as_mut().now_or_never().is_none());
        assert!(traffic.delete(&a, true).now_or_never().is_none());
        assert!(traffic.delete(&keys(["c"]), false).now_or_never().is_some());

        drop(in_flight);
        drop(listing.now_or_never().unwrap());
        assert!(traffic.delete(&a, false).now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_guard_takes_the_turn_from_a_run_within_a_second() {
        let (traffic, a) = (Traffic::default(), keys(["a"]));
        let mut overruled = pin!(traffic.overruled(&a));
        assert!(overruled.as_mut().now_or_never().is_none());

        let _evicting = traffic.evict(&a).await;

        tokio::time::timeout(Duration::from_secs(1), overruled)
            .await
            .unwrap();
        assert!(traffic.delete(&a, false).now_or_never().is_none());
        assert!(traffic.list(&a, false).now_or_never().is_none());
        assert!(traffic.delete(&a, true).now_or_never().is_some());
    }
}
