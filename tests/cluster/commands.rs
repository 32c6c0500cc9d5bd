//! `inspect` and `free`, on a policy in a cluster. Port-forwards need a kubelet: see `tests/node`.

use std::{fs, process::Command};

use serde_json::json;
use testkit::cluster::{
    ControlPlane, Kind, Namespace, Output, operator_binary, plugin_folder, repository, scratch,
    tool,
};
use testkit::pinot::{Broker, Login, Response};
use testkit::sweep::{Sweep, row};

use crate::connection::secret;

fn command(ns: &Namespace, name: &str) -> Sweep {
    Sweep::command(operator_binary(), name).env("KUBECONFIG", ns.kubeconfig().to_str().unwrap())
}

/// Brokers with 90Mi of exports and a few small cursors each, under a policy that never runs by itself.
async fn crowded(ns: &Namespace, count: usize) -> Vec<Broker> {
    let brokers = ns.brokers(count, 0, 0).await;
    for broker in &brokers {
        broker.add(5, Response::live().tables(&["clicks"]));
        broker.add(9, Response::live().bytes(10 << 20).tables(&["exports"]));
    }
    ns.policy("pinot", json!({"suspend": true})).await;
    brokers
}

#[tokio::test]
async fn kubectl_runs_inspect_as_a_plugin_with_the_policys_secret() {
    let (ns, elsewhere) = (Namespace::new().await, Namespace::new().await);
    let broker = ns.broker(3, 4).await;
    broker.require(Login::bearer("t0ken"));
    secret(&ns, "login", json!({"token": "t0ken"})).await;
    let connection = json!({"credentialsSecret": "login"});
    let spec = json!({"connection": connection, "guard": {"capacity": "1Gi"}});
    ns.policy("pinot", spec).await;
    let plugins = plugin_folder();
    let kubectl = |args: &[&str]| {
        let mut kubectl = Command::new(tool("kubectl"));
        kubectl.env_clear().env("PATH", &plugins);
        kubectl.env("KUBECONFIG", plugins.join("none"));
        kubectl.args([
            "response-store",
            "--context=local",
            "inspect",
            "--direct",
            "--kubeconfig",
        ]);
        kubectl.arg(elsewhere.kubeconfig()).args(args);
        Output::of(kubectl)
    };

    let shown = kubectl(&["pinot", "-n", ns.name()]).await.succeeded();

    assert!(row(&shown, "pinot-broker-0").starts_with("pinot-broker-0 7 "));
    assert!(
        shown.contains("of 1.0Gi") && shown.contains("3 expired"),
        "{shown}"
    );
    assert_eq!(broker.deletes().len(), 0);
    let help = kubectl(&["--help"]).await.succeeded();
    assert!(
        help.contains("Usage: kubectl response-store inspect")
            && !help.contains("operator inspect"),
        "{help}"
    );
}

#[tokio::test]
async fn a_slip_in_a_name_is_answered_with_the_names_there_are() {
    let ns = Namespace::new().await;
    ns.policy("pinot", json!({})).await;
    let inspect = |flag| command(&ns, "inspect").args(["pinto", flag]).run();

    inspect("--list").await.exited(1).says("it has pinot");
    inspect("-ndefault").await.exited(1).says("get rsp -A");
    inspect("--context=lokal")
        .await
        .exited(1)
        .says("it has local");
}

#[tokio::test]
async fn a_pod_is_not_dialled_when_its_port_forward_fails() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 1).await;
    ns.policy("pinot", json!({})).await;

    let shown = command(&ns, "inspect").args(["pinot"]).run().await;

    shown.exited(1).says("no port-forward").says("--direct");
    assert_eq!(broker.requests().len(), 0);
}

#[tokio::test]
async fn free_names_the_rights_that_it_needs_and_records_who_asked() {
    let ns = Namespace::new().await;
    let _brokers = crowded(&ns, 1).await;
    ns.operator(&[]);
    let free = || {
        command(&ns, "free")
            .args(["pinot", "--to=60Mi", "--as=on-call"])
            .run()
    };
    ns.kubectl(&["create", "role", "read", "--verb=get", "--resource=rsp"])
        .await;
    ns.bind_role("read", "on-call").await;
    free()
        .await
        .exited(1)
        .says("You need get, create and delete on cleanupruns");

    let role = fs::read_to_string(repository().join("examples/free-role.yaml")).unwrap();
    ns.kubectl_apply(&role).await.succeeded();
    ns.bind_role("response-store-free", "on-call").await;

    free().await.exited(0);
    let annotations = &ns.list(Kind::RUN).await[0]["metadata"]["annotations"];
    assert_eq!(annotations["responsestore.dev/requested-by"], "on-call");
}

#[tokio::test]
async fn free_frees_the_named_broker_and_says_which_table_lost_what() {
    let ns = Namespace::new().await;
    let brokers = crowded(&ns, 2).await;
    ns.operator(&[]);
    let free = || command(&ns, "free").args(["pinot", "pinot-broker-1", "--to=60Mi"]);

    let rehearsed = free().args(["--dry-run", "-o", "json"]).run().await;
    rehearsed.succeeded().has("/wouldDelete", 4);
    assert_eq!(brokers[1].deletes().len(), 0);
    let freed = free().run().await;

    let (_, lost) = freed.exited(0).stdout.split_once("LOST UNEXPIRED").unwrap();
    assert!(row(lost, "exports").starts_with("exports 4 40.0Mi") && !lost.contains("clicks"));
    assert_eq!((brokers[0].live(), brokers[1].live()), (14, 10));
    assert!(brokers[1].disk_bytes() <= 60 << 20);
}

#[tokio::test]
async fn free_fails_for_a_mistyped_broker_a_missed_target_and_a_dry_policy() {
    let ns = Namespace::new().await;
    let broker = crowded(&ns, 1).await.remove(0);
    ns.operator(&[]);
    let free = |flag| {
        command(&ns, "free")
            .args(["pinot", "--to=60Mi", flag])
            .run()
    };

    free("pinot-brokre-0")
        .await
        .exited(1)
        .says("such as pinot-broker-0");
    ns.edit_policy("pinot", json!({"dryRun": true})).await;
    free("pinot-broker-0").await.exited(1).says("dryRun: true");
    assert_eq!(
        (broker.deletes().len(), ns.list(Kind::RUN).await.len()),
        (0, 1)
    );

    ns.edit_policy("pinot", json!({"dryRun": false})).await;
    broker.add_verbatim(json!({"requestId": "7", "bytesWritten": 1 << 30}));
    free("-ojson")
        .await
        .exited(1)
        .has("/reason", "TargetMissed");
}

#[tokio::test]
async fn with_no_operator_free_leaves_no_run_to_start_later() {
    let ns = Namespace::new().await;
    crowded(&ns, 1).await;

    let free = command(&ns, "free").args(["pinot", "--to=60Mi", "--wait=1s"]);

    free.run()
        .await
        .exited(1)
        .says("no operator")
        .says("--free-to");
    assert_eq!(ns.list(Kind::RUN).await.len(), 0);
}

#[tokio::test]
async fn missing_crds_are_named_and_with_old_ones_the_operator_cleans_and_says_so() {
    let ns = Namespace::on(&ControlPlane::start().await, "pinot").await;
    let free = command(&ns, "free").args(["pinot", "--to=60Mi"]).run();
    free.await.exited(1).says("not installed");
    let install = async |change: fn(String) -> String| {
        for file in fs::read_dir(repository().join("crds")).unwrap() {
            let crd = fs::read_to_string(file.unwrap().path()).unwrap();
            ns.kubectl_apply(&change(crd)).await.succeeded();
        }
        ns.kubectl(&["wait", "crd", "--all", "--for=condition=Established"])
            .await;
    };
    // This CRD lacks the policy's `status.message`.
    install(|crd| {
        crd.replace(
            "message:\n                description: 'What",
            "other:\n                description: 'What",
        )
    })
    .await;
    let (broker, operator) = (ns.broker(3, 0).await, ns.operator(&[]));

    ns.policy("pinot", json!({})).await;

    ns.until_condition("pinot", "CrdsCurrent", "False").await;
    broker.until_clean().await;
    operator.until_logged("the CRDs are older").await;
    command(&ns, "check")
        .run()
        .await
        .exited(1)
        .says("the CRDs are older");

    install(|crd| crd).await;
    operator.until_logged("the CRDs are up to date").await;
}

#[tokio::test]
async fn ctrl_c_cancels_the_run() {
    let ns = Namespace::new().await;
    let broker = crowded(&ns, 1).await.remove(0);
    broker.hold_deletes_after(1);
    ns.operator(&[]);

    let freeing = command(&ns, "free").args(["pinot", "--to=1Mi"]).start();
    broker.until_held(4).await;
    freeing.interrupt();

    freeing
        .finish()
        .await
        .exited(1)
        .says("the run is cancelled");
    assert_eq!(ns.list(Kind::RUN).await.len(), 0);
}

#[tokio::test]
async fn the_krew_manifest_has_each_archive_and_its_checksum() {
    let folder = scratch();
    let manifest = || {
        let mut script = Command::new(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/scripts/krew-manifest"
        ));
        script.args(["https://example.com/a", "1.2.3"]).arg(&folder);
        Output::of(script)
    };
    manifest().await.failed();
    for platform in ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"] {
        let archive = format!("response-store-operator-1.2.3-{platform}.tar.gz");
        fs::write(folder.join(archive), "").unwrap();
    }

    let manifest: serde_json::Value = serde_yaml::from_str(&manifest().await.succeeded()).unwrap();

    let mac = json!({
        "selector": {"matchLabels": {"os": "darwin", "arch": "arm64"}},
        "uri": "https://example.com/a/releases/download/v1.2.3/response-store-operator-1.2.3-darwin-arm64.tar.gz",
        "sha256": "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
        "bin": "response-store-operator",
    });
    assert_eq!(manifest["spec"]["platforms"][3], mac);
}
