//! What comes off the capacity, and what else limits a store. Each has a capacity of 100Mi.

use super::*;
use crate::{
    protocol::{FileSystem, Overview},
    retention::{
        Crowding, Entry, Origin, Rules, Volume,
        model::{KI, MI, Stored},
        pressure::tests::{OLD, YOUNG, entry, listing, rules, select_among, store},
    },
};

/// All that a store is judged by, beside its responses.
#[derive(Default)]
struct Given {
    overview: Overview,
    volume: Volume,
    recent: Recent,
    burst: Burst,
}

impl Given {
    fn listing(&self, store: &[Stored], rules: &Rules) -> Listing {
        let origin = Origin {
            overview: Some(self.overview),
            ..Origin::default()
        };
        listing(store.iter().map(entry), rules, origin)
    }

    fn limit(&self) -> Limit {
        Limit {
            capacity: Some(100 * MI),
            volume: self.volume,
        }
    }

    fn taken(&self, store: &[Stored]) -> Vec<u64> {
        let listing = self.listing(store, &rules(&[]));
        Vec::from_iter(select_among(
            vec![listing],
            self.limit(),
            self.recent,
            self.burst,
        ))
    }

    /// Of so many old responses of 1Mi.
    fn count_taken(&self, responses: usize) -> usize {
        self.taken(&store(&[("a", responses, OLD, MI)])).len()
    }

    fn fullness(&self, responses: usize, rules: &Rules) -> Fullness {
        let mut listing = self.listing(&store(&[("a", responses, OLD, MI)]), rules);
        evict(&mut [&mut listing], self.limit(), self.recent, self.burst).unwrap()
    }
}

fn other_files(mebibytes: u64) -> Given {
    let mut given = Given::default();
    given.overview.other_bytes = mebibytes * MI;
    given
}

fn on(volume: Volume, size: u64, free: u64) -> Given {
    let mut given = Given {
        volume,
        ..Given::default()
    };
    given.overview.file_system = Some(FileSystem {
        size_bytes: size * MI,
        free_bytes: free * MI,
        ..FileSystem::default()
    });
    given
}

const CLAIM: Volume = Volume::Sized(100 * MI);

#[test]
fn what_cannot_be_deleted_comes_off_the_capacity_down_to_a_tenth() {
    assert_eq!(
        [39, 40].map(|held| other_files(50).count_taken(held)),
        [0, 10]
    );
    assert_eq!(
        [7, 8].map(|held| other_files(500).count_taken(held)),
        [0, 2]
    );

    let skipped = |stored: &Stored| Entry {
        submitted_ms: entry(stored).submitted_ms.filter(|_| stored.id > 50),
        ..entry(stored)
    };
    let store = store(&[("a", 90, OLD, MI)]);
    let listing = listing(store.iter().map(skipped), &rules(&[]), Origin::default());
    let taken = select_among(
        vec![listing],
        Given::default().limit(),
        Recent::default(),
        Burst::default(),
    );
    assert_eq!(taken, (51..=60).collect());
}

#[test]
fn free_to_takes_nothing_for_a_size_that_cannot_be_reached() {
    let taken = [49, 50, 65, 70].map(|mebibytes| {
        let mut listing = other_files(50).listing(&store(&[("a", 20, YOUNG, MI)]), &rules(&[]));
        free_to(&mut [&mut listing], (mebibytes * MI).into());
        listing.into_selection().selected.len()
    });
    assert_eq!(taken, [0, 20, 5, 0]);
}

#[test]
fn writes_in_progress_bring_an_eviction_forward_and_deepen_it_only_past_the_halfway_point() {
    let taken = |stored, writing| {
        let mut given = Given::default();
        given.overview.writing_bytes = writing * MI;
        given.count_taken(stored)
    };
    assert_eq!(
        [taken(70, 9), taken(70, 10), taken(70, 30), taken(70, 40)],
        [0, 10, 10, 20]
    );
    // An export of 16Mi and its temporary file.
    assert_eq!(taken(55, 32), 0);
    assert_eq!(taken(30, 500), 0);
}

#[test]
fn on_its_own_file_system_all_else_counts_and_nothing_is_held_back() {
    for volume in [CLAIM, Volume::Unknown] {
        assert_eq!(on(volume, 100, 28).count_taken(72), 0);
        // A heap dump takes 60Mi, which leaves marks at 32Mi and 24Mi.
        assert_eq!(on(volume, 100, 8).count_taken(32), 8);
        assert_eq!(
            on(volume, 110, 8).fullness(32, &rules(&[])).disk.capacity,
            (40 * MI).into()
        );
    }
    let filled = on(CLAIM, 100, 0).fullness(5, &rules(&[]));
    assert_eq!(
        (filled.crowding, filled.disk.capacity),
        (Some(Crowding::OwnFileSystem), (10 * MI).into())
    );
}

#[test]
fn a_larger_file_system_limits_only_a_store_that_is_half_of_what_it_holds() {
    // 65Mi and 33Mi free, less 18Mi for the kubelet, make a capacity of 80Mi.
    assert_eq!(on(Volume::NodeDisk, 120, 33).count_taken(65), 17);
    assert_eq!(on(Volume::Unknown, 120, 33).count_taken(65), 0);

    let crowded = on(Volume::Unknown, 1000, 5);
    assert_eq!(crowded.count_taken(40), 0);
    let crowding = crowded.fullness(40, &rules(&[])).crowding;
    assert_eq!(crowding, Some(Crowding::LargerFileSystem((45 * MI).into())));
    assert_eq!(
        on(Volume::Unknown, 1000, 60)
            .fullness(40, &rules(&[]))
            .crowding,
        None
    );
}

#[test]
fn blocks_that_the_file_system_has_not_freed_yet_call_for_no_more_deletes() {
    let mut given = on(CLAIM, 100, 10);
    assert_eq!(given.count_taken(60), 18);
    given.recent.deleted = (30 * MI).into();
    assert_eq!(given.count_taken(60), 0);
}

#[test]
fn the_marks_apply_to_inodes_only_where_those_can_run_out() {
    // 30 responses take 90 inodes.
    let taken = |volume, inodes, free_inodes, fixed_inodes| {
        let mut given = on(volume, 1000, 970);
        given.overview.file_system = given.overview.file_system.map(|it| FileSystem {
            inodes,
            free_inodes,
            fixed_inodes,
            ..it
        });
        given.count_taken(30)
    };
    let own = Volume::Sized(1000 * MI);
    assert_eq!(
        [
            taken(CLAIM, 100, 10, false),
            taken(CLAIM, 1000, 10, false),
            taken(own, 1000, 10, false)
        ],
        [10, 0, 10]
    );
    assert_eq!([taken(own, 90, 0, true), taken(own, 90, 0, false)], [12, 0]);
}

#[test]
fn unwritten_marks_sink_as_far_as_the_surge_needs_but_not_below_half() {
    let marks = |surge, are_fixed| {
        let (mut given, mut rules) = (Given::default(), rules(&[]));
        given.recent.surge = surge * MI;
        rules.marks.as_mut().unwrap().are_fixed = are_fixed;
        let fullness = given.fullness(0, &rules);
        let needed = fullness.capacity_needed(rules.marks.unwrap()).unwrap_or(0);
        [fullness.disk.low, fullness.disk.high, needed].map(|size| size >> 20)
    };
    assert_eq!(
        [
            marks(10, false),
            marks(24, false),
            marks(25, false),
            marks(30, false),
            marks(24, true)
        ],
        [
            [60, 80, 0],
            [39, 52, 0],
            [37, 50, 0],
            [37, 50, 120],
            [60, 80, 240]
        ]
    );
}

#[test]
fn a_guard_that_has_begun_goes_on_below_the_high_mark_for_what_it_was_short_of() {
    let taken = |disk, inodes| {
        let mut given = Given::default();
        given.burst.unfinished = Shortage { disk, inodes };
        given.count_taken(70)
    };
    assert_eq!([taken(true, false), taken(false, true)], [10, 0]);
}

#[test]
fn large_responses_go_first_when_small_ones_cannot_be_deleted_in_time() {
    let store = store(&[("b", 8, YOUNG, 2 * MI), ("a", 6800, OLD, 12 * KI)]);
    let large_taken = |size_before: u64, deletes_per_second| {
        let mut given = Given::default();
        given.burst.size_before = Some((size_before * MI).into());
        given.burst.deletes_per_second = deletes_per_second;
        given.taken(&store).iter().filter(|&&id| id <= 8).count()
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
