//! A real Kubernetes control plane, a stand-in for the kubelet, and the verbs of a cluster test.
//!
//! A test starts from a [`Namespace`]. Verbs panic when they fail, and a namespace that is dropped
//! by a panic prints its objects and its operators' logs.
//!
//! ```no_run
//! # use serde_json::json;
//! # use testkit::cluster::{Namespace, assert_has};
//! # async fn story() {
//! let ns = Namespace::new().await;
//! let brokers = ns.brokers(3, 100, 5).await;
//! ns.install(json!({"replicaCount": 2})).await;
//! ns.policy("pinot", json!({"interval": "1h"})).await;
//! let policy = ns.until_ready("pinot").await;
//! assert_has(&policy["status"], json!({"totals": {"deleted": 300}}));
//! # }
//! ```

mod access;
mod api;
mod audit;
mod brokers;
mod control_plane;
mod gateway;
mod journal;
mod loopback;
mod namespace;
mod operator;
mod pattern;
mod pod_runner;
mod policies;
mod process;
mod programs;
mod prometheus;
mod proxy;
mod release;
mod replica;
mod runtime;
mod wait;

pub use api::{Api, Kind};
pub use audit::Write;
pub use control_plane::ControlPlane;
pub use gateway::Gateway;
pub use journal::{Change, Journal};
pub(crate) use loopback::unused_ip;
pub use namespace::Namespace;
pub use operator::{Metrics, Operator};
pub use pattern::{assert_has, has, text, time};
pub use policies::{condition, is_final};
pub use process::{Output, Process, Signal, scratch};
pub(crate) use programs::install_tools;
pub use programs::{chart, operator_binary, plugin_folder, repository, tool};
pub use prometheus::Prometheus;
pub use proxy::{Link, Proxy};
pub use release::{RELEASE, Release, long_lease, short_lease};
pub use replica::Replica;
pub use wait::{eventually, until};
