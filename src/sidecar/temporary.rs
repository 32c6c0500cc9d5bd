//! The directory in which Pinot writes each file before it copies it into the store.

use std::{
    ffi::OsStr,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Instant,
};

use super::{
    disk::{self, Gap, Part},
    others::{ABANDONED_AFTER, Others, Totals},
    volume,
    writes::OpenWrites,
};

pub struct Temporary {
    pub path: PathBuf,
    pub files: Others,
    is_beside_store: bool,
}

impl Temporary {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            files: Others::default(),
            is_beside_store: true,
        }
    }

    /// `is_news` says that a file that was not known has been made while the sidecar watched.
    pub fn examine(&mut self, name: &OsStr, is_news: bool, writes: &mut OpenWrites) {
        let path = self.path.join(name);
        let before = self.files.remove(name);
        let found = disk::measure(&path);
        if let Some(files) = found {
            self.files.insert(name, files, Instant::now());
        }
        let Some((Part::Result, id)) = Part::of_temporary(name) else {
            return;
        };
        let Some(files) = found else {
            return writes.release(id);
        };
        let has_grown = before.map_or(is_news, |before| files.disk > before.disk);
        if has_grown && files.still_for < ABANDONED_AFTER {
            writes.measure_temporary(id, files.disk);
            if !self.is_beside_store {
                writes.hold(id, &path);
            }
        }
    }

    pub fn scan(&mut self, store: &Path, is_news: bool, writes: &mut OpenWrites) {
        self.is_beside_store = volume::is_same(&self.path, store);
        self.files.begin_scan();
        for name in self.files.names() {
            self.examine(&name, is_news, writes);
        }
        let listed = fs::read_dir(&self.path).and_then(|entries| {
            for entry in entries {
                let name = entry?.file_name();
                if !self.files.contains(&name) {
                    self.examine(&name, is_news, writes);
                }
            }
            Ok(())
        });
        match listed.map_err(|error| error.kind()) {
            Ok(()) | Err(ErrorKind::NotFound) => {}
            Err(ErrorKind::PermissionDenied) => self.files.leave_out(Gap::Unreadable),
            Err(_) => self.files.leave_out(Gap::Unmeasured),
        }
    }

    /// The files take the store's room only if they are on its file system.
    pub fn totals(&self) -> Totals {
        match self.is_beside_store {
            true => self.files.totals(),
            false => self.files.totals().without_sizes(),
        }
    }
}
