//! What a sidecar tells the operator. Sidecars are upgraded only when brokers restart, so within
//! one version fields are only ever added, and a reader ignores those that it does not know.
//!
//! `GET /v1/responses` is answered with one JSON [`Line`] on each line: the overview, the responses,
//! and the end. With `?limit=N`, about that many responses are named, and the rest come in batches.

use serde::{Deserialize, Serialize};

use crate::pinot::{Batch, BrokerId, Entry, ResponseId};

pub const PATH: [&str; 2] = ["v1", "responses"];
pub const CONTENT_TYPE: &str = "application/x-ndjson";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Line<W = Writer> {
    Overview(Overview),
    Response(Item<W>),
    /// With the number of responses that were sent, so that a reply cannot be cut off unnoticed.
    End(u64),
}

/// What a sidecar says of its directory as a whole. Sizes are sizes on disk.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    /// The sidecar's clock, in milliseconds since 1970.
    pub now_ms: i64,
    /// How long ago the sidecar last knew itself to be up to date.
    pub age_ms: u64,
    /// How many responses it holds, whichever broker wrote them.
    pub responses: u64,
    /// Whether the responses have more than one `brokerId`.
    pub several_brokers: bool,
    /// Whether the directory has more responses than `--max-responses`.
    pub truncated: bool,
    /// Writes in progress.
    pub writing_bytes: u64,
    /// Files that are no response, and have not changed for a minute.
    pub other_bytes: u64,
    pub other_inodes: u64,
    pub file_system: Option<FileSystem>,
}

/// The file system that holds the data directory. `inodes` is 0 if it has no limit on them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileSystem {
    pub size_bytes: u64,
    pub free_bytes: u64,
    pub inodes: u64,
    pub free_inodes: u64,
}

/// One response, or a batch with the id and the times of its first and the sizes of all.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Item<W = Writer> {
    /// As text, since many JSON readers cannot hold 19 digits.
    pub id: String,
    pub submitted_ms: i64,
    pub expires_ms: i64,
    pub bytes: u64,
    pub disk_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batch>,
    pub writer: W,
}

/// The broker that wrote a response, and the tables that it was queried from.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Writer {
    pub broker: Option<BrokerId>,
    pub host: Option<String>,
    pub port: Option<u16>,
    /// `None` if they cannot be read.
    pub tables: Option<Vec<String>>,
}

impl From<Item> for Entry {
    fn from(item: Item) -> Self {
        let batch = item.batch.filter(|batch| batch.responses > 1);
        Self {
            id: ResponseId::parse(&item.id),
            submitted_ms: Some(item.submitted_ms),
            expires_ms: Some(item.expires_ms),
            bytes: Some(item.bytes),
            broker: item.writer.broker,
            broker_host: item.writer.host,
            broker_port: item.writer.port,
            tables: item.writer.tables,
            disk: Some(item.disk_bytes),
            read_ms: item.read_ms,
            // The cap keeps every sum of a reply's counts far from overflowing.
            batch: batch.map(|batch| Batch {
                responses: batch.responses.min(u32::MAX.into()),
                ..batch
            }),
        }
    }
}
