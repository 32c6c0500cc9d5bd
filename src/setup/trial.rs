//! The trial pod, which shows that the image can be pulled and the volume can be made.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use k8s_openapi::{
    api::core::v1::{
        Affinity, Container, EmptyDirVolumeSource, PersistentVolumeClaim, Pod, PodSpec, Probe,
        TCPSocketAction, Volume,
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{
    ResourceExt,
    api::{ListParams, ObjectMeta},
};
use tokio::time::{Instant, sleep};

use super::{
    namespace::{Write, is_transient},
    pod::{self, SIDECAR, VOLUMES},
    session::{PAUSE, Session},
    trouble,
    workload::Workload,
};
use crate::{api::ApiDuration, discovery::readiness};

/// The pod's only label, so that no Service selects it and no controller adopts it.
const LABEL: &str = "responsestore.dev/trial";
/// How long a deleted pod and its PVC may take to go.
const REMOVAL: Duration = Duration::from_secs(120);

pub struct Trial<'a> {
    pub session: &'a Session<'a>,
    /// The workload as it is going to be.
    pub future: &'a Workload,
}

impl Trial<'_> {
    /// Runs the pod, and removes it however that ends.
    pub async fn run(&self, interrupted: impl Future<Output = ()>) -> anyhow::Result<()> {
        self.session
            .user
            .waiting("waiting for the trial pod".into());
        let outcome = tokio::select! {
            outcome = self.start() => outcome,
            () = interrupted => Err(anyhow!("interrupted")),
        };
        self.session.user.waiting("removing the trial pod".into());
        match (outcome, self.remove().await) {
            (Err(failure), Err(left)) => bail!("{failure:#}\nAlso, {left:#}"),
            (outcome, removed) => outcome.and(removed),
        }
    }

    /// Waits until the sidecar listens.
    async fn start(&self) -> anyhow::Result<()> {
        // A setup that was killed has left its pod.
        self.remove().await?;
        let pod = trial_pod(self.future, self.session.timeout)?;
        let mut pod = match self.session.namespace.create(&pod, Write::Real).await {
            // It lacks the brokers' labels and owner, so rules that admit them may well refuse it.
            Err(error) if matches!(error.code(), Some(400 | 403 | 422)) => {
                (self.session.user).warn(&format!(
                    "Going on without the trial pod, which was refused: {error}"
                ));
                return Ok(());
            }
            created => created.context("cannot create the trial pod")?,
        };
        let deadline = Instant::now() + self.session.timeout;
        while !readiness::is_ready(&pod) {
            if readiness::trouble(&pod).is_some_and(|trouble| trouble.is_final) {
                let cause = trouble::explain(&self.session.namespace, &pod).await;
                bail!("the trial pod failed: {cause}");
            }
            if Instant::now() >= deadline {
                let cause = trouble::explain(&self.session.namespace, &pod).await;
                bail!(
                    "the trial pod did not start within {}: {cause}",
                    ApiDuration(self.session.timeout)
                );
            }
            sleep(PAUSE).await;
            match self.session.namespace.get(&pod.name_any()).await {
                Err(error) if is_transient(&error) => {}
                latest => pod = latest?.context("somebody deleted the trial pod")?,
            }
        }
        self.session
            .done("A trial pod ran the sidecar with its volumes");
        Ok(())
    }

    /// Deletes the pod, and waits until it and its PVC no longer count against a quota.
    async fn remove(&self) -> anyhow::Result<()> {
        let selector = format!(
            "{LABEL}={}",
            self.future.metadata.uid.as_deref().unwrap_or_default()
        );
        let labelled = ListParams::default().labels(&selector);
        let deadline = Instant::now() + REMOVAL;
        loop {
            let pods: Vec<Pod> = self.session.namespace.list(&labelled).await?;
            let claims: Vec<PersistentVolumeClaim> = self.session.namespace.list(&labelled).await?;
            if pods.is_empty() && claims.is_empty() {
                return Ok(());
            }
            if Instant::now() >= deadline {
                let namespace = &self.session.namespace.name;
                bail!(
                    "the trial pod or its PVC will not go: see `kubectl get pod,pvc -n {namespace} -l {selector}`"
                );
            }
            for pod in pods
                .iter()
                .filter(|it| it.metadata.deletion_timestamp.is_none())
            {
                self.session.namespace.delete(pod).await?;
            }
            sleep(PAUSE).await;
        }
    }
}

/// The sidecar alone, with its volumes, on a node that a broker could have.
fn trial_pod(future: &Workload, timeout: Duration) -> anyhow::Result<Pod> {
    let broker = future.pod.clone();
    let sidecar = pod::sidecar(&future.pod).context("admission removes the sidecar")?;
    let labelled = ObjectMeta {
        labels: Some(
            [(
                LABEL.into(),
                future.metadata.uid.clone().unwrap_or_default(),
            )]
            .into(),
        ),
        ..ObjectMeta::default()
    };
    let mut volumes = Vec::from_iter(pod::mounts(sidecar).map(|it| volume(&future.pod, &it.name)));
    volumes.dedup();
    let ephemeral = volumes.iter_mut().filter_map(|it| it.ephemeral.as_mut());
    for claim in ephemeral.filter_map(|it| it.volume_claim_template.as_mut()) {
        claim.metadata = Some(labelled.clone());
    }
    let listens = Probe {
        tcp_socket: Some(TCPSocketAction {
            port: IntOrString::String(SIDECAR.into()),
            host: None,
        }),
        period_seconds: Some(1),
        ..Probe::default()
    };
    let spec = PodSpec {
        containers: vec![Container {
            restart_policy: None,
            readiness_probe: Some(listens),
            ..sidecar.clone()
        }],
        volumes: Some(volumes),
        restart_policy: Some("Never".into()),
        termination_grace_period_seconds: Some(1),
        // It ends by itself if setup is killed.
        active_deadline_seconds: Some(timeout.as_secs() as i64 + 60),
        affinity: broker.affinity.map(|affinity| Affinity {
            node_affinity: affinity.node_affinity,
            ..Affinity::default()
        }),
        node_selector: broker.node_selector,
        tolerations: broker.tolerations,
        scheduler_name: broker.scheduler_name,
        runtime_class_name: broker.runtime_class_name,
        security_context: broker.security_context,
        service_account_name: broker.service_account_name,
        image_pull_secrets: broker.image_pull_secrets,
        ..PodSpec::default()
    };
    Ok(Pod {
        metadata: ObjectMeta {
            generate_name: Some(format!("{SIDECAR}-trial-")),
            ..labelled
        },
        spec: Some(spec),
        status: None,
    })
}

/// A volume that `setup` did not add is in use by a broker, so an empty one stands in for it.
fn volume(spec: &PodSpec, name: &str) -> Volume {
    match pod::volume(spec, name).filter(|_| VOLUMES.contains(&name)) {
        Some(own) => own.clone(),
        None => Volume {
            name: name.into(),
            empty_dir: Some(EmptyDirVolumeSource::default()),
            ..Volume::default()
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_trial_pod_goes_where_a_broker_would_but_shares_no_label_and_no_claim_with_one() {
        let mounts = json!([{"name": "kept", "mountPath": "/data"}]);
        let template = json!({
            "metadata": {"labels": {"component": "broker"}},
            "spec": {
                "containers": [{"name": "broker"}],
                "initContainers": [{"name": "keystore"}, {"name": SIDECAR, "volumeMounts": mounts}],
                "volumes": [{"name": "kept", "persistentVolumeClaim": {"claimName": "store"}}],
                "nodeSelector": {"pool": "pinot"},
                "imagePullSecrets": [{"name": "registry"}],
            },
        });
        let deployment =
            json!({"metadata": {"uid": "u"}, "spec": {"selector": {}, "template": template}});
        let future = Workload::of_deployment(from_value(deployment).unwrap());

        let pod = json!(trial_pod(&future, Duration::from_secs(1)).unwrap());

        assert_eq!(pod["metadata"]["labels"], json!({LABEL: "u"}));
        assert_eq!(
            pod["spec"]["volumes"],
            json!([{"name": "kept", "emptyDir": {}}])
        );
        assert_eq!(pod["spec"]["containers"][0]["name"], SIDECAR);
        assert!(pod["spec"]["initContainers"].is_null());
        for field in ["nodeSelector", "imagePullSecrets"] {
            assert_eq!(pod["spec"][field], template["spec"][field]);
        }
    }
}
