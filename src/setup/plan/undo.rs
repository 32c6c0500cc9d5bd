//! From the live objects, to what `setup --undo` removes.

use super::{
    policy::{has_brokers, is_own},
    sidecar::TOKEN_SECRET,
};
use crate::{
    api::{Name, ResponseStorePolicy},
    setup::{
        live::Live,
        owner::Owned,
        pod::{self, TOKEN_VOLUME},
    },
};

#[derive(Debug)]
pub struct Removal<'a> {
    /// Whether the workload has fields of `setup`'s.
    pub from_workload: bool,
    /// Those that `setup` made.
    pub policies: Vec<&'a ResponseStorePolicy>,
    /// Those to which it only added the sidecar.
    pub sidecar_from: Vec<&'a ResponseStorePolicy>,
    /// The token's Secret, if nothing else needs it. It goes only if `setup` made it.
    pub secret: Option<String>,
}

/// What another workload's sidecar still needs stays.
pub fn removal(live: &Live) -> Removal<'_> {
    let may_have = |policy, workload| has_brokers(policy, workload, &live.services) != Some(false);
    let is_released = |policy| {
        let mut others = (live.neighbours.iter()).filter(|it| pod::sidecar(&it.pod).is_some());
        may_have(policy, &live.workload) && !others.any(|other| may_have(policy, other))
    };
    let (released, kept): (Vec<_>, Vec<_>) = (live.policies.iter())
        .partition(|policy| !Owned::of(&policy.metadata).is_nothing() && is_released(*policy));

    let mounted = pod::volume(&live.workload.pod, TOKEN_VOLUME).and_then(pod::secret_name);
    let named = released.iter().find_map(|policy| token_secret(policy));
    let secret = mounted.or(named).unwrap_or(TOKEN_SECRET);
    let original = live.original();
    let pods = live.neighbours.iter().map(|it| &it.pod).chain([&original]);
    let volumes = pods.flat_map(|pod| &pod.volumes).flatten();
    let mut needed = (volumes.filter_map(pod::secret_name))
        .chain(kept.iter().filter_map(|policy| token_secret(policy)));
    let secret = (!needed.any(|name| name == secret)).then(|| secret.to_owned());

    let (policies, sidecar_from) = released.into_iter().partition(|policy| is_own(policy));
    Removal {
        from_workload: !Owned::of(&live.workload.metadata).is_nothing(),
        policies,
        sidecar_from,
        secret,
    }
}

fn token_secret(policy: &ResponseStorePolicy) -> Option<&str> {
    let sidecar = policy.spec.sidecar.as_ref()?;
    sidecar.token_secret.as_ref().map(Name::as_str)
}
