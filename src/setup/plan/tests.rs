//! Plans for what Pinot's chart renders, and for odd pods.

use serde_json::{Value, json};

use super::{
    fixture::{Cluster, DATA, DATA_DIR, TEMP, push, wishes},
    undo::removal,
};
use crate::setup::{patch::patch, yaml};

mod guessing;
mod pods;

fn names(list: &Value) -> Vec<&str> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item["name"].as_str().unwrap()).collect()
}

fn claim() -> Value {
    json!({"persistentVolumeClaim": {"claimName": "store"}})
}

#[test]
fn pinots_chart_gets_a_claim_a_separate_temporary_volume_the_sidecar_and_a_policy() {
    let cluster = Cluster::new();

    let added = cluster.added("");

    let mounts = json!([
        {"name": "response-store-data", "mountPath": DATA, "subPath": "data"},
        {"name": "response-store-temp", "mountPath": TEMP},
    ]);
    assert_eq!(
        added["containers"],
        json!([{"name": "broker", "volumeMounts": mounts}])
    );
    assert_eq!(
        added["volumes"][0]["ephemeral"]["volumeClaimTemplate"]["spec"],
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}})
    );
    assert_eq!(added["volumes"][1]["emptyDir"], json!({}));
    assert_eq!(names(&added["initContainers"]), ["response-store"]);
    assert_eq!(added["initContainers"][0]["image"], "operator:1");
    assert_eq!(cluster.plan("").policy_name, "pinot");
    assert_eq!(
        cluster.policy_spec(""),
        json!({
            "brokers": {"service": {"name": "pinot-broker"}},
            "guard": {},
            "sidecar": {"tokenSecret": "response-store-sidecar", "scheme": "http"},
        })
    );
}

#[test]
fn the_sidecar_can_neither_write_nor_hold_the_broker_back() {
    let added = Cluster::new().added("");

    let sidecar = &added["initContainers"][0];
    let mounts = sidecar["volumeMounts"].as_array().unwrap();
    assert!(mounts.iter().all(|mount| mount["readOnly"] == true));
    assert_eq!(
        mounts[3]["mountPath"],
        "/var/run/secrets/kubernetes.io/serviceaccount"
    );
    assert_eq!(sidecar["restartPolicy"], "Always");
    assert!(!sidecar.to_string().contains("Probe"));
    assert_eq!(added["volumes"][2]["secret"]["optional"], true);
}

#[test]
fn a_proxy_beside_the_broker_gets_no_mount_even_if_it_declares_the_port() {
    let mut cluster = Cluster::new();
    let mut pinot = cluster.broker().take();
    pinot["name"] = "server".into();
    let proxy = json!({"name": "broker", "image": "envoy", "ports": pinot["ports"].take()});
    cluster.pod()["containers"] = json!([proxy, pinot]);

    assert_eq!(names(&cluster.added("")["containers"]), ["server"]);

    cluster.pod()["containers"] = json!([{"name": "a"}, {"name": "b"}]);
    cluster.assert_refused(
        "sts/pinot-broker --data-dir /a",
        "which of the pod's containers runs Pinot",
    );
}

#[test]
fn a_pod_that_has_the_sidecars_port_already_is_refused() {
    let mut cluster = Cluster::new();
    cluster.broker()["ports"] = json!([{"containerPort": 8099}, {"containerPort": 8199}]);

    cluster.assert_refused("", "container broker has port 8199");
}

#[test]
fn a_broker_that_is_not_root_needs_an_fs_group_for_a_claim() {
    for context in [json!({"runAsUser": 1000}), json!({"runAsNonRoot": true})] {
        let mut in_container = Cluster::new();
        in_container.broker()["securityContext"] = context.clone();
        let mut in_pod = Cluster::new();
        in_pod.pod()["securityContext"] = context;
        for mut cluster in [in_container, in_pod] {
            cluster.assert_refused("", "could not write");
            cluster.plan("--empty-dir");

            cluster.pod()["securityContext"]["fsGroup"] = 1000.into();
            cluster.plan("");
        }
    }
}

#[test]
fn an_fs_group_that_admission_gives_the_pods_counts() {
    let mut cluster = Cluster::new();
    cluster.pod()["securityContext"] = json!({"runAsNonRoot": true});
    let admitted = json!({"containers": [], "securityContext": {"fsGroup": 1_000_650_000}});
    cluster.pods.push(json!({"spec": admitted}));

    let sidecar = &cluster.added("")["initContainers"][0];

    assert!(sidecar["securityContext"]["runAsUser"].is_null());
}

#[test]
fn the_sidecar_runs_as_the_brokers_user_unless_that_is_root() {
    for (broker, sidecar) in [(1000, 1000), (0, 65532)] {
        let mut cluster = Cluster::new();
        cluster.pod()["securityContext"] = json!({"runAsUser": broker, "fsGroup": 1});
        let added = cluster.added("");
        assert_eq!(
            added["initContainers"][0]["securityContext"]["runAsUser"],
            sidecar
        );
    }
}

#[test]
fn a_store_that_has_a_volume_with_a_size_keeps_it() {
    let mut from_template = Cluster::new();
    from_template.set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "own"}}]);
    let mount = json!({"name": "own", "mountPath": "/tmp/broker"});
    push(&mut from_template.broker()["volumeMounts"], mount);
    for cluster in [
        Cluster::new().mounting("/tmp/broker", claim()),
        Cluster::new().mounting("/tmp/broker", json!({"emptyDir": {"sizeLimit": "2Gi"}})),
        from_template,
    ] {
        let added = cluster.added("--size 1Gi");

        assert_eq!(
            names(&added["containers"][0]["volumeMounts"]),
            ["response-store-temp"]
        );
        assert!(!names(&added["volumes"]).contains(&"response-store-data"));
        let mounts = &added["initContainers"][0]["volumeMounts"];
        assert_eq!(
            mounts[0],
            json!({"name": "own", "mountPath": "/tmp/broker", "readOnly": true})
        );
        assert_eq!(mounts[1]["mountPath"], "/response-store-temp");
        assert!(
            cluster
                .plan("--size 1Gi")
                .notes
                .concat()
                .contains("have no effect")
        );
    }
}

#[test]
fn a_kept_mount_brings_only_the_variables_of_its_sub_path() {
    let mut cluster = Cluster::new().mounting(DATA, claim());
    cluster.broker()["volumeMounts"][2]["subPathExpr"] = "$(POD)".into();
    let pod = json!({"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}});
    push(&mut cluster.broker()["env"], pod.clone());

    assert_eq!(cluster.added("")["initContainers"][0]["env"], json!([pod]));
}

#[test]
fn a_volume_without_a_size_is_covered_unless_it_is_in_the_way() {
    let no_size = || json!({"emptyDir": {}});
    let added = Cluster::new().mounting("/tmp", no_size()).added("");
    assert_eq!(added["volumes"][0]["name"], "response-store-data");

    (Cluster::new().mounting(DATA, no_size())).assert_refused("", "give it a size");
}

#[test]
fn the_plan_says_when_the_store_leaves_a_volume_that_brokers_may_share() {
    let nfs = json!({"nfs": {"server": "files", "path": "/"}});
    let notes = Cluster::new().mounting("/tmp/broker", nfs).plan("").notes;
    assert!(
        notes
            .concat()
            .contains("The store moves off the volume own")
    );
}

#[test]
fn an_empty_dir_is_requested_from_the_node_and_must_fit_the_brokers_limit() {
    let mut cluster = Cluster::new();
    cluster.broker()["resources"] = json!({"limits": {"ephemeral-storage": "8Gi"}});
    cluster.assert_refused("--empty-dir", "limit of 8Gi");

    let added = cluster.added("--empty-dir --size 1.5Gi");

    assert_eq!(added["volumes"][0]["emptyDir"]["sizeLimit"], "1536Mi");
    let resources = &added["initContainers"][0]["resources"];
    assert_eq!(resources["requests"]["ephemeral-storage"], "1536Mi");
    assert!(resources["limits"]["ephemeral-storage"].is_null());
}

#[test]
fn a_sidecar_that_was_added_by_hand_is_left_alone_and_the_policy_is_made_to_fit_it() {
    let mut cluster = Cluster::new();
    let sidecar = json!({
        "name": "watcher",
        "image": "mirror/response-store-operator:0.2.0",
        "args": ["sidecar", "--listen", "0.0.0.0:9100", "--tls-cert-file=/tls/tls.crt"],
        "volumeMounts": [{"name": "token", "mountPath": "/var/run/secrets/response-store"}],
    });
    push(&mut cluster.pod()["initContainers"], sidecar);
    let token = json!({"name": "token", "secret": {"secretName": "ours"}});
    push(&mut cluster.pod()["volumes"], token);

    assert!(cluster.plan("--image other").addition.is_none());
    assert_eq!(
        cluster.policy_spec("")["sidecar"],
        json!({"tokenSecret": "ours", "port": 9100, "scheme": "https"})
    );
    assert!(!removal(&cluster.live()).from_workload);

    let fitted = cluster.with_policy("mine", json!({"guard": {}, "sidecar": {}}));
    assert_eq!(fitted.plan("").policy, None);
}

#[test]
fn the_directories_come_from_a_flag_the_config_map_or_javas_own() {
    let mut moved = Cluster::new();
    moved.broker()["env"][0]["value"] = "-Xmx1G -Djava.io.tmpdir=/scratch".into();
    let set = || Cluster::new().configured(&format!("{DATA_DIR} = file:///cursors/"));
    let typed = |rest: &str| Cluster::new().configured(&format!("# Ends in \\\n{DATA_DIR}{rest}"));
    for (cluster, flags, data) in [
        (set(), "", "/cursors"),
        (set(), "--data-dir /flag", "/flag"),
        (
            set().configured(&format!("# {DATA_DIR}=/old")),
            "",
            "/cursors",
        ),
        (typed(" /a"), "", "/a"),
        (typed("\t: /a\r"), "", "/a"),
        (typed("=/a/\\\n    b"), "", "/a/b"),
        (moved, "", "/scratch/broker/responseStore/data"),
    ] {
        let added = cluster.added(flags);
        assert_eq!(added["containers"][0]["volumeMounts"][0]["mountPath"], data);
        assert_eq!(
            added["initContainers"][0]["args"][1],
            format!("--data-dir={data}")
        );
        assert_eq!(cluster.policy_spec(flags)["guard"], json!({"path": data}));
        let is_warned = cluster
            .plan(flags)
            .notes
            .concat()
            .contains("does not move it");
        assert_eq!(is_warned, !flags.is_empty());
    }
}

#[test]
fn beside_another_claim_the_guard_is_told_where_the_store_is() {
    let cluster = Cluster::new().mounting("/logs", claim());
    assert_eq!(cluster.policy_spec("")["guard"], json!({"path": DATA}));

    (cluster.with_policy("mine", json!({"guard": {}}))).assert_refused("", "guard.path");
}

#[test]
fn what_cannot_work_is_refused_with_what_to_do() {
    let set = |line: &str| Cluster::new().configured(line);
    let object_storage = format!("{DATA_DIR}=s3://bucket/cursors");
    let login = "pinot.broker.access.control.class=BasicAuthAccessControlFactory";
    for (cluster, flags, words) in [
        (
            set(&object_storage),
            "--data-dir /data",
            "in s3, not on a disk",
        ),
        (
            set(&format!("{DATA_DIR}=${{env:STORE}}")),
            "",
            "pass --data-dir",
        ),
        (
            set("include = store.conf"),
            "",
            "config/store.conf, which is in no ConfigMap",
        ),
        (set(login), "", "pass --credentials-secret"),
        (
            Cluster {
                config: "pinot.broker.client.access.protocols=https".into(),
                ..Cluster::new()
            },
            "",
            "only TLS",
        ),
        (Cluster::new(), "--size 50Mi", "at least 100Mi"),
        (
            Cluster::new(),
            "--data-dir /tmp",
            "neither may be inside the other",
        ),
    ] {
        cluster.assert_refused(flags, words);
    }
}

#[test]
fn the_image_is_that_of_a_running_operator_which_watches_the_namespace() {
    let mut elsewhere = Cluster::new();
    let args = &mut elsewhere.operator["spec"]["template"]["spec"]["containers"][0]["args"];
    push(args, "--watch-namespaces=pinot-staging".into());
    let mut stopped = Cluster::new();
    stopped.operator["status"] = json!({});
    for cluster in [elsewhere, stopped] {
        cluster.assert_refused("", "found no running operator");
        assert!(
            cluster
                .plan("--image mine")
                .notes
                .concat()
                .contains("no running operator")
        );
    }
}

#[test]
fn on_an_ipv6_cluster_the_sidecar_listens_there() {
    let mut cluster = Cluster::new();
    cluster.pods.push(json!({"status": {"podIP": "fd00::7"}}));
    assert_eq!(
        cluster.added("")["initContainers"][0]["args"][3],
        "--listen=[::]:8199"
    );
}

#[test]
fn a_second_plan_keeps_all_that_the_first_chose_but_what_a_flag_changes() {
    let kept = || Cluster::new().mounting("/data", claim());
    for (cluster, flags) in [
        (
            Cluster::new(),
            "--size 2Gi --storage-class fast --credentials-secret login",
        ),
        (Cluster::new(), "--empty-dir --data-dir /a --temp-dir /b"),
        (kept(), "--data-dir /data/a --temp-dir /data/b"),
    ] {
        let first = cluster.plan(flags);
        let mut cluster = cluster.set_up(flags);
        cluster.operator["spec"]["template"]["spec"]["containers"][0]["image"] =
            "operator:2".into();

        let second = cluster.plan("");

        assert_eq!(
            (second.addition.unwrap().template(), second.policy),
            (first.addition.unwrap().template(), first.policy)
        );
    }
    let resized = Cluster::new().set_up("--storage-class fast");
    assert_eq!(
        resized.added("--size 1Gi"),
        Cluster::new().added("--storage-class fast --size 1Gi")
    );
}

#[test]
fn a_policy_that_has_the_brokers_gets_only_the_sidecar() {
    let by_pods = json!({"pods": {"selector": {"matchLabels": {"release": "pinot"}}}});
    for spec in [
        json!({"dryRun": true}),
        json!({"guard": {"capacity": "5Gi"}}),
        json!({"guard": {}, "brokers": by_pods}),
    ] {
        let cluster = Cluster::new().with_policy("mine", spec);

        assert_eq!(cluster.plan("").policy_name, "mine");
        assert_eq!(
            cluster.policy_spec("--credentials-secret login"),
            json!({"sidecar": {"tokenSecret": "response-store-sidecar", "scheme": "http"}})
        );
    }
}

#[test]
fn a_policy_that_is_printed_keeps_what_the_user_has_set_in_it() {
    let mut cluster = Cluster::new().set_up("");
    cluster.policies[0]["spec"]["dryRun"] = true.into();
    cluster.policies[0]["spec"]["guard"] = json!({"highPercent": 70});

    let printed = patch(&cluster.live(), &wishes("")).unwrap().yaml;
    let printed = yaml::read(yaml::documents(&printed)[1]).unwrap();

    assert_eq!(printed["spec"], cluster.policies[0]["spec"]);
}

#[test]
fn a_policy_that_would_never_be_guarded_is_refused_before_any_restart() {
    for (spec, words) in [
        (json!({}), r#"-p '{"spec":{"guard":{}}}'"#),
        (json!({"guard": {}, "suspend": true}), "suspended"),
        (
            json!({"guard": {"capacity": "20Gi"}}),
            "a volume of 10Gi cannot hold",
        ),
        (
            json!({"guard": {"path": "/elsewhere"}}),
            "guard.path of policy mine",
        ),
        (json!({"guard": {}, "sharedStore": true}), "sharedStore"),
    ] {
        Cluster::new()
            .with_policy("mine", spec)
            .assert_refused("", words);
    }
}

#[test]
fn no_second_policy_is_made_while_another_may_have_the_brokers() {
    let by_url = json!({"brokers": {"urls": ["http://broker:8099"]}, "dryRun": true});
    let unsure = Cluster::new().with_policy("mine", by_url);
    unsure.assert_refused("", "pass --policy");
    assert!(unsure.policy_spec("--policy mine")["brokers"].is_null());

    let sure = Cluster::new().with_policy("mine", json!({"dryRun": true}));
    sure.assert_refused("--policy second", "policy mine has these brokers already");

    let other = json!({"brokers": {"service": {"name": "other"}}});
    (Cluster::new().with_policy("pinot", other)).assert_refused("", "does not have the brokers");
}

#[test]
fn without_a_service_of_their_own_the_policy_selects_the_pods() {
    let mut cluster = Cluster::new();
    cluster.neighbours.push(cluster.set.clone());

    let selector = json!({"matchLabels": {"app": "pinot", "component": "broker"}});
    assert_eq!(
        cluster.policy_spec("")["brokers"],
        json!({"pods": {"selector": selector, "port": 8099}})
    );
}

#[test]
fn undo_deletes_only_a_policy_that_setup_made() {
    let made = Cluster::new().set_up("").live();
    let made = removal(&made);
    assert_eq!((made.policies.len(), made.sidecar_from.len()), (1, 0));
    assert_eq!(made.secret.as_deref(), Some("response-store-sidecar"));

    let amended = Cluster::new().with_policy("mine", json!({"guard": {}}));
    let amended = amended.set_up("").live();
    let amended = removal(&amended);
    assert_eq!((amended.policies.len(), amended.sidecar_from.len()), (0, 1));
}

#[test]
fn undo_leaves_what_another_workloads_sidecar_needs() {
    let mut cluster = Cluster::new().set_up("");
    cluster.neighbours.push(cluster.set.clone());
    let live = cluster.live();

    let removal = removal(&live);

    assert!(removal.from_workload);
    assert!(removal.policies.is_empty() && removal.secret.is_none());
}
