//! What the chart renders for odd names and values, and under parent charts, with Helm 3 and 4.

use std::{fs, os::unix::fs::symlink};

use serde::Deserialize;
use serde_json::{Value, json};
use testkit::cluster::{Namespace, RELEASE, assert_has, chart, scratch, text};

const HELMS: [&str; 2] = ["helm3", "helm"];

/// A parent chart that has ours under `alias`, and these defaults.
fn parent(alias: &str, values: Value) -> String {
    let folder = scratch();
    let dependency = json!({"name": RELEASE, "version": "*", "alias": alias});
    let about = json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [dependency]});
    fs::write(folder.join("Chart.yaml"), about.to_string()).expect("a writable folder");
    fs::write(folder.join("values.yaml"), values.to_string()).expect("a writable folder");
    fs::create_dir(folder.join("charts")).expect("a writable folder");
    symlink(chart(), folder.join("charts").join(RELEASE)).expect("a link");
    folder.display().to_string()
}

fn object(manifest: &str, kind: &str) -> Value {
    serde_yaml::Deserializer::from_str(manifest)
        .map(|document| Value::deserialize(document).expect("YAML"))
        .find(|object| object["kind"] == kind)
        .unwrap_or_else(|| panic!("no {kind} in {manifest}"))
}

async fn pod(ns: &Namespace, helm: &str, args: &[&str]) -> Value {
    let manifest = ns.tool(helm, &[&["template"], args].concat()).await;
    object(&manifest.succeeded(), "Deployment")["spec"]["template"]["spec"].take()
}

#[tokio::test]
async fn a_tag_that_looks_like_a_number_stays_as_written_or_is_refused() {
    let ns = Namespace::new().await;
    let values = |tag| Namespace::file(&format!("image: {{repository: operator, tag: {tag}}}"));
    for helm in HELMS {
        for tag in ["20261225", "20261225120000", "0"] {
            let pod = pod(&ns, helm, &[&chart(), "--values", &values(tag)]).await;
            assert_eq!(pod["containers"][0]["image"], format!("operator:{tag}"));
        }
        let commit = ["template", &chart(), "--values", &values("1234e56")];
        let error = ns.tool(helm, &commit).await.failed();
        assert!(error.contains("put it in quotes"), "{error}");
    }
}

#[tokio::test]
async fn every_release_name_gives_objects_that_the_api_server_accepts() {
    let ns = Namespace::new().await;
    let values = json!({
        "crds": {"enabled": false},
        "metrics": {"dashboard": {"enabled": true}},
        // A dry run creates no account, and the pod of `helm test` is refused without one.
        "serviceAccount": {"create": false, "name": "default"},
    });
    let (ours, aliased) = (
        chart(),
        parent("Response_Store", json!({"Response_Store": values})),
    );
    let values = Namespace::file(&values.to_string());
    let longest = format!("{}.1", "9".repeat(51));
    for (helm, release, chart) in [
        ("helm3", "pinot.prod", &ours),
        ("helm", "1pinot", &ours),
        ("helm3", "true", &aliased),
        ("helm", &longest, &ours),
    ] {
        let template = ["template", release, chart, "--values", &values];
        let manifest = Namespace::file(&ns.tool(helm, &template).await.succeeded());

        let accepted = ns
            .kubectl(&["create", "--dry-run=server", "-f", &manifest])
            .await;

        assert!(accepted.contains("service/"), "{release}: {accepted}");
    }
}

#[tokio::test]
async fn a_valid_service_name_stays_and_the_alerts_follow_one_that_cannot() {
    let ns = Namespace::new().await;
    let mut names = Vec::new();
    for release in ["pinot-prod", "pinot.prod"] {
        let template = [
            "template",
            release,
            &chart(),
            "--set=metrics.prometheusRule.enabled=true",
        ];
        let manifest = ns.tool("helm", &template).await.succeeded();

        let name = object(&manifest, "Service")["metadata"]["name"].take();
        let rule = object(&manifest, "PrometheusRule")["spec"]["groups"][0]["rules"][0].take();
        assert!(
            text(&rule["expr"]).contains(&format!("job={name}")),
            "{rule}"
        );
        names.push(name);
    }
    assert_eq!(names[0], "pinot-prod-response-store-operator");
    assert_ne!(names[0], names[1]);
}

#[tokio::test]
async fn a_release_with_a_dot_in_its_name_leads() {
    let ns = Namespace::new().await;
    let values = format!(
        "--set=crds.enabled=false,replicaCount=1,watchNamespaces={{{}}}",
        ns.name()
    );

    ns.tool("helm", &["install", "1pinot.prod", &chart(), &values])
        .await
        .succeeded();

    ns.release("1pinot.prod-response-store-operator")
        .leader()
        .await;
}

#[tokio::test]
async fn a_parents_registry_and_pull_secrets_are_used() {
    let ns = Namespace::new().await;
    let global =
        json!({"imageRegistry": "mirror.example/all/", "imagePullSecrets": ["a", {"name": "b"}]});
    for (helm, repository) in [
        ("helm3", "team/operator"),
        ("helm", "registry.example:5000/team/operator"),
        ("helm", "mirror.example/all/team/operator"),
    ] {
        let ours = json!({"image": {"repository": repository, "tag": "v1"}, "imagePullSecrets": [{"name": "b"}, {"name": "c"}]});

        let pod = pod(
            &ns,
            helm,
            &[&parent("ours", json!({"global": global, "ours": ours}))],
        )
        .await;

        assert_eq!(
            pod["containers"][0]["image"],
            "mirror.example/all/team/operator:v1"
        );
        assert_eq!(
            pod["imagePullSecrets"],
            json!([{"name": "a"}, {"name": "b"}, {"name": "c"}])
        );
    }
}

#[tokio::test]
async fn a_parent_for_openshift_gets_a_pod_with_no_uid() {
    let ns = Namespace::new().await;
    let nulls = json!({"podSecurityContext": {"runAsUser": null, "runAsGroup": null}});
    let parent = parent("ours", json!({"ours": nulls}));
    for helm in HELMS {
        assert_has(
            &pod(&ns, helm, &[&parent]).await["securityContext"],
            json!({"runAsNonRoot": true, "runAsUser": null, "runAsGroup": null}),
        );
    }
}

#[tokio::test]
async fn expired_deletes_are_logged_only_on_request() {
    let ns = Namespace::new().await;
    for (value, flags) in [("", vec![]), ("all", vec!["--log-deletes=all"])] {
        let pod = pod(
            &ns,
            "helm",
            &[&chart(), &format!("--set=logDeletes={value}")],
        )
        .await;

        let args = pod["containers"][0]["args"].as_array().expect("args");
        let found: Vec<_> = args
            .iter()
            .map(text)
            .filter(|arg| arg.contains("log-deletes"))
            .collect();
        assert_eq!(found, flags);
    }
}

#[tokio::test]
async fn an_alert_that_reused_values_do_not_know_is_rendered_with_its_defaults() {
    let ns = Namespace::new().await;
    let rules = async |more: &str| {
        let values = format!("--set=metrics.prometheusRule.enabled=true{more}");
        let manifest = ns.tool("helm", &["template", &chart(), &values]).await;
        object(&manifest.succeeded(), "PrometheusRule")["spec"].take()
    };
    let all = rules("").await;
    let unknown = (all["groups"][0]["rules"].as_array().unwrap().iter()).map(|rule| {
        format!(
            ",metrics.prometheusRule.alerts.{}=null",
            text(&rule["alert"])
        )
    });

    assert_eq!(rules(&unknown.collect::<String>()).await, all);
}
