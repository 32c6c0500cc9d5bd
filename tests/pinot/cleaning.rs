//! Each rule, and the troubles of a sweep, judged by what is left on a real broker's disk.

use std::time::Duration;

use serde_json::json;
use testkit::cluster::{text, until};
use testkit::pinot::{Damage, Response};
use testkit::real::{Options, ROWS, Tap};

use crate::shared::{cluster, own_broker};
use crate::sweep_of;

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_cursor_is_kept_until_pinots_own_expiry_and_then_its_pages_are_gone() {
    let expiry = Options::default().expiry(Duration::from_secs(1));
    let broker = own_broker(expiry).await;
    let brief = broker.cursor(Some("clicks"), 5000).await;
    let lasting = broker.add(1, Response::live());
    until("the cursor to expire", || broker.expired() == 1).await;
    assert_eq!(broker.page(&brief, 0).await.status, 200);

    let swept = sweep_of([broker.url()], json!({})).run().await;

    swept.succeeded().has("/rules/expired/responses", 1);
    assert_eq!(broker.ids(), lasting);
    assert_eq!(broker.page(&brief, 0).await.status, 404);
}

#[tokio::test]
async fn an_age_limit_takes_the_old_and_a_tables_limit_only_its_own() {
    let broker = &cluster().await.brokers[0];
    broker.add(5, Response::live().age(40 * MINUTE));
    let click = broker.cursor(Some("clicks"), 100).await;
    let mut kept = vec![
        broker.cursor(Some("exports"), 100).await,
        broker.cursor(None, 100).await,
    ];
    kept.extend(broker.add(5, Response::live().age(20 * MINUTE)));
    tokio::time::sleep(Duration::from_secs(1)).await;

    let tables = json!([{"name": "clicks_OFFLINE", "maxAge": "1s"}]);
    let retention = json!({"maxAge": "30m", "tables": tables, "minAge": "1s"});
    let sweep = sweep_of([broker.url()], json!({"retention": retention}));

    sweep
        .run()
        .await
        .succeeded()
        .has("/rules/tooOld/responses", 6);
    assert!(!broker.has(&click));
    assert_eq!(broker.ids(), kept);
}

#[tokio::test]
async fn a_size_budget_takes_the_oldest_and_frees_what_du_says() {
    let broker = &cluster().await.brokers[0];
    let mut cursors = Vec::new();
    for _ in 0..10 {
        cursors.push(broker.cursor(Some("exports"), 1_000_000).await);
    }

    let before = broker.disk_bytes();
    let budget = |min_age| json!({"retention": {"maxSizePerBroker": "4Mi", "minAge": min_age}});
    let too_young = sweep_of([broker.url()], budget("1h")).run().await;
    let old_enough = sweep_of([broker.url()], budget("0s")).run().await;

    too_young.has("/deleted", 0);
    old_enough.succeeded().has("/rules/overBudget/responses", 6);
    assert_eq!(old_enough.count("bytesFreed"), before - broker.disk_bytes());
    assert_eq!(broker.ids(), cursors[6..]);
}

#[tokio::test]
async fn a_dry_run_of_a_count_budget_names_what_the_real_run_then_takes() {
    let broker = &cluster().await.brokers[0];
    let ids = broker.add(100, Response::live());
    let budget = json!({"retention": {"maxResponsesPerBroker": 30}});
    let sweep = || sweep_of([broker.url()], budget.clone());

    let dry = sweep().args(["--dry-run"]).run().await;
    dry.succeeded().has("/wouldDelete", 70);
    assert_eq!(broker.ids(), ids);

    sweep().run().await.succeeded().has("/deleted", 70);
    assert_eq!(broker.ids(), ids[70..]);
}

#[tokio::test]
async fn a_response_with_damaged_metadata_stays_and_holds_up_no_other() {
    let broker = &cluster().await.brokers[0];
    let ids = broker.add(20, Response::expired());
    broker.damage(&ids[0], Damage::CorruptMetadata);
    broker.damage(&ids[1], Damage::MissingMetadata);

    let swept = sweep_of([broker.url()], json!({})).run().await;

    swept.succeeded().has("/listed", 18).has("/deleted", 18);
    assert_eq!(broker.ids(), ids[..2]);
}

#[tokio::test]
async fn a_sweep_with_no_faults_lists_once_though_pinot_closes_its_connections() {
    let broker = &cluster().await.brokers[0];
    broker.add(2000, Response::expired());
    let tap = Tap::before(broker.address()).await;

    let swept = sweep_of([tap.url()], json!({})).run().await;

    swept.succeeded().has("/deleted", 2000);
    assert_eq!((tap.lists(), tap.deletes().len()), (vec![200], 2000));
    assert_eq!(broker.count(), 0);
}

#[tokio::test]
async fn a_client_pages_through_its_cursor_while_a_sweep_runs() {
    let broker = &cluster().await.brokers[0];
    let cursor = broker.add(1, Response::live()).remove(0);
    broker.add(100 * ROWS, Response::expired());

    let paced = json!({"limits": {"deletesPerSecond": 300}});
    let sweep = sweep_of([broker.url()], paced).start();
    for row in 0..ROWS {
        broker.until_at_most(100 * (ROWS - row)).await;
        let page = broker.page(&cursor, row).await.json();
        let value = text(&page["resultTable"]["rows"][0][0]);
        assert!(value.starts_with(&row.to_string()), "{page}");
    }

    sweep.finish().await.succeeded().has("/deleted", 100 * ROWS);
    assert_eq!(broker.ids(), [cursor]);
}

#[tokio::test]
async fn a_broker_that_is_killed_in_mid_run_is_listed_again_before_the_rest_goes() {
    let broker = own_broker(Options::default()).await;
    let expired = broker.add(1000, Response::expired());
    let paced = json!({"limits": {"deletesPerSecond": 200}});
    let sweep = sweep_of([broker.url()], paced).start();
    broker.until_at_most(900).await;

    broker.kill();
    // The next process gives an id that was selected to a live response, as Pinot 1.4 can.
    let reused = expired.last().unwrap();
    assert!(broker.has(reused), "the sweep was over before the kill");
    broker.add_as(reused, Response::live());
    broker.restart().await;

    sweep.finish().await.succeeded();
    assert_eq!(broker.page(reused, 1).await.status, 200);
    // A delete that the kill cut in half may leave a folder, which Pinot no longer lists.
    let listed = broker.client().get("/responseStore").await.json();
    assert_eq!(listed.as_array().unwrap().len(), 1, "{listed}");
    assert!(broker.count() <= 1 + 4, "{:?}", broker.ids());
}

#[tokio::test]
async fn a_race_with_pinots_own_cleaner_is_a_success() {
    let cluster = cluster().await;
    let broker = &cluster.brokers[0];
    broker.add(1000, Response::expired());
    let live = broker.add(10, Response::live());
    let tap = Tap::before(broker.address()).await;

    // Our deletes would break the cleaner's list, so the sweep stands still until that is built.
    let paced = json!({"limits": {"deletesPerSecond": 100}});
    let sweep = sweep_of([tap.url()], paced).start();
    until("the first delete", || !tap.deletes().is_empty()).await;
    sweep.pause();
    let before = broker.count();
    cluster.pinot.run_cleaner().await;
    broker.until_at_most(before - 10).await;
    sweep.resume();

    let swept = sweep.finish().await;
    swept.succeeded().has("/failed", 0);
    assert!(swept.count("alreadyGone") > 0, "{swept}");
    assert_eq!(swept.count("deleted") + swept.count("alreadyGone"), 1000);
    broker.until_at_most(10).await;
    assert_eq!(broker.ids(), live);
}

#[tokio::test]
async fn pressure_takes_the_largest_tables_oldest_and_counts_what_the_disk_counts() {
    let broker = &cluster().await.brokers[0];
    let dashboards = broker.add(50, Response::live().age(30 * MINUTE).tables(&["clicks"]));
    // They are 0.15 MB by Pinot's count, and 12 MiB on the disk.
    let exports = broker.add(1000, Response::live().bytes(150).tables(&["exports"]));

    let guard = json!({"guard": {"capacity": "10Mi"}});
    let swept = sweep_of([broker.url()], guard).run().await;

    // The low mark has room for 512 responses of three blocks.
    swept.succeeded().has("/rules/pressure/responses", 538);
    assert_eq!(broker.ids(), [&dashboards, &exports[538..]].concat());
    assert!(broker.disk_bytes() <= 6 << 20, "{}", broker.disk_bytes());
}
