//! A plan's effects, in sentences.

use std::path::Path;

use k8s_openapi::api::{autoscaling::v2::HorizontalPodAutoscaler, core::v1::Container};
use kube::ResourceExt;

use super::{
    addition::{Addition, SAFE_TO_EVICT, Store, quantity},
    config::Config,
    policy::{Chosen, Place},
    sidecar::{self, Access},
    store,
};
use crate::{
    api::Scheme,
    setup::{
        live::{Live, Route},
        pod,
        wishes::Wishes,
        workload::{Strategy, Workload},
    },
};

/// What each pod of `workload` is going to have.
pub fn describe(addition: &Addition, workload: &Workload) -> Vec<String> {
    let target = &workload.target;
    let data = addition.directories.data.display();
    let volume = match &addition.store {
        Store::Claim { size, class } => {
            let class = class.as_ref().map(|class| format!("storage class {class}"));
            let class = class.unwrap_or("the default storage class".into());
            format!(
                "Give each broker a volume of {}, of {class}, at {data}.",
                quantity(*size)
            )
        }
        Store::EmptyDir { size } => {
            format!(
                "Give each broker an emptyDir of {} at {data}.",
                quantity(*size)
            )
        }
        Store::Kept(mount) => format!("Keep the volume {}, which holds {data}.", mount.name),
    };
    let temp = addition.directories.temp.display();
    let temp = match &addition.kept_temp {
        Some(mount) => format!("Keep the volume {} at {temp}.", mount.name),
        None => format!("Give each broker an emptyDir for temporary files at {temp}."),
    };
    let sidecar = format!(
        "Run the sidecar in the pods of {target}, from {}{}.",
        addition.image,
        if addition.has_tls { ", on HTTPS" } else { "" }
    );
    vec![sidecar, volume, temp]
}

/// What a change of its template does to a workload's brokers.
pub fn restart_warning(workload: &Workload) -> String {
    const LOSS: &str = "Cursors that are stored in a pod are lost with it.";
    match (workload.strategy, workload.replicas) {
        (Strategy::Held(why), _) => {
            format!("The brokers must restart, but the workload waits: {why}. {LOSS}")
        }
        (_, 1) => {
            format!("The only broker will restart, and queries may fail until it is back. {LOSS}")
        }
        (Strategy::AllAtOnce, count) => format!(
            "All {count} brokers will restart at once, and queries will fail until they are back. {LOSS}"
        ),
        (Strategy::Rolling, count) if workload.could_lose_another() => format!(
            "Only {} of the {count} brokers are ready, and those may restart first, so that queries fail. {LOSS}",
            workload.rollout.ready
        ),
        (Strategy::Rolling, count) => format!("The {count} brokers will restart in turn. {LOSS}"),
    }
}

/// `broker` is without what an earlier `setup` added.
pub fn on_volumes(
    live: &Live,
    broker: &Container,
    addition: &Addition,
    wishes: &Wishes,
) -> Vec<String> {
    const EVICTS: &str = "The store is on an emptyDir, so the kubelet may evict a broker that fills it while the guard cannot act.";
    let mut notes = Vec::new();
    if let Some(mount) = pod::mount_over(broker, &addition.directories.data)
        && live.own_sidecar().is_none()
        && !matches!(addition.store, Store::Kept(_))
    {
        notes.push(format!("The store moves off the volume {}, which has no size. What is stored there stays, unseen, and brokers that share it will no longer see each other's cursors.", mount.name));
    }
    match &addition.store {
        Store::Claim { .. } if store::can_write(live, broker) => {}
        Store::Claim { .. } => notes.push(format!(
            "Unless admission adds an fsGroup, every cursor will fail. The broker {}.",
            store::CANNOT_WRITE
        )),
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

pub fn on_others_sidecar(chosen: &Chosen, access: &Access) -> Vec<String> {
    let mut notes = vec![
        "The pods have a sidecar that setup did not add, so it leaves them as they are, whatever the flags say.".into(),
    ];
    if chosen.has_tls() && access.scheme == Scheme::Http {
        notes.push("That sidecar speaks plain HTTP beside brokers on HTTPS, so its token and the ids of live cursors are sent in the clear.".into());
    }
    notes
}

pub fn on_config(config: &Config, data_dir: &Path, wishes: &Wishes) -> Option<String> {
    match config.doubt() {
        Some(_) if wishes.data_dir.is_some() => None,
        Some(doubt) => Some(format!("The sidecar goes on watching {}. Pass --data-dir if the store is not there: setup cannot tell, because {doubt}.", data_dir.display())),
        None => config.other_data_dir(data_dir).map(|written| {
            format!("The broker's configuration puts the store in {}, and --data-dir does not move it. Unless something overrides that setting, the new volume will stay empty.", written.display())
        }),
    }
}

pub fn on_policy(live: &Live, chosen: &Chosen, place: &Place, wishes: &Wishes) -> Vec<String> {
    let (name, mut notes) = (&chosen.name, Vec::new());
    if place.is_shared && !chosen.existing.is_some_and(|it| it.spec.shares_store()) {
        notes.push(format!("The brokers share one PVC, so policy {name} gets sharedStore. It then deletes what departed brokers have left there too."));
    }
    if chosen.existing.is_some_and(|policy| policy.spec.is_dry()) {
        notes.push(format!("Policy {name} is dry and stays so: it deletes nothing, and once a store is full, new cursors fail."));
    }
    if wishes.credentials_secret.is_some() && !chosen.is_own {
        notes.push(format!(
            "--credentials-secret has no effect, because setup did not make policy {name}."
        ));
    }
    if live.route != Route::Manifests && sidecar::operator(live).is_none() {
        notes.push("With your rights, no running operator was seen to watch this namespace. If there is none, the policy never becomes Guarded.".into());
    }
    notes
}

/// What else follows from giving the pods this addition.
pub fn on_pods(live: &Live, broker: &Container, addition: &Addition) -> Vec<String> {
    let mut notes = Vec::new();
    let (empty_dirs, marked) = (addition.empty_dirs(), sidecar::safe_to_evict(live));
    if !empty_dirs.is_empty() {
        notes.push(
            "The pods have an emptyDir, so kubectl drain needs --delete-emptydir-data.".into(),
        );
    }
    if !addition.footprint.is_marked_safe_to_evict
        && !empty_dirs.iter().all(|it| marked.contains(it))
    {
        notes.push(format!("Add {} to the pods' annotation {SAFE_TO_EVICT}, or the cluster autoscaler will not remove their nodes.", empty_dirs.join(",")));
    }
    for autoscaler in live.own_autoscalers().filter(|it| divides_by_requests(it)) {
        let requests = &addition.resources()["requests"];
        let [cpu, memory] = ["cpu", "memory"].map(|it| requests[it].as_str().unwrap_or_default());
        notes.push(format!(
            "HorizontalPodAutoscaler {} divides by the requests of all containers, and the sidecar requests {cpu} and {memory}, so it will scale later. To count only the broker, give it a ContainerResource metric for container {}.",
            autoscaler.name_any(),
            broker.name
        ));
    }
    if let Some(image) = broker.image.as_ref().filter(|image| !is_pinned(image)) {
        notes.push(format!(
            "The broker's image {image} is not pinned, so a restart may change Pinot's version."
        ));
    }
    let mut owners = live.workload.metadata.owner_references.iter().flatten();
    if let Some(owner) = owners.find(|owner| owner.controller == Some(true)) {
        notes.push(format!(
            "{} {} controls this workload, and may take the change back.",
            owner.kind, owner.name
        ));
    }
    notes
}

/// With no metric, it scales on the utilization of CPU.
fn divides_by_requests(autoscaler: &HorizontalPodAutoscaler) -> bool {
    let metrics = Vec::from_iter(autoscaler.spec.iter().flat_map(|it| &it.metrics).flatten());
    let mut resources = metrics.iter().flat_map(|metric| &metric.resource);
    metrics.is_empty() || resources.any(|it| it.target.type_ == "Utilization")
}

fn is_pinned(image: &str) -> bool {
    let name = image.rsplit('/').next().unwrap_or(image);
    let tag = name.split_once(':').map_or("latest", |(_, tag)| tag);
    name.contains('@') || !["latest", "nightly"].iter().any(|it| tag.contains(it))
}
