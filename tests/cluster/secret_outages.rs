//! The last credentials outlast an API server that fails, but not a Secret that is withdrawn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};
use testkit::cluster::{Gateway, Kind, Namespace, Operator, assert_has, until};
use testkit::pinot::{Broker, Login, Response};

use crate::connection::secret;
use crate::guarded::until_reason;

const MI: u64 = 1 << 20;

/// An operator whose requests for Secrets can be made to fail.
struct Scene {
    gateway: Gateway,
    is_down: Arc<AtomicBool>,
    _operator: Operator,
}

impl Scene {
    async fn new(ns: &Namespace) -> Self {
        let is_down = Arc::<AtomicBool>::default();
        let gateway = Gateway::failing_secrets(ns, is_down.clone()).await;
        let name = ns.name();
        let flags = ["--watch-namespaces", name, "--lease-namespace", name];
        Self {
            _operator: Operator::start(gateway.kubeconfig(), &flags, &[]),
            gateway,
            is_down,
        }
    }
}

/// Guards the brokers with the token in a Secret that has the policy's name.
async fn guard(ns: &Namespace, name: &str, brokers: Value) {
    secret(ns, name, json!({"token": "t0ken"})).await;
    let spec = json!({
        "brokers": brokers,
        "connection": {"credentialsSecret": name},
        "guard": {"capacity": "100Mi"},
        "interval": "1d",
        "limits": {"retryFor": "0s"},
    });
    ns.policy(name, spec).await;
    ns.until_ready(name).await;
    ns.until_condition(name, "Guarded", "True").await;
}

fn locked_broker() -> Broker {
    let broker = Broker::start();
    broker.require(Login::bearer("t0ken"));
    broker
}

#[tokio::test]
async fn while_secrets_cannot_be_read_a_new_broker_is_guarded_with_the_last_credentials() {
    let ns = Namespace::new().await;
    let _first = ns.broker(0, 0).await;
    let scene = Scene::new(&ns).await;
    guard(&ns, "pinot", Value::Null).await;

    // A changed spec has the guard read its Secrets at once.
    scene.is_down.store(true, Relaxed);
    ns.edit_policy("pinot", json!({"interval": "2d"})).await;
    ns.until_ready("pinot").await;
    let new = locked_broker();
    new.add(90, Response::live().bytes(MI));
    ns.broker_pod("pinot-broker-1", &new, json!({})).await;

    until("the low mark", || new.disk_bytes() <= 60 * MI).await;
    ns.until_condition("pinot", "Guarded", "True").await;
    assert!(scene.gateway.has_struck());
}

/// This waits for the guard's next reading of its Secrets, which takes up to a minute.
#[tokio::test]
async fn a_secret_that_is_deleted_or_loses_its_label_is_not_used_again_even_in_an_outage() {
    let ns = Namespace::new().await;
    let scene = Scene::new(&ns).await;
    let cases = [
        ("deleted", "was not found", locked_broker()),
        ("unlabelled", "lacks the label", locked_broker()),
    ];
    for (name, _, broker) in &cases {
        guard(&ns, name, json!({"urls": [broker.url()]})).await;
    }

    ns.delete(Kind::SECRET, "deleted").await;
    let unlabelled = json!({"metadata": {"labels": null}});
    ns.patch(Kind::SECRET, "unlabelled", unlabelled).await;

    for (name, words, _) in &cases {
        let message = until_reason(&ns, name, "BrokerUnseen").await;
        assert!(message.contains(words), "{message}");
    }
    scene.is_down.store(true, Relaxed);
    for (name, _, broker) in &cases {
        let lists = broker.lists().len();
        broker.add(90, Response::live().bytes(MI));
        let run = ns.run(name, json!({"policy": name})).await;
        assert_has(&run, json!({"reason": "SecretUnusable"}));
        assert_eq!((broker.lists().len(), broker.deleted()), (lists, 0));
    }
    assert!(scene.gateway.has_struck());
}
