//! When rule 4 applies to a store, and how much it has to free.

use super::{
    Fullness, Limit, Listing, Recent, Response, Shortage, Usage, Verdict,
    fullness::Totals,
    pressure::{Measure, Need, select, unselect},
    response::INODES_PER_RESPONSE,
};

/// How a guard has fared since its last look at a store.
#[derive(Debug, Clone, Copy, Default)]
pub struct Burst {
    /// What it was deleting for, if it has not reached the low mark yet.
    pub unfinished: Shortage,
    /// The store's size at that look.
    pub size_before: Option<u128>,
    pub deletes_per_second: u64,
}

fn totals(listings: &[&mut Listing]) -> Totals {
    let is_pinned = |verdict: Verdict| !verdict.is_selected() && !verdict.is_candidate();
    let sum = |wanted: &dyn Fn(Verdict) -> bool| -> Usage {
        let of = |it: &&mut Listing| it.usage(wanted) + it.summary.of(Verdict::Skipped);
        listings.iter().map(of).sum()
    };
    // The sidecars of a shared store all see the same files, so the first speaks for them all.
    let overview = listings.iter().find_map(|it| it.origin().overview);
    Totals {
        all: sum(&|_| true),
        pinned: sum(&is_pinned),
        overview: overview.unwrap_or_default(),
    }
}

fn selected(listings: &[&mut Listing]) -> Usage {
    let of = |listing: &&mut Listing| listing.usage(Verdict::is_selected);
    listings.iter().map(of).sum()
}

/// Measures the store that has these complete listings, and applies rule 4 if it is short of
/// anything. `None` without a guard's marks or a capacity.
pub fn evict(
    listings: &mut [&mut Listing],
    limit: Limit,
    recent: Recent,
    burst: Burst,
) -> Option<Fullness> {
    let marks = listings.first()?.rules.marks?;
    let fullness = Fullness::new(&totals(listings), limit, marks, recent)?;
    let shortage = fullness.shortage().or(burst.unfinished);
    if shortage.disk {
        free_disk(listings, &fullness, burst);
    }
    if let Some(inodes) = fullness.inodes.filter(|_| shortage.inodes) {
        let left = inodes.used - u128::from(selected(listings).responses) * INODES_PER_RESPONSE;
        select(
            listings,
            Measure::Inodes,
            Need::new(left, inodes.low, inodes.high),
        );
    }
    for listing in listings {
        listing.summary.fullness = Some(fullness);
    }
    Some(fullness)
}

fn free_disk(listings: &mut [&mut Listing], fullness: &Fullness, burst: Burst) {
    let disk = fullness.disk;
    let stored = disk.used - fullness.writing;
    // Writes in progress deepen an eviction only as far as keeps them below the halfway point. If
    // they cannot be kept there, they cost nothing more: once they are whole, they can be picked.
    let ceiling = disk.halfway().checked_sub(fullness.writing);
    let ceiling = ceiling
        .filter(|&it| it >= disk.pinned)
        .unwrap_or(disk.halfway());
    let need = |listings: &[&mut Listing]| {
        let left = stored - selected(listings).disk;
        Need::new(left, disk.low.min(ceiling), disk.high.min(ceiling))
    };
    select(listings, Measure::Disk, need(listings));

    // Picked is not yet freed. If small responses cannot be deleted in time, large ones go first.
    let is_growing = burst.size_before.is_some_and(|before| disk.used > before);
    let is_losing = is_growing && selected(listings).responses > burst.deletes_per_second;
    if is_losing && stored > ceiling {
        unselect(listings);
        let large: u128 = listings.iter().map(|it| Measure::large_selected(it)).sum();
        select(
            listings,
            Measure::LargeOnly,
            Need::new(stored - large, ceiling, ceiling),
        );
        select(listings, Measure::Disk, need(listings));
    }
}

/// Applies rule 4 until the store is no larger than `target`, if it can be made so small.
pub fn free_to(listings: &mut [&mut Listing], target: u128) {
    let totals = totals(listings);
    let strays = u128::from(totals.overview.other_bytes);
    let undeletable = totals.pinned.disk + strays;
    if undeletable <= target {
        let left = totals.all.disk + strays - selected(listings).disk;
        select(listings, Measure::Disk, Need::new(left, target, target));
    }
    for listing in listings {
        listing.summary.undeletable = undeletable;
    }
}

/// If all that is selected keeps failing, selects one more response to tell whose fault that is. It
/// is of the same tables as one of rule 4's picks, so no other table pays for the test.
/// Returns whether it has.
pub fn pick_substitute(listing: &mut Listing, keeps_failing: impl Fn(&Response) -> bool) -> bool {
    let picks = || listing.held.iter().filter(|it| it.verdict.is_selected());
    let largest = picks()
        .filter(|it| it.verdict == Verdict::Pressure)
        .max_by_key(|it| it.usage().disk);
    let Some(tables) = largest
        .filter(|_| picks().all(&keeps_failing))
        .map(|it| it.tables)
    else {
        return false;
    };
    let is_fit = |it: &Response| {
        let is_idle = listing.extras.of(it).responses == 1 && !listing.is_being_read(it);
        it.verdict.is_candidate() && it.tables == tables && is_idle && !keeps_failing(it)
    };
    let fit = listing.held.iter().enumerate().filter(|(_, it)| is_fit(it));
    let Some((oldest, _)) = fit.min_by_key(|(_, it)| it.submitted_ms) else {
        return false;
    };
    listing.held[oldest].verdict = Verdict::Pressure;
    true
}

#[cfg(test)]
mod tests;
