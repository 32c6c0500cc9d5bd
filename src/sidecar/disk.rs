//! Reads single entries of a store. It follows no symbolic link, blocks on no pipe, keeps nothing
//! open, and never opens a result.

use std::{
    ffi::OsStr,
    fs::{File, Metadata},
    io::{self, ErrorKind, Read},
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use rustix::fs::{Mode, OFlags, open, openat};
use walkdir::{DirEntry, WalkDir};

use super::index::Stored;
use crate::{
    pinot::{Entry, ListParser},
    protocol::Writer,
};

/// Metadata with a trace can take megabytes.
const MAX_METADATA: u64 = 64 << 20;
/// Of one directory, no more files than this are measured.
const MAX_FILES: usize = 100_000;
/// Longer lists of tables count as unreadable.
const MAX_TABLE_BYTES: usize = 16 << 10;
const MAX_HOST_BYTES: usize = 255;
/// A file system that counts blocks late, as ZFS does, has counted them this long after a write.
pub const BLOCKS_COUNTED_AFTER: Duration = Duration::from_secs(30);

/// A file, or a directory with all that is in it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Files {
    pub disk: u64,
    pub inodes: u64,
    /// How long ago any of it last changed.
    pub still_for: Duration,
    /// Whether `disk` has a length in it that will give way to a count of blocks.
    pub is_provisional: bool,
    pub gap: Option<Gap>,
}

/// Why not all is known of an entry.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Gap {
    /// The sidecar has no permission to read it.
    Unreadable,
    /// It is beyond a limit of the sidecar, or the file system gave an error.
    Unmeasured,
}

#[derive(Debug, PartialEq)]
pub struct Response {
    pub stored: Stored,
    /// The modification time of its metadata, which Pinot writes last.
    pub written_ms: i64,
    /// See [`Files::is_provisional`].
    pub is_provisional: bool,
}

#[derive(Debug, PartialEq)]
pub enum Found {
    Nothing,
    Response(Response),
    Files(Files),
}

/// The two files of a response.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Part {
    /// Pinot opens it for each page.
    Result,
    /// Pinot writes it last.
    Metadata,
}

impl Part {
    fn with_stem(stem: &str) -> Option<Self> {
        match stem {
            "resultTable" => Some(Self::Result),
            "response" => Some(Self::Metadata),
            _ => None,
        }
    }

    /// For a file in a response's directory. The extension is a setting of Pinot's.
    pub fn named(name: &OsStr) -> Option<Self> {
        Self::with_stem(Path::new(name).file_stem()?.to_str()?)
    }

    /// What a temporary file will become, and for which response. The names are
    /// `resultTable_<id>_<thread>` and `response_<id>_<thread>`.
    pub fn of_temporary(name: &OsStr) -> Option<(Self, u64)> {
        let (stem, rest) = name.to_str()?.split_once('_')?;
        let (id, _thread) = rest.split_once('_')?;
        Self::with_stem(stem).zip(parse_id(id.as_ref()))
    }
}

/// The clock by which files are dated.
pub fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

/// Pinot names each response's directory by a decimal id.
pub fn parse_id(name: &OsStr) -> Option<u64> {
    let name = name.to_str()?;
    let is_plain = name == "0" || !name.starts_with(['0', '+']);
    name.parse().ok().filter(|_| is_plain)
}

/// What one file takes on the disk.
#[derive(Debug, Clone, Copy, PartialEq)]
struct Size {
    bytes: u64,
    is_provisional: bool,
}

impl Size {
    /// Some file systems count blocks late and some never do, so the length stands in for them.
    /// Once they are counted they are believed, because a file system may compress.
    fn of(length: u64, in_blocks: u64, still_for: Duration) -> Self {
        let is_counted = still_for >= BLOCKS_COUNTED_AFTER;
        Self {
            bytes: match is_counted && in_blocks > 0 {
                true => in_blocks,
                false => in_blocks.max(length),
            },
            is_provisional: !is_counted && in_blocks < length,
        }
    }
}

impl Files {
    const NONE: Self = Self {
        disk: 0,
        inodes: 0,
        still_for: Duration::MAX,
        is_provisional: false,
        gap: None,
    };

    fn add(&mut self, metadata: &Metadata) {
        // A file server's clock may be ahead of this one.
        let modified = metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH);
        let still_for = modified.elapsed().unwrap_or_else(|ahead| ahead.duration());
        // A directory's length is no size: on Ceph it is that of everything below it.
        let length = if metadata.is_file() {
            metadata.len()
        } else {
            0
        };
        let size = Size::of(length, metadata.blocks().saturating_mul(512), still_for);
        self.disk = self.disk.saturating_add(size.bytes);
        self.inodes += 1;
        self.still_for = self.still_for.min(still_for);
        self.is_provisional |= size.is_provisional;
    }

    fn note_error(&mut self, error: &io::Error) {
        match error.kind() {
            ErrorKind::NotFound => {}
            ErrorKind::PermissionDenied => self.gap = Some(Gap::Unreadable),
            _ => self.gap = self.gap.or(Some(Gap::Unmeasured)),
        }
    }
}

/// Returns `None` if nothing is there.
pub fn measure(path: &Path) -> Option<Files> {
    walk(path, |_, _| {})
}

fn walk(path: &Path, mut visit: impl FnMut(DirEntry, &Metadata)) -> Option<Files> {
    let mut files = Files::NONE;
    let mut entries = WalkDir::new(path).follow_root_links(false).into_iter();
    for entry in entries.by_ref().take(MAX_FILES) {
        match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Ok((metadata, entry)) => {
                files.add(&metadata);
                visit(entry, &metadata);
            }
            Err(error) => files.note_error(&error.into()),
        }
    }
    if entries.next().is_some() {
        files.gap = files.gap.or(Some(Gap::Unmeasured));
    }
    (files != Files::NONE).then_some(files)
}

/// What is at a path directly below the data directory. `id` is its name, if that is an id.
pub fn examine(path: &Path, id: Option<u64>) -> Found {
    let mut metadata_file = None;
    let files = walk(path, |entry, metadata| {
        let is_named_so = Part::named(entry.file_name()) == Some(Part::Metadata);
        if is_named_so && entry.depth() == 1 && metadata.is_file() {
            let whole_ms = metadata.mtime().saturating_mul(1000);
            let written_ms = whole_ms.saturating_add(metadata.mtime_nsec() / 1_000_000);
            metadata_file = Some((entry.file_name().to_owned(), written_ms));
        }
    });
    let Some(mut files) = files else {
        return Found::Nothing;
    };
    let (Some(id), Some((metadata_file, written_ms)), None) = (id, metadata_file, files.gap) else {
        return Found::Files(files);
    };
    let entry = read_metadata(path, &metadata_file).unwrap_or_else(|error| {
        files.note_error(&error);
        None
    });
    match entry.and_then(|entry| stored(entry, id, files.disk)) {
        Some(stored) => Found::Response(Response {
            stored,
            written_ms,
            is_provisional: files.is_provisional,
        }),
        None => Found::Files(files),
    }
}

fn stored(entry: Entry, id: u64, disk: u64) -> Option<Stored> {
    // Pinot deletes by the directory's name, and cannot list one whose metadata has another id.
    if entry.id?.to_string() != id.to_string() {
        return None;
    }
    let is_short = |tables: &Vec<String>| {
        tables.iter().map(|table| table.len() + 32).sum::<usize>() <= MAX_TABLE_BYTES
    };
    Some(Stored {
        submitted_ms: entry.submitted_ms?,
        expires_ms: entry.expires_ms?,
        bytes: entry.bytes.unwrap_or(0),
        disk,
        writer: Writer {
            broker: entry.broker,
            host: entry
                .broker_host
                .filter(|host| host.len() <= MAX_HOST_BYTES),
            port: entry.broker_port,
            tables: entry.tables.filter(is_short),
        },
    })
}

/// The metadata is an entry of Pinot's list, so it is read as a list of one. Returns `None` if it
/// is half written or is something else.
fn read_metadata(directory: &Path, name: &OsStr) -> io::Result<Option<Entry>> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let directory = open(directory, flags | OFlags::DIRECTORY, Mode::empty())?;
    let file = File::from(openat(directory, name, flags, Mode::empty())?);
    if file.metadata()?.len() > MAX_METADATA {
        return Err(ErrorKind::FileTooLarge.into());
    }
    let mut list = b"[".chain(file.take(MAX_METADATA)).chain(&b"]"[..]);
    let mut parser = ListParser::default();
    let mut entries = 0;
    let mut last = None;
    let mut keep = |entry| {
        entries += 1;
        last = Some(entry);
    };
    let mut buffer = [0; 8192];
    while let read @ 1.. = list.read(&mut buffer)? {
        if parser.feed(&buffer[..read], &mut keep).is_err() {
            return Ok(None);
        }
    }
    Ok(last.filter(|_| parser.finish().is_ok() && entries == 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_counts_as_its_length_until_its_blocks_can_be_believed() {
        let (new, old) = (Duration::from_secs(2), BLOCKS_COUNTED_AFTER);
        for (case, in_blocks, still_for, bytes, is_provisional) in [
            ("counted at once", 12_288, new, 12_288, false),
            ("not counted yet", 512, new, 10_000, true),
            ("not counted at all yet", 0, new, 10_000, true),
            ("counted late", 12_288, old, 12_288, false),
            ("compressed", 4096, old, 4096, false),
            ("never counted", 0, old, 10_000, false),
        ] {
            let expected = Size {
                bytes,
                is_provisional,
            };
            assert_eq!(Size::of(10_000, in_blocks, still_for), expected, "{case}");
        }
    }

    #[test]
    fn only_a_number_as_pinot_writes_it_is_an_id() {
        assert_eq!(parse_id("0".as_ref()), Some(0));
        assert_eq!(parse_id("70".as_ref()), Some(70));
        for name in ["", "07", "+7", "-7", "7 ", "99999999999999999999"] {
            assert_eq!(parse_id(name.as_ref()), None, "{name}");
        }
    }
}
