//! From the live objects and the flags, to all that `setup` writes.

use std::path::{Path, PathBuf};

use anyhow::{bail, ensure};
use k8s_openapi::api::core::v1::{Container, PodSpec};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    addition::{Addition, Store, TEMP_ASIDE, VOLUMES},
    config::{Config, Directories},
    policy::{self, Chosen, Place},
    sidecar::{self, Access, TOKEN_SECRET},
    store,
};
use crate::{
    api::{Name, SIDECAR_PORT, Scheme},
    setup::{live::Live, owner::Owned, pod, wishes::Wishes},
};

/// Native sidecars came with this minor version of Kubernetes 1.
const OLDEST_KUBERNETES: u32 = 29;

#[derive(Debug)]
pub struct Plan {
    /// `None` if the pods have a sidecar that `setup` did not add. They then stay as they are.
    pub addition: Option<Addition>,
    /// The partial workload to apply, which holds the addition.
    pub workload: Option<Value>,
    pub policy_name: String,
    /// The whole or partial policy to apply. `None` if it needs nothing.
    pub policy: Option<Value>,
    /// It is made unless it exists.
    pub token_secret: Option<String>,
    /// It must exist.
    pub credentials_secret: Option<String>,
    /// What the user should know before they agree.
    pub notes: Vec<String>,
}

impl Plan {
    /// The policy with the fields that others have set in it, such as `dryRun`, for a file that may create it.
    pub fn whole_policy(&self, live: &Live) -> Option<Value> {
        fn overlay(under: &mut Value, over: &Value) {
            match over.as_object().filter(|_| under.is_object()) {
                Some(fields) => fields
                    .iter()
                    .for_each(|(key, it)| overlay(&mut under[key], it)),
                None => *under = over.clone(),
            }
        }
        let existing = (live.policies.iter()).find(|it| it.name_any() == self.policy_name);
        let mut policy = json!({"spec": existing.map(|it| policy::without_nulls(json!(it.spec)))});
        overlay(&mut policy, self.policy.as_ref()?);
        Some(policy)
    }
}

/// An error says why the brokers cannot be protected as they are, and what to do.
pub fn plan(live: &Live, wishes: &Wishes) -> anyhow::Result<Plan> {
    ensure_possible(live)?;
    let original = pod::original(&live.workload);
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
                scheme: Scheme::Http,
                token_secret: Some(addition.token_secret.clone()),
            };
            (access, Some(addition))
        }
    };
    let new_size = addition.as_ref().and_then(|addition| match addition.store {
        Store::Claim { size, .. } | Store::EmptyDir { size } => Some(size),
        Store::Kept(_) => None,
    });
    let place = Place {
        data_dir: &data_dir,
        new_size,
        has_other_claim: store::has_other_claim(&live.workload, broker, &data_dir),
    };
    chosen.ensure_it_would_guard(&place)?;

    let spec = match chosen.existing {
        _ if chosen.is_own() => Some(chosen.own_spec(live, broker, &place, wishes)),
        // Whoever added both sidecars by hand has made them fit.
        Some(policy) if policy.spec.sidecar.is_some() && addition.is_none() => None,
        _ => Some(json!({})),
    };
    let policy = spec.map(|spec| {
        let mut policy = policy::bare(&live.namespace, &chosen.name);
        policy["spec"] = spec;
        policy["spec"]["sidecar"] = access.fields();
        policy
    });
    let workload = addition.as_ref().map(|addition| {
        let mut workload = live.workload.bare();
        workload["spec"] = json!({"template": {"spec": addition.fields()}});
        workload
    });
    let mut notes = notes(live, addition.as_ref(), &chosen, wishes);
    notes.extend(config.other_data_dir(&data_dir).map(|written| {
        format!("The broker's configuration puts the store in {}, and --data-dir does not move it. Unless something overrides that setting, the new volume will stay empty.", written.display())
    }));
    Ok(Plan {
        notes,
        credentials_secret: chosen.credentials(wishes).map(Name::to_string),
        token_secret: access.token_secret,
        policy_name: chosen.name,
        addition,
        workload,
        policy,
    })
}

fn ensure_possible(live: &Live) -> anyhow::Result<()> {
    let (version, target) = (&live.version, &live.workload.target);
    // Some providers write "29+".
    let minor = version.minor.trim_end_matches('+').parse::<u32>();
    ensure!(
        version.major != "1" || minor.is_ok_and(|minor| minor >= OLDEST_KUBERNETES),
        "the sidecar needs Kubernetes 1.{OLDEST_KUBERNETES} or later, and this cluster has {}",
        version.git_version
    );
    ensure!(
        live.workload.replicas > 0,
        "{target} has no replicas, so setup could not see whether its brokers start: scale it up first"
    );
    Ok(())
}

/// Those of a sidecar that is there. It may see the temporary one at another path than the broker does.
fn earlier_directories(live: &Live, broker: &Container) -> Option<Directories> {
    let spec = &live.workload.pod;
    let sidecar = pod::sidecar(spec)?;
    let data = pod::flag(sidecar, "--data-dir")?;
    let temp = Path::new(pod::flag(sidecar, "--temp-dir")?);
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

    let in_policy = chosen.existing.and_then(|it| it.spec.sidecar.as_ref());
    let port = in_policy.map_or(SIDECAR_PORT, |sidecar| sidecar.port());
    let token_secret = in_policy.and_then(|sidecar| sidecar.token_secret.as_ref());
    Ok(Addition {
        broker: broker.name.clone(),
        kept_temp: kept_temp.cloned(),
        variables,
        image: sidecar::image(live, wishes)?,
        listen: sidecar::address(live, original, port)?,
        token_secret: token_secret.map_or(TOKEN_SECRET, Name::as_str).into(),
        user: sidecar::user(original, broker),
        directories,
        store,
    })
}

fn notes(
    live: &Live,
    addition: Option<&Addition>,
    chosen: &Chosen,
    wishes: &Wishes,
) -> Vec<String> {
    let mut notes = Vec::new();
    match addition {
        None => notes.push(
            "The pods have a sidecar that setup did not add, so it leaves them as they are, whatever the flags say.".into(),
        ),
        Some(addition) => notes.extend(notes_on_volumes(live, addition, wishes)),
    }
    if chosen.existing.is_some_and(|policy| policy.spec.is_dry()) {
        notes.push(format!("Policy {} is dry and stays so: it deletes nothing, and once a store is full, new cursors fail.", chosen.name));
    }
    if wishes.credentials_secret.is_some() && !chosen.is_own() {
        notes.push(format!(
            "--credentials-secret has no effect, because setup did not make policy {}.",
            chosen.name
        ));
    }
    if sidecar::operator(live).is_none() {
        notes.push("With your rights, no running operator was seen to watch this namespace. If there is none, the policy never becomes Guarded.".into());
    }
    let mut owners = live.workload.metadata.owner_references.iter().flatten();
    if let Some(owner) = owners.find(|owner| owner.controller == Some(true))
        && Owned::of(&live.workload.metadata).is_nothing()
    {
        notes.push(format!(
            "{} {} controls this workload, and may take the change back.",
            owner.kind, owner.name
        ));
    }
    notes
}

fn notes_on_volumes(live: &Live, addition: &Addition, wishes: &Wishes) -> Vec<String> {
    const EVICTS: &str = "The store is on an emptyDir, so the kubelet may evict a broker that fills it while the guard cannot act.";
    let mut notes = Vec::new();
    let broker = (live.workload.pod.containers.iter()).find(|it| it.name == addition.broker);
    let covered = broker.and_then(|it| pod::mount_over(it, &addition.directories.data));
    if let Some(mount) = covered.filter(|it| !VOLUMES.contains(&it.name.as_str()))
        && !matches!(addition.store, Store::Kept(_))
    {
        notes.push(format!("The store moves off the volume {}, which has no size. What is stored there stays, unseen, and brokers that share it will no longer see each other's cursors.", mount.name));
    }
    match &addition.store {
        Store::Claim { .. } => {}
        Store::EmptyDir { .. } => notes.push(EVICTS.into()),
        Store::Kept(mount) => {
            let name = &mount.name;
            let volume = pod::volume(&live.workload.pod, name);
            let empty_dir = volume.and_then(|volume| volume.empty_dir.as_ref());
            if empty_dir.is_some_and(|dir| dir.medium.as_deref() != Some("Memory")) {
                notes.push(EVICTS.into());
            }
            if wishes.shape_the_volume() {
                notes.push(format!("--size, --storage-class and --empty-dir have no effect, because the store keeps its volume {name}."));
            }
            if addition.kept_temp.iter().any(|temp| temp.name == *name) {
                notes.push(format!("The temporary directory is mounted from {name} too. If that fills, Pinot leaves files there that nothing removes: remove that mount, and run setup again."));
            }
        }
    }
    notes
}
