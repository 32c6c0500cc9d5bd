//! From the live objects and the flags, to all that `setup` writes.

use std::path::{Path, PathBuf};

use anyhow::bail;
use k8s_openapi::api::core::v1::{Container, PodSpec};
use serde_json::{Value, json};

use super::{
    addition::{Addition, Store, TEMP_ASIDE},
    config::{Config, Directories},
    notes,
    policy::{self, Chosen, Place},
    sidecar::{self, Access, TOKEN_SECRET},
    store,
};
use crate::{
    api::{Name, SIDECAR_PORT, Scheme},
    setup::{
        live::Live,
        pod::{self, Role, VOLUMES},
        wishes::Wishes,
    },
};

#[derive(Debug)]
pub struct Plan {
    /// `None` if the pods have a sidecar that `setup` did not add. They then stay as they are.
    pub addition: Option<Addition>,
    pub policy_name: String,
    /// The whole or partial policy to apply. `None` if it needs nothing.
    pub policy: Option<Value>,
    /// It is made unless it exists.
    pub token_secret: Option<String>,
    /// Whether that Secret must have the sidecar's certificate too.
    pub needs_certificate: bool,
    /// It must exist.
    pub credentials_secret: Option<String>,
    /// What the user should know before they agree.
    pub notes: Vec<String>,
    /// The same, of a change to the pods.
    pub effects: Vec<String>,
}

/// An error says why the brokers cannot be protected as they are, and what to do.
pub fn plan(live: &Live, wishes: &Wishes) -> anyhow::Result<Plan> {
    ensure_brokers(live, wishes)?;
    let original = live.original();
    let broker = pod::broker(&original)?;
    let config = Config::of(&original, broker, &live.config_maps);
    let directories = config.directories(wishes, earlier_directories(live, broker))?;
    let data_dir = directories.data.clone();
    let chosen = policy::choose(live, wishes)?;
    chosen.ensure_it_could_connect(&config, wishes)?;

    let (access, addition) = match pod::sidecar(&original) {
        Some(sidecar) => (Access::of(&original, sidecar), None),
        None => {
            let addition = addition(live, &original, directories, &chosen, wishes)?;
            let access = Access {
                port: addition.listen.port(),
                scheme: if addition.has_tls {
                    Scheme::Https
                } else {
                    Scheme::Http
                },
                token_secret: Some(addition.token_secret.clone()),
            };
            (access, Some(addition))
        }
    };
    let new_size = addition.as_ref().and_then(|it| it.store.size());
    let place = Place {
        data_dir: &data_dir,
        new_size,
        has_other_claim: store::has_other_claim(&live.workload, broker, &data_dir),
        is_shared: new_size.is_none() && store::is_shared(live, broker, &data_dir),
    };
    chosen.ensure_it_would_guard(live, &place)?;

    let spec = match chosen.existing {
        _ if chosen.is_own => Some(chosen.own_spec(live, broker, &place, wishes)),
        // Whoever added both sidecars by hand has made them fit.
        Some(policy) if policy.spec.sidecar.is_some() && addition.is_none() => None,
        _ => Some(json!({})),
    };
    let policy = spec.map(|spec| {
        let mut policy = policy::bare(live, &chosen.name);
        policy["spec"] = spec;
        policy["spec"]["sidecar"] = access.fields();
        policy
    });
    let mut notes = match &addition {
        Some(addition) => notes::on_volumes(live, broker, addition, wishes),
        None => notes::on_others_sidecar(&chosen, &access),
    };
    notes.extend(notes::on_config(&config, &data_dir, wishes));
    notes.extend(notes::on_policy(live, &chosen, &place, wishes));
    let changed = addition.iter().filter(|it| !it.is_in(live));
    Ok(Plan {
        notes,
        effects: changed
            .flat_map(|it| notes::on_pods(live, broker, it))
            .collect(),
        credentials_secret: chosen.credentials(wishes).map(Name::to_string),
        token_secret: access.token_secret,
        needs_certificate: addition.as_ref().is_some_and(|it| it.has_tls),
        policy_name: chosen.name,
        addition,
        policy,
    })
}

fn ensure_brokers(live: &Live, wishes: &Wishes) -> anyhow::Result<()> {
    let (target, pod) = (&live.workload.target, &live.workload.pod);
    let is_vouched_for =
        wishes.workload.is_some() && wishes.data_dir.is_some() || pod::sidecar(pod).is_some();
    match pod::role(pod) {
        Role::OtherPartOfPinot(command) => bail!(
            "{target} runs Pinot's {command}, and only brokers have a response store: name the brokers' workload"
        ),
        Role::Unknown if !is_vouched_for => bail!(
            "{target} does not seem to run Pinot's brokers, because no container has StartBroker in its command or pinot in its image: name the brokers' workload, and pass --data-dir too if it is this one"
        ),
        _ => Ok(()),
    }
}

/// Those of a sidecar that is there. It may see the temporary one at another path than the broker does.
fn earlier_directories(live: &Live, broker: &Container) -> Option<Directories> {
    let spec = &live.workload.pod;
    let sidecar = pod::sidecar(spec)?;
    let data = pod::flag(sidecar, "--data-dir").unwrap_or("/tmp/broker/responseStore/data");
    let temp =
        Path::new(pod::flag(sidecar, "--temp-dir").unwrap_or("/tmp/broker/responseStore/temp"));
    let seen_through = pod::mount_over(sidecar, temp).filter(|it| it.mount_path == TEMP_ASIDE);
    let brokers_own = seen_through.and_then(|seen| {
        let broker = spec.containers.iter().find(|it| it.name == broker.name)?;
        pod::mounts(broker).find(|it| it.name == seen.name && it.sub_path == seen.sub_path)
    });
    Some(Directories {
        data: data.into(),
        temp: brokers_own.map_or(temp.into(), |mount| PathBuf::from(&mount.mount_path)),
    })
}

fn addition(
    live: &Live,
    original: &PodSpec,
    directories: Directories,
    chosen: &Chosen,
    wishes: &Wishes,
) -> anyhow::Result<Addition> {
    if let Some(volume) = VOLUMES.iter().find_map(|name| pod::volume(original, name)) {
        bail!(
            "the pod has a volume {} that setup did not add, and setup needs that name: rename or remove it",
            volume.name
        );
    }
    let broker = pod::broker(original)?;
    let store = store::choose(live, broker, &directories.data, wishes)?;
    let kept_temp = pod::mounts(broker).find(|it| Path::new(&it.mount_path) == directories.temp);
    let kept_store = match &store {
        Store::Kept(mount) => Some(mount),
        _ => None,
    };
    let kept = kept_store.into_iter().chain(kept_temp);
    let expressions: String = kept.filter_map(|it| it.sub_path_expr.as_deref()).collect();
    let mut variables = broker.env.clone().unwrap_or_default();
    variables.retain(|variable| expressions.contains(&format!("$({})", variable.name)));

    let earlier = live
        .own_sidecar()
        .map(|it| Access::of(&live.workload.pod, it));
    let in_policy = chosen.existing.and_then(|it| it.spec.sidecar.as_ref());
    let port = in_policy.map_or(SIDECAR_PORT, |sidecar| sidecar.port());
    if let Some(other) = pod::listener(original, port) {
        bail!(
            "container {} has port {port}, on which the sidecar would listen: first write a policy whose sidecar.port is a free one",
            other.name
        );
    }
    let token_secret = in_policy.and_then(|sidecar| sidecar.token_secret.as_ref());
    let mut addition = Addition {
        broker: broker.name.clone(),
        kept_temp: kept_temp.cloned(),
        variables,
        image: sidecar::image(live, wishes)?,
        listen: sidecar::address(live, port),
        token_secret: token_secret.map_or(TOKEN_SECRET, Name::as_str).into(),
        has_tls: chosen.has_tls() || earlier.is_some_and(|it| it.scheme == Scheme::Https),
        user: sidecar::user(original, broker),
        footprint: sidecar::footprint(live, original, broker),
        directories,
        store,
    };
    if let Some(sidecar) = live.own_sidecar().filter(|_| addition.is_in(live)) {
        addition.footprint = sidecar::present_footprint(live, sidecar);
    }
    Ok(addition)
}
