//! What `Guarded=True` claims of each broker. Each function holds one part of a claim against the
//! evidence, and continues a sentence that begins with the broker's name if that falls short.

use std::{ops::Range, time::Duration};

use parking_lot::MutexGuard;
use tokio::time::Instant;

use super::{judgement::Judgement, view::BrokerView};
use crate::{
    api::show_bytes,
    engine::{Knowledge, Member, Settings, Via},
    retention::{
        Crowding, Fullness, SidecarTrouble, Summary, Verdict, headroom_for, round_up, storable,
    },
};

/// The least time without a look, discovery or a guard run that is worth telling.
pub const PATIENCE: Duration = Duration::from_secs(4);
/// An answer, or an agreement, that is older than this is no evidence.
const RECENT: Duration = Duration::from_secs(30);
/// Deletes that fail for less than this may only have met a hiccup.
const FAILING_FOR: Duration = Duration::from_secs(1);

/// One broker, at one time.
pub struct Case<'a> {
    pub now: Instant,
    pub broker: &'a BrokerView,
    pub known: MutexGuard<'a, Knowledge>,
    /// Of its store.
    pub last: Option<&'a Judgement>,
    pub settings: &'a Settings,
}

impl Case<'_> {
    fn fullness(&self) -> Option<&Fullness> {
        self.last?.fullness.as_ref()
    }

    pub fn member(&self) -> &Member {
        &self.broker.link.member
    }

    fn summary(&self) -> &Summary {
        &self.broker.summary
    }

    fn sidecar_trouble(&self) -> Option<&SidecarTrouble> {
        self.known.sidecar_trouble(self.settings)
    }

    /// Whether there is evidence of every kind. What it shows is for the other functions to say.
    pub fn has_evidence(&self) -> bool {
        let since = Some(self.broker.since);
        self.known.listed.as_ref().map(|it| it.end) >= since
            && self.known.answered >= since
            && (!self.settings.sidecar || self.known.via != Via::Undecided)
            && self.last.is_some_and(|last| last.slow_looks == 0)
    }

    // The store's size is known.

    /// When the broker was last listed for a look that was judged.
    fn last_look(&self) -> Option<(Range<Instant>, &Judgement)> {
        let listed = self
            .known
            .listed
            .as_ref()
            .filter(|it| it.end >= self.broker.since)?;
        let last = self.last?;
        Some((
            listed.start.min(last.time.start)..listed.end.min(last.time.end),
            last,
        ))
    }

    pub fn look_is_overdue(&self) -> Option<String> {
        let due = match self.last_look() {
            Some((time, last)) => {
                time.end + (2 * last.pace.gap()).max(PATIENCE + Duration::from_secs(1))
            }
            None => self.broker.since + PATIENCE,
        };
        (self.now > due).then(|| self.unseen())
    }

    pub fn could_be_full(&self) -> Option<String> {
        let (time, last) = self.last_look()?;
        (self.now > time.start + last.pace.good_for(PATIENCE)).then(|| self.unseen())
    }

    fn unseen(&self) -> String {
        let error = self.known.error.as_deref();
        let error = error.or(self.known.is_silent.then_some("it does not answer"));
        format!(
            "cannot be listed: {}",
            error.unwrap_or("its listing has not come yet")
        )
    }

    pub fn listing_is_too_slow(&self) -> Option<String> {
        let advice = match self.settings.sidecar {
            true => "check why it or its sidecar is slow to answer",
            false => "add the sidecar, which needs no list",
        };
        // One slow listing is told only once the store could have filled in the rest that it earns.
        let slow_looks = self.last?.slow_looks;
        (slow_looks >= 2 || slow_looks == 1 && self.could_be_full().is_some()).then(|| {
            format!("takes so long to list that its store could fill between two looks: {advice}, or give the store more room, or lower guard.maxWriteRate")
        })
    }

    // The look sees what this broker writes.

    pub fn sidecar_mismatches(&self) -> Option<String> {
        if let (Via::Sidecar { agreed }, true) = (&self.known.via, self.settings.sidecar) {
            let message = "has not confirmed for 30s that it has the responses that its sidecar shows: check that GET /responseStore/{id} reaches it";
            return (self.now > *agreed + RECENT).then(|| message.into());
        }
        self.sidecar_trouble()
            .filter(|it| it.is_mismatch())
            .map(SidecarTrouble::explain)
    }

    /// Whether anything can show what departed brokers have left in a shared store.
    pub fn has_usable_sidecar(&self) -> bool {
        self.settings.sidecar && self.sidecar_trouble().is_none()
    }

    // The broker would take a delete.

    pub fn is_silent(&self) -> Option<String> {
        let first_due = self.broker.since + PATIENCE;
        let due = self
            .known
            .answered
            .map_or(first_due, |at| first_due.max(at + RECENT));
        (self.now > due).then(|| "does not answer, so nothing could be deleted from it".into())
    }

    pub fn refuses_credentials(&self) -> Option<String> {
        let of_deletes = || {
            self.known
                .deletes
                .refusal(self.broker.link.network.credentials())
        };
        let failure = self
            .known
            .refuses_credentials
            .as_ref()
            .or_else(of_deletes)?;
        Some(format!("cannot be kept from filling, because {failure}"))
    }

    // Deletes free space.

    /// Failures are no danger to a store that is below its high mark.
    pub fn deletes_fail(&self) -> Option<String> {
        let pressed_since = self.last?.pressed_since?;
        let failures = self.known.deletes.failures(self.now)?;
        let is_lasting = self.now >= failures.first.max(pressed_since) + FAILING_FOR;
        (is_lasting && failures.last >= pressed_since).then(|| {
            let cause = &failures.cause;
            format!("cannot be kept from filling, because its deletes fail: {cause}")
        })
    }

    pub fn deletes_are_too_slow(&self) -> Option<String> {
        let advice = match (
            self.settings.deletes_per_second,
            self.settings.max_concurrency,
        ) {
            (Some(_), _) => "raise limits.deletesPerSecond",
            (_, Some(_)) => "raise limits.concurrency",
            _ => "give the store more room",
        };
        (self.last?.losing_looks >= 2)
            .then(|| format!("grows above the high mark, because deletes are too slow: {advice}"))
    }

    pub fn is_beyond_help(&self) -> Option<String> {
        if self.summary().is_partial() {
            return Some("has more responses than the memory limit or the sidecar's --max-responses allows, and the guard cannot count the others".into());
        }
        let fullness = self.fullness()?;
        match fullness.crowding {
            Some(crowding @ Crowding::OwnFileSystem) => Some(crowding.explain()),
            _ => self.holds_undeletable().filter(|_| fullness.is_exhausted()),
        }
    }

    // The room is real, and is enough.

    pub fn capacity_is_unknown(&self) -> Option<String> {
        let why = self.member().capacity.as_ref()?.as_ref().err()?;
        Some(format!("has no known capacity: {why}"))
    }

    pub fn capacity_is_in_doubt(&self) -> Option<String> {
        let doubt = self.member().capacity_doubt.as_ref()?;
        Some(format!(
            "may have less room than the guard assumes: {doubt}"
        ))
    }

    pub fn disk_is_not_its_own(&self) -> Option<String> {
        let (fullness, summary) = (self.fullness()?, self.summary());
        let unmeasured = summary.origin.overview.map_or(0, |it| it.unmeasured);
        if let Some(crowding) = fullness.crowding {
            Some(crowding.explain())
        } else if summary.uncounted.responses > summary.strangers.responses {
            Some("has another broker's responses in its directory, so the two share its room: set sharedStore: true".into())
        } else if summary.strangers.disk > fullness.disk.capacity / 10 {
            Some(format!(
                "has {} in its directory from brokers that are not the policy's, which the guard neither counts nor deletes: set sharedStore: true, or give each broker a directory of its own",
                show_bytes(summary.strangers.disk_bytes())
            ))
        } else {
            (unmeasured > 0).then(|| format!("has {unmeasured} more stray files in its store than its sidecar can measure: remove them by hand"))
        }
    }

    pub fn is_overrun(&self) -> Option<String> {
        let cause = self.deletes_fail().or_else(|| self.deletes_are_too_slow());
        let cause = cause
            .map(|cause| format!("; it {cause}"))
            .unwrap_or_default();
        (self.fullness()?.free() == 0)
            .then(|| format!("is at its capacity: give the store more room{cause}"))
    }

    pub fn headroom_is_too_small(&self) -> Option<String> {
        let (fullness, marks) = (self.fullness()?, self.settings.rules.marks?);
        let needed = round_up(storable(fullness.capacity_needed(marks)?));
        let or_else = match marks.are_fixed {
            true => {
                ", or remove guard.highPercent and guard.lowPercent so that the guard can lower the marks"
            }
            false => "",
        };
        Some(format!(
            "has {} above its high mark, and a surge of {} needs {}: give its store a capacity of {}{or_else}",
            show_bytes(storable(fullness.disk.headroom())),
            show_bytes(fullness.surge),
            show_bytes(storable(headroom_for(fullness.surge))),
            show_bytes(needed)
        ))
    }

    // Worth knowing, and no fault.

    pub fn lacks_its_sidecar(&self) -> Option<String> {
        self.sidecar_trouble()
            .filter(|it| !it.is_mismatch())
            .map(SidecarTrouble::explain)
    }

    pub fn reads_are_unseen(&self) -> Option<String> {
        self.summary().unseen_reads()
    }

    /// What cannot be deleted, once that is over a tenth of the capacity.
    pub fn holds_undeletable(&self) -> Option<String> {
        let (disk, summary) = (self.fullness()?.disk, self.summary());
        let other_files = summary.origin.overview.map_or(0, |seen| seen.other_bytes);
        let senseless = summary.of(Verdict::Skipped) + summary.of(Verdict::Unreadable);
        let causes = [
            (
                summary.of(Verdict::Unowned).disk,
                "responses that do not bear its name, while its pod is not known to be ready",
            ),
            (
                summary.of(Verdict::Stuck).disk,
                "responses whose deletes keep failing",
            ),
            (
                senseless.disk,
                "entries that make no sense: remove them by hand",
            ),
            (
                other_files.into(),
                "files that are no response: remove them by hand",
            ),
        ];
        let (_, cause) = causes.into_iter().filter(|(size, _)| *size > 0).max()?;
        (disk.pinned > disk.capacity / 10).then(|| {
            format!(
                "holds {} that cannot be deleted, mostly {cause}",
                show_bytes(storable(disk.pinned))
            )
        })
    }
}
