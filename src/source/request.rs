//! What a listing is asked for with.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Broker, Settings, StoreLocks, Stores, broker::writer_among};
use crate::{pinot::Entry, protocol::BrokerId, retention::Memory};

/// What the sources of one run or one guard share.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub settings: &'a Arc<Settings>,
    pub stores: &'a Stores,
    pub memory: &'a Memory,
    pub locks: &'a StoreLocks,
}

pub struct Request<'a> {
    pub broker: &'a Broker,
    /// The policy's brokers that give listings of their own, this one included.
    pub peers: &'a [Broker],
    /// When the broker says that it started.
    pub started: Option<Timestamp>,
    /// Sees each entry, and says whether it is stuck.
    pub seen: &'a (dyn Fn(&Entry) -> bool + Sync),
    /// Whether it also sees those that a sidecar still shows just after their delete. The listing
    /// leaves them out.
    pub sees_just_deleted: bool,
}

impl Request<'_> {
    /// Which of the policy's brokers wrote an entry. `own_id` is this one's, by Pinot's list.
    pub(super) fn writer_of(&self, entry: &Entry, own_id: Option<BrokerId>) -> Option<&Broker> {
        match own_id.is_some() && entry.broker == own_id {
            true => Some(self.broker),
            false => writer_among(self.peers, entry),
        }
    }
}
