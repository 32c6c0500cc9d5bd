//! Which policies clean the same broker. Each applies its own rules, so the strictest decides.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{Key, Member, keys};

/// A policy's namespace and name.
type Policy = (String, String);

/// For each broker, the policies that have found it and may delete from it.
#[derive(Debug, Default)]
pub struct Overlaps(Mutex<HashMap<Key, BTreeSet<Policy>>>);

/// One policy's part in them, which ends when this is dropped.
#[derive(Debug)]
pub struct Membership {
    overlaps: Arc<Overlaps>,
    policy: Policy,
    /// `None` until its brokers have been found.
    keys: Option<Vec<Key>>,
}

impl Membership {
    pub fn new(overlaps: &Arc<Overlaps>, namespace: &str, name: &str) -> Self {
        Self {
            overlaps: overlaps.clone(),
            policy: (namespace.into(), name.into()),
            keys: None,
        }
    }

    pub fn found(&mut self, brokers: &[Member], deletes: bool) {
        self.leave();
        let endpoints = brokers.iter().flat_map(|broker| &broker.endpoint);
        let keys = self.keys.insert(endpoints.flat_map(keys).collect());
        let mut all = self.overlaps.0.lock();
        for key in keys.iter().filter(|_| deletes) {
            all.entry(key.clone())
                .or_default()
                .insert(self.policy.clone());
        }
    }

    pub fn leave(&mut self) {
        let mut all = self.overlaps.0.lock();
        for key in self.keys.iter().flatten() {
            if all
                .get_mut(key)
                .is_some_and(|it| it.remove(&self.policy) && it.is_empty())
            {
                all.remove(key);
            }
        }
    }

    /// The names of up to ten other policies. Those of other namespaces are not this one's to know.
    pub fn others(&self) -> Option<Vec<String>> {
        let all = self.overlaps.0.lock();
        let policies = self.keys.as_ref()?.iter().filter_map(|key| all.get(key));
        let name = |(namespace, name): &Policy| match *namespace == self.policy.0 {
            true => name.clone(),
            false => "(one in another namespace)".into(),
        };
        let others = policies.flatten().filter(|other| **other != self.policy);
        Some(
            BTreeSet::from_iter(others.map(name))
                .into_iter()
                .take(10)
                .collect(),
        )
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.leave();
    }
}

/// What to tell the owner of a policy that overlaps with these.
pub fn overlap_note(others: &[String]) -> Option<String> {
    (!others.is_empty()).then(|| {
        format!(
            "another policy deletes from the same brokers by its own rules: {}. Keep one policy for each broker",
            others.join(", ")
        )
    })
}
