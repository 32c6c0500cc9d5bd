//! A real one-node Kubernetes, with a kubelet and containerd, and real Pinot brokers as its pods.
//!
//! It starts only inside `scripts/contain`, which also ends it. It has no DNS and no kube-proxy:
//! the API server listens at its Service's address, and no other Service has a route.

mod broker;
mod daemons;
mod disks;
mod guard;
mod images;
mod load;
mod network;
mod programs;
mod sidecar;
mod site;
mod workload;

pub use broker::{BrokerPod, KIB, LIMIT, MIB, STORE};
pub use load::{Burst, Written};
pub use network::Laptop;
pub use sidecar::sidecar_by_hand;
pub use site::Site;
pub use workload::{CLAIM, STATEFUL_SET, brokers_chart, real_broker_values};
