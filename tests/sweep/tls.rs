//! Real TLS, and a message of its own for each way in which it fails.

use serde_json::json;
use testkit::pinot::{Authority, Broker, Certificate, Controller, Fault, On};
use testkit::sweep::{Sweep, Swept};

use crate::{impatient, sweep, sweep_of, sweep_through};

fn trusting(authority: &Authority, broker: &Broker) -> Sweep {
    sweep_of([broker], json!({})).file("--ca-file", authority.pem())
}

fn presenting(certificate: &Certificate, sweep: Sweep) -> Sweep {
    let sweep = sweep.file("--cert-file", &certificate.pem);
    sweep.file("--key-file", &certificate.key_pem)
}

/// Asserts that the broker was failed at the first handshake, with these words.
#[track_caller]
fn assert_refused(swept: &Swept, broker: &Broker, words: &str) {
    swept.ended("Failed", "BrokersFailed").says(words);
    assert_eq!((broker.connections(), broker.requests().len()), (1, 0));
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
async fn a_broker_that_wants_a_client_certificate_says_so() {
    let (authority, broker) = (Authority::generate(), Broker::holding(5, 0));
    broker.serve_mutual_tls(&authority.certify(broker.ip()), &authority);

    let swept = trusting(&authority, &broker).run().await;

    assert_refused(&swept, &broker, "client certificate");
}

#[tokio::test]
async fn a_client_certificate_that_the_broker_refuses_is_named_as_the_cause() {
    let authority = Authority::generate();
    let foreign = Authority::generate().certify("operator");
    for certificate in [foreign, authority.certify_between("operator", 2000, 2001)] {
        let broker = Broker::holding(5, 0);
        broker.serve_mutual_tls(&authority.certify(broker.ip()), &authority);

        let swept = presenting(&certificate, trusting(&authority, &broker))
            .run()
            .await;

        assert_refused(&swept, &broker, "client certificate");
    }
}

#[tokio::test]
async fn the_wrong_scheme_is_named_as_the_cause() {
    let (plain, secure) = (Broker::start(), Broker::start());
    secure.serve_tls(&Authority::generate().certify(secure.ip()));

    for url in [
        format!("https://{}", plain.address()),
        format!("http://{}", secure.address()),
    ] {
        let mut spec = impatient();
        spec["brokers"] = json!({"urls": [url]});

        sweep(spec)
            .run()
            .await
            .ended("Failed", "BrokersFailed")
            .says("scheme");
    }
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
