//! Keeps the response stores of Apache Pinot brokers from filling the disk.

fn main() {}
