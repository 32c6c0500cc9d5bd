//! Loopback addresses for servers.

use std::net::Ipv4Addr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// An unused address in 127.128.0.0/10, so that every server can have its usual port.
pub(crate) fn unused_ip() -> Ipv4Addr {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..)));
    let [_, b, c, d] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    match d {
        0 | 255 => unused_ip(),
        _ => Ipv4Addr::new(127, 128 + b % 64, c, d),
    }
}
