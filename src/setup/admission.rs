//! Asks the API server, in dry runs, whether it would take the brokers' future pods.
//!
//! It accepts a workload whose pods it will refuse, and the controller then deletes a broker that it
//! cannot make again. Only a dry run of the pod itself shows that.

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::api::{
    core::v1::{PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, Pod, PodSpec, Volume},
    storage::v1::StorageClass,
};
use kube::{
    Api,
    api::{ListParams, ObjectMeta},
};

use super::{
    namespace::{Namespace, Write},
    plan::DATA_VOLUME,
    pod,
    quota::Growth,
    workload::Workload,
};
use crate::apiserver::call;

/// Checks the change from `present` to `future`, and returns notes for the user.
pub async fn check(
    namespace: &Namespace,
    present: &Workload,
    future: &Workload,
) -> anyhow::Result<Vec<String>> {
    let class = match claim_of(future) {
        Some(claim) => Some(admitted_class(namespace, &claim).await?),
        None => None,
    };
    let growth = Growth {
        before: &present.pod,
        after: &future.pod,
        replicas: future.replicas,
        default_class: class.as_deref(),
    };
    growth.ensure_it_fits(&namespace.list(&ListParams::default()).await?)?;

    let admitted = match namespace.create(&pod_of(future), Write::DryRun).await {
        Ok(pod) => pod,
        Err(error) if error.is_over_quota() => bail!(
            "the brokers' new pod would be refused: {error}. To check that pod, setup needs room in the quota for one more broker"
        ),
        Err(error) => bail!("the brokers' new pod would be refused: {error}"),
    };
    ensure_sidecar_is_whole(&future.pod, &admitted.spec.unwrap_or_default())?;
    match class {
        Some(class) => notes_on_class(namespace, &class).await,
        None => Ok(Vec::new()),
    }
}

fn generated_name(workload: &Workload) -> Option<String> {
    Some(format!("{}-", workload.target.name))
}

/// The claim that Kubernetes will make for each pod's store.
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
    Pod {
        metadata: ObjectMeta {
            generate_name: generated_name(workload),
            labels: workload.pod_metadata.labels.clone(),
            annotations: workload.pod_metadata.annotations.clone(),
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
            "the store's claim would be refused: {error}. For its trial pod, setup needs room in the quota for one more claim"
        ),
        admitted => admitted.context("the store's claim would be refused")?,
    };
    (admitted.spec.and_then(|spec| spec.storage_class_name)).context(
        "the cluster has no default storage class: pass --storage-class, or --empty-dir to use the node's disk",
    )
}

async fn notes_on_class(namespace: &Namespace, name: &str) -> anyhow::Result<Vec<String>> {
    let classes = Api::<StorageClass>::all(namespace.client.clone());
    let class = match call(classes.get(name)).await {
        Ok(class) => class,
        Err(error) if error.is_not_found() => bail!(
            "there is no storage class {name}: `kubectl get storageclass` lists those that you can pass as --storage-class"
        ),
        // Few users may read what is not in a namespace. The trial pod shows whether the class works.
        Err(error) if error.code() == Some(403) => return Ok(Vec::new()),
        Err(error) => return Err(anyhow!("cannot read storage class {name}: {error}")),
    };
    let mut notes = Vec::new();
    if class.reclaim_policy.as_deref() == Some("Retain") {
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

/// A webhook may rewrite the image or add to the sidecar, but must take nothing away.
fn ensure_sidecar_is_whole(sent: &PodSpec, admitted: &PodSpec) -> anyhow::Result<()> {
    let Some(sent) = pod::sidecar(sent) else {
        return Ok(());
    };
    let mut containers = admitted.init_containers.iter().flatten();
    let lost = match containers.find(|it| it.name == sent.name) {
        None => Some("the sidecar"),
        Some(kept) if kept.restart_policy != sent.restart_policy => {
            Some("the sidecar's restartPolicy, without which no broker would start,")
        }
        Some(kept) if kept.args != sent.args => Some("the sidecar's arguments"),
        Some(kept) => {
            let is_kept = |mount| pod::mounts(kept).any(|it| it == mount);
            (!pod::mounts(sent).all(is_kept)).then_some("a mount of the sidecar")
        }
    };
    ensure!(
        lost.is_none(),
        "admission removes {} from the brokers' new pod: find the webhook with `kubectl get mutatingwebhookconfigurations`, and upgrade it or exempt these pods",
        lost.unwrap_or_default()
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn admit(change: impl Fn(&mut Value)) -> Result<(), String> {
        let sent = json!({"containers": [], "initContainers": [{
            "name": "response-store",
            "args": ["sidecar"],
            "restartPolicy": "Always",
            "volumeMounts": [{"name": "data", "mountPath": "/data", "readOnly": true}],
        }]});
        let mut admitted = sent.clone();
        change(&mut admitted["initContainers"][0]);
        ensure_sidecar_is_whole(&from_value(sent).unwrap(), &from_value(admitted).unwrap())
            .map_err(|error| error.to_string())
    }

    #[test]
    fn admission_may_change_the_image_but_must_keep_the_sidecar_whole() {
        assert_eq!(admit(|it| it["image"] = "mirror/sidecar".into()), Ok(()));
        for (field, named) in [
            ("restartPolicy", "restartPolicy"),
            ("args", "arguments"),
            ("volumeMounts", "a mount"),
        ] {
            let refusal = admit(|it| it[field] = Value::Null).unwrap_err();
            assert!(refusal.contains(named), "{refusal}");
        }
        assert!(admit(|it| it["name"] = "other".into()).is_err());
    }
}
