//! What a sidecar tells the operator. Sidecars are upgraded only when brokers restart, so within
//! one version fields are only ever added, and a reader ignores those that it does not know.
//!
//! `GET /v1/responses` is answered with one JSON [`Line`] on each line: the overview, the responses,
//! and the end. With `?limit=N`, about that many responses are named, and the rest come in batches.
//! With `?ids=A,B`, those responses are named too, if they are stored.
//! With `?since=MS`, the overview gives the surge among the writes since that time.

use std::{
    collections::BTreeSet, fmt, hash::Hasher, num::ParseIntError, str::FromStr, time::Duration,
};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use url::form_urlencoded;

pub const PATH: [&str; 2] = ["v1", "responses"];
/// A sidecar's surge is the most that was written within this time.
pub const SURGE_WINDOW: Duration = Duration::from_secs(1);
/// The most ids that one query may have. A sidecar of any release takes a request of this length.
pub const MAX_QUERY_IDS: usize = 2048;

/// What the operator asks for. The default is every response, one by one. As text, it is the query
/// string of the request.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Query {
    /// About how many responses to name.
    pub limit: Option<usize>,
    /// By the sidecar's clock, in milliseconds since 1970.
    pub since_ms: Option<i64>,
    /// Responses that are never put in a batch, so one that the reply does not name is not stored.
    /// A sidecar that gives no [`Overview::version`] ignores them.
    pub ids: BTreeSet<u64>,
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids = Vec::from_iter(self.ids.iter().map(u64::to_string));
        let pairs = [
            self.limit.map(|limit| format!("limit={limit}")),
            self.since_ms.map(|since_ms| format!("since={since_ms}")),
            (!ids.is_empty()).then(|| format!("ids={}", ids.join(","))),
        ];
        f.write_str(&Vec::from_iter(pairs.into_iter().flatten()).join("&"))
    }
}

impl FromStr for Query {
    type Err = String;

    /// Unknown names are ignored, since a newer operator may send them.
    fn from_str(text: &str) -> Result<Self, String> {
        let mut query = Self::default();
        for (name, value) in form_urlencoded::parse(text.as_bytes()) {
            let wrong = |_| format!("write {name} as a whole number");
            match &*name {
                "limit" => query.limit = Some(value.parse().map_err(wrong)?),
                "since" => query.since_ms = Some(value.parse().map_err(wrong)?),
                "ids" => {
                    let ids: Result<_, _> = value.split_terminator(',').map(str::parse).collect();
                    query.ids =
                        ids.map_err(|_| "write ids as whole numbers with commas between")?;
                }
                _ => {}
            }
        }
        match query.ids.len() {
            0..=MAX_QUERY_IDS => Ok(query),
            _ => Err(format!("ask for at most {MAX_QUERY_IDS} ids")),
        }
    }
}

/// A release of this program. It is sent as text, such as `0.4.0`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Version([u32; 3]);

impl Version {
    pub fn own() -> Self {
        let text = env!("CARGO_PKG_VERSION").to_owned();
        text.try_into().expect("Cargo has checked the version")
    }
}

impl TryFrom<String> for Version {
    type Error = ParseIntError;

    /// A suffix such as `-rc.1` is ignored.
    fn try_from(text: String) -> Result<Self, ParseIntError> {
        let mut parts = text.split(['.', '-', '+']);
        let mut next = || parts.next().unwrap_or_default().parse();
        Ok(Self([next()?, next()?, next()?]))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self([major, minor, patch]) = self;
        write!(f, "{major}.{minor}.{patch}")
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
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
    /// The sidecar's release. Those before 0.4.0 do not say.
    pub version: Option<Version>,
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
    /// How many of its responses it does not watch for reads. Releases before 0.4.0 do not say.
    pub unwatched: Option<u64>,
    /// The most that reached the responses' directories within [`SURGE_WINDOW`] since
    /// [`Query::since_ms`], whether the writes have ended, failed or been deleted since.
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
    /// When a page was last fetched, other than the query's own first one. A response that has
    /// this time is paged, and so are all the responses of a batch that has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub read_ms: Option<i64>,
    /// Whether a read of this response would be seen. Releases before 0.4.0 do not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watched: Option<bool>,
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

/// Responses of one broker, one set of tables and one size class, last used at about the same time.
/// Either all of them are paged, or none is. Their item has their summed sizes, and the id and the
/// times of the first of them.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    pub responses: u64,
    /// The latest time at which one of them was submitted.
    pub last_submitted_ms: i64,
    /// The latest time at which one of them was read, if they are paged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_read_ms: Option<i64>,
}

/// A hash of a `brokerId`, which is only ever compared: SipHash-1-3, with a key of zeros, of its
/// UTF-8 bytes and one byte 0xff.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct BrokerId(u64);

impl BrokerId {
    pub fn of(text: &str) -> Self {
        let mut hasher = SipHasher13::new_with_keys(0, 0);
        hasher.write(text.as_bytes());
        hasher.write(&[0xff]);
        Self(hasher.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_id_has_the_hash_that_earlier_releases_gave_it() {
        for (text, hash) in [
            ("", 0x30406ea523c53def),
            ("Broker_b0_8099", 0xa569255f17a3e3e8),
            (
                "Broker_pinot-broker-0.pinot-broker-headless_8099",
                0x9c6a8ea92caa89bb,
            ),
            ("Broker_bröker_8099", 0x2498e140ce887045),
        ] {
            assert_eq!(BrokerId::of(text), BrokerId(hash), "{text}");
        }
    }

    #[test]
    fn a_query_reads_back_as_it_was_written_and_may_have_names_from_a_later_release() {
        let query = Query {
            limit: Some(16),
            since_ms: Some(1700),
            ids: [7, u64::MAX].into(),
        };
        let text = "limit=16&since=1700&ids=7,18446744073709551615";
        assert_eq!(query.to_string(), text);
        assert_eq!(format!("later=x&{text}").parse(), Ok(query));
        assert_eq!(Query::default().to_string(), "");
        assert_eq!("ids=".parse(), Ok(Query::default()));
    }

    #[test]
    fn a_query_that_cannot_be_answered_says_what_to_change() {
        let too_many = Query {
            ids: (0..=MAX_QUERY_IDS as u64).collect(),
            ..Query::default()
        };
        for (text, refusal) in [
            ("since=noon", "write since as a whole number"),
            ("ids=1,x", "write ids as whole numbers with commas between"),
            (&too_many.to_string(), "ask for at most 2048 ids"),
        ] {
            assert_eq!(text.parse::<Query>(), Err(refusal.into()));
        }
    }

    #[test]
    fn versions_are_sent_as_text_and_compared_by_their_numbers() {
        let read = |text: &str| serde_json::from_value::<Version>(text.into());
        assert!(read("0.9.1").unwrap() < read("0.10.0-rc.1").unwrap());
        assert_eq!(serde_json::json!(read("1.2.3+4").unwrap()), "1.2.3");
        assert!(read("1.2").is_err());
    }
}
