//! The image and the chart on a real kubelet, with real Pinot brokers. Run by `scripts/test-node`.

mod chart;
mod eviction;
mod forwarding;
mod laptop;
mod restarts;
mod setup;
mod sidecar;
mod takeover;
