//! ZooKeeper and a controller, which brokers join.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::jvm::{self, Tuning};
use crate::cluster::{Process, scratch, unused_ip};
use crate::http::Client;

/// The tables of every cluster that has a broker. They have no rows.
pub const TABLES: [&str; 2] = ["clicks", "exports"];

const ZOOKEEPER_PORT: u16 = 2181;
const CONTROLLER_PORT: u16 = 9000;

/// A Pinot cluster. It runs for as long as it, or one of its brokers, is held.
pub struct Pinot {
    ip: Ipv4Addr,
    pub(super) tuning: Tuning,
    controller: Process,
    zookeeper: Process,
    tables: OnceCell<()>,
}

impl Pinot {
    /// A cluster for tests, with no brokers yet.
    pub async fn start() -> Arc<Self> {
        Self::tuned(Tuning::Quick).await
    }

    /// A cluster with no brokers yet. Its cleaner runs only when it is told to.
    pub async fn tuned(tuning: Tuning) -> Arc<Self> {
        Self::at(unused_ip(), tuning).await
    }

    pub(crate) async fn at(ip: Ipv4Addr, tuning: Tuning) -> Arc<Self> {
        let folder = scratch();
        let folder = folder.display();
        // Sessions last 20 ticks at most, so a killed broker is offline after ten seconds.
        let settings = format!(
            "dataDir={folder}/zookeeper\nclientPortAddress={ip}\nclientPort={ZOOKEEPER_PORT}\n\
             admin.enableServer=false\nforceSync=no\ntickTime=500\nmaxClientCnxns=0\n"
        );
        let file = format!("{folder}/zoo.cfg");
        fs::write(&file, settings).expect("a writable folder");
        let mut java = jvm::java(Tuning::Quick);
        java.args(["org.apache.zookeeper.server.ZooKeeperServerMain", &file]);
        let zookeeper = jvm::start(&mut java);

        let mut java = jvm::java(tuning);
        java.args(["Launcher", "controller"]).args(membership(ip));
        java.args([
            format!("controller.host={ip}"),
            format!("controller.data.dir={folder}/controller"),
            // The plain `controller.port` would listen on every address.
            "controller.access.protocols=http".into(),
            format!("controller.access.protocols.http.host={ip}"),
            format!("controller.access.protocols.http.port={CONTROLLER_PORT}"),
            "controller.access.protocols.http.vip=true".into(),
            "controller.cluster.response.store.cleaner.initialDelay=30d".into(),
        ]);
        let controller = jvm::start(&mut java);
        jvm::until_started(&controller).await;
        Arc::new(Self {
            ip,
            tuning,
            controller,
            zookeeper,
            tables: OnceCell::new(),
        })
    }

    /// Where its controller listens.
    pub fn address(&self) -> SocketAddr {
        (self.ip, CONTROLLER_PORT).into()
    }

    /// Its controller's base URL.
    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// Its controller's process.
    pub fn controller(&self) -> &Process {
        &self.controller
    }

    /// ZooKeeper's process.
    pub fn zookeeper(&self) -> &Process {
        &self.zookeeper
    }

    /// Starts a round of Pinot's own cleaner, on all its brokers. It does not say when it is done.
    pub async fn run_cleaner(&self) {
        let path = "/periodictask/run?taskname=ResponseStoreCleaner";
        let answer = Client::of(self.address()).get(path).await.json();
        assert_eq!(answer["isSuccessful"], true, "{answer}");
    }

    pub(crate) fn membership(&self) -> [String; 3] {
        membership(self.ip)
    }

    /// Gives every broker the tables.
    ///
    /// Pinot refuses a table until there is a broker for it, and a server, which need not run.
    pub(crate) async fn create_tables(&self) {
        let create = async || {
            let tags = ["DefaultTenant_OFFLINE"];
            let server = json!({"type": "SERVER", "host": self.ip, "port": 8098, "tags": tags});
            self.post("/instances", server).await;
            for name in TABLES {
                let columns = json!([{"name": "url", "dataType": "STRING"}]);
                let schema = json!({"schemaName": name, "dimensionFieldSpecs": columns});
                self.post("/schemas", schema).await;
                let table = json!({
                    "tableName": name,
                    "tableType": "OFFLINE",
                    "segmentsConfig": {"replication": "1"},
                    "tenants": {},
                    "tableIndexConfig": {},
                    "metadata": {},
                });
                self.post("/tables", table).await;
            }
        };
        self.tables.get_or_init(create).await;
        // A broker that joined while a table was being created may have been left out of it.
        for name in TABLES {
            let path = format!("/tables/{name}_OFFLINE/rebuildBrokerResourceFromHelixTags");
            self.post(&path, json!({})).await;
        }
    }

    async fn post(&self, path: &str, object: Value) {
        let mut client = Client::of(self.address());
        client.ask("POST", path, &object.to_string()).await.json();
    }
}

fn membership(zookeeper: Ipv4Addr) -> [String; 3] {
    [
        "pinot.cluster.name=pinot".into(),
        format!("pinot.zk.server={zookeeper}:{ZOOKEEPER_PORT}"),
        // Or it would find an address of its own by probing the default route.
        "pinot.set.instance.id.to.hostname=true".into(),
    ]
}
