//! Pinot listens on every address unless it is told otherwise. The testkit's must not.

use std::collections::BTreeSet;
use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use testkit::cluster::Process;

use crate::shared::{cluster, secured};

/// The local and remote ends of each of a process's sockets in one of the kernel's tables.
fn sockets(process: &Process, table: &str) -> Vec<(String, String)> {
    let files = fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap();
    let files: Vec<_> = files.flat_map(|file| fs::read_link(file?.path())).collect();
    // A kernel without IPv6 has no tables for it.
    let table = fs::read_to_string(format!("/proc/net/{table}")).unwrap_or_default();
    let its_own = |line: &str| {
        let columns: Vec<_> = line.split_whitespace().collect();
        let file = format!("socket:[{}]", columns[9]).into();
        (files.contains(&file)).then(|| (columns[1].into(), columns[2].into()))
    };
    table.lines().skip(1).filter_map(its_own).collect()
}

fn address(hex: &str) -> SocketAddr {
    let (ip, port) = hex.split_once(':').unwrap();
    let ip = Ipv4Addr::from(u32::from_str_radix(ip, 16).unwrap().to_ne_bytes());
    (ip, u16::from_str_radix(port, 16).unwrap()).into()
}

#[track_caller]
fn assert_contained(process: &Process, expected: &[SocketAddr]) {
    for table in ["tcp6", "udp", "udp6"] {
        assert_eq!(sockets(process, table), [], "{table}");
    }
    let mut listening = BTreeSet::new();
    for (local, remote) in sockets(process, "tcp") {
        let (local, remote) = (address(&local), address(&remote));
        assert!(local.ip().is_loopback(), "it has a socket at {local}");
        if remote.port() == 0 {
            listening.insert(local);
        } else {
            assert!(remote.ip().is_loopback(), "it is connected to {remote}");
        }
    }
    assert_eq!(listening, expected.iter().copied().collect());
}

#[tokio::test]
async fn a_cluster_listens_on_its_loopback_addresses_and_talks_to_nothing_else() {
    let cluster = cluster().await;
    let (pinot, broker) = (&cluster.pinot, &cluster.brokers[0]);
    broker.cursor(Some("clicks"), 1000).await;

    assert_contained(pinot.zookeeper(), &[(pinot.address().ip(), 2181).into()]);
    assert_contained(pinot.controller(), &[pinot.address()]);
    assert_contained(&broker.process(), &[broker.address()]);
}

#[tokio::test]
async fn so_does_a_broker_with_tls() {
    let broker = secured().await;

    let ports = [
        broker.address(),
        broker.tls_address(),
        broker.mutual_tls_address(),
    ];
    assert_contained(&broker.process(), &ports);
}
