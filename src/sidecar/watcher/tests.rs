//! The watcher against a real directory, which changes in seeded ways.

mod limits;
mod reads;
mod sizes;
mod surge;

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::Path,
    time::SystemTime,
};

use fastrand::Rng;
use serde_json::json;

use super::*;
use crate::sidecar::{notifications::Kernel, scans::SCAN_EVERY};

const MIB: u64 = 1 << 20;

const NO_INSTANCE: Kernel = Kernel {
    instance: || Err(rustix::io::Errno::MFILE.into()),
    ..Kernel::REAL
};

struct Store {
    root: tempfile::TempDir,
    temporary: tempfile::TempDir,
    watcher: Watcher,
    /// How far the watcher's time is ahead of the real one.
    ahead: Duration,
}

fn write_file(path: impl AsRef<Path>, bytes: u64) -> fs::File {
    let file = fs::File::options().create(true).append(true).open(path);
    let mut file = file.unwrap();
    io::copy(&mut io::Read::take(io::repeat(1), bytes), &mut file).unwrap();
    file
}

fn metadata(id: u64, submitted_ms: i64) -> String {
    let id = id.to_string();
    json!({"requestId": id, "submissionTimeMs": submitted_ms, "expirationTimeMs": 9}).to_string()
}

fn backdate(file: &fs::File, by: Duration) {
    file.set_modified(SystemTime::now() - by).unwrap();
}

impl Store {
    fn new(max_responses: usize) -> Self {
        Self::with(max_responses, tempfile::tempdir().unwrap())
    }

    /// Its temporary directory is on another file system.
    fn apart() -> Self {
        Self::with(1000, tempfile::tempdir_in("/dev/shm").unwrap())
    }

    fn with(max_responses: usize, temporary: tempfile::TempDir) -> Self {
        let root = tempfile::tempdir().unwrap();
        let data = root.path().join("data");
        fs::create_dir(&data).unwrap();
        Self {
            watcher: Watcher::new(data, temporary.path().into(), max_responses),
            root,
            temporary,
            ahead: Duration::ZERO,
        }
    }

    fn temporary_result(&self, id: u64) -> PathBuf {
        self.temporary.path().join(format!("resultTable_{id}_1"))
    }

    fn tick(&mut self) {
        self.watcher.tick(Instant::now() + self.ahead);
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.path().join("data").join(name)
    }

    /// As Pinot writes a response.
    fn write(&self, id: u64, submitted_ms: i64) {
        fs::create_dir_all(self.path(id.to_string())).unwrap();
        self.write_file_of(id, "resultTable", "rows");
        self.write_file_of(id, "response", &metadata(id, submitted_ms));
    }

    fn write_file_of(&self, id: u64, name: &str, text: &str) {
        let temporary = self.temporary.path().join(format!("{name}_{id}_1"));
        fs::write(&temporary, text).unwrap();
        fs::copy(&temporary, self.path(format!("{id}/{name}.json"))).unwrap();
        fs::remove_file(temporary).unwrap();
    }

    /// The submission time of each response that the watcher knows, once it has caught up.
    fn known(&mut self) -> BTreeMap<u64, i64> {
        self.tick();
        let index = self.watcher.index.lock();
        (index
            .responses
            .iter()
            .map(|(&id, it)| (id, it.submitted_ms)))
        .collect()
    }

    fn overview(&mut self) -> Overview {
        self.tick();
        self.watcher
            .index
            .lock()
            .overview(now_ms(), Some(0))
            .unwrap()
    }

    fn let_a_minute_pass(&mut self) {
        self.ahead += ABANDONED_AFTER.max(SCAN_EVERY);
    }
}

#[test]
fn it_knows_what_is_on_the_disk_whatever_the_kernel_tells_it() {
    for seed in 0..60 {
        let (rng, mut store) = (&mut Rng::with_seed(seed), Store::new(1000));
        let is_notified = seed % 2 == 0;
        if !is_notified {
            store.watcher.notifications.kernel = NO_INSTANCE;
        }
        let mut truth = BTreeMap::new();
        for time in 1..60 {
            let id = rng.u64(1..12);
            if rng.u8(..3) > 0 {
                store.write(id, time);
                truth.insert(id, time);
            } else if truth.remove(&id).is_some() {
                fs::remove_dir_all(store.path(id.to_string())).unwrap();
            }
            if rng.u8(..5) == 0 {
                if !is_notified {
                    store.let_a_minute_pass();
                }
                assert_eq!(store.known(), truth, "seed {seed}");
            }
        }
    }
}

#[test]
fn what_is_no_response_counts_as_other_files_and_nothing_is_followed() {
    let mut store = Store::new(1000);
    let outside = Store::new(1);
    outside.write(2, 1);
    (1..=8)
        .filter(|&id| id != 2)
        .for_each(|id| store.write(id, 1));
    let metadata = |id: u8| store.path(format!("{id}/response.json"));
    symlink(outside.path("2"), store.path("2")).unwrap();
    [3, 4]
        .into_iter()
        .for_each(|id| fs::remove_file(metadata(id)).unwrap());
    symlink(outside.path("2/response.json"), metadata(3)).unwrap();
    let fifo = rustix::fs::FileType::Fifo;
    rustix::fs::mknodat(rustix::fs::CWD, metadata(4), fifo, 0o644.into(), 0).unwrap();
    fs::write(metadata(5), r#"{"requestId": "5", "submissionTi"#).unwrap();
    fs::File::create(metadata(6))
        .unwrap()
        .set_len(1 << 40)
        .unwrap();
    fs::copy(metadata(1), metadata(7)).unwrap();
    fs::rename(store.path("8"), store.path(OsStr::from_bytes(b"\xff"))).unwrap();
    let stray = fs::File::create(store.path("core")).unwrap();
    std::io::Write::write_all(&mut &stray, &[1; 1 << 20]).unwrap();
    stray
        .set_modified(SystemTime::now() - Duration::from_secs(61))
        .unwrap();

    assert_eq!(store.known(), [(1, 1)].into());
    let overview = store.overview();
    assert_eq!(overview.other_bytes, 1 << 20);
    assert!(overview.writing_bytes > 0);
    assert_eq!(overview.other_inodes, 20);
    assert_eq!(overview.unmeasured, 1, "the metadata that is too large");
}

#[test]
fn past_its_limit_it_holds_what_fits_and_says_so_until_there_is_room() {
    let mut store = Store::new(2);
    [1, 2, 3].into_iter().for_each(|id| store.write(id, 1));
    assert!(store.overview().truncated);
    let held = *store.known().keys().next().unwrap();

    fs::remove_dir_all(store.path(held.to_string())).unwrap();
    store.let_a_minute_pass();

    assert_eq!(
        (store.known().len(), store.overview().truncated),
        (2, false)
    );
}

#[test]
fn a_directory_that_comes_later_or_is_replaced_is_found() {
    let mut store = Store::new(1000);
    for id in [1, 2] {
        fs::remove_dir_all(store.path("")).unwrap();
        store.let_a_minute_pass();
        assert_eq!(store.known(), [].into());
        store.write(id, 1);
        store.let_a_minute_pass();
        assert_eq!(store.known(), [(id, 1)].into());
    }
}

#[test]
fn it_does_not_claim_to_be_up_to_date_while_notifications_are_waiting() {
    let mut store = Store::new(usize::MAX);
    store.known();
    let true_at = |store: &Store| {
        store.watcher.keep_alive();
        store.watcher.index.lock().state.clone().unwrap().1
    };
    (1..=600).for_each(|id| store.write(id, 0));
    let written = Instant::now();

    store.watcher.apply_changes();
    assert!(true_at(&store) < written);

    while store.watcher.apply_changes() {}
    assert!(true_at(&store) >= written);
}
