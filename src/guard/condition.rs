//! The `Guarded` condition: the most urgent claim that lacks its evidence, if any does.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    claims::{Case, PATIENCE},
    state::Guarded,
};
use crate::{
    api::{Reason, Truth},
    source::Settings,
};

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
    (Reason::CannotEvict, Test::OfBroker(|it| it.refuses_login())),
    (Reason::CannotEvict, Test::OfBroker(|it| it.deletes_fail())),
    (Reason::CannotEvict, Test::OfBroker(|it| it.deletes_are_too_slow())),
    (Reason::CannotEvict, Test::OfBroker(|it| it.is_beyond_help())),
    (Reason::BrokerUnseen, Test::OfPolicy(Condition::lacks_its_brokers)),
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
    /// What keeps a broker from starting. It writes nothing meanwhile, so this is only a remark.
    pub held_back: Option<String>,
    told: Option<Cause>,
}

impl Condition {
    pub fn discovered(&mut self, now: Instant, problem: Option<String>) {
        let since = self.undiscovered.take().map_or(now, |(since, _)| since);
        self.undiscovered = problem.map(|problem| (since, problem));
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
        cases: &[Case<'_>],
        settings: &Settings,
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
        if let Some(held_back) = &self.held_back {
            guarded.subject += "; held back";
            guarded.message += &format!("; {held_back}");
        }
        Some(guarded)
    }
}

fn has_evidence(cases: &[Case<'_>]) -> bool {
    !cases.is_empty() && cases.iter().all(Case::has_evidence)
}

/// The first broker of which there is something to say, and how many more there are.
fn first_among(cases: &[Case<'_>], test: fn(&Case<'_>) -> Option<String>) -> Option<Finding> {
    let mut found = cases
        .iter()
        .filter_map(|case| Some((&case.broker.broker.name, test(case)?)));
    let (name, said) = found.next()?;
    let message = match found.count() {
        0 => format!("{name} {said}"),
        more => format!("{name} {said}; and {more} more"),
    };
    Some(Finding {
        subject: name.clone(),
        message,
    })
}
