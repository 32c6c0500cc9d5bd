//! Which of a real broker's cursors a burst costs, and what `why` says of them.

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, operator_binary, short_lease, text};
use testkit::pinot::Response;
use testkit::sweep::Sweep;

use crate::shared::cluster;

const MIB: usize = 1 << 20;

#[tokio::test]
async fn paged_cursors_outlast_a_burst_and_an_abandoned_one_is_explained_after_the_leader_was_killed()
 {
    let ns = Namespace::new().await;
    let leader = ns.install(short_lease(1)).await.leader().await;
    let broker = &cluster().await.brokers[0];
    let watching = broker.sidecar().await;
    ns.brokers_at([broker.address()]).await;
    ns.sidecar_token().await;
    let sidecar = json!({"tokenSecret": "response-store-sidecar"});
    let spec = json!({"guard": {"capacity": "160Mi"}, "sidecar": sidecar, "interval": "1d"});
    ns.policy("pinot", spec).await;
    ns.until_ready("pinot").await;
    let why = async |id: &str| {
        let why = Sweep::command(operator_binary(), "why");
        let why = why.env("KUBECONFIG", ns.kubeconfig().to_str().unwrap());
        why.args(["pinot", id, "--direct", "-o", "json"])
            .run()
            .await
    };

    let abandoned = broker.cursor(Some("exports"), 4 * MIB).await;
    let stored = why(&abandoned).await;
    stored.exited(0).has("/stored/broker", "pinot-broker-0");
    stored.has("/stored/bytes", broker.disk_bytes());
    assert!(stored.status["stored"]["expirationTime"].is_string());

    let runs = ns.journal(Kind::RUN).await;
    // They are older and larger than any other, so only being read can save them.
    let paged = broker.add(2, Response::live().bytes(30 << 20).tables(&["exports"]));
    watching.until_it_holds(|count| count == 3).await;
    let page = async |offset| {
        for id in &paged {
            assert_eq!(broker.page(id, offset).await.status, 200);
        }
    };
    // No query has fetched the first page of these copies, and that one does not count as a read.
    page(0).await;
    page(1).await;
    let being_read = "response_store_broker_responses_being_read";
    leader.until_metric(being_read, &[], 2.0).await;
    for offset in 2..7 {
        for _ in 0..8 {
            broker.cursor(Some("exports"), 4 * MIB).await;
        }
        page(offset).await;
    }
    let names_it = |run: &Value| run["status"]["deletions"].to_string().contains(&abandoned);
    let run = runs.first_that("its record", names_it).await.object;
    leader.lose_node();

    assert!(!broker.has(&abandoned) && paged.iter().all(|id| broker.has(id)));
    let deleted = why(&abandoned).await;
    deleted
        .exited(0)
        .has("/deleted/run", text(&run["metadata"]["name"]));
    deleted
        .has("/deleted/rule", "pressure")
        .has("/deleted/watched", true)
        .has("/deleted/tables", json!(["exports"]));
    why("42").await.exited(1).has("/unasked", json!([]));
}
