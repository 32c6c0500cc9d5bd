//! A guard that reads its stores through sidecars.

use std::{fs, process::Command, time::Duration};

use serde_json::{Value, json};
use testkit::cluster::{
    Kind, Namespace, Output, condition, eventually, operator_binary, scratch, text, until,
};
use testkit::pinot::{Authority, Broker, Fault, Login, On, Response};
use testkit::sidecar::{Sidecar, TOKEN};

const MI: u64 = 1 << 20;

async fn apply_guard(ns: &Namespace, shared: bool) {
    ns.sidecar_token().await;
    ns.install(json!({})).await;
    let sidecar = json!({"tokenSecret": "response-store-sidecar"});
    let spec = json!({"guard": {"capacity": "100Mi"}, "interval": "1d", "sidecar": sidecar, "sharedStore": shared});
    ns.policy("pinot", spec).await;
}

async fn guard(ns: &Namespace, shared: bool) {
    apply_guard(ns, shared).await;
    ns.until_ready("pinot").await;
}

fn export() -> Response {
    Response::live().bytes(MI - 8192).tables(&["exports"])
}

#[tokio::test]
async fn it_evicts_with_no_list_and_goes_on_through_pinots_once_the_sidecar_has_gone() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    let small = broker.add(1500, Response::live());
    let sidecar = Sidecar::beside(&broker).await;
    guard(&ns, false).await;

    broker.add(70, export());
    until("the high mark", || broker.disk_bytes() < 80 * MI).await;
    assert_eq!(broker.lists().len(), 0);

    sidecar.process.kill();
    broker.add(30, export());
    until("the low mark", || broker.disk_bytes() <= 60 * MI).await;
    let says_so =
        |policy: &Value| text(&condition(policy, "Guarded")["message"]).contains("through Pinot");
    ns.until_it(Kind::POLICY, "pinot", "the fallback", says_so)
        .await;
    assert_eq!(broker.ids()[..1500], small);
}

#[tokio::test]
async fn a_sidecar_on_the_wrong_directory_is_a_mismatch_and_the_store_is_still_guarded() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 5).await;
    let _sidecar = Sidecar::start(broker.address().ip(), &scratch(), &scratch()).await;
    guard(&ns, false).await;

    let policy = ns.until_condition("pinot", "Guarded", "False").await;
    broker.add(90, export());

    assert_eq!(condition(&policy, "Guarded")["reason"], "SidecarMismatch");
    until("the low mark", || broker.disk_bytes() <= 60 * MI).await;
}

#[tokio::test]
async fn what_left_a_shared_store_before_the_operator_came_is_counted_once_and_reclaimed() {
    let ns = Namespace::new().await;
    let departed = Broker::start();
    let brokers = [departed.sharing_its_store(), departed.sharing_its_store()];
    departed.add(50, export());
    ns.brokers_at(brokers.iter().map(|broker| broker.address()))
        .await;
    let _sidecars = [
        Sidecar::beside(&brokers[0]).await,
        Sidecar::beside(&brokers[1]).await,
    ];
    guard(&ns, true).await;
    ns.until_condition("pinot", "Guarded", "True").await;
    assert_eq!(departed.live(), 50);

    brokers[1].add(30, export().age(Duration::from_secs(20)));

    ns.until_any(
        Kind::RUN,
        json!({"status": {"phase": "Running", "reclaimed": 20}}),
    )
    .await;
    assert_eq!((departed.live(), brokers[1].live()), (30, 30));
}

async fn until_unguarded(ns: &Namespace, reason: &str, words: &str) {
    let says_so = |policy: &Value| {
        let guarded = condition(policy, "Guarded");
        guarded["reason"] == reason && text(&guarded["message"]).contains(words)
    };
    ns.until_it(Kind::POLICY, "pinot", reason, says_so).await;
}

#[tokio::test]
async fn a_broker_that_refuses_the_login_is_never_guarded_whatever_its_sidecar_shows() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 1500).await;
    let _sidecar = Sidecar::beside(&broker).await;
    broker.require(Login::basic("operator", "s3cret"));
    let journal = ns.journal(Kind::POLICY).await;

    apply_guard(&ns, false).await;

    until_unguarded(&ns, "CannotEvict", "401").await;
    assert_eq!(ns.until_failing("pinot").await.0, "Unauthorized");
    let was_guarded = |policy: &Value| condition(policy, "Guarded")["status"] == "True";
    assert!(!journal.changes().iter().any(|it| was_guarded(&it.object)));
}

#[tokio::test]
async fn deletes_that_free_nothing_are_told_and_the_store_keeps_its_true_size() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 1).await;
    let _sidecar = Sidecar::beside(&broker).await;
    guard(&ns, false).await;
    broker.fail(On::Delete, Fault::status(200, "OK"));

    broker.add(90, export());

    until_unguarded(&ns, "CannotEvict", "did nothing").await;
    ns.until_status("pinot", json!({"fullest": {"used": "90.0Mi"}}))
        .await;
    broker.heal();
    // Responses that have been set aside meanwhile raise the low mark.
    until("room again", || broker.disk_bytes() < 80 * MI).await;
    ns.until_condition("pinot", "Guarded", "True").await;
}

#[tokio::test]
async fn the_marks_follow_the_surge_and_one_that_is_too_large_for_them_is_told() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    let _sidecar = Sidecar::beside(&broker).await;
    guard(&ns, false).await;
    ns.until_status("pinot", json!({"surge": "0"})).await;
    let just_now = |mebibytes| export().bytes(mebibytes * MI - 8192).age(Duration::ZERO);

    broker.add(1, just_now(20));
    ns.until_status(
        "pinot",
        json!({"surge": "20.0Mi", "fullest": {"highMark": "60.0Mi"}}),
    )
    .await;
    broker.add(1, just_now(29));

    until_unguarded(&ns, "HeadroomTooSmall", "a capacity of 120.0Mi").await;
}

#[tokio::test]
async fn a_pod_that_is_stuck_in_init_behind_the_sidecar_is_named_with_or_without_other_brokers() {
    let ns = Namespace::new().await;
    let _running = ns.broker(0, 5).await;
    let mut stuck = ns.get(Kind::POD, "pinot-broker-0").await;
    let mut sidecar = stuck["spec"]["containers"][0].clone();
    sidecar["name"] = "response-store".into();
    sidecar["restartPolicy"] = "Always".into();
    sidecar["ports"] = json!([]);
    stuck["spec"]["initContainers"] = json!([sidecar]);
    let labels = &stuck["metadata"]["labels"];
    let stuck = json!({"metadata": {"labels": labels}, "spec": stuck["spec"]});
    ns.apply(Kind::POD, "pinot-broker-1", stuck).await;
    let waiting = json!({"waiting": {"reason": "ImagePullBackOff", "message": "not found"}});
    let status = json!({"status": {"initContainerStatuses": [{
        "name": "response-store", "image": "typo:1", "imageID": "",
        "ready": false, "restartCount": 0, "state": waiting,
    }]}});
    ns.patch(Kind::POD, "pinot-broker-1/status", status).await;
    let says_so = |message: &Value| {
        text(message).contains("pinot-broker-1 is stuck in Init behind the sidecar")
            && text(message).contains("typo:1 cannot be pulled")
    };

    ns.install(json!({})).await;
    let spec = json!({"guard": {"capacity": "100Mi"}, "interval": "5s"});
    ns.policy("pinot", spec).await;

    let policy = ns.until_condition("pinot", "Guarded", "True").await;
    assert!(says_so(&condition(&policy, "Guarded")["message"]));

    ns.delete(Kind::POD, "pinot-broker-0").await;

    for kind in ["Guarded", "Ready"] {
        let policy = ns.until_condition("pinot", kind, "False").await;
        assert!(says_so(&condition(&policy, kind)["message"]), "{policy}");
    }
}

#[tokio::test]
async fn what_only_the_sidecar_could_see_still_counts_when_it_has_gone() {
    let ns = Namespace::new().await;
    let former = Broker::start();
    let broker = former.sharing_its_store();
    former.add(50, export());
    broker.add(1, export());
    ns.brokers_at([broker.address()]).await;
    let sidecar = Sidecar::beside(&broker).await;
    guard(&ns, false).await;
    ns.until_status("pinot", json!({"fullest": {"used": "51.0Mi"}}))
        .await;

    sidecar.process.kill();
    let says_so =
        |policy: &Value| text(&condition(policy, "Guarded")["message"]).contains("through Pinot");
    ns.until_it(Kind::POLICY, "pinot", "the fallback", says_so)
        .await;
    broker.add(45, export());

    // 50Mi cannot be deleted now, so the low mark is at 60 % of the other 50Mi.
    until("the low mark", || broker.live() <= 30).await;
    assert_eq!(former.live(), 50);
}

#[tokio::test]
async fn a_sidecar_must_show_exactly_the_certificate_that_is_beside_its_token() {
    let (ns, folder, authority) = (Namespace::new().await, scratch(), Authority::generate());
    let broker = ns.broker(0, 1).await;
    let (ip, root) = (broker.address().ip(), broker.on_disk());
    let expired = authority.certify_between("another.example", 2000, 2001);
    let [crt, key] = ["crt", "key"].map(|name| folder.join(name).display().to_string());
    fs::write(&crt, &expired.pem).unwrap();
    fs::write(&key, &expired.key_pem).unwrap();
    let flags = ["--tls-cert-file", &crt, "--tls-key-file", &key];
    let sidecar = Sidecar::spawn(ip, &root.join("data"), &root.join("temp"), &flags);
    let sidecar_spec = json!({"tokenSecret": "pinned"});
    let policy = ns.policy("pinot", json!({"sidecar": sidecar_spec})).await;
    let policy = Namespace::file(&policy.to_string());
    let until_a_sweep_notes = async |pem: &str, words: Option<&str>| {
        let labels = json!({"responsestore.dev/credentials": "true"});
        let data = json!({"token": TOKEN, "sidecar.crt": pem});
        let secret = json!({"metadata": {"labels": labels}, "stringData": data});
        ns.apply(Kind::SECRET, "pinned", secret).await;
        eventually("a sweep's notes", || async {
            let mut sweep = Command::new(operator_binary());
            sweep.env("KUBECONFIG", ns.kubeconfig());
            sweep.args(["sweep", "-f", &policy, "--direct", "-o", "json"]);
            let status: Value = serde_json::from_str(&Output::of(sweep).await.succeeded()).unwrap();
            let notes = status["notes"].to_string();
            notes
                .contains(words.unwrap_or("null"))
                .then_some(())
                .ok_or(notes)
        })
        .await;
    };

    until_a_sweep_notes(&expired.pem, None).await;
    until_a_sweep_notes(&authority.pem(), Some("is not the sidecar.crt")).await;

    drop(sidecar);
    let _plain = Sidecar::beside(&broker).await;
    until_a_sweep_notes(&expired.pem, Some("--tls-cert-file")).await;
    until_a_sweep_notes("junk", Some("not a PEM certificate")).await;
}
