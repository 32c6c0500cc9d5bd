//! Reads single entries of a store. It follows no symbolic link, blocks on no pipe, keeps nothing
//! open, and never opens a result.

use std::{
    fs::{self, File, Metadata},
    io::Read,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rustix::fs::{Mode, OFlags, open, openat, statvfs};

use super::index::Stored;
use crate::{
    pinot::{Entry, ListParser},
    protocol::{FileSystem, Writer},
};

/// Metadata with a trace can take megabytes.
const MAX_METADATA: u64 = 64 << 20;
/// A response has two files, and some more while it is written.
const MAX_FILES: usize = 16;
/// Of a stray directory, no more entries than this are measured.
const MAX_STRAY_FILES: usize = 100_000;
/// Longer lists of tables count as unreadable.
const MAX_TABLE_BYTES: usize = 16 << 10;
const MAX_HOST_BYTES: usize = 255;
/// Files that have not changed for this long are no write in progress.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// Files that are no complete response.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Files {
    pub disk: u64,
    pub inodes: u64,
    pub changed: SystemTime,
}

impl Files {
    pub fn is_abandoned(&self) -> bool {
        let age = SystemTime::now().duration_since(self.changed);
        age.unwrap_or_else(|ahead| ahead.duration()) >= ABANDONED_AFTER
    }
}

#[derive(Debug, PartialEq)]
pub enum Found {
    Nothing,
    /// With the path of its result.
    Response(Stored, Option<PathBuf>),
    Files(Files),
}

/// Pinot names each response's directory by a decimal id.
pub fn parse_id(name: &std::ffi::OsStr) -> Option<u64> {
    let name = name.to_str()?;
    name.parse().ok().filter(|id: &u64| id.to_string() == name)
}

fn disk_size(metadata: &Metadata) -> u64 {
    metadata.blocks().saturating_mul(512)
}

/// What is at a path directly below the data directory. `id` is its name, if that is an id.
pub fn examine(path: &Path, id: Option<u64>) -> Found {
    match id.and_then(|id| response(path, id)) {
        Some((stored, result)) => Found::Response(stored, result),
        None => measure(path).map_or(Found::Nothing, Found::Files),
    }
}

fn response(path: &Path, id: u64) -> Option<(Stored, Option<PathBuf>)> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let directory = File::from(open(path, flags | OFlags::DIRECTORY, Mode::empty()).ok()?);
    let (mut disk, mut entry, mut result) = (disk_size(&directory.metadata().ok()?), None, None);
    for file in fs::read_dir(path).ok()?.take(MAX_FILES).flatten() {
        let (name, Ok(metadata)) = (PathBuf::from(file.file_name()), file.metadata()) else {
            continue;
        };
        disk = disk.saturating_add(disk_size(&metadata));
        // The extension is a setting of Pinot's.
        match name.file_stem().and_then(|stem| stem.to_str()) {
            Some("response") if metadata.is_file() && metadata.len() <= MAX_METADATA => {
                let opened = openat(&directory, &name, flags, Mode::empty());
                entry = entry.or(opened.ok().and_then(|opened| parse(opened.into())));
            }
            Some("resultTable") if metadata.is_file() => result = Some(file.path()),
            _ => {}
        }
    }
    let entry = entry?;
    let is_short = |tables: &Vec<String>| {
        tables.iter().map(|table| table.len() + 32).sum::<usize>() <= MAX_TABLE_BYTES
    };
    let stored = Stored {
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
    };
    // Pinot deletes by the directory's name, and cannot list one whose metadata has another id.
    (entry.id?.to_string() == id.to_string()).then_some((stored, result))
}

/// The metadata is an entry of Pinot's list, so it is read as a list of one.
fn parse(file: File) -> Option<Entry> {
    let (mut parser, mut entries, mut found) = (ListParser::default(), 0, None);
    let mut list = b"[".chain(file.take(MAX_METADATA)).chain(&b"]"[..]);
    let mut buffer = [0; 8192];
    while let read @ 1.. = list.read(&mut buffer).ok()? {
        let mut keep = |entry| (entries, found) = (entries + 1, Some(entry));
        parser.feed(&buffer[..read], &mut keep).ok()?;
    }
    parser.finish().ok().and(found).filter(|_| entries == 1)
}

/// A file, or a directory with all that is in it. `None` if nothing is there.
pub fn measure(path: &Path) -> Option<Files> {
    let mut files = Files {
        disk: 0,
        inodes: 0,
        changed: SystemTime::UNIX_EPOCH,
    };
    let walk = walkdir::WalkDir::new(path).follow_root_links(false);
    let entries = walk.into_iter().take(MAX_STRAY_FILES).flatten();
    for metadata in entries.filter_map(|entry| entry.metadata().ok()) {
        files.disk = files.disk.saturating_add(disk_size(&metadata));
        files.inodes += 1;
        files.changed = files
            .changed
            .max(metadata.modified().unwrap_or(files.changed));
    }
    (files.inodes > 0).then_some(files)
}

/// The file system of `path` or, until that exists, of its nearest ancestor.
pub fn file_system(path: &Path) -> Option<FileSystem> {
    let found = path.ancestors().find_map(|path| statvfs(path).ok())?;
    Some(FileSystem {
        size_bytes: found.f_blocks.saturating_mul(found.f_frsize),
        free_bytes: found.f_bavail.saturating_mul(found.f_frsize),
        inodes: found.f_files,
        free_inodes: found.f_favail,
        fixed_inodes: false,
    })
}
