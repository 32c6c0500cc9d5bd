//! The runs that a watch has shown, by policy, so that no work grows with other policies' runs.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use kube::{
    ResourceExt,
    core::DeserializeGuard,
    runtime::{reflector::ObjectRef, watcher::Event},
};
use parking_lot::Mutex;

use crate::{
    api::{CleanupRun, GROUP, ResponseStorePolicy},
    controller::{runs::naming::lacks_mark, schedule::trigger::Trigger},
};

pub type Policy = DeserializeGuard<ResponseStorePolicy>;
pub type PolicyRef = ObjectRef<Policy>;
/// A namespace and a name.
pub type RunRef = (String, String);

pub fn policy_of(run: &CleanupRun) -> PolicyRef {
    ObjectRef::new(run.spec.policy.as_str()).within(&run.namespace().unwrap_or_default())
}

#[derive(Default)]
pub struct RunCache(Mutex<Lists>);

#[derive(Default)]
struct Lists {
    /// Absent until the first list is complete.
    current: Option<Index>,
    incoming: Index,
}

#[derive(Default)]
struct Index {
    runs: HashMap<PolicyRef, Vec<Arc<CleanupRun>>>,
    /// The policies with a run that has not ended, or lacks its mark.
    open: HashSet<PolicyRef>,
    unreadable: BTreeSet<RunRef>,
}

impl RunCache {
    pub fn apply(&self, event: Event<DeserializeGuard<CleanupRun>>) {
        let Lists { current, incoming } = &mut *self.0.lock();
        match event {
            Event::Init => *incoming = Index::default(),
            Event::InitApply(run) => incoming.put(run, true),
            Event::InitDone => *current = Some(std::mem::take(incoming)),
            Event::Apply(run) => current.get_or_insert_default().put(run, true),
            Event::Delete(run) => current.get_or_insert_default().put(run, false),
        }
    }

    /// `None` until the first list is complete.
    pub fn of(&self, policy: &PolicyRef) -> Option<Vec<Arc<CleanupRun>>> {
        let lists = self.0.lock();
        let runs = lists.current.as_ref()?.runs.get(policy);
        Some(runs.cloned().unwrap_or_default())
    }

    /// The runs that have not ended or lack their mark, of the policies that are `wanted`.
    pub fn open(&self, wanted: impl Fn(&PolicyRef) -> bool) -> Vec<Arc<CleanupRun>> {
        let lists = self.0.lock();
        let Some(index) = &lists.current else {
            return Vec::new();
        };
        let policies = index.open.iter().filter(|policy| wanted(policy));
        let runs = policies.flat_map(|policy| &index.runs[policy]);
        runs.filter(|run| is_open(run)).cloned().collect()
    }

    /// The runs that cannot be decoded, and have not been dealt with since they last changed.
    pub fn unreadable(&self) -> Vec<RunRef> {
        let lists = self.0.lock();
        let runs = lists.current.iter().flat_map(|index| &index.unreadable);
        runs.cloned().collect()
    }

    pub fn dealt_with(&self, run: &RunRef) {
        if let Some(index) = &mut self.0.lock().current {
            index.unreadable.remove(run);
        }
    }
}

impl Index {
    fn put(&mut self, run: DeserializeGuard<CleanupRun>, exists: bool) {
        let mut run = match run.0 {
            Ok(run) => run,
            // An older copy may stay, but no step is taken on a cached run's word.
            Err(invalid) => {
                let metadata = invalid.metadata;
                return (self.unreadable).extend(metadata.namespace.zip(metadata.name));
            }
        };
        let policy = policy_of(&run);
        let runs = self.runs.entry(policy.clone()).or_default();
        runs.retain(|other| other.metadata.name != run.metadata.name);
        if exists {
            slim(&mut run);
            runs.push(Arc::new(run));
        }
        if runs.iter().any(|run| is_open(run)) {
            self.open.insert(policy);
            return;
        }
        self.open.remove(&policy);
        if runs.is_empty() {
            self.runs.remove(&policy);
        }
    }
}

fn is_open(run: &CleanupRun) -> bool {
    !run.phase().is_final() || lacks_mark(run)
}

/// Keeps only what a plan reads. A step that writes a run reads it anew first, so nothing is lost.
fn slim(run: &mut CleanupRun) {
    let is_scheduled = run.scheduled_by().is_some() && Trigger::of(run) != Trigger::Guard;
    let metadata = &mut run.metadata;
    metadata.managed_fields = None;
    for map in [&mut metadata.labels, &mut metadata.annotations] {
        map.iter_mut()
            .for_each(|map| map.retain(|key, _| key.starts_with(GROUP)));
        map.take_if(|map| is_scheduled || map.is_empty());
    }
    if let Some(status) = &mut run.status {
        (status.brokers, status.largest_tables, status.evicted) = Default::default();
        (status.conditions, status.notes, status.budget) = Default::default();
        status.deletions = None;
        if status.phase.is_final() {
            status.message = String::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_cached_run_has_no_record_of_deletions() {
        let run: CleanupRun = from_value(json!({
            "metadata": {"name": "run", "namespace": "pinot"},
            "spec": {"policy": "pinot"},
            "status": {"phase": "Running", "deletions": {"omitted": 1}},
        }))
        .unwrap();
        let (cache, policy) = (RunCache::default(), policy_of(&run));

        cache.apply(Event::Apply(DeserializeGuard(Ok(run))));

        let cached = cache.of(&policy).unwrap().remove(0);
        assert_eq!(cached.status.as_ref().unwrap().deletions, None);
    }
}
