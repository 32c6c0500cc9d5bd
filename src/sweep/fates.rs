//! What can become of a selected response, and sums of that. Runs and the guard both count so.

use crate::retention::{Usage, Verdict};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Waiting,
    /// Its delete got a success that was not Pinot's. The next listing decides.
    Doubted,
    Failed,
    Deleted,
    Gone,
}

pub(super) const FATES: [Fate; 5] = [
    Fate::Waiting,
    Fate::Doubted,
    Fate::Failed,
    Fate::Deleted,
    Fate::Gone,
];

/// By rule and by fate.
#[derive(Debug, Clone, Copy, Default)]
pub struct Fates(pub(super) [[Usage; FATES.len()]; Verdict::RULES.len()]);

impl Fates {
    pub fn of(&self, rule: Verdict, fate: Fate) -> Usage {
        self.0[rule as usize][fate as usize]
    }

    pub fn total(&self, fate: Fate) -> Usage {
        self.0.iter().map(|rule| rule[fate as usize]).sum()
    }

    /// What is no longer on the broker.
    pub fn removed(&self) -> Usage {
        self.total(Fate::Deleted) + self.total(Fate::Gone)
    }

    /// `rule` is the index of a verdict that selects. `None` is not being counted at all.
    pub fn transfer(&mut self, rule: usize, from: Option<Fate>, to: Option<Fate>, usage: Usage) {
        let counts = &mut self.0[rule];
        if let Some(from) = from {
            counts[from as usize] = counts[from as usize] - usage;
        }
        if let Some(to) = to {
            counts[to as usize] += usage;
        }
    }
}
