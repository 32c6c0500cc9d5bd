//! The file system that a directory is on. Until the directory exists, its nearest ancestor stands
//! in for it, because the sidecar starts before Pinot.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use rustix::fs::{statfs, statvfs};

use crate::protocol::FileSystem;

// The numbers by which statfs(2) names kinds of file system.
const BTRFS: u32 = 0x9123_683e;
const EXT: u32 = 0xef53;
const F2FS: u32 = 0xf2f5_2010;
const OVERLAY: u32 = 0x794c_7630;
const TMPFS: u32 = 0x0102_1994;
const XFS: u32 = 0x5846_5342;
const ZFS: u32 = 0x2fc1_2fc1;

#[derive(Debug, Clone, Copy)]
struct Kind(u32);

impl Kind {
    fn of(path: &Path) -> Option<Self> {
        let found = path.ancestors().find_map(|path| statfs(path).ok())?;
        Some(Self(found.f_type as u32))
    }

    fn has_fixed_inodes(self) -> bool {
        matches!(self.0, EXT | F2FS | OVERLAY | TMPFS | XFS)
    }

    fn is_local(self) -> bool {
        self.has_fixed_inodes() || matches!(self.0, BTRFS | ZFS)
    }
}

pub fn file_system(path: &Path) -> Option<FileSystem> {
    let found = path.ancestors().find_map(|path| statvfs(path).ok())?;
    Some(FileSystem {
        size_bytes: found.f_blocks.saturating_mul(found.f_frsize),
        free_bytes: found.f_bavail.saturating_mul(found.f_frsize),
        inodes: found.f_files,
        free_inodes: found.f_favail,
        fixed_inodes: Kind::of(path).is_some_and(Kind::has_fixed_inodes),
    })
}

/// Whether only this kernel changes the file system, and so notifies of every change.
pub fn is_local(path: &Path) -> bool {
    Kind::of(path).is_some_and(Kind::is_local)
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    let device = |path: &Path| {
        let found = path.ancestors().find_map(|path| fs::metadata(path).ok());
        found.map(|metadata| metadata.dev())
    };
    device(one) == device(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inodes_are_fixed_only_on_kinds_that_are_known_to_run_out() {
        let (fuse, ceph, nfs) = (0x6573_5546, 0x00c3_6400, 0x6969);
        for kind in [fuse, ceph, nfs, BTRFS, ZFS, 1] {
            assert!(!Kind(kind).has_fixed_inodes(), "{kind:x}");
        }
        let is_fixed = |path: &str| file_system(path.as_ref()).unwrap().fixed_inodes;
        assert!(is_fixed("/dev/shm/not/made/yet"));
        assert!(!is_fixed("/proc"));
    }
}
