//! Finding brokers in a cluster where pods come, go and move.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, assert_has};
use testkit::pinot::{Broker, Controller, Fault, On, Response, Version};

fn pod(index: usize) -> String {
    format!("pinot-broker-{index}")
}

#[tokio::test]
async fn a_run_outlasts_a_rolling_restart_of_all_brokers_to_new_addresses() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(3, 100, 5).await;
    brokers.iter().for_each(|b| b.hold_deletes_after(10));
    ns.install(json!({})).await;
    ns.policy("pinot", json!({"interval": "1h"})).await;
    let run = ns.until_running().await;
    join_all(brokers.iter().map(|broker| broker.until_held(4))).await;

    for (index, broker) in brokers.iter().enumerate() {
        // The others crawl on meanwhile, so that each is in mid-sweep when its turn comes.
        for waiting in &brokers[index + 1..] {
            waiting.set_workers(1, Duration::from_secs(1));
            waiting.release();
        }
        assert!(broker.expired() > 0);
        broker.stop();
        ns.delete(Kind::POD, &pod(index)).await;
        let is_missed = |run: &Value| {
            let mut brokers = run["status"]["brokers"].as_array().into_iter().flatten();
            brokers.any(|broker| broker["name"] == pod(index) && broker["error"].is_string())
        };
        ns.until_it(Kind::RUN, &run, "a missing broker", is_missed)
            .await;
        broker.set_workers(4, Duration::ZERO);
        broker.release();
        broker.restart_elsewhere();
        ns.broker_pod(&pod(index), broker, json!({})).await;
    }

    let counts = json!({"phase": "Succeeded", "listed": 315, "deleted": 300, "failed": 0});
    assert_has(&ns.until_final(&run).await, counts);
    assert!(brokers.iter().all(|b| (b.expired(), b.live()) == (0, 5)));
}

#[tokio::test]
async fn a_broker_that_comes_back_elsewhere_and_reuses_ids_keeps_its_live_responses() {
    let ns = Namespace::new().await;
    let broker = ns.broker(50, 0).await;
    broker.set_version(Version::V1_4);
    broker.hold_deletes_after(10);
    ns.install(json!({})).await;
    ns.policy("pinot", json!({})).await;
    broker.until_held(4).await;

    broker.restart_elsewhere();
    broker.wipe();
    let live = broker.add(50, Response::live());
    broker.release();
    ns.report_pod(&pod(0), &broker, true).await;

    ns.until_ready("pinot").await;
    assert_eq!(broker.ids(), live);
    assert_eq!(broker.deleted(), 10);
}

#[tokio::test]
async fn a_broker_that_vanishes_is_an_event_and_not_a_failure() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 20, 0).await;
    brokers[1].hold_deletes_after(5);
    ns.install(json!({})).await;
    ns.policy("pinot", json!({"limits": {"retryFor": "2s"}}))
        .await;
    brokers[1].until_held(4).await;

    ns.delete(Kind::POD, &pod(1)).await;
    brokers[1].stop();

    ns.until_status("pinot", json!({"totals": {"deleted": 25}}))
        .await;
    assert_has(&ns.last_run("pinot").await, json!({"phase": "Succeeded"}));
    assert!(ns.until_event("BrokerLeft").await.contains(&pod(1)));
}

#[tokio::test]
async fn a_broker_that_joins_during_a_run_is_swept_by_it() {
    let ns = Namespace::new().await;
    let (first, joining) = (ns.broker(20, 0).await, Broker::holding(7, 0));
    first.hold_deletes_after(5);
    let release = ns.install(json!({})).await;
    ns.policy("pinot", json!({})).await;
    first.until_held(4).await;

    ns.broker_pod(&pod(1), &joining, json!({})).await;
    // A run does not look the brokers up again within moments of the last time.
    release.until_renewed(2).await;
    first.restart();
    first.release();

    ns.until_ready("pinot").await;
    assert_has(
        &ns.last_run("pinot").await,
        json!({"brokerCount": 2, "deleted": 27}),
    );
}

#[tokio::test]
async fn only_running_pods_that_the_selector_picks_are_brokers() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(3, 5, 0).await;
    let evicted = json!({"status": {"phase": "Failed", "reason": "Evicted"}});
    ns.patch(Kind::POD, &format!("{}/status", pod(1)), evicted)
        .await;
    let relabelled = json!({"metadata": {"labels": {"component": "server"}}});
    ns.patch(Kind::POD, &pod(2), relabelled).await;
    ns.install(json!({})).await;

    let pods = json!({"selector": {"matchLabels": {"component": "broker"}}, "port": "broker"});
    ns.policy("pinot", json!({"brokers": {"pods": pods}})).await;

    ns.until_ready("pinot").await;
    let requests: Vec<_> = brokers.iter().map(|b| b.requests().len()).collect();
    // Its start time, its uptime, its list and five deletes.
    assert_eq!(requests, [8, 0, 0]);
}

#[tokio::test]
async fn on_an_unready_pod_retention_takes_only_responses_that_the_pod_wrote() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 5, 10).await;
    brokers[0].set_host(&format!(
        "{}.headless.{}.svc.cluster.local",
        pod(0),
        ns.name()
    ));
    // The second pod is lost, and its address has passed to another team's broker.
    brokers[1].set_host(&format!("{}.headless.other.svc.cluster.local", pod(1)));
    for (index, broker) in brokers.iter().enumerate() {
        ns.delete(Kind::POD, &pod(index)).await;
        let spec = json!({"hostname": pod(index), "subdomain": "headless"});
        ns.broker_pod(&pod(index), broker, json!({"spec": spec}))
            .await;
        ns.report_pod(&pod(index), broker, false).await;
    }
    ns.install(json!({})).await;

    ns.policy("pinot", json!({"retention": {"maxResponsesPerBroker": 3}}))
        .await;

    let policy = ns.until_ready("pinot").await;
    let left: Vec<_> = brokers.iter().map(|b| (b.expired(), b.live())).collect();
    assert_eq!(left, [(0, 3), (0, 10)]);
    let budget = json!({"type": "WithinBudget", "status": "False", "reason": "BrokerUnready"});
    assert_has(&policy["status"], json!({"conditions": [budget]}));
}

#[tokio::test]
async fn a_pod_with_a_dns_name_is_dialled_by_address_under_that_name() {
    let ns = Namespace::new().await;
    let (bare, named) = (ns.broker(1, 0).await, Broker::holding(1, 0));
    let spec = json!({"hostname": "broker-1", "subdomain": "headless"});
    ns.broker_pod(&pod(1), &named, json!({"spec": spec})).await;
    ns.install(json!({"clusterDomain": "example.test"})).await;

    ns.policy("pinot", json!({})).await;

    ns.until_ready("pinot").await;
    let host = format!("broker-1.headless.{}.svc.example.test:8099", ns.name());
    assert_eq!(named.deletes()[0].host, host);
    assert_eq!(bare.deletes()[0].host, bare.address().to_string());
}

#[tokio::test]
async fn the_next_run_starts_with_the_controller_that_answered() {
    let ns = Namespace::new().await;
    let broker = Broker::holding(5, 0);
    let [first, second] = [(); 2].map(|()| Controller::of([&broker]));
    first.fail(On::Any, Fault::status(503, "no healthy upstream"));
    ns.install(json!({})).await;
    let controllers = json!({"urls": [first.url(), second.url()]});
    ns.policy("pinot", json!({"brokers": {"controllers": controllers}}))
        .await;
    ns.until_ready("pinot").await;

    let again = ns.run("again", json!({"policy": "pinot"})).await;
    assert_has(&again, json!({"phase": "Succeeded"}));
    assert_eq!(first.requests().len(), 1);

    first.heal();
    second.stop();
    let back = ns.run("back", json!({"policy": "pinot"})).await;
    assert_has(&back, json!({"phase": "Succeeded", "brokerCount": 1}));
}

#[tokio::test]
async fn hung_brokers_do_not_starve_another_policy() {
    let ns = Namespace::new().await;
    let healthy = ns.broker(10, 0).await;
    // More than the operator sweeps at once across all policies.
    let hung: Vec<_> = (0..300).map(|_| Broker::start()).collect();
    hung.iter().for_each(|b| b.fail(On::Any, Fault::Hang));
    ns.install(json!({})).await;
    for (index, share) in hung.chunks(30).enumerate() {
        let urls: Vec<_> = share.iter().map(|broker| broker.url()).collect();
        let spec = json!({"brokers": {"urls": urls}, "limits": {"listTimeout": "1h"}});
        ns.policy(&format!("hung-{index}"), spec).await;
    }
    for index in 0..10 {
        let running =
            json!({"spec": {"policy": format!("hung-{index}")}, "status": {"phase": "Running"}});
        ns.until_any(Kind::RUN, running).await;
    }

    ns.policy("pinot", json!({})).await;

    ns.until_ready("pinot").await;
    assert_eq!(healthy.expired(), 0);
}
