//! A guard run: the record, and the fence, under which all of one burst's deletes are sent.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use super::Guard;
use crate::{
    api::RunStatus,
    pinot::Fence,
    run::{GRACE, Run, Stop},
    sweep::{Driver, Progress},
};

/// A burst is over when no broker has needed a delete for this long.
const QUIET: Duration = Duration::from_secs(60);

pub(super) struct Eviction {
    stop: Arc<Stop>,
    progress: Progress,
    /// `None` once the run has ended.
    needed: Mutex<Option<Instant>>,
    /// Has a receiver for each broker that is deleting.
    busy: watch::Sender<()>,
}

impl Fence for Eviction {
    fn is_open(&self) -> bool {
        self.stop.is_open() && self.needed.lock().is_some()
    }
}

impl Eviction {
    pub fn includes(&self, driver: &Driver) -> bool {
        self.progress.follows(driver)
    }

    /// Does a broker's `deleting` as part of this run.
    pub async fn cover(&self, driver: &Arc<Driver>, deleting: impl Future<Output = ()>) {
        if !self.includes(driver) {
            driver.machine().books().start_again();
            self.progress.follow(driver);
        }
        let _busy = self.busy.subscribe();
        self.prolong();
        deleting.await;
        self.prolong();
    }

    fn prolong(&self) {
        self.needed
            .lock()
            .iter_mut()
            .for_each(|needed| *needed = Instant::now());
    }

    async fn quiet(&self) {
        while let Some(until) = self
            .last_needed()
            .map(|needed| needed + QUIET)
            .filter(|&until| until > Instant::now())
        {
            sleep_until(until).await;
        }
    }

    fn last_needed(&self) -> Option<Instant> {
        *self.needed.lock()
    }
}

/// Closes the fence and the books, wherever the run is dropped.
struct Open<'a>(&'a Guard, Arc<Eviction>);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.eviction.send_replace(None);
        *self.1.needed.lock() = None;
        self.1.progress.freeze();
        self.0.publish();
    }
}

impl Guard {
    /// Lets the looks delete under `run` until the burst is over, and makes `status` final. A burst
    /// that outlasts `runTimeout` goes on under another run.
    pub async fn evict(&self, run: &Run<'_>, status: RunStatus) -> RunStatus {
        let eviction = Arc::new(Eviction {
            stop: run.stop.clone(),
            progress: run.progress.clone(),
            needed: Some(Instant::now()).into(),
            busy: watch::Sender::new(()),
        });
        run.progress
            .update(|report| report.found = Some(self.findings.lock().brokers.len()));
        let open = Open(self, eviction.clone());
        self.eviction.send_replace(Some(eviction.clone()));
        self.publish();

        let burst = async {
            let _ = tokio::time::timeout(run.spec.run_timeout, eviction.quiet()).await;
            self.eviction.send_replace(None);
            eviction.busy.closed().await;
        };
        tokio::select! {
            () = burst => {}
            () = run.stop.stopped() => sleep(GRACE).await,
        }
        drop(open);

        Run {
            spec: &self.spec,
            ..*run
        }
        .conclude(status, None)
    }
}
