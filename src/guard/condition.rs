//! The `Guarded` condition: a pure function of what the looks have found, and the time.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use crate::api::{Reason, Truth};

/// The least time without a look, or without discovery, that is worth telling.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// How long a fault must stay away before the condition says that it has gone.
const CALM: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq)]
pub struct Guarded {
    pub status: Truth,
    pub reason: Reason,
    pub message: String,
    /// The message quotes errors, which vary. It is news only when this changes.
    subject: String,
}

impl Guarded {
    pub(super) fn says_the_same(&self, other: &Self) -> bool {
        (self.reason, &self.subject) == (other.reason, &other.subject)
    }
}

/// A fault that is told after `LOOKS` looks in a row, and goes after as many without it.
#[derive(Debug, Default)]
pub struct Latch<const LOOKS: u8> {
    bad: u8,
    good: u8,
    raised: Option<(Instant, String)>,
}

impl<const LOOKS: u8> Latch<LOOKS> {
    pub fn observe(&mut self, now: Instant, fault: Option<String>) {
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
pub struct Health {
    pub no_capacity: Option<String>,
    /// When a look last succeeded or, if `gap` is `None`, when the first began.
    pub seen: Instant,
    /// As planned after that look.
    pub gap: Option<Duration>,
    /// Why the last look failed.
    pub error: Option<String>,
    pub overrun: Latch<1>,
    pub cannot_evict: Latch<2>,
    pub too_slow: Latch<2>,
}

impl Health {
    pub fn new(now: Instant) -> Self {
        Self {
            no_capacity: None,
            seen: now,
            gap: None,
            error: None,
            overrun: Latch::default(),
            cannot_evict: Latch::default(),
            too_slow: Latch::default(),
        }
    }

    fn unseen(&self, now: Instant) -> Option<String> {
        let patience = PATIENCE.max(2 * self.gap.unwrap_or_default());
        let error = self.error.as_deref().unwrap_or("it has not answered yet");
        (now - self.seen > patience)
            .then(|| format!("cannot be listed ({error}): check the broker"))
    }
}

#[derive(Debug, Default)]
pub struct Findings {
    pub dry_run: bool,
    /// Since when, and why, no broker can be found.
    pub undiscovered: Option<(Instant, String)>,
    /// Why a guard run cannot start.
    pub refused: Option<String>,
    pub brokers: BTreeMap<String, Health>,
}

impl Findings {
    /// `None` while nothing is known to be wrong, but a first look or a slow one's successor is awaited.
    pub fn condition(&self, now: Instant) -> Option<Guarded> {
        let of_policy = |reason, message: Option<String>| {
            message.map(|message| Guarded {
                status: Truth::False,
                reason,
                message,
                subject: String::new(),
            })
        };
        let of_broker = |reason, fault: &dyn Fn(&Health) -> Option<String>| {
            let mut faults =
                (self.brokers.iter()).filter_map(|(name, health)| Some((name, fault(health)?)));
            let (name, fault) = faults.next()?;
            let message = match faults.count() {
                0 => format!("{name} {fault}"),
                more => format!("{name} {fault}; and {more} more"),
            };
            let subject = if reason == Reason::CapacityUnknown {
                &message
            } else {
                name
            }
            .clone();
            Some(Guarded {
                status: Truth::False,
                reason,
                message,
                subject,
            })
        };
        let undiscovered = (self
            .undiscovered
            .as_ref()
            .filter(|(since, _)| now - *since >= PATIENCE))
        .map(|(_, why)| why.clone());
        let dry = self
            .dry_run
            .then(|| "a dry policy evicts nothing: remove dryRun".into());
        let refused = self
            .refused
            .as_ref()
            .map(|why| format!("a guard run cannot start: {why}"));
        let no_capacity = |health: &Health| {
            Some(format!(
                "has no known capacity: {}",
                health.no_capacity.as_ref()?
            ))
        };

        let is_vouched_for = |health: &Health| health.gap.is_some() && health.too_slow.bad == 0;
        let all_seen = !self.brokers.is_empty() && self.brokers.values().all(is_vouched_for);
        of_policy(Reason::DryRun, dry)
            .or_else(|| of_broker(Reason::CapacityUnknown, &no_capacity))
            .or_else(|| of_broker(Reason::Overrun, &|health| health.overrun.fault(now)))
            .or_else(|| of_policy(Reason::CannotEvict, refused))
            .or_else(|| {
                of_broker(Reason::CannotEvict, &|health| {
                    health.cannot_evict.fault(now)
                })
            })
            .or_else(|| of_policy(Reason::BrokerUnseen, undiscovered))
            .or_else(|| of_broker(Reason::BrokerUnseen, &|health| health.unseen(now)))
            .or_else(|| of_broker(Reason::ListingTooSlow, &|health| health.too_slow.fault(now)))
            .or_else(|| {
                all_seen.then(|| Guarded {
                    status: Truth::True,
                    reason: Reason::Guarded,
                    message: "every broker's store is watched, and can be kept from filling".into(),
                    subject: String::new(),
                })
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn seen(now: Instant, gap: Duration) -> Findings {
        let health = Health {
            gap: Some(gap),
            ..Health::new(now)
        };
        Findings {
            brokers: [("b".into(), health)].into(),
            ..Findings::default()
        }
    }

    fn broker(findings: &mut Findings) -> &mut Health {
        findings.brokers.get_mut("b").unwrap()
    }

    fn reason(findings: &Findings, now: Instant) -> Option<Reason> {
        findings.condition(now).map(|condition| condition.reason)
    }

    #[test]
    fn the_first_reason_that_holds_is_told() {
        let now = Instant::now();
        let mut findings = seen(now, SECOND);
        type Fault = fn(&mut Findings, Instant);
        let faults: [(Reason, Fault); 6] = [
            (Reason::ListingTooSlow, |it, now| {
                broker(it).too_slow.observe(now, Some("".into()))
            }),
            (Reason::BrokerUnseen, |it, now| {
                broker(it).seen = now - 6 * SECOND
            }),
            (Reason::CannotEvict, |it, now| {
                broker(it).cannot_evict.observe(now, Some("".into()))
            }),
            (Reason::Overrun, |it, now| {
                broker(it).overrun.observe(now, Some("".into()))
            }),
            (Reason::CapacityUnknown, |it, _| {
                broker(it).no_capacity = Some("".into())
            }),
            (Reason::DryRun, |it, _| it.dry_run = true),
        ];
        assert_eq!(reason(&findings, now), Some(Reason::Guarded));
        for (expected, fault) in faults {
            (0..2).for_each(|_| fault(&mut findings, now));
            assert_eq!(reason(&findings, now), Some(expected));
        }
    }

    #[test]
    fn a_broker_is_unseen_after_twice_the_gap_and_at_least_five_seconds() {
        let now = Instant::now();
        for (gap, patience) in [(1, 5), (30, 60)] {
            let findings = seen(now, gap * SECOND);
            assert_eq!(
                reason(&findings, now + patience * SECOND),
                Some(Reason::Guarded)
            );
            assert_eq!(
                reason(&findings, now + (patience + 1) * SECOND),
                Some(Reason::BrokerUnseen)
            );
        }
    }

    #[test]
    fn nothing_is_said_before_the_first_look() {
        let now = Instant::now();
        let mut findings = seen(now, SECOND);
        broker(&mut findings).gap = None;
        assert_eq!(
            (reason(&Findings::default(), now), reason(&findings, now)),
            (None, None)
        );
    }

    #[test]
    fn one_slow_list_is_neither_guarded_nor_too_slow() {
        let now = Instant::now();
        let mut findings = seen(now, SECOND);
        let told = [true, false, true, true].map(|slow| {
            let fault = slow.then(String::new);
            broker(&mut findings).too_slow.observe(now, fault);
            reason(&findings, now)
        });
        let (guarded, slow) = (Some(Reason::Guarded), Some(Reason::ListingTooSlow));
        assert_eq!(told, [None, guarded, None, slow]);
    }

    #[test]
    fn a_fault_that_comes_and_goes_from_look_to_look_changes_nothing() {
        let (mut latch, mut now) = (Latch::<2>::default(), Instant::now());
        let told: String = ("x.x.xx.x.x..x".chars())
            .map(|look| {
                now += 60 * SECOND;
                latch.observe(now, (look == 'x').then(String::new));
                if latch.fault(now).is_some() { 'x' } else { '.' }
            })
            .collect();
        assert_eq!(told, ".....xxxxxx..");
    }
}
