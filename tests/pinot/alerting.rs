//! From a real broker's disk, through a real Prometheus, to the command that mends it.

use std::process::Command;

use serde_json::json;
use testkit::cluster::{Namespace, Output, Prometheus, RELEASE, operator_binary, text};

use crate::shared::cluster;

const ALERT: &str = "ResponseStoreNearCapacity";

#[tokio::test]
async fn the_text_of_the_near_capacity_alert_frees_the_right_table_on_the_right_broker() {
    let ns = Namespace::new().await;
    let leader = ns.install(json!({})).await.leader().await;
    let rules = ns.alert_rules().await;
    let cluster = cluster().await;
    let prometheus = Prometheus::alerting(leader.operator().address(), ns.name(), RELEASE, &rules);
    let (calm, full) = (&cluster.brokers[0], &cluster.brokers[1]);
    ns.brokers_at([calm.address(), full.address()]).await;
    let dashboard = full.cursor(Some("clicks"), 1000).await;
    for (broker, exports) in [(calm, 7), (full, 9)] {
        for _ in 0..exports {
            broker.cursor(Some("exports"), 1 << 20).await;
        }
    }
    // With marks this high, the guard leaves the work to the alert.
    let guard = json!({"capacity": "10Mi", "highPercent": 99, "lowPercent": 95});
    ns.policy("pinot", json!({"guard": guard})).await;

    let alert = prometheus.until_alert(ALERT, true).await.expect("an alert");
    let (_, arguments) = text(&alert["annotations"]["description"])
        .split_once("kubectl response-store ")
        .expect("a command");
    let (arguments, _) = arguments
        .split_once(" (if")
        .expect("the advice for a dry policy");
    let mut command = Command::new(operator_binary());
    command
        .args(arguments.split(' '))
        .env_clear()
        .env("KUBECONFIG", ns.kubeconfig());
    Output::of(command).await.succeeded();

    assert!(full.disk_bytes() <= 6 << 20, "{}", full.disk_bytes());
    assert_eq!((calm.count(), full.count()), (7, 6));
    assert_eq!(full.page(&dashboard, 0).await.status, 200);
    prometheus.until_alert(ALERT, false).await;
}
