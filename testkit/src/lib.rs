//! What the tests, the demo and the benchmarks stand on. None of it ships.

pub mod pinot;
pub mod sweep;
