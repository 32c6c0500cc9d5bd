//! What all parts of one policy's guard share.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};

use super::{condition::Condition, run::GuardRun, surge::Rates, view::View};
use crate::engine::Context;

pub struct Shared {
    pub context: Arc<Context>,
    pub rates: Rates,
    /// By the broker's name, or under an empty name if the brokers share a store.
    pub views: Mutex<BTreeMap<String, Arc<Mutex<View>>>>,
    pub condition: Mutex<Condition>,
    /// The guard run under which deletes may be sent.
    pub run: watch::Sender<Option<Arc<GuardRun>>>,
    /// Has the guard's state published without waiting for the next tick.
    pub news: Notify,
    /// Takes a sentence for each store that has been found full.
    pub overruns: mpsc::UnboundedSender<String>,
}
