//! A real Apache Pinot: ZooKeeper, a controller and brokers, from `scripts/install-tools --pinot`.
//!
//! Each listens on a loopback address of its own, resolves no names, and is killed when dropped.
//! There is no server and no multi-stage engine, so a query has at most one row. Responses of many
//! rows, or by the thousand, are copies of a real one, written into the broker's [`Directory`].
//!
//! ```no_run
//! # use testkit::pinot::Response;
//! # async fn story() {
//! let pinot = testkit::real::Pinot::start().await;
//! let broker = pinot.broker().await;
//! broker.add(1000, Response::expired());
//! let cursor = broker.cursor(Some("clicks"), 2 << 20).await;
//! assert_eq!(broker.page(&cursor, 0).await.status, 200);
//! # }
//! ```

mod broker;
mod cluster;
mod directory;
mod jvm;
mod options;
mod tap;

pub use broker::RealBroker;
pub use cluster::{Pinot, TABLES};
pub use directory::{Directory, ROWS};
pub(crate) use jvm::java;
pub use jvm::{Tuning, home};
pub use options::Options;
pub(crate) use options::{key_stores, write_keys};
pub use tap::{Exchange, Tap};
