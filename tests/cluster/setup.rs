//! What `setup` decides with the API server alone. `tests/node/setup.rs` has the pods.

mod from_git;
mod taking_back;

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use testkit::cluster::{
    ControlPlane, Kind, Namespace, Output, Process, Signal, eventually, operator_binary,
    repository, scratch,
};
use testkit::node::{STATEFUL_SET, STORE, sidecar_by_hand};

const FLAGS: &str = "--image=sidecar:1 --empty-dir";

/// This control plane runs no StatefulSets, so the test says that the one broker is ready.
async fn report_ready(ns: &Namespace) {
    let generation = ns.get(STATEFUL_SET, "pinot-broker").await["metadata"]["generation"].take();
    let status = json!({"observedGeneration": generation, "replicas": 1, "readyReplicas": 1, "updatedReplicas": 1});
    ns.patch(
        STATEFUL_SET,
        "pinot-broker/status",
        json!({"status": status}),
    )
    .await;
}

async fn brokers(values: Value) -> Namespace {
    let ns = Namespace::new().await;
    ns.helm_brokers("helm3", values).await;
    report_ready(&ns).await;
    ns
}

/// Says of the trial pod, once there is one, that it is ready.
async fn pass_the_trial(ns: &Namespace) {
    let pods = ns.until_count(Kind::POD, 1).await;
    let status = format!("{}/status", pods[0]["metadata"]["name"].as_str().unwrap());
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    ns.patch(Kind::POD, &status, json!({"status": ready})).await;
}

/// Waits for a generation of the StatefulSet, and says that it is rolled out.
async fn roll_out(ns: &Namespace, generation: u32) {
    let changed = json!({"metadata": {"generation": generation}});
    ns.until(STATEFUL_SET, "pinot-broker", changed).await;
    report_ready(ns).await;
}

/// Runs `setup` to its end under a dry policy, in the place of the kubelet and the controller.
async fn set_up(ns: &Namespace, more_flags: &str) {
    set_up_under(ns, json!({}), more_flags).await;
}

/// The same, where the policy has more in its spec.
async fn set_up_under(ns: &Namespace, mut spec: Value, more_flags: &str) {
    spec["dryRun"] = true.into();
    ns.policy("pinot", spec).await;
    let flags = format!("{FLAGS} --yes {more_flags}");
    let (output, ()) = tokio::join!(ns.setup(&flags), async {
        pass_the_trial(ns).await;
        roll_out(ns, 2).await;
    });
    output.succeeded();
}

fn on_https() -> Value {
    json!({"brokers": {"service": {"name": "pinot-broker", "scheme": "https"}}})
}

/// Gives the user `sre` the Role of that name.
async fn bind_sre(ns: &Namespace) {
    ns.bind_role("sre", "sre").await;
    until_sre_may_patch(ns, true).await;
}

async fn until_sre_may_patch(ns: &Namespace, may: bool) {
    eventually("RBAC", || async {
        let question = ["auth", "can-i", "patch", "statefulsets", "--as=sre"];
        let answer = ns.tool("kubectl", &question).await;
        (answer.success == may).then_some(()).ok_or(answer.stdout)
    })
    .await;
}

#[tokio::test]
async fn a_dry_run_and_a_plan_that_nobody_agreed_to_change_nothing() {
    let ns = brokers(json!({})).await;
    let original = ns.broker_template().await;

    let plan = ns
        .setup(&format!("{FLAGS} --dry-run --yes"))
        .await
        .succeeded();
    let unasked = ns.setup(FLAGS).await.failed();

    for words in [
        "an emptyDir of 10Gi",
        "Create policy pinot",
        "will restart",
        "Cursors",
    ] {
        assert!(plan.contains(words), "{plan}");
    }
    assert!(unasked.contains("pass --yes"), "{unasked}");
    assert_eq!(ns.broker_template().await, original);
    assert_eq!(ns.traces_of_setup().await, "");
}

#[tokio::test]
async fn on_a_terminal_it_asks_and_only_yes_goes_on() {
    let ns = brokers(json!({})).await;
    let answering = async |answer: &str| {
        let setup = format!("{} setup {FLAGS} --timeout=1s", operator_binary().display());
        let typed = format!("echo {answer} | script --quiet --command '{setup}' /dev/null");
        let mut shell = Command::new("sh");
        shell
            .env("KUBECONFIG", ns.kubeconfig())
            .args(["-c", &typed]);
        Output::of(shell).await.stdout
    };

    let declined = answering("").await;
    let agreed = answering("y").await;

    assert!(
        declined.contains("Go on?") && declined.contains("nothing was changed"),
        "{declined}"
    );
    assert!(
        agreed.contains("the trial pod did not start within 1s"),
        "{agreed}"
    );
}

#[tokio::test]
async fn a_pod_that_would_be_refused_is_found_though_its_workload_would_be_accepted() {
    let ns = brokers(json!({})).await;
    let limits = json!([{"type": "Container", "default": {"ephemeral-storage": "4Gi"}}]);
    ns.apply(
        Kind("v1", "LimitRange"),
        "disk",
        json!({"spec": {"limits": limits}}),
    )
    .await;

    let error = ns
        .setup(&format!("{FLAGS} --yes --timeout=5s"))
        .await
        .failed();

    assert!(
        error.contains("new pod would be refused") && error.contains("4Gi"),
        "{error}"
    );
    assert_eq!(ns.traces_of_setup().await, "");
}

#[tokio::test]
async fn mistakes_are_answered_with_what_to_do() {
    let ns = brokers(json!({})).await;
    for (flags, advice) in [
        ("sts/absent", "there: statefulset/pinot-broker"),
        ("pinot-broker", "write statefulset/NAME or deployment/NAME"),
        ("-n kube-public", "pass -n, or name the brokers' workload"),
        ("--image=sidecar:1", "no default storage class"),
        (
            "--image=sidecar:1 --credentials-secret=absent",
            "no Secret absent",
        ),
        ("--undo --size=1Gi", "cannot be used with"),
    ] {
        let error = ns.setup(&format!("{flags} --yes")).await.failed();
        assert!(error.contains(advice), "{error}");
    }

    let unready = json!({"status": {"readyReplicas": 0}});
    ns.patch(STATEFUL_SET, "pinot-broker/status", unready).await;
    let error = ns.setup(&format!("{FLAGS} --dry-run")).await.failed();
    assert!(error.contains("has 0 of 1 brokers ready"), "{error}");

    let unlabelled = json!({"stringData": {"token": "somebody else's"}});
    ns.apply(Kind::SECRET, "response-store-sidecar", unlabelled)
        .await;
    let error = ns.setup(&format!("{FLAGS} --dry-run")).await.failed();
    assert!(error.contains("kubectl label secret"), "{error}");
}

#[tokio::test]
async fn helm_3_keeps_the_addition_and_a_field_that_somebody_else_set_is_never_taken() {
    let ns = brokers(json!({})).await;
    set_up(&ns, "").await;
    let protected = ns.broker_template().await;

    ns.helm_brokers("helm3", json!({"revision": "2"})).await;
    ns.tool("helm3", &["rollback", "pinot"]).await.succeeded();
    assert_eq!(ns.broker_template().await, protected);

    ns.kubectl(&[
        "set",
        "image",
        "sts/pinot-broker",
        "response-store=theirs:1",
    ])
    .await;
    let error = ns
        .setup("--image=sidecar:2 --yes --timeout=5s")
        .await
        .failed();
    assert!(error.contains("conflict with \"kubectl-set\""), "{error}");
}

#[tokio::test]
async fn a_workload_that_is_refused_at_the_last_moment_leaves_no_policy_and_no_secret() {
    let ns = brokers(json!({})).await;
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    ns.apply(Kind::ROLE, "sre", json!({"rules": rules})).await;
    bind_sre(&ns).await;

    let flags = format!("{FLAGS} --yes --as=sre");
    let (output, ()) = tokio::join!(ns.setup(&flags), async {
        ns.until_count(Kind::POD, 1).await;
        let rules = json!([
            {"apiGroups": ["", "responsestore.dev"], "resources": ["*"], "verbs": ["*"]},
            {"apiGroups": ["apps"], "resources": ["*"], "verbs": ["get", "list"]},
        ]);
        ns.apply(Kind::ROLE, "sre", json!({"rules": rules})).await;
        until_sre_may_patch(&ns, false).await;
        pass_the_trial(&ns).await;
    });

    let error = output.failed();
    assert!(
        error.contains("Created Secret") && error.contains("No broker was touched"),
        "{error}"
    );
    assert_eq!(ns.traces_of_setup().await, "");
}

#[tokio::test]
async fn ctrl_c_or_a_closed_terminal_during_the_trial_leaves_nothing() {
    let ns = brokers(json!({})).await;
    for signal in [Signal::INT, Signal::HUP] {
        let mut command = Command::new(operator_binary());
        command.env("KUBECONFIG", ns.kubeconfig());
        command.args(["setup", "--yes"]).args(FLAGS.split(' '));
        let setup = Process::start(&mut command, &scratch().join("log"));
        ns.until_count(Kind::POD, 1).await;

        setup.signal(signal);

        assert_eq!(setup.until_exit().await.code(), Some(1));
        assert!(setup.logs().contains("No broker was touched"));
        assert_eq!(ns.traces_of_setup().await, "");
    }
}

#[tokio::test]
async fn a_policy_that_is_made_or_a_broker_that_fails_during_the_trial_stops_it() {
    let ns = brokers(json!({})).await;
    let (flags, before) = (format!("{FLAGS} --yes"), ns.broker_template().await);

    let (output, ()) = tokio::join!(ns.setup(&flags), async {
        ns.until_count(Kind::POD, 1).await;
        ns.policy("mine", json!({"dryRun": true})).await;
        pass_the_trial(&ns).await;
    });

    assert!(
        output
            .failed()
            .contains("a policy in this namespace has changed")
    );
    assert_eq!(ns.list(Kind::POLICY).await.len(), 1);

    let (output, ()) = tokio::join!(ns.setup(&flags), async {
        ns.until_count(Kind::POD, 1).await;
        let unready = json!({"status": {"readyReplicas": 0}});
        ns.patch(STATEFUL_SET, "pinot-broker/status", unready).await;
        pass_the_trial(&ns).await;
    });

    assert!(output.failed().contains("a broker has stopped being ready"));
    assert_eq!(ns.broker_template().await, before);
}

#[tokio::test]
async fn the_rights_that_the_manual_lists_are_enough() {
    let ns = brokers(json!({})).await;
    let page = fs::read_to_string(repository().join("docs/security.md")).unwrap();
    let (_, table) = page
        .split_once("| In the brokers' namespace | Verbs |\n|---|---|\n")
        .unwrap();
    let rules = table
        .lines()
        .map_while(|row| row.strip_prefix('|')?.split_once('|'));
    let rules = rules.map(|(kinds, verbs)| {
        let words = |text: &str| {
            let words = text.split(|it: char| !it.is_alphabetic());
            Vec::from_iter(words.filter(|it| !it.is_empty()).map(str::to_lowercase))
        };
        json!({"apiGroups": ["*"], "resources": words(kinds), "verbs": words(verbs)})
    });
    ns.apply(Kind::ROLE, "sre", json!({"rules": Vec::from_iter(rules)}))
        .await;
    bind_sre(&ns).await;

    set_up_under(&ns, on_https(), "--as=sre").await;

    let (output, ()) = tokio::join!(ns.setup("--undo --yes --as=sre"), roll_out(&ns, 3));
    output.succeeded();
}

#[tokio::test]
async fn pods_with_the_sidecar_of_the_former_example_are_left_alone() {
    let ns = brokers(json!({})).await;
    let by_hand = sidecar_by_hand();
    let pod = json!({
        "initContainers": by_hand["initContainers"],
        "volumes": by_hand["persistence"]["extraVolumes"],
        "containers": [{"name": "broker", "volumeMounts": by_hand["persistence"]["extraVolumeMounts"]}],
    });
    ns.apply(
        STATEFUL_SET,
        "pinot-broker",
        json!({"spec": {"template": {"spec": pod}}}),
    )
    .await;
    report_ready(&ns).await;
    ns.sidecar_token().await;
    ns.policy("pinot", json!({"dryRun": true})).await;
    let original = ns.broker_template().await;

    ns.setup("--yes --size=1Gi").await.succeeded();

    let policy = ns.get(Kind::POLICY, "pinot").await;
    assert_eq!(
        policy["spec"]["sidecar"]["tokenSecret"],
        "response-store-sidecar"
    );
    assert_eq!(ns.broker_template().await, original);

    ns.setup("--yes --undo").await.succeeded();

    assert!(ns.get(Kind::POLICY, "pinot").await["spec"]["sidecar"].is_null());
    assert_eq!(ns.broker_template().await, original);
    ns.get(Kind::SECRET, "response-store-sidecar").await;
}

#[tokio::test]
async fn a_mount_that_helm_3_has_put_in_the_place_of_setups_is_never_removed() {
    let ns = brokers(json!({})).await;
    set_up(&ns, "").await;
    let volumes = json!([{"name": "mine", "emptyDir": {"sizeLimit": "5Gi"}}]);
    let mounts = json!([{"name": "mine", "mountPath": STORE}]);
    let values = json!({"volumes": volumes, "broker": {"volumeMounts": mounts}});
    ns.helm_brokers("helm3", values).await;
    let before = ns.broker_template().await;

    for flags in ["--undo --yes", "--image=sidecar:2 --yes"] {
        let error = ns.setup(flags).await.failed();

        assert!(error.contains("your mount of the volume mine"), "{error}");
        assert_eq!(ns.broker_template().await, before);
    }
}

#[tokio::test]
async fn a_second_setup_does_not_restart_one_broker_while_another_is_down() {
    let ns = brokers(json!({})).await;
    set_up(&ns, "").await;
    ns.patch(
        STATEFUL_SET,
        "pinot-broker",
        json!({"spec": {"replicas": 2}}),
    )
    .await;
    let report = async |updated: u32| {
        let status = json!({"observedGeneration": 3, "replicas": 2, "readyReplicas": 1, "updatedReplicas": updated});
        ns.patch(
            STATEFUL_SET,
            "pinot-broker/status",
            json!({"status": status}),
        )
        .await;
    };

    report(2).await;
    let error = ns.setup("--size=3Gi --yes").await.failed();
    assert!(error.contains("could take down the rest"), "{error}");
    let plan = ns.setup("--undo --dry-run").await.succeeded();
    assert!(plan.contains("Only 1 of the 2 brokers are ready"), "{plan}");

    // Its rollout has stopped at the first pod, which another change may mend.
    report(1).await;
    ns.setup("--size=3Gi --dry-run").await.succeeded();
}

#[tokio::test]
async fn a_stuck_pod_that_comes_back_from_the_old_template_is_not_deleted_again() {
    let ns = brokers(json!({})).await;
    set_up(&ns, "").await;
    let set = ns.get(STATEFUL_SET, "pinot-broker").await;
    let stuck = async |name: &str| {
        let mut pod = set["spec"]["template"].clone();
        pod["metadata"]["ownerReferences"] = json!([
            {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "pinot-broker", "uid": set["metadata"]["uid"]},
        ]);
        ns.apply(Kind::POD, name, pod).await;
        let waiting = json!({"type": "PodScheduled", "status": "False", "message": "no volume"});
        let status = json!({"status": {"conditions": [waiting]}});
        ns.patch(Kind::POD, &format!("{name}/status"), status).await;
    };
    stuck("pinot-broker-0").await;

    let (output, left) = tokio::join!(ns.setup("--undo --yes"), async {
        let changed = json!({"metadata": {"generation": 3}});
        ns.until(STATEFUL_SET, "pinot-broker", changed).await;
        let status = json!({"observedGeneration": 3, "readyReplicas": 0, "updateRevision": "new"});
        let status = json!({"status": status});
        ns.patch(STATEFUL_SET, "pinot-broker/status", status).await;
        ns.until_count(Kind::POD, 0).await;
        stuck("pinot-broker-0").await;
        // Once this one has gone, `setup` has seen the other too.
        stuck("pinot-broker-1").await;
        let left = eventually("the second pod to go", || async {
            let pods = ns.kubectl(&["get", "pods", "--output=name"]).await;
            (!pods.contains("pinot-broker-1"))
                .then(|| pods.clone())
                .ok_or(pods)
        })
        .await;
        report_ready(&ns).await;
        left
    });

    output.succeeded();
    assert_eq!(left.trim(), "pod/pinot-broker-0");
}

#[tokio::test]
async fn a_list_that_the_chart_has_applied_as_null_is_taken() {
    let ns = Namespace::new().await;
    ns.allow_any_pod().await;
    let labels = json!({"component": "broker"});
    let broker = json!({"name": "broker", "image": "pinot", "volumeMounts": null});
    let pod = json!({"containers": [broker], "initContainers": null, "volumes": null});
    let template = json!({"metadata": {"labels": labels, "annotations": null}, "spec": pod});
    let spec =
        json!({"selector": {"matchLabels": labels}, "serviceName": "b", "template": template});
    ns.apply(STATEFUL_SET, "pinot-broker", json!({"spec": spec}))
        .await;
    report_ready(&ns).await;
    let brokers = json!({"pods": {"selector": {"matchLabels": labels}}});

    set_up_under(&ns, json!({"brokers": brokers}), "").await;

    let protected = ns.broker_template().await;
    assert_eq!(protected["initContainers"][0]["name"], "response-store");
    ns.apply(STATEFUL_SET, "pinot-broker", json!({"spec": spec}))
        .await;
    assert_eq!(ns.broker_template().await, protected);
}

#[tokio::test]
async fn undo_changes_nothing_if_the_workload_was_restored_from_an_export() {
    let ns = brokers(json!({})).await;
    set_up(&ns, "").await;
    let spec = ns.get(STATEFUL_SET, "pinot-broker").await["spec"].take();
    ns.kubectl(&["delete", "sts/pinot-broker"]).await;
    ns.apply(STATEFUL_SET, "pinot-broker", json!({"spec": spec}))
        .await;

    let error = ns.setup("--undo --yes").await.failed();

    assert!(
        error.contains(
            "Remove the init container response-store, and the volumes response-store-data"
        ),
        "{error}"
    );
    assert!(ns.get(Kind::POLICY, "pinot").await["spec"]["sidecar"].is_object());
    ns.get(Kind::SECRET, "response-store-sidecar").await;
}

#[tokio::test]
async fn a_default_class_that_retains_its_volumes_must_be_named() {
    let ns = Namespace::on(&ControlPlane::start_with_crds().await, "retaining").await;
    ns.helm_brokers("helm3", json!({})).await;
    report_ready(&ns).await;
    let is_default = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    let class = json!({"metadata": {"name": "kept", "annotations": is_default}, "provisioner": "a", "reclaimPolicy": "Retain"});
    ns.api()
        .post("/apis/storage.k8s.io/v1/storageclasses", &class)
        .await
        .unwrap();

    eventually("admission to know the class", || async {
        let error = ns.setup("--image=sidecar:1 --dry-run").await.failed();
        error
            .contains("class kept retains its volumes")
            .then_some(())
            .ok_or(error)
    })
    .await;

    ns.setup("--image=sidecar:1 --dry-run --storage-class=kept")
        .await
        .succeeded();
}

#[tokio::test]
async fn a_certificate_is_added_to_the_users_secret_never_replaced_and_removed_by_undo() {
    let ns = brokers(json!({})).await;
    ns.sidecar_token().await;
    let data = async || ns.get(Kind::SECRET, "response-store-sidecar").await["data"].take();
    let only_the_token = data().await;

    set_up_under(&ns, on_https(), "").await;

    let with_certificate = data().await;
    assert!(
        with_certificate["sidecar.crt"].is_string() && with_certificate["sidecar.key"].is_string()
    );
    let (output, ()) = tokio::join!(ns.setup("--size=1Gi --yes"), async {
        pass_the_trial(&ns).await;
        roll_out(&ns, 3).await;
    });
    output.succeeded();
    assert_eq!(data().await, with_certificate);

    let (output, ()) = tokio::join!(ns.setup("--undo --yes"), roll_out(&ns, 4));
    output.succeeded();
    assert_eq!(data().await, only_the_token);
}

#[tokio::test]
async fn a_credential_helper_runs_again_when_its_token_has_stopped_working() {
    let (ns, folder) = (brokers(json!({})).await, scratch());
    let view = ns
        .kubectl(&["config", "view", "--raw", "--flatten", "-o=json"])
        .await;
    let mut config: Value = serde_json::from_str(&view).unwrap();
    let version = "client.authentication.k8s.io/v1";
    let credential = |token: &Value| json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
    let (expired, fresh) = (
        credential(&"expired".into()),
        credential(&config["users"][0]["user"]["token"]),
    );
    let script =
        format!("if test -e runs; then echo '{fresh}'; else echo '{expired}'; fi; echo ran >>runs");
    let exec = json!({"apiVersion": version, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"});
    config["users"][0]["user"] = json!({"exec": exec});
    let mut setup = Command::new(operator_binary());
    setup
        .env("KUBECONFIG", Namespace::file(&config.to_string()))
        .current_dir(&folder);
    setup.args(["setup", "--dry-run"]).args(FLAGS.split(' '));

    Output::of(setup).await.succeeded();

    assert_eq!(
        fs::read_to_string(folder.join("runs")).unwrap(),
        "ran\nran\n"
    );
}
