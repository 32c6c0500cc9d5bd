//! The controller's end of a guard.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{
    Connect, GuardState, Surge,
    discover::discover,
    news::News,
    run::GuardRun,
    shared::Shared,
    surge::{Rates, Surges},
};
use crate::{
    engine::{Context, Fleet, Report, Resources, Settings},
    pinot::Fence,
};

/// For the condition, which changes with time alone, and for a run's progress.
const TICK: Duration = Duration::from_millis(500);
/// However many stores have news, the guard's state is made no more often than this.
const PROMPT_TICK: Duration = Duration::from_millis(50);
/// A stopped run's deletes that are in flight are answered within milliseconds.
const DRAIN_STEP: Duration = Duration::from_millis(5);

/// The guard of one generation of one policy. It does nothing until it is [run](Self::run).
pub struct Guard {
    shared: Arc<Shared>,
    state: watch::Sender<GuardState>,
}

impl Guard {
    /// `surge` is what an earlier guard of these brokers has learned. The receiver gets a sentence
    /// for each store that is found full.
    pub fn new(
        settings: &Settings,
        fleet: Arc<Fleet>,
        resources: Arc<Resources>,
        max_write_rate: Option<u64>,
        surge: Option<Surge>,
    ) -> (Self, mpsc::UnboundedReceiver<String>) {
        let settings = Settings {
            rules: settings.rules.for_guard().into(),
            ..settings.clone()
        };
        let (overruns, overrun_notes) = mpsc::unbounded_channel();
        let shared = Shared {
            context: Context::new(settings.into(), fleet, resources),
            rates: Rates {
                max: max_write_rate,
                surges: Mutex::new(Surges::starting_from(surge)),
            },
            views: Mutex::default(),
            condition: Mutex::default(),
            run: watch::Sender::default(),
            news: Notify::new(),
            overruns,
        };
        let guard = Self {
            shared: shared.into(),
            state: watch::Sender::default(),
        };
        (guard, overrun_notes)
    }

    pub fn state(&self) -> watch::Receiver<GuardState> {
        self.state.subscribe()
    }

    /// Why a guard run cannot start.
    pub fn refused(&self, why: String) {
        self.shared.condition.lock().run_refused = Some(why);
        self.shared.news.notify_one();
    }

    /// Finds the brokers and guards them, until it is dropped.
    pub async fn run(&self, connect: &impl Connect) -> ! {
        tokio::select! {
            biased;
            never = discover(&self.shared, connect) => never,
            never = self.publish() => never,
        }
    }

    async fn publish(&self) -> ! {
        let mut news = News::new(Instant::now());
        loop {
            let now = Instant::now();
            let mut state = self.state.borrow().clone();
            news.update(now, &mut state, &self.shared);
            *self.shared.context.fleet.surge.lock() = state.surge.map(|it| it.bytes);
            // An idle guard does not wake for this, and asks for a run the moment that it needs one.
            let is_busy = state.condition.is_none() || self.shared.run.borrow().is_some();
            self.state
                .send_if_modified(|old| std::mem::replace(old, state) != *old);
            if is_busy {
                sleep(PROMPT_TICK).await;
            }
            let _ = timeout_at(now + TICK, self.shared.news.notified()).await;
        }
    }

    /// Lets the guard delete while `fence` is open, until the burst is over, the run has lasted for
    /// `timeout`, or it is `stopped`. Its last deletes then have `grace` to be counted and confirmed.
    pub async fn evict(
        &self,
        fence: Arc<dyn Fence>,
        stopped: impl Future<Output = ()>,
        [timeout, grace]: [Duration; 2],
        progress: impl Fn(Report),
    ) {
        let shared = &*self.shared;
        let run = Arc::new(GuardRun::new(
            shared.context.settings.clone(),
            fence,
            timeout,
        ));
        let tell = || {
            let views = shared.views.lock();
            progress(run.report(views.values().map(|it| it.lock().brokers.len()).sum()));
        };
        let opened = Opened::new(shared, &run);
        let lasting = async {
            while run.is_open() {
                tell();
                sleep_until(run.end().min(Instant::now() + TICK)).await;
            }
        };
        tokio::select! {
            biased;
            () = stopped => {}
            () = lasting => {}
        }
        drop(opened);
        // Each delete holds the run as its fence.
        let end = Instant::now() + grace;
        while (Arc::strong_count(&run) > 1 || run.awaits_look()) && Instant::now() < end {
            sleep(DRAIN_STEP).await;
        }
        tell();
    }
}

/// Offers a run to the stores for as long as it lives.
struct Opened<'a>(&'a Shared, Arc<GuardRun>);

impl<'a> Opened<'a> {
    fn new(shared: &'a Shared, run: &Arc<GuardRun>) -> Self {
        shared.run.send_replace(Some(run.clone()));
        shared.news.notify_one();
        Self(shared, run.clone())
    }
}

impl Drop for Opened<'_> {
    fn drop(&mut self) {
        self.1.close();
        self.0.run.send_replace(None);
        self.0.news.notify_one();
    }
}
