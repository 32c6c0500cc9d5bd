//! A report that can be read while the sweep goes on, and is true wherever the sweep is dropped.

use std::{collections::BTreeMap, sync::Arc};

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
            .map(|(name, driver)| (name.clone(), driver.report()));
        report.brokers.extend(reports);
        read(report)
    }

    pub fn update(&self, change: impl FnOnce(&mut Report)) {
        change(&mut self.0.lock().report);
    }

    pub fn follow(&self, driver: &Arc<Driver>) {
        self.0
            .lock()
            .following
            .insert(driver.subject.label(), driver.clone());
    }

    pub fn follows(&self, driver: &Driver) -> bool {
        self.0
            .lock()
            .following
            .contains_key(&driver.subject.label())
    }

    /// Keeps the brokers' reports as they are now.
    pub fn freeze(&self) {
        self.read(|_| ());
        self.0.lock().following.clear();
    }
}
