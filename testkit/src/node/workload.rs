//! Brokers that Helm installs as the workload `pinot-broker`, and the verbs for `setup`.

use std::process::Command;

use serde_json::{Value, json};

use super::programs::settings;
use super::{Site, broker, images};
use crate::cluster::{Kind, Namespace, Output, operator_binary};
use crate::pinot::Authority;
use crate::real::{key_stores, write_keys};

/// `StatefulSet`.
pub const STATEFUL_SET: Kind = Kind("apps/v1", "StatefulSet");
/// `PersistentVolumeClaim`.
pub const CLAIM: Kind = Kind("v1", "PersistentVolumeClaim");

/// The chart's folder. `values.yaml` there has its values.
pub fn brokers_chart() -> String {
    settings("brokers").display().to_string()
}

impl Namespace {
    /// Lets its pods be what Pod Security `restricted` forbids.
    pub async fn allow_any_pod(&self) {
        let labels = json!({"pod-security.kubernetes.io/enforce": "privileged"});
        let namespace = format!("/api/v1/namespaces/{}", self.name());
        let patch = json!({"metadata": {"labels": labels}});
        let patched = self.api().patch(&namespace, &patch).await;
        patched.expect("a namespace");
    }

    /// Has `helm` or `helm3` install `testkit/node/brokers` as the release `pinot`, or change some of its values.
    pub async fn helm_brokers(&self, helm: &str, values: Value) {
        self.allow_any_pod().await;
        let (chart, values) = (brokers_chart(), Self::file(&values.to_string()));
        let upgrade = ["upgrade", "--install", "--reuse-values", "pinot", &chart];
        let args = [&upgrade[..], &["--values", &values]].concat();
        self.tool(helm, &args).await.succeeded();
    }

    /// What `helm template` gives for that chart.
    pub async fn rendered_brokers(&self, values: Value) -> String {
        let (chart, values) = (brokers_chart(), Self::file(&values.to_string()));
        let template = ["template", "pinot", &chart, "--values", &values];
        self.tool("helm", &template).await.succeeded()
    }

    /// The spec of the pods of StatefulSet `pinot-broker`.
    pub async fn broker_template(&self) -> Value {
        self.get(STATEFUL_SET, "pinot-broker").await["spec"]["template"]["spec"].take()
    }

    /// Runs `setup` as an administrator, with no terminal. No flag has a space in it.
    pub async fn setup(&self, flags: &str) -> Output {
        let mut command = Command::new(operator_binary());
        command.env_clear().env("KUBECONFIG", self.kubeconfig());
        command.arg("setup").args(flags.split_whitespace());
        let output = Output::of(command).await;
        println!("$ setup {flags}\n{}{}", output.stdout, output.stderr);
        output
    }

    /// Sets a quota that has room for so many pods, and waits until it counts.
    pub async fn limit_pods(&self, count: u32) {
        let (quota, hard) = (
            Kind("v1", "ResourceQuota"),
            json!({"pods": count.to_string()}),
        );
        self.apply(quota, "pods", json!({"spec": {"hard": hard}}))
            .await;
        self.until(quota, "pods", json!({"status": {"hard": hard}}))
            .await;
    }

    /// The names of the policies, claims, Secrets and trial pods that `setup` may have made.
    pub async fn traces_of_setup(&self) -> String {
        let made = ["get", "rsp,pvc,secret,pod", "--output=name"];
        let made = self.kubectl(&made).await;
        let is_others = |name: &&str| {
            [
                "secret/sh.helm",
                "pod/pinot-broker",
                "pod/response-store-operator",
            ]
            .iter()
            .any(|prefix| name.starts_with(prefix))
        };
        Vec::from_iter(made.lines().filter(|name| !is_others(name))).join(" ")
    }
}

/// The chart's values for one real broker with these settings.
pub async fn real_broker_values(settings: &str) -> Value {
    let mut pod = broker::plain_pod(settings).await;
    json!({
        "broker": pod["spec"]["containers"][0].take(),
        "volumes": pod["spec"]["volumes"].take(),
    })
}

impl Site {
    /// Installs so many real brokers, and waits until they are ready.
    pub async fn real_brokers(&self, replicas: u32) {
        let mut values = real_broker_values("").await;
        values["replicas"] = replicas.into();
        self.change_brokers(values).await;
    }

    /// Installs one that has HTTPS on port 8443 too, with a certificate for the name `pinot-broker`.
    pub async fn real_broker_on_https(&self, authority: &Authority) {
        let keys = write_keys(authority, "pinot-broker");
        let listeners = "pinot.broker.client.access.protocols";
        let listener = format!("{listeners}=https {listeners}.https.port=8443");
        let settings = format!("{listener} {}", key_stores(&keys).await.join(" "));
        let mut values = real_broker_values(&settings).await;
        for (list, item) in [
            (
                "/volumes",
                json!({"name": "keys", "hostPath": {"path": keys}}),
            ),
            (
                "/broker/volumeMounts",
                json!({"name": "keys", "mountPath": keys}),
            ),
        ] {
            let list = values.pointer_mut(list).and_then(Value::as_array_mut);
            list.expect("a list").push(item);
        }
        self.change_brokers(values).await;
    }

    /// Installs brokers that are no Pinot, and start at once. Each is ready if `script` succeeds.
    pub async fn stand_in_brokers(&self, script: &str, mut values: Value) {
        let script =
            format!("{script} && /busybox touch /keystore/ready && exec /busybox sleep inf");
        let is_ready = json!({"command": ["/busybox", "test", "-e", "/keystore/ready"]});
        let broker = &mut values["broker"];
        broker["image"] = images::BROKER.into();
        broker["command"] = json!(["/busybox", "sh", "-c", script]);
        broker["readinessProbe"] =
            json!({"exec": is_ready, "periodSeconds": 1, "timeoutSeconds": 20});
        broker["resources"]["limits"]["cpu"] = "100m".into();
        self.change_brokers(values).await;
    }

    /// Has Helm change some values, and waits until the brokers have been replaced.
    pub async fn change_brokers(&self, values: Value) {
        let kind = values["kind"].as_str().unwrap_or("StatefulSet");
        let workload = format!("{kind}/pinot-broker");
        self.helm_brokers("helm", values).await;
        self.kubectl(&["rollout", "status", &workload, "--timeout=4m"])
            .await;
    }

    /// Each broker pod's UID and restart counts, which change with any restart.
    pub async fn broker_lives(&self) -> String {
        let lives = "jsonpath={.items[*].metadata.uid} {.items[*]..restartCount}";
        let lives = [
            "get",
            "pods",
            "--selector=component=broker",
            "--output",
            lives,
        ];
        self.kubectl(&lives).await
    }
}
