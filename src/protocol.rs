//! What a sidecar tells the operator. Sidecars are upgraded only when brokers restart, so within
//! one version fields are only ever added, and a reader ignores those that it does not know.
//!
//! `GET /v1/responses` is answered with one JSON [`Line`] on each line: the overview, the responses,
//! and the end. With `?limit=N`, about that many responses are named, and the rest come in batches.
//! With `?since=MS`, the overview gives the surge among the writes since that time.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use serde::{Deserialize, Serialize};

pub const PATH: [&str; 2] = ["v1", "responses"];
pub const CONTENT_TYPE: &str = "application/x-ndjson";
/// A sidecar's surge is the most that was written within this time.
pub const SURGE_WINDOW: Duration = Duration::from_secs(1);
/// A sidecar sees reads of this many responses, the largest. The limit on watches is for each user
/// on the whole node, and can be as low as 8,192.
pub const MAX_WATCHED_RESULTS: usize = 1024;

/// What the operator asks for. The default is every response, one by one.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Query {
    /// About how many responses to name.
    pub limit: Option<usize>,
    /// By the sidecar's clock, in milliseconds since 1970.
    pub since_ms: Option<i64>,
}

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
    /// What writes in progress take on the store's file system.
    pub writing_bytes: u64,
    /// Files that are no response, and have not changed for a minute.
    pub other_bytes: u64,
    pub other_inodes: u64,
    pub file_system: Option<FileSystem>,
    /// How many entries of the directory it has no permission to read.
    #[serde(default)]
    pub unreadable: u64,
    /// How many entries that are no response its own limits leave out of the sums above.
    #[serde(default)]
    pub unmeasured: u64,
    /// Whether the kernel has refused it the watches by which it sees reads.
    #[serde(default)]
    pub reads_unseen: bool,
    /// The most that it saw written within [`SURGE_WINDOW`] since [`Query::since_ms`], whether the
    /// writes have ended, failed or been deleted since.
    #[serde(default)]
    pub surge_bytes: u64,
}

/// The file system that holds the data directory. `inodes` is 0 if it has no limit on them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileSystem {
    pub size_bytes: u64,
    pub free_bytes: u64,
    pub inodes: u64,
    pub free_inodes: u64,
    /// Whether this kind of file system is known to run out of inodes. Some make them on demand,
    /// and always report none free.
    #[serde(default)]
    pub fixed_inodes: bool,
}

impl FileSystem {
    pub fn can_run_out_of_inodes(&self) -> bool {
        self.inodes > 0 && (self.free_inodes > 0 || self.fixed_inodes)
    }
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

/// Responses of one broker, one set of tables and one size class, written at about the same time.
/// Their item has their summed sizes, and the id and the times of the first of them.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    pub responses: u64,
    /// The latest time at which one of them was submitted.
    pub last_submitted_ms: i64,
}

/// A hash of a `brokerId`, which is only ever compared. An operator compares its own with those of
/// older sidecars, so a test pins the hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BrokerId(u64);

impl BrokerId {
    pub fn of(text: &str) -> Self {
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(text))
    }
}
