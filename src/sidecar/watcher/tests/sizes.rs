//! What each kind of file counts as.

use super::*;

fn disk_of(store: &mut Store, id: u64) -> u64 {
    store.tick();
    store.watcher.index.lock().responses[&id].disk()
}

/// A hole in a file has a length and no blocks, as a write has that is not counted yet.
#[test]
fn a_result_counts_as_its_length_until_it_has_blocks_that_can_be_believed() {
    let mut store = Store::new(1000);
    let results = [1, 2].map(|id| {
        store.write(id, 1);
        let result = fs::File::create(store.path(format!("{id}/resultTable.json"))).unwrap();
        result.set_len(8 * MIB).unwrap();
        result
    });
    let [compressed, never_counted] = [1, 2];
    std::os::unix::fs::FileExt::write_all_at(&results[0], &[1; MIB as usize], 0).unwrap();
    assert_eq!(disk_of(&mut store, compressed) / MIB, 8);
    assert_eq!(disk_of(&mut store, never_counted) / MIB, 8);

    for result in &results {
        backdate(result, BLOCKS_COUNTED_AFTER);
    }
    store.ahead += BLOCKS_COUNTED_AFTER;

    assert_eq!(disk_of(&mut store, compressed) / MIB, 1);
    assert_eq!(disk_of(&mut store, never_counted) / MIB, 8);
    assert!(store.watcher.provisional.is_empty());
}

#[test]
fn a_write_in_progress_counts_as_its_length_too() {
    let mut store = Store::new(1000);
    write_file(store.temporary_result(1), 0)
        .set_len(8 * MIB)
        .unwrap();
    assert_eq!(store.overview().writing_bytes, 8 * MIB);
}

#[test]
fn temporary_files_count_only_on_the_stores_file_system() {
    for (mut store, counted) in [(Store::new(1000), 1), (Store::apart(), 0)] {
        write_file(store.temporary_result(1), 2 * MIB);
        backdate(&write_file(store.temporary_result(2), MIB), ABANDONED_AFTER);

        let overview = store.overview();

        assert_eq!(overview.writing_bytes, counted * 2 * MIB);
        assert_eq!(overview.other_bytes, counted * MIB);
        assert_eq!(overview.other_inodes, counted * 2);
    }
}

#[test]
fn an_abandoned_temporary_file_is_not_looked_at_between_scans_and_is_missed_at_once() {
    let mut store = Store::new(1000);
    backdate(&write_file(store.temporary_result(1), MIB), ABANDONED_AFTER);
    assert_eq!(store.overview().other_bytes, MIB);

    backdate(&write_file(store.temporary_result(1), MIB), ABANDONED_AFTER);
    store.write(2, 1);
    assert_eq!(store.overview().other_bytes, MIB);
    store.let_a_minute_pass();
    assert_eq!(store.overview().other_bytes, 2 * MIB);

    fs::remove_file(store.temporary_result(1)).unwrap();
    assert_eq!(store.overview().other_bytes, 0);
}
