//! Brokers that Helm installs as the workload `pinot-broker`, and the verbs for `setup`.

use std::process::Command;

use serde_json::{Value, json};

use super::programs::settings;
use super::{Site, broker, images};
use crate::cluster::{Kind, Namespace, Output, operator_binary};

/// `StatefulSet`.
pub const STATEFUL_SET: Kind = Kind("apps/v1", "StatefulSet");
/// `PersistentVolumeClaim`.
pub const CLAIM: Kind = Kind("v1", "PersistentVolumeClaim");

/// The chart's folder. `values.yaml` there has its values.
fn brokers_chart() -> String {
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

impl Site {
    /// Installs so many real brokers, and waits until they are ready.
    pub async fn real_brokers(&self, replicas: u32) {
        let mut pod = broker::plain_pod().await;
        let values = json!({
            "replicas": replicas,
            "broker": pod["spec"]["containers"][0].take(),
            "volumes": pod["spec"]["volumes"].take(),
        });
        self.change_brokers(values).await;
    }

    /// Installs brokers that are no Pinot, and start at once. Each is ready if `script` succeeds.
    pub async fn stand_in_brokers(&self, script: &str, mut values: Value) {
        let script =
            format!("{script} && /busybox touch /keystore/ready && exec /busybox sleep inf");
        let is_ready = json!({"command": ["/busybox", "test", "-e", "/keystore/ready"]});
        let broker = &mut values["broker"];
        broker["image"] = format!("busybox:{}", images::TAG).into();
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
