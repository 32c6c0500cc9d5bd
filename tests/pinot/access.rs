//! A real broker's basic auth, TLS and mutual TLS.

use std::net::SocketAddr;

use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, assert_has};
use testkit::pinot::{Authority, Login, Response};
use testkit::sweep::Sweep;

use crate::shared::{AUTHORITY, PASSWORD, USERNAME, secured};
use crate::{sweep, sweep_of};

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
async fn a_token_as_pinots_users_write_it_cleans() {
    let broker = secured().await;
    broker.add(20, Response::expired());

    let token = Login::basic(USERNAME, PASSWORD);
    let sweep = sweep_of([broker.url()], json!({})).env("PINOT_TOKEN", token.header());

    sweep.run().await.succeeded().has("/deleted", 20);
}

#[tokio::test]
async fn plain_http_to_the_tls_port_is_named_as_the_likely_cause() {
    let broker = secured().await;

    let swept = signed_in(format!("http://{}", broker.tls_address()), PASSWORD)
        .run()
        .await;

    swept.exited(1).says("if this is a TLS port");
}

#[tokio::test]
async fn a_controller_gives_the_plain_port_and_broker_port_replaces_it() {
    let broker = secured().await;
    broker.add(20, Response::expired());
    // The cluster has other tests' brokers too, so this is dry and reads only its own row.
    let row_with = async |port: Option<u16>| {
        let source =
            json!({"urls": [broker.cluster().url()], "brokerScheme": "https", "brokerPort": port});
        let limits =
            json!({"retryFor": "1s", "requestTimeout": if port.is_some() { "1m" } else { "5s" }});
        let swept =
            sweep(json!({"brokers": {"controllers": source}, "limits": limits, "dryRun": true}))
                .env("PINOT_TOKEN", Login::basic(USERNAME, PASSWORD).header())
                .file("--ca-file", AUTHORITY.pem())
                .run()
                .await;
        let status: Value = serde_json::from_str(&swept.stdout).expect("JSON");
        let mut rows = status["brokers"].as_array().into_iter().flatten();
        rows.find(|row| row["name"] == broker.instance_name())
            .unwrap_or_else(|| panic!("{swept}"))
            .clone()
    };

    let error = row_with(None).await["error"].to_string();
    assert!(
        error.contains("plain HTTP port: check brokerScheme and brokerPort"),
        "{error}"
    );

    let row = row_with(Some(broker.tls_address().port())).await;
    assert_has(&row, json!({"wouldDelete": 20, "error": null}));
}

#[tokio::test]
async fn mutual_tls_needs_the_client_certificate_of_a_policys_secret() {
    let ns = Namespace::new().await;
    ns.install(json!({"rbac": {"secretNames": ["pinot"]}}))
        .await;
    let broker = secured().await;
    broker.add(20, Response::expired());

    let without = over_tls(broker.mutual_tls_address(), &AUTHORITY);
    let foreign = Authority::generate().certify("operator");
    let foreign = over_tls(broker.mutual_tls_address(), &AUTHORITY)
        .file("--cert-file", foreign.pem)
        .file("--key-file", foreign.key_pem);
    without
        .run()
        .await
        .exited(1)
        .says("put tls.crt and tls.key");
    foreign.run().await.exited(1).says("check tls.crt");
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
