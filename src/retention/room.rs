//! When rule 4 applies to a store, and how much it has to free.
//!
//! What cannot be deleted comes off the capacity, and the marks are percentages of the room that is
//! left. So the guard neither lets the disk fill, nor deletes all for a target that it cannot reach.

use super::{
    Listing, Usage, Verdict,
    pressure::{Measure, Need, select, unselect},
    response::storable,
};
use crate::protocol::{FileSystem, Overview};

/// A response is a directory and two files.
pub(super) const INODES_PER_RESPONSE: u128 = 3;
/// A kubelet evicts pods when less than this percentage of its image file system is free.
const KUBELET_RESERVE: u128 = 15;

/// What limits a store.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limit {
    pub capacity: Option<u64>,
    /// Whether the store is on a claim, of which no kubelet wants a part kept free.
    pub on_claim: bool,
}

/// What a guard remembers from its last look at a store.
#[derive(Debug, Clone, Copy, Default)]
pub struct Burst {
    /// Whether it is still on its way down from the high mark to the low one.
    pub evicting: bool,
    /// The size of the store then, and how many responses can be deleted in a second.
    pub pace: Option<(u128, u64)>,
}

/// How full one store is. Sizes are sizes on disk, and the marks are sizes of the whole store.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Room {
    pub size: u128,
    /// The part of it that cannot be deleted now.
    pub pinned: u128,
    /// Less than the policy says, if the file system has no more. With `freeTo`, that size.
    pub capacity: u128,
    pub low: u128,
    pub high: u128,
    /// The inodes that the store takes and those that it may take, if the marks apply to them.
    pub inodes: Option<(u64, u64)>,
    /// Whether the store is at or above a high mark.
    pub pressed: bool,
    /// Whether the file system is nearly full, mostly of what is not the store's.
    pub crowded: bool,
}

impl Room {
    fn new(size: u128, pinned: u128, capacity: u128, (low, high): (u64, u64)) -> Self {
        let room = capacity.saturating_sub(pinned).max(capacity / 10);
        let [low, high] = [low, high].map(|percent| pinned + room * u128::from(percent) / 100);
        Self {
            size,
            pinned,
            capacity,
            low,
            high,
            pressed: size >= high,
            ..Self::default()
        }
    }

    /// Whether so little can be deleted that the store cannot be kept below its capacity.
    pub fn is_exhausted(&self) -> bool {
        self.pinned > 0 && self.pinned + self.capacity / 10 >= self.capacity
    }

    /// How much can still be written. Inodes count as the smallest responses that would take them.
    pub fn free(&self) -> u128 {
        let by_inodes = self.inodes.map_or(u128::MAX, |(used, all)| {
            u128::from(all.saturating_sub(used)) / INODES_PER_RESPONSE * Usage::of(1).disk
        });
        self.capacity.saturating_sub(self.size).min(by_inodes)
    }

    /// `None` for `freeTo`, whose marks are both at its size.
    pub fn real_capacity(&self) -> Option<u64> {
        (self.low < self.high).then(|| storable(self.capacity))
    }

    pub fn size_bytes(&self) -> u64 {
        storable(self.size)
    }

    /// What has to be freed of a store that has `left` after the other rules.
    fn need(&self, left: u128) -> Need {
        Need {
            to_low: left.saturating_sub(self.low),
            to_high: left.saturating_sub(self.high),
        }
    }
}

/// What the listings of one store add up to.
struct Totals {
    all: Usage,
    pinned: Usage,
    overview: Overview,
}

impl Totals {
    fn of(listings: &[&mut Listing]) -> Self {
        let is_pinned = |verdict: Verdict| !verdict.is_selected() && !verdict.is_candidate();
        let sum = |wanted: &dyn Fn(Verdict) -> bool| -> Usage {
            let of = |it: &&mut Listing| it.usage(wanted) + it.summary.of(Verdict::Skipped);
            listings.iter().map(of).sum()
        };
        // The sidecars of a shared store all see the same files, so the first speaks for them all.
        let overview = listings.iter().find_map(|it| it.origin().overview);
        Self {
            all: sum(&|_| true),
            pinned: sum(&is_pinned),
            overview: overview.unwrap_or_default(),
        }
    }

    fn size(&self) -> u128 {
        self.all.disk + self.other_bytes() + u128::from(self.overview.writing_bytes)
    }

    fn other_bytes(&self) -> u128 {
        self.overview.other_bytes.into()
    }

    fn inodes(&self, usage: Usage) -> u128 {
        u128::from(usage.responses) * INODES_PER_RESPONSE + u128::from(self.overview.other_inodes)
    }

    /// Evicting for a file system that others have filled would only feed them, so the file system
    /// limits a store only if the store is at least half of what is used there.
    fn disk_room(&self, limit: Limit, percents: (u64, u64)) -> Option<Room> {
        let (size, pinned) = (self.size(), self.pinned.disk + self.other_bytes());
        let (mut capacity, mut crowded) = (u128::from(limit.capacity?), false);
        if let Some(disk) = self.overview.file_system.filter(|disk| disk.size_bytes > 0) {
            let [all, free] = [disk.size_bytes, disk.free_bytes].map(u128::from);
            let reserve = all * KUBELET_RESERVE / 100 * u128::from(!limit.on_claim);
            let real = (size + free).saturating_sub(reserve);
            match 2 * size >= all.saturating_sub(free) {
                true => capacity = capacity.min(real),
                false => crowded = real < capacity && free < reserve + all / 20,
            }
        }
        Some(Room {
            crowded,
            ..Room::new(size, pinned, capacity, percents)
        })
    }

    fn inode_room(&self, percents: (u64, u64)) -> Option<Room> {
        let FileSystem {
            inodes,
            free_inodes,
            ..
        } = self.overview.file_system.filter(|disk| disk.inodes > 0)?;
        let (used, pinned) = (self.inodes(self.all), self.inodes(self.pinned));
        (2 * used >= inodes.saturating_sub(free_inodes).into())
            .then(|| Room::new(used, pinned, used + u128::from(free_inodes), percents))
    }
}

fn selected(listings: &[&mut Listing]) -> Usage {
    let of = |listing: &&mut Listing| listing.usage(Verdict::is_selected);
    listings.iter().map(of).sum()
}

/// Applies rule 4 to the complete listings of one store, and gives each the store's [`Room`].
pub fn apply_pressure(listings: &mut [&mut Listing], limit: Limit, burst: Burst) -> Option<Room> {
    let (rules, totals) = (listings.first()?.rules.clone(), Totals::of(listings));
    let room = match (rules.free_to, rules.percents) {
        (Some(target), _) => free_to(listings, &totals, target.into()),
        (None, Some(percents)) => {
            let mut room = totals.disk_room(limit, percents)?;
            if room.pressed || burst.evicting {
                keep_within(listings, &totals, &room, burst);
            }
            if let Some(inodes) = totals.inode_room(percents) {
                if inodes.pressed || burst.evicting {
                    let freed = u128::from(selected(listings).responses) * INODES_PER_RESPONSE;
                    select(listings, Measure::Inodes, inodes.need(inodes.size - freed));
                }
                room.inodes = Some((storable(inodes.size), storable(inodes.capacity)));
                room.pressed |= inodes.pressed;
            }
            room
        }
        (None, None) => return None,
    };
    (listings.iter_mut()).for_each(|listing| listing.summary.room = Some(room));
    Some(room)
}

fn free_to(listings: &mut [&mut Listing], totals: &Totals, target: u128) -> Room {
    let room = Room {
        size: totals.all.disk + totals.other_bytes(),
        pinned: totals.pinned.disk + totals.other_bytes(),
        capacity: target,
        low: target,
        high: target,
        ..Room::default()
    };
    if room.pinned <= target {
        let need = room.need(room.size - selected(listings).disk);
        select(listings, Measure::Disk, need);
    }
    room
}

fn keep_within(listings: &mut [&mut Listing], totals: &Totals, room: &Room, burst: Burst) {
    // A very large write must not cost all other responses: once it is whole, it can be picked.
    let writing = u128::from(totals.overview.writing_bytes);
    let size = room.size - writing.saturating_sub((room.low - room.pinned) / 2);
    let left = |listings: &[&mut Listing]| size - selected(listings).disk;
    select(listings, Measure::Disk, room.need(left(listings)));

    // Picked is not yet freed. If small responses cannot be deleted in time, large ones go first.
    let halfway = room.high.midpoint(room.capacity.max(room.high));
    let is_losing = burst.pace.is_some_and(|(size_before, deletes_per_second)| {
        room.size > size_before && selected(listings).responses > deletes_per_second
    });
    if is_losing && size > halfway {
        unselect(listings);
        let large = listings
            .iter()
            .map(|listing| Measure::large_selected(listing));
        let excess = (size - halfway).saturating_sub(large.sum());
        let need = Need {
            to_low: excess,
            to_high: excess,
        };
        select(listings, Measure::LargeOnly, need);
        select(listings, Measure::Disk, room.need(left(listings)));
    }
}

#[cfg(test)]
mod tests;
