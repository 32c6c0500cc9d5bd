//! A guard run: the record under which all of one burst's deletes are sent. Its result is the sum
//! of those deletes, and no look can fail it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::Span;

use super::view::View;
use crate::{
    api::show_bytes,
    engine::{BrokerReport, Ending, Fate, Link, Report, Settings, Tally},
    pinot::{Class, Fence},
    words::{count, few},
};

/// A burst is over when no broker has needed a delete for this long.
const QUIET: Duration = Duration::from_secs(60);

pub struct GuardRun {
    settings: Arc<Settings>,
    fence: Arc<dyn Fence>,
    /// Names the run in log lines.
    span: Span,
    /// No delete is sent after this.
    deadline: Mutex<Instant>,
    last_needed: Mutex<Instant>,
    brokers: Mutex<BTreeMap<String, Evicting>>,
}

/// A broker that the run has sent a delete to.
struct Evicting {
    tally: Arc<Mutex<Tally>>,
    capacity: Option<Result<u64, String>>,
}

impl Fence for GuardRun {
    fn is_open(&self) -> bool {
        Instant::now() < self.end() && self.fence.is_open()
    }
}

impl GuardRun {
    /// It logs in the span that is current.
    pub fn new(settings: Arc<Settings>, fence: Arc<dyn Fence>, timeout: Duration) -> Self {
        Self {
            settings,
            fence,
            span: Span::current(),
            deadline: Mutex::new(Instant::now() + timeout),
            last_needed: Instant::now().into(),
            brokers: Mutex::default(),
        }
    }

    /// When it closes, unless it is needed again or is stopped.
    pub fn end(&self) -> Instant {
        (*self.deadline.lock()).min(*self.last_needed.lock() + QUIET)
    }

    pub fn close(&self) {
        *self.deadline.lock() = Instant::now();
    }

    /// Deletes are about to be sent to a broker of this store. Returns where they are counted.
    pub fn join(&self, link: &Link, store: &View) -> Arc<Mutex<Tally>> {
        *self.last_needed.lock() = Instant::now();
        let mut brokers = self.brokers.lock();
        let broker = brokers.entry(link.name().into()).or_insert_with(|| {
            let mut tally = Tally::new(link.name(), self.settings.clone(), self.span.clone());
            store
                .brokers
                .get(link.name())
                .inspect(|it| tally.listed(&it.summary));
            Evicting {
                tally: Mutex::new(tally).into(),
                capacity: None,
            }
        });
        broker.capacity = link.member.capacity.clone();
        broker.tally.clone()
    }

    /// `None` for a broker that it has sent no delete to.
    pub fn tally_of(&self, broker: &str) -> Option<Arc<Mutex<Tally>>> {
        Some(self.brokers.lock().get(broker)?.tally.clone())
    }

    /// Whether it has deleted a response that no look has yet shown to be gone.
    pub fn awaits_look(&self) -> bool {
        let brokers = self.brokers.lock();
        brokers.values().any(|it| it.tally.lock().unconfirmed > 0)
    }

    /// `found` is how many brokers the policy has.
    pub fn report(&self, found: usize) -> Report {
        let brokers = self.brokers.lock();
        Report {
            found: Some(found),
            brokers: brokers
                .iter()
                .map(|(name, it)| (name.clone(), it.report()))
                .collect(),
            ..Report::default()
        }
    }
}

impl Evicting {
    fn report(&self) -> BrokerReport {
        let tally = self.tally.lock();
        let report = tally.report(tally.total(Fate::Retrying).responses);
        // That others have removed the responses since does not mend what made the deletes fail.
        let leaves_no_trace = report.counters.failed == 0 && report.counters.deleted == 0;
        let failure = tally.unmended_failure();
        let failure = failure.filter(|it| it.class == Class::Unauthorized || leaves_no_trace);
        BrokerReport {
            capacity: self.capacity.clone(),
            ending: Some(failure.cloned().map_or(Ending::Swept, Ending::Failed)),
            ..report
        }
    }
}

/// What a guard run has done so far, if anything.
pub fn evicting(report: &Report) -> Option<String> {
    let counters = Some(report.counters()).filter(|counters| counters.deleted > 0)?;
    let brokers = report
        .brokers
        .iter()
        .filter(|(_, it)| it.counters.deleted > 0);
    let evicted = report.evicted();
    let table = evicted
        .worst()
        .map(|table| format!(", most from table {table}"));
    Some(format!(
        "the guard is evicting on {}: it has deleted {} ({}){}",
        few(brokers.map(|(name, _)| name.clone()), ", "),
        count(counters.deleted, "response"),
        show_bytes(counters.bytes_freed),
        table.unwrap_or_default()
    ))
}
