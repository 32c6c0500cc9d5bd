//! The brokers' pods and the policy's Secrets, as the API server gives them.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::{
    network::Client,
    story::{CAPACITY, Fault, PENDING, STOPPING},
    world::{EPOCH_MS, World},
};
use crate::{
    engine::{Discover, Member, Members, Transition, Waiting},
    guard::Connect,
    pinot::{Class, Endpoint, Failure, Network},
};

/// A readiness probe takes this long to notice a change.
const PROBE_PERIOD: u64 = 2;

impl Connect for Client {
    type Clients = Self;

    async fn connect(&self) -> Result<(Self, Arc<dyn Network>), String> {
        if self.world.lock().has_any(Fault::SecretsHang) {
            sleep(Duration::from_secs(10)).await;
        }
        Ok(self.clients())
    }
}

impl Discover for Client {
    async fn brokers(&self) -> Result<Members, Failure> {
        let world = self.world.lock();
        if world.has_any(Fault::DiscoveryFails) {
            return Err(Failure::new(Class::Unreachable, "cannot list pods"));
        }
        let mut members = Members::from(Vec::new());
        for broker in (0..world.story.brokers()).filter(|&it| !world.has(it, Fault::Absent)) {
            let (name, transition) = (format!("b{broker}"), transition(&world, broker));
            let replaced_for = world.lasted(broker, Fault::Replaced);
            if let Some(transition) = transition.clone()
                && replaced_for.is_some_and(|it| (STOPPING..PENDING).contains(&it))
            {
                members.waiting.push(Waiting { name, transition });
                continue;
            }
            let url = format!("http://{name}:{}", 8000 + world.address(broker));
            let endpoint = Endpoint {
                url: url.parse().unwrap(),
                address: None,
            };
            members.brokers.push(Member {
                capacity: world.story.guard.then_some(Ok(CAPACITY)),
                own_hosts: vec![name.clone()],
                confirmed: transition.is_none(),
                transition,
                owns_volume: world.story.owns_volume,
                ..Member::new(name, Ok(endpoint))
            });
        }
        Ok(members)
    }
}

fn transition(world: &World, broker: usize) -> Option<Transition> {
    let second = world.time().as_secs();
    let mut spells = world.story.spells.iter().filter(|it| it.broker == broker);
    spells.find_map(|spell| {
        let (start, end) = (spell.seconds.start, spell.seconds.end);
        let unready = match spell.fault {
            Fault::Replaced => start..end + PROBE_PERIOD,
            Fault::Dead => start + PROBE_PERIOD..end + PROBE_PERIOD,
            Fault::Unready => start..end,
            _ => return None,
        };
        unready.contains(&second).then(|| Transition {
            since_ms: EPOCH_MS + 1000 * unready.start as i64,
            is_stopping: spell.fault == Fault::Replaced && second < start + STOPPING,
            obstacle: None,
        })
    })
}
