//! Each write that the watcher sees counts once, and nothing else does.

use super::*;

impl Store {
    fn counted_mib(&mut self) -> u64 {
        self.tick();
        self.watcher.index.lock().surge.total() / MIB
    }

    /// Writes a response as Pinot does, and lets the watcher look after each step.
    fn export(&mut self, id: u64, bytes: u64) {
        let submitted_ms = now_ms();
        let result = self.path(format!("{id}/resultTable.json"));
        fs::create_dir_all(self.path(id.to_string())).unwrap();
        self.tick();
        write_file(self.temporary_result(id), bytes);
        self.tick();
        fs::copy(self.temporary_result(id), result).unwrap();
        self.tick();
        fs::remove_file(self.temporary_result(id)).unwrap();
        self.tick();
        self.write_file_of(id, "response", &metadata(id, submitted_ms));
        self.tick();
    }

    /// The count stays as it is when failed writes end and the store is read anew.
    fn assert_final_counted_mib(&mut self, id: u64, expected: u64) {
        assert_eq!(self.counted_mib(), expected);
        self.watcher.scans.note_lost_changes();
        self.let_a_minute_pass();
        assert_eq!(self.counted_mib(), expected);
        assert!(!self.watcher.writes.is_open(id));
    }
}

#[test]
fn a_write_counts_once_though_it_has_two_copies_and_is_deleted_at_once() {
    for mut store in [Store::new(1000), Store::apart(), Store::new(0)] {
        store.tick();

        store.export(1, 4 * MIB);
        fs::remove_dir_all(store.path("1")).unwrap();

        store.assert_final_counted_mib(1, 4);
    }
}

#[test]
fn a_write_counts_once_though_it_is_read_again() {
    let mut store = Store::new(1000);
    store.tick();
    store.export(1, 4 * MIB);
    store.assert_final_counted_mib(1, 4);
}

#[test]
fn what_the_first_scan_finds_does_not_count_but_a_new_response_under_its_name_does() {
    let mut store = Store::new(1000);
    store.write(1, now_ms() - 1);
    write_file(store.path("1/resultTable.json"), 2 * MIB);
    write_file(store.temporary_result(2), 2 * MIB);
    assert_eq!(store.counted_mib(), 0);

    store.export(1, 4 * MIB);

    store.assert_final_counted_mib(1, 4);
}

#[test]
fn a_temporary_file_does_not_count_and_the_bytes_in_the_directory_do() {
    let mut store = Store::apart();
    store.tick();
    fs::create_dir(store.path("1")).unwrap();
    write_file(store.temporary_result(1), 6 * MIB);
    assert_eq!(store.counted_mib(), 0);

    write_file(store.path("1/resultTable.json"), 2 * MIB);

    assert_eq!(store.counted_mib(), 2);
}

#[test]
fn what_a_write_in_progress_held_before_the_sidecar_started_does_not_count() {
    let mut store = Store::new(1000);
    fs::create_dir(store.path("1")).unwrap();
    write_file(store.path("1/resultTable.json"), 6 * MIB);
    store.tick();

    write_file(store.path("1/resultTable.json"), 2 * MIB);
    store.write_file_of(1, "response", &metadata(1, now_ms()));

    store.assert_final_counted_mib(1, 2);
}

#[test]
fn a_slow_write_that_is_first_seen_whole_is_spread_over_the_time_since_its_submission() {
    let mut store = Store::new(1000);
    store.tick();
    store.write(1, now_ms() - 10_000);
    write_file(store.path("1/resultTable.json"), 15 * MIB);

    assert!((1..2 * MIB).contains(&store.overview().surge_bytes));
    store.assert_final_counted_mib(1, 15);
}

#[test]
fn a_failed_write_counts_whole_though_its_file_was_last_seen_half_written() {
    let mut store = Store::apart();
    store.tick();
    fs::create_dir(store.path("1")).unwrap();
    write_file(store.temporary_result(1), MIB);
    store.tick();

    write_file(store.temporary_result(1), 5 * MIB);
    fs::remove_file(store.temporary_result(1)).unwrap();
    store.tick();
    store.ahead += Duration::from_secs(1);

    assert_eq!(store.counted_mib(), 6);
}

#[test]
fn a_temporary_file_that_is_left_behind_does_not_count_when_it_is_cleared_away() {
    let mut store = Store::new(1000);
    store.tick();
    write_file(store.temporary_result(1), 3 * MIB);
    store.assert_final_counted_mib(1, 0);

    fs::remove_file(store.temporary_result(1)).unwrap();

    store.assert_final_counted_mib(1, 0);
}

#[test]
fn without_notifications_a_scan_finds_the_writes() {
    let mut store = Store::new(1000);
    store.watcher.notifications.kernel = NO_INSTANCE;
    store.tick();
    store.write(1, now_ms());
    write_file(store.path("1/resultTable.json"), 2 * MIB);

    store.let_a_minute_pass();

    store.assert_final_counted_mib(1, 2);
}
