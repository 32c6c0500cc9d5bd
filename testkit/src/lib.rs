//! What the tests, the demo and the benchmarks stand on. None of it ships.

pub mod chaos;
pub mod cluster;
pub mod http;
pub mod node;
pub mod pinot;
pub mod real;
pub mod sidecar;
pub mod sweep;
