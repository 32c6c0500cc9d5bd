//! A broker and its response store.

use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::endpoint::Endpoint;
use super::fault::{Fault, On};
use super::front::Resources;
use super::list::Version;
use super::log::Outcome;
use super::mirror::Mirror;
use super::response::{Damage, Response, millis};
use super::routes::{PORT, Routes};
use super::server::{self, RUNTIME};
use super::store::{Owner, Store, Stored, disk_bytes};

/// A simulated Pinot broker. Clones are handles to the same broker.
#[derive(Clone)]
pub struct Broker {
    endpoint: Arc<Endpoint>,
    pub(super) routes: Arc<Routes>,
    clients: Arc<Mutex<JoinSet<()>>>,
}

impl Deref for Broker {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl Broker {
    /// About what a real broker's list takes for each response, for
    /// [`set_list_cost`](Self::set_list_cost).
    pub const LIST_COST: Duration = Duration::from_micros(150);

    /// An empty Pinot 1.5 broker that answers at once, on port 8099 of an address of its own.
    pub fn start() -> Self {
        Self::on(Arc::default())
    }

    /// A new broker on the same data directory. Each lists and counts only its own responses, but
    /// gets and deletes any, also those of one that has stopped.
    pub fn sharing_its_store(&self) -> Self {
        Self::on(self.routes.store.clone())
    }

    fn on(store: Arc<Mutex<Store>>) -> Self {
        let socket = server::bind_anew(PORT);
        let address = socket.local_addr().expect("a bound socket");
        let routes = Arc::new(Routes::new(store, address.ip().to_string()));
        Self {
            endpoint: Arc::new(Endpoint::start(socket, routes.clone())),
            routes,
            clients: Arc::default(),
        }
    }

    fn store(&self) -> MutexGuard<'_, Store> {
        self.routes.store.lock()
    }

    /// A broker with so many expired and live responses.
    pub fn holding(expired: usize, live: usize) -> Self {
        let broker = Self::start();
        broker.add(expired, Response::expired());
        broker.add(live, Response::live());
        broker
    }

    /// A folder with `data` and `temp`, which follows its store from now on, a moment behind.
    pub fn on_disk(&self) -> PathBuf {
        let (weak, mut store) = (Arc::downgrade(&self.routes.store), self.store());
        if let Some(root) = &store.on_disk {
            return root.clone();
        }
        let mut mirror = Mirror::new();
        mirror.follow(&store).expect("a writable folder");
        let root = store.on_disk.insert(mirror.root.clone()).clone();
        std::thread::spawn(move || {
            while weak
                .upgrade()
                .is_some_and(|store| mirror.follow(&store.lock()).is_ok())
            {
                std::thread::sleep(Duration::from_millis(25));
            }
            let _ = std::fs::remove_dir_all(mirror.root);
        });
        root
    }

    /// Answers as this version does.
    pub fn set_version(&self, version: Version) {
        self.routes.settings.lock().version = version;
    }

    /// Sets the `brokerHost` of its entries, which is its first IP address until then.
    pub fn set_host(&self, host: &str) {
        self.store().hosts[self.routes.owner] = host.into();
    }

    /// Sets its clock ahead of this machine's. Its start time moves too, so call this first.
    /// Responses are dated by that clock, and expire by it.
    pub fn set_clock_ahead(&self, by: Duration) {
        self.store().skews.insert(self.routes.owner, millis(by));
    }

    /// Like [`set_clock_ahead`](Self::set_clock_ahead), but sets the clock behind.
    pub fn set_clock_behind(&self, by: Duration) {
        self.store().skews.insert(self.routes.owner, -millis(by));
    }

    /// Its name in Pinot, which a move to a new address does not change.
    pub fn instance_name(&self) -> String {
        format!("Broker_{}_{PORT}", self.store().hosts[self.routes.owner])
    }

    /// Serves `workers` requests at a time, in order of arrival, each in `time`.
    pub fn set_workers(&self, workers: usize, time: Duration) {
        self.routes.settings.lock().workers = Some((Arc::new(Semaphore::new(workers)), time));
    }

    /// Makes a list take this long for each response in the directory. It then fails as Pinot's
    /// does, with 500, if anyone removes a response meanwhile.
    pub fn set_list_cost(&self, each: Duration) {
        self.routes.settings.lock().list_cost = each;
    }

    /// Makes a list of more than so many responses fail with `Java heap space`.
    pub fn set_heap(&self, responses: usize) {
        self.routes.settings.lock().heap = responses;
    }

    /// Adds responses a millisecond apart in age, and returns their ids, oldest first.
    pub fn add(&self, count: usize, response: Response) -> Vec<String> {
        let ids = self.store().add(self.routes.owner, count, &response);
        ids.map(|id| id.to_string()).collect()
    }

    /// Stores a response under an id that was used before, in place of any that still has it.
    pub fn add_as(&self, id: &str, response: Response) {
        let id = number(id);
        self.store().write(self.routes.owner, id..id + 1, &response);
    }

    /// Removes a response with no request in the log, as another client would.
    pub fn remove(&self, id: &str) {
        let removed = self.store().responses.remove(&number(id));
        assert!(removed.is_some(), "there is no response {id}");
    }

    /// Damages a response's files. It still counts as expired or live.
    pub fn damage(&self, id: &str, damage: Damage) {
        let mut store = self.store();
        let stored = store.responses.get_mut(&number(id));
        stored.expect("a stored response").damage = Some(damage);
    }

    /// Removes the data directory itself, so that lists fail until a response is written.
    pub fn remove_directory(&self) {
        let mut store = self.store();
        store.wipe(false);
        store.removed = true;
    }

    /// Lists this entry exactly as given. It is not counted as expired or live.
    pub fn add_verbatim(&self, entry: Value) {
        self.store().verbatim.push(entry);
    }

    /// Adds such a response every so often, while it holds fewer than `most` of any kind, until
    /// [`stop_filling`](Self::stop_filling).
    pub fn keep_filling(&self, every: Duration, response: Response, most: usize) {
        self.keep(every, move |store, owner| {
            if store.responses.len() < most {
                store.add(owner, 1, &response);
            }
        });
    }

    /// Removes its oldest live response every so often, as clients do that close their cursors,
    /// until [`stop_filling`](Self::stop_filling).
    pub fn keep_closing(&self, every: Duration) {
        self.keep(every, |store, owner| {
            let now = store.now(owner);
            let oldest = store.owned_by(owner).find(|stored| stored.is_live(now));
            if let Some(id) = oldest.map(|stored| stored.id) {
                store.responses.remove(&id);
            }
        });
    }

    fn keep(&self, every: Duration, change: impl Fn(&mut Store, Owner) + Send + 'static) {
        let routes = self.routes.clone();
        let client = async move {
            let mut ticks = tokio::time::interval(every);
            loop {
                ticks.tick().await;
                change(&mut routes.store.lock(), routes.owner);
            }
        };
        self.clients.lock().spawn_on(client, RUNTIME.handle());
    }

    /// Ends every [`keep_filling`](Self::keep_filling) and [`keep_closing`](Self::keep_closing).
    pub fn stop_filling(&self) {
        self.clients.lock().abort_all();
    }

    /// Empties the store and changes the start time, as the restart of a container does, but keeps
    /// its connections. Before 1.5, ids then start again.
    pub fn wipe(&self) {
        self.routes.restarted();
        let reuse_ids = self.routes.settings.lock().version < Version::V1_5;
        self.store().wipe(reuse_ids);
    }

    /// Lets another cleaner win half the races for expired responses: of every four DELETEs one
    /// gets 404, and one the 500 of a response that vanished under it.
    pub fn race_with_cleaner(&self) {
        self.store().raced = true;
    }

    /// Removes all that has expired, now, as Pinot's own cleaner would. Returns how many.
    pub fn run_cleaner(&self) -> usize {
        let now = self.routes.now();
        self.store().remove_expired(self.routes.owner, now)
    }

    /// Answers 403 to the GET of any response. Pinot does so only for one that it has, and so
    /// `tells_ids_apart`. A gateway does so for an id that nobody uses too.
    pub fn deny_responses(&self, tells_ids_apart: bool) {
        if tells_ids_apart {
            let unused = On::Path("/responseStore/9000000000000000000");
            self.fail(unused, Fault::status(404, ""));
        }
        self.fail(On::Response, Fault::status(403, ""));
    }

    /// Lists every entry twice.
    pub fn repeat_entries(&self) {
        self.routes.settings.lock().repeats_entries = true;
    }

    /// Lets `count` more DELETEs through, and holds the rest until [`release`](Self::release).
    pub fn hold_deletes_after(&self, count: usize) {
        self.routes.deletes.allow(count);
    }

    /// Holds lists until [`release`](Self::release).
    pub fn hold_lists(&self) {
        self.routes.lists.allow(0);
    }

    /// Holds lists once they have walked the directory. One fails with 500 if a response is removed
    /// before the [`release`](Self::release).
    pub fn hold_lists_midway(&self) {
        self.routes.midway.allow(0);
    }

    /// Answers what is held, and holds no more.
    pub fn release(&self) {
        self.routes.deletes.allow(usize::MAX);
        self.routes.lists.allow(usize::MAX);
        self.routes.midway.allow(usize::MAX);
    }

    /// How many requests are held now.
    pub fn held(&self) -> usize {
        self.routes.deletes.held() + self.routes.lists.held() + self.routes.midway.held()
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
        let now = self.routes.now();
        self.count(|stored| !stored.is_live(now))
    }

    /// How many unexpired responses it holds.
    pub fn live(&self) -> usize {
        let now = self.routes.now();
        self.count(|stored| stored.is_live(now))
    }

    fn count(&self, wanted: impl Fn(&Stored) -> bool) -> usize {
        let store = self.store();
        store
            .owned_by(self.routes.owner)
            .filter(|s| wanted(s))
            .count()
    }

    /// The ids of the responses it holds, in the order they were added.
    pub fn ids(&self) -> Vec<String> {
        let store = self.store();
        let own = store.owned_by(self.routes.owner);
        own.map(|stored| stored.id.to_string()).collect()
    }

    /// The size of the responses it holds.
    pub fn bytes(&self) -> u64 {
        let store = self.store();
        store.owned_by(self.routes.owner).map(|s| s.bytes).sum()
    }

    /// What its data directory takes on a disk with blocks of 4 KiB, whoever wrote to it.
    pub fn disk_bytes(&self) -> u64 {
        self.store()
            .responses
            .values()
            .map(Stored::disk_bytes)
            .sum()
    }

    /// How many responses clients have removed.
    pub fn deleted(&self) -> usize {
        self.removals().count()
    }

    /// How many unexpired responses clients have removed.
    pub fn deleted_live(&self) -> usize {
        self.removals().filter(|&(live, _)| live).count()
    }

    /// The size on disk of the responses that clients have removed.
    pub fn bytes_freed(&self) -> u64 {
        self.removals().map(|(_, bytes)| disk_bytes(bytes)).sum()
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
        self.routes.in_flight.peak()
    }
}

fn number(id: &str) -> u64 {
    id.parse().expect("an id that the simulator issued")
}
