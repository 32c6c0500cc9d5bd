//! A real broker's data directory, as the disk has it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Map, Value, json};

use crate::cluster::eventually;
use crate::pinot::response::now_ms;
use crate::pinot::{Damage, Response};

/// How many rows an added response has. Each begins with its number.
pub const ROWS: usize = 10;

const METADATA: &str = "response.json";
const RESULT: &str = "resultTable.json";

/// What differs between the copies of a response.
const OWN_FIELDS: [&str; 7] = [
    "requestId",
    "submissionTimeMs",
    "expirationTimeMs",
    "bytesWritten",
    "tablesQueried",
    "numRowsResultSet",
    "numRows",
];

/// Where a broker keeps its responses. If brokers share it, all but `add` covers them all.
pub struct Directory {
    path: PathBuf,
    /// The other fields of a response that this broker wrote, and the closing brace.
    original: String,
}

impl Directory {
    pub(super) fn at(path: PathBuf) -> Self {
        Self {
            path,
            original: String::new(),
        }
    }

    /// Takes a response that the broker wrote out of the directory, to make copies of.
    pub(super) fn adopt(&mut self, id: &str) {
        let metadata = self.metadata(id).expect("the broker stored its response");
        let mut fields: Map<_, _> = serde_json::from_value(metadata).expect("an object");
        for name in OWN_FIELDS {
            fields.remove(name).expect("a field that Pinot writes");
        }
        self.original = Value::from(fields).to_string().split_off(1);
        self.remove(id);
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes copies of a response of this broker's, a millisecond apart in age, and returns their
    /// ids, oldest first. Each has [`ROWS`] rows, and is at least 150 bytes.
    pub fn add(&self, count: usize, response: Response) -> Vec<String> {
        // No broker issues these: its ids begin with a number below 2^31.
        static NEXT: AtomicU64 = AtomicU64::new(3_000_000_000_000_000_000);
        let first = NEXT.fetch_add(count as u64, Ordering::Relaxed);
        let ids: Vec<_> = (first..).take(count).map(|id| id.to_string()).collect();
        self.write(&ids, &response);
        ids
    }

    /// Writes one under an id that was used before, in place of any that still has it.
    pub fn add_as(&self, id: &str, response: Response) {
        self.write(&[id.into()], &response);
    }

    fn write(&self, ids: &[String], response: &Response) {
        assert!(!response.undeletable, "only the simulator has those");
        let (now, result) = (now_ms(), result_of(response.bytes));
        let (expires, bytes) = (now + response.expires_in_ms, result.len());
        for (id, earlier) in ids.iter().rev().zip(0..) {
            let submitted = now - response.age_ms - earlier;
            let metadata = format!(
                "{{\"requestId\":\"{id}\",\"submissionTimeMs\":{submitted},\
                 \"expirationTimeMs\":{expires},\"bytesWritten\":{bytes},\"tablesQueried\":{},\
                 \"numRowsResultSet\":{ROWS},\"numRows\":{ROWS},{}",
                response.tables, self.original
            );
            let folder = self.path.join(id);
            fs::create_dir_all(&folder)
                .and_then(|()| fs::write(folder.join(RESULT), &result))
                .and_then(|()| fs::write(folder.join(METADATA), metadata))
                .expect("room on the disk");
        }
    }

    /// Removes a response behind the broker's back.
    pub fn remove(&self, id: &str) {
        fs::remove_dir_all(self.path.join(id)).expect("a stored response");
    }

    /// Damages a response's files.
    pub fn damage(&self, id: &str, damage: Damage) {
        let folder = self.path.join(id);
        let done = match damage {
            Damage::CorruptMetadata => fs::write(folder.join(METADATA), r#"{"numRows"#),
            Damage::MissingMetadata => fs::remove_file(folder.join(METADATA)),
            Damage::Misnamed => fs::rename(&folder, folder.with_extension("moved")),
        };
        done.expect("a stored response");
    }

    /// Removes the directory itself.
    pub fn remove_directory(&self) {
        if self.path.exists() {
            fs::remove_dir_all(&self.path).expect("a directory that nobody writes to");
        }
    }

    /// Leaves it empty.
    pub fn wipe(&self) {
        self.remove_directory();
        fs::create_dir(&self.path).expect("a writable folder");
    }

    /// The names in it, sorted: first what queries stored, then what was added, in order.
    pub fn ids(&self) -> Vec<String> {
        let names = entries(&self.path).map(|entry| entry.file_name());
        let mut ids: Vec<String> = names.map(|name| name.to_string_lossy().into()).collect();
        ids.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        ids
    }

    /// How many responses are in it.
    pub fn count(&self) -> usize {
        entries(&self.path).count()
    }

    /// Whether nothing is in it. This is cheap even when much is.
    pub fn is_empty(&self) -> bool {
        entries(&self.path).next().is_none()
    }

    /// Whether this response is in it.
    pub fn has(&self, id: &str) -> bool {
        self.path.join(id).exists()
    }

    /// Waits until at most so many responses are in it.
    pub async fn until_at_most(&self, count: usize) {
        eventually(&format!("at most {count} responses"), || async {
            match self.count() {
                stored if stored <= count => Ok(()),
                stored => Err(format!("there are {stored}")),
            }
        })
        .await;
    }

    /// How many of its responses have expired. It reads them all.
    pub fn expired(&self) -> usize {
        let now = now_ms();
        let stored = self.ids().into_iter().filter_map(|id| self.metadata(&id));
        let expired = |metadata: &Value| metadata["expirationTimeMs"].as_i64() <= Some(now);
        stored.filter(expired).count()
    }

    fn metadata(&self, id: &str) -> Option<Value> {
        serde_json::from_slice(&fs::read(self.path.join(id).join(METADATA)).ok()?).ok()
    }

    /// The blocks that its responses take, as `du` counts them.
    pub fn disk_bytes(&self) -> u64 {
        let blocks = |entry: &fs::DirEntry| entry.metadata().map_or(0, |found| found.blocks());
        let with_files = |folder: fs::DirEntry| {
            blocks(&folder) + entries(&folder.path()).map(|f| blocks(&f)).sum::<u64>()
        };
        entries(&self.path).map(with_files).sum::<u64>() * 512
    }
}

/// What is in a folder, which may vanish at any time.
fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// A result table of exactly `bytes`, if that is enough for its rows.
fn result_of(bytes: u64) -> String {
    let schema = json!({"columnNames": ["url"], "columnDataTypes": ["STRING"]});
    let table = |filler: usize| {
        let share = |row| filler / ROWS + usize::from(row < filler % ROWS);
        let row = |row| format!(r#"["{row}{}"]"#, "x".repeat(share(row)));
        let rows: Vec<_> = (0..ROWS).map(row).collect();
        format!(r#"{{"dataSchema":{schema},"rows":[{}]}}"#, rows.join(","))
    };
    table((bytes as usize).saturating_sub(table(0).len()))
}
