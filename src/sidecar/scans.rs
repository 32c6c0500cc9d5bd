//! When to compare the directory with the index, and how thoroughly. It does no I/O.

use std::time::{Duration, Instant};

/// How often the directory is checked, whatever notifications say.
pub const SCAN_EVERY: Duration = Duration::from_secs(45);
/// While there is a problem, a scan is what shows that it has ended.
const RETRY_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Depth {
    /// No change is known to have been missed, so the names need comparing only if they may differ.
    Routine,
    /// Compare all names, and read the new ones.
    Names,
    /// Read every response anew: Pinot 1.3 and 1.4 can write a new one under an old name.
    Contents,
}

#[derive(Debug, Clone, Copy)]
struct Scan {
    began: Instant,
    took: Duration,
}

#[derive(Debug)]
pub struct Scans {
    last: Option<Scan>,
    contents_read_at: Instant,
    /// Whether names may have come or gone unreported since the last scan.
    may_lack_names: bool,
    /// Whether a response may have changed unreported since all were last read.
    may_lack_contents: bool,
}

impl Scans {
    pub fn new(now: Instant) -> Self {
        Self {
            last: None,
            contents_read_at: now,
            may_lack_names: true,
            may_lack_contents: false,
        }
    }

    pub fn last_began(&self) -> Option<Instant> {
        self.last.map(|last| last.began)
    }

    pub fn note_lost_changes(&mut self) {
        self.may_lack_names = true;
        self.may_lack_contents = self.last.is_some();
    }

    /// Whether notifications have told of every change since all responses were last read.
    pub fn has_lost_nothing(&self) -> bool {
        !self.may_lack_contents
    }

    /// Without notifications scans take up to a fifth of the time, and for a problem a fiftieth.
    pub fn due(&self, now: Instant, has_problems: bool) -> Option<Depth> {
        let Some(last) = self.last else {
            return Some(Depth::Names);
        };
        let (gap, depth) = if self.may_lack_names {
            (5 * last.took, Depth::Names)
        } else if has_problems {
            (RETRY_EVERY.max(50 * last.took), Depth::Names)
        } else {
            (SCAN_EVERY, Depth::Routine)
        };
        if now - last.began < gap.min(SCAN_EVERY) {
            return None;
        }
        let reads_all = self.may_lack_contents && now - self.contents_read_at >= SCAN_EVERY;
        Some(if reads_all { Depth::Contents } else { depth })
    }

    /// Changes that are lost from now on call for another scan.
    pub fn begin(&mut self, depth: Depth, now: Instant) {
        self.may_lack_names = false;
        if depth == Depth::Contents {
            self.contents_read_at = now;
            self.may_lack_contents = false;
        }
    }

    pub fn finish(&mut self, depth: Depth, began: Instant, took: Duration) {
        // Reading every response says nothing of how long the names take.
        let is_typical = depth != Depth::Contents;
        let took = if is_typical { took } else { Duration::ZERO };
        self.last = Some(Scan { began, took });
    }

    /// When the index was last known to be true, if notifications were read up to `drained_at`.
    pub fn true_at(&self, drained_at: Instant) -> Instant {
        match self.last {
            Some(last) if self.may_lack_names => last.began,
            Some(last) => last.began.max(drained_at),
            None => drained_at,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scans_come_sooner_for_a_problem_and_sooner_still_for_lost_changes() {
        let start = Instant::now();
        let after = |millis| start + Duration::from_millis(millis);
        let mut scans = Scans::new(start);
        assert_eq!(scans.due(start, false), Some(Depth::Names));
        scans.begin(Depth::Names, start);
        scans.finish(Depth::Names, start, Duration::from_millis(200));

        assert_eq!(scans.due(after(44_000), false), None);
        assert_eq!(scans.due(after(45_000), false), Some(Depth::Routine));
        assert_eq!(scans.due(after(9000), true), None);
        assert_eq!(scans.due(after(10_000), true), Some(Depth::Names));

        scans.note_lost_changes();
        assert_eq!(scans.due(after(900), false), None);
        assert_eq!(scans.due(after(1000), false), Some(Depth::Names));
        assert_eq!(scans.due(after(45_000), false), Some(Depth::Contents));
    }
}
