//! What comes off the capacity, and what else limits a store. Each has a capacity of 100Mi.

use super::*;
use crate::{
    pinot::Entry,
    retention::{
        Origin, Rules,
        pressure::tests::{KI, MI, OLD, Stored, YOUNG, entry, listing, rules, select_among, store},
    },
};

fn taken(store: &[Stored], rules: &Rules, overview: Overview, burst: Burst) -> Vec<usize> {
    let origin = Origin {
        overview: Some(overview),
        ..Origin::default()
    };
    let listing = listing(store.iter().map(entry), rules, origin);
    Vec::from_iter(select_among(vec![listing], 100 * MI, burst))
}

/// Of so many old responses of 1Mi.
fn count_taken(responses: usize, overview: Overview) -> usize {
    let store = store(&[("a", responses, OLD, MI)]);
    taken(&store, &rules(&[]), overview, Burst::default()).len()
}

fn other_files(mebibytes: u64) -> Overview {
    Overview {
        other_bytes: mebibytes * MI,
        ..Overview::default()
    }
}

fn on_disk(size: u64, free: u64, inodes: u64, free_inodes: u64) -> Overview {
    let file_system = Some(FileSystem {
        size_bytes: size * MI,
        free_bytes: free * MI,
        inodes,
        free_inodes,
        fixed_inodes: false,
    });
    Overview {
        file_system,
        ..Overview::default()
    }
}

#[test]
fn what_cannot_be_deleted_comes_off_the_capacity_down_to_a_tenth() {
    assert_eq!(
        [39, 40].map(|held| count_taken(held, other_files(50))),
        [0, 10]
    );
    assert_eq!(
        [7, 8].map(|held| count_taken(held, other_files(500))),
        [0, 2]
    );

    let skipped = |stored: &Stored| Entry {
        submitted_ms: entry(stored).submitted_ms.filter(|_| stored.id > 50),
        ..entry(stored)
    };
    let store = store(&[("a", 90, OLD, MI)]);
    let listing = listing(store.iter().map(skipped), &rules(&[]), Origin::default());
    assert_eq!(
        select_among(vec![listing], 100 * MI, Burst::default()),
        (51..=60).collect()
    );
}

#[test]
fn free_to_takes_nothing_for_a_size_that_cannot_be_reached() {
    let free_to = |mebibytes| {
        let rules = Rules {
            free_to: Some(mebibytes * MI),
            ..rules(&[])
        };
        taken(
            &store(&[("a", 20, YOUNG, MI)]),
            &rules,
            other_files(50),
            Burst::default(),
        )
        .len()
    };
    assert_eq!([49, 50, 65, 70].map(free_to), [0, 20, 5, 0]);
}

#[test]
fn a_write_in_progress_counts_at_once_but_a_huge_one_does_not_cost_all_the_others() {
    let writing = |mebibytes| Overview {
        writing_bytes: mebibytes * MI,
        ..Overview::default()
    };
    assert_eq!([9, 10].map(|size| count_taken(70, writing(size))), [0, 20]);
    assert_eq!(count_taken(30, writing(500)), 0);
}

#[test]
fn the_file_system_limits_only_a_store_that_is_half_of_what_it_holds() {
    // 40Mi and 25Mi free, less 15Mi for the kubelet, make a capacity of 50Mi.
    assert_eq!(count_taken(40, on_disk(100, 25, 0, 0)), 10);
    assert_eq!(count_taken(40, on_disk(100, 19, 0, 0)), 0);
    // 30 responses take 90 inodes.
    assert_eq!(count_taken(30, on_disk(1000, 900, 100, 10)), 10);
    assert_eq!(count_taken(30, on_disk(1000, 900, 1000, 10)), 0);
}

#[test]
fn a_guard_that_has_begun_goes_on_below_the_high_mark() {
    let evicting = Burst {
        evicting: true,
        pace: None,
    };
    let store = store(&[("a", 70, OLD, MI)]);
    assert_eq!(
        taken(&store, &rules(&[]), Overview::default(), evicting).len(),
        10
    );
}

#[test]
fn large_responses_go_first_when_small_ones_cannot_be_deleted_in_time() {
    let store = store(&[("b", 8, YOUNG, 2 * MI), ("a", 6800, OLD, 12 * KI)]);
    let large_taken = |size_before: u64, deletes_per_second| {
        let burst = Burst {
            evicting: true,
            pace: Some(((size_before * MI).into(), deletes_per_second)),
        };
        let taken = taken(&store, &rules(&[]), Overview::default(), burst);
        taken.iter().filter(|&&id| id <= 8).count()
    };
    // It holds 95.7Mi, and halfway is 90Mi.
    assert_eq!(
        [
            large_taken(90, 500),
            large_taken(99, 500),
            large_taken(90, 5000)
        ],
        [3, 0, 0]
    );
}
