//! `setup`, on brokers that Helm installed with a volume and an init container of their own.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, RELEASE, assert_has, condition, eventually, text, until};
use testkit::node::{CLAIM, KIB, Laptop, MIB, STATEFUL_SET, STORE, Site, real_broker_values};
use testkit::pinot::Authority;

const IMAGE: &str = "--image=response-store-operator:local";

/// The operator and one real broker, with so many volumes of 100Mi for it.
async fn unprotected_broker(site: &Site, disks: u32) {
    tokio::join!(
        site.real_brokers(1),
        site.install_operator(json!({})),
        site.disks(disks, 100),
    );
}

fn names(list: &Value) -> Vec<&str> {
    let items = list.as_array().unwrap().iter();
    let mut names = Vec::from_iter(items.map(|item| text(&item["name"])));
    names.sort();
    names
}

#[tokio::test]
async fn setup_guards_a_broker_survives_helm_and_can_be_undone() {
    let site = Site::new("setup").await;
    unprotected_broker(&site, 3).await;
    let original = site.broker_template().await;

    site.use_disks_by_default().await;
    site.setup("--yes --size=100Mi").await.succeeded();

    let policy = site.get(Kind::POLICY, "pinot").await;
    assert_eq!(condition(&policy, "Guarded")["status"], "True");
    assert_eq!(policy["status"]["fullest"]["limit"], "100.0Mi");
    let protected = site.broker_template().await;
    assert_eq!(
        names(&protected["initContainers"]),
        ["make-keystore", "response-store"]
    );
    assert!(names(&protected["volumes"]).contains(&"keystore"));

    let lives = site.broker_lives().await;
    let again = site.setup("").await.succeeded();
    assert!(again.contains("nothing to change"));
    assert_eq!(site.broker_lives().await, lives);

    site.change_brokers(json!({"revision": "2"})).await;
    assert_ne!(site.broker_lives().await, lives);
    assert_eq!(site.broker_template().await, protected);
    let broker = site.running_broker("pinot-broker-0").await;
    broker.cursor("clicks", 10 * MIB).await.unwrap();
    assert!((85 * MIB..=90 * MIB).contains(&broker.free_space()));
    let inspect = ["inspect", "pinot"];
    let seen = Laptop(&site).run(&inspect).await.succeeded();
    assert!(seen.contains("SIDECAR"), "{seen}");

    site.setup("--undo --yes").await.succeeded();

    assert_eq!(site.broker_template().await, original);
    site.until_count(CLAIM, 0).await;
    assert_eq!(site.traces_of_setup().await, "");
}

#[tokio::test]
async fn a_full_volume_leaves_the_broker_up_and_heals_when_the_operator_is_back() {
    let site = Site::new("full-volume").await;
    unprotected_broker(&site, 2).await;
    let flags = "--yes --size=100Mi --storage-class=full-volume";
    site.setup(flags).await.succeeded();
    let broker = site.running_broker("pinot-broker-0").await;
    let lives = site.broker_lives().await;
    let scale = async |replicas: u32| {
        let patch = json!({"spec": {"replicas": replicas}});
        site.patch(Kind::DEPLOYMENT, RELEASE, patch).await
    };
    scale(0).await;
    site.until_count(Kind::POD, 1).await;

    let mut refused = 0;
    for _ in 0..150 {
        refused += u32::from(broker.cursor("exports", 2 * MIB).await.is_err());
        broker.query().await.unwrap();
    }

    assert!(refused >= 100, "{refused}");
    assert!(broker.free_space() < 3 * MIB);
    assert!(
        broker.disk_use() < 101 * MIB,
        "temporary files were left behind"
    );
    broker.stays_up().await.unwrap();

    scale(1).await;
    let back = Instant::now();
    eventually("a cursor", || broker.cursor("exports", 2 * MIB)).await;

    println!("cursors worked again after {:?}", back.elapsed());
    assert!(back.elapsed() < Duration::from_secs(30));
    let cursor = broker.cursor("clicks", KIB).await.unwrap();
    broker.page(&cursor).await.unwrap();
    assert_eq!(site.broker_lives().await, lives);
    site.until_condition("pinot", "Guarded", "True").await;
}

#[tokio::test]
async fn what_would_break_a_broker_is_named_before_one_is_touched_and_leaves_nothing() {
    let site = Site::new("refused").await;
    let brokers = site.stand_in_brokers("true", json!({"replicas": 2}));
    tokio::join!(brokers, site.disks(2, 100));
    let before = (site.broker_template().await, site.broker_lives().await);
    let refused = async |flags: &str, cause: &str| {
        let error = site.setup(&format!("--yes {flags}")).await.failed();
        assert!(error.contains(cause), "{error}");
        assert_eq!(
            (site.broker_template().await, site.broker_lives().await),
            before
        );
        assert_eq!(site.traces_of_setup().await, "");
    };
    let volume = "--size=100Mi --storage-class=refused";

    let absent = "127.0.0.1:1/absent:1";
    let cause = format!("the image {absent} cannot be pulled");
    refused(&format!("{volume} --image={absent}"), &cause).await;

    let cause = "the trial pod failed: container response-store cannot start";
    refused(&format!("{volume} --image=busybox:local"), cause).await;

    let cause = "there is no storage class absent";
    refused(&format!("{IMAGE} --storage-class=absent"), cause).await;

    let cause = "didn't find available persistent volumes";
    refused(
        &format!("{IMAGE} --storage-class=refused --timeout=20s"),
        cause,
    )
    .await;

    let (quota, hard) = (
        Kind("v1", "ResourceQuota"),
        json!({"requests.storage": "150Mi"}),
    );
    site.apply(quota, "tight", json!({"spec": {"hard": hard}}))
        .await;
    site.until(quota, "tight", json!({"status": {"hard": hard}}))
        .await;
    refused(
        &format!("{IMAGE} {volume}"),
        "the brokers need 200.0Mi more",
    )
    .await;
}

async fn assert_ready(site: &Site, pod: &str) {
    let ready = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    assert_has(&site.get(Kind::POD, pod).await["status"], ready);
}

#[tokio::test]
async fn a_broker_that_cannot_be_scheduled_with_its_sidecar_runs_as_before_when_setup_exits() {
    let site = Site::alone("no-room").await;
    let node: Value =
        serde_json::from_str(&site.kubectl(&["get", "node/node", "-o=json"]).await).unwrap();
    let room = text(&node["status"]["allocatable"]["ephemeral-storage"]);
    let kibibytes = match room.strip_suffix("Ki") {
        Some(kibibytes) => kibibytes.parse::<u64>().unwrap(),
        None => room.parse::<u64>().unwrap() / KIB,
    };
    // The node has room for the broker's request or for the sidecar's, and not for both.
    let share = format!("{}Ki", kibibytes * 6 / 10);
    let resources = json!({"requests": {"ephemeral-storage": share}});
    site.stand_in_brokers("true", json!({"broker": {"resources": resources}}))
        .await;
    // Like many a rule of admission, this lets in the broker and not the trial pod.
    site.limit_pods(1).await;
    let original = site.get(STATEFUL_SET, "pinot-broker").await["spec"].take();

    let flags = format!("--yes --empty-dir --size={share} --timeout=40s {IMAGE}");
    let error = site.setup(&flags).await.failed();

    assert!(error.contains("Insufficient ephemeral-storage"), "{error}");
    assert_ready(&site, "pinot-broker-0").await;
    assert!(
        !site.get(Kind::POD, "pinot-broker-0").await["spec"]
            .to_string()
            .contains("response-store")
    );
    assert_eq!(
        site.get(STATEFUL_SET, "pinot-broker").await["spec"],
        original
    );
    assert_eq!(site.traces_of_setup().await, "");
}

#[tokio::test]
async fn a_first_broker_that_crashes_is_explained_and_replaced_and_the_other_is_never_touched() {
    let site = Site::new("stuck").await;
    let hates_the_volume = format!("test ! -d {STORE}");
    site.stand_in_brokers(&hates_the_volume, json!({"replicas": 2}))
        .await;
    let original = site.broker_template().await;
    let untouched = site.get(Kind::POD, "pinot-broker-0").await;

    let flags = format!("--yes --empty-dir --size=100Mi --timeout=60s {IMAGE}");
    let error = site.setup(&flags).await.failed();

    assert!(error.contains("pinot-broker-1 is not ready: container broker exited with 1"));
    assert_eq!(site.broker_template().await, original);
    assert_ready(&site, "pinot-broker-1").await;
    let uid = json!({"metadata": {"uid": untouched["metadata"]["uid"]}});
    assert_has(&site.get(Kind::POD, "pinot-broker-0").await, uid);
    assert_eq!(site.traces_of_setup().await, "");
}

#[tokio::test]
async fn brokers_that_are_first_installed_from_setups_manifests_are_guarded_with_no_restart() {
    let site = Site::new("from-git").await;
    tokio::join!(site.install_operator(json!({})), site.disks(1, 100));
    tokio::join!(site.allow_any_pod(), site.sidecar_token());
    let protected = async |manifests: &str| {
        let file = Namespace::file(manifests);
        let flags = format!("-f {file} --size=100Mi --storage-class=from-git {IMAGE}");
        site.setup(&flags).await.succeeded()
    };
    let manifests = protected(&site.rendered_brokers(real_broker_values("").await).await).await;

    site.kubectl_apply(&manifests).await.succeeded();

    let broker = site.running_broker("pinot-broker-0").await;
    let policy = site.until_condition("pinot", "Guarded", "True").await;
    assert_eq!(policy["status"]["fullest"]["limit"], "100.0Mi");
    broker.cursor("clicks", KIB).await.unwrap();
    let lives = site.broker_lives().await;
    assert!(lives.ends_with(" 0 0 0"), "{lives}");

    site.kubectl_apply(&manifests).await.succeeded();
    site.kubectl_apply(&protected(&manifests).await)
        .await
        .succeeded();

    let revisions = site.list(Kind("apps/v1", "ControllerRevision")).await;
    assert_eq!(revisions.len(), 1);
    assert_eq!(
        site.get(STATEFUL_SET, "pinot-broker").await["metadata"]["generation"],
        1
    );
    assert_eq!(site.broker_lives().await, lives);
}

#[tokio::test]
async fn a_broker_on_https_is_guarded_through_a_sidecar_on_https() {
    let (site, authority) = (Site::new("https").await, Authority::generate());
    let rbac = json!({"secretNames": ["pinot-tls", "response-store-sidecar"]});
    tokio::join!(
        site.real_broker_on_https(&authority),
        site.install_operator(json!({"rbac": rbac})),
        site.disks(2, 100),
    );
    let labelled = json!({"labels": {"responsestore.dev/credentials": "true"}});
    let trust = json!({"metadata": labelled, "stringData": {"ca.crt": authority.pem()}});
    site.apply(Kind::SECRET, "pinot-tls", trust).await;
    let pods = json!({"selector": {"matchLabels": {"component": "broker"}}, "port": 8443, "scheme": "https"});
    let connection = json!({"tlsSecret": "pinot-tls", "serverName": "pinot-broker"});
    site.policy(
        "pinot",
        json!({"brokers": {"pods": pods}, "connection": connection, "guard": {}}),
    )
    .await;

    site.setup("--yes --size=100Mi --storage-class=https")
        .await
        .succeeded();

    let policy = site.get(Kind::POLICY, "pinot").await;
    assert_eq!(policy["spec"]["sidecar"]["scheme"], "https");
    let broker = site.running_broker("pinot-broker-0").await;
    let first = broker.cursor("exports", 2 * MIB).await.unwrap();
    for _ in 0..42 {
        broker.cursor("exports", 2 * MIB).await.unwrap();
    }
    until("an eviction", || !broker.stored().contains(&first)).await;
    let seen = Laptop(&site).run(&["inspect", "pinot"]).await.succeeded();
    assert!(seen.contains("SIDECAR"), "{seen}");
    let policy = site.get(Kind::POLICY, "pinot").await;
    assert!(!text(&condition(&policy, "Guarded")["message"]).contains("through Pinot"));
}

#[tokio::test]
async fn a_deployment_that_is_not_root_can_write_to_its_store_and_its_dry_policy_stays_dry() {
    let site = Site::new("not-root").await;
    let writes = format!("if test -d {STORE}; then /busybox touch {STORE}/a {STORE}/../temp/a; fi");
    let user = json!({"runAsUser": 1000, "fsGroup": 2000});
    let values = json!({"kind": "Deployment", "podSecurityContext": user});
    tokio::join!(site.stand_in_brokers(&writes, values), site.disks(2, 100));
    let dry = site
        .policy("mine", json!({"guard": {}, "dryRun": true}))
        .await;

    let flags = format!("--yes --size=100Mi --storage-class=not-root {IMAGE}");
    site.setup(&flags).await.succeeded();

    let mut spec = site.get(Kind::POLICY, "mine").await["spec"].take();
    let sidecar = spec.as_object_mut().unwrap().remove("sidecar").unwrap();
    assert_eq!(sidecar["tokenSecret"], "response-store-sidecar");
    assert_eq!(spec, dry["spec"]);

    site.setup("--yes --empty-dir").await.succeeded();
    site.until_count(CLAIM, 0).await;

    site.setup("--yes --undo").await.succeeded();
    assert_eq!(site.get(Kind::POLICY, "mine").await["spec"], dry["spec"]);
}

#[tokio::test]
async fn a_store_keeps_its_own_volume_and_its_temporary_directory_moves_off_it() {
    let site = Site::new("own-volume").await;
    let volume = json!({"name": "store", "emptyDir": {"sizeLimit": "200Mi"}});
    let mount = json!({"name": "store", "mountPath": "/tmp/broker"});
    let values = json!({"volumes": [volume], "broker": {"volumeMounts": [mount]}});
    site.stand_in_brokers("true", values).await;
    site.policy("mine", json!({"dryRun": true})).await;

    site.setup(&format!("--yes {IMAGE}")).await.succeeded();

    let process = site.process_of("pinot-broker-0").await.as_raw_nonzero();
    let mounts = std::fs::read_to_string(format!("/proc/{process}/mountinfo")).unwrap();
    assert!(mounts.contains("/store /tmp/broker "), "{mounts}");
    assert!(mounts.contains("/response-store-temp /tmp/broker/responseStore/temp "));
    assert!(!mounts.contains(STORE), "{mounts}");
}
