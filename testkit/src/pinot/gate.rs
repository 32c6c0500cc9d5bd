//! Holding requests, so that a test can act in the middle of a sweep without racing it.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::watch;

/// Counts what is under way, and remembers the most there ever was.
#[derive(Default)]
pub(super) struct Gauge {
    now: AtomicUsize,
    peak: AtomicUsize,
}

pub(super) struct Counted<'a>(&'a Gauge);

impl Gauge {
    pub(super) fn count(&self) -> Counted<'_> {
        let now = self.now.fetch_add(1, Ordering::SeqCst) + 1;
        self.peak.fetch_max(now, Ordering::SeqCst);
        Counted(self)
    }

    pub(super) fn now(&self) -> usize {
        self.now.load(Ordering::SeqCst)
    }

    pub(super) fn peak(&self) -> usize {
        self.peak.load(Ordering::SeqCst)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.now.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Lets a number of requests pass, and holds the rest.
pub(super) struct Gate {
    passes: watch::Sender<usize>,
    held: Gauge,
}

impl Gate {
    pub(super) fn new() -> Self {
        Self {
            passes: watch::Sender::new(usize::MAX),
            held: Gauge::default(),
        }
    }

    pub(super) fn allow(&self, passes: usize) {
        self.passes.send_replace(passes);
    }

    /// How many requests wait with no pass left for them.
    pub(super) fn held(&self) -> usize {
        self.held.now().saturating_sub(*self.passes.borrow())
    }

    /// Waits for a pass, and says whether it had to.
    pub(super) async fn pass(&self) -> bool {
        let mut changes = self.passes.subscribe();
        let mut waiting = None;
        loop {
            let mut passed = false;
            self.passes.send_if_modified(|passes| {
                passed = *passes > 0;
                *passes = passes.saturating_sub(1);
                false
            });
            if passed {
                return waiting.is_some();
            }
            waiting.get_or_insert_with(|| self.held.count());
            let _ = changes.changed().await;
        }
    }
}
