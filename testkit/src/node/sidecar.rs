//! Brokers in the shape of `examples/pinot-values.yaml`.

use std::fs;

use serde_json::{Value, json};

use super::{BrokerPod, Site, images};
use crate::cluster::{Signal, repository};

/// Adds the example's volumes and sidecar to a broker's pod. The store is on this `emptyDir`.
pub(super) fn add_to(pod: &mut Value, empty_dir: Value) {
    let example = fs::read_to_string(repository().join("examples/pinot-values.yaml"));
    let example: Value = serde_yaml::from_str(&example.expect("the example")).expect("YAML");
    let (mut broker, spec) = (example["broker"].clone(), &mut pod["spec"]);
    broker["persistence"]["extraVolumes"][0]["emptyDir"] = empty_dir;
    broker["initContainers"][0]["image"] =
        format!("response-store-operator:{}", images::TAG).into();
    // Several of these pods share two cores.
    broker["initContainers"][0]["resources"]["requests"]["cpu"] = "100m".into();
    let append = |to: &mut Value, more: &Value| {
        let more = more.as_array().expect("a list").clone();
        to.as_array_mut().expect("a list").extend(more);
    };
    append(&mut spec["volumes"], &broker["persistence"]["extraVolumes"]);
    append(
        &mut spec["containers"][0]["volumeMounts"],
        &broker["persistence"]["extraVolumeMounts"],
    );
    spec["containers"][0]["resources"]["limits"].take();
    spec["initContainers"] = broker["initContainers"].take();
}

impl Site {
    /// The operator, and `pinot-broker-0` with a sidecar and a volume of this size, under a guard.
    pub async fn broker_with_sidecar(&self, size: &str) -> BrokerPod<'_> {
        self.broker_with_sidecar_on(json!({"sizeLimit": size}))
            .await
    }

    /// The same, on any `emptyDir`.
    pub async fn broker_with_sidecar_on(&self, empty_dir: Value) -> BrokerPod<'_> {
        self.sidecar_token().await;
        let broker = self.real_broker_beside_sidecar("pinot-broker-0", empty_dir);
        let (broker, ()) =
            tokio::join!(broker, self.install_operator(json!({"logLevel": "debug"})));
        let sidecar = json!({"tokenSecret": "response-store-sidecar"});
        self.policy(
            "pinot",
            json!({"guard": {"capacity": "auto"}, "sidecar": sidecar}),
        )
        .await;
        self.until_condition("pinot", "Guarded", "True").await;
        broker
    }

    /// Kills a pod's sidecar, if it is running.
    pub async fn kill_sidecar(&self, pod: &str) {
        if let Some(process) = self.first_process(pod, "initContainerStatuses").await {
            let _ = rustix::process::kill_process(process, Signal::KILL);
        }
    }
}
