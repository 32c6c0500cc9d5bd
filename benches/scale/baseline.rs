//! What the operator is compared with: the brokers' own limit, and a model of Pinot's cleaner.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use http_body_util::{BodyExt, Empty};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::net::TcpStream;
use tokio::time::timeout;

/// A kept-alive connection to a broker.
pub struct Connection {
    host: String,
    sender: SendRequest<Empty<Bytes>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    request_id: String,
    expiration_time_ms: u128,
}

impl Connection {
    pub async fn open(url: &str) -> Result<Self> {
        let host = url.strip_prefix("http://").context("not an http URL")?;
        let stream = TcpStream::connect(host).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self {
            host: host.into(),
            sender,
        })
    }

    pub async fn send(&mut self, method: &str, path: &str) -> Result<Bytes> {
        let request = http::Request::builder().method(method).uri(path);
        let request = request.header("host", &self.host).body(Empty::new())?;
        // Pinot ends a connection after 256 requests.
        if self.sender.ready().await.is_err() {
            *self = Self::open(&format!("http://{}", self.host)).await?;
        }
        let (head, body) = self.sender.send_request(request).await?.into_parts();
        ensure!(head.status == 200, "{method} {path}: {}", head.status);
        Ok(body.collect().await?.to_bytes())
    }

    async fn delete(&mut self, id: &str) -> Result<Bytes> {
        self.send("DELETE", &format!("/responseStore/{id}")).await
    }
}

async fn list_expired(url: &str) -> Result<Vec<String>> {
    let mut connection = Connection::open(url).await?;
    let list = connection.send("GET", "/responseStore").await?;
    let now = SystemTime::UNIX_EPOCH.elapsed()?.as_millis();
    let entries = serde_json::from_slice::<Vec<Entry>>(&list)?.into_iter();
    let expired = entries.filter(|entry| entry.expiration_time_ms <= now);
    Ok(expired.map(|entry| entry.request_id).collect())
}

/// The limit: a bare client that lists each broker and keeps all its workers busy. It has two
/// connections for each worker, so that the next request is always waiting already.
pub async fn bare_client(urls: &[String], workers: usize) -> Result<()> {
    let clean = async |url: &String| {
        let ids = list_expired(url).await?;
        let shares = ids.chunks(ids.len().div_ceil(2 * workers));
        try_join_all(shares.map(async |ids| {
            let mut connection = Connection::open(url).await?;
            for id in ids {
                connection.delete(id).await?;
            }
            anyhow::Ok(())
        }))
        .await
    };
    try_join_all(urls.iter().map(clean)).await.map(drop)
}

/// A model of the cleaner in Pinot 1.5.1, not its code. It lists all brokers at once; then, one
/// broker after another, it sends all that broker's deletes at once, and never retries.
pub async fn model_of_pinots_cleaner(urls: &[String]) -> Result<()> {
    let list = async |url: &String| timeout(Duration::from_secs(60), list_expired(url)).await?;
    let lists = try_join_all(urls.iter().map(list)).await?;
    for (url, ids) in urls.iter().zip(lists) {
        let delete = async |id: &String| Connection::open(url).await?.delete(id).await;
        let deletes = ids
            .iter()
            .map(|id| timeout(Duration::from_secs(10), delete(id)));
        join_all(deletes).await;
    }
    Ok(())
}
