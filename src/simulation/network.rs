//! The brokers and sidecars as the product reaches them, with no sockets.

mod broker;
mod sidecar;

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{
    selection,
    story::{CAPACITY, Fault},
    world::{EPOCH_MS, Role, Snapshot, World},
};
use crate::{
    pinot::{
        BrokerApi, Class, Deletion, Endpoint, Failure, Fence, Network, Probe, ResponseId, Sink,
    },
    protocol::Query,
    retention::Writes,
};

const SECOND: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_millis(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// The world as one run, or the guard, reaches it with the token that it has read.
#[derive(Clone)]
pub struct Client {
    pub world: Arc<Mutex<World>>,
    role: Role,
    token: usize,
    broker: usize,
    /// Which of the broker's pods it dials.
    address: usize,
    connection: Arc<Mutex<Connection>>,
}

#[derive(Default)]
struct Connection {
    /// How often the broker had restarted when this was opened.
    restarts: Option<u64>,
    breaks: u64,
}

impl Client {
    pub fn new(world: &Arc<Mutex<World>>, role: Role) -> Self {
        Self {
            token: world.lock().token(),
            world: world.clone(),
            role,
            broker: 0,
            address: 0,
            connection: Arc::default(),
        }
    }

    pub fn clients(&self) -> (Self, Arc<dyn Network>) {
        let client = Self::new(&self.world, self.role);
        (client.clone(), Arc::new(client))
    }

    fn is_struck_by(&self, fault: Fault) -> bool {
        self.world.lock().has(self.broker, fault)
    }

    fn find<T>(&self, wanted: impl Fn(Fault) -> Option<T>) -> Option<T> {
        self.world.lock().faults(self.broker).find_map(wanted)
    }

    fn is_down(&self) -> bool {
        let world = self.world.lock();
        world.is_down(self.broker) || world.address(self.broker) != self.address
    }

    /// What a request to a broker that is down meets.
    fn outage(&self) -> Failure {
        match self.world.lock().story.proxy {
            true => Failure::new(Class::Gateway, "HTTP 502"),
            false => Failure::new(Class::Unreachable, "connection refused"),
        }
    }

    fn note_request(&self) {
        let world = &mut *self.world.lock();
        let time = world.time();
        if self.role == Role::Guard {
            world.brokers[self.broker].requests.push(time);
        }
    }

    /// Returns whether the connection that was open has broken.
    fn reconnect(&self) -> bool {
        let world = self.world.lock();
        let restarts = if world.story.proxy {
            0
        } else {
            world.brokers[self.broker].restarts
        };
        let connection = &mut *self.connection.lock();
        let is_broken = connection
            .restarts
            .replace(restarts)
            .is_some_and(|before| before != restarts);
        connection.breaks += u64::from(is_broken);
        is_broken
    }

    /// A request that costs the broker nothing. `None` if it is not answered in time.
    async fn ask(&self) -> Option<Result<(), Failure>> {
        self.note_request();
        self.ask_unnoted().await
    }

    async fn ask_unnoted(&self) -> Option<Result<(), Failure>> {
        self.reconnect();
        timeout(PROBE_TIMEOUT, self.arrive(STEP)).await.ok()
    }

    fn started_ms(&self) -> i64 {
        let world = self.world.lock();
        EPOCH_MS + world.story.clocks_ahead_ms[self.broker] - 1000
            + world.brokers[self.broker].restarts as i64
    }

    /// The guard is shown the store, or this broker's part of it.
    fn note_shown(&self, asked_ms: i64, is_sidecars: bool, is_sampled: bool) {
        let world = &mut *self.world.lock();
        let (store, time, now_ms) = (
            world.store_of(self.broker),
            world.time(),
            world.now_ms(self.broker),
        );
        let is_shown = |&broker: &usize| broker == self.broker || is_sidecars && world.story.shared;
        for broker in Vec::from_iter((0..world.story.brokers()).filter(is_shown)) {
            world.brokers[broker].last_shown = world.held_by(broker);
        }
        let (disk, log) = (&world.disks[store], &mut world.stores[store]);
        let is_guards = |id: u64| {
            let mut deleted = world.deleted.iter().rev();
            deleted.any(|it| (it.id, it.role) == (id, Role::Guard))
        };
        let lagging = disk.unnoticed.iter().filter(|_| is_sidecars);
        let lagging = lagging.map(|(&id, (_, file))| (id, (file.clone(), is_guards(id))));
        let snapshot = || Snapshot {
            now_ms: asked_ms,
            taken: Mutex::default(),
            responses: disk.responses.clone(),
            lagging: lagging.clone().collect(),
            writing: disk.writing(),
            is_sidecars,
            is_sampled,
        };
        match self.role {
            Role::Guard => {}
            Role::Run => return,
            Role::Free => return log.snapshots_for_free.push(snapshot().into()),
        }
        let shown = || {
            disk.responses
                .iter()
                .filter(|(_, file)| is_sidecars || file.owner == self.broker)
        };
        if let Some(first) = log.first_shown {
            let mut writes = Writes::default();
            for (_, file) in shown() {
                writes.add(
                    file.submitted_ms - now_ms + time.as_millis() as i64,
                    file.disk,
                );
            }
            writes.keep(first.as_millis() as i64 + 5000..=i64::MAX / 2);
            log.writes_shown.merge(&writes);
        }
        log.first_shown.get_or_insert(time);
        // A broker that lies is found out, unless its run has ended before it is next seen.
        let is_in_time = |told: &Duration| (*told + SECOND..*told + 30 * SECOND).contains(&time);
        // A sample tells of a response only if it was asked to, or else a lookup does.
        let is_told = !is_sampled || !world.story.old_sidecars;
        for (id, file) in shown().filter(|_| is_told) {
            if world.lies.get(&(Role::Guard, *id)).is_some_and(is_in_time) {
                world.lies.remove(&(Role::Guard, *id));
                world.brokers[file.owner].lie_shown = Some(time);
            }
        }
        if disk.size() <= CAPACITY * 3 / 8 && (!is_sidecars || disk.unnoticed.is_empty()) {
            log.crest = disk.size();
        }
        log.snapshots.insert(0, snapshot().into());
        // A look at a shared store has a listing of each broker, and late ones may follow it.
        log.snapshots.truncate(if world.story.shared {
            3 * world.story.brokers()
        } else {
            1
        });
    }
}

impl Network for Client {
    fn api(&self, endpoint: &Endpoint) -> Arc<dyn BrokerApi> {
        Arc::new(Self {
            broker: endpoint.url.host_str().unwrap()[1..].parse().unwrap(),
            address: usize::from(endpoint.url.port().unwrap() - 8000),
            connection: Arc::default(),
            ..self.clone()
        })
    }

    fn now_ms(&self) -> i64 {
        EPOCH_MS + self.world.lock().time().as_millis() as i64
    }

    fn credentials(&self) -> u64 {
        self.token as u64
    }
}

impl BrokerApi for Client {
    fn start_time(&self) -> BoxFuture<'_, Probe> {
        async {
            match self.ask().await {
                None => Probe::Silent,
                Some(Err(failure)) if failure.class == Class::Unreachable => {
                    Probe::Unreachable(failure)
                }
                Some(Err(failure)) if failure.class == Class::Gateway => Probe::Failed,
                Some(Err(failure)) => Probe::Refused(failure),
                Some(Ok(())) if self.is_struck_by(Fault::DeniesReads) => Probe::Denied,
                Some(Ok(())) => {
                    Probe::Started(Timestamp::from_millisecond(self.started_ms()).unwrap())
                }
            }
        }
        .boxed()
    }

    fn uptime(&self) -> BoxFuture<'_, Option<Duration>> {
        async {
            self.ask().await?.ok()?;
            let now_ms = self.world.lock().now_ms(self.broker);
            Some(Duration::from_secs(
                (now_ms - self.started_ms()) as u64 / 1000,
            ))
        }
        .boxed()
    }

    fn list<'a>(&'a self, sink: &'a mut dyn Sink) -> BoxFuture<'a, Result<(), Failure>> {
        async move {
            self.note_request();
            self.reconnect();
            let asked_ms = self.world.lock().now_ms(self.broker);
            let entries = tokio::spawn(self.clone().build_list()).await.unwrap()?;
            self.note_shown(asked_ms, false, false);
            entries.into_iter().for_each(|entry| sink.entry(entry));
            Ok(())
        }
        .boxed()
    }

    fn list_sidecar<'a>(
        &'a self,
        query: Query,
        sink: &'a mut dyn Sink,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        self.ask_sidecar(query, sink).boxed()
    }

    fn has<'a>(
        &'a self,
        id: &'a ResponseId,
        submitted_ms: i64,
    ) -> BoxFuture<'a, Result<bool, Failure>> {
        async move {
            let silent = || Failure::new(Class::TimedOut, "it does not answer");
            let id = id.to_string().parse().unwrap();
            // To ask whether a delete has worked is a part of that delete.
            if self
                .world
                .lock()
                .disk(self.broker)
                .responses
                .contains_key(&id)
            {
                self.note_request();
            }
            self.ask_unnoted().await.ok_or_else(silent)??;
            if self.is_struck_by(Fault::RefusesLookups) {
                return Err(Failure::new(Class::Unknown, "it answered with HTTP 403"));
            }
            let is_denied = self.is_struck_by(Fault::DeniesReads);
            let mut world = self.world.lock();
            let file = world.disk(self.broker).responses.get(&id);
            Ok(file.is_some_and(|file| is_denied || file.submitted_ms == submitted_ms))
        }
        .boxed()
    }

    fn delete<'a>(&'a self, id: &'a ResponseId, fence: &'a dyn Fence) -> BoxFuture<'a, Deletion> {
        async move {
            if self.reconnect() {
                return Deletion::Dropped;
            }
            if let Some(seconds) = self.find(|it| {
                if let Fault::SlowConnect(it) = it {
                    Some(it)
                } else {
                    None
                }
            }) {
                sleep(SECOND * seconds as u32).await;
            }
            if self.is_down() && self.outage().class == Class::Unreachable {
                self.note_request();
                sleep(STEP / 3).await;
                return Deletion::Unreachable(self.outage());
            } else if !fence.pass() {
                return Deletion::Fenced;
            }
            let id = id.to_string().parse().unwrap();
            self.world.lock().brokers[self.broker].deletes_sent += 1;
            let verdict = selection::check(&self.world.lock(), self.role, self.broker, id);
            match timeout(
                REQUEST_TIMEOUT,
                tokio::spawn(self.clone().carry_out(id, verdict)),
            )
            .await
            {
                Ok(deletion) => deletion.unwrap(),
                Err(_) => Deletion::Failed(Failure::new(Class::TimedOut, "the delete timed out")),
            }
        }
        .boxed()
    }

    fn breaks(&self) -> u64 {
        self.connection.lock().breaks
    }

    fn hang_up(&self) {}
}
