//! The least time that simulated brokers allow a sweep.

use std::net::SocketAddr;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde::Deserialize;
use testkit::http::Client;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    request_id: String,
    expiration_time_ms: u128,
}

async fn list_expired(broker: SocketAddr) -> Result<Vec<String>> {
    let list = Client::of(broker).send("GET", "/responseStore", "").await?;
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
    let entries = serde_json::from_str::<Vec<Entry>>(&list.body)?.into_iter();
    let expired = entries.filter(|entry| entry.expiration_time_ms <= now);
    Ok(expired.map(|entry| entry.request_id).collect())
}

/// The limit: a bare client that lists each broker and keeps all its workers busy. It has two
/// connections for each worker, so that the next request is always waiting already.
pub async fn bare_client(urls: &[String], workers: usize) -> Result<()> {
    let clean = async |url: &String| {
        let broker = url.trim_start_matches("http://").parse()?;
        let ids = list_expired(broker).await?;
        let shares = ids.chunks(ids.len().div_ceil(2 * workers));
        try_join_all(shares.map(async |ids| {
            let mut client = Client::of(broker);
            for id in ids {
                let answer = client.delete(&format!("/responseStore/{id}")).await;
                ensure!(answer.status == 200, "{answer:?}");
            }
            anyhow::Ok(())
        }))
        .await
    };
    try_join_all(urls.iter().map(clean)).await.map(drop)
}
