//! All that is known of one broker at one address. The guard and the runs of its policy share it.

use std::{
    collections::HashMap,
    ops::Range,
    sync::{Arc, atomic::AtomicU64},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use tokio::{sync::Notify, time::Instant};

use super::{
    Check, Member, Settings,
    breaker::CircuitBreaker,
    budget::{ListBudget, Timing},
    clock::Clock,
    epoch::{Process, Question},
    finding::PinotList,
    throttle::Throttle,
};
use crate::{
    pinot::{Endpoint, Failure, Probe},
    retention::{SidecarTrouble, Summary, Usage, storable},
};

/// Between checks while all is well, and otherwise.
const CHECK_GAP: Duration = Duration::from_secs(15);
const CLOSE_CHECK_GAP: Duration = Duration::from_secs(1);
/// After a failure, a broker is checked closely for this long, and a shared store does without it.
const DISTRUST: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Broker {
    pub(super) endpoint: Result<Endpoint, Failure>,
    knowledge: Mutex<Knowledge>,
    changed: Notify,
    /// Is held during a check, so that two who need one share it.
    pub(super) checking: tokio::sync::Mutex<()>,
    /// How many entries it has listed and deletes it has answered.
    pub activity: AtomicU64,
}

/// Where a broker's listings come from, if its policy has a sidecar.
#[derive(Debug, Clone, PartialEq)]
pub enum Via {
    /// The sidecar has not been checked since the broker started.
    Undecided,
    Sidecar {
        /// When the sidecar last agreed with Pinot on a response.
        agreed: Instant,
    },
    /// Pinot's list, because of what the last check has found.
    Pinot(Check),
}

/// No response is ever selected on the strength of anything in here.
#[derive(Debug)]
pub struct Knowledge {
    pub(super) process: Process,
    pub lists: ListBudget,
    pub deletes: CircuitBreaker,
    pub via: Via,
    /// Rises when a listing should be asked for anew: the broker has restarted, has thawed, or has
    /// another source.
    pub generation: u64,
    /// When the last check ended.
    pub(super) checked: Option<Instant>,

    /// When Pinot itself last answered.
    pub answered: Option<Instant>,
    /// Whether the last request for its start time got no answer, and nothing has answered since.
    pub is_silent: bool,
    /// What it said, if it refuses the credentials for every request.
    pub refuses_credentials: Option<Failure>,
    /// Why the last try to list or reach it failed.
    pub error: Option<String>,
    last_failure: Option<Instant>,

    /// When its last complete listing was asked for, and when that came.
    pub listed: Option<Range<Instant>>,
    /// How long its listings take from either source, with all that they wait for.
    pub(super) look_timing: Timing,
    pub last_listing: Option<LastListing>,
    /// The last judged listing that came from the sidecar. It is dropped at a restart or a mismatch.
    pub last_from_sidecar: Option<Box<Summary>>,
    pub(super) pinot_list: Option<PinotList>,
    pub(super) clock: Option<Clock>,
    /// When its responses were last read, by their keys. This outlasts a restart of the sidecar.
    pub(super) reads: Arc<HashMap<u64, i64>>,
    throttle: Option<Arc<Throttle>>,
    /// When it last had its turn in a run.
    pub served: Option<Instant>,
}

/// A broker's last complete listing.
#[derive(Debug, Clone, Default)]
pub struct LastListing {
    pub summary: Summary,
    /// What has been deleted of it since.
    pub removed: Usage,
    pub capacity: Option<u64>,
    /// Whether the latest try to list the broker failed, so that all this is from an earlier one.
    pub stale: bool,
}

impl LastListing {
    pub fn remaining(&self) -> Usage {
        self.summary.total() - self.removed
    }
}

impl Broker {
    /// `former` is the broker of the same name at its former address. Its store may have come along.
    pub(super) fn new(member: &Member, former: Option<&Self>) -> Arc<Self> {
        let former = former.map(Self::known);
        let knowledge = Knowledge {
            process: Process::default(),
            lists: ListBudget::new(Instant::now()),
            deletes: CircuitBreaker::default(),
            via: Via::Undecided,
            generation: 0,
            checked: None,
            answered: None,
            is_silent: false,
            refuses_credentials: None,
            error: None,
            last_failure: None,
            listed: None,
            look_timing: Timing::default(),
            last_listing: former.as_ref().and_then(|it| it.last_listing.clone()),
            last_from_sidecar: None,
            pinot_list: None,
            clock: None,
            reads: former.map(|it| it.reads.clone()).unwrap_or_default(),
            throttle: None,
            served: None,
        };
        Arc::new(Self {
            endpoint: member.endpoint.clone(),
            knowledge: knowledge.into(),
            changed: Notify::new(),
            checking: Default::default(),
            activity: AtomicU64::default(),
        })
    }

    pub fn known(&self) -> MutexGuard<'_, Knowledge> {
        self.knowledge.lock()
    }

    /// Changes what is known, and wakes whoever waits [`until`](Self::until) something holds.
    pub fn learn<T>(&self, change: impl FnOnce(&mut Knowledge) -> T) -> T {
        let result = change(&mut self.known());
        self.changed.notify_waiters();
        result
    }

    pub async fn until(&self, holds: impl Fn(&Knowledge) -> bool) {
        loop {
            let changed = self.changed.notified();
            if holds(&self.known()) {
                return;
            }
            changed.await;
        }
    }
}

impl Knowledge {
    /// Takes in what the broker has said of its start time.
    pub(super) fn hear_probe(&mut self, now: Instant, question: Question, probe: &Probe) {
        if self.process.settle(now, question, probe) {
            self.restarted(now);
        }
        match probe {
            Probe::Started(_) | Probe::Denied => {
                if self.refuses_credentials.take().is_some() {
                    self.deletes.refusal = None;
                }
            }
            Probe::Refused(failure) => self.refuses_credentials = Some(failure.clone()),
            Probe::Failed | Probe::Silent => {}
            Probe::Unreachable(failure) => {
                self.error = Some(failure.to_string());
                self.via = Via::Undecided;
            }
        }
        if probe.is_answer() {
            self.answers(now);
        }
        self.is_silent |= matches!(probe, Probe::Silent | Probe::Unreachable(_));
        if !matches!(probe, Probe::Started(_) | Probe::Denied) {
            self.distrust(now);
        }
    }

    /// Pinot itself has answered a request.
    pub(super) fn answers(&mut self, now: Instant) {
        self.answered = Some(now);
        if std::mem::take(&mut self.is_silent) {
            self.lists.thaw(now);
            self.generation += 1;
        }
    }

    /// A new process has an empty heap and no list in hand, and may write somewhere else.
    fn restarted(&mut self, now: Instant) {
        self.lists = ListBudget::new(now);
        self.via = Via::Undecided;
        self.last_from_sidecar = None;
        self.pinot_list = None;
        self.generation += 1;
    }

    /// For a new guard, whose spec may name another sidecar or other credentials.
    pub fn reconsider(&mut self) {
        self.via = Via::Undecided;
        self.last_from_sidecar = None;
        self.refuses_credentials = None;
    }

    pub(super) fn distrust(&mut self, now: Instant) {
        self.last_failure = Some(now);
    }

    pub(super) fn is_failing(&self) -> bool {
        self.error.is_some() || self.is_silent
    }

    pub fn has_just_failed(&self, now: Instant) -> bool {
        self.last_failure.is_some_and(|at| now < at + DISTRUST)
    }

    pub(super) fn uses_sidecar(&self, settings: &Settings) -> bool {
        settings.sidecar && matches!(self.via, Via::Sidecar { .. })
    }

    /// Why its listings are Pinot's, though its policy has a sidecar.
    pub fn sidecar_trouble(&self, settings: &Settings) -> Option<&SidecarTrouble> {
        match &self.via {
            Via::Pinot(Check::Failed(trouble)) if settings.sidecar => Some(trouble),
            _ => None,
        }
    }

    fn holds_any(&self) -> bool {
        let last = self.last_listing.as_ref();
        last.is_some_and(|last| last.summary.total().responses > 0)
    }

    /// Takes in what a check, or a listing that failed, has shown of the sidecar.
    pub(super) fn take_check(&mut self, now: Instant, check: Check) {
        let is_inconclusive = matches!(check, Check::Failed(SidecarTrouble::Unconfirmed(_)));
        let mismatch = Via::Pinot(Check::Failed(SidecarTrouble::Mismatch));
        let via = match check {
            Check::Agreed => Via::Sidecar { agreed: now },
            _ if is_inconclusive && matches!(self.via, Via::Sidecar { .. }) => return,
            // Only an agreement, or a store that is empty too, takes back a mismatch.
            _ if is_inconclusive && self.via == mismatch => return,
            Check::Empty(_) if self.via == mismatch && self.holds_any() => return,
            check => Via::Pinot(check),
        };
        if via == mismatch {
            self.last_from_sidecar = None;
        }
        match (&self.via, &via) {
            (Via::Pinot(_), Via::Sidecar { .. }) | (Via::Sidecar { .. }, Via::Pinot(_)) => {
                self.generation += 1;
            }
            _ => {}
        }
        self.via = via;
    }

    /// When the broker, and its sidecar, should next be checked. `since` is when somebody began to
    /// care, which has them listed at once.
    pub(super) fn next_check(&self, since: Instant, settings: &Settings) -> Instant {
        let checked = self.checked.unwrap_or(since);
        // Without a sidecar, a check has nothing to add to a recent answer.
        let last = match settings.sidecar {
            true => checked,
            false => checked.max(self.answered.unwrap_or(since)),
        };
        let strangers = self.last_listing.iter().map(|it| it.summary.strangers);
        let is_settled = match &self.via {
            _ if !settings.sidecar => true,
            // What looks like a stranger's may be its own first response, under another name.
            Via::Sidecar { agreed } => {
                *agreed >= last && (self.holds_any() || strangers.sum::<Usage>().responses == 0)
            }
            Via::Pinot(Check::Empty(_)) => !self.holds_any(),
            Via::Pinot(_) | Via::Undecided => false,
        };
        match is_settled && !self.has_just_failed(last) {
            true => last + CHECK_GAP,
            false => last + CLOSE_CHECK_GAP,
        }
    }

    /// Takes in a listing to which the rules have been applied.
    pub fn judged(&mut self, member: &Member, summary: &Summary) {
        // A run that does not apply the marks leaves the store as the guard last judged it.
        let before = self.last_listing.take().and_then(|it| it.summary.fullness);
        let (mut summary, written) = (summary.clone(), member.limit().capacity);
        summary.fullness = summary.fullness.or(before.filter(|_| written.is_some()));
        let judged = summary.fullness.map(|it| storable(it.disk.capacity));
        self.last_listing = Some(LastListing {
            summary,
            capacity: judged.or(written),
            ..LastListing::default()
        });
    }

    /// Other brokers' listings now have its responses, which must not count twice for their tables.
    pub(super) fn covered(&mut self) {
        if let Some(last) = &mut self.last_listing {
            last.summary.tables = Arc::default();
        }
    }

    pub(super) fn throttle(&mut self, settings: &Settings) -> Arc<Throttle> {
        self.throttle.take_if(|old| !old.is_for(settings));
        let new = || Arc::new(Throttle::new(settings));
        self.throttle.get_or_insert_with(new).clone()
    }
}
