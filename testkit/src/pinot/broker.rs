//! A broker and its response store.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::endpoint::{Endpoint, Resources};
use super::gate::{Gate, Gauge};
use super::list::Version;
use super::log::{Outcome, Request};
use super::reply::Reply;
use super::routes::{self, PORT, Settings};
use super::server::{self, RUNTIME};
use super::store::{Response, Store, Stored, now_ms};

/// A simulated Pinot broker. Clones are handles to the same broker.
#[derive(Clone)]
pub struct Broker {
    endpoint: Arc<Endpoint>,
    pub(super) resources: Arc<BrokerResources>,
    fillers: Arc<Mutex<JoinSet<()>>>,
}

pub(super) struct BrokerResources {
    settings: Mutex<Settings>,
    store: Mutex<Store>,
    deletes: Gate,
    lists: Gate,
    in_flight: Gauge,
}

impl Deref for Broker {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Broker {
    /// An empty Pinot 1.5 broker that answers at once, on port 8099 of an address of its own.
    pub fn start() -> Self {
        let socket = server::bind_anew(PORT);
        let address = socket.local_addr().expect("a bound socket");
        let resources = Arc::new(BrokerResources {
            settings: Mutex::new(Settings {
                version: Version::V1_5,
                host: address.ip().to_string(),
                workers: None,
                repeats_entries: false,
            }),
            store: Mutex::default(),
            deletes: Gate::new(),
            lists: Gate::new(),
            in_flight: Gauge::default(),
        });
        Self {
            endpoint: Arc::new(Endpoint::start(socket, resources.clone())),
            resources,
            fillers: Arc::default(),
        }
    }

    /// A broker with so many expired and live responses.
    pub fn holding(expired: usize, live: usize) -> Self {
        let broker = Self::start();
        broker.add(expired, Response::expired());
        broker.add(live, Response::live());
        broker
    }

    /// Answers as this version does.
    pub fn set_version(&self, version: Version) {
        self.resources.settings.lock().version = version;
    }

    /// Sets the `brokerHost` of its entries, which is its first IP address until then.
    pub fn set_host(&self, host: &str) {
        self.resources.settings.lock().host = host.into();
    }

    /// Its name in Pinot, which a move to a new address does not change.
    pub fn instance_name(&self) -> String {
        format!("Broker_{}_{PORT}", self.resources.settings.lock().host)
    }

    /// Serves `workers` requests at a time, in order of arrival, each in `time`.
    pub fn set_workers(&self, workers: usize, time: Duration) {
        self.resources.settings.lock().workers = Some((Arc::new(Semaphore::new(workers)), time));
    }

    /// Adds responses a millisecond apart in age, and returns their ids, oldest first.
    pub fn add(&self, count: usize, response: Response) -> Vec<String> {
        let ids = self.resources.store.lock().add(count, &response);
        ids.map(|id| id.to_string()).collect()
    }

    /// Lists this entry exactly as given. It is not counted as expired or live.
    pub fn add_verbatim(&self, entry: Value) {
        self.resources.store.lock().verbatim.push(entry);
    }

    /// Adds such a response every so often, until [`stop_filling`](Self::stop_filling).
    pub fn keep_filling(&self, every: Duration, response: Response) {
        let resources = self.resources.clone();
        let fill = async move {
            let mut ticks = tokio::time::interval(every);
            loop {
                ticks.tick().await;
                resources.store.lock().add(1, &response);
            }
        };
        self.fillers.lock().spawn_on(fill, RUNTIME.handle());
    }

    /// Ends every [`keep_filling`](Self::keep_filling).
    pub fn stop_filling(&self) {
        self.fillers.lock().abort_all();
    }

    /// Empties the store, as the restart of a container does. Before 1.5, ids then start again.
    pub fn wipe(&self) {
        let reuse_ids = self.resources.settings.lock().version < Version::V1_5;
        self.resources.store.lock().wipe(reuse_ids);
    }

    /// Lets another cleaner win half the races for expired responses: of every four DELETEs one
    /// gets 404, and one the 500 of a response that vanished under it.
    pub fn race_with_cleaner(&self) {
        self.resources.store.lock().raced = true;
    }

    /// Removes all that has expired, now, as Pinot's own cleaner would. Returns how many.
    pub fn run_cleaner(&self) -> usize {
        self.resources.store.lock().remove_expired(now_ms())
    }

    /// Lists every entry twice.
    pub fn repeat_entries(&self) {
        self.resources.settings.lock().repeats_entries = true;
    }

    /// Lets `count` more DELETEs through, and holds the rest until [`release`](Self::release).
    pub fn hold_deletes_after(&self, count: usize) {
        self.resources.deletes.allow(count);
    }

    /// Holds lists until [`release`](Self::release).
    pub fn hold_lists(&self) {
        self.resources.lists.allow(0);
    }

    /// Answers what is held, and holds no more.
    pub fn release(&self) {
        self.resources.deletes.allow(usize::MAX);
        self.resources.lists.allow(usize::MAX);
    }

    /// How many requests are held now.
    pub fn held(&self) -> usize {
        self.resources.deletes.held() + self.resources.lists.held()
    }

    /// Waits until `count` requests are held. Panics if they never are.
    pub async fn until_held(&self, count: usize) {
        self.until(&format!("{count} held requests"), || self.held() >= count)
            .await;
    }

    /// Waits until nothing expired is left. Panics if that never happens.
    pub async fn until_clean(&self) {
        self.until("its last expired response go", || self.expired() == 0)
            .await;
    }

    /// How many expired responses it holds.
    pub fn expired(&self) -> usize {
        let now = now_ms();
        self.count(|stored| !stored.is_live(now))
    }

    /// How many unexpired responses it holds.
    pub fn live(&self) -> usize {
        let now = now_ms();
        self.count(|stored| stored.is_live(now))
    }

    fn count(&self, wanted: impl Fn(&Stored) -> bool) -> usize {
        let store = self.resources.store.lock();
        store.responses.values().filter(|s| wanted(s)).count()
    }

    /// The ids of the responses it holds, in the order they were added.
    pub fn ids(&self) -> Vec<String> {
        let store = self.resources.store.lock();
        store.responses.keys().map(u64::to_string).collect()
    }

    /// The size of the responses it holds.
    pub fn bytes(&self) -> u64 {
        let store = self.resources.store.lock();
        store.responses.values().map(|stored| stored.bytes).sum()
    }

    /// How many responses clients have removed.
    pub fn deleted(&self) -> usize {
        self.removals().count()
    }

    /// How many unexpired responses clients have removed.
    pub fn deleted_live(&self) -> usize {
        self.removals().filter(|&(live, _)| live).count()
    }

    /// The size of the responses that clients have removed.
    pub fn bytes_freed(&self) -> u64 {
        self.removals().map(|(_, bytes)| bytes).sum()
    }

    fn removals(&self) -> impl Iterator<Item = (bool, u64)> {
        let deletes = self.deletes().into_iter();
        deletes.filter_map(|request| match request.outcome {
            Outcome::Deleted { live, bytes } => Some((live, bytes)),
            _ => None,
        })
    }

    /// The most requests that it ever had to answer at once.
    pub fn peak_in_flight(&self) -> usize {
        self.resources.in_flight.peak()
    }
}

impl Resources for BrokerResources {
    fn answer<'a>(
        &'a self,
        request: &'a Request,
        path: &'a str,
    ) -> BoxFuture<'a, (Outcome, Reply)> {
        Box::pin(async move {
            let _in_flight = self.in_flight.count();
            if request.is_delete() {
                self.deletes.pass().await;
            } else if request.is_list() {
                self.lists.pass().await;
            }
            let settings = self.settings.lock().clone();
            if let Some((workers, time)) = &settings.workers {
                let _worker = workers.acquire().await;
                tokio::time::sleep(*time).await;
            }
            routes::answer(&self.store, &settings, request.method.as_str(), path)
        })
    }
}
