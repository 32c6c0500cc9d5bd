//! How the sweep of one broker stands, and the report that follows from that at any moment.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use crate::{
    api::ByRule,
    engine::{Broker, BrokerReport, Ending, Fate, Link, OverBudgetCause, Settings, Tally},
    pinot::{Class, Failure},
    retention::{Summary, Verdict},
};

pub struct Status {
    pub name: String,
    settings: Arc<Settings>,
    pub tally: Arc<Mutex<Tally>>,
    pub state: Mutex<State>,
    /// Another run is waiting, so it should stop retrying.
    pub makes_way: CancellationToken,
}

pub struct State {
    /// The broker, as it was last found.
    pub broker: Arc<Broker>,
    pub capacity: Option<Result<u64, String>>,
    /// What is being retried, and how many responses had been removed when it happened.
    pub setback: Option<(Setback, u64)>,
    /// When the look that is under way began, and the broker's activity then.
    pub looking: Option<(Instant, u64)>,
    /// How many responses will have a fate once all that were selected have.
    pub target: u64,
    /// Whether a list lost a race with a delete.
    pub raced: bool,
    pub is_done: bool,
    /// `None` while it is under way, and if it was cut short.
    pub ending: Option<Ending>,
}

/// A failure after which a broker is tried again, for as long as `retryFor` lasts.
#[derive(Debug, Clone)]
pub struct Setback {
    pub failure: Failure,
    /// How the sweep ends if the tries are given up.
    pub ending: Ending,
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self {
            ending: Ending::Failed(failure.clone()),
            failure,
        }
    }
}

impl Status {
    pub fn new(link: &Link, settings: &Arc<Settings>) -> Arc<Self> {
        Arc::new(Self {
            name: link.name().into(),
            settings: settings.clone(),
            tally: Mutex::new(Tally::new(link.name(), settings.clone(), Span::current())).into(),
            state: Mutex::new(State {
                broker: link.broker.clone(),
                capacity: link.member.capacity.clone(),
                setback: None,
                looking: None,
                target: 0,
                raced: false,
                is_done: false,
                ending: None,
            }),
            makes_way: CancellationToken::new(),
        })
    }

    pub fn is_done(&self) -> bool {
        self.state.lock().is_done
    }

    /// How many entries the broker has listed and deletes it has answered.
    pub fn activity(&self) -> u64 {
        self.state.lock().broker.activity.load(Relaxed)
    }

    /// What holds the sweep up: a setback after which nothing has been removed, or a broker that has
    /// answered neither for its start time nor, so far, for its list.
    pub fn trouble(&self) -> Option<Setback> {
        let (removed, activity) = (self.tally.lock().removed().responses, self.activity());
        let state = self.state.lock();
        let is_stalled = |(since, before): (Instant, u64)| {
            since.elapsed() >= self.settings.request_timeout && activity == before
        };
        if state.looking.is_some_and(is_stalled) && state.broker.known().is_silent {
            return Some(Failure::new(Class::Unreachable, "it does not answer").into());
        }
        let (setback, removed_then) = state.setback.as_ref()?;
        (*removed_then >= removed).then(|| setback.clone())
    }

    pub fn report(&self) -> BrokerReport {
        let trouble = self.trouble();
        let (state, tally) = (self.state.lock(), self.tally.lock());
        let settled = tally.removed() + tally.total(Fate::Failed);
        let open = state.target.saturating_sub(settled.responses);
        let is_given_up = matches!(state.ending, Some(Ending::Failed(_) | Ending::Stuck));
        let mut report = BrokerReport {
            unfinished: if is_given_up { 0 } else { open },
            capacity: state.capacity.clone(),
            raced: state.raced,
            trouble: trouble
                .filter(|_| state.ending.is_none())
                .map(|it| it.failure.message),
            ending: state.ending.clone(),
            ..tally.report(if is_given_up { open } else { 0 })
        };
        // It may have sent no delete itself, if the guard's have opened the circuit breaker.
        if let Some((setback, _)) = state.setback.as_ref().filter(|_| is_given_up && open > 0) {
            report
                .failed_delete
                .get_or_insert_with(|| setback.failure.to_string());
        }
        let summary = &tally.latest;
        if self.settings.dry_run {
            count_as_dry(&mut report, summary);
        }
        let is_over = |left| {
            self.settings
                .rules
                .is_over_budget(left - summary.foreign_kept)
        };
        if report.remaining.is_some_and(is_over) {
            report.over_budget = Some(why_over(
                &self.settings,
                summary,
                report.counters.failed,
                open,
            ));
        }
        report
    }
}

fn count_as_dry(report: &mut BrokerReport, summary: &Summary) {
    let [expired, too_old, over_budget, pressure] =
        Verdict::RULES.map(|it| summary.of(it).amount());
    report.rules = ByRule {
        expired,
        too_old,
        over_budget,
        pressure,
    };
    report.counters.would_delete = summary.selected().responses;
    report.counters.would_free_bytes = summary.selected().disk_bytes();
    report.disk_left -= summary.selected().disk;
}

fn why_over(settings: &Settings, summary: &Summary, failed: u64, open: u64) -> OverBudgetCause {
    let rules = &settings.rules;
    let held_back = rules.is_over_budget(summary.kept() - summary.foreign_kept);
    let young_fit = !rules.is_over_budget(summary.of(Verdict::Young));
    let blamed = |verdict| young_fit && summary.of(verdict).responses > 0;
    match () {
        () if held_back && blamed(Verdict::Unowned) => OverBudgetCause::Unready,
        () if held_back && blamed(Verdict::Unreadable) => OverBudgetCause::Unreadable,
        () if held_back => OverBudgetCause::MinAge,
        () if settings.dry_run => OverBudgetCause::DryRun,
        () if failed > 0 => OverBudgetCause::DeletesFailed,
        () if open > 0 => OverBudgetCause::CutShort,
        () if summary.is_partial() => OverBudgetCause::Memory,
        () => OverBudgetCause::Refilled,
    }
}
