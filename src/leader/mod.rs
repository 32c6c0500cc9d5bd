//! Leader election on one Lease.
//!
//! Among the running candidates, at most one holds a [`Term`] at any instant, however the Lease is
//! edited or deleted and whatever the wall clocks say. What is **not** guaranteed:
//!
//! - A request that was already on its way when the term ended may arrive after it.
//! - A process that has never seen a holder takes a missing Lease at once. If the Lease was deleted
//!   under a leader, both lead until that leader's next look, at worst until its deadline.
//! - The marks that allow a takeover at once (released, same pod) are believed. Whoever can write
//!   the Lease can forge them, or put back an old copy.
//! - Monotonic clocks must run: no faster on one node than `duration / renew_deadline` times
//!   another's, and not frozen, as they are in a suspended virtual machine.

mod election;
mod lease;
#[cfg(test)]
mod simulation;
mod term;

use std::{pin::pin, time::Instant};

use futures::StreamExt;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use election::{Action, Claim, Election, Outcome};
pub use election::{Candidate, Seat, Timings};
pub use lease::LeaseRef;
use lease::LeaseStore;
pub use term::{Leadership, Term};

/// Takes part in the election, on a thread of its own so that no sweep can delay a renewal.
pub struct Elector {
    resign: CancellationToken,
    claims: watch::Receiver<Option<Claim>>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot start the election's thread")]
    Thread(#[from] std::io::Error),
    #[error("cannot make the election's client")]
    Client(#[from] kube::Error),
}

impl Elector {
    pub fn start(
        config: kube::Config,
        lease: LeaseRef,
        me: Candidate,
        timings: Timings,
    ) -> Result<Self, StartError> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let client = {
            let _entered = runtime.enter();
            kube::Client::try_from(config)?
        };
        let store = LeaseStore::new(client, lease, timings.request_timeout());
        let (publish, claims) = watch::channel(None);
        let resign = CancellationToken::new();
        let campaign = campaign(Election::new(me, timings), store, publish, resign.clone());
        std::thread::Builder::new()
            .name("election".into())
            .spawn(move || runtime.block_on(campaign))?;
        Ok(Self { resign, claims })
    }

    pub fn leadership(&self) -> Leadership {
        Leadership::new(self.claims.clone())
    }

    /// Ends the term, if there is one, and releases the Lease. Stop deleting first.
    pub async fn resign(mut self) {
        self.resign.cancel();
        while self.claims.changed().await.is_ok() {}
    }
}

/// Carries out what the election decides.
async fn campaign(
    mut election: Election,
    mut store: LeaseStore,
    publish: watch::Sender<Option<Claim>>,
    resign: CancellationToken,
) {
    let mut changes = pin!(store.changes());
    let mut outcome = Outcome::Woke;
    let mut last_error = None;
    loop {
        if resign.is_cancelled() {
            election.resign();
        }
        let action = election.step(Instant::now(), outcome);
        let (before, after) = (publish.send_replace(election.claim()), election.claim());
        log_change(
            before.map(|claim| claim.term),
            after.map(|claim| claim.term),
        );

        let result = match action {
            Action::Read => store.read().await,
            Action::Write(record) => store.write(&record).await,
            Action::Sleep(until) => {
                // The watch only wakes the loop. Decisions rest on reads, which cannot be out of order.
                let changed = async {
                    while changes
                        .next()
                        .await
                        .is_some_and(|version| store.has_seen(version.as_deref()))
                    {
                    }
                };
                tokio::select! {
                    () = tokio::time::sleep_until(until.into()) => {}
                    () = changed => {}
                    () = resign.cancelled() => {}
                }
                outcome = Outcome::Woke;
                continue;
            }
            Action::Stop => return,
        };
        let error = result.as_ref().err().map(ToString::to_string);
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            warn!("{error}; trying again");
        }
        last_error = error;
        outcome = result.unwrap_or(Outcome::Failed);
    }
}

fn log_change(before: Option<i32>, after: Option<i32>) {
    if before != after {
        before.inspect(|term| info!(term, "no longer leading"));
        after.inspect(|term| info!(term, "leading"));
    }
}
