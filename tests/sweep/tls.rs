//! Real TLS, and a message of its own for each way in which it fails.

use std::time::Duration;

use serde_json::{Value, json};
use testkit::pinot::{Authority, Broker, Certificate, Controller, Fault, On};
use testkit::sweep::{Sweep, Swept, policy};
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::{BINARY, impatient, sweep, sweep_of, sweep_through};

fn trusting(authority: &Authority, broker: &Broker) -> Sweep {
    sweep_of([broker], json!({})).file("--ca-file", authority.pem())
}

fn presenting(certificate: &Certificate, sweep: Sweep) -> Sweep {
    let sweep = sweep.file("--cert-file", &certificate.pem);
    sweep.file("--key-file", &certificate.key_pem)
}

/// Asserts that the broker was failed with no retry, with these words.
#[track_caller]
fn assert_refused(swept: &Swept, broker: &Broker, words: &str) {
    swept.ended("Failed", "BrokersFailed").says(words);
    // An error in asking for the start time fails no broker, so the list may be tried too.
    assert!(broker.connections() <= 2 && broker.requests().is_empty());
}

#[tokio::test]
async fn a_private_authority_is_trusted_for_controllers_and_brokers() {
    let (authority, broker) = (Authority::generate(), Broker::holding(5, 0));
    let controller = Controller::of([&broker]);
    broker.serve_tls(&authority.certify(broker.ip()));
    controller.serve_tls(&authority.certify(controller.ip()));

    let spec = json!({"brokers": {"controllers": {"brokerScheme": "https"}}});
    let bundle = Authority::generate().pem() + &authority.pem();
    let sweep = sweep_through([controller.url()], spec).file("--ca-file", bundle);

    sweep.run().await.succeeded().has("/deleted", 5);
}

#[tokio::test]
async fn a_server_name_is_verified_in_place_of_the_address() {
    let (authority, broker) = (Authority::generate(), Broker::holding(5, 0));
    broker.serve_tls(&authority.certify("broker.pinot.svc"));

    let spec = json!({"connection": {"serverName": "broker.pinot.svc"}});
    let by_file = sweep_of([&broker], spec).file("--ca-file", authority.pem());
    let by_flag = trusting(&authority, &broker).args(["--server-name", "broker.pinot.svc"]);

    by_file.run().await.succeeded().has("/deleted", 5);
    by_flag.run().await.succeeded();
}

#[tokio::test]
async fn mutual_tls_works() {
    let (authority, broker) = (Authority::generate(), Broker::holding(5, 0));
    broker.serve_mutual_tls(&authority.certify(broker.ip()), &authority);

    let sweep = presenting(
        &authority.certify("operator"),
        trusting(&authority, &broker),
    );

    sweep.run().await.succeeded().has("/deleted", 5);
}

#[tokio::test]
async fn a_certificate_from_an_unknown_authority_is_refused() {
    let broker = Broker::holding(5, 0);
    broker.serve_tls(&Authority::generate().certify(broker.ip()));

    let swept = trusting(&Authority::generate(), &broker).run().await;

    assert_refused(&swept, &broker, "--ca-file");
}

#[tokio::test]
async fn a_certificate_for_another_name_is_refused() {
    let (authority, broker) = (Authority::generate(), Broker::holding(5, 0));
    broker.serve_tls(&authority.certify("broker.pinot.svc"));

    let swept = trusting(&authority, &broker).run().await;

    assert_refused(&swept, &broker, "serverName");
}

#[tokio::test]
async fn a_certificate_outside_its_dates_is_refused() {
    for (from, until, words) in [(2000, 2001, "expired"), (2900, 3000, "not valid yet")] {
        let (authority, broker) = (Authority::generate(), Broker::holding(5, 0));
        broker.serve_tls(&authority.certify_between(broker.ip(), from, until));

        let swept = trusting(&authority, &broker).run().await;

        assert_refused(&swept, &broker, words);
    }
}

#[tokio::test]
async fn a_certificate_that_no_setting_can_mend_says_how_to_make_another() {
    let authority = Authority::generate();
    for (certificate, words) in [
        (
            authority.itself(),
            "-addext basicConstraints=critical,CA:FALSE",
        ),
        (authority.certify("broker").of_version_1(), "version 1"),
        (authority.certify_nameless(), "has no subjectAltName"),
    ] {
        let broker = Broker::holding(5, 0);
        broker.serve_tls(&certificate);

        let swept = trusting(&authority, &broker).run().await;

        assert_refused(&swept, &broker, words);
        for useless in ["serverName", "--ca-file"] {
            assert!(!swept.to_string().contains(useless), "{swept}");
        }
    }
}

#[tokio::test]
async fn a_controller_under_another_name_is_not_told_to_use_the_brokers_server_name() {
    let (authority, controller) = (Authority::generate(), Controller::of([]));
    controller.serve_tls(&authority.certify("controller.pinot.svc"));

    let sweep = sweep_through([controller.url()], json!({})).file("--ca-file", authority.pem());

    let names = format!("is for controller.pinot.svc, not {}", controller.ip());
    sweep
        .run()
        .await
        .says(&names)
        .says("in the controller's URL");
}

/// A broker that is silent about TLS, as Pinot is, and one behind a proxy, which sends alerts.
fn quiet_and_talkative() -> [Broker; 2] {
    let brokers = [Broker::holding(5, 0), Broker::holding(5, 0)];
    brokers[0].keep_quiet_about_tls();
    brokers
}

#[tokio::test]
async fn a_broker_that_wants_a_client_certificate_says_so() {
    let authority = Authority::generate();
    for broker in quiet_and_talkative() {
        broker.serve_mutual_tls(&authority.certify(broker.ip()), &authority);

        let swept = trusting(&authority, &broker).run().await;

        assert_refused(
            &swept,
            &broker,
            "client certificate: put tls.crt and tls.key",
        );
    }
}

#[tokio::test]
async fn a_client_certificate_that_the_broker_refuses_is_named_as_the_cause() {
    let authority = Authority::generate();
    let foreign = Authority::generate().certify("operator");
    for certificate in [foreign, authority.certify_between("operator", 2000, 2001)] {
        for broker in quiet_and_talkative() {
            broker.serve_mutual_tls(&authority.certify(broker.ip()), &authority);

            let sweep = presenting(&certificate, trusting(&authority, &broker));

            assert_refused(&sweep.run().await, &broker, "check tls.crt");
        }
    }
}

#[tokio::test]
async fn a_client_certificate_of_version_1_is_left_for_the_broker_to_judge() {
    let (authority, broker) = (Authority::generate(), Broker::holding(5, 0));
    broker.serve_tls(&authority.certify(broker.ip()));
    let old = authority.certify("operator").of_version_1();

    presenting(&old, trusting(&authority, &broker))
        .run()
        .await
        .succeeded();
}

#[tokio::test]
async fn the_wrong_scheme_is_named_as_the_cause() {
    let (plain, secure) = (quiet_and_talkative(), quiet_and_talkative());
    let mut urls = plain
        .each_ref()
        .map(|broker| format!("https://{}", broker.address()))
        .to_vec();
    for broker in &secure {
        broker.serve_tls(&Authority::generate().certify(broker.ip()));
        urls.push(format!("http://{}", broker.address()));
    }
    let mut spec = impatient();
    spec["brokers"] = json!({"urls": urls});

    let swept = sweep(spec).run().await;

    swept.ended("Failed", "BrokersFailed");
    let status: Value = serde_json::from_str(&swept.stdout).expect("JSON");
    for broker in 0..4 {
        let error = status["brokers"][broker]["error"].to_string();
        assert!(error.contains("scheme"), "{swept}");
    }
}

#[tokio::test]
async fn https_to_a_plain_port_names_the_field_that_gave_the_port() {
    let broker = Broker::start();
    let controller = Controller::of([&broker]);
    broker.keep_quiet_about_tls();
    controller.keep_quiet_about_tls();
    let mut spec = impatient();
    spec["brokers"] = json!({"controllers": {"brokerScheme": "https"}});

    let (of_broker, of_controller) = tokio::join!(
        sweep_through([controller.url()], spec).run(),
        sweep_through([format!("https://{}", controller.address())], impatient()).run(),
    );

    of_broker.says("on a plain HTTP port: check brokerScheme and brokerPort");
    of_controller.says("on a plain HTTP port: check the URL's scheme and port");
}

#[tokio::test]
async fn a_delete_that_loses_its_connection_is_not_blamed_on_the_scheme() {
    let broker = Broker::holding(1, 0);
    broker.fail(On::Delete, Fault::Close);

    let swept = sweep_of([&broker], impatient()).run().await;

    swept.exited(1).says("connection");
    assert!(!swept.to_string().contains("TLS"), "{swept}");
}

#[tokio::test]
async fn a_redirect_from_https_to_http_is_not_followed() {
    let authority = Authority::generate();
    let (secure, plain) = (Controller::of([]), Controller::of([&Broker::start()]));
    secure.serve_tls(&authority.certify(secure.ip()));
    secure.fail(On::Any, Fault::redirect(plain.brokers_url()));

    let sweep = sweep_through([secure.url()], impatient()).file("--ca-file", authority.pem());

    sweep
        .run()
        .await
        .ended("Failed", "DiscoveryFailed")
        .says("redirect");
    assert_eq!(plain.connections(), 0);
}

#[tokio::test]
async fn files_that_are_not_what_they_should_be_are_bad_usage() {
    let (authority, broker) = (Authority::generate(), Broker::holding(5, 0));
    let sweep = || sweep_of([&broker], json!({}));
    let mut mismatched = authority.certify("operator");
    mismatched.key_pem = authority.certify("another").key_pem;

    let not_pem = sweep().file("--ca-file", "not a certificate").run().await;
    let missing = sweep().args(["--ca-file", "missing.crt"]).run().await;
    let keyless = sweep().file("--cert-file", &mismatched.pem).run().await;
    let wrong_key = presenting(&mismatched, sweep()).run().await;

    not_pem.exited(2).says("PEM");
    missing.exited(2).says("missing.crt");
    keyless.exited(2).says("--key-file");
    wrong_key.exited(2).says("key");
    assert_eq!(broker.connections(), 0);
}

#[tokio::test]
async fn handshakes_so_slow_that_a_restart_could_hide_in_each_fail_the_broker_and_say_why() {
    let (authority, broker) = (Authority::generate(), Broker::start());
    broker.serve_tls(&authority.certify(broker.ip()));
    let closing = |status, body: &str| Fault::Reply {
        status,
        headers: vec![("connection", "close".into())],
        body: body.into(),
    };
    let entry = json!([{"requestId": "1", "submissionTimeMs": 1, "expirationTimeMs": 2}]);
    broker.fail(On::StartTime, closing(403, ""));
    broker.fail(On::List, closing(200, &entry.to_string()));
    let listener = TcpListener::bind((broker.ip(), 0)).await.unwrap();
    let (url, target) = (
        format!("https://{}", listener.local_addr().unwrap()),
        broker.address(),
    );
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            sleep(Duration::from_secs(6)).await;
            let mut server = TcpStream::connect(target).await.unwrap();
            let _ = copy_bidirectional(&mut client, &mut server).await;
        }
    });

    let spec =
        json!({"brokers": {"urls": [url]}, "limits": {"retryFor": "0s", "requestTimeout": "1m"}});
    let sweep = Sweep::command(BINARY, "sweep").file("-f", policy(spec).to_string());
    let swept = sweep.file("--ca-file", authority.pem()).run().await;

    swept.exited(1).says("keep connections open");
}
