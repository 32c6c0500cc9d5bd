//! What the sidecar sees of a real broker's writes.

use serde_json::Value;
use testkit::http::Client;
use testkit::pinot::Login;
use testkit::sidecar::{Sidecar, TOKEN};

use crate::shared::cluster;

const MIB: usize = 1 << 20;

async fn surge_mib(sidecar: &Sidecar) -> u64 {
    let mut client = Client::of(sidecar.address()).with(Some(Login::bearer(TOKEN)));
    let answer = client.get("/v1/responses?limit=1&since=0").await;
    let first: Value = serde_json::from_str(answer.body.lines().next().unwrap()).unwrap();
    first["overview"]["surgeBytes"].as_u64().unwrap() / MIB as u64
}

#[tokio::test]
async fn a_write_counts_once_in_the_surge_and_still_counts_when_its_client_has_deleted_it() {
    let broker = &cluster().await.brokers[0];
    broker.cursor(None, 12 * MIB).await;
    let sidecar = broker.sidecar().await;
    assert_eq!(surge_mib(&sidecar).await, 0);

    let id = broker.cursor(None, 8 * MIB).await;
    sidecar.until_it_holds(|count| count == 2).await;
    let path = format!("/responseStore/{id}");
    broker.client().delete(&path).await;
    sidecar.until_it_holds(|count| count == 1).await;

    assert_eq!(surge_mib(&sidecar).await, 8);
}
