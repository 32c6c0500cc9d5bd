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

mod api;
mod audit;
mod brokers;
mod control_plane;
mod gateway;
mod journal;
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
mod wait;

pub use api::{Api, Kind};
pub use audit::Write;
pub use control_plane::ControlPlane;
pub use gateway::Gateway;
pub use journal::{Change, Journal};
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

use std::net::Ipv4Addr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::runtime::Runtime;

/// Serves what outlives a test, since each test's own runtime ends with it.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));

/// An unused address in 127.128.0.0/10, so that every server can have its usual port.
pub(crate) fn unused_ip() -> Ipv4Addr {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..)));
    let [_, b, c, d] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    match d {
        0 | 255 => unused_ip(),
        _ => Ipv4Addr::new(127, 128 + b % 64, c, d),
    }
}
