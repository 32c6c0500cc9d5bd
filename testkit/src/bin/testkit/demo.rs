//! A tour of the operator. Every table in it is kubectl's own.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::cluster::{ControlPlane, Kind, Namespace, RELEASE, has, text, tool};
use testkit::pinot::{Broker, Response};

const POLICY: &str = "\
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    service: {name: pinot-broker}
  interval: 5s
";

const RESULT_BYTES: u64 = 2 << 20;

pub async fn show(exit: bool) {
    step("Starting etcd, kube-apiserver and three simulated Pinot brokers that keep filling");
    let ns = Namespace::on(&ControlPlane::start().await, "pinot").await;
    let brokers = ns.brokers(3, 0, 0).await;
    for broker in &brokers {
        broker.add(200, Response::expired().bytes(RESULT_BYTES));
        broker.add(50, Response::live().bytes(RESULT_BYTES));
        let brief = Response::live().age(Duration::ZERO).bytes(RESULT_BYTES);
        let brief = brief.expires_in(Duration::from_secs(2));
        broker.keep_filling(Duration::from_millis(100), brief);
    }
    stores(&brokers);

    step("Installing the chart");
    let chart = "charts/response-store-operator";
    run(&ns, &format!("helm install {RELEASE} {chart} --hide-notes")).await;
    ns.release(RELEASE).until_rolled_out().await;
    ns.release(RELEASE).leader().await;
    run(&ns, "kubectl get deployment,lease").await;

    step("Applying a policy");
    println!("$ kubectl apply -f - <<EOF\n{POLICY}EOF");
    print!("{}", ns.kubectl_apply(POLICY).await.succeeded());
    run(&ns, "kubectl wait rsp/pinot --for=condition=Ready").await;
    run(&ns, "kubectl get rsp").await;
    stores(&brokers);

    race(&ns, &brokers).await;
    undeletable(&ns, &brokers[1]).await;
    crash(&ns, &brokers).await;

    let live: usize = brokers.iter().map(Broker::deleted_live).sum();
    let deleted: usize = brokers.iter().map(Broker::deleted).sum();
    println!("\nBy the brokers' own logs: {deleted} responses deleted, {live} of them live.");
    assert_eq!(live, 0, "no live response may be deleted");
    if !exit {
        play(&ns).await;
    }
}

async fn race(ns: &Namespace, brokers: &[Broker]) {
    step("Pinot's own cleaner races for the same responses: 404s and 500s, and still a success");
    brokers.iter().for_each(Broker::race_with_cleaner);
    until_last_run(ns, |run| {
        run["phase"] == "Succeeded" && run["alreadyGone"].as_u64() > Some(0)
    })
    .await;
    run(ns, "kubectl get rsrun").await;
}

async fn undeletable(ns: &Namespace, broker: &Broker) {
    step("One response cannot be deleted: the run says why, and all the others go");
    broker.add(1, Response::expired().undeletable());
    until_last_run(ns, |run| run["phase"] == "PartiallyFailed").await;
    run(ns, "kubectl get rsp").await;
    println!("(its disk is replaced)");
    broker.wipe();
    ns.until_ready("pinot").await;
}

async fn crash(ns: &Namespace, brokers: &[Broker]) {
    step("The leader dies in mid-run: the next one reaps its record and finishes the work");
    let leader = ns.release(RELEASE).leader().await;
    brokers[0].add(500, Response::expired().bytes(RESULT_BYTES));
    brokers[0].hold_deletes_after(100);
    brokers[0].until_held(1).await;
    let orphan = ns.until_running().await;
    let has_progress = |run: &Value| run["status"]["deleted"].as_u64() > Some(0);
    ns.until_it(Kind::RUN, &orphan, "its progress", has_progress)
        .await;
    println!("$ kill -9 {}  # {}", leader.operator().pid(), leader.name());
    leader.lose_node();
    brokers[0].release();
    println!("(the standby waits out the Lease: about 15 s)");
    let reaped = ns.until_final(&orphan).await;
    let runner = &reaped["runner"];
    assert!(has(&reaped, &json!({"reason": "Interrupted"})), "{reaped}");
    assert!(leader.is(text(&runner["identity"])), "{reaped}");
    until_last_run(ns, |run| run["phase"] == "Succeeded").await;
    leader.regain_node();
    run(ns, "kubectl get lease").await;
    run(ns, "kubectl get rsrun").await;
    run(ns, "kubectl get rsp").await;
    stores(brokers);
}

async fn play(ns: &Namespace) {
    step("Your turn, in another terminal. Ctrl-C here stops everything");
    let kubectl = tool("kubectl");
    let tools = kubectl.parent().expect("a folder").display();
    println!("export KUBECONFIG={}", ns.kubeconfig().display());
    println!("export PATH={tools}:$PATH");
    println!("kubectl get rsrun --watch");
    println!("kubectl describe rsp pinot");
    std::future::pending().await
}

async fn until_last_run(ns: &Namespace, holds: impl Fn(&Value) -> bool) {
    let holds = |policy: &Value| holds(&policy["status"]["lastRun"]);
    ns.until_it(Kind::POLICY, "pinot", "the next run", holds)
        .await;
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
        let (expired, live, size) = (broker.expired(), broker.live(), broker.bytes() >> 20);
        println!("  pinot-broker-{index} holds {expired} expired and {live} live, {size} MiB");
    }
}
