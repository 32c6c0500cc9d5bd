//! `inspect` and `free`, from a machine that reaches the API server but no pod.

use serde_json::{Value, json};
use testkit::cluster::{Kind, assert_has, repository};
use testkit::node::{BrokerPod, KIB, Laptop, MIB, Site};

/// A broker under the policy `pinot`, with 10 small cursors of `clicks`, then 40 MiB of `exports`.
async fn filled(site: &Site) -> (BrokerPod<'_>, Vec<String>) {
    let (broker, ()) = tokio::join!(
        site.real_broker("pinot-broker-0"),
        site.install_operator(json!({}))
    );
    let mut clicks = Vec::new();
    for _ in 0..10 {
        clicks.push(broker.cursor("clicks", KIB).await.unwrap());
    }
    for _ in 0..20 {
        broker.cursor("exports", 2 * MIB).await.unwrap();
    }
    site.policy("pinot", json!({"limits": {"retryFor": "5s"}}))
        .await;
    site.until_ready("pinot").await;
    (broker, clicks)
}

#[tokio::test]
async fn inspect_reads_a_broker_that_the_laptop_cannot_reach() {
    let site = Site::new("inspect").await;
    let (broker, _) = filled(&site).await;
    let laptop = Laptop(&site);
    let url = format!("http://{}", broker.address());
    let direct = laptop.run(&["inspect", "--broker", &url]).await;
    assert!(
        !direct.success && format!("{direct:?}").contains("unreachable"),
        "{direct:?}"
    );

    let role = repository().join("examples/free-role.yaml");
    site.kubectl(&["apply", "-f", role.to_str().unwrap()]).await;
    site.bind_role("response-store-free", "on-call").await;

    let inspect = [
        "inspect",
        "pinot",
        "--capacity=40Mi",
        "--as=on-call",
        "-ojson",
    ];
    let seen = laptop.run(&inspect).await;

    let seen: Value = serde_json::from_str(&seen.succeeded()).unwrap();
    let clicks =
        json!({"name": "clicks", "responses": 10, "diskBytes": 120 * KIB, "wouldDelete": 0});
    let exports = json!({"name": "exports", "responses": 20});
    let brokers = json!([{"name": "pinot-broker-0", "responses": 30}]);
    assert_has(
        &seen,
        json!({"brokers": brokers, "tables": [clicks, exports]}),
    );
    assert!(
        seen["brokers"][0]["wouldDelete"].as_u64().unwrap() > 0,
        "{seen}"
    );
    let counted = seen["brokers"][0]["diskBytes"].as_u64().unwrap();
    assert!(
        counted.abs_diff(broker.disk_use()) < 64 * KIB,
        "{counted} of {}",
        broker.disk_use()
    );
    assert_eq!(broker.stored().len(), 30);
}

#[tokio::test]
async fn free_takes_from_the_largest_table_and_fails_when_it_cannot() {
    let site = Site::new("free").await;
    let (broker, clicks) = filled(&site).await;
    let laptop = Laptop(&site);
    let free = ["free", "pinot", "pinot-broker-0", "--to=20Mi"];

    laptop
        .run(&[&free[..], &["--dry-run"]].concat())
        .await
        .succeeded();
    assert_eq!(broker.stored().len(), 30);

    laptop.run(&free).await.succeeded();
    let left = broker.disk_use();
    assert!((18 * MIB..=20 * MIB).contains(&left), "{left}");
    for cursor in &clicks {
        broker.page(cursor).await.unwrap();
    }

    broker.make_read_only().await;
    let refused = laptop.run(&["free", "pinot", "--to=10Mi"]).await;
    assert!(!refused.success, "{refused:?}");
    assert_eq!(broker.disk_use(), left);
    site.until_any(Kind::RUN, json!({"status": {"reason": "TargetMissed"}}))
        .await;
}
