//! What `setup` refuses to guess: whether a workload runs brokers, and where their store is.

use serde_json::{Value, from_value, json};

use crate::setup::{
    plan::fixture::{Cluster, DATA, DATA_DIR, push},
    workload::{self, Workload},
};

const VOUCHED: &str = "sts/pinot-broker --data-dir /data";
const FILE: &str = "/var/pinot/broker/config/pinot-broker.conf";

fn running(image: &str, args: Value) -> Cluster {
    let mut cluster = Cluster::new();
    (
        cluster.broker()["image"],
        cluster.pod()["containers"][0]["args"],
    ) = (image.into(), args);
    cluster
}

fn data_dir(cluster: &Cluster) -> String {
    let directories = cluster.plan("").addition.unwrap().directories;
    directories.data.display().to_string()
}

#[test]
fn a_workload_that_shows_no_pinot_must_be_named_with_its_directory() {
    let pulsar = running("pulsar:3", json!(["serve"]));
    for flags in ["", "sts/pinot-broker", "--data-dir /data"] {
        pulsar.assert_refused(flags, "does not seem to run Pinot's brokers");
    }
    pulsar.set_up(VOUCHED).plan("");

    running("olap:1", json!(["sh", "-c", "exec admin StartBroker"])).plan("");
    running("corp/pinot:1", json!([])).plan("");
}

#[test]
fn another_part_of_pinot_is_always_refused() {
    running("pinot:1", json!(["StartServer"])).assert_refused(VOUCHED, "runs Pinot's StartServer");
}

#[test]
fn of_two_workloads_with_the_brokers_label_the_one_that_runs_pinot_is_taken() {
    let mut pulsar = running("pulsar:3", json!(["serve"]));
    pulsar.set["metadata"]["name"] = "pulsar-broker".into();
    let sets = [pulsar.set, Cluster::new().set];
    let mut all = Vec::from(sets.map(|set| Workload::of_stateful_set(from_value(set).unwrap())));

    let taken = workload::take(&mut all, None, "here").unwrap();

    assert_eq!(taken.target.name, "pinot-broker");
}

#[test]
fn a_store_that_may_have_been_moved_out_of_sight_needs_its_flag_once() {
    let with_args = |args| running("pinot:1", args);
    let on = |volume: Value| {
        with_args(json!(["StartBroker", "-config=/conf/a.conf"])).mounting("/conf", volume)
    };
    let overrides = format!("a=b,{}=/data", DATA_DIR.to_uppercase());
    let mut by_variable = Cluster::new();
    push(
        &mut by_variable.broker()["env"],
        json!({"name": "CONFIG_PATHS", "value": "/b.conf"}),
    );
    for (cluster, cause) in [
        (
            with_args(json!(["StartBroker", "-configOverrides", overrides])),
            "command overrides",
        ),
        (on(json!({"secret": {"secretName": "s"}})), "/conf/a.conf"),
        (on(json!({"emptyDir": {}})), "/conf/a.conf"),
        (on(json!({"configMap": {"name": "absent"}})), "/conf/a.conf"),
        (
            Cluster::new().configured("config.paths=more.conf, /b.conf"),
            "is in no ConfigMap",
        ),
        (Cluster::new().mounting(FILE, json!({"secret": {}})), FILE),
        (by_variable, "/b.conf"),
    ] {
        cluster.assert_refused("", cause);

        let cluster = cluster.set_up("--data-dir /data");

        assert_eq!(data_dir(&cluster), "/data");
        assert!(cluster.notes("").contains("goes on watching /data"));
    }
}

#[test]
fn the_files_that_the_command_leads_to_are_read_as_pinot_reads_them() {
    let script = format!("exec admin StartBroker -configFileName \"{FILE}\";");
    let relaxed = "Pinot.Broker.cursor.response.store.file.da-ta.d_ir";
    let items = json!([{"key": "more.conf", "path": "in/a.conf"}]);
    let source = json!({"configMap": {"name": "pinot-broker-config", "items": items}});
    let mut one_file = running("pinot:1", json!(["StartBroker", "-config", "/etc/b"]))
        .mounting("/etc/b", json!({"projected": {"sources": [source]}}));
    one_file.broker()["volumeMounts"][2]["subPath"] = "in/a.conf".into();
    let other_setting = json!([
        "StartBroker",
        "-configOverrides",
        "pinot.broker.timeoutMs=1"
    ]);
    for (cluster, expected) in [
        (Cluster::new(), DATA),
        (running("pinot:1", other_setting), DATA),
        (running("pinot:1", json!([])), "/more"),
        (one_file, "/more"),
        (
            Cluster::new().configured("include = more.conf\ninclude = pinot-broker.conf"),
            "/more",
        ),
        (
            running("pinot:1", json!(["sh", "-c", script])).configured("include=more.conf"),
            "/more",
        ),
        (
            Cluster::new().configured(&format!("{relaxed}=file\\:///a%20b/\\u0063")),
            "/a b/c",
        ),
    ] {
        assert_eq!(data_dir(&cluster), expected);
    }
}

#[test]
fn a_query_port_is_a_plain_listener_beside_those_with_tls() {
    let both = Cluster::new().configured("pinot.broker.client.access.protocols=https");
    assert_eq!(both.policy_spec("")["sidecar"]["scheme"], "http");
}

#[test]
fn brokers_on_one_pvc_get_shared_store() {
    let on_one_pvc =
        || Cluster::new().mounting(DATA, json!({"persistentVolumeClaim": {"claimName": "a"}}));
    assert_eq!(on_one_pvc().policy_spec("")["sharedStore"], true);
    (on_one_pvc().with_policy("mine", json!({"guard": {}})))
        .assert_refused("", r#"{"sharedStore":true}"#);

    let (mut apart, mut alone) = (on_one_pvc(), on_one_pvc());
    apart.broker()["volumeMounts"][2]["subPathExpr"] = "$(POD)".into();
    alone.set["spec"]["replicas"] = 1.into();
    for cluster in [apart, alone, Cluster::new()] {
        assert!(cluster.policy_spec("")["sharedStore"].is_null());
    }
}
