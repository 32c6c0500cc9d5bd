//! A report that can be read while the sweep goes on, and is true wherever the sweep is dropped.

use std::sync::Arc;

use parking_lot::Mutex;

use super::status::Status;
use crate::engine::Report;

#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    report: Report,
    /// Their reports are made when they are asked for.
    following: Vec<Arc<Status>>,
}

impl Progress {
    pub fn read<T>(&self, read: impl FnOnce(&Report) -> T) -> T {
        let State { report, following } = &mut *self.0.lock();
        following.retain(|status| {
            let is_done = status.is_done();
            report.brokers.insert(status.name.clone(), status.report());
            !is_done
        });
        read(report)
    }

    /// Entries read of first listings that have not ended, and so are not yet in the report.
    pub fn arriving(&self) -> u64 {
        let State { report, following } = &*self.0.lock();
        let is_unlisted = |name| report.brokers.get(name).is_none_or(|it| it.first.is_none());
        let unlisted = following.iter().filter(|status| is_unlisted(&status.name));
        unlisted.map(|status| status.activity()).sum()
    }

    pub fn update(&self, change: impl FnOnce(&mut Report)) {
        change(&mut self.0.lock().report);
    }

    pub(super) fn follow(&self, status: &Arc<Status>) {
        self.0.lock().following.push(status.clone());
    }
}
