//! Deletes what one listing selected, a bounded number at a time.

use std::{collections::VecDeque, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep_until};
use tracing::{info, warn};

use super::{
    Sweep,
    capacity::Allowance,
    ledger::{Fate, Ledger},
    select::{Response, Verdict},
};
use crate::{
    api::{Amount, ApiDuration, add_counts},
    pinot::{BrokerClient, Class, Deletion, Failure, RetryWindow},
};

pub const ATTEMPTS: u8 = 3;
/// Before each round of repeats, so that a rival deleter can finish.
const REPEAT_PAUSE: Duration = Duration::from_millis(200);
/// When this many responses in a row time out, it is the broker that hangs, not they.
const HUNG_AFTER: usize = 32;
/// Timers tick in milliseconds, so a rate may catch up by this much.
const PACE_SLACK: Duration = Duration::from_millis(5);

/// Why the queue stopped before it was empty. A later variant outweighs an earlier one.
#[derive(Debug)]
pub enum Halt {
    /// The listing can no longer be trusted.
    Stale,
    /// The broker is busy or away.
    Retry(Failure),
    Fail(Failure),
    Fenced,
}

impl Halt {
    fn weight(&self) -> u8 {
        match self {
            Self::Stale => 0,
            Self::Retry(_) => 1,
            Self::Fail(_) => 2,
            Self::Fenced => 3,
        }
    }
}

pub struct Queue {
    waiting: VecDeque<Response>,
    _allowance: Allowance,
    listed_at_ms: i64,
    /// Whether any delete was sent.
    pub tried: bool,
    pub removed: u64,
}

/// What outlives a queue, because it is about the broker and not about one listing.
pub struct Account<'a> {
    pub sweep: &'a Sweep<'a>,
    pub name: String,
    pub ledger: Ledger,
    pub budget: RetryWindow,
    pub next_delete: Instant,
    pub timeouts_in_a_row: usize,
    /// Whether any delete was answered with Pinot's 404.
    pub found_gone: bool,
}

impl Queue {
    pub fn new(waiting: Vec<Response>, allowance: Allowance, listed_at_ms: i64) -> Self {
        Self {
            waiting: waiting.into(),
            _allowance: allowance,
            listed_at_ms,
            tried: false,
            removed: 0,
        }
    }

    /// Gives up the queue, leaving its responses in the ledger for the next listing to find.
    pub fn abandon(self, ledger: &mut Ledger) {
        self.waiting
            .iter()
            .for_each(|response| ledger.record(response, Fate::Waiting(response.attempts)));
    }

    /// Returns when the queue is empty or has to halt, and no delete is in flight.
    pub async fn drain(
        &mut self,
        client: &BrokerClient<'_>,
        account: &mut Account<'_>,
    ) -> Option<Halt> {
        let Sweep {
            settings, fence, ..
        } = *account.sweep;
        let period = settings
            .deletes_per_second
            .map(|rate| Duration::from_secs(1).div_f64(rate as f64));
        let mut in_flight = FuturesUnordered::new();
        let (mut halt, mut round) = (None::<Halt>, 0);
        loop {
            if let Some(next) = self.waiting.front().filter(|next| next.attempts > round) {
                round = next.attempts;
                account.next_delete = account
                    .next_delete
                    .max(Instant::now() + REPEAT_PAUSE * round.into());
            }
            let may_start = halt.is_none()
                && in_flight.len() < settings.concurrency
                && !self.waiting.is_empty();
            tokio::select! {
                biased;
                Some((response, deletion)) = in_flight.next() => {
                    halt = [halt, self.book(response, deletion, account)].into_iter().flatten().max_by_key(Halt::weight);
                }
                () = until(account.next_delete), if may_start => {
                    if let Some(period) = period {
                        account.next_delete = account.next_delete.max(Instant::now() - PACE_SLACK) + period;
                    }
                    in_flight.extend(self.take(account).map(|response| async move {
                        let deletion = client.delete(&response.id, fence).await;
                        (response, deletion)
                    }));
                }
                else => return halt,
            }
        }
    }

    fn take(&mut self, account: &Account<'_>) -> Option<Response> {
        // Responses that hang may be neighbours. Look elsewhere before blaming the broker.
        if account.timeouts_in_a_row >= HUNG_AFTER / 4 && !self.waiting.is_empty() {
            self.waiting.swap(0, fastrand::usize(..self.waiting.len()));
        }
        self.waiting.pop_front()
    }

    fn book(
        &mut self,
        mut response: Response,
        deletion: Deletion,
        account: &mut Account<'_>,
    ) -> Option<Halt> {
        self.tried |= !matches!(deletion, Deletion::Stale | Deletion::Fenced);
        let halt = match deletion {
            Deletion::Deleted | Deletion::Gone => {
                self.book_removal(&response, matches!(deletion, Deletion::Deleted), account);
                return None;
            }
            Deletion::Fenced => Halt::Fenced,
            Deletion::Stale => Halt::Stale,
            Deletion::Failed(failure) => match failure.class {
                Class::Unreachable | Class::Busy => Halt::Retry(failure),
                Class::Unauthorized | Class::Fatal => Halt::Fail(failure),
                // The fault is this response's, so it costs the broker's budget nothing.
                Class::ServerError | Class::TimedOut | Class::Unknown => {
                    account.budget.stop_clock();
                    account.timeouts_in_a_row = match failure.class {
                        Class::TimedOut => {
                            account.timeouts_in_a_row + usize::from(response.attempts == 0)
                        }
                        _ => 0,
                    };
                    response.attempts += 1;
                    if response.attempts < ATTEMPTS && failure.class != Class::Unknown {
                        account.sweep.progress.update(|report| report.retries += 1);
                        self.waiting.push_back(response);
                    } else {
                        account.give_up(&response, &failure);
                    }
                    let hung = || {
                        Failure::new(
                            Class::TimedOut,
                            format!("it answered none of {HUNG_AFTER} deletes in a row: {failure}"),
                        )
                    };
                    return (account.timeouts_in_a_row >= HUNG_AFTER).then(|| Halt::Fail(hung()));
                }
            },
        };
        // At the back, in case it is this response that makes the broker drop the connection.
        self.waiting.push_back(response);
        Some(halt)
    }

    fn book_removal(&mut self, response: &Response, deleted: bool, account: &mut Account<'_>) {
        self.removed += 1;
        account.found_gone |= !deleted;
        account.timeouts_in_a_row = 0;
        account.budget.renew();
        account
            .ledger
            .record(response, if deleted { Fate::Deleted } else { Fate::Gone });
        let amount = Amount::one(response.bytes);
        account
            .sweep
            .progress
            .update_broker(&account.name, |broker| {
                broker.trouble = None;
                broker.remaining = broker.remaining.map(|remaining| remaining - amount);
                if deleted {
                    broker.counters.deleted += 1;
                    broker.counters.bytes_freed =
                        add_counts(broker.counters.bytes_freed, response.bytes);
                    broker.credit(response.verdict, amount);
                } else {
                    broker.counters.already_gone += 1;
                }
            });
        if deleted && response.verdict != Verdict::Expired {
            let age = ApiDuration(Duration::from_millis(
                self.listed_at_ms.abs_diff(response.submitted_ms),
            ));
            let rule = if response.verdict == Verdict::TooOld {
                "tooOld"
            } else {
                "overBudget"
            };
            info!(id = %response.id, broker = account.name, %age, rule, "deleted an unexpired response");
        }
    }
}

impl Account<'_> {
    fn give_up(&mut self, response: &Response, failure: &Failure) {
        warn!(id = %response.id, broker = self.name, "cannot delete a response: {failure}");
        self.ledger.record(response, Fate::Failed);
        self.sweep.progress.update_broker(&self.name, |broker| {
            broker.counters.failed += 1;
            broker
                .failed_delete
                .get_or_insert_with(|| format!("response {}: {failure}", response.id));
        });
    }
}

/// A timer rounds up to the next millisecond, even for a time that has passed.
async fn until(time: Instant) {
    if time > Instant::now() {
        sleep_until(time).await;
    }
}
