//! One broker's loop: look, evict if need be, wait.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};
use tracing::debug;

use super::{
    Guard, View,
    condition::{Health, PATIENCE},
    pace::{HEAP_PAUSE, Look},
};
use crate::{
    api::GuardSpec,
    pinot::Fence,
    retention::{Marks, Verdict},
    sweep::{Broker, Driver, Mode, Resources, Subject, Sweep},
};

/// A connection is kept for the next look only if that is this near.
const KEEP_ALIVE: Duration = Duration::from_secs(5);

/// A look has no right to delete.
struct Closed;

impl Fence for Closed {
    fn is_open(&self) -> bool {
        false
    }
}

pub struct Lookout<'a> {
    guard: &'a Guard,
    resources: &'a Resources,
    driver: Arc<Driver>,
    /// The last that succeeded, and when its listing began.
    last: Option<(Look, Instant)>,
    /// Since when it has waited for a guard run.
    waiting_since: Option<Instant>,
    /// The list that ran out of heap, and whose pause has been taken.
    heeded: Option<Instant>,
}

impl<'a> Lookout<'a> {
    pub fn new(guard: &'a Guard, subject: Subject, resources: &'a Resources) -> Self {
        let driver = Driver::new(subject, &guard.spec.settings, Mode::Look);
        Self {
            guard,
            resources,
            driver,
            last: None,
            waiting_since: None,
            heeded: None,
        }
    }

    /// Returns when its subject has gone.
    pub(super) async fn watch(mut self, mut views: watch::Receiver<Option<View>>) -> Subject {
        let subject = self.driver.subject.clone();
        let mut next = Instant::now();
        loop {
            let place = |view: &Option<View>| {
                let broker = view
                    .as_ref()?
                    .brokers
                    .iter()
                    .find(|broker| broker.name == subject.name())?;
                Some((broker.endpoint.clone(), broker.capacity.clone()))
            };
            let (mut changes, before) = (views.clone(), place(&views.borrow()));
            let moved = async { changes.wait_for(|view| place(view) != before).await.is_ok() };
            let looked = tokio::select! {
                view = self.look_at(next, &mut views) => view,
                // A list that was sent to an address that has gone may never end.
                true = moved => {
                    next = Instant::now();
                    continue;
                }
            };
            let Some(view) = looked else { break };
            next = self.act(&view).await;
            self.guard.publish();
            if next > Instant::now() + KEEP_ALIVE {
                self.driver.hang_up();
            }
        }
        self.set_needy(false);
        subject
    }

    /// `None` if there is nothing left to look at.
    async fn look_at(
        &mut self,
        time: Instant,
        views: &mut watch::Receiver<Option<View>>,
    ) -> Option<View> {
        let (guard, subject) = (self.guard, &self.driver.subject);
        sleep_until(time).await;
        let out_of_heap = guard
            .stores
            .out_of_heap(subject.name())
            .filter(|_| !subject.is_departed());
        if let Some(time) = out_of_heap.filter(|&time| self.heeded.replace(time) != Some(time)) {
            self.note(|health| {
                health.error = Some("a list ran it out of heap, so looks pause for 10m".into())
            });
            sleep_until(time + HEAP_PAUSE).await;
        }
        let view = views.wait_for(Option::is_some).await.ok()?.clone()?;
        let is_there = match subject {
            Subject::Broker(name) => view.brokers.iter().any(|broker| broker.name == *name),
            Subject::Departed(name) => guard.stores.departed(&guard.spec.settings).contains(name),
        };
        // A run counts each broker once, so one that it includes keeps its books until the end.
        let in_run = || {
            guard
                .eviction
                .borrow()
                .as_ref()
                .is_some_and(|run| run.includes(&self.driver))
        };
        if !is_there && !in_run() {
            return None;
        }
        self.driver
            .look(&self.sweep(&view, &Closed), &view.brokers)
            .await;
        Some(view)
    }

    fn sweep<'s>(&'s self, view: &'s View, fence: &'s dyn Fence) -> Sweep<'s> {
        Sweep {
            settings: &self.guard.spec.settings,
            access: &view.access,
            fence,
            resources: self.resources,
            stores: &self.guard.stores,
            observer: None,
        }
    }

    /// Acts on the look that has just ended, and returns when the next is due.
    async fn act(&mut self, view: &View) -> Instant {
        let (listed, took) = {
            let machine = self.driver.machine();
            (machine.is_listed(), machine.listing_took())
        };
        let began = Instant::now() - took;
        if !listed {
            let error = self.driver.machine().failure().map(ToString::to_string);
            self.note(|health| health.error = error);
            self.set_needy(false);
            let unknown = Look {
                capacity: f64::INFINITY,
                max_rate: 1.0,
                ..Look::default()
            };
            let look = Look {
                took,
                took_before: None,
                ..self.last.map_or(unknown, |(look, _)| look)
            };
            return Instant::now() + (look.retry_gap() - took).min(HEAP_PAUSE);
        }

        let (look, marks) = self.measure(began, took);
        debug!(broker = self.driver.subject.name(), disk_bytes = look.size as u64, ?took, gap = ?look.gap(), "looked");
        self.note(|health| {
            let (now, overrun) = (Instant::now(), look.size >= look.capacity);
            (health.seen, health.gap, health.error) = (now, Some(look.gap()), None);
            health.overrun.observe(now, overrun.then(|| OVERRUN.into()));
            health
                .too_slow
                .observe(now, look.is_too_slow().then(|| TOO_SLOW.into()));
        });
        let evicted = self.evict(view, began + look.gap()).await;
        let fault = marks.and_then(|marks| self.why_above(marks, evicted));
        self.note(|health| health.cannot_evict.observe(Instant::now(), fault));

        let mut machine = self.driver.machine();
        let books = machine.books();
        let size = look.size - books.removed().disk as f64;
        self.last = Some((Look { size, ..look }, began));
        let undone =
            books.waiting().responses > 0 || books.summary.partial && books.has_progressed();
        began + if undone { look.retry_gap() } else { look.gap() }
    }

    fn measure(&self, began: Instant, took: Duration) -> (Look, Option<Marks>) {
        let (spec, mut machine) = (&self.guard.spec, self.driver.machine());
        let capacity = machine.broker().and_then(Broker::known_capacity);
        let (marks, size) = (
            spec.settings.rules.marks(capacity),
            machine.books().summary.store().disk as f64,
        );
        let growth = |(last, then): (Look, Instant)| {
            (size - last.size) / (began - then).as_secs_f64().max(0.001)
        };
        let look = Look {
            size,
            low_mark: marks.map_or(f64::INFINITY, |marks| marks.low as f64),
            capacity: capacity.map_or(f64::INFINITY, |capacity| capacity as f64),
            rate_seen: self.last.map_or(0.0, growth).max(0.0),
            max_rate: spec.guard.as_ref().map_or(0, GuardSpec::write_rate) as f64,
            // Any list pauses the deletes of a whole shared store.
            took: if spec.settings.shared_store {
                self.guard.stores.listing_time()
            } else {
                took
            },
            took_before: self.last.map(|(last, _)| last.took),
        };
        (look, marks)
    }

    /// Deletes what is selected until `deadline`, once there is a run. Returns whether there was.
    async fn evict(&mut self, view: &View, deadline: Instant) -> bool {
        let needy = self.driver.machine().books().waiting().responses > 0;
        self.set_needy(needy);
        if !needy {
            return false;
        }
        let mut runs = self.guard.eviction.subscribe();
        let open = async {
            runs.wait_for(|run| run.as_ref().is_some_and(|run| run.is_open()))
                .await
                .ok()?
                .clone()
        };
        let Ok(Some(run)) = timeout_at(deadline, open).await else {
            return false;
        };
        let sweep = self.sweep(view, &*run);
        run.cover(
            &self.driver,
            self.driver.evict(&sweep, &view.brokers, deadline),
        )
        .await;
        let needy = self.driver.machine().books().waiting().responses > 0;
        self.waiting_since = None;
        self.set_needy(needy);
        true
    }

    /// Why the store stays above the high mark, if it does and that is this broker's to answer for.
    fn why_above(&self, marks: Marks, evicted: bool) -> Option<String> {
        let mut machine = self.driver.machine();
        let books = machine.books();
        let (summary, waiting) = (&books.summary, books.waiting().responses > 0);
        if (summary.store() - summary.others.1 - books.removed()).disk <= marks.high {
            return None;
        }
        let has = |verdict| summary.of(verdict).responses > 0;
        let otherwise = match () {
            () if waiting && !evicted => {
                self.waiting_since
                    .filter(|since| since.elapsed() >= PATIENCE)?;
                "no guard run has started: see the operator's log"
            }
            () if waiting => {
                "deletes are too slow: raise limits.concurrency or limits.deletesPerSecond"
            }
            () if has(Verdict::Unowned) => {
                "its pod is not known to be ready, so responses that do not bear its name are kept"
            }
            () if has(Verdict::Skipped) || has(Verdict::Unreadable) => {
                "it lists entries that make no sense, which are kept: remove them by hand"
            }
            () if summary.partial => "it lists more than the memory limit holds at once",
            () => "its deletes free nothing",
        };
        let report = machine.report();
        let cause = report
            .error()
            .map_or(otherwise.into(), |error| format!("deletes fail: {error}"));
        Some(format!("stays above the high mark, since {cause}"))
    }

    fn set_needy(&mut self, needy: bool) {
        self.waiting_since = needy.then(|| self.waiting_since.unwrap_or_else(Instant::now));
        let (mut all, label) = (self.guard.needy.lock(), self.driver.subject.label());
        let changed = if needy {
            all.insert(label)
        } else {
            all.remove(&label)
        };
        drop(all);
        if changed {
            self.guard.publish();
        }
    }

    fn note(&self, change: impl FnOnce(&mut Health)) {
        if let Subject::Broker(name) = &self.driver.subject {
            self.guard.findings.lock().brokers.get_mut(name).map(change);
        }
    }
}

const OVERRUN: &str = "is at its capacity: lower guard.highPercent, raise guard.maxWriteRate, or give the store more room";
const TOO_SLOW: &str = "takes so long to list that its store could fill between two looks: give it more room, or lower guard.highPercent or guard.maxWriteRate";
