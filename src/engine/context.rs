//! What a guard or a run works with.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Fleet, Member, Settings, lock::StoreLocks};
use crate::retention::Memory;

/// What all policies of a process share.
#[derive(Debug, Default)]
pub struct Resources {
    pub(super) memory: Memory,
    pub(super) locks: StoreLocks,
}

/// What all links of one guard, or of one run, share.
pub struct Context {
    pub settings: Arc<Settings>,
    pub fleet: Arc<Fleet>,
    pub(super) resources: Arc<Resources>,
    /// The policy's brokers, as they were last found.
    pub(super) members: Mutex<Arc<[Member]>>,
    /// Is notified when a broker begins to fail, which may be because its pod is being replaced.
    pub broker_failed: Notify,
    /// Is notified when a broker or a sidecar refuses the credentials.
    pub credentials_refused: Notify,
}

impl Context {
    pub fn new(settings: Arc<Settings>, fleet: Arc<Fleet>, resources: Arc<Resources>) -> Arc<Self> {
        Arc::new(Self {
            settings,
            fleet,
            resources,
            members: Mutex::default(),
            broker_failed: Notify::new(),
            credentials_refused: Notify::new(),
        })
    }
}
