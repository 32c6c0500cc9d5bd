//! The image and the chart, as the kubelet runs them.

use std::fs;

use serde_json::json;
use testkit::cluster::{Kind, RELEASE, assert_has, until};
use testkit::node::{KIB, Laptop, Site};
use testkit::pinot::Broker;

#[tokio::test]
async fn the_image_runs_under_restricted_with_no_privilege() {
    let site = Site::new("restricted").await;
    site.install_operator(json!({})).await;

    let pid = site.process_of(&site.leader().await).await.as_raw_nonzero();
    let read = |file: &str| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    for line in [
        "Uid:\t65532",
        "CapBnd:\t0000000000000000",
        "NoNewPrivs:\t1",
        "Seccomp:\t2",
    ] {
        assert!(read("status").contains(line), "{}", read("status"));
    }
    assert!(read("mounts").starts_with("overlay / overlay ro,"));
    assert!(!read("maps").contains(".so"), "{}", read("maps"));
}

#[tokio::test]
async fn helm_test_passes_only_while_the_operator_and_its_policies_work() {
    let site = Site::new("helm-test").await;
    let broker = Broker::holding(5, 0);
    let (_proxy, brokers) = Site::expose(&broker);
    let policies = json!({"pinot": {"spec": {"brokers": brokers}}});
    site.install_operator(json!({"policies": policies})).await;
    let test = ["test", RELEASE, "--logs"];

    for helm in ["helm", "helm3"] {
        let passed = site.tool(helm, &test).await.succeeded();
        assert!(passed.contains(&site.leader().await), "{passed}");
        assert!(
            passed.contains("Policy helm-test/pinot is Ready."),
            "{passed}"
        );
    }

    let nowhere = json!({"urls": null, "service": {"name": "absent"}});
    site.edit_policy("pinot", json!({"brokers": nowhere})).await;
    site.tool("helm", &test).await.failed();
    let log = site.kubectl(&["logs", &format!("{RELEASE}-test")]).await;
    assert!(
        log.contains("policy helm-test/pinot: DiscoveryFailed"),
        "{log}"
    );

    site.patch(Kind::DEPLOYMENT, RELEASE, json!({"spec": {"replicas": 0}}))
        .await;
    site.until_count(Kind::POD, 1).await;
    let error = Laptop(&site).run(&["check", "--timeout=3s"]).await.failed();
    assert!(error.contains("no replica renews the Lease"), "{error}");
}

#[tokio::test]
async fn a_real_broker_pod_is_cleaned() {
    let site = Site::new("cleaned").await;
    let brief = "pinot.broker.cursor.response.store.expiration=1s";
    let (expiring, lasting, ()) = tokio::join!(
        site.real_broker_with("pinot-broker-0", brief, None),
        site.real_broker("pinot-broker-1"),
        site.install_operator(json!({})),
    );
    for _ in 0..50 {
        expiring.cursor("exports", 100 * KIB).await.unwrap();
    }
    let live = lasting.cursor("clicks", KIB).await.unwrap();
    assert_eq!(expiring.stored().len(), 50);

    site.policy("pinot", json!({"interval": "2s"})).await;

    until("an empty store", || expiring.stored().is_empty()).await;
    let status = site
        .until_status("pinot", json!({"totals": {"deleted": 50}}))
        .await;
    assert_has(&status, json!({"brokers": 2}));
    lasting.page(&live).await.unwrap();
}

#[tokio::test]
async fn a_command_in_a_pod_uses_the_pods_account_only_if_no_kubeconfig_is_set() {
    let site = Site::new("in-a-pod").await;
    site.install_operator(json!({})).await;
    let leader = site.leader().await;
    let operator = site.get(Kind::POD, &leader).await["spec"].clone();
    let container = &operator["containers"][0];

    for (name, kubeconfig, phase, said) in [
        ("unset", "", "Succeeded", &*leader),
        ("absent", "/staging:/absent", "Failed", "no cluster found"),
    ] {
        let spec = json!({
            "restartPolicy": "Never",
            "automountServiceAccountToken": true,
            "serviceAccountName": operator["serviceAccountName"],
            "securityContext": operator["securityContext"],
            "containers": [{
                "name": "command",
                "image": container["image"],
                "securityContext": container["securityContext"],
                "args": ["check", "--watch-namespaces", site.name()],
                "env": [{"name": "KUBECONFIG", "value": kubeconfig}],
            }],
        });
        site.apply(Kind::POD, name, json!({"spec": spec})).await;

        site.until(Kind::POD, name, json!({"status": {"phase": phase}}))
            .await;
        let log = site.kubectl(&["logs", name]).await;
        assert!(log.contains(said), "{log}");
    }
}
