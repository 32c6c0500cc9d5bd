//! What all parts of one policy's guard share.

use std::{collections::VecDeque, sync::Arc};

use tokio::time::Instant;

use super::{
    events::{Action, Ticket},
    run::GuardRun,
    surge::Surges,
};
use crate::source::Settings;

pub struct Policy {
    pub settings: Arc<Settings>,
    /// In bytes a second, if the policy writes it.
    pub max_write_rate: Option<u64>,
    pub surges: Surges,
    pub run: Option<GuardRun>,
    /// What the machine has asked for, and has not handed out yet.
    pub actions: VecDeque<Action>,
    last_number: u64,
}

impl Policy {
    pub fn new(settings: Arc<Settings>, max_write_rate: Option<u64>) -> Self {
        Self {
            settings,
            max_write_rate,
            surges: Surges::default(),
            run: None,
            actions: VecDeque::new(),
            last_number: 0,
        }
    }

    pub fn push(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    /// One that no look or request has had.
    pub fn new_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    pub fn new_ticket(&mut self, broker: &str) -> Ticket {
        Ticket {
            broker: broker.into(),
            number: self.new_number(),
        }
    }

    pub fn has_open_run(&self, now: Instant) -> bool {
        self.run.as_ref().is_some_and(|run| run.is_open(now))
    }
}
