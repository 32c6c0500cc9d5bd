//! A policy's brokers as a guard or a run has last found them, with a link to each.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;

use super::{Context, Discover, Link, Member, Waiting};
use crate::pinot::{Failure, Network};

pub struct Roster {
    context: Arc<Context>,
    /// By name. A link is replaced only when something has changed.
    pub links: BTreeMap<String, Arc<Link>>,
    /// The pods that are not running yet.
    pub waiting: Vec<Waiting>,
    /// Why there is no broker, or what keeps another from starting.
    pub missing: Option<String>,
    /// When the brokers were last looked for.
    pub at: Instant,
}

impl Roster {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            links: BTreeMap::new(),
            waiting: Vec::new(),
            missing: None,
            at: Instant::now(),
        }
    }

    /// If the brokers cannot be looked up, they are where they were, but unconfirmed.
    pub async fn refresh(
        &mut self,
        discovery: &impl Discover,
        network: &Arc<dyn Network>,
    ) -> Result<(), Failure> {
        let found = discovery.brokers().await;
        self.at = Instant::now();
        let (members, result) = match found {
            Ok(found) => {
                self.waiting = found.waiting;
                self.missing = found.missing;
                (found.brokers, Ok(()))
            }
            Err(failure) => {
                let known = self.links.values().map(|link| link.member.unconfirmed());
                (known.collect(), Err(failure))
            }
        };
        self.link(members, network, result.is_ok());
        result
    }

    fn link(&mut self, members: Vec<Member>, network: &Arc<dyn Network>, is_news: bool) {
        let context = &self.context;
        let brokers = match is_news {
            true => context.fleet.enrol(&members, &context.settings),
            false => self.links.values().map(|it| it.broker.clone()).collect(),
        };
        let mut before = std::mem::take(&mut self.links);
        for (member, broker) in members.iter().zip(brokers) {
            let former = before.remove_entry(&member.name);
            let is_current = |(_, link): &(String, Arc<Link>)| {
                link.member == *member
                    && Arc::ptr_eq(&link.broker, &broker)
                    && Arc::ptr_eq(&link.network, network)
            };
            let (name, link) = former.filter(is_current).unwrap_or_else(|| {
                let link = Link::new(context, network, member.clone(), broker);
                (member.name.clone(), link.into())
            });
            self.links.insert(name, link);
        }
        *context.members.lock() = members.into();
    }
}
