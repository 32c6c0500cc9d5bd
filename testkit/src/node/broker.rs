//! Real Pinot brokers as pods. Their ZooKeeper and controller are processes of the node.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::network::NODE;
use super::programs::run;
use super::{Site, images};
use crate::cluster::{Kind, eventually, repository, text};
use crate::http::Client;
use crate::real::{Pinot, TABLES, Tuning, java};
use crate::sidecar::Sidecar;

/// A kibibyte.
pub const KIB: u64 = 1024;
/// A mebibyte.
pub const MIB: u64 = 1024 * KIB;

/// A broker's `ephemeral-storage` limit, in bytes.
pub const LIMIT: u64 = 300 * MIB;
/// Where Pinot keeps responses unless it is told otherwise.
pub const STORE: &str = "/tmp/broker/responseStore/data";

/// The cluster that all brokers join.
async fn pinot() -> &'static Pinot {
    static SHARED: OnceCell<Arc<Pinot>> = OnceCell::const_new();
    SHARED.get_or_init(|| Pinot::at(NODE, Tuning::Quick)).await
}

/// A running broker with an `ephemeral-storage` limit of [`LIMIT`].
pub struct BrokerPod<'a> {
    site: &'a Site,
    name: String,
    address: SocketAddr,
    /// Its container's `/`, from the node.
    root: PathBuf,
}

impl Site {
    /// Starts a broker behind `pinot-broker`, with its store in the container's writable layer.
    pub async fn real_broker(&self, name: &str) -> BrokerPod<'_> {
        self.real_broker_with(name, "", None).await
    }

    /// The same with more of Pinot's settings, and perhaps with its store on this `emptyDir`.
    pub async fn real_broker_with(
        &self,
        name: &str,
        settings: &str,
        empty_dir: Option<Value>,
    ) -> BrokerPod<'_> {
        self.start_broker(name, pod(pinot().await, settings, empty_dir))
            .await
    }

    /// The same with a sidecar that was added by hand, and its store on this `emptyDir`.
    pub async fn real_broker_beside_sidecar(&self, name: &str, empty_dir: Value) -> BrokerPod<'_> {
        let mut pod = pod(pinot().await, "", None);
        super::sidecar::add_to(&mut pod, empty_dir);
        self.start_broker(name, pod).await
    }

    async fn start_broker(&self, name: &str, pod: Value) -> BrokerPod<'_> {
        // Java comes from the node's disk, which `restricted` forbids.
        self.allow_any_pod().await;
        self.broker_service().await;
        self.apply(Kind::POD, name, pod).await;
        self.running_broker(name).await
    }

    /// Waits until the real broker in a pod takes queries.
    pub async fn running_broker(&self, name: &str) -> BrokerPod<'_> {
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        let pod = self.until(Kind::POD, name, ready).await;
        let ip = text(&pod["status"]["podIP"]).parse().expect("an address");
        let broker = BrokerPod {
            site: self,
            name: name.into(),
            address: SocketAddr::new(ip, 8099),
            root: format!(
                "/proc/{}/root",
                self.process_of(name).await.as_raw_nonzero()
            )
            .into(),
        };
        pinot().await.create_tables().await;
        for table in TABLES {
            let query = json!({"sql": format!("select url from {table}")});
            eventually("a broker to learn of its tables", || async {
                let reply =
                    request(broker.address, "POST", "/query/sql", &query.to_string()).await?;
                let known = reply["exceptions"] == json!([]);
                known.then_some(()).ok_or(reply.to_string())
            })
            .await;
        }
        broker
    }
}

/// A broker's pod with no volume for its store.
pub(super) async fn plain_pod(settings: &str) -> Value {
    pod(pinot().await, settings, None)
}

fn pod(pinot: &Pinot, settings: &str, empty_dir: Option<Value>) -> Value {
    let tools = fs::canonicalize(repository().join(".tools")).expect("the tools");
    let shown = [Path::new("/lib"), Path::new("/lib64"), &tools];
    let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
    for (index, path) in shown.iter().filter(|path| path.exists()).enumerate() {
        let name = format!("node-{index}");
        volumes.push(json!({"name": name, "hostPath": {"path": path}}));
        mounts.push(json!({"name": name, "mountPath": path, "readOnly": true}));
    }
    if let Some(empty_dir) = empty_dir {
        volumes.push(json!({"name": "store", "emptyDir": empty_dir}));
        mounts.push(json!({"name": "store", "mountPath": "/tmp/broker"}));
    }
    let args = format!(
        "Launcher broker {} pinot.broker.hostname=$(POD_IP) pinot.broker.client.queryPort=8099 {settings}",
        pinot.membership().join(" ")
    );
    let java = java(Tuning::Quick);
    let words = [java.get_program()].into_iter().chain(java.get_args());
    // Its properties name the node's files, and a pod has its own.
    let words = words.filter_map(|word| word.to_str().filter(|word| !word.starts_with("-D")));
    json!({
        "metadata": {"labels": {"app": "pinot", "component": "broker"}},
        "spec": {
            "terminationGracePeriodSeconds": 1,
            "volumes": volumes,
            "containers": [{
                "name": "broker",
                "image": images::BROKER,
                "command": words.collect::<Vec<_>>(),
                "args": args.split_whitespace().collect::<Vec<_>>(),
                "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
                "ports": [{"name": "broker", "containerPort": 8099}],
                "volumeMounts": mounts,
                "resources": {"requests": {"cpu": "100m"}, "limits": {"ephemeral-storage": "300Mi"}},
                // Once ready it stays so, as a hung broker does for some time.
                "startupProbe": {
                    "httpGet": {"path": "/health", "port": "broker"},
                    "periodSeconds": 1,
                    "failureThreshold": 300,
                },
            }],
        },
    })
}

impl BrokerPod<'_> {
    /// Its pod's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it takes queries.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Runs a cursor query that stores about so many bytes under a table, and returns its id.
    pub async fn cursor(&self, table: &str, bytes: u64) -> Result<String, String> {
        // No server has rows. The size is in a column's name, which is stored but not sent back.
        // It is of a character that JSON writes as six, which halves the broker's work.
        let bulk = format!("repeat(chr(1), {})", bytes.div_ceil(6));
        self.store(&format!("select url, {bulk} from {table}"), bytes)
            .await
    }

    /// The same with one row. Pinot opens a result for a page only if it has rows.
    pub async fn cursor_with_a_row(&self, table: &str, bytes: u64) -> Result<String, String> {
        let bulk = format!("distinctcount(repeat('x', {bytes}))");
        self.store(&format!("select {bulk} from {table}"), bytes)
            .await
    }

    async fn store(&self, sql: &str, bytes: u64) -> Result<String, String> {
        let query = json!({"sql": sql});
        let path = "/query/sql?getCursor=true&numRows=1";
        let reply = request(self.address, "POST", path, &query.to_string()).await?;
        match reply["bytesWritten"].as_u64() {
            Some(written) if written >= bytes => Ok(text(&reply["requestId"]).into()),
            _ => Err(reply.to_string()),
        }
    }

    /// Runs a query without a cursor, which must have no error.
    pub async fn query(&self) -> Result<(), String> {
        let query = json!({"sql": "select url from clicks"}).to_string();
        let reply = request(self.address, "POST", "/query/sql", &query).await?;
        let is_clean = reply["exceptions"] == json!([]);
        is_clean.then_some(()).ok_or(reply.to_string())
    }

    /// Reads a cursor's page, as its client would.
    pub async fn page(&self, id: &str) -> Result<Value, String> {
        let path = format!("/responseStore/{id}/results?offset=0&numRows=1");
        request(self.address, "GET", &path, "").await
    }

    /// Deletes a cursor, as its client would.
    pub async fn close(&self, id: &str) {
        let path = format!("/responseStore/{id}");
        assert_eq!(Client::of(self.address).delete(&path).await.status, 200);
    }

    /// Runs one tiny query, and copies its files under so many other ids. Returns those, once the
    /// pod's sidecar has caught up: copying is far faster than any client. For that reason they are
    /// dated five minutes ago, or else the guard would take them for one surge.
    pub async fn copies_of_a_cursor(&self, table: &str, count: u64) -> Vec<String> {
        let (original, store) = (
            self.cursor(table, 900).await.expect("a cursor"),
            self.root.join(&STORE[1..]),
        );
        let read = |name| fs::read_to_string(store.join(&original).join(name)).expect("its files");
        let mut metadata: Value = serde_json::from_str(&read("response.json")).expect("JSON");
        let submitted_ms = metadata["submissionTimeMs"].as_i64().expect("a time");
        metadata["submissionTimeMs"] = (submitted_ms - 300_000).into();
        let files = [
            ("resultTable.json", read("resultTable.json")),
            ("response.json", metadata.to_string()),
        ];
        let ids = Vec::from_iter((1..=count).map(|id| id.to_string()));
        for id in &ids {
            fs::create_dir(store.join(id)).expect("a writable store");
            for (name, text) in &files {
                fs::write(store.join(id).join(name), text.replace(&original, id)).expect("room");
            }
        }
        let sidecar = SocketAddr::new(self.address.ip(), 8199);
        Sidecar::until_one_holds(sidecar, |held| held >= count).await;
        ids
    }

    /// The ids that are on its disk.
    pub fn stored(&self) -> Vec<String> {
        let entries = fs::read_dir(self.root.join(&STORE[1..]))
            .into_iter()
            .flatten()
            .flatten();
        entries
            .map(|entry| entry.file_name().to_string_lossy().into())
            .collect()
    }

    /// What its store and its writes in progress take on disk, counted in blocks as a kubelet does.
    pub fn disk_use(&self) -> u64 {
        fn under(path: &Path) -> u64 {
            let own = fs::metadata(path).map_or(0, |metadata| metadata.blocks() * 512);
            let entries = fs::read_dir(path).into_iter().flatten().flatten();
            own + entries.map(|entry| under(&entry.path())).sum::<u64>()
        }
        under(&self.root.join("tmp/broker"))
    }

    /// The bytes that are free on its store's file system.
    pub fn free_space(&self) -> u64 {
        let found = rustix::fs::statvfs(self.root.join(&STORE[1..])).expect("a store");
        found.f_bavail * found.f_frsize
    }

    /// Makes its container's files read-only, as a failing disk does.
    pub async fn make_read_only(&self) {
        self.remount("bind,ro /").await;
    }

    /// Gives its store's volume, which must be in memory, so many inodes.
    pub async fn limit_inodes(&self, inodes: u64) {
        self.remount(&format!("nr_inodes={inodes} /tmp/broker/responseStore"))
            .await;
    }

    async fn remount(&self, how: &str) {
        let pid = self.site.process_of(&self.name).await.as_raw_nonzero();
        let line = format!("nsenter --target={pid} --mount --pid /busybox mount -o remount,{how}");
        run(&line, Path::new("/")).await;
    }

    /// Why it is no longer the container that was started, if it is not.
    pub async fn ending(&self) -> Option<String> {
        let status = &self.site.get(Kind::POD, &self.name).await["status"];
        let container = &status["containerStatuses"][0];
        match status["reason"].as_str() {
            Some(reason) => Some(format!("{reason}: {}", text(&status["message"]))),
            None => (container["restartCount"] != 0).then(|| container["lastState"].to_string()),
        }
    }

    /// Waits until it has ended, and says why.
    pub async fn until_ended(&self) -> String {
        let ended = || async {
            self.ending()
                .await
                .ok_or(format!("{} bytes", self.disk_use()))
        };
        eventually("a broker's end", ended).await
    }
}

/// The JSON of a 200, or else what went wrong: the broker may be evicted at any moment.
async fn request(
    broker: SocketAddr,
    method: &str,
    path: &str,
    body: &str,
) -> Result<Value, String> {
    let mut client = Client::of(broker);
    match timeout(Duration::from_secs(30), client.send(method, path, body)).await {
        Ok(Ok(answer)) if answer.status == 200 => Ok(answer.json()),
        failure => Err(format!("{failure:?}")),
    }
}
