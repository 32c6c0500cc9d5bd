//! The sweep of one broker: find it, list it, delete, and start again whenever it may have changed.

use std::time::{SystemTime, UNIX_EPOCH};

use tokio::time::Instant;
use tracing::{debug, warn};

use super::{
    Broker, Discover, OverBudgetCause, Sweep,
    capacity::Allowance,
    ledger::{Fate, Ledger},
    listing::{Listing, Selection, Summary},
    lookup::Lookup,
    queue::{ATTEMPTS, Account, Halt, Queue},
    select::Verdict,
};
use crate::pinot::{BrokerClient, Class, Endpoint, Entry, Failure, RetryWindow};

const MAX_TABLES: usize = 4096;

/// What happens after a pass.
enum Next {
    Done,
    Again,
    Retry(Failure),
    Vanished,
    Fail(Failure),
}

pub struct BrokerSweep<'a> {
    sweep: &'a Sweep<'a>,
    account: Account<'a>,
    client: Option<BrokerClient<'a>>,
    /// Kept between passes only while its listing can be trusted.
    queue: Option<Queue>,
    /// Whether the last listing selected more than it had room for.
    partial: bool,
    allowance: Option<Allowance>,
    /// The `brokerHost` of the last listing's first entry.
    listed_host: Option<String>,
    broken_listings: u8,
}

impl<'a> BrokerSweep<'a> {
    pub fn new(sweep: &'a Sweep<'a>, name: String) -> Self {
        let account = Account {
            sweep,
            name,
            ledger: Ledger::default(),
            budget: RetryWindow::new(sweep.settings.retry_for),
            next_delete: Instant::now(),
            timeouts_in_a_row: 0,
            found_gone: false,
        };
        Self {
            sweep,
            account,
            client: None,
            queue: None,
            partial: false,
            allowance: None,
            listed_host: None,
            broken_listings: 0,
        }
    }

    pub async fn run(mut self, lookup: &Lookup<'_, impl Discover>) {
        let (name, progress) = (self.account.name.clone(), self.sweep.progress);
        let failure = loop {
            if !self.sweep.fence.is_open() {
                return;
            }
            match self.pass(lookup).await {
                Next::Done => break None,
                Next::Fail(failure) => break Some(failure),
                Next::Again => continue,
                Next::Retry(failure) => {
                    debug!(broker = name, "trying again: {failure}");
                    progress
                        .update_broker(&name, |broker| broker.trouble = Some(failure.to_string()));
                    if !self.account.budget.back_off(failure.retry_after).await {
                        break Some(failure);
                    }
                }
                Next::Vanished => {
                    self.abandon_queue();
                    if !self.account.budget.back_off(None).await {
                        return progress.update_broker(&name, |broker| {
                            (broker.departed, broker.trouble) = (true, None)
                        });
                    }
                }
            }
            progress.update(|report| report.retries += 1);
        };

        self.abandon_queue();
        let left = self
            .account
            .ledger
            .count(|fate, _| matches!(fate, Fate::Waiting(_)));
        failure
            .as_ref()
            .inspect(|failure| warn!(broker = name, "the broker failed: {failure}"));
        progress.update_broker(&name, |broker| {
            broker.counters.failed += if failure.is_some() { left } else { 0 };
            (broker.failure, broker.trouble) = (failure, None);
        });
    }

    async fn pass(&mut self, lookup: &Lookup<'_, impl Discover>) -> Next {
        let Some(found) = lookup.find(&self.account.name).await else {
            return Next::Vanished;
        };
        let endpoint = match found.endpoint {
            Ok(endpoint) => endpoint,
            Err(failure) => return Next::Fail(failure),
        };
        let admission = self.sweep.capacity.admit(&endpoint).await;
        // The turn may have been long in coming.
        let Some(broker) = lookup
            .find(&self.account.name)
            .await
            .filter(|broker| broker.endpoint.as_ref() == Ok(&endpoint))
        else {
            return Next::Again;
        };
        let client = self.client_for(endpoint);
        let next = admission
            .supervise(self.list_and_delete(&client, &broker), || client.activity())
            .await;
        self.client = Some(client);
        next
    }

    fn client_for(&mut self, endpoint: Endpoint) -> BrokerClient<'a> {
        self.client
            .take()
            .filter(|client| *client.endpoint() == endpoint)
            .unwrap_or_else(|| {
                self.abandon_queue();
                BrokerClient::new(endpoint, self.sweep.access)
            })
    }

    fn abandon_queue(&mut self) {
        if let Some(queue) = self.queue.take() {
            queue.abandon(&mut self.account.ledger);
        }
    }

    async fn list_and_delete(&mut self, client: &BrokerClient<'_>, broker: &Broker) -> Next {
        let mut queue = match self.queue.take() {
            Some(queue) => queue,
            None => match self.list(client, broker).await {
                Ok(queue) => queue,
                Err(failure) => return self.after_failed_listing(failure),
            },
        };
        let halt = queue.drain(client, &mut self.account).await;
        let (tried, removed) = (queue.tried, queue.removed);
        self.queue = Some(queue);
        if !matches!(
            halt,
            Some(Halt::Retry(Failure {
                class: Class::Busy,
                ..
            }))
        ) {
            self.abandon_queue();
        }
        match halt {
            Some(Halt::Fenced) => Next::Done,
            Some(Halt::Fail(failure)) => Next::Fail(failure),
            Some(Halt::Retry(failure)) => Next::Retry(failure),
            Some(Halt::Stale) if tried => Next::Again,
            Some(Halt::Stale) => Next::Retry(Failure::new(
                Class::Unreachable,
                "it closed the connection, or was silent for 5s, between the list and the first delete",
            )),
            None if self.partial && removed > 0 => {
                self.account.ledger.retain(|fate, _| fate == Fate::Failed);
                self.allowance = Some(self.sweep.capacity.large_allowance().await);
                Next::Again
            }
            None if self.account.found_gone => self
                .check_for_balancer(client)
                .await
                .map_or_else(Next::Fail, |()| Next::Done),
            None => Next::Done,
        }
    }

    fn after_failed_listing(&mut self, failure: Failure) -> Next {
        self.broken_listings += u8::from(failure.class == Class::ServerError);
        match failure.class {
            Class::Unreachable | Class::Busy => Next::Retry(failure),
            Class::ServerError if self.broken_listings < ATTEMPTS => Next::Retry(failure),
            // Listing is what hurts a full broker, so one that timed out is not asked again.
            _ => Next::Fail(failure),
        }
    }

    async fn list(&mut self, client: &BrokerClient<'_>, broker: &Broker) -> Result<Queue, Failure> {
        let settings = self.sweep.settings;
        let now_ms = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .map_or(0, |since| since.as_millis() as i64);
        let allowance = self
            .allowance
            .take()
            .unwrap_or_else(|| self.sweep.capacity.allowance());
        let mut listing = Listing::new(&settings.rules, now_ms, allowance);
        let (host, listed) = self
            .list_against_ledger(client, |entry| {
                let own = broker.owns(entry.broker_host.as_deref());
                listing.add(entry, own);
            })
            .await;
        listed?;
        self.account.budget.stop_clock();
        (self.broken_listings, self.listed_host) = (0, host);
        self.refuse_returns()?;

        let Selection {
            mut selected,
            allowance,
            summary,
        } = listing.select();
        let ledger = &mut self.account.ledger;
        selected.retain_mut(|response| match ledger.fate_of(response) {
            Some(Fate::Waiting(attempts)) => {
                response.attempts = attempts;
                true
            }
            fate => fate.is_none() && !settings.dry_run,
        });
        if selected.iter().any(|response| response.attempts > 0) {
            selected
                .sort_unstable_by(|a, b| (a.attempts, a.urgency()).cmp(&(b.attempts, b.urgency())));
        }
        self.partial = summary.partial;
        self.report_listing(&summary);
        Ok(Queue::new(selected, allowance, now_ms))
    }

    /// Marks in the ledger what is listed again. Returns the first `brokerHost` that was listed,
    /// even if the listing then failed.
    async fn list_against_ledger(
        &mut self,
        client: &BrokerClient<'_>,
        mut each: impl FnMut(Entry),
    ) -> (Option<String>, Result<(), Failure>) {
        let (ledger, mut host) = (&mut self.account.ledger, None);
        ledger.begin_listing();
        let listed = client
            .list(self.sweep.settings.list_timeout, |entry| {
                ledger.note_listed(&entry);
                host = host.take().or_else(|| entry.broker_host.clone());
                each(entry);
            })
            .await;
        (host, listed)
    }

    /// Brings the report and the ledger into line with a complete listing.
    fn report_listing(&mut self, summary: &Summary) {
        let (settings, ledger) = (self.sweep.settings, &mut self.account.ledger);
        let vanished =
            ledger.count(|fate, listed| !listed && matches!(fate, Fate::Waiting(_) | Fate::Failed));
        let failed = ledger.count(|fate, listed| listed && fate == Fate::Failed);
        ledger.retain(|fate, listed| {
            matches!(fate, Fate::Deleted | Fate::Gone) || listed && fate == Fate::Failed
        });
        if vanished > 0 {
            self.account.budget.renew();
        }

        let rules = [Verdict::Expired, Verdict::TooOld, Verdict::OverBudget];
        let selected = rules.map(|rule| summary.of(rule)).into_iter().sum();
        let obstacle = match settings.rules.is_over_budget(summary.total() - selected) {
            _ if summary.partial => OverBudgetCause::Memory,
            true if summary.of(Verdict::Unproven).responses > 0 => OverBudgetCause::Unproven,
            true => OverBudgetCause::MinAge,
            false => OverBudgetCause::None,
        };
        let mut first = false;
        self.sweep
            .progress
            .update_broker(&self.account.name, |broker| {
                first = broker.remaining.replace(summary.total()).is_none();
                (broker.obstacle, broker.trouble) = (obstacle, None);
                let counters = &mut broker.counters;
                counters.already_gone += vanished;
                counters.failed = failed;
                counters.skipped = summary.of(Verdict::Skipped).responses;
                counters.listed = counters.listed.max(
                    counters.deleted
                        + counters.already_gone
                        + counters.skipped
                        + summary.total().responses,
                );
                if settings.dry_run {
                    (counters.would_delete, counters.would_free_bytes) =
                        (selected.responses, selected.bytes);
                    rules
                        .into_iter()
                        .for_each(|rule| broker.credit(rule, summary.of(rule)));
                }
            });
        self.sweep.progress.update(|report| {
            report.matched_rules.extend(
                summary
                    .matched_rules
                    .iter()
                    .enumerate()
                    .filter(|(_, matched)| **matched)
                    .map(|(rule, _)| rule),
            );
            for (table, amount) in summary.tables.iter().filter(|_| first) {
                if report.tables.len() < MAX_TABLES || report.tables.contains_key(table) {
                    *report.tables.entry(table.clone()).or_default() += *amount;
                }
            }
        });
    }

    /// A 404 is also what another broker behind the same address would say. One more listing tells.
    async fn check_for_balancer(&mut self, client: &BrokerClient<'_>) -> Result<(), Failure> {
        let (host, listed) = self.list_against_ledger(client, drop).await;
        if let Err(failure) = listed {
            // A rival cleaner is the usual cause of both, and Pinot's 404s stand without this check.
            warn!(
                broker = self.account.name,
                "cannot check for a load balancer: {failure}"
            );
        }
        self.refuse_returns()?;
        match host
            .zip(self.listed_host.as_ref())
            .filter(|(now, before)| now != *before)
        {
            Some(_) => Err(balancer("two listings came from different brokers")),
            None => Ok(()),
        }
    }

    /// Fails if the latest listing had responses that the broker had said were gone.
    fn refuse_returns(&mut self) -> Result<(), Failure> {
        let [gone, deleted] = [Fate::Gone, Fate::Deleted].map(|said| {
            self.account
                .ledger
                .count(|fate, listed| listed && fate == said)
        });
        if gone + deleted == 0 {
            return Ok(());
        }
        self.sweep
            .progress
            .update_broker(&self.account.name, |broker| {
                broker.counters.already_gone -= gone;
                broker.counters.deleted -= deleted;
                broker.counters.failed += gone + deleted;
                // The ledger has no sizes, so what remains is no longer known.
                broker.obstacle = OverBudgetCause::Unknown;
            });
        Err(balancer(&format!(
            "{} responses that were gone are listed again",
            gone + deleted
        )))
    }
}

fn balancer(evidence: &str) -> Failure {
    Failure::new(
        Class::Fatal,
        format!(
            "{evidence}, so this address looks like a load balancer: address each broker by itself"
        ),
    )
}
