//! Brokers whose sidecar was added by hand, through the values of Pinot's chart.

use std::fs;

use serde_json::{Value, json};

use super::programs::settings;
use super::{BrokerPod, Site, images};
use crate::cluster::Signal;

/// Those values' `broker`, with the node's image.
pub fn sidecar_by_hand() -> Value {
    let values = fs::read_to_string(settings("sidecar-by-hand.yaml")).expect("the values");
    let mut values: Value = serde_yaml::from_str(&values).expect("YAML");
    let image = format!("response-store-operator:{}", images::TAG);
    values["broker"]["initContainers"][0]["image"] = image.into();
    values["broker"].take()
}

/// Adds their volumes and sidecar to a broker's pod. The store is on this `emptyDir`.
pub(super) fn add_to(pod: &mut Value, empty_dir: Value) {
    let (mut broker, spec) = (sidecar_by_hand(), &mut pod["spec"]);
    broker["persistence"]["extraVolumes"][0]["emptyDir"] = empty_dir;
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
        self.policy("pinot", json!({"guard": {}, "sidecar": sidecar}))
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
