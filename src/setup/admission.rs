//! Asks the API server, in dry runs, whether it would take the brokers' future pods.
//!
//! A refusal here saves the restart that taking the change back would cost. The dry runs are admitted
//! as the user and not as the workload's controller, so passing them proves nothing.

use anyhow::{Context, bail, ensure};
use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, Pod, Volume},
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::api::{ListParams, ObjectMeta};

use super::{
    namespace::{Namespace, Write},
    pod::{self, DATA_VOLUME},
    quota::Growth,
    workload::Workload,
};

/// Checks the change from `present` to `future`, and returns notes for the user.
pub async fn check(
    namespace: &Namespace,
    present: &Workload,
    future: &Workload,
) -> anyhow::Result<Vec<String>> {
    let (mut class, mut notes) = (None, Vec::new());
    if let Some(claim) = claim_of(future) {
        let name = admitted_class(namespace, &claim).await?;
        let is_named = claim.spec.is_some_and(|it| it.storage_class_name.is_some());
        notes = check_class(namespace, &name, is_named).await?;
        class = Some(name);
    }
    let growth = Growth {
        before: &present.pod,
        after: &future.pod,
        replicas: future.replicas,
        default_class: class.as_deref(),
    };
    growth.ensure_it_fits(&namespace.list(&ListParams::default()).await?)?;

    match namespace.create(&pod_of(future), Write::DryRun).await {
        // A quota counts this pod beside the broker whose place it is going to take.
        Err(error) if !error.is_over_quota() => {
            bail!("the brokers' new pod would be refused: {error}")
        }
        _ => Ok(notes),
    }
}

fn generated_name(workload: &Workload) -> Option<String> {
    Some(format!("{}-", workload.target.name))
}

/// The PVC that Kubernetes will make for each pod's store.
fn claim_of(workload: &Workload) -> Option<PersistentVolumeClaim> {
    let ephemeral = pod::volume(&workload.pod, DATA_VOLUME)?
        .ephemeral
        .as_ref()?;
    Some(PersistentVolumeClaim {
        metadata: ObjectMeta {
            generate_name: generated_name(workload),
            ..ObjectMeta::default()
        },
        spec: Some(ephemeral.volume_claim_template.clone()?.spec),
        status: None,
    })
}

/// The pod that the workload's controller will make.
fn pod_of(workload: &Workload) -> Pod {
    let mut spec = workload.pod.clone();
    let volumes = spec.volumes.get_or_insert_default();
    volumes.retain(|volume| !workload.claim_templates.contains(&volume.name));
    volumes.extend(workload.claim_templates.iter().map(|name| Volume {
        name: name.clone(),
        persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
            claim_name: format!("{name}-{}-0", workload.target.name),
            read_only: None,
        }),
        ..Volume::default()
    }));
    let kind = workload.target.kind.resource();
    let owner = OwnerReference {
        api_version: kind.api_version,
        kind: kind.kind,
        name: workload.target.name.clone(),
        uid: workload.metadata.uid.clone().unwrap_or_default(),
        controller: Some(true),
        block_owner_deletion: None,
    };
    Pod {
        metadata: ObjectMeta {
            generate_name: generated_name(workload),
            labels: workload.pod_metadata.labels.clone(),
            annotations: workload.pod_metadata.annotations.clone(),
            owner_references: Some(vec![owner]),
            ..ObjectMeta::default()
        },
        spec: Some(spec),
        status: None,
    }
}

async fn admitted_class(
    namespace: &Namespace,
    claim: &PersistentVolumeClaim,
) -> anyhow::Result<String> {
    let admitted = match namespace.create(claim, Write::DryRun).await {
        Err(error) if error.is_over_quota() => bail!(
            "the store's PVC would be refused: {error}. For its trial pod, setup needs room in the quota for one more PVC"
        ),
        admitted => admitted.context("the store's PVC would be refused")?,
    };
    (admitted.spec.and_then(|spec| spec.storage_class_name)).context(
        "the cluster has no default storage class: pass --storage-class, or --empty-dir to use the node's disk",
    )
}

/// `is_named` is false for the cluster's default class, which the user has not chosen.
async fn check_class(
    namespace: &Namespace,
    name: &str,
    is_named: bool,
) -> anyhow::Result<Vec<String>> {
    let Some(class) = namespace.storage_class(name).await? else {
        return Ok(Vec::new());
    };
    let mut notes = Vec::new();
    if class.reclaim_policy.as_deref() == Some("Retain") {
        ensure!(
            is_named,
            "the default storage class {name} retains its volumes, so every restart of a broker would leave query results behind: pass --storage-class with a class that deletes them, or with {name} to accept that"
        );
        notes.push(format!("Storage class {name} retains its volumes, so the trial pod and every restart of a broker will leave one behind."));
    }
    if ["local-path", "hostpath", "nfs", "efs"]
        .iter()
        .any(|it| class.provisioner.contains(it))
    {
        notes.push(format!("Storage class {name} may not enforce a volume's size. If it does not, only the guard limits the store."));
    }
    Ok(notes)
}
