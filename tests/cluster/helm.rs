//! A release from install to uninstall. Each test has a cluster of its own, since it owns the CRDs.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use testkit::cluster::{
    ControlPlane, Kind, Namespace, Output, RELEASE, assert_has, chart, eventually, is_final,
    scratch, text,
};
use testkit::pinot::{Broker, Response};

/// One version of Helm in an empty cluster, with one broker.
struct Site {
    helm: &'static str,
    ns: Namespace,
    broker: Broker,
}

impl Site {
    async fn new(helm: &'static str) -> Self {
        let ns = Namespace::on(&ControlPlane::start().await, "pinot").await;
        let broker = ns.broker(20, 5).await;
        Self { helm, ns, broker }
    }

    async fn helm(&self, args: &[&str]) -> String {
        self.ns.tool(self.helm, args).await.succeeded()
    }

    async fn deploy(&self, chart: &str, values: Value) {
        let values = Namespace::file(&values.to_string());
        self.helm(&[
            "upgrade",
            "--install",
            RELEASE,
            chart,
            "--reset-values",
            "--values",
            &values,
            "--wait",
            "--timeout=2m",
        ])
        .await;
    }

    async fn package(&self, chart: &str) -> String {
        let folder = scratch().display().to_string();
        let said = self
            .helm(&["package", chart, "--destination", &folder])
            .await;
        said[said.find(&folder).expect("the package's path")..]
            .trim()
            .into()
    }

    /// Waits until the API server takes a policy's `history`, or until it does not.
    async fn until_history_is_known(&self, known: bool) {
        let patch = [
            "patch",
            "rsp/pinot",
            "--type=merge",
            "--dry-run=server",
            "--output=json",
            r#"--patch={"spec":{"history":{"failed":1}}}"#,
        ];
        eventually("the CRD to change", || async {
            let policy: Value = serde_json::from_str(&self.ns.kubectl(&patch).await).expect("JSON");
            (policy["spec"]["history"].is_object() == known)
                .then_some(())
                .ok_or(policy.to_string())
        })
        .await;
    }

    async fn lives_through(&self, older: &str, newer: &str) {
        self.deploy(older, json!({})).await;
        self.ns
            .policy(
                "pinot",
                json!({"interval": "1h", "limits": {"requestTimeout": "5m"}}),
            )
            .await;
        self.ns.until_ready("pinot").await;
        self.until_history_is_known(false).await;

        self.upgrades_in_mid_run(newer).await;
        self.until_history_is_known(true).await;

        self.helm(&["rollback", RELEASE, "1", "--wait"]).await;
        self.until_history_is_known(false).await;
        self.cleans("after-rollback").await;

        self.reinstalls_with_policies_intact(newer).await;
        self.cleans("after-reinstall").await;
    }

    async fn upgrades_in_mid_run(&self, chart: &str) {
        self.broker.add(50, Response::expired());
        self.broker.hold_deletes_after(10);
        self.ns
            .edit_policy("pinot", json!({"interval": "2h"}))
            .await;
        self.broker.until_held(1).await;
        let run = self.ns.until_running().await;

        self.deploy(chart, json!({})).await;

        assert_has(
            &self.ns.until_final(&run).await,
            json!({"phase": "Failed", "reason": "Interrupted"}),
        );
        self.broker.release();
        self.ns.until_ready("pinot").await;
        assert!(self.ns.list(Kind::RUN).await.iter().all(is_final));
        assert_eq!((self.broker.expired(), self.broker.live()), (0, 5));
    }

    async fn reinstalls_with_policies_intact(&self, chart: &str) {
        let before = self
            .ns
            .until(
                Kind::POLICY,
                "pinot",
                json!({"status": {"activeRun": null}}),
            )
            .await;
        self.helm(&["uninstall", RELEASE, "--wait"]).await;
        self.ns.until_count(Kind::POD, 1).await;

        self.deploy(chart, json!({})).await;

        let release = self.ns.release(RELEASE);
        release.leader().await;
        release.until_renewed(1).await;
        let after = self.ns.get(Kind::POLICY, "pinot").await;
        for part in [
            "/metadata/uid",
            "/spec",
            "/status/totals",
            "/status/scheduling",
            "/status/lastRun",
        ] {
            assert_eq!(after.pointer(part), before.pointer(part));
        }
    }

    async fn cleans(&self, run: &str) {
        // Only the broker's pod and the two new replicas are left, so nothing interrupts the run.
        self.ns.until_count(Kind::POD, 3).await;
        self.broker.add(7, Response::expired());
        let status = self.ns.run(run, json!({"policy": "pinot"})).await;
        assert_has(&status, json!({"phase": "Succeeded", "deleted": 7}));
    }

    async fn keeps_policies_as_the_values_have_them(&self) {
        let policy = |interval| json!({"spec": {"brokers": {"service": {"name": "pinot-broker"}}, "interval": interval}});
        let first = json!({"changed": policy("1h"), "dropped": policy("1h"), "kept": policy("1h")});
        self.deploy(&chart(), json!({"policies": first})).await;
        let uid = self.ns.until_ready("kept").await["metadata"]["uid"].take();
        assert_eq!((self.broker.expired(), self.broker.live()), (0, 5));
        self.ns.policy("by-hand", json!({"interval": "3h"})).await;

        let second = json!({"added": policy("1h"), "changed": policy("2h"), "kept": policy("1h")});
        self.deploy(&chart(), json!({"policies": second})).await;
        assert_eq!(
            self.policies().await,
            "added 1h, by-hand 3h, changed 2h, kept 1h"
        );
        assert_eq!(
            self.ns.get(Kind::POLICY, "kept").await["metadata"]["uid"],
            uid
        );

        self.helm(&["rollback", RELEASE, "1", "--wait"]).await;
        assert_eq!(
            self.policies().await,
            "by-hand 3h, changed 1h, dropped 1h, kept 1h"
        );

        self.deploy(&chart(), json!({"policies": {"kept": policy("1h")}}))
            .await;
        self.helm(&["uninstall", RELEASE, "--wait"]).await;
        assert_eq!(self.policies().await, "by-hand 3h");
    }

    /// The fields are new to the cluster in the same upgrade.
    async fn gives_a_policy_a_guard_in_a_list_of_namespaces(&self) {
        for team in ["a", "b", "c"] {
            self.ns.kubectl(&["create", "namespace", team]).await;
        }
        let deploy = async |chart: &str, namespaces: [&str; 2], mut spec: Value, flag: &str| {
            spec["brokers"] = json!({"service": {"name": "pinot-broker"}});
            let values = json!({"replicaCount": 0, "policies": {"pinot": {"namespaces": namespaces, "spec": spec}}});
            let values = format!("--values={}", Namespace::file(&values.to_string()));
            self.helm(&["upgrade", "--install", RELEASE, chart, &values, flag])
                .await;
            let each = "{.metadata.namespace}/{.metadata.name} {.spec.guard.capacity} {.spec.sharedStore};";
            let output = format!("--output=jsonpath={{range .items[*]}}{each}{{end}}");
            self.ns
                .kubectl(&["get", "rsp", "--all-namespaces", &output])
                .await
        };

        let first = deploy(&older_chart().await, ["a", "b"], json!({}), "--wait").await;
        assert_eq!(first, "a/pinot  ;b/pinot  ;");

        let guarded = json!({"guard": {"capacity": "10Gi"}, "sharedStore": true});
        // These namespaces have no brokers, so Helm must not wait for Ready.
        let second = deploy(&chart(), ["b", "c"], guarded, "--reset-values").await;
        assert_eq!(second, "b/pinot 10Gi true;c/pinot 10Gi true;");
    }

    /// The name and interval of each.
    async fn policies(&self) -> String {
        let show = |policy: &Value| {
            [
                text(&policy["metadata"]["name"]),
                text(&policy["spec"]["interval"]),
            ]
            .join(" ")
        };
        let policies: Vec<_> = self.ns.list(Kind::POLICY).await.iter().map(show).collect();
        policies.join(", ")
    }
}

/// A copy of the chart with another image, whose policies lack some fields.
async fn older_chart() -> String {
    let folder = scratch().join(RELEASE);
    let mut copy = Command::new("cp");
    copy.arg("-r").arg(chart()).arg(&folder);
    Output::of(copy).await.succeeded();
    let edit = |file: &str, change: fn(&mut Value)| {
        let yaml = fs::read_to_string(folder.join(file)).expect("a file of the chart");
        let mut value: Value = serde_yaml::from_str(&yaml).expect("YAML");
        change(&mut value);
        fs::write(folder.join(file), value.to_string()).expect("a writable copy");
    };
    edit("Chart.yaml", |chart| chart["appVersion"] = "0.0.1".into());
    edit("files/crds/responsestorepolicies.yaml", |crd| {
        let spec =
            &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
        spec["x-kubernetes-validations"] = json!([]);
        let fields = spec["properties"].as_object_mut().expect("a spec");
        for field in ["history", "guard", "sharedStore"] {
            fields.remove(field).expect(field);
        }
    });
    folder.display().to_string()
}

#[tokio::test]
async fn helm_3_installs_upgrades_rolls_back_and_reinstalls_from_the_folder() {
    Site::new("helm3")
        .await
        .lives_through(&older_chart().await, &chart())
        .await;
}

#[tokio::test]
async fn helm_4_installs_upgrades_rolls_back_and_reinstalls_from_the_folder() {
    Site::new("helm")
        .await
        .lives_through(&older_chart().await, &chart())
        .await;
}

#[tokio::test]
async fn helm_3_installs_upgrades_rolls_back_and_reinstalls_from_a_package() {
    let site = Site::new("helm3").await;
    site.lives_through(
        &site.package(&older_chart().await).await,
        &site.package(&chart()).await,
    )
    .await;
}

#[tokio::test]
async fn helm_4_installs_upgrades_rolls_back_and_reinstalls_from_a_package() {
    let site = Site::new("helm").await;
    site.lives_through(
        &site.package(&older_chart().await).await,
        &site.package(&chart()).await,
    )
    .await;
}

#[tokio::test]
async fn helm_3_keeps_policies_as_the_values_have_them_from_the_first_install() {
    Site::new("helm3")
        .await
        .keeps_policies_as_the_values_have_them()
        .await;
}

#[tokio::test]
async fn helm_4_keeps_policies_as_the_values_have_them_from_the_first_install() {
    Site::new("helm")
        .await
        .keeps_policies_as_the_values_have_them()
        .await;
}

#[tokio::test]
async fn helm_3_gives_a_policy_a_guard_in_a_list_of_namespaces() {
    Site::new("helm3")
        .await
        .gives_a_policy_a_guard_in_a_list_of_namespaces()
        .await;
}

#[tokio::test]
async fn helm_4_gives_a_policy_a_guard_in_a_list_of_namespaces() {
    Site::new("helm")
        .await
        .gives_a_policy_a_guard_in_a_list_of_namespaces()
        .await;
}
