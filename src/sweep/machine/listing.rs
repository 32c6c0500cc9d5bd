//! When the broker is listed, and what follows from a list or from its failure.

use tokio::time::Instant;

use super::{Action, BrokerSweep, Purpose, State};
use crate::{
    pinot::{Class, Failure},
    retention::Selection,
    sweep::{
        ledger::{Fate, Reconciled},
        queue::ATTEMPTS,
        report::{Ending, race},
    },
};

impl BrokerSweep {
    /// Whether all is done but the check for a load balancer. Pinot's 404s stand without it.
    pub(super) fn only_checks(&self) -> bool {
        self.listing == Some(Purpose::Close) && !self.stats.has_doubts()
    }

    /// A listing that achieved nothing is repeated only after a pause, out of the retry window.
    pub(super) fn list_again(&mut self, purpose: Purpose) {
        self.listing = Some(purpose);
        match self.state {
            State::Deleting if purpose == Purpose::Select && !self.stats.has_progressed() => {
                let unexplained = || {
                    let what = "it may have restarted since it was listed, and GET /start-time does not rule that out";
                    Failure::new(Class::Unreachable, what)
                };
                let failure = self.trouble.take().unwrap_or_else(unexplained);
                self.retry(Failure {
                    retry_after: Some(self.listing_took),
                    ..failure
                });
            }
            State::Deleting => self.go(State::Locating),
            _ => {}
        }
    }

    pub(super) fn park_queue(&mut self) {
        for (response, spent) in self.queue.drain() {
            self.stats.ledger.record(&response, Fate::Waiting, spent);
        }
    }

    pub(super) fn list(&mut self) -> Action {
        self.park_queue();
        self.stats.ledger.begin_listing();
        Action::List
    }

    pub(super) fn on_listing(&mut self, now: Instant, selection: Selection, heard: Instant) {
        let closing = self.listing.take() == Some(Purpose::Close);
        let lost_a_race = matches!(
            self.broken_listings.take(),
            Some((_, Class::MissingFile(_)))
        );
        self.stats.raced |= lost_a_race;
        self.trouble = None;
        self.freshness.hear(heard);
        self.window.stop_clock(now);

        let Selection {
            mut selected,
            permit,
            details,
            summary,
        } = selection;
        let brokers = (self.stats.summary.broker.zip(summary.broker))
            .filter(|_| closing && self.stats.found_gone());
        let dry = if self.settings.dry_run {
            std::mem::take(&mut selected)
        } else {
            Vec::new()
        };
        let before = self.stats.ledger.fates().removed().responses;
        let found = self
            .stats
            .reconcile(now, selected, details, summary, !closing);
        (dry.iter()).for_each(|response| self.stats.count_eviction(response));
        if self.stats.ledger.fates().removed().responses > before {
            self.window.renew();
        }
        let lie = contradiction(&found, brokers.is_some_and(|(before, now)| before != now));
        self.queue.fill(found.untried, found.tried, permit);

        match lie.inspect(|lie| self.stats.blame(|| lie.clone())) {
            Some(lie) => self.fail(Failure::new(Class::Fatal, lie)),
            _ if closing || self.settings.dry_run => self.end(Some(Ending::Swept)),
            _ => self.go(State::Deleting),
        }
    }

    pub(super) fn on_failed_listing(&mut self, mut failure: Failure) {
        if self.only_checks() {
            return self.end(Some(Ending::Swept));
        }
        if !matches!(failure.class, Class::ServerError | Class::MissingFile(_)) {
            // Listing is what hurts a full broker, so after a timeout it is not asked again.
            return self.retry_or_fail(failure);
        }
        let (mut count, before) = self.broken_listings.unwrap_or((0, failure.class));
        if let Class::MissingFile(_) = failure.class {
            failure.retry_after = Some(self.listing_took);
            if matches!(before, Class::MissingFile(_)) && before != failure.class {
                (count, self.stats.raced) = (0, true);
                failure.message = format!("{}: {failure}", race(&self.settings));
            }
        }
        self.broken_listings = Some((count.saturating_add(1), failure.class));
        if count < ATTEMPTS - 1 {
            self.retry(failure)
        } else {
            self.fail(failure)
        }
    }
}

/// How a listing proves the address not to be one honest broker's, if it does.
fn contradiction(found: &Reconciled, is_anothers: bool) -> Option<String> {
    const BALANCER: &str =
        "so this address looks like a load balancer: address each broker by itself";
    match (found.returned(Fate::Gone), found.returned(Fate::Deleted)) {
        (gone @ 1.., _) => Some(format!(
            "{gone} responses that were not found are listed again, {BALANCER}"
        )),
        _ if is_anothers => Some(format!(
            "two listings came from different brokers, {BALANCER}"
        )),
        (_, deleted @ 1..) => Some(format!(
            "{deleted} responses that it reported deleted are listed again: check its storage, and any proxy that caches"
        )),
        _ => None,
    }
}
