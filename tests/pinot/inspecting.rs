//! `inspect` against a real broker's disk.

use testkit::sweep::Sweep;

use crate::shared::cluster;

#[tokio::test]
async fn inspect_gives_what_the_disk_holds_and_by_which_table() {
    let cluster = cluster().await;
    let broker = &cluster.brokers[0];
    for (table, bytes) in [("clicks", 1000), ("clicks", 1000), ("exports", 2_000_000)] {
        broker.cursor(Some(table), bytes).await;
    }

    let inspect = Sweep::command(env!("CARGO_BIN_EXE_response-store-operator"), "inspect");
    let flags = ["--broker", &broker.url(), "--free-to=1Mi", "--output=json"];
    let shown = inspect.args(flags).run().await;

    shown
        .exited(0)
        .has("/brokers/0/diskBytes", broker.disk_bytes());
    shown
        .has("/tables/0/name", "exports")
        .has("/tables/0/wouldDelete", 1);
    shown
        .has("/tables/1/responses", 2)
        .has("/tables/1/wouldDelete", 0);
    assert_eq!(broker.count(), 3);
}
