//! What the watcher may not or cannot see, it reports, for as long as that lasts.

use std::os::unix::fs::PermissionsExt;

use inotify::WatchMask;
use rustix::{
    io::Errno,
    thread::{CapabilitySet, capabilities, set_capabilities},
};

use super::*;

/// Makes permissions apply to this test's thread, even as root.
fn obey_permissions() {
    let mut sets = capabilities(None).unwrap();
    sets.effective = CapabilitySet::empty();
    set_capabilities(None, sets).unwrap();
}

fn set_mode(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

#[test]
fn what_it_may_not_read_is_counted_until_it_is_readable_or_gone() {
    obey_permissions();
    let mut store = Store::new(1000);
    store.tick();
    (1..=3).for_each(|id| store.write(id, 1));
    set_mode(store.path("2"), 0);
    set_mode(store.path("3/response.json"), 0);
    assert_eq!(store.overview().unreadable, 2);
    assert_eq!(store.known(), [(1, 1)].into());

    fs::remove_dir_all(store.path("3")).unwrap();
    assert_eq!(store.overview().unreadable, 1);

    set_mode(store.path("2"), 0o755);
    store.let_a_minute_pass();
    assert_eq!(store.overview().unreadable, 0);
    assert_eq!(store.known(), [(1, 1), (2, 1)].into());
}

#[test]
fn a_temporary_directory_that_it_may_not_read_counts_as_unreadable() {
    obey_permissions();
    let mut store = Store::apart();
    for (mode, unreadable) in [(0, 1), (0o755, 0)] {
        set_mode(store.temporary.path(), mode);
        store.let_a_minute_pass();
        assert_eq!(store.overview().unreadable, unreadable);
    }
}

#[test]
fn a_data_directory_that_it_may_not_read_is_never_reported_as_empty() {
    obey_permissions();
    let mut store = Store::new(1000);
    store.write(1, 1);
    store.tick();

    set_mode(store.path(""), 0);
    store.let_a_minute_pass();
    store.tick();
    store.tick();

    let refusal = store.watcher.index.lock().overview(0, None).unwrap_err();
    assert!(refusal.contains("Permission denied"), "{refusal}");
    set_mode(store.path(""), 0o755);
    assert_eq!(store.overview().responses, 1);
}

#[test]
fn while_the_kernel_refuses_it_says_that_reads_are_unseen_and_it_tries_again() {
    let no_watch = Kernel {
        watch: |_, _, _| Err(Errno::NOSPC.into()),
        ..Kernel::REAL
    };
    let no_watch_for_results = Kernel {
        watch: |inotify, path, mask| match mask.contains(WatchMask::OPEN) {
            true => Err(Errno::NOSPC.into()),
            false => (Kernel::REAL.watch)(inotify, path, mask),
        },
        ..Kernel::REAL
    };
    for kernel in [NO_INSTANCE, no_watch, no_watch_for_results] {
        let mut store = Store::new(1000);
        store.watcher.notifications.kernel = kernel;
        store.write(1, 1);
        for _ in 0..2 {
            assert!(store.overview().reads_unseen);
            store.let_a_minute_pass();
        }

        store.watcher.notifications.kernel = Kernel::REAL;

        assert!(!store.overview().reads_unseen);
        for _ in 0..2 {
            fs::read(store.path("1/resultTable.json")).unwrap();
        }
        store.tick();
        assert!(store.watcher.index.lock().read_ms().contains_key(&1));
    }
}

#[test]
fn a_directory_is_watched_again_without_the_moment_in_which_events_would_be_lost() {
    let mut store = Store::new(1000);
    store.watcher.notifications.kernel = Kernel {
        watch: |inotify, path, mask| {
            assert!(mask.contains(inotify::WatchMask::MASK_ADD));
            (Kernel::REAL.watch)(inotify, path, mask)
        },
        ..Kernel::REAL
    };

    store.write(1, 1);

    assert_eq!(store.known(), [(1, 1)].into());
}
