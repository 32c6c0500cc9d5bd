//! The faults, which overlap: the next one comes whether or not the last has healed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::scene::POLICIES;
use crate::cluster::{Journal, Kind, Link, Namespace, Release, Replica, Signal, text};
use crate::pinot::{Broker, Response};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    LoseNode,
    DeletePod,
    Pause,
    Partition(Link),
    RestartApiServer,
    RestartBroker,
    MoveBroker,
    ChangeSpec,
    UserRun,
}

/// Shuffled and dealt whole, so that even a short run meets every kind.
const DECK: [Fault; 13] = [
    Fault::Kill,
    Fault::LoseNode,
    Fault::DeletePod,
    Fault::Pause,
    Fault::Pause,
    Fault::Partition(Link::Cut),
    Fault::Partition(Link::Hung),
    Fault::Partition(Link::LosingReplies),
    Fault::RestartApiServer,
    Fault::RestartBroker,
    Fault::MoveBroker,
    Fault::ChangeSpec,
    Fault::UserRun,
];

enum Cure {
    RegainNode(Arc<Replica>),
    Resume(Arc<Replica>),
    Reconnect(Arc<Replica>),
    StartApiServer,
    StartBroker { index: usize, elsewhere: bool },
}

pub(super) struct Faults<'a> {
    random: fastrand::Rng,
    ns: &'a Namespace,
    release: &'a Release<'a>,
    brokers: &'a [Broker],
    leases: &'a Journal,
    cures: Vec<(Instant, Cure)>,
    api_server_down: bool,
    pub injected: usize,
    /// The pod, for each process that was killed.
    pub kills: Vec<String>,
    /// The pod and the time, for each pause that ended.
    pub resumes: Vec<(String, Instant)>,
}

impl<'a> Faults<'a> {
    pub fn new(
        seed: u64,
        ns: &'a Namespace,
        release: &'a Release<'a>,
        brokers: &'a [Broker],
        leases: &'a Journal,
    ) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            ns,
            release,
            brokers,
            leases,
            cures: Vec::new(),
            api_server_down: false,
            injected: 0,
            kills: Vec::new(),
            resumes: Vec::new(),
        }
    }

    /// Returns when the time is up and every fault has healed.
    pub async fn inject_for(&mut self, duration: Duration) {
        let started = Instant::now();
        let mut deck = Vec::new();
        while started.elapsed() < duration {
            if deck.is_empty() {
                deck = DECK.to_vec();
                self.random.shuffle(&mut deck);
            }
            let fault = deck.remove(0);
            let at = started.elapsed().as_secs_f64();
            let what = self.inject(fault).await;
            println!("{at:7.1}s {fault:?} {what}");
            self.injected += 1;
            let gap = Duration::from_millis(self.random.u64(200..8000));
            self.cure_until(Instant::now() + gap).await;
        }
        if let Some(last) = self.cures.iter().map(|&(at, _)| at).max() {
            self.cure_until(last).await;
        }
    }

    /// Says what it struck.
    async fn inject(&mut self, fault: Fault) -> String {
        // Every fault draws the same numbers, so that timing cannot change what a seed means.
        let length = Duration::from_millis(self.random.u64(500..12_000));
        let (index, at_leader) = (self.random.usize(..3), self.random.u8(..4) > 0);
        let replica = self.target(index, at_leader);
        let (pod, policy) = (replica.name().to_owned(), POLICIES[index % 2]);
        let cure = match fault {
            Fault::Kill => {
                self.kills.push(pod.clone());
                replica.kill();
                return pod;
            }
            Fault::LoseNode => {
                self.kills.push(pod.clone());
                replica.lose_node();
                Cure::RegainNode(replica)
            }
            Fault::DeletePod => {
                self.need_api_server().await;
                // It may be gone already.
                let _ = self.ns.api().delete(&self.ns.path(Kind::POD, &pod)).await;
                return pod;
            }
            Fault::Pause => {
                replica.signal(Signal::STOP);
                Cure::Resume(replica)
            }
            Fault::Partition(link) => {
                replica.set_link(link);
                Cure::Reconnect(replica)
            }
            Fault::RestartApiServer => {
                self.ns.control_plane().stop_api_server();
                self.api_server_down = true;
                return self.cure_after(length, Cure::StartApiServer, "kube-apiserver");
            }
            Fault::RestartBroker | Fault::MoveBroker => {
                self.brokers[index].stop();
                let elsewhere = matches!(fault, Fault::MoveBroker);
                // The operator relies on a broker taking more than five seconds to start.
                let length = length.max(Duration::from_secs(6));
                let cure = Cure::StartBroker { index, elsewhere };
                return self.cure_after(length, cure, &format!("pinot-broker-{index}"));
            }
            Fault::ChangeSpec => {
                self.need_api_server().await;
                let limits = json!({"listTimeout": format!("{}s", 3600 + self.injected)});
                self.ns.edit_policy(policy, json!({"limits": limits})).await;
                return policy.into();
            }
            Fault::UserRun => {
                self.need_api_server().await;
                let name = format!("user-{}", self.injected);
                self.ns.create_run(&name, json!({"policy": policy})).await;
                return name;
            }
        };
        self.cure_after(length, cure, &pod)
    }

    fn target(&self, index: usize, at_leader: bool) -> Arc<Replica> {
        let lease = self.leases.last().expect("a Lease").object;
        let holder = text(&lease["spec"]["holderIdentity"]);
        let mut replicas = self.release.replicas();
        if replicas.is_empty() {
            replicas = self.release.all_replicas();
        }
        let leader = replicas.iter().find(|r| at_leader && r.is(holder));
        leader.unwrap_or(&replicas[index % replicas.len()]).clone()
    }

    fn cure_after(&mut self, length: Duration, cure: Cure, target: &str) -> String {
        self.cures.push((Instant::now() + length, cure));
        self.cures.sort_by_key(|&(at, _)| at);
        format!("{target} for {length:.1?}")
    }

    async fn cure_until(&mut self, end: Instant) {
        while self.cures.first().is_some_and(|&(at, _)| at <= end) {
            let (at, cure) = self.cures.remove(0);
            tokio::time::sleep_until(at.into()).await;
            match cure {
                Cure::RegainNode(replica) => replica.regain_node(),
                Cure::Resume(replica) => {
                    self.resumes.push((replica.name().into(), Instant::now()));
                    replica.signal(Signal::CONT);
                }
                Cure::Reconnect(replica) => replica.set_link(Link::Up),
                Cure::StartApiServer => self.need_api_server().await,
                Cure::StartBroker { index, elsewhere } => self.start_broker(index, elsewhere).await,
            }
        }
        tokio::time::sleep_until(end.into()).await;
    }

    async fn need_api_server(&mut self) {
        if std::mem::take(&mut self.api_server_down) {
            self.ns.control_plane().start_api_server().await;
        }
    }

    async fn start_broker(&mut self, index: usize, elsewhere: bool) {
        let broker = &self.brokers[index];
        if broker.is_running() {
            return;
        }
        // Live responses take over ids that a run may have listed as expired before the restart.
        let reused = broker.ids().len() * 2;
        broker.wipe();
        broker.add(reused % 700 + 20, Response::live().expires_in(A_YEAR));
        broker.add(100, Response::expired());
        if elsewhere {
            broker.restart_elsewhere();
            self.need_api_server().await;
            let pod = format!("pinot-broker-{index}");
            self.ns.report_pod(&pod, broker, true).await;
        } else {
            broker.restart();
        }
    }
}

const A_YEAR: Duration = Duration::from_secs(365 * 86_400);
