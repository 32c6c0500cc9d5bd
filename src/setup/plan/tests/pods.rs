//! What the addition asks of a pod, and what the plan says of that.

use serde_json::{Value, json};

use crate::setup::{
    live::Route,
    plan::{
        addition::SAFE_TO_EVICT,
        fixture::{Cluster, push},
        restart_warning,
    },
};

fn sidecar(cluster: &Cluster, flags: &str) -> Value {
    cluster.added(flags)["initContainers"][0].take()
}

fn marked(cluster: &Cluster, flags: &str) -> Value {
    cluster.plan(flags).addition.unwrap().template()["metadata"]["annotations"][SAFE_TO_EVICT]
        .take()
}

fn on_https(cluster: Cluster) -> Cluster {
    let brokers = json!({"service": {"name": "pinot-broker", "scheme": "https"}});
    cluster.with_policy("mine", json!({"brokers": brokers, "guard": {}}))
}

#[test]
fn the_sidecar_requests_little_unless_the_pod_is_guaranteed() {
    let mut cluster = Cluster::new();
    cluster.broker()["resources"] = json!({
        "requests": {"cpu": "500m"},
        "limits": {"cpu": 0.5, "memory": "1Gi"},
    });
    let requests = |cluster: &Cluster| sidecar(cluster, "")["resources"]["requests"].take();
    assert_eq!(requests(&cluster), json!({"cpu": "50m", "memory": "64Mi"}));

    cluster.pod()["initContainers"].take();
    assert_eq!(
        requests(&cluster),
        json!({"cpu": "250m", "memory": "192Mi"})
    );
}

#[test]
fn the_sidecar_has_a_seccomp_profile_only_if_the_broker_does() {
    let mut cluster = Cluster::new();
    assert!(sidecar(&cluster, "")["securityContext"]["seccompProfile"].is_null());

    let profile = json!({"type": "RuntimeDefault"});
    cluster.broker()["securityContext"]["seccompProfile"] = profile.clone();
    assert_eq!(
        sidecar(&cluster, "")["securityContext"]["seccompProfile"],
        profile
    );
}

#[test]
fn every_empty_dir_is_marked_safe_to_evict_unless_the_user_has_that_annotation() {
    let mut cluster = Cluster::new();
    assert_eq!(
        cluster.added("")["volumes"]
            .to_string()
            .matches("emptyDir")
            .count(),
        1
    );
    assert_eq!(marked(&cluster, ""), "response-store-temp");
    assert_eq!(
        marked(&cluster, "--empty-dir"),
        "response-store-data,response-store-temp"
    );
    assert!(cluster.notes("").contains("--delete-emptydir-data"));

    cluster.set["spec"]["template"]["metadata"]["annotations"][SAFE_TO_EVICT] = "keystore".into();
    assert!(marked(&cluster, "").is_null());
    assert!(cluster.notes("").contains("Add response-store-temp to"));
}

#[test]
fn a_mark_that_helm_3_would_remove_again_is_left_to_the_user() {
    let mut cluster = Cluster::new();
    cluster.set["metadata"]["managedFields"] =
        json!([{"manager": "helm", "operation": "Update", "fieldsV1": {}}]);
    assert!(marked(&cluster, "").is_null());
    assert!(cluster.notes("").contains("Add response-store-temp to"));

    cluster.set["spec"]["template"]["metadata"]["annotations"]["team"] = "data".into();
    assert_eq!(marked(&cluster, ""), "response-store-temp");
}

#[test]
fn an_addition_of_release_0_3_0_stays_until_the_pods_restart_for_another_reason() {
    let mut cluster = Cluster::new().set_up("");
    cluster.set["spec"]["template"]["metadata"]["annotations"].take();
    cluster.pod()["volumes"][5] = json!({"name": "response-store-no-account", "emptyDir": {}});
    let earlier = &mut cluster.pod()["initContainers"][1];
    earlier["resources"]["requests"] = earlier["resources"]["limits"].clone();
    earlier["securityContext"]["seccompProfile"] = json!({"type": "RuntimeDefault"});
    let (earlier, volumes) = (earlier.clone(), cluster.pod()["volumes"].clone());

    for route in [Route::Apply, Route::Patch] {
        cluster.route = route;
        assert_eq!(sidecar(&cluster, ""), earlier);
        assert_eq!(cluster.added("")["volumes"][3], volumes[5]);
        assert!(marked(&cluster, "").is_null());
        assert_eq!(
            cluster.added("--size 1Gi"),
            Cluster::new().added("--size 1Gi")
        );
    }

    cluster.policies[0]["spec"]["brokers"]["service"]["scheme"] = "https".into();
    assert_eq!(cluster.added(""), on_https(Cluster::new()).added(""));
}

#[test]
fn beside_brokers_on_https_the_sidecar_is_on_https_and_stays_so() {
    let by_url = json!({"brokers": {"urls": ["https://b:8443"]}, "guard": {"capacity": "1Gi"}});
    for cluster in [
        on_https(Cluster::new()),
        Cluster::new().with_policy("mine", by_url),
    ] {
        assert!(cluster.plan("--policy mine").needs_certificate);
        assert_eq!(
            cluster.policy_spec("--policy mine")["sidecar"]["scheme"],
            "https"
        );
        assert_eq!(
            sidecar(&cluster, "--policy mine")["args"][4],
            "--tls-cert-file=/var/run/secrets/response-store/sidecar.crt"
        );

        let mut cluster = cluster.set_up("--policy mine");
        cluster.policies.clear();
        assert_eq!(cluster.policy_spec("")["sidecar"]["scheme"], "https");
    }
    assert!(!Cluster::new().plan("").needs_certificate);
}

#[test]
fn the_plan_says_that_somebody_elses_sidecar_speaks_in_the_clear() {
    let mut cluster = on_https(Cluster::new());
    push(
        &mut cluster.pod()["initContainers"],
        json!({"name": "response-store"}),
    );
    assert!(cluster.notes("").contains("sent in the clear"));
}

#[test]
fn the_plan_names_an_autoscaler_that_will_see_less_utilization() {
    let utilization =
        json!({"name": "cpu", "container": "broker", "target": {"type": "Utilization"}});
    for (name, metrics, is_named) in [
        ("pinot-broker", json!([]), true),
        (
            "pinot-broker",
            json!([{"type": "Resource", "resource": utilization}]),
            true,
        ),
        (
            "pinot-broker",
            json!([{"type": "ContainerResource", "containerResource": utilization}]),
            false,
        ),
        ("another", json!([]), false),
    ] {
        let target = json!({"kind": "StatefulSet", "name": name});
        let mut cluster = Cluster::new();
        cluster
            .autoscalers
            .push(json!({"spec": {"scaleTargetRef": target, "metrics": metrics}}));
        assert_eq!(
            cluster.notes("").contains("will scale later"),
            is_named,
            "{metrics}"
        );
    }
}

#[test]
fn the_plan_says_when_a_restart_may_change_pinots_version() {
    for (image, is_pinned) in [
        ("registry:5000/pinot", false),
        ("pinot:latest-21-openjdk", false),
        ("pinot:1.5.1", true),
        ("pinot:latest@sha256:0a", true),
    ] {
        let mut cluster = Cluster::new();
        cluster.broker()["image"] = image.into();
        assert_eq!(
            cluster.notes("").contains("not pinned"),
            !is_pinned,
            "{image}"
        );
    }
}

#[test]
fn brokers_are_said_to_restart_in_turn_only_if_one_goes_on_serving() {
    for (most, words) in [
        (json!("100%"), "at once"),
        (json!(3), "at once"),
        (json!("99%"), "in turn"),
        (json!(2), "in turn"),
    ] {
        let mut cluster = Cluster::new();
        cluster.set["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"] = most;
        assert!(restart_warning(&cluster.live().workload).contains(words));
    }
}
