//! A real broker's basic auth, TLS and mutual TLS.

use std::net::SocketAddr;

use serde_json::json;
use testkit::cluster::{Kind, Namespace, assert_has};
use testkit::pinot::{Authority, Response};
use testkit::sweep::Sweep;

use crate::shared::{AUTHORITY, PASSWORD, USERNAME, secured};
use crate::sweep_of;

fn signed_in(url: String, password: &str) -> Sweep {
    let sweep = sweep_of([url], json!({"limits": {"retryFor": "2s"}}));
    let sweep = sweep.env("PINOT_USERNAME", USERNAME);
    sweep.env("PINOT_PASSWORD", password)
}

fn over_tls(address: SocketAddr, trusted: &Authority) -> Sweep {
    signed_in(format!("https://{address}"), PASSWORD).file("--ca-file", trusted.pem())
}

#[tokio::test]
async fn only_the_right_password_cleans() {
    let broker = secured().await;
    broker.add(20, Response::expired());

    let anonymous = sweep_of([broker.url()], json!({})).run().await;
    let wrong = signed_in(broker.url(), "guess").run().await;
    anonymous.ended("Failed", "Unauthorized").says("401");
    wrong.ended("Failed", "Unauthorized").says("401");
    assert_eq!(broker.count(), 20);

    let right = signed_in(broker.url(), PASSWORD).run().await;
    right.succeeded().has("/deleted", 20);
    assert_eq!(broker.count(), 0);
}

#[tokio::test]
async fn tls_is_spoken_only_with_a_broker_that_is_trusted() {
    let broker = secured().await;
    broker.add(300, Response::expired());

    let distrustful = over_tls(broker.tls_address(), &Authority::generate());
    let refused = distrustful.run().await;
    refused.ended("Failed", "BrokersFailed").says("--ca-file");
    assert_eq!(broker.count(), 300);

    let trusting = over_tls(broker.tls_address(), &AUTHORITY).run().await;
    trusting.succeeded().has("/deleted", 300);
    assert_eq!(broker.count(), 0);
}

#[tokio::test]
async fn mutual_tls_needs_the_client_certificate_of_a_policys_secret() {
    let ns = Namespace::new().await;
    ns.install(json!({})).await;
    let broker = secured().await;
    broker.add(20, Response::expired());

    let without = over_tls(broker.mutual_tls_address(), &AUTHORITY);
    without.run().await.ended("Failed", "BrokersFailed");
    assert_eq!(broker.count(), 20);

    let client = AUTHORITY.certify("operator");
    let secret = json!({
        "metadata": {"labels": {"responsestore.dev/credentials": "true"}},
        "stringData": {
            "username": USERNAME,
            "password": PASSWORD,
            "ca.crt": AUTHORITY.pem(),
            "tls.crt": client.pem,
            "tls.key": client.key_pem,
        },
    });
    ns.apply(Kind::SECRET, "pinot", secret).await;
    ns.pod_at("pinot-broker-0", broker.mutual_tls_address(), json!({}))
        .await;
    let selector = json!({"matchLabels": {"component": "broker"}});
    let spec = json!({
        "brokers": {"pods": {"selector": selector, "port": "broker", "scheme": "https"}},
        "connection": {"credentialsSecret": "pinot", "tlsSecret": "pinot"},
    });
    ns.policy("pinot", spec).await;

    ns.until_ready("pinot").await;
    assert_has(&ns.last_run("pinot").await, json!({"deleted": 20}));
    assert_eq!(broker.count(), 0);
}
