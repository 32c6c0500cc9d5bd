//! Brokers and sidecars with no sockets. Each checks every delete that reaches it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{
    guard::Connect,
    pinot::{
        Class, Deletion, Endpoint, Entry, Failure, Fence, Link, Network, Probe, ResponseId, Sink,
    },
    protocol::{BrokerId, Overview},
    source::{Broker, Discover},
};

pub const MI: u64 = 1 << 20;
pub const CAPACITY: u64 = 100 * MI;
pub const MAX_AGE_MS: i64 = 600_000;
const EPOCH_MS: i64 = 1_800_000_000_000;
const STEP: Duration = Duration::from_millis(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    /// One list takes this many seconds, and then succeeds or fails.
    SlowList(u64, bool),
    HungLists,
    /// The delete of the broker's first response never ends.
    HungDelete,
    /// Every delete fails like this.
    Deletes(Class, &'static str),
    /// It is unreachable, and comes back empty, with its old ids to give out again.
    Restart,
    /// It is not among the policy's brokers, and writes nothing.
    Absent,
    /// The token changes in Pinot and in the Secret together.
    NewToken,
    SidecarDown,
}

#[derive(Debug, Clone, Default)]
pub struct Script {
    /// In MiB a second.
    pub rate: u64,
    /// A fault, and the seconds in which it holds.
    pub fault: Option<(Fault, std::ops::Range<u64>)>,
    pub clock_ahead_ms: i64,
}

#[derive(Debug, Clone)]
pub struct Stored {
    pub owner: usize,
    pub submitted_ms: i64,
    pub disk: u64,
    pub table: &'static str,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Guard,
    Run,
    Free,
}

#[derive(Debug, Default)]
pub struct Node {
    pub script: Script,
    pub peak: u64,
    next_id: u64,
    restarts: i64,
    is_fault_spent: bool,
    /// When the guard last listed it, and the size of its own responses then.
    pub looked: Option<(Instant, u64)>,
    /// When the guard last began a look at its store, and what others have removed from that since.
    look_began: Option<(Instant, u64)>,
}

#[derive(Debug)]
pub struct State {
    pub start: Instant,
    pub shared: bool,
    pub nodes: Vec<Node>,
    pub responses: BTreeMap<u64, Stored>,
    /// When each of our deletes took effect, by whom, and on whose response.
    pub deletes: Vec<(Duration, Role, usize)>,
    /// Of responses that no age rule selects.
    pub evictions: u64,
    removals: Vec<u64>,
}

#[derive(Clone)]
pub struct World(pub Arc<Mutex<State>>);

impl State {
    pub fn new(shared: bool, scripts: Vec<Script>) -> Self {
        let node = |script| Node {
            script,
            ..Node::default()
        };
        Self {
            start: Instant::now(),
            shared,
            removals: vec![0; scripts.len()],
            nodes: scripts.into_iter().map(node).collect(),
            responses: BTreeMap::new(),
            deletes: Vec::new(),
            evictions: 0,
        }
    }

    pub fn fault(&self, node: usize) -> Option<Fault> {
        let (fault, seconds) = self.nodes[node].script.fault.clone()?;
        seconds
            .contains(&self.start.elapsed().as_secs())
            .then_some(fault)
    }

    fn has_begun(&self, node: usize, wanted: Fault) -> bool {
        let fault = self.nodes[node].script.fault.as_ref();
        fault.is_some_and(|(it, seconds)| {
            *it == wanted && self.start.elapsed().as_secs() >= seconds.start
        })
    }

    fn token(&self) -> bool {
        (0..self.nodes.len()).any(|node| self.has_begun(node, Fault::NewToken))
    }

    fn now_ms(&self, node: usize) -> i64 {
        EPOCH_MS + self.start.elapsed().as_millis() as i64 + self.nodes[node].script.clock_ahead_ms
    }

    fn shares(&self, node: usize, other: usize) -> bool {
        self.shared || node == other
    }

    pub fn size(&self, node: usize) -> u64 {
        let store = self
            .responses
            .values()
            .filter(|it| self.shares(node, it.owner));
        store.map(|stored| stored.disk).sum()
    }

    pub fn write(&mut self, node: usize, age_ms: i64, disk: u64, table: &'static str) {
        if self.has_begun(node, Fault::Restart) && self.nodes[node].restarts == 0 {
            let ids = Vec::from_iter(
                self.responses
                    .keys()
                    .copied()
                    .filter(|id| *id >> 32 == node as u64),
            );
            ids.into_iter().for_each(|id| self.remove(id, None));
            (self.nodes[node].restarts, self.nodes[node].next_id) = (1, 0);
        }
        let stored = Stored {
            owner: node,
            submitted_ms: self.now_ms(node) - age_ms,
            disk,
            table,
        };
        self.nodes[node].next_id += 1;
        self.responses
            .insert((node as u64) << 32 | self.nodes[node].next_id, stored);
        self.nodes[node].peak = self.nodes[node].peak.max(self.size(node));
    }

    /// `sent` is when the guard sent the delete, if it is the guard's.
    pub fn remove(&mut self, id: u64, sent: Option<Instant>) {
        let stored = self.responses.remove(&id).unwrap();
        for node in 0..self.nodes.len() {
            if self.shares(node, stored.owner) {
                self.removals[node] += 1;
                let look = self.nodes[node].look_began.as_mut();
                if let Some((_, removed)) =
                    look.filter(|(began, _)| sent.is_none_or(|sent| sent <= *began))
                {
                    *removed += stored.disk;
                }
            }
        }
    }

    /// Promise 5. A live response may be deleted only for `freeTo`, or by the guard from a store that
    /// is above the low mark, counting nothing that was gone before the last look began.
    fn check(&mut self, node: usize, stored: &Stored, role: Role) {
        if self.now_ms(stored.owner) - stored.submitted_ms >= MAX_AGE_MS || role == Role::Free {
            return;
        }
        self.evictions += 1;
        assert_eq!(role, Role::Guard, "a run deleted {stored:?}");
        let (_, removed) = self.nodes[node].look_began.unwrap();
        assert!(
            self.nodes.iter().any(|it| it.peak >= CAPACITY * 8 / 10),
            "no store was at the high mark"
        );
        assert!(
            self.size(node) + removed > CAPACITY * 6 / 10,
            "{stored:?} was evicted from a store that had room"
        );
    }

    fn entry(&self, id: u64, stored: &Stored) -> Entry {
        let host = format!("b{}", stored.owner);
        Entry {
            id: ResponseId::parse(&id.to_string()),
            submitted_ms: Some(stored.submitted_ms),
            expires_ms: Some(stored.submitted_ms + 3_600_000),
            bytes: Some(stored.disk - 8192),
            broker: Some(BrokerId::of(&host)),
            broker_host: Some(host),
            tables: Some(vec![stored.table.into()]),
            ..Entry::default()
        }
    }
}

/// The world as one run, or the guard, reaches it with the token that it has read.
#[derive(Clone)]
pub struct Client {
    world: World,
    role: Role,
    token: bool,
    node: usize,
    /// Whether the broker had restarted when this last connected.
    connected: Arc<Mutex<bool>>,
}

impl World {
    pub fn clients(&self, role: Role) -> (World, Arc<dyn Network>) {
        let client = Client {
            world: self.clone(),
            role,
            token: self.0.lock().token(),
            node: 0,
            connected: Arc::default(),
        };
        (self.clone(), Arc::new(client))
    }
}

impl Connect for World {
    type Clients = Self;

    async fn connect(&self) -> Result<(Self, Arc<dyn Network>), String> {
        Ok(self.clients(Role::Guard))
    }

    fn explain_empty(&self) -> String {
        "there is no broker".into()
    }
}

impl Discover for World {
    async fn brokers(&self) -> Result<Vec<Broker>, Failure> {
        let state = self.0.lock();
        let broker = |node| {
            let url = format!("http://b{node}").parse().unwrap();
            Broker {
                capacity: Some(Ok(CAPACITY)),
                ..Broker::new(format!("b{node}"), Ok(Endpoint { url, address: None }))
            }
        };
        let present =
            (0..state.nodes.len()).filter(|&node| state.fault(node) != Some(Fault::Absent));
        Ok(present.map(broker).collect())
    }
}

impl Network for Client {
    fn link(&self, endpoint: &Endpoint) -> Arc<dyn Link> {
        Arc::new(Self {
            node: endpoint.url.host_str().unwrap()[1..].parse().unwrap(),
            connected: Arc::default(),
            ..self.clone()
        })
    }

    fn now_ms(&self) -> i64 {
        EPOCH_MS + self.world.0.lock().start.elapsed().as_millis() as i64
    }
}

impl Client {
    fn reach(&self) -> Result<(), Failure> {
        let state = self.world.0.lock();
        match state.fault(self.node) {
            Some(Fault::Restart | Fault::Absent) => {
                Err(Failure::new(Class::Unreachable, "connection refused"))
            }
            _ if self.token != state.token() => Err(Failure::new(Class::Unauthorized, "401")),
            _ => Ok(()),
        }
    }

    fn has_restarted(&self) -> bool {
        self.world.0.lock().has_begun(self.node, Fault::Restart)
    }

    fn send(&self, sink: &mut dyn Sink, wanted: impl Fn(&State, usize) -> bool) {
        let mut state = self.world.0.lock();
        let all = || state.responses.iter();
        (all().filter(|(_, it)| wanted(&state, it.owner)))
            .for_each(|(&id, it)| sink.entry(state.entry(id, it)));
        let own = all()
            .filter(|(_, it)| it.owner == self.node)
            .map(|(_, it)| it.disk)
            .sum();
        if self.role == Role::Guard {
            state.nodes[self.node].looked = Some((Instant::now(), own));
        }
    }

    fn started_ms(&self) -> i64 {
        let ahead = self.world.0.lock().nodes[self.node].script.clock_ahead_ms;
        EPOCH_MS + ahead - 1000 + i64::from(self.has_restarted())
    }
}

impl Link for Client {
    fn start_time(&self) -> BoxFuture<'_, Probe> {
        let mut state = self.world.0.lock();
        for node in 0..state.nodes.len() {
            if self.role == Role::Guard && state.shares(self.node, node) {
                state.nodes[node].look_began = Some((Instant::now(), 0));
            }
        }
        let answer = async {
            sleep(STEP).await;
            *self.connected.lock() = self.has_restarted();
            match self.reach() {
                Err(failure) if failure.class == Class::Unreachable => Probe::Unreachable(failure),
                Err(_) => Probe::Denied,
                Ok(()) => Probe::Started(Timestamp::from_millisecond(self.started_ms()).unwrap()),
            }
        };
        answer.boxed()
    }

    fn uptime(&self) -> BoxFuture<'_, Option<Duration>> {
        let now_ms = self.world.0.lock().now_ms(self.node);
        let uptime = Duration::from_secs((now_ms - self.started_ms()) as u64 / 1000);
        async move { Some(uptime) }.boxed()
    }

    fn list<'a>(&'a self, sink: &'a mut dyn Sink) -> BoxFuture<'a, Result<(), Failure>> {
        async move {
            self.reach()?;
            let (fault, removals) = {
                let mut state = self.world.0.lock();
                let fault = state
                    .fault(self.node)
                    .filter(|_| !state.nodes[self.node].is_fault_spent);
                state.nodes[self.node].is_fault_spent |= matches!(fault, Some(Fault::SlowList(..)));
                (fault, state.removals[self.node])
            };
            match fault {
                Some(Fault::HungLists) => std::future::pending().await,
                Some(Fault::SlowList(seconds, _)) => sleep(Duration::from_secs(seconds)).await,
                _ => sleep(4 * STEP).await,
            }
            self.reach()?;
            let now = self.world.0.lock().removals[self.node];
            match fault {
                Some(Fault::SlowList(_, false)) => {
                    return Err(Failure::new(Class::ServerError, "HTTP 500"));
                }
                _ if now > removals => {
                    return Err(Failure::new(Class::MissingFile(now), "no such file"));
                }
                _ => self.send(sink, |_, owner| owner == self.node),
            }
            Ok(())
        }
        .boxed()
    }

    fn list_sidecar<'a>(
        &'a self,
        _: Option<usize>,
        sink: &'a mut dyn Sink,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        async move {
            sleep(STEP).await;
            let overview = {
                let state = self.world.0.lock();
                if let Some(Fault::SidecarDown | Fault::Absent | Fault::Restart) =
                    state.fault(self.node)
                {
                    return Err(Failure::new(Class::Unreachable, "connection refused"));
                }
                Overview {
                    now_ms: state.now_ms(self.node),
                    several_brokers: state.shared,
                    ..Overview::default()
                }
            };
            sink.overview(overview)?;
            self.send(sink, |state, owner| state.shares(self.node, owner));
            Ok(())
        }
        .boxed()
    }

    fn delete<'a>(&'a self, id: &'a ResponseId, fence: &'a dyn Fence) -> BoxFuture<'a, Deletion> {
        async move {
            if std::mem::replace(&mut *self.connected.lock(), self.has_restarted())
                != self.has_restarted()
            {
                return Deletion::Dropped;
            }
            if !fence.pass() {
                return Deletion::Fenced;
            }
            let (id, sent): (u64, _) = (id.to_string().parse().unwrap(), Instant::now());
            let fault = self.world.0.lock().fault(self.node);
            if fault == Some(Fault::HungDelete) && id as u32 == 1 {
                sleep(REQUEST_TIMEOUT).await;
                return Deletion::Failed(Failure::new(Class::TimedOut, "the delete timed out"));
            }
            if let Some(Fault::Deletes(class, message)) = fault {
                sleep(STEP).await;
                return Deletion::Failed(Failure::new(class, message));
            }
            let deletion = self.reach().map(|()| {
                let mut state = self.world.0.lock();
                let stored = state
                    .responses
                    .get(&id)
                    .filter(|it| state.shares(self.node, it.owner));
                let Some(stored) = stored.cloned() else {
                    return Deletion::Gone;
                };
                state.check(self.node, &stored, self.role);
                state.remove(id, Some(sent).filter(|_| self.role == Role::Guard));
                let time = state.start.elapsed();
                state.deletes.push((time, self.role, stored.owner));
                Deletion::Deleted
            });
            sleep(STEP).await;
            deletion.unwrap_or_else(Deletion::Failed)
        }
        .boxed()
    }

    fn breaks(&self) -> u64 {
        0
    }

    fn hang_up(&self) {}
}
