//! The `Guarded` condition: the most urgent claim that lacks its evidence, if any does.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    evidence::{Case, PATIENCE},
    state::Guarded,
    view::{BrokerView, View},
};
use crate::{
    api::{Reason, Truth},
    engine::{Settings, Transition, Waiting},
};

/// A pod that is starting or stopping does not count against the condition for this long.
const TRANSITION_MS: i64 = 300_000;
/// How long a cause must stay away before the condition says that it has gone.
const CALM: Duration = Duration::from_secs(10);

const GUARDED: &str = "every broker's store is watched, and can be kept from filling";
const DRY: &str = "a dry policy evicts nothing: remove dryRun";
const NEEDS_SIDECAR: &str = "no broker lists what a departed broker has left in the shared store, so it can fill unseen: add the sidecar, or check that it answers";

enum Test {
    OfPolicy(fn(&Condition, Instant, &[Case<'_>], &Settings) -> Option<String>),
    /// Its message quotes errors and sizes, so only another broker or reason is news.
    OfBroker(fn(&Case<'_>) -> Option<String>),
    /// Its message is steady, so any change in it is news.
    Verbatim(fn(&Case<'_>) -> Option<String>),
}

/// The most urgent first.
#[rustfmt::skip]
const CAUSES: &[(Reason, Test)] = &[
    (Reason::DryRun, Test::OfPolicy(|_, _, _, settings| settings.dry_run.then(|| DRY.into()))),
    (Reason::CapacityUnknown, Test::Verbatim(|it| it.capacity_is_unknown())),
    (Reason::Overrun, Test::OfBroker(|it| it.is_overrun())),
    (Reason::CannotEvict, Test::OfPolicy(Condition::lacks_a_run)),
    (Reason::CannotEvict, Test::OfBroker(|it| it.refuses_credentials())),
    (Reason::CannotEvict, Test::OfBroker(|it| it.deletes_fail())),
    (Reason::CannotEvict, Test::OfBroker(|it| it.deletes_are_too_slow())),
    (Reason::CannotEvict, Test::OfBroker(|it| it.is_beyond_help())),
    (Reason::BrokerUnseen, Test::OfPolicy(Condition::lacks_its_brokers)),
    (Reason::BrokerUnseen, Test::OfPolicy(|it, _, _, _| it.overdue_pod.clone())),
    (Reason::BrokerUnseen, Test::OfBroker(|it| it.look_is_overdue())),
    (Reason::BrokerUnseen, Test::OfBroker(|it| it.is_silent())),
    (Reason::SidecarMismatch, Test::OfBroker(|it| it.sidecar_mismatches())),
    (Reason::CapacityUncertain, Test::Verbatim(|it| it.capacity_is_in_doubt())),
    (Reason::CapacityUncertain, Test::OfBroker(|it| it.disk_is_not_its_own())),
    (Reason::ListingTooSlow, Test::OfBroker(|it| it.listing_is_too_slow())),
    (Reason::HeadroomTooSmall, Test::Verbatim(|it| it.headroom_is_too_small())),
    (Reason::BrokerUnseen, Test::OfBroker(|it| it.could_be_full())),
    (Reason::SidecarRequired, Test::OfPolicy(Condition::lacks_a_sidecar)),
];

/// What is added to the message, whatever the condition is, unless it says that already.
const REMARKS: &[fn(&Case<'_>) -> Option<String>] = &[
    |it| it.lacks_its_sidecar(),
    |it| it.reads_are_unseen(),
    |it| it.holds_undeletable(),
    |it| it.headroom_is_too_small(),
];

/// Something that is said of the policy.
#[derive(Debug, Clone)]
struct Finding {
    /// It is news when this changes.
    subject: String,
    message: String,
}

#[derive(Debug, Clone)]
struct Cause {
    /// Its index in [`CAUSES`].
    rank: usize,
    finding: Finding,
    last_found: Instant,
}

#[derive(Debug, Default)]
pub struct Condition {
    /// Since when, and why, the brokers cannot be found.
    undiscovered: Option<(Instant, String)>,
    waiting_for_run: Option<Instant>,
    /// Why a guard run cannot start.
    pub run_refused: Option<String>,
    /// Whether the brokers have ever been found.
    has_found: bool,
    waiting: Vec<Waiting>,
    /// What to say of a pod that has not started in time.
    overdue_pod: Option<String>,
    told: Option<Cause>,
}

impl Condition {
    pub fn discovered(&mut self, now: Instant, problem: Option<String>, waiting: &[Waiting]) {
        let since = self.undiscovered.take().map_or(now, |(since, _)| since);
        self.has_found |= problem.is_none();
        self.undiscovered = problem.map(|problem| (since, problem));
        self.waiting = waiting.into();
    }

    pub fn has_found_brokers(&self) -> bool {
        self.has_found
    }

    pub fn wants_run(&mut self, now: Instant, is_wanted: bool) {
        self.waiting_for_run = is_wanted.then(|| self.waiting_for_run.unwrap_or(now));
        self.run_refused.take_if(|_| !is_wanted);
    }

    fn lacks_a_run(&self, now: Instant, _: &[Case<'_>], _: &Settings) -> Option<String> {
        match &self.run_refused {
            Some(why) => Some(format!("a guard run cannot start: {why}")),
            None => (now >= self.waiting_for_run? + PATIENCE)
                .then(|| "no guard run has started: see the operator's log".into()),
        }
    }

    fn lacks_its_brokers(&self, now: Instant, _: &[Case<'_>], _: &Settings) -> Option<String> {
        let (since, why) = self.undiscovered.as_ref()?;
        (now >= *since + PATIENCE).then(|| why.clone())
    }

    fn lacks_a_sidecar(
        &self,
        _: Instant,
        cases: &[Case<'_>],
        settings: &Settings,
    ) -> Option<String> {
        let is_lacking = settings.shared_store
            && has_evidence(cases)
            && !cases.iter().any(Case::has_usable_sidecar);
        is_lacking.then(|| NEEDS_SIDECAR.into())
    }

    /// `None` while nothing is known to be wrong, but some evidence is still awaited.
    pub fn judge(
        &mut self,
        now: Instant,
        mut stores: Vec<&mut View>,
        settings: &Settings,
    ) -> Option<Guarded> {
        let first = stores.iter().flat_map(|it| it.brokers.values()).next();
        let now_ms = first.map(|it| it.link.network.now_ms());
        let is_in_time =
            |it: &Transition| now_ms.is_some_and(|now_ms| now_ms < it.since_ms + TRANSITION_MS);
        for broker in stores.iter_mut().flat_map(|it| it.brokers.values_mut()) {
            excuse(now, broker, is_in_time);
        }
        let (mut cases, mut excused) = (Vec::new(), Vec::new());
        for store in &stores {
            for broker in store.brokers.values() {
                let case = Case {
                    now,
                    broker,
                    known: broker.link.broker.known(),
                    last: store.last.as_ref(),
                    settings,
                };
                match broker.excused {
                    Some(_) => excused.push(case),
                    None => cases.push(case),
                }
            }
        }
        // They are excused only while another broker is guarded.
        if !cases.iter().any(Case::has_evidence) {
            cases.append(&mut excused);
        }

        let (starting, overdue): (Vec<_>, Vec<_>) = self
            .waiting
            .iter()
            .partition(|it| is_in_time(&it.transition));
        let of_waiting = |pods: Vec<&Waiting>| {
            Vec::from_iter(
                pods.into_iter()
                    .map(|it| describe(&it.name, Some(&it.transition))),
            )
        };
        let of_excused = excused
            .iter()
            .map(|it| describe(&it.member().name, it.member().transition.as_ref()));
        let changing = first_of(of_waiting(starting).into_iter().chain(of_excused));
        let overdue = first_of(of_waiting(overdue).into_iter()).filter(|_| now_ms.is_some());
        self.overdue_pod =
            overdue.map(|it| format!("{}, and has not started within 5m", it.message));
        self.conclude(now, &cases, settings, changing)
    }

    /// `changing` is what to say of the pods that are starting or stopping.
    fn conclude(
        &mut self,
        now: Instant,
        cases: &[Case<'_>],
        settings: &Settings,
        changing: Option<Finding>,
    ) -> Option<Guarded> {
        let found = CAUSES.iter().enumerate().find_map(|(rank, (_, test))| {
            let finding = match test {
                Test::OfPolicy(test) => Finding {
                    subject: String::new(),
                    message: test(self, now, cases, settings)?,
                },
                Test::OfBroker(test) => first_among(cases, *test)?,
                Test::Verbatim(test) => {
                    let message = first_among(cases, *test)?.message;
                    Finding {
                        subject: message.clone(),
                        message,
                    }
                }
            };
            Some(Cause {
                rank,
                finding,
                last_found: now,
            })
        });
        // A cause that has only just gone is still told, unless a more urgent one has come.
        let is_outranked =
            |told: &Cause| found.as_ref().is_some_and(|found| found.rank <= told.rank);
        let lingering = self
            .told
            .take()
            .filter(|told| now < told.last_found + CALM && !is_outranked(told));
        self.told = lingering.or(found);

        let mut guarded = match &self.told {
            Some(Cause { rank, finding, .. }) => Guarded {
                status: Truth::False,
                reason: CAUSES[*rank].0,
                message: finding.message.clone(),
                subject: format!("{rank} {}", finding.subject),
            },
            None if !has_evidence(cases) => return None,
            None => Guarded {
                status: Truth::True,
                reason: Reason::Guarded,
                message: GUARDED.into(),
                subject: String::new(),
            },
        };
        for (index, remark) in REMARKS.iter().enumerate() {
            if let Some(found) =
                first_among(cases, *remark).filter(|it| !guarded.message.contains(&it.message))
            {
                guarded.subject += &format!("; {index} {}", found.subject);
                guarded.message += &format!("; {}", found.message);
            }
        }
        if let Some(Finding { subject, message }) = changing {
            guarded.subject += &format!("; {subject}");
            guarded.message += &format!("; {message}");
        }
        Some(guarded)
    }
}

fn has_evidence(cases: &[Case<'_>]) -> bool {
    !cases.is_empty() && cases.iter().all(Case::has_evidence)
}

/// Excuses a broker whose pod is being deleted, or is not Ready and does not answer. Once it answers
/// it stays excused until its first look, which must then come soon.
fn excuse(now: Instant, broker: &mut BrokerView, is_in_time: impl Fn(&Transition) -> bool) {
    let transition = broker
        .link
        .member
        .transition
        .as_ref()
        .filter(|it| is_in_time(it));
    if transition.is_none() && broker.excused.is_none() {
        return;
    }
    let known = broker.link.broker.known();
    let answers = known.answered.is_some() && !known.is_silent;
    if transition.is_some_and(|it| it.is_stopping || !answers) {
        broker.excused = Some(now);
    }
    let is_looked_at = |since| known.listed.as_ref().is_some_and(|it| it.start > since);
    broker
        .excused
        .take_if(|&mut since| is_looked_at(since) || now >= since + CALM);
}

/// What a pod that is not Ready, or is being deleted, says of itself.
fn describe(name: &str, transition: Option<&Transition>) -> Finding {
    let state = match transition {
        Some(it) if it.is_stopping => "is stopping",
        Some(Transition {
            obstacle: Some(obstacle),
            ..
        }) => obstacle,
        _ => "is starting",
    };
    // The words of a pod that keeps failing vary, so only the start of them is news.
    let kind = state.split(':').next().unwrap_or_default();
    Finding {
        subject: format!("{name} {kind}"),
        message: format!("{name} {state}"),
    }
}

/// The first broker of which there is something to say, and how many more there are.
fn first_among(cases: &[Case<'_>], test: fn(&Case<'_>) -> Option<String>) -> Option<Finding> {
    first_of(cases.iter().filter_map(|case| {
        let (said, name) = (test(case)?, &case.member().name);
        Some(Finding {
            subject: name.clone(),
            message: format!("{name} {said}"),
        })
    }))
}

fn first_of(mut findings: impl Iterator<Item = Finding>) -> Option<Finding> {
    let mut first = findings.next()?;
    if let more @ 1.. = findings.count() {
        first.message += &format!("; and {more} more");
    }
    Some(first)
}
