//! Which reads count as pages, and which responses are watched for them.

use std::os::fd::AsRawFd;

use inotify::WatchMask;
use rustix::io::Errno;

use super::*;
use crate::{
    protocol::{Item, Writer},
    sidecar::scans::Depth,
};

impl Store {
    /// A query whose directory the watcher hears of before anything is written into it.
    fn query(&mut self, id: u64) {
        fs::create_dir_all(self.path(id.to_string())).unwrap();
        self.watcher.collect_changes();
        self.write(id, now_ms());
        self.read(id);
    }

    fn read(&self, id: u64) {
        fs::read(self.path(format!("{id}/resultTable.json"))).unwrap();
    }

    fn backdate_metadata(&self, id: u64) {
        let metadata = fs::File::open(self.path(format!("{id}/response.json")));
        backdate(&metadata.unwrap(), Duration::from_secs(5));
    }

    fn ids_that(&mut self, matches: fn(Item<Arc<Writer>>) -> bool) -> Vec<u64> {
        self.tick();
        let index = self.watcher.index.lock();
        let all = index.responses.iter();
        let matching = all.filter(|&(&id, record)| matches(index.item(id, record)));
        matching.map(|(&id, _)| id).collect()
    }

    fn paged(&mut self) -> Vec<u64> {
        self.ids_that(|item| item.read_ms.is_some())
    }

    fn watched(&mut self) -> Vec<u64> {
        self.ids_that(|item| item.watched == Some(true))
    }
}

fn started() -> Store {
    let mut store = Store::new(1000);
    store.tick();
    store
}

#[test]
fn the_second_read_is_a_page_however_soon_it_comes_and_the_first_is_none_however_late() {
    let mut store = started();
    store.query(1);
    store.read(1);
    store.query(2);
    store.backdate_metadata(2);

    assert_eq!(store.paged(), [1]);
}

#[test]
fn a_list_and_a_walk_of_the_store_are_no_pages() {
    let mut store = started();
    store.query(1);

    fs::read(store.path("1/response.json")).unwrap();
    disk::measure(&store.path("")).unwrap();

    assert_eq!(store.paged(), [0; 0]);
}

#[test]
fn the_first_read_of_a_response_that_is_older_than_the_sidecar_is_a_page() {
    let mut store = Store::new(1000);
    for id in [1, 2] {
        store.write(id, 1);
        store.backdate_metadata(id);
    }
    store.tick();

    store.read(1);

    assert_eq!(store.paged(), [1]);
}

#[test]
fn a_watch_that_came_late_does_not_take_the_querys_own_read_for_a_page() {
    let mut store = started();
    store.write(1, 1);
    store.tick();
    store.read(1);
    store.watcher.collect_changes();
    // However long this test has stalled, the metadata is as new as the read.
    let metadata = fs::File::open(store.path("1/response.json"));
    let read_ms = store.watcher.collected.iter().find_map(|it| match it {
        Change::Inside(1, Activity::Opened { at_ms }) => Some(*at_ms as u64),
        _ => None,
    });
    let read_at = SystemTime::UNIX_EPOCH + Duration::from_millis(read_ms.unwrap());
    metadata.unwrap().set_modified(read_at).unwrap();
    assert_eq!(store.paged(), [0; 0]);

    store.read(1);

    assert_eq!(store.paged(), [1]);
}

#[test]
fn a_result_that_is_written_again_under_its_id_starts_at_zero() {
    let mut store = started();
    store.query(1);
    store.read(1);

    store.query(1);
    assert_eq!(store.paged(), [0; 0]);

    store.read(1);
    assert_eq!(store.paged(), [1]);
}

#[test]
fn a_new_response_takes_the_watch_of_the_least_recently_used_which_stays_paged() {
    let mut store = Store::new(1000);
    store.watcher.watches.limit = 2;
    for id in [1, 2] {
        store.write(id, id as i64);
        store.backdate_metadata(id);
    }
    store.tick();
    store.read(1);
    store.tick();

    store.query(3);
    assert_eq!(store.watched(), [1, 3]);
    store.query(4);

    assert_eq!(store.watched(), [3, 4]);
    assert_eq!(store.paged(), [1]);
    let overview = store.overview();
    assert_eq!(
        (overview.unwatched, overview.reads_unseen),
        (Some(2), false)
    );
}

#[test]
fn a_small_new_response_gets_a_watch_even_if_all_others_are_large() {
    let mut store = Store::new(1000);
    store.watcher.watches.limit = 1;
    store.write(1, now_ms());
    write_file(store.path("1/resultTable.json"), MIB);
    store.tick();

    store.query(2);

    assert_eq!(store.watched(), [2]);
}

#[test]
fn the_latest_responses_get_the_watches_at_the_start_and_those_that_come_free() {
    let mut store = Store::new(1000);
    store.watcher.watches.limit = 2;
    (1..=9).for_each(|id| store.write(id, id as i64));
    assert_eq!(store.watched(), [8, 9]);

    fs::remove_dir_all(store.path("9")).unwrap();
    store.let_a_minute_pass();

    assert_eq!(store.watched(), [7, 8]);
    assert_eq!(store.overview().unwatched, Some(6));
}

#[test]
fn when_the_kernel_refuses_a_new_response_a_watch_the_least_recently_used_gives_way() {
    let mut store = Store::new(1000);
    // It grants the two directories and two responses.
    store.watcher.notifications.kernel = Kernel {
        watch: |inotify, path, mask| {
            let watch = (Kernel::REAL.watch)(inotify, path, mask)?;
            let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", inotify.as_raw_fd()))?;
            if mask.contains(WatchMask::OPEN) && info.matches("inotify wd:").count() > 4 {
                inotify.watches().remove(watch)?;
                return Err(Errno::NOSPC.into());
            }
            Ok(watch)
        },
        ..Kernel::REAL
    };
    (1..=2).for_each(|id| store.write(id, id as i64));
    store.tick();

    store.query(3);
    store.read(3);

    assert_eq!((store.watched(), store.paged()), (vec![2, 3], vec![3]));
}

#[test]
fn reading_a_whole_store_does_not_overflow_the_queue_with_the_sidecars_own_reads() {
    let mut store = Store::new(usize::MAX);
    store.watcher.watches.limit = 4000;
    (1..=4000).for_each(|id| store.write(id, 1));
    store.tick();

    store.watcher.scan(Depth::Contents, Instant::now()).unwrap();
    for id in 1..=4000 {
        store.read(id);
        store.watcher.collect_changes();
    }
    (0..20).for_each(|_| store.tick());

    assert!(store.watcher.scans.has_lost_nothing());
}
