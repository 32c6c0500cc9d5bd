//! Credentials and TLS, from a policy's Secrets.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, assert_has};
use testkit::pinot::{Authority, Broker, Controller, Fault, Login, On, Response};

/// Applies a Secret that policies may use.
pub async fn secret(ns: &Namespace, name: &str, data: Value) {
    let labels = json!({"responsestore.dev/credentials": "true"});
    let secret = json!({"metadata": {"labels": labels}, "stringData": data});
    ns.apply(Kind::SECRET, name, secret).await;
}

/// A policy's spec for one broker.
pub fn spec_for(broker: &Broker, connection: Value) -> Value {
    json!({"brokers": {"urls": [broker.url()]}, "connection": connection})
}

/// Waits until a policy fails, which must be for this reason and with all these words.
pub async fn fails_with(ns: &Namespace, policy: &str, reason: &str, words: &[&str]) {
    let (its_reason, message) = ns.until_failing(policy).await;
    let says_so = words.iter().all(|word| message.contains(word));
    assert!(
        its_reason == reason && says_so,
        "{policy}: wanted {reason} and {words:?}, got {its_reason}: {message}"
    );
}

#[tokio::test]
async fn a_wrong_password_for_https_brokers_is_diagnosed_from_describe_and_then_rotated() {
    let (ns, authority) = (Namespace::new().await, Authority::generate());
    let brokers = ns.brokers(2, 30, 4).await;
    for broker in &brokers {
        broker.serve_tls(&authority.certify("broker.pinot.svc"));
        broker.require(Login::basic("cleaner", "right"));
    }
    secret(&ns, "pinot-tls", json!({"ca.crt": authority.pem()})).await;
    secret(
        &ns,
        "pinot-login",
        json!({"username": "cleaner", "password": "wrong"}),
    )
    .await;
    ns.install(json!({"rbac": {"secretNames": ["*"]}})).await;
    let connection = json!({"credentialsSecret": "pinot-login", "tlsSecret": "pinot-tls", "serverName": "broker.pinot.svc"});
    let service = json!({"service": {"name": "pinot-broker", "scheme": "https"}});
    ns.policy(
        "pinot",
        json!({"brokers": service, "connection": connection}),
    )
    .await;

    fails_with(&ns, "pinot", "Unauthorized", &[]).await;
    let described = ns.kubectl(&["describe", "rsp", "pinot"]).await;
    let diagnosis = |line: &str| {
        ["pinot-broker-0", "401", "Secret pinot-login"]
            .iter()
            .all(|word| line.contains(word))
    };
    assert!(described.lines().any(diagnosis), "{described}");

    secret(
        &ns,
        "pinot-login",
        json!({"username": "cleaner", "password": "right"}),
    )
    .await;
    ns.until_ready("pinot").await;
    assert!(
        brokers
            .iter()
            .all(|broker| (broker.expired(), broker.live()) == (0, 4))
    );
}

#[tokio::test]
async fn a_trailing_newline_in_a_secret_does_no_harm() {
    let ns = Namespace::new().await;
    let (basic, bearer) = (Broker::holding(5, 0), Broker::holding(5, 0));
    basic.require(Login::basic("cleaner", "pass: word"));
    bearer.require(Login::bearer("t0ken"));
    secret(
        &ns,
        "basic",
        json!({"username": "cleaner\n", "password": "pass: word\r\n"}),
    )
    .await;
    secret(&ns, "bearer", json!({"token": "t0ken\n"})).await;
    ns.install(json!({"rbac": {"secretNames": ["*"]}})).await;

    for (name, broker) in [("basic", &basic), ("bearer", &bearer)] {
        ns.policy(name, spec_for(broker, json!({"credentialsSecret": name})))
            .await;
        ns.until_ready(name).await;
        assert_eq!(broker.deleted(), 5);
    }
}

#[tokio::test]
async fn the_next_run_uses_a_rotated_token_authority_and_client_certificate() {
    let (ns, broker) = (Namespace::new().await, Broker::start());
    ns.install(json!({"rbac": {"secretNames": ["*"]}})).await;
    let connection = json!({"credentialsSecret": "pinot", "tlsSecret": "pinot"});

    for token in ["first", "second"] {
        let authority = Authority::generate();
        let client = authority.certify("cleaner");
        broker.serve_mutual_tls(&authority.certify(broker.ip()), &authority);
        broker.require(Login::bearer(token));
        broker.add(10, Response::expired());
        let data = json!({"token": token, "ca.crt": authority.pem(), "tls.crt": client.pem, "tls.key": client.key_pem});
        secret(&ns, "pinot", data).await;
        let mut spec = spec_for(&broker, connection.clone());
        spec["suspend"] = true.into();
        ns.policy("pinot", spec).await;

        let run = ns.run(token, json!({"policy": "pinot"})).await;
        assert_has(&run, json!({"phase": "Succeeded", "deleted": 10}));
    }
}

#[tokio::test]
async fn controllers_have_their_own_login_over_mutual_tls() {
    let (ns, authority, broker) = (
        Namespace::new().await,
        Authority::generate(),
        Broker::holding(8, 2),
    );
    let (controller, client) = (Controller::of([&broker]), authority.certify("cleaner"));
    controller.serve_mutual_tls(&authority.certify("pinot.example"), &authority);
    controller.require(Login::bearer("for-controllers"));
    broker.serve_mutual_tls(&authority.certify("pinot.example"), &authority);
    broker.require(Login::bearer("for-brokers"));
    secret(&ns, "controllers", json!({"token": "for-controllers"})).await;
    secret(&ns, "brokers", json!({"token": "for-brokers"})).await;
    secret(
        &ns,
        "tls",
        json!({"ca.crt": authority.pem(), "tls.crt": client.pem, "tls.key": client.key_pem}),
    )
    .await;
    ns.install(json!({"rbac": {"secretNames": ["*"]}})).await;

    let source = json!({"controllers": {"urls": [controller.url()], "brokerScheme": "https"}});
    let connection =
        json!({"credentialsSecret": "brokers", "tlsSecret": "tls", "serverName": "pinot.example"});
    ns.policy(
        "pinot",
        json!({"brokers": source, "connection": connection}),
    )
    .await;
    fails_with(&ns, "pinot", "Unauthorized", &["401", "Secret brokers"]).await;

    ns.edit_policy(
        "pinot",
        json!({"connection": {"controllerCredentialsSecret": "controllers"}}),
    )
    .await;
    ns.until_ready("pinot").await;
    assert_eq!((broker.expired(), broker.live()), (0, 2));
}

#[tokio::test]
async fn each_unusable_secret_has_its_own_message_and_nothing_is_sent() {
    let (ns, authority, broker) = (
        Namespace::new().await,
        Authority::generate(),
        Broker::holding(1, 0),
    );
    broker.serve_tls(&authority.certify(broker.ip()));
    let (one, another) = (authority.certify("one"), authority.certify("another"));
    ns.apply(Kind::SECRET, "bare", json!({"stringData": {"token": "t"}}))
        .await;
    secret(&ns, "half", json!({"username": "cleaner"})).await;
    secret(&ns, "misnamed", json!({"user": "cleaner"})).await;
    secret(&ns, "garbled", json!({"ca.crt": "not a certificate"})).await;
    secret(
        &ns,
        "keyless",
        json!({"ca.crt": authority.pem(), "tls.crt": one.pem}),
    )
    .await;
    secret(
        &ns,
        "mixed",
        json!({"ca.crt": authority.pem(), "tls.crt": one.pem, "tls.key": another.key_pem}),
    )
    .await;
    ns.install(json!({"rbac": {"secretNames": ["*"]}})).await;

    for (field, name, words) in [
        ("credentialsSecret", "absent", "not found"),
        ("credentialsSecret", "bare", "responsestore.dev/credentials"),
        ("credentialsSecret", "half", "password"),
        ("credentialsSecret", "misnamed", "token"),
        ("tlsSecret", "garbled", "PEM"),
        ("tlsSecret", "keyless", "tls.key"),
        ("tlsSecret", "mixed", "key"),
    ] {
        ns.policy(name, spec_for(&broker, json!({field: name})))
            .await;
        fails_with(
            &ns,
            name,
            "SecretUnusable",
            &[&format!("Secret {name}"), words],
        )
        .await;
    }
    assert_eq!(broker.connections(), 0);
}

#[tokio::test]
async fn missing_and_insufficient_credentials_have_their_own_messages() {
    let (ns, locked, forbidding) = (Namespace::new().await, Broker::start(), Broker::start());
    locked.require(Login::bearer("t0ken"));
    forbidding.fail(On::Any, Fault::status(403, "Permission denied"));
    secret(&ns, "login", json!({"token": "t0ken"})).await;
    ns.install(json!({"rbac": {"secretNames": ["*"]}})).await;

    ns.policy("anonymous", spec_for(&locked, json!({}))).await;
    ns.policy(
        "powerless",
        spec_for(&forbidding, json!({"credentialsSecret": "login"})),
    )
    .await;

    fails_with(
        &ns,
        "anonymous",
        "Unauthorized",
        &["401", "credentialsSecret"],
    )
    .await;
    fails_with(
        &ns,
        "powerless",
        "Unauthorized",
        &["403", "GetResponseStore"],
    )
    .await;
}

#[tokio::test]
async fn each_certificate_failure_has_its_own_message() {
    let (ns, ours, theirs) = (
        Namespace::new().await,
        Authority::generate(),
        Authority::generate(),
    );
    let stranger = theirs.certify("cleaner");
    secret(&ns, "ca", json!({"ca.crt": ours.pem()})).await;
    secret(
        &ns,
        "stranger",
        json!({"ca.crt": ours.pem(), "tls.crt": stranger.pem, "tls.key": stranger.key_pem}),
    )
    .await;
    ns.install(json!({"rbac": {"secretNames": ["*"]}})).await;

    for (name, certificate, mutual, tls, words) in [
        ("untrusted", theirs.certify("pinot"), false, "ca", "ca.crt"),
        ("misnamed", ours.certify("other"), false, "ca", "serverName"),
        (
            "old",
            ours.certify_between("pinot", 2000, 2001),
            false,
            "ca",
            "expired",
        ),
        (
            "early",
            ours.certify_between("pinot", 2900, 3000),
            false,
            "ca",
            "not valid yet",
        ),
        ("anonymous", ours.certify("pinot"), true, "ca", "tls.crt"),
        (
            "refused",
            ours.certify("pinot"),
            true,
            "stranger",
            "rejected the client certificate",
        ),
    ] {
        let broker = Broker::holding(1, 0);
        match mutual {
            true => broker.serve_mutual_tls(&certificate, &ours),
            false => broker.serve_tls(&certificate),
        }
        ns.policy(
            name,
            spec_for(&broker, json!({"tlsSecret": tls, "serverName": "pinot"})),
        )
        .await;
        fails_with(&ns, name, "BrokersFailed", &[words]).await;
        assert!(broker.requests().is_empty());
    }
}

#[tokio::test]
async fn no_secret_appears_in_trace_logs_status_events_or_metrics() {
    const PASSWORD: &str = "correct-horse-battery";
    const TOKEN: &str = "staple-token-0123456789";
    let (ns, authority) = (Namespace::new().await, Authority::generate());
    let (client, login) = (
        authority.certify("cleaner"),
        Login::basic("cleaner", PASSWORD),
    );
    let (working, echoing) = (Broker::holding(5, 0), Broker::holding(5, 0));
    working.serve_mutual_tls(&authority.certify(working.ip()), &authority);
    working.require(login.clone());
    // Some gateways quote the request in their error page.
    let page = format!("bad header: Bearer {TOKEN}");
    echoing.fail_times(1, On::List, Fault::status(503, &page));
    echoing.fail(On::Any, Fault::status(400, &page));
    let data = json!({"username": "cleaner", "password": PASSWORD, "ca.crt": authority.pem(), "tls.crt": client.pem, "tls.key": client.key_pem});
    secret(&ns, "working", data).await;
    secret(&ns, "echoing", json!({"token": TOKEN})).await;
    secret(
        &ns,
        "malformed",
        json!({"token": format!("{TOKEN}\n{TOKEN}")}),
    )
    .await;
    let release = ns
        .install(json!({"rbac": {"secretNames": ["*"]}, "logLevel": "trace"}))
        .await;

    ns.policy(
        "working",
        spec_for(
            &working,
            json!({"credentialsSecret": "working", "tlsSecret": "working"}),
        ),
    )
    .await;
    ns.until_ready("working").await;
    for name in ["echoing", "malformed"] {
        ns.policy(name, spec_for(&echoing, json!({"credentialsSecret": name})))
            .await;
        ns.until_any(
            Kind::EVENT,
            json!({"reason": "RunFailed", "regarding": {"name": name}}),
        )
        .await;
    }

    let objects = ns
        .kubectl(&["get", "rsp,rsrun,events", "--output=json"])
        .await;
    let shown = [
        release.logs(),
        objects,
        release.leader().await.metrics().await.0,
    ]
    .concat();
    assert!(shown.contains("DEBUG") && shown.contains("bad header"));
    let key_line = client
        .key_pem
        .lines()
        .nth(2)
        .expect("a key of several lines");
    let encoded = [PASSWORD, TOKEN, &client.key_pem].map(|secret| BASE64_STANDARD.encode(secret));
    let plain = [
        PASSWORD,
        TOKEN,
        key_line,
        login.header().trim_start_matches("Basic "),
    ];
    for secret in encoded.iter().map(String::as_str).chain(plain) {
        assert_eq!(shown.lines().find(|line| line.contains(secret)), None);
    }
}
