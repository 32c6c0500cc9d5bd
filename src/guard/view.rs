//! One store as the guard has last seen it. The condition and the status are made from this.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;

use super::judgement::Judgement;
use crate::{
    engine::Link,
    retention::{Fullness, Summary, Usage},
};

#[derive(Default)]
pub struct View {
    pub brokers: BTreeMap<String, BrokerView>,
    /// Of the last look that had listings to judge.
    pub last: Option<Judgement>,
    /// What the rules selected then, and the table that rule 4 picked the most from.
    pub picked: Usage,
    pub picked_table: Option<String>,
    /// The brokers that need deletes.
    pub wanted: Vec<String>,
    /// Whether the next look is so far off that no connection is kept for it.
    pub is_resting: bool,
}

pub struct BrokerView {
    pub link: Arc<Link>,
    /// Since when the guard has expected evidence of the broker.
    pub since: Instant,
    /// When it was last excused from that, because its pod was starting or stopping.
    pub excused: Option<Instant>,
    /// Of its last listing that was judged.
    pub summary: Summary,
}

impl View {
    pub fn fullness(&self) -> Option<&Fullness> {
        self.last.as_ref()?.fullness.as_ref()
    }

    /// Takes the store's brokers as they have been found.
    pub fn set_brokers(&mut self, links: &[Arc<Link>]) {
        let mut before = std::mem::take(&mut self.brokers);
        for link in links {
            let is_same = |it: &BrokerView| Arc::ptr_eq(&it.link.broker, &link.broker);
            let broker = match before.remove(link.name()).filter(is_same) {
                Some(known) => BrokerView {
                    link: link.clone(),
                    ..known
                },
                None => {
                    link.broker.known().reconsider();
                    BrokerView {
                        link: link.clone(),
                        since: Instant::now(),
                        excused: None,
                        summary: Summary::default(),
                    }
                }
            };
            self.brokers.insert(link.name().into(), broker);
        }
    }
}
