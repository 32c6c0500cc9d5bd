//! One broker under a guard: what has been shown of it, and which source lists it.
//!
//! It has at most one listing and one check under way. No look waits for a check, but for the first
//! after a start, which settles whether the sidecar can be believed.

use std::{collections::HashMap, ops::Range, sync::Arc, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    events::{Action, Checked, ListOrder, Listed, NoListing, Ticket},
    policy::Policy,
    sender::Sender,
    times::{SLOW, Times},
};
use crate::{
    api::ApiDuration,
    pinot::{Class, Failure, Probe},
    retention::{Listing, SidecarTrouble, Summary, Usage},
    source::{Broker, Check, Settings},
    sweep::race,
};

/// Between checks while all is well, and otherwise.
const CHECK_GAP: Duration = Duration::from_secs(15);
const CLOSE_CHECK_GAP: Duration = Duration::from_secs(1);
/// Every request of a check has a shorter timeout of its own.
const CHECK_TIMEOUT: Duration = Duration::from_secs(60);
/// For the start time, and then for the sidecar's sample.
const SIDECAR_TIMEOUT: Duration = Duration::from_secs(15);
/// After a failure, the others on a shared store do without this broker for so long.
const DISTRUST: Duration = Duration::from_secs(5);

/// Where a broker's listings come from.
#[derive(Debug, Clone, PartialEq)]
pub enum Via {
    /// From nowhere, until its sidecar has been checked.
    Undecided,
    Sidecar {
        /// When it last agreed with Pinot on a response.
        agreed: Instant,
    },
    /// With what the last check has found, if the policy has a sidecar.
    Pinot(Option<Check>),
}

/// What has been shown of a broker, and when.
pub struct Evidence {
    /// When the guard learned of the broker.
    pub since: Instant,
    /// When its last complete listing was asked for, and when it came.
    pub listed: Option<Range<Instant>>,
    /// Of the last listing that was judged.
    pub summary: Summary,
    /// The last such one that was its sidecar's, unless it has restarted since.
    pub sighted: Option<Summary>,
    /// Why the last try to list or reach it failed.
    pub error: Option<String>,
    /// When Pinot itself last answered.
    pub answered: Option<Instant>,
    pub refused_login: Option<Failure>,
    pub via: Via,
}

/// What a check has brought to light.
pub enum Change {
    None,
    /// Nothing more may be deleted on the word of its last listing.
    ListingInDoubt,
    /// It has restarted, has thawed or has another source, so it should be looked at now.
    NewStart,
}

/// A request that is under way.
#[derive(Debug, Clone, Copy)]
struct Pending {
    number: u64,
    began: Instant,
    deadline: Instant,
}

#[derive(Debug, Clone, Copy)]
enum Checking {
    /// No check has been made yet.
    Due,
    Idle {
        since: Instant,
    },
    UnderWay(Pending),
}

pub struct BrokerGuard {
    pub broker: Broker,
    pub evidence: Evidence,
    pub sender: Sender,
    /// What it held of a shared store when it was last judged, less what has been deleted since.
    pub held: Usage,
    started: Option<Timestamp>,
    listing: Option<Pending>,
    /// Of the latest listing: whether it was the sidecar's, and what it was to watch for.
    asked_sidecar: bool,
    pub watched: Arc<HashMap<u64, bool>>,
    checking: Checking,
    pinot_times: Times,
    sidecar_times: Times,
    /// Whether it did not answer at all when a list was last given up.
    was_silent: bool,
    last_failure: Option<Instant>,
}

impl BrokerGuard {
    pub fn new(broker: Broker, now: Instant, settings: &Settings) -> Self {
        Self {
            broker,
            evidence: Evidence {
                since: now,
                listed: None,
                summary: Summary::default(),
                sighted: None,
                error: None,
                answered: None,
                refused_login: None,
                via: if settings.sidecar {
                    Via::Undecided
                } else {
                    Via::Pinot(None)
                },
            },
            sender: Sender::new(now),
            held: Usage::default(),
            started: None,
            listing: None,
            asked_sidecar: false,
            watched: Arc::default(),
            checking: if settings.sidecar {
                Checking::Due
            } else {
                Checking::Idle { since: now }
            },
            pinot_times: Times::new(now),
            sidecar_times: Times::new(now),
            was_silent: false,
            last_failure: None,
        }
    }

    pub fn uses_sidecar(&self) -> bool {
        matches!(self.evidence.via, Via::Sidecar { .. })
    }

    fn times(&self) -> &Times {
        if self.uses_sidecar() {
            &self.sidecar_times
        } else {
            &self.pinot_times
        }
    }

    pub fn usual_time(&self) -> Duration {
        self.times().usual().unwrap_or_default()
    }

    /// Whether its listings are Pinot's, and are known to take as long as they have.
    pub fn is_costly(&self) -> bool {
        !self.uses_sidecar() && self.pinot_times.is_settled()
    }

    /// From when it may be listed. `None` while it has to be checked, or is being listed.
    pub fn ready_at(&self) -> Option<Instant> {
        let is_free = self.listing.is_none() && self.evidence.via != Via::Undecided;
        is_free.then(|| self.times().rest_until)
    }

    pub fn is_ready(&self, now: Instant) -> bool {
        self.ready_at().is_some_and(|at| at <= now)
    }

    /// When the listing that is under way will be given up.
    pub fn listing_deadline(&self) -> Option<Instant> {
        Some(self.listing?.deadline)
    }

    pub fn has_just_failed(&self, now: Instant) -> bool {
        self.last_failure.is_some_and(|at| now < at + DISTRUST)
    }

    /// Whether a shared store had better not depend on it.
    pub fn is_troubled(&self, now: Instant) -> bool {
        self.has_just_failed(now) || !self.sender.is_working() || self.lists_slowly()
    }

    /// A sidecar's listings are slow too if the broker is slow to say when it started.
    pub fn lists_slowly(&self) -> bool {
        self.usual_time() >= SLOW
    }

    pub fn distrust(&mut self, now: Instant) {
        self.last_failure = Some(now);
    }

    /// Whether its last listing was asked of another source than it has now.
    pub fn has_changed_source(&self) -> bool {
        self.asked_sidecar != self.uses_sidecar()
    }

    pub fn list(&mut self, now: Instant, order: ListOrder, policy: &mut Policy) {
        self.asked_sidecar = self.uses_sidecar();
        self.watched = order.watched.clone();
        let ticket = policy.new_ticket(&self.broker.name);
        let timeout = match self.uses_sidecar() {
            true => SIDECAR_TIMEOUT,
            // The list's own timeout should come first, since it says what to raise.
            false => self
                .pinot_times
                .timeout()
                .min(policy.settings.list_timeout + SIDECAR_TIMEOUT),
        };
        self.listing = Some(Pending {
            number: ticket.number,
            began: now,
            deadline: now + timeout,
        });
        policy.push(Action::List(ticket, order.into()));
    }

    /// Gives up what is past its deadline, and starts a check if one is due.
    pub fn step(&mut self, now: Instant, is_looking: bool, policy: &mut Policy) {
        if let Some(late) = self.listing.filter(|it| now >= it.deadline) {
            let failure = match self.evidence.answered < Some(late.began) {
                true => "it does not answer".into(),
                false => format!(
                    "the list timed out after {}",
                    ApiDuration(late.deadline - late.began)
                ),
            };
            self.was_silent = self.evidence.answered < Some(late.began);
            self.abandon_listing(now, policy);
            self.fail(now, failure, policy);
        }
        if now >= self.next_check(is_looking, &policy.settings) {
            let ticket = policy.new_ticket(&self.broker.name);
            self.checking = Checking::UnderWay(Pending {
                number: ticket.number,
                began: now,
                deadline: now + CHECK_TIMEOUT,
            });
            self.sender.freshness.ask();
            policy.push(Action::Check(ticket, self.broker.clone().into()));
        }
    }

    pub fn wake(&self, is_looking: bool, settings: &Settings) -> Instant {
        let next_check = self.next_check(is_looking, settings);
        self.listing_deadline()
            .map_or(next_check, |it| it.min(next_check))
    }

    fn next_check(&self, is_looking: bool, settings: &Settings) -> Instant {
        let evidence = &self.evidence;
        let last = match self.checking {
            Checking::Due => return evidence.since,
            Checking::UnderWay(pending) => return pending.deadline,
            Checking::Idle { since } if settings.sidecar => since,
            // Without a sidecar, a check has nothing to add to a recent answer.
            Checking::Idle { since } => since.max(evidence.answered.unwrap_or(since)),
        };
        let holds_any = evidence.summary.total().responses > 0;
        let is_settled = match &evidence.via {
            // What looks like a stranger's may be its own first response, under another name.
            Via::Sidecar { agreed } => {
                *agreed >= last && (holds_any || evidence.summary.strangers.responses == 0)
            }
            Via::Pinot(None) => true,
            Via::Pinot(Some(Check::Empty(_))) => !holds_any,
            Via::Pinot(Some(_)) | Via::Undecided => false,
        };
        let is_calm = is_settled && self.last_failure.is_none_or(|at| at + DISTRUST < last);
        match (self.listing, is_calm) {
            (_, false) => last + CLOSE_CHECK_GAP,
            // While a listing is slow, a restart or a sidecar that is back can end the wait.
            (Some(pending), true) => last.max(pending.began) + CLOSE_CHECK_GAP,
            // Its listing has to stay fresh while a look waits for the others.
            (None, true) if is_looking => {
                last.max(evidence.answered.unwrap_or(last)) + 2 * CLOSE_CHECK_GAP
            }
            (None, true) => last + CHECK_GAP,
        }
    }

    fn abandon_listing(&mut self, now: Instant, policy: &mut Policy) {
        let Some(pending) = self.listing.take() else {
            return;
        };
        match self.uses_sidecar() {
            true => self.sidecar_times.ended(pending.began, now),
            false => self.pinot_times.abandoned(pending.began, now),
        }
        policy.push(Action::Abandon(self.broker.name.clone()));
    }

    fn fail(&mut self, now: Instant, error: String, policy: &mut Policy) {
        self.evidence.error = Some(error);
        self.distrust(now);
        policy.push(Action::NotListed(self.broker.name.clone()));
    }

    /// Takes in what the broker has said of its start time. Returns whether it may have restarted.
    fn hear(&mut self, now: Instant, probe: &Probe, policy: &mut Policy) -> bool {
        if probe.is_answer() {
            self.evidence.answered = Some(now);
            self.evidence.refused_login = None;
        }
        match probe {
            Probe::Started(time) => self
                .started
                .replace(*time)
                .is_some_and(|before| before != *time),
            Probe::Denied => false,
            Probe::Refused(failure) => {
                self.evidence.refused_login = Some(failure.clone());
                self.distrust(now);
                policy.push(Action::ReadSecrets);
                false
            }
            Probe::Failed | Probe::Silent => {
                self.distrust(now);
                false
            }
            Probe::Unreachable(failure) => {
                self.fail(now, failure.to_string(), policy);
                self.started = None;
                true
            }
        }
    }

    /// If it was frozen, the time that its lists have taken meanwhile says nothing of them.
    /// Returns whether it was.
    fn thaw(&mut self, now: Instant) -> bool {
        if self.was_silent {
            self.pinot_times = Times::new(now);
            if let Some(pending) = &mut self.listing {
                pending.began = now;
            }
        }
        std::mem::take(&mut self.was_silent)
    }

    /// A new process has an empty heap and no list in hand, and may write somewhere else.
    fn forget_process(&mut self, now: Instant, policy: &mut Policy) {
        self.abandon_listing(now, policy);
        self.pinot_times = Times::new(now);
        self.evidence.sighted = None;
        if policy.settings.sidecar {
            self.evidence.via = Via::Undecided;
        }
    }

    pub fn checked(
        &mut self,
        now: Instant,
        ticket: &Ticket,
        checked: Checked,
        policy: &mut Policy,
    ) -> Change {
        if !matches!(self.checking, Checking::UnderWay(it) if it.number == ticket.number) {
            return Change::None;
        }
        self.checking = Checking::Idle { since: now };
        let used_sidecar = self.uses_sidecar();
        let has_restarted = self.hear(now, &checked.probe, policy);
        if has_restarted {
            self.forget_process(now, policy);
        }
        let has_thawed = checked.probe.is_answer() && self.thaw(now);
        if let Some(check) = checked.sidecar {
            self.take_check(now, check, policy);
        }
        let stands = self
            .sender
            .settle(now, &checked.probe, checked.lost_connection);
        if has_restarted || has_thawed || used_sidecar != self.uses_sidecar() {
            Change::NewStart
        } else if stands {
            Change::None
        } else {
            Change::ListingInDoubt
        }
    }

    fn take_check(&mut self, now: Instant, check: Check, policy: &mut Policy) {
        let holds_any = self.evidence.summary.total().responses > 0;
        let is_inconclusive = matches!(check, Check::Failed(SidecarTrouble::Unconfirmed(_)));
        let via = match (&self.evidence.via, check) {
            (_, Check::Agreed) => Via::Sidecar { agreed: now },
            (Via::Sidecar { .. }, _) if is_inconclusive => return,
            // Only an agreement, or a store that is empty too, takes back a mismatch.
            (Via::Pinot(Some(Check::Failed(SidecarTrouble::Mismatch))), check)
                if is_inconclusive || holds_any && matches!(check, Check::Empty(_)) =>
            {
                return;
            }
            (_, check) => Via::Pinot(Some(check)),
        };
        if self.uses_sidecar() != matches!(via, Via::Sidecar { .. }) {
            self.abandon_listing(now, policy);
        }
        if via == Via::Pinot(Some(Check::Failed(SidecarTrouble::Mismatch))) {
            self.evidence.sighted = None;
        }
        self.evidence.via = via;
    }

    /// Takes in the end of a listing. `None` if it has failed, or had been given up.
    pub fn listed(
        &mut self,
        now: Instant,
        ticket: &Ticket,
        listed: Listed,
        policy: &mut Policy,
    ) -> Option<Listing> {
        let began = self.listing.take_if(|it| it.number == ticket.number)?.began;
        let used_sidecar = self.uses_sidecar();
        let class = match &listed.listing {
            Err(NoListing::Broker(failure)) => Some(failure.class),
            _ => None,
        };
        if self.hear(now, &listed.probe, policy) {
            self.forget_process(now, policy);
            // What the sidecar was shown to see was another process's store.
            if used_sidecar || !listed.probe.is_answer() {
                return None;
            }
        }
        match (used_sidecar, class) {
            (true, _) => self.sidecar_times.ended(began, now),
            (false, Some(Class::TimedOut)) => self.pinot_times.abandoned(began, now),
            (false, _) if self.thaw(now) => {}
            (false, _) => self.pinot_times.ended(began, now),
        }
        let listing = match listed.listing {
            Ok(listing) => Ok(listing),
            Err(NoListing::Broker(failure)) => Err(failure),
            Err(NoListing::Sidecar(trouble)) => {
                self.evidence.error = Some(format!("it {}", trouble.explain()));
                self.evidence.via = Via::Pinot(Some(Check::Failed(trouble)));
                return None;
            }
        };
        let listing = match &self.evidence.via {
            Via::Pinot(Some(check)) => check.explain(listing),
            _ => listing,
        };
        let listing = listing
            .map_err(|failure| self.failed_list(now, failure, policy))
            .ok()?;
        if !used_sidecar {
            self.evidence.answered = Some(now);
        }
        self.evidence.error = None;
        self.evidence.listed = Some(began..now);
        self.sender.listed(now, &listed.probe);
        Some(listing)
    }

    fn failed_list(&mut self, now: Instant, failure: Failure, policy: &mut Policy) {
        let mut error = failure.to_string();
        match failure.class {
            Class::Unauthorized => policy.push(Action::ReadSecrets),
            Class::MissingFile(_) => error = format!("{}: {error}", race(&policy.settings)),
            Class::OutOfHeap => {
                self.pinot_times.rest_long(now);
                error += "; the guard asks for no other list for 10m, unless the broker restarts: add the sidecar, which needs no list";
            }
            _ => {}
        }
        self.fail(now, error, policy);
    }
}
