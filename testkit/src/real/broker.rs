//! A real broker's process, and its clients.

use std::net::SocketAddr;
use std::ops::Deref;
use std::process::Command;
use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::json;

use super::cluster::{Pinot, TABLES};
use super::directory::Directory;
use super::jvm;
use super::options::{MUTUAL_TLS_PORT, Options, PORT, TLS_PORT};
use crate::cluster::{Process, text};
use crate::http::{Answer, Client};
use crate::sidecar::Sidecar;

/// A real Pinot broker. It dereferences to its data [`Directory`].
pub struct RealBroker {
    process: Mutex<Arc<Process>>,
    java: Mutex<Command>,
    directory: Directory,
    options: Options,
    cluster: Arc<Pinot>,
}

impl Deref for RealBroker {
    type Target = Directory;

    fn deref(&self) -> &Directory {
        &self.directory
    }
}

impl Pinot {
    /// A new broker with Pinot's defaults, and a directory of its own.
    pub async fn broker(self: &Arc<Self>) -> RealBroker {
        self.broker_with(Options::default()).await
    }

    /// So many of them.
    pub async fn brokers(self: &Arc<Self>, count: usize) -> Vec<RealBroker> {
        join_all((0..count).map(|_| self.broker())).await
    }

    /// A new broker that answers queries on the [`TABLES`].
    pub async fn broker_with(self: &Arc<Self>, options: Options) -> RealBroker {
        RealBroker::start(self.clone(), options).await
    }
}

impl RealBroker {
    async fn start(cluster: Arc<Pinot>, options: Options) -> Self {
        let mut java = jvm::java(cluster.tuning);
        java.args(&options.heap).args(["Launcher", "broker"]);
        java.args(cluster.membership());
        java.args(options.settings().await);
        let process = Arc::new(jvm::start(&mut java));
        jvm::until_started(&process).await;
        cluster.create_tables().await;

        let mut broker = Self {
            process: Mutex::new(process),
            java: Mutex::new(java),
            directory: Directory::at(options.data.clone()),
            options,
            cluster,
        };
        broker.until_routing().await;
        let original = broker.cursor(None, 1).await;
        broker.directory.adopt(&original);
        broker
    }

    async fn until_routing(&self) {
        for table in TABLES {
            let query = json!({"sql": format!("select count(*) from {table}")}).to_string();
            let routed = async || {
                let answer = self.client().ask("POST", "/query/sql", &query).await;
                answer.json()["exceptions"] == json!([])
            };
            jvm::until_ready(&self.process(), "a route to each table", routed).await;
        }
    }

    /// Where it listens for plain HTTP: port 8099 of an address of its own.
    pub fn address(&self) -> SocketAddr {
        (self.options.ip, PORT).into()
    }

    /// Its base URL, with no trailing slash.
    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// Where it listens for TLS, if it was given [`Options::tls`].
    pub fn tls_address(&self) -> SocketAddr {
        (self.options.ip, TLS_PORT).into()
    }

    /// Where it listens for mutual TLS, if it was given [`Options::tls`].
    pub fn mutual_tls_address(&self) -> SocketAddr {
        (self.options.ip, MUTUAL_TLS_PORT).into()
    }

    /// Its name in Pinot.
    pub fn instance_name(&self) -> String {
        format!("Broker_{}_{PORT}", self.options.ip)
    }

    /// The cluster that it is in.
    pub fn cluster(&self) -> &Pinot {
        &self.cluster
    }

    /// Starts a sidecar on its directories.
    pub async fn sidecar(&self) -> Sidecar {
        Sidecar::start(self.options.ip.into(), self.path(), &self.options.temporary).await
    }

    /// Its present process.
    pub fn process(&self) -> Arc<Process> {
        self.process.lock().clone()
    }

    /// Kills it as `kill -9` does. Its directory stays.
    pub fn kill(&self) {
        self.process().kill();
    }

    /// Kills it, if it is running, and starts it under the same name and on the same directory.
    ///
    /// Returns once its response store answers. Queries on tables may take twenty seconds more,
    /// since it first waits out its old session.
    pub async fn restart(&self) {
        self.kill();
        *self.process.lock() = Arc::new(jvm::start(&mut self.java.lock()));
        let answers = async || self.client().send("GET", "/start-time", "").await.is_ok();
        jvm::until_ready(&self.process(), "the broker's first answer", answers).await;
    }

    /// A client that has its credentials.
    pub fn client(&self) -> Client {
        Client::of(self.address()).with(self.options.login.clone())
    }

    /// Runs a cursor query on one of the [`TABLES`], or on none, and returns its id. The result has
    /// one row, and takes about 90 bytes more than `bytes`.
    pub async fn cursor(&self, table: Option<&str>, bytes: usize) -> String {
        let sql = match table {
            // With no rows to select, the bulk is in the column's name.
            Some(table) => format!("select distinctcount(repeat('x', {bytes})) from {table}"),
            None => format!("select repeat('x', {bytes}) as filler"),
        };
        let made = self.try_cursor(&sql).await;
        made.unwrap_or_else(|why| panic!("{why}"))
    }

    /// Runs any cursor query. Returns its id, or the end of the answer if it has failed.
    pub async fn try_cursor(&self, sql: &str) -> Result<String, String> {
        let (path, query) = ("/query/sql?getCursor=true&numRows=1", json!({"sql": sql}));
        let answer = self.client().ask("POST", path, &query.to_string()).await;
        // Parsing megabytes of JSON would make a test build the slower side of a burst.
        let start = answer.body.rfind(r#""numRowsResultSet""#).unwrap_or(0);
        let rest = serde_json::from_str(&format!("{{{}", &answer.body[start..]));
        let rest: serde_json::Value = rest.unwrap_or_default();
        match rest["exceptions"] == json!([]) {
            true => Ok(text(&rest["requestId"]).into()),
            false => Err(answer.body[start..].into()),
        }
    }

    /// Asks for the page of a cursor that has only the row at `offset`.
    pub async fn page(&self, id: &str, offset: usize) -> Answer {
        let path = format!("/responseStore/{id}/results?offset={offset}&numRows=1");
        self.client().get(&path).await
    }
}
