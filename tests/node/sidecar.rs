//! Real brokers with a sidecar that was added by hand. A kubelet measures a volume only every minute or two, so
//! these tests measure it themselves.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::cluster::{Kind, condition, text};
use testkit::node::{BrokerPod, Burst, KIB, LIMIT, MIB, Site};
use tokio::time::interval;

/// The most that the store took during a burst, with `clients` at work beside it.
async fn peak(broker: &BrokerPod<'_>, burst: Burst, clients: impl Future<Output = ()>) -> u64 {
    let (written, samples) = tokio::select! {
        sampled = broker.sampling(broker.write(burst)) => sampled,
        () = clients => panic!("the clients ended before the burst"),
    };
    let peak = samples.iter().map(|&(_, bytes)| bytes).max().unwrap();
    println!(
        "{:?}, with at most {} MiB on disk",
        written.unwrap(),
        peak / MIB
    );
    assert_eq!(broker.ending().await, None);
    peak
}

#[tokio::test]
async fn a_busy_broker_withstands_a_burst_and_keeps_its_small_cursors_and_the_one_being_paged() {
    let site = Site::new("busy").await;
    let broker = site.broker_with_sidecar("1Gi").await;
    let mut small = broker.copies_of_a_cursor("clicks", 20_000).await;
    let paged = broker.cursor_with_a_row("exports", 2 * MIB).await.unwrap();
    let unread = broker.cursor_with_a_row("exports", 2 * MIB).await.unwrap();
    let clients = async {
        let mut ticks = interval(Duration::from_millis(200));
        for tick in 0.. {
            ticks.tick().await;
            broker.close(&small.pop().unwrap()).await;
            if tick % 5 == 0 {
                broker.page(&paged).await.unwrap();
            }
        }
    };

    assert!(peak(&broker, Burst::large(25, 50), clients).await < 1024 * MIB);

    let stored = std::collections::HashSet::<_>::from_iter(broker.stored());
    assert!(small.iter().all(|id| stored.contains(id)));
    assert!(stored.contains(&paged) && !stored.contains(&unread));
}

#[tokio::test]
async fn tiny_cursors_from_16_clients_at_full_speed_do_not_fill_the_volume() {
    let site = Site::alone("full-speed").await;
    let broker = site.broker_with_sidecar("300Mi").await;
    // Writing all that it takes to reach the high mark would take minutes.
    broker.copies_of_a_cursor("exports", 19_000).await;

    let burst = Burst::at_full_speed(16, 12_000, 900);
    assert!(peak(&broker, burst, std::future::pending()).await < LIMIT);
}

#[tokio::test]
async fn a_broker_whose_sidecar_is_killed_is_guarded_through_pinots_list() {
    let site = Site::new("sidecar-killed").await;
    let broker = site.broker_with_sidecar("300Mi").await;
    let small = broker.cursor("clicks", KIB).await.unwrap();
    let killing = async {
        let mut ticks = interval(Duration::from_millis(500));
        loop {
            ticks.tick().await;
            if broker.disk_use() > 100 * MIB {
                site.kill_sidecar(broker.name()).await;
            }
        }
    };
    let says_so =
        |policy: &Value| text(&condition(policy, "Guarded")["message"]).contains("through Pinot");

    let (peak, _) = tokio::join!(
        peak(&broker, Burst::large(25, 30), killing),
        site.until_it(Kind::POLICY, "pinot", "the fallback", says_so),
    );

    assert!(peak < LIMIT);
    broker.page(&small).await.unwrap();
}

#[tokio::test]
async fn a_volume_with_few_inodes_never_runs_out_of_them() {
    let site = Site::new("inodes").await;
    let in_memory = json!({"medium": "Memory", "sizeLimit": "300Mi"});
    let broker = site.broker_with_sidecar_on(in_memory).await;
    broker.limit_inodes(7500).await;

    // These take 13,500 inodes and under 40 MiB. A query fails if its files cannot be created.
    broker.write(Burst::tiny(4500)).await.unwrap();

    assert!((1000..2500).contains(&broker.stored().len()));
}
