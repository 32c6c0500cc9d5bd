//! A leader that ends in the middle of a run. The broker is simulated, so that the run can be held.

use serde_json::json;
use testkit::cluster::{Kind, RELEASE, Signal, assert_has, until};
use testkit::node::Site;
use testkit::pinot::Broker;

/// Ends the leader's pod or process, and returns its name and its successor's.
async fn take_over(site: &Site, end: impl AsyncFn(&str)) -> (String, String) {
    let broker = Broker::holding(100, 5);
    let (_proxy, brokers) = Site::expose(&broker);
    // Nobody can be waiting for this Lease to expire.
    let timings = json!({"leaseDuration": "10m", "renewDeadline": "5m"});
    site.install_operator(json!({"leaderElection": timings}))
        .await;
    let (leader, term) = (site.leader().await, site.release(RELEASE).term().await);
    let run = site.stalled_run(&broker, json!({"brokers": brokers})).await;

    end(&leader).await;

    assert_has(
        &site.until_final(&run).await,
        json!({"reason": "Interrupted"}),
    );
    broker.release();
    site.until_ready("pinot").await;
    until("a clean broker", || broker.expired() == 0).await;
    assert_eq!(broker.live(), 5);
    assert_eq!(site.release(RELEASE).term().await, term + 1);
    (leader, site.leader().await)
}

#[tokio::test]
async fn another_pod_takes_over_from_a_deleted_one() {
    let site = Site::new("pod-deleted").await;
    let (old, new) = take_over(&site, async |pod| site.delete(Kind::POD, pod).await).await;
    assert_ne!(old, new);
}

#[tokio::test]
async fn a_killed_container_takes_over_from_itself() {
    let site = Site::new("container-killed").await;
    let (old, new) = take_over(&site, async |pod| site.signal(pod, Signal::KILL).await).await;
    assert_eq!(old, new);
    let killed = json!({"restartCount": 1, "lastState": {"terminated": {"exitCode": 137}}});
    site.until(
        Kind::POD,
        &old,
        json!({"status": {"containerStatuses": [killed]}}),
    )
    .await;
}
