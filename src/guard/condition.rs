//! The `Guarded` condition: a pure function of what the looks have found, and the time.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{broker::BrokerGuard, pace::Pace, store::StoreGuard};
use crate::{
    api::{Reason, Truth, show_bytes},
    pinot::Failure,
    retention::{Room, SidecarTrouble, Summary, Verdict},
    source::Settings,
};

/// The least time without a look, discovery or a guard run that is worth telling.
const PATIENCE: Duration = Duration::from_secs(4);
/// How long a fault must stay away before the condition says that it has gone.
const CALM: Duration = Duration::from_secs(10);

const OVERRUN: &str = "is at its capacity: lower guard.highPercent, raise guard.maxWriteRate, or give the store more room";
const TOO_SLOW: &str = "takes so long to list that its store could fill between two looks: add the sidecar, which needs no list, or give the store more room, or lower guard.highPercent or guard.maxWriteRate";
const NEEDS_SIDECAR: &str = "no broker lists what a departed broker has left in the shared store, so it can fill unseen: add the sidecar, or check that it answers";

#[derive(Debug, Clone, PartialEq)]
pub struct Guarded {
    pub status: Truth,
    pub reason: Reason,
    pub message: String,
    /// The message quotes errors and sizes, which vary. It is news only when this changes.
    subject: String,
}

impl Guarded {
    pub(super) fn says_the_same(&self, other: &Self) -> bool {
        (self.reason, &self.subject) == (other.reason, &other.subject)
    }
}

/// A fault that is told after `LOOKS` looks in a row, and ends after as many without it.
#[derive(Debug, Default)]
struct Debounce<const LOOKS: u8> {
    bad: u8,
    good: u8,
    raised: Option<(Instant, String)>,
}

impl<const LOOKS: u8> Debounce<LOOKS> {
    fn observe(&mut self, now: Instant, fault: Option<String>) {
        let Some(fault) = fault else {
            (self.bad, self.good) = (0, self.good.saturating_add(1));
            return;
        };
        self.bad = self.bad.saturating_add(1);
        let raised = self.bad >= LOOKS || self.fault(now).is_some();
        (self.raised, self.good) = (raised.then_some((now, fault)), 0);
    }

    fn fault(&self, now: Instant) -> Option<String> {
        let (last, fault) = self.raised.as_ref()?;
        (self.good < LOOKS || now < *last + CALM).then(|| fault.clone())
    }
}

/// What the looks at one broker have found.
#[derive(Debug)]
pub struct BrokerHealth {
    /// When the next look is overdue.
    overdue: Instant,
    /// When the room that the last look found could have been written. `None` before the first.
    could_be_full: Option<Instant>,
    /// Why the last look failed.
    pub error: Option<String>,
    pub summary: Summary,
}

impl BrokerHealth {
    pub fn new(now: Instant) -> Self {
        Self {
            overdue: now + PATIENCE,
            could_be_full: None,
            error: None,
            summary: Summary::default(),
        }
    }

    pub fn seen(&mut self, now: Instant, gap: Duration, could_be_full: Instant, summary: &Summary) {
        *self = Self {
            overdue: now + (2 * gap).max(PATIENCE + Duration::from_secs(1)),
            could_be_full: Some(could_be_full),
            error: None,
            summary: summary.clone(),
        };
    }

    fn unseen(&self) -> String {
        let error = self.error.as_deref().unwrap_or("it has not answered yet");
        format!("cannot be listed: {error}")
    }
}

/// What the looks at one store have found.
#[derive(Debug, Default)]
pub struct StoreHealth {
    overrun: Debounce<1>,
    cannot_evict: Debounce<2>,
    too_slow: Debounce<2>,
}

impl StoreHealth {
    /// `error` is why deletes fail, and whether responses count as stuck for it. `behind` is set if
    /// the last look's picks were not all deleted, and says whether the store has grown since.
    pub fn observe(
        &mut self,
        now: Instant,
        room: Option<Room>,
        pace: Pace,
        (error, behind): (Option<(&Failure, bool)>, Option<bool>),
        settings: &Settings,
    ) {
        let overrun = room.is_some_and(|room| room.free() == 0);
        let fault = room.and_then(|room| {
            let is_near_full =
                room.size >= room.capacity - room.capacity.saturating_sub(room.high) / 4;
            let limit = match (settings.deletes_per_second, settings.max_concurrency) {
                (Some(_), _) => "raise limits.deletesPerSecond",
                (_, Some(_)) => "raise limits.concurrency",
                _ => "lower guard.highPercent, or give the store more room",
            };
            Some(match (error, behind) {
                (Some((error, is_stuck)), _) if room.pressed || is_stuck => {
                    format!("cannot be kept from filling, because its deletes fail: {error}")
                }
                (_, Some(true))
                    if is_near_full || room.pressed && settings.deletes_per_second.is_some() =>
                {
                    format!("grows above the high mark, because deletes are too slow: {limit}")
                }
                _ => return None,
            })
        });
        self.overrun.observe(now, overrun.then(|| OVERRUN.into()));
        self.cannot_evict.observe(now, fault);
        (self.too_slow).observe(now, pace.is_too_slow().then(|| TOO_SLOW.into()));
    }
}

#[derive(Debug, Default)]
pub struct PolicyHealth {
    /// Since when, and why, the brokers cannot be found.
    pub undiscovered: Option<(Instant, String)>,
    /// Why a guard run cannot start.
    pub refused: Option<String>,
    waiting_since: Option<Instant>,
}

type Fault<'a> = &'a dyn Fn(&StoreGuard, &BrokerGuard) -> Option<String>;

impl PolicyHealth {
    pub fn waiting(&mut self, now: Instant, wants_run: bool) {
        self.waiting_since = wants_run.then(|| self.waiting_since.unwrap_or(now));
        self.refused.take_if(|_| !wants_run);
    }

    /// `None` while nothing is known to be wrong, but a first look or a slow one's successor is awaited.
    pub fn condition(
        &self,
        now: Instant,
        stores: &BTreeMap<String, StoreGuard>,
        settings: &Settings,
    ) -> Option<Guarded> {
        let brokers = || {
            (stores.values()).flat_map(|store| store.brokers.values().map(move |it| (store, it)))
        };
        // The first broker that has the fault, and what to say of it.
        let find = |fault: Fault| {
            let mut faults =
                brokers().filter_map(|(store, it)| Some((&it.broker.name, fault(store, it)?)));
            let (name, fault) = faults.next()?;
            Some(match faults.count() {
                0 => (name.clone(), format!("{name} {fault}")),
                more => (name.clone(), format!("{name} {fault}; and {more} more")),
            })
        };
        let whole = |message: Option<String>| message.map(|message| (String::new(), message));
        let verbatim = |found: Option<(String, String)>| found.map(|(_, it)| (it.clone(), it));
        let trouble = |it: &BrokerGuard| it.health.summary.origin.sidecar_trouble.clone();
        let has_waited = self
            .waiting_since
            .is_some_and(|since| now - since >= PATIENCE);
        let no_run = (self
            .refused
            .as_ref()
            .map(|why| format!("a guard run cannot start: {why}")))
        .or_else(|| has_waited.then(|| "no guard run has started: see the operator's log".into()));
        let undiscovered = self
            .undiscovered
            .clone()
            .filter(|(since, _)| now - *since >= PATIENCE);
        let is_vouched_for = |(store, it): (&StoreGuard, &BrokerGuard)| {
            it.health.could_be_full.is_some() && store.health.too_slow.bad == 0
        };
        let all_seen = !stores.is_empty() && brokers().all(is_vouched_for);
        let has_no_sidecar = brokers().all(|(_, it)| it.health.summary.origin.overview.is_none());

        use Reason::{
            BrokerUnseen, CannotEvict, CapacityUncertain, CapacityUnknown, DryRun, ListingTooSlow,
            Overrun, SidecarMismatch, SidecarRequired,
        };
        let faults = [
            (
                DryRun,
                whole(
                    settings
                        .dry_run
                        .then(|| "a dry policy evicts nothing: remove dryRun".into()),
                ),
            ),
            (
                CapacityUnknown,
                verbatim(find(&|_, it| {
                    Some(format!(
                        "has no known capacity: {}",
                        it.broker.capacity.clone()?.err()?
                    ))
                })),
            ),
            (
                Overrun,
                find(&|store, _| {
                    Some(
                        store.health.overrun.fault(now)?
                            + &store
                                .health
                                .cannot_evict
                                .fault(now)
                                .map(|why| format!("; it {why}"))
                                .unwrap_or_default(),
                    )
                }),
            ),
            (CannotEvict, whole(no_run)),
            (
                CannotEvict,
                find(&|store, _| store.health.cannot_evict.fault(now)),
            ),
            (CannotEvict, find(&|_, it| beyond_help(&it.health.summary))),
            (BrokerUnseen, whole(undiscovered.map(|(_, why)| why))),
            (
                BrokerUnseen,
                find(&|_, it| (now > it.health.overdue).then(|| it.health.unseen())),
            ),
            (
                BrokerUnseen,
                find(&|_, it| {
                    trouble(it)
                        .filter(|it| matches!(it, SidecarTrouble::Unconfirmed(_)))
                        .map(|it| it.explain())
                }),
            ),
            (
                SidecarMismatch,
                find(&|_, it| {
                    trouble(it)
                        .filter(|it| *it == SidecarTrouble::Mismatch)
                        .map(|it| it.explain())
                }),
            ),
            (
                CapacityUncertain,
                verbatim(find(&|_, it| {
                    Some(format!(
                        "may have less room than the guard assumes: {}",
                        it.broker.capacity_doubt.as_ref()?
                    ))
                })),
            ),
            (
                ListingTooSlow,
                find(&|store, _| store.health.too_slow.fault(now)),
            ),
            (
                BrokerUnseen,
                find(&|_, it| {
                    (now > it.health.could_be_full? + PATIENCE).then(|| it.health.unseen())
                }),
            ),
            (
                SidecarRequired,
                whole(
                    (settings.shared_store && all_seen && has_no_sidecar)
                        .then(|| NEEDS_SIDECAR.into()),
                ),
            ),
        ];
        let fault = (faults.into_iter()).find_map(|(reason, found)| Some((reason, found?)));
        let (status, reason, (mut subject, mut message)) = match fault {
            Some((reason, found)) => (Truth::False, reason, found),
            None if !all_seen => return None,
            None => {
                let message = "every broker's store is watched, and can be kept from filling";
                (
                    Truth::True,
                    Reason::Guarded,
                    (String::new(), message.into()),
                )
            }
        };
        let remarks: [Fault; 3] = [
            &|_, it| {
                trouble(it)
                    .filter(|it| matches!(it, SidecarTrouble::Absent(_)))
                    .map(|it| it.explain())
            },
            &|_, it| pinned(&it.health.summary).filter(|_| reason != CannotEvict),
            &|_, it| {
                it.health
                    .summary
                    .room?
                    .crowded
                    .then(|| "is on a disk that other files have nearly filled".into())
            },
        ];
        for (index, remark) in remarks.into_iter().enumerate() {
            if let Some((name, remark)) = find(remark) {
                (subject, message) = (
                    format!("{subject} {index} {name}"),
                    format!("{message}; {remark}"),
                );
            }
        }
        Some(Guarded {
            status,
            reason,
            message,
            subject,
        })
    }
}

/// Why no delete can keep the store from filling, if none can.
fn beyond_help(summary: &Summary) -> Option<String> {
    if summary.is_partial() {
        return Some("has more responses than the memory limit or the sidecar's --max-responses allows, and the guard cannot count the others".into());
    }
    pinned(summary).filter(|_| summary.room.is_some_and(|room| room.is_exhausted()))
}

/// What cannot be deleted, once that is over a tenth of the capacity.
fn pinned(summary: &Summary) -> Option<String> {
    let room = summary
        .room
        .filter(|room| room.pinned > room.capacity / 10)?;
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
    let size = show_bytes(room.pinned.try_into().unwrap_or(u64::MAX));
    Some(format!(
        "holds {size} that cannot be deleted, mostly {cause}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_that_comes_and_goes_from_look_to_look_changes_nothing() {
        let (mut debounce, mut now) = (Debounce::<2>::default(), Instant::now());
        let told: String = ("x.x.xx.x.x..x".chars())
            .map(|look| {
                now += Duration::from_secs(60);
                debounce.observe(now, (look == 'x').then(String::new));
                if debounce.fault(now).is_some() {
                    'x'
                } else {
                    '.'
                }
            })
            .collect();
        assert_eq!(told, ".....xxxxxx..");
    }
}
