//! A report that can be read while the sweep goes on, and is true wherever the sweep is dropped.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::{Report, drive::Driver};

#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    report: Report,
    /// Their reports are made when they are asked for.
    following: BTreeMap<String, Arc<Driver>>,
}

impl Progress {
    pub fn read<T>(&self, read: impl FnOnce(&Report) -> T) -> T {
        let State { report, following } = &mut *self.0.lock();
        let reports = following
            .iter()
            .map(|(name, driver)| (name.clone(), driver.machine().report()));
        report.brokers.extend(reports);
        read(report)
    }

    /// Entries read of first listings that have not ended, and so are not yet in the report.
    pub fn arriving(&self) -> u64 {
        let State { report, following } = &*self.0.lock();
        let is_unlisted = |name| (report.brokers.get(name)).is_none_or(|it| it.first.is_none());
        (following.iter().filter(|(name, _)| is_unlisted(*name)))
            .map(|(_, driver)| driver.activity.load(Relaxed))
            .sum()
    }

    pub fn update(&self, change: impl FnOnce(&mut Report)) {
        change(&mut self.0.lock().report);
    }

    pub(super) fn follow(&self, driver: &Arc<Driver>) {
        (self.0.lock().following).insert(driver.name.clone(), driver.clone());
    }

    /// Keeps the brokers' reports as they are now.
    pub(super) fn freeze(&self) {
        self.read(|_| ());
        self.0.lock().following.clear();
    }
}
