//! How full a store is, and where its marks are.
//!
//! What cannot be deleted comes off the capacity, and the marks are percentages of the room that is
//! left. So the guard neither lets the disk fill, nor deletes all for a target that it cannot reach.

use super::{
    Usage,
    response::{INODES_PER_RESPONSE, storable},
};
use crate::{
    api::{Fullest, Marks, show_bytes},
    protocol::{FileSystem, Overview},
};

/// A kubelet evicts pods when less than this percentage of its image file system is free.
const KUBELET_RESERVE: u128 = 15;
/// No surge lowers the high mark further.
const LEAST_HIGH_PERCENT: u64 = 50;

/// The headroom that a store needs above its high mark.
pub fn headroom_for(surge: u64) -> u128 {
    2 * u128::from(surge)
}

/// The least room that has the headroom for this surge above a high mark at this percentage.
pub fn capacity_for(surge: u64, high_percent: u64) -> u128 {
    (headroom_for(surge) * 100).div_ceil((100 - high_percent).into())
}

/// The next size that a person would write as a capacity.
pub fn round_up(bytes: u64) -> u64 {
    let step = if bytes > 1000 << 20 {
        1 << 30
    } else {
        10 << 20
    };
    bytes.checked_next_multiple_of(step).unwrap_or(bytes)
}

/// What limits a store.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limit {
    pub capacity: Option<u64>,
    pub volume: Volume,
}

/// What a broker's pod says of the place that its store is on.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Volume {
    #[default]
    Unknown,
    NodeDisk,
    /// A claim or a `Memory` emptyDir of this size.
    Sized(u64),
}

/// What a guard knows of a store beyond the listings at hand.
#[derive(Debug, Clone, Copy, Default)]
pub struct Recent {
    pub surge: u64,
    /// What brokers that gave no listing held in it when they were last seen.
    pub unseen: Usage,
    /// What it has deleted in the last seconds, which a file system may not have freed yet.
    pub deleted: u128,
    /// [`Fullness::others`] at the last look.
    pub others: u128,
    pub unlisted: Unlisted,
}

/// What a sidecar last showed of a store and Pinot's list cannot, for as long as that stands in.
#[derive(Debug, Clone, Copy, Default)]
pub struct Unlisted {
    /// Other files, and responses that the broker wrote under a former id.
    pub disk: u128,
    pub capacity: Option<u128>,
    pub crowding: Option<Crowding>,
}

/// What the listings of one store add up to.
pub(super) struct Totals {
    pub all: Usage,
    pub pinned: Usage,
    pub overview: Overview,
}

/// What a store has too little of.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Shortage {
    pub disk: bool,
    pub inodes: bool,
}

impl Shortage {
    pub fn is_any(self) -> bool {
        self.disk || self.inodes
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            disk: self.disk || other.disk,
            inodes: self.inodes || other.inodes,
        }
    }
}

/// The use of disk space or of inodes. The marks are uses of the whole store.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Gauge {
    pub used: u128,
    /// The part of it that cannot be deleted now.
    pub pinned: u128,
    pub capacity: u128,
    pub low: u128,
    pub high: u128,
}

impl Gauge {
    fn new(used: u128, pinned: u128, capacity: u128, marks: Marks, headroom: u128) -> Self {
        let room = capacity.saturating_sub(pinned).max(capacity / 10);
        let part = |percent: u64| room * u128::from(percent) / 100;
        let (mut low, mut high) = (part(marks.low_percent), part(marks.high_percent));
        if !marks.are_fixed && room - high < headroom {
            high = room.saturating_sub(headroom).max(part(LEAST_HIGH_PERCENT));
            low = high * 3 / 4;
        }
        Self {
            used,
            pinned,
            capacity,
            low: pinned + low,
            high: pinned + high,
        }
    }

    pub fn free(self) -> u128 {
        self.capacity.saturating_sub(self.used)
    }

    /// Whether it is within 2 % of its capacity.
    pub fn is_nearly_full(self) -> bool {
        self.free() <= self.capacity / 50
    }

    pub fn headroom(self) -> u128 {
        self.capacity.saturating_sub(self.high)
    }

    /// Between the high mark and the capacity.
    pub fn halfway(self) -> u128 {
        self.high + self.headroom() / 2
    }
}

/// How full one store is.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Fullness {
    /// Its capacity is less than the policy says, if the file system has no more.
    pub disk: Gauge,
    /// `None` unless the inodes can run out.
    pub inodes: Option<Gauge>,
    /// The part of the disk's use that is writes in progress.
    pub writing: u128,
    /// What is used of its file system, and is not the store's.
    pub others: u128,
    pub crowding: Option<Crowding>,
    /// The surge that the marks were set for.
    pub surge: u64,
}

/// Other files leave a store less than the guard works with.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Crowding {
    /// They leave it under a tenth of its own file system.
    OwnFileSystem,
    /// It is a small part of a larger one, in which it can grow to this size.
    LargerFileSystem(u128),
}

impl Crowding {
    /// Continues a sentence that begins with the broker's name.
    pub fn explain(self) -> String {
        match self {
            Self::OwnFileSystem => "is on a volume that other files have nearly filled: remove them, or enlarge the volume".into(),
            Self::LargerFileSystem(reachable) => format!(
                "is on a disk that other files have filled so far that its store can only grow to {}: free that disk, or give the store a volume of its own",
                show_bytes(storable(reachable))
            ),
        }
    }
}

impl Fullness {
    /// `None` if the capacity is unknown.
    pub(super) fn new(totals: &Totals, limit: Limit, marks: Marks, recent: Recent) -> Option<Self> {
        let overview = totals.overview;
        let writing = u128::from(overview.writing_bytes);
        let strays = u128::from(overview.other_bytes) + recent.unseen.disk + recent.unlisted.disk;
        let size = totals.all.disk + strays + writing;
        let mut capacity =
            u128::from(limit.capacity?).min(recent.unlisted.capacity.unwrap_or(u128::MAX));
        let mut this = Self {
            writing,
            surge: recent.surge,
            crowding: recent.unlisted.crowding,
            ..Self::default()
        };
        if let Some(disk) = overview.file_system.filter(|disk| disk.size_bytes > 0) {
            let is_own = is_own(disk, limit);
            let all = u128::from(disk.size_bytes);
            let measured = all
                .saturating_sub(disk.free_bytes.into())
                .saturating_sub(size);
            // Some file systems free blocks seconds after a delete. To take those for another's
            // would call for more deletes, and so on until the store is empty.
            this.others = measured.min(recent.others.max(measured.saturating_sub(recent.deleted)));
            let reserve = match limit.volume {
                Volume::NodeDisk => all * KUBELET_RESERVE / 100,
                _ => 0,
            };
            let reachable = all.saturating_sub(this.others + reserve);
            if is_own {
                this.crowding =
                    (reachable < capacity.min(all) / 10).then_some(Crowding::OwnFileSystem);
                capacity = capacity.min(reachable.max(capacity.min(all) / 10));
            } else if size >= this.others {
                capacity = capacity.min(reachable);
            } else if reachable < capacity {
                // Evicting for a file system that others have filled would only feed them.
                this.crowding = Some(Crowding::LargerFileSystem(reachable));
            }
            this.inodes = inodes(totals, disk, is_own, marks);
        }
        let pinned = totals.pinned.disk + strays;
        this.disk = Gauge::new(size, pinned, capacity, marks, headroom_for(recent.surge));
        Some(this)
    }

    /// As a policy's status gives it.
    pub fn as_fullest(&self, broker: &str) -> Fullest {
        let show = |size| show_bytes(storable(size));
        Fullest {
            broker: broker.into(),
            used: show(self.disk.used),
            limit: show(self.disk.capacity),
            high_mark: Some(show(self.disk.high)),
        }
    }

    /// Which of the high marks it has reached.
    pub fn shortage(&self) -> Shortage {
        Shortage {
            disk: self.disk.used >= self.disk.high,
            inodes: self.inodes.is_some_and(|inodes| inodes.used >= inodes.high),
        }
    }

    pub fn is_nearly_full(&self) -> bool {
        self.disk.is_nearly_full() || self.inodes.is_some_and(Gauge::is_nearly_full)
    }

    /// Whether so little can be deleted that the store cannot be kept below its capacity.
    pub fn is_exhausted(&self) -> bool {
        let Gauge {
            pinned, capacity, ..
        } = self.disk;
        pinned > 0 && pinned + capacity / 10 >= capacity
    }

    /// How much can still be written. Inodes count as the smallest responses that would take them.
    pub fn free(&self) -> u128 {
        let as_responses = |inodes: Gauge| inodes.free() / INODES_PER_RESPONSE * Usage::of(1).disk;
        self.disk
            .free()
            .min(self.inodes.map_or(u128::MAX, as_responses))
    }

    /// A capacity that would have the headroom for the surge, if this one does not.
    pub fn capacity_needed(&self, marks: Marks) -> Option<u128> {
        let high_percent = match marks.are_fixed {
            true => marks.high_percent,
            false => LEAST_HIGH_PERCENT,
        };
        let is_short = self.disk.headroom() < headroom_for(self.surge);
        is_short.then(|| self.disk.pinned + capacity_for(self.surge, high_percent))
    }
}

/// Whether the file system is no more than a tenth larger than what the store was given.
fn is_own(disk: FileSystem, limit: Limit) -> bool {
    let given = match limit.volume {
        Volume::Sized(size) => Some(size),
        Volume::Unknown => limit.capacity,
        Volume::NodeDisk => None,
    };
    given.is_some_and(|given| disk.size_bytes <= given.saturating_add(given / 10))
}

fn inodes(totals: &Totals, disk: FileSystem, is_own: bool, marks: Marks) -> Option<Gauge> {
    let of = |usage: Usage| {
        u128::from(usage.responses) * INODES_PER_RESPONSE + u128::from(totals.overview.other_inodes)
    };
    let (used, free) = (of(totals.all), u128::from(disk.free_inodes));
    let is_mostly_the_stores = 2 * used >= u128::from(disk.inodes).saturating_sub(free);
    let applies = disk.can_run_out_of_inodes() && (is_own || is_mostly_the_stores);
    applies.then(|| Gauge::new(used, of(totals.pinned), used + free, marks, 0))
}
