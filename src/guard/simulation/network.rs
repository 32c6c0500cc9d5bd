//! The brokers and sidecars as the product reaches them, with no sockets.
//!
//! A broker works on a request in a task of its own, so giving up on one does not undo it.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::{
    disk::{Disk, File},
    selection,
    story::{CAPACITY, Fault},
    world::{Deleted, EPOCH_MS, Role, Snapshot, World},
};
use crate::{
    guard::Connect,
    pinot::{
        BrokerApi, Class, Deletion, Endpoint, Entry, Failure, Fence, Network, Probe, ResponseId,
        Sink,
    },
    protocol::{FileSystem, Item, Overview, Query, Writer},
    retention::Writes,
    sidecar::sample,
    source::{Broker, Discover},
};

const SECOND: Duration = Duration::from_secs(1);
const STEP: Duration = Duration::from_millis(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const SIDECAR_TIMEOUT: Duration = Duration::from_secs(2);

/// The world as one run, or the guard, reaches it with the token that it has read.
#[derive(Clone)]
pub struct Client {
    world: Arc<Mutex<World>>,
    role: Role,
    token: usize,
    broker: usize,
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

    fn note_request(&self) {
        let world = &mut *self.world.lock();
        let time = world.time();
        if self.role == Role::Guard {
            world.brokers[self.broker].requests.push(time);
        }
    }

    /// Returns whether the connection that was open has broken.
    fn reconnect(&self) -> bool {
        let restarts = self.world.lock().brokers[self.broker].restarts;
        let connection = &mut *self.connection.lock();
        let is_broken = connection
            .restarts
            .replace(restarts)
            .is_some_and(|before| before != restarts);
        connection.breaks += u64::from(is_broken);
        is_broken
    }

    /// Waits until the broker gets to a request, and for `work` more.
    async fn arrive(&self, work: Duration) -> Result<(), Failure> {
        let restarts = self.world.lock().brokers[self.broker].restarts;
        let is_gone = || {
            let world = self.world.lock();
            world.is_down(self.broker) || world.brokers[self.broker].restarts != restarts
        };
        let delay = self.find(|fault| match fault {
            Fault::Slow(ms) => Some(Duration::from_millis(ms)),
            _ => None,
        });
        let mut left = work + delay.unwrap_or_default();
        while !is_gone() && (!left.is_zero() || self.is_struck_by(Fault::Frozen)) {
            let step = if left.is_zero() {
                SECOND
            } else {
                left.min(SECOND)
            };
            sleep(step).await;
            left = left.saturating_sub(step);
        }
        if is_gone() {
            sleep(STEP / 3).await;
            return Err(Failure::new(Class::Unreachable, "connection refused"));
        }
        match self.is_struck_by(Fault::RefusesLogin) || self.token != self.world.lock().token() {
            true => Err(Failure::new(
                Class::Unauthorized,
                "it refused the credentials (401)",
            )),
            false => Ok(()),
        }
    }

    /// A request that costs the broker nothing. `None` if it is not answered in time.
    async fn ask(&self) -> Option<Result<(), Failure>> {
        self.note_request();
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
        let (disk, log) = (&world.disks[store], &mut world.stores[store]);
        if self.role != Role::Guard {
            return;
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
        for (id, file) in shown().filter(|_| !world.story.shared && !is_sampled) {
            if world.lies.get(&(Role::Guard, *id)).is_some_and(is_in_time) {
                world.lies.remove(&(Role::Guard, *id));
                world.brokers[file.owner].lie_shown = Some(time);
            }
        }
        if disk.size() <= CAPACITY * 3 / 8 {
            log.crest = disk.size();
        }
        let snapshot = Snapshot {
            now_ms: asked_ms,
            taken: Mutex::default(),
            responses: disk.responses.clone(),
            writing: disk.writing(),
            is_sidecars,
            is_sampled,
        };
        log.snapshots.insert(0, snapshot.into());
        // A look at a shared store has a listing of each broker, and late ones may follow it.
        log.snapshots.truncate(if world.story.shared {
            3 * world.story.brokers()
        } else {
            1
        });
    }

    fn note_told(&self, id: u64, read_ms: Option<i64>) {
        let mut world = self.world.lock();
        let file = world.disk(self.broker).responses.get_mut(&id);
        if let Some(file) = file.filter(|file| file.owner == self.broker) {
            file.told_read_ms = read_ms;
        }
    }

    async fn build_list(self) -> Result<Vec<Entry>, Failure> {
        let (began, removals) = {
            let mut world = self.world.lock();
            (world.time(), world.disk(self.broker).removals)
        };
        let work = self.find(|fault| match fault {
            Fault::SlowList(seconds) | Fault::FailingList(seconds) => Some(SECOND * seconds as u32),
            _ => None,
        });
        let is_failing = self
            .find(|fault| matches!(fault, Fault::FailingList(_)).then_some(()))
            .is_some();
        let arrived = self.arrive(work.unwrap_or(4 * STEP)).await;
        let world = &mut *self.world.lock();
        let ended = world.time();
        if self.role == Role::Guard {
            world.brokers[self.broker].lists.push(began..ended);
        }
        arrived?;
        if world.has(self.broker, Fault::OutOfHeap) {
            return Err(Failure::new(Class::OutOfHeap, "Java heap space"));
        }
        let disk = world.disk(self.broker);
        if is_failing {
            return Err(Failure::new(Class::ServerError, "HTTP 500"));
        } else if disk.removals > removals {
            return Err(Failure::new(
                Class::MissingFile(disk.removals),
                "no such file",
            ));
        }
        let own = disk
            .responses
            .iter()
            .filter(|(_, file)| file.owner == self.broker);
        let entry = |(id, file): (&u64, &File)| {
            let stored = file.as_stored();
            Entry {
                id: ResponseId::parse(&id.to_string()),
                submitted_ms: Some(stored.submitted_ms),
                expires_ms: Some(stored.expires_ms),
                bytes: Some(stored.bytes),
                broker: stored.writer.broker,
                broker_host: stored.writer.host,
                tables: stored.writer.tables,
                ..Entry::default()
            }
        };
        Ok(own.map(entry).collect())
    }

    /// What the sidecar's real index and sampling make of the directory that it watches.
    fn sample(&self, query: Query) -> (Overview, Vec<Item<Arc<Writer>>>) {
        let elsewhere = self.find(|fault| match fault {
            Fault::SidecarElsewhere(responses) => Some(responses),
            _ => None,
        });
        let is_unreadable = self.is_struck_by(Fault::SidecarUnreadable);
        let world = &mut *self.world.lock();
        let (now_ms, file_system) = (world.now_ms(self.broker), world.story.file_system);
        let since_ms = query.since_ms.filter(|_| !world.story.old_sidecars);
        let mut former = Disk::new();
        for id in 0..elsewhere.unwrap_or(0) {
            let file = File {
                owner: self.broker,
                table: "former",
                submitted_ms: EPOCH_MS / 2,
                expires_ms: EPOCH_MS / 2 + 1,
                read_ms: None,
                told_read_ms: None,
                disk: 12 << 10,
            };
            former.hold((self.broker as u64) << 32 | (id + 1), file);
        }
        let is_on_a_copy = world.has(self.broker, Fault::SidecarOnACopy);
        if is_on_a_copy {
            let all = world.disk(self.broker).responses.iter();
            all.filter(|(_, file)| file.submitted_ms < EPOCH_MS)
                .for_each(|(&id, file)| former.hold(id, file.clone()));
        }
        let disk = match elsewhere.is_some() || is_unreadable || is_on_a_copy {
            true => &former,
            false => &*world.disk(self.broker),
        };
        let overview = Overview {
            age_ms: 0,
            writing_bytes: disk.writing(),
            unreadable: is_unreadable.into(),
            file_system: file_system.map(|all| FileSystem {
                free_bytes: all.size_bytes.saturating_sub(disk.size()),
                free_inodes: all.inodes.saturating_sub(3 * disk.responses.len() as u64),
                ..all
            }),
            ..disk.index.overview(now_ms, since_ms).unwrap()
        };
        // Naming fewer than was asked for lets stores of a few hundred responses have batches.
        let limit = query
            .limit
            .map(|limit| if limit >= 1024 { limit - 960 } else { limit });
        (overview, sample(&disk.index, limit.unwrap_or(usize::MAX)))
    }

    /// The broker's side of a delete.
    async fn carry_out(self, id: u64, verdict: Result<(), String>) -> Deletion {
        let sent = self.world.lock().time();
        let work = self.find(|fault| match fault {
            Fault::SlowDeletes(seconds) => Some(SECOND * seconds as u32),
            Fault::HungDelete if id as u32 == 1 => Some(2 * REQUEST_TIMEOUT),
            _ => None,
        });
        let is_hung = self.is_struck_by(Fault::HungDelete) && id as u32 == 1;
        {
            let world = &mut *self.world.lock();
            let store = world.store_of(self.broker);
            let is_slow = work.is_some() || world.has(self.broker, Fault::Frozen);
            let size = world.disks[store].responses.get(&id).map(|it| it.disk);
            world.stores[store].failed.insert(id);
            world.stores[store]
                .unanswered
                .extend(size.filter(|_| is_slow).map(|size| (id, size)));
        }
        let arrived = self.arrive(work.unwrap_or(STEP)).await;
        let lie = self.find(|fault| match fault {
            Fault::Lies(200) => Some(Deletion::Deleted),
            Fault::Lies(_) => Some(Deletion::Gone),
            _ => None,
        });
        let world = &mut *self.world.lock();
        let (store, time) = (world.store_of(self.broker), world.time());
        let is_answered = time - sent < REQUEST_TIMEOUT;
        if !is_answered || matches!(&arrived, Err(it) if it.class == Class::Unreachable) {
            world.unanswered.push(self.role);
        } else if lie.is_some() {
            world.lies.insert((self.role, id), time);
        }
        let answer = match (arrived, lie) {
            (Err(failure), _) => Deletion::Failed(failure),
            _ if is_hung || world.has(self.broker, Fault::FailingDeletes) => {
                // One that fails again after others have worked looks like a bad response.
                let (log, file) = (
                    &mut world.stores[store],
                    world.disks[store].responses.get(&id),
                );
                let suspect = file.filter(|_| log.outlived.contains(&id));
                log.unanswered.extend(suspect.map(|file| (id, file.disk)));
                Deletion::Failed(Failure::new(Class::ServerError, "Read-only file system"))
            }
            (Ok(()), Some(lie)) => {
                // Until a listing has shown the lie, it looks like a delete that works.
                let log = &mut world.brokers[self.broker];
                if self.role == Role::Guard
                    && log.lie_shown.is_some_and(|shown| time < shown + 5 * SECOND)
                {
                    log.requests.push(time);
                }
                return lie;
            }
            (Ok(()), None) => match world.disks[store].remove(id) {
                Some(file) => {
                    let log = &mut world.stores[store];
                    log.failed.remove(&id);
                    log.outlived.clone_from(&log.failed);
                    world
                        .wrongs
                        .extend(verdict.err().map(|why| format!("at {sent:?}, {why}")));
                    world.deleted.push(Deleted {
                        time,
                        role: self.role,
                        id,
                        file,
                        is_answered,
                    });
                    return Deletion::Deleted;
                }
                None => Deletion::Gone,
            },
        };
        if self.role == Role::Guard {
            world.brokers[self.broker].requests.push(time);
        }
        answer
    }
}

impl Connect for Client {
    type Clients = Self;

    async fn connect(&self) -> Result<(Self, Arc<dyn Network>), String> {
        Ok(self.clients())
    }
}

impl Discover for Client {
    async fn brokers(&self) -> Result<crate::source::Members, Failure> {
        thread_local! {
            static URLS: [url::Url; 3] = [0, 1, 2].map(|number| format!("http://b{number}").parse().unwrap());
        }
        let world = self.world.lock();
        let broker = |number: usize| {
            let url = URLS.with(|urls| urls[number].clone());
            Broker {
                capacity: Some(Ok(CAPACITY)),
                ..Broker::new(format!("b{number}"), Ok(Endpoint { url, address: None }))
            }
        };
        let present = (0..world.story.brokers()).filter(|&it| !world.has(it, Fault::Absent));
        Ok(present.map(broker).collect::<Vec<_>>().into())
    }
}

impl Network for Client {
    fn api(&self, endpoint: &Endpoint) -> Arc<dyn BrokerApi> {
        Arc::new(Self {
            broker: endpoint.url.host_str().unwrap()[1..].parse().unwrap(),
            connection: Arc::default(),
            ..self.clone()
        })
    }

    fn now_ms(&self) -> i64 {
        EPOCH_MS + self.world.lock().time().as_millis() as i64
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
        async move {
            sleep(STEP).await;
            if self.is_struck_by(Fault::SidecarDead) || self.is_struck_by(Fault::Absent) {
                return Err(Failure::new(Class::Unreachable, "connection refused"));
            } else if self.is_struck_by(Fault::SidecarRefusesToken) {
                return Err(Failure::new(
                    Class::Unauthorized,
                    "it refused the token (401)",
                ));
            } else if self.is_struck_by(Fault::SidecarFrozen) {
                sleep(SIDECAR_TIMEOUT).await;
                return Err(Failure::new(
                    Class::TimedOut,
                    "the request timed out after 2s",
                ));
            }
            let (overview, items) = self.sample(query);
            if query.limit >= Some(1024) {
                self.note_shown(
                    overview.now_ms,
                    true,
                    items.iter().any(|item| item.batch.is_some()),
                );
            }
            let delay = self.find(|fault| match fault {
                Fault::SidecarSlow(ms) => Some(Duration::from_millis(ms)),
                _ => None,
            });
            sleep(delay.unwrap_or_default()).await;
            sink.overview(overview)?;
            for item in items {
                let Item {
                    id,
                    submitted_ms,
                    expires_ms,
                    bytes,
                    disk_bytes,
                    read_ms,
                    batch,
                    writer,
                } = item;
                if query.limit.is_none_or(|limit| limit >= 1024) && batch.is_none() {
                    self.note_told(id.parse().unwrap(), read_ms);
                }
                let writer = Writer::clone(&writer);
                sink.entry(
                    Item {
                        id,
                        submitted_ms,
                        expires_ms,
                        bytes,
                        disk_bytes,
                        read_ms,
                        batch,
                        writer,
                    }
                    .into(),
                );
            }
            Ok(())
        }
        .boxed()
    }

    fn has<'a>(
        &'a self,
        id: &'a ResponseId,
        submitted_ms: i64,
    ) -> BoxFuture<'a, Result<bool, Failure>> {
        async move {
            let silent = || Failure::new(Class::TimedOut, "it does not answer");
            self.ask().await.ok_or_else(silent)??;
            let is_denied = self.is_struck_by(Fault::DeniesReads);
            let mut world = self.world.lock();
            let file = world
                .disk(self.broker)
                .responses
                .get(&id.to_string().parse().unwrap());
            Ok(file.is_some_and(|file| is_denied || file.submitted_ms == submitted_ms))
        }
        .boxed()
    }

    fn delete<'a>(&'a self, id: &'a ResponseId, fence: &'a dyn Fence) -> BoxFuture<'a, Deletion> {
        async move {
            if self.reconnect() {
                return Deletion::Dropped;
            } else if self.world.lock().is_down(self.broker) {
                self.note_request();
                sleep(STEP / 3).await;
                return Deletion::Unreachable(Failure::new(
                    Class::Unreachable,
                    "connection refused",
                ));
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
