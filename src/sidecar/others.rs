//! The entries of one directory that are no response, or not yet: what they add up to, and when
//! each is worth another look. An entry that has been abandoned costs nothing between scans.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    time::{Duration, Instant},
};

use super::disk::{Files, Gap};

/// Files that have not changed for this long are no write in progress.
pub const ABANDONED_AFTER: Duration = Duration::from_secs(60);
/// Further entries are only counted.
pub const MAX_OTHERS: usize = 10_000;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Totals {
    pub writing_bytes: u64,
    pub abandoned_bytes: u64,
    pub inodes: u64,
    pub unreadable: u64,
    pub unmeasured: u64,
}

impl Totals {
    fn of(files: &Files) -> Self {
        let is_abandoned = files.still_for >= ABANDONED_AFTER;
        // With this cap, no sum of the entries can overflow.
        let bytes = files.disk.min(u64::MAX / 4 / MAX_OTHERS as u64);
        Self {
            writing_bytes: if is_abandoned { 0 } else { bytes },
            abandoned_bytes: if is_abandoned { bytes } else { 0 },
            inodes: files.inodes,
            unreadable: (files.gap == Some(Gap::Unreadable)).into(),
            unmeasured: (files.gap == Some(Gap::Unmeasured)).into(),
        }
    }

    fn combine(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            writing_bytes: by(self.writing_bytes, other.writing_bytes),
            abandoned_bytes: by(self.abandoned_bytes, other.abandoned_bytes),
            inodes: by(self.inodes, other.inodes),
            unreadable: by(self.unreadable, other.unreadable),
            unmeasured: by(self.unmeasured, other.unmeasured),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// For a directory that takes none of the store's room.
    pub fn without_sizes(self) -> Self {
        Self {
            unreadable: self.unreadable,
            unmeasured: self.unmeasured,
            ..Self::default()
        }
    }
}

struct Other {
    files: Files,
    due: Option<Instant>,
}

#[derive(Default)]
pub struct Others {
    entries: HashMap<OsString, Other>,
    schedule: BTreeSet<(Instant, OsString)>,
    held: Totals,
    /// The entries that there was no room for, since the last scan began.
    left_out: Totals,
}

impl Others {
    pub fn insert(&mut self, name: &OsStr, files: Files, now: Instant) {
        self.remove(name);
        if self.entries.len() >= MAX_OTHERS {
            return self.leave_out(files.gap.unwrap_or(Gap::Unmeasured));
        }
        // The longer a write has stood still, the less often it is looked at.
        let until_abandoned = ABANDONED_AFTER.saturating_sub(files.still_for);
        let rest = until_abandoned.min(files.still_for / 4);
        let due = (!until_abandoned.is_zero()).then(|| now + rest);
        self.schedule.extend(due.map(|due| (due, name.into())));
        self.held = self.held.plus(Totals::of(&files));
        self.entries.insert(name.into(), Other { files, due });
    }

    pub fn remove(&mut self, name: &OsStr) -> Option<Files> {
        let (name, Other { files, due }) = self.entries.remove_entry(name)?;
        if let Some(due) = due {
            self.schedule.remove(&(due, name));
        }
        self.held = self.held.combine(Totals::of(&files), u64::saturating_sub);
        Some(files)
    }

    pub fn leave_out(&mut self, gap: Gap) {
        match gap {
            Gap::Unreadable => self.left_out.unreadable += 1,
            Gap::Unmeasured => self.left_out.unmeasured += 1,
        }
    }

    /// A scan counts anew what is left out.
    pub fn begin_scan(&mut self) {
        self.left_out = Totals::default();
    }

    pub fn contains(&self, name: &OsStr) -> bool {
        self.entries.contains_key(name)
    }

    pub fn names(&self) -> Vec<OsString> {
        self.entries.keys().cloned().collect()
    }

    pub fn due(&self, now: Instant) -> Vec<OsString> {
        let due = self.schedule.iter().take_while(|(due, _)| *due <= now);
        due.map(|(_, name)| name.clone()).collect()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.schedule.first().map(|(due, _)| *due)
    }

    pub fn totals(&self) -> Totals {
        self.held.plus(self.left_out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(disk: u64, still_for_secs: u64) -> Files {
        Files {
            disk,
            inodes: 1,
            still_for: Duration::from_secs(still_for_secs),
            is_provisional: false,
            gap: None,
        }
    }

    #[test]
    fn a_write_is_looked_at_less_and_less_and_not_at_all_once_it_is_abandoned() {
        let (mut others, now) = (Others::default(), Instant::now());
        for (still_for, rest) in [(0, Some(0)), (8, Some(2)), (59, Some(1)), (60, None)] {
            others.insert("a".as_ref(), files(7, still_for), now);
            let due = rest.map(|rest| now + Duration::from_secs(rest));
            assert_eq!(others.next_due(), due, "{still_for}");
        }
        let totals = others.totals();
        assert_eq!((totals.writing_bytes, totals.abandoned_bytes), (0, 7));

        others.remove("a".as_ref());
        assert_eq!(others.totals(), Totals::default());
    }

    #[test]
    fn entries_past_the_limit_are_counted_until_the_next_scan() {
        let mut others = Others::default();
        for name in 0..MAX_OTHERS + 3 {
            others.insert(name.to_string().as_ref(), files(1, 60), Instant::now());
        }
        assert_eq!(others.totals().abandoned_bytes, MAX_OTHERS as u64);
        assert_eq!(others.totals().unmeasured, 3);

        others.begin_scan();
        assert_eq!(others.totals().unmeasured, 0);
    }
}
