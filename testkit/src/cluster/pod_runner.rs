//! Stands in for the scheduler and the kubelet, for the operator's pods alone.
//!
//! A pod runs as a local process with the args, environment and service account of its spec. Two
//! things differ: it has a loopback address in place of `0.0.0.0`, and it finds its token through
//! `KUBECONFIG`. Volumes, resource limits and security contexts are not applied.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::api::DynamicObject;
use kube::runtime::watcher;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::access::Access;
use super::api::{Api, Kind};
use super::loopback::unused_ip;
use super::pattern::text;
use super::process::Signal;
use super::programs::operator_binary;
use super::proxy::Proxy;
use super::replica::Replica;
use super::wait::eventually;

const TICK: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(super) struct PodRunner {
    state: Arc<Mutex<State>>,
    task: Mutex<JoinSet<()>>,
}

#[derive(Default)]
struct State {
    replicas: Vec<Arc<Replica>>,
    closed: HashSet<String>,
}

impl PodRunner {
    pub(super) fn start(&self, runtime: &Runtime, access: Access) {
        let run = run_pods(access, self.state.clone());
        self.task.lock().spawn_on(run, runtime.handle());
    }

    /// Every replica that has run in a namespace, oldest first.
    pub(super) fn replicas(&self, namespace: &str) -> Vec<Arc<Replica>> {
        let mut replicas = self.state.lock().replicas.clone();
        replicas.retain(|replica| replica.pod["metadata"]["namespace"] == namespace);
        replicas
    }

    /// Kills a namespace's replicas, and starts no more there.
    pub(super) fn close(&self, namespace: &str) {
        let mut state = self.state.lock();
        state.closed.insert(namespace.into());
        let there = |replica: &mut Arc<Replica>| replica.pod["metadata"]["namespace"] == namespace;
        for replica in state.replicas.extract_if(.., there) {
            replica.lose_node();
        }
    }
}

async fn run_pods(access: Access, state: Arc<Mutex<State>>) {
    let api = Api::connect(&access.admin_kubeconfig("default")).await;
    let pods = kube::Api::<DynamicObject>::all_with(api.client(), &Kind::POD.resource());
    let mut events = watcher(pods, watcher::Config::default()).boxed();
    let mut deletions = HashMap::new();
    let mut tasks = JoinSet::new();
    while let Some(event) = events.next().await {
        let (pod, gone) = match event {
            Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => (json!(pod), false),
            Ok(watcher::Event::Delete(pod)) => (json!(pod), true),
            Ok(_) => continue,
            Err(_) => {
                sleep(4 * TICK).await;
                continue;
            }
        };
        if pod["spec"]["containers"][0]["name"] != "operator" {
            continue;
        }
        let deleted = gone || !pod["metadata"]["deletionTimestamp"].is_null();
        let uid = text(&pod["metadata"]["uid"]).to_owned();
        let deletion = deletions.entry(uid).or_insert_with(|| {
            let (deletion, deleted) = watch::channel(false);
            let kubelet = Kubelet {
                api: api.clone(),
                access: access.clone(),
                state: state.clone(),
                pod,
            };
            tasks.spawn(kubelet.run(deleted));
            deletion
        });
        deletion.send_replace(deleted);
    }
}

/// Looks after one pod.
struct Kubelet {
    api: Api,
    access: Access,
    state: Arc<Mutex<State>>,
    pod: Value,
}

impl Kubelet {
    async fn run(self, mut deleted: watch::Receiver<bool>) {
        let replica = tokio::select! {
            replica = self.start() => replica,
            _ = deleted.wait_for(|&deleted| deleted) => None,
        };
        if let Some(replica) = replica {
            tokio::select! {
                () = self.keep_running(&replica) => {}
                () = self.report_readiness(&replica) => {}
                () = self.check_liveness(&replica) => {}
                _ = deleted.wait_for(|&deleted| deleted) => {}
            }
            self.terminate(&replica).await;
        }
        if *deleted.borrow() {
            let path = format!("{}?gracePeriodSeconds=0", self.path());
            // It fails if the pod was deleted by force, and is gone already.
            let _ = self.api.delete(&path).await;
        }
    }

    fn namespace(&self) -> &str {
        text(&self.pod["metadata"]["namespace"])
    }

    fn container(&self) -> &Value {
        &self.pod["spec"]["containers"][0]
    }

    fn path(&self) -> String {
        let name = text(&self.pod["metadata"]["name"]);
        format!("{}/{name}", Kind::POD.path(self.namespace()))
    }

    async fn post(&self, path: &str, object: Value) -> Value {
        let post = || async {
            self.api
                .post(path, &object)
                .await
                .map_err(|e| e.to_string())
        };
        eventually(path, post).await
    }

    async fn start(&self) -> Option<Arc<Replica>> {
        let (name, uid) = (&self.pod["metadata"]["name"], &self.pod["metadata"]["uid"]);
        // Only a pod with a node is deleted gracefully.
        let binding = json!({"metadata": {"name": name}, "target": {"name": "local"}});
        self.post(&format!("{}/binding", self.path()), binding)
            .await;
        let accounts = Kind("v1", "ServiceAccount").path(self.namespace());
        let account = text(&self.pod["spec"]["serviceAccountName"]);
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid});
        let request = json!({"spec": {"boundObjectRef": bound, "expirationSeconds": 7 * 86_400}});
        let path = format!("{accounts}/{account}/token");
        let granted = self.post(&path, request).await;
        let token = text(&granted["status"]["token"]);

        let proxy = Proxy::to(self.access.address());
        let port = self.container()["ports"][0]["containerPort"].as_u64();
        let port = port.and_then(|port| port.try_into().ok());
        let address = SocketAddr::from((unused_ip(), port.expect("a container port")));
        let mut command = self.command(&address.ip().to_string());
        let namespace = self.namespace();
        let kubeconfig = self.access.kubeconfig(proxy.address(), token, namespace);
        command.env("KUBECONFIG", kubeconfig);

        let mut state = self.state.lock();
        if state.closed.contains(namespace) {
            return None;
        }
        let replica = Arc::new(Replica::start(self.pod.clone(), command, address, proxy));
        state.replicas.push(replica.clone());
        Some(replica)
    }

    fn command(&self, ip: &str) -> Command {
        let items = |field| self.container()[field].as_array().into_iter().flatten();
        let mut command = Command::new(operator_binary());
        command.env_clear();
        command.args(items("args").map(|arg| text(arg).replace("=0.0.0.0:", &format!("={ip}:"))));
        for variable in items("env") {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some("status.podIP") => ip,
                Some(path) => text(path.split('.').fold(&self.pod, |value, key| &value[key])),
                None => text(&variable["value"]),
            };
            command.env(text(&variable["name"]), value);
        }
        command
    }

    /// Returns when the namespace is closed.
    async fn keep_running(&self, replica: &Replica) {
        while !self.state.lock().closed.contains(self.namespace()) {
            // The longer pause keeps a crash loop from taking a core.
            let restarted = replica.restart_if_ended();
            sleep(if restarted { 20 * TICK } else { TICK }).await;
        }
    }

    async fn passes(&self, probe: &str, replica: &Replica) -> bool {
        let path = text(&self.container()[probe]["httpGet"]["path"]);
        matches!(replica.operator().get(path).await, Some((200..400, _)))
    }

    /// Probes far more often than the spec asks, so that no test waits for a period to pass.
    async fn report_readiness(&self, replica: &Replica) {
        let mut reported = Value::Null;
        loop {
            let ready = self.passes("readinessProbe", replica).await;
            let mut status = running(&replica.address.ip().to_string(), ready);
            status["containerStatuses"] = json!([{
                "name": "operator",
                "image": self.container()["image"],
                "imageID": "",
                "ready": ready,
                "restartCount": replica.restarts(),
                "state": {"running": {}},
            }]);
            let (path, patch) = (format!("{}/status", self.path()), json!({"status": status}));
            if patch != reported && self.api.patch(&path, &patch).await.is_ok() {
                reported = patch;
            }
            sleep(if ready { 20 * TICK } else { TICK }).await;
        }
    }

    async fn check_liveness(&self, replica: &Replica) {
        let setting = |name| self.container()["livenessProbe"][name].as_u64();
        let (Some(period), Some(threshold)) =
            (setting("periodSeconds"), setting("failureThreshold"))
        else {
            return std::future::pending().await;
        };
        let mut failures = 0;
        loop {
            sleep(Duration::from_secs(period)).await;
            let alive = self.passes("livenessProbe", replica).await;
            failures = if alive { 0 } else { failures + 1 };
            if failures == threshold {
                failures = 0;
                replica.kill();
            }
        }
    }

    async fn terminate(&self, replica: &Replica) {
        let grace = self.pod["spec"]["terminationGracePeriodSeconds"].as_u64();
        let deadline = Instant::now() + Duration::from_secs(grace.unwrap_or(30));
        replica.signal(Signal::TERM);
        while replica.operator().exit_status().is_none() && Instant::now() < deadline {
            sleep(TICK).await;
        }
        replica.lose_node();
    }
}

/// The status of a running pod.
pub(super) fn running(ip: &str, ready: bool) -> Value {
    let ready = if ready { "True" } else { "False" };
    json!({
        "phase": "Running",
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "conditions": [
            {"type": "Ready", "status": ready},
            {"type": "ContainersReady", "status": ready},
        ],
    })
}
