//! A tour of the operator. Every table in it is a command's own output.

mod brokers;

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use testkit::cluster::{
    ControlPlane, Kind, Namespace, Output, RELEASE, assert_has, plugin_folder, text, tool, until,
};
use testkit::http::Client;
use testkit::pinot::Response;
use tokio::time::MissedTickBehavior;

use self::brokers::Broker;

const POLICY: &str = "\
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
  guard:
    capacity: 300Mi
  sidecar:
    tokenSecret: response-store-sidecar
";

const CAPACITY_MIB: u64 = 300;
const MIB: usize = 1 << 20;

pub async fn show(simulated: bool, exit: bool) {
    step(match simulated {
        true => "Starting etcd, kube-apiserver and three simulated brokers",
        false => {
            "Starting etcd, kube-apiserver and Apache Pinot, with three brokers and their sidecars"
        }
    });
    let (plane, brokers) = tokio::join!(ControlPlane::start(), brokers::start(simulated));
    let ns = Namespace::on(&plane, "pinot").await;
    ns.brokers_at(brokers.iter().map(Broker::address)).await;

    let _sidecars = futures::future::join_all(brokers.iter().map(Broker::sidecar)).await;
    ns.sidecar_token().await;

    let cursor = fill(&brokers).await;
    install(&ns).await;
    clean(&ns, &brokers).await;
    crash(&ns, &brokers[1]).await;
    let evicted = burst(&ns, &brokers[0]).await;
    let plugins = plugin_folder();
    inspect(&ns, &plugins).await;
    why(&ns, &plugins, &evicted).await;

    step("Through all of that, the dashboard's cursor was kept: here is its next page");
    read(&brokers[0], &cursor, 1).await;
    if !exit {
        play(&ns, &brokers, &plugins).await;
    }
}

/// Returns the id of the one cursor that is still wanted.
async fn fill(brokers: &[Broker]) -> String {
    step("Cursor queries leave their results on the brokers, and these soon expire");
    for broker in &brokers[1..] {
        for _ in 0..50 {
            broker.query("exports", 2 * MIB).await;
        }
    }
    let all_expired = || brokers.iter().all(|b| b.expired() == b.count());
    until("the results to expire", all_expired).await;
    stores(brokers);

    step("A dashboard reads the first page of a cursor that is good for an hour");
    println!("(no Pinot server runs here, so its rows were written into the broker's store)");
    let dashboard = Response::live().age(Duration::ZERO).bytes(200);
    let cursor = brokers[0].add(1, dashboard.tables(&["clicks"])).remove(0);
    read(&brokers[0], &cursor, 0).await;
    cursor
}

async fn read(broker: &Broker, cursor: &str, offset: usize) {
    let path = format!("/responseStore/{cursor}/results?offset={offset}&numRows=1");
    println!("$ curl 'http://{}{path}'", broker.address());
    let mut page = Client::of(broker.address()).get(&path).await.json();
    let shown = ["requestId", "tablesQueried", "offset", "resultTable"];
    let fields = page.as_object_mut().expect("an object");
    fields.retain(|name, _| shown.contains(&name.as_str()));
    println!("{page}");
    assert_has(&page, json!({"requestId": cursor}));
}

async fn install(ns: &Namespace) {
    step("Installing the chart");
    let chart = "charts/response-store-operator";
    run(ns, &format!("helm install {RELEASE} {chart} --hide-notes")).await;
    ns.release(RELEASE).until_rolled_out().await;
    ns.release(RELEASE).leader().await;
    run(ns, "kubectl get deployment,lease").await;
}

async fn clean(ns: &Namespace, brokers: &[Broker]) {
    step("Applying a policy");
    println!("$ kubectl apply -f - <<EOF\n{POLICY}EOF");
    print!("{}", ns.kubectl_apply(POLICY).await.succeeded());
    run(ns, "kubectl wait rsp/pinot --for=condition=Ready").await;
    run(ns, "kubectl get rsp").await;
    stores(brokers);
    let left: Vec<_> = brokers.iter().map(Broker::count).collect();
    assert_eq!(left, [1, 0, 0], "only the dashboard's cursor may be left");
}

async fn crash(ns: &Namespace, broker: &Broker) {
    step("The leader dies in a slow run: the next one marks it Failed and finishes the work");
    let leader = ns.release(RELEASE).leader().await;
    broker.add(800, Response::expired().bytes(100_000));
    let patch = json!({"spec": {"limits": {"deletesPerSecond": 100}}});
    println!("$ kubectl patch rsp pinot --type=merge --patch='{patch}'");
    ns.patch(Kind::POLICY, "pinot", patch).await;
    until("its first deletes", || broker.count() < 800).await;
    let orphan = ns.until_running().await;
    let has_progress = |run: &Value| run["status"]["deleted"].as_u64() > Some(0);
    ns.until_it(Kind::RUN, &orphan, "its progress", has_progress)
        .await;

    println!("$ kill -9 {}  # {}", leader.operator().pid(), leader.name());
    leader.lose_node();
    println!("(the standby waits out the Lease: about 15 s)");
    let reaped = ns.until_final(&orphan).await;
    assert_has(&reaped, json!({"reason": "Interrupted"}));
    assert!(leader.is(text(&reaped["runner"]["identity"])), "{reaped}");
    until("the work to be done", || broker.count() == 0).await;
    let done = json!({"activeRun": null, "lastRun": {"phase": "Succeeded"}});
    ns.until_status("pinot", done).await;
    leader.regain_node();
    run(ns, "kubectl get lease").await;
    run(ns, "kubectl get rsrun").await;
}

/// Returns the id of an export that was evicted.
async fn burst(ns: &Namespace, broker: &Broker) -> String {
    step("Exports write 25 MiB a second beside the dashboard's cursor, and the guard makes room");
    run(ns, "kubectl wait rsp/pinot --for=condition=Guarded").await;
    println!("(a client pages through the first export meanwhile, and nobody reads the second)");
    let paged = broker.query("exports", 5 * MIB).await;
    let unread = broker.query("exports", 5 * MIB).await;
    let mut ticks = tokio::time::interval(Duration::from_millis(200));
    // Queries that were late are not made up for, which would be a faster burst.
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut peak = 0;
    for written in (5..=600).step_by(5) {
        ticks.tick().await;
        broker.query("exports", 5 * MIB).await;
        assert!(
            written % 25 > 0 || broker.page(&paged).await,
            "the paged cursor was evicted"
        );
        let size = broker.disk_mib();
        peak = peak.max(size);
        if written % 50 == 0 {
            let bar = "#".repeat(size as usize / 10);
            println!("  {written:3} MiB written  [{bar:30}] {size:3} MiB on disk");
        }
    }
    println!("  At its fullest the store took {peak} MiB of {CAPACITY_MIB}.");
    assert!(peak < CAPACITY_MIB, "the store was overrun");
    assert!(!broker.has(&unread));
    println!("  The export that was being read is still there. The one beside it was evicted.");
    run(ns, "kubectl get rsp").await;
    run(
        ns,
        "kubectl get rsrun --selector=responsestore.dev/trigger=guard",
    )
    .await;
    unread
}

async fn inspect(ns: &Namespace, plugins: &Path) {
    step("The kubectl plugin shows who fills which broker");
    println!("(--direct, because this cluster has no kubelet to forward ports)");
    plugin(ns, plugins, "inspect pinot --direct").await;
}

async fn why(ns: &Namespace, plugins: &Path, id: &str) {
    step("The owner of the evicted export asks what became of it");
    let runs = ns.journal(Kind::RUN).await;
    let names_it = |run: &Value| run["status"]["deletions"].to_string().contains(id);
    runs.first_that("the guard's record", names_it).await;
    plugin(ns, plugins, &format!("why pinot {id} --direct")).await;
}

async fn plugin(ns: &Namespace, plugins: &Path, arguments: &str) {
    println!("$ kubectl response-store {arguments}");
    let mut kubectl = Command::new(tool("kubectl"));
    kubectl
        .env_clear()
        .env("PATH", plugins)
        .env("KUBECONFIG", ns.kubeconfig());
    kubectl.arg("response-store").args(arguments.split(' '));
    print!("{}", Output::of(kubectl).await.succeeded());
}

async fn play(ns: &Namespace, brokers: &[Broker], plugins: &Path) {
    step("Your turn, in another terminal. Ctrl-C here stops everything");
    let kubectl = tool("kubectl");
    let tools = kubectl.parent().expect("a folder").display();
    println!("export KUBECONFIG={}", ns.kubeconfig().display());
    println!("export PATH={tools}:{}:$PATH", plugins.display());
    println!("kubectl get rsrun --watch");
    println!("kubectl describe rsp pinot");
    println!("kubectl response-store free pinot --to 50Mi");
    let query = format!("http://{}/query/sql?getCursor=true", brokers[1].address());
    println!(r#"curl '{query}' --data '{{"sql": "select count(*) from clicks"}}'"#);
    std::future::pending().await
}

fn step(title: &str) {
    println!("\n== {title}\n");
}

async fn run(ns: &Namespace, line: &str) {
    println!("$ {line}");
    let words: Vec<_> = line.split(' ').collect();
    print!("{}", ns.tool(words[0], &words[1..]).await.succeeded());
}

fn stores(brokers: &[Broker]) {
    for (index, broker) in brokers.iter().enumerate() {
        let (count, expired, size) = (broker.count(), broker.expired(), broker.disk_mib());
        println!("  pinot-broker-{index} holds {count}, {expired} of them expired, in {size} MiB");
    }
}
