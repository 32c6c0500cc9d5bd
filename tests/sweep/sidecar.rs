//! The real sidecar beside a simulated broker, whose store is on a real disk.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use testkit::cluster::{Signal, scratch, until};
use testkit::http::Client;
use testkit::pinot::{Authority, Broker, Fault, On, Response};
use testkit::sidecar::{Sidecar, TOKEN};
use testkit::sweep::{Sweep, row};

use crate::{BINARY, sweep_of};

fn through_sidecar<const N: usize>(brokers: [&Broker; N], mut spec: Value) -> Sweep {
    spec["sidecar"]["port"] = 8199.into();
    sweep_of(brokers, spec).env("SIDECAR_TOKEN", TOKEN)
}

#[tokio::test]
async fn a_broker_whose_list_fails_is_swept_through_its_sidecar() {
    let broker = Broker::holding(20, 1000);
    let _sidecar = Sidecar::beside(&broker).await;
    broker.fail(On::List, Fault::status(500, "no such file"));

    let swept = through_sidecar([&broker], json!({})).run().await;

    swept
        .succeeded()
        .has("/listed", 1020)
        .has("/bytesFreed", 20 * 12_288);
    assert_eq!(
        (broker.expired(), broker.live(), broker.lists().len()),
        (0, 1000, 0)
    );
}

#[tokio::test]
async fn a_403_confirms_the_sidecar_only_if_an_unused_id_gets_404() {
    for (tells_ids_apart, lists) in [(true, 0), (false, 1)] {
        let broker = Broker::holding(3, 2);
        let _sidecar = Sidecar::beside(&broker).await;
        broker.deny_responses(tells_ids_apart);

        through_sidecar([&broker], json!({}))
            .run()
            .await
            .succeeded();

        assert_eq!((broker.expired(), broker.lists().len()), (0, lists));
    }
}

#[tokio::test]
async fn one_response_that_pinot_cannot_read_does_not_discredit_the_sidecar() {
    let broker = Broker::holding(0, 5);
    let newest = broker
        .add(1, Response::live().age(Duration::ZERO))
        .remove(0);
    let _sidecar = Sidecar::beside(&broker).await;
    let path = format!("/responseStore/{newest}").leak();
    broker.fail(
        On::Path(path),
        Fault::status(500, "unexpected end of input"),
    );

    let swept = through_sidecar([&broker], json!({})).run().await;

    swept.succeeded().has("/listed", 6);
    assert_eq!(broker.lists().len(), 0);
}

#[tokio::test]
async fn a_sidecar_that_cannot_be_used_leaves_the_work_to_pinots_list_and_the_cause_is_named() {
    let broker = Broker::start();
    let sidecar = Sidecar::beside(&broker).await;
    let falls_back = async |sweep: Sweep, cause| {
        broker.add(3, Response::expired());
        let swept = sweep.run().await;
        swept
            .succeeded()
            .has("/deleted", 3)
            .says("through Pinot")
            .says(cause);
        assert!(!swept.to_string().contains(TOKEN));
    };
    let sweep = || through_sidecar([&broker], json!({}));

    falls_back(sweep().env("SIDECAR_TOKEN", "wrong"), "refused the token").await;
    falls_back(sweep().args(["--sidecar-port", "8099"]), "not a sidecar's").await;
    sidecar.process.signal(Signal::STOP);
    falls_back(sweep(), "timed out").await;
    sidecar.process.kill();
    falls_back(sweep(), "refused").await;
}

#[tokio::test]
async fn a_sidecar_that_comes_back_is_used_without_waiting_for_pinots_list() {
    let broker = Broker::holding(20, 1000);
    let sidecar = Sidecar::beside(&broker).await;
    broker.fail(On::List, Fault::Hang);
    sidecar.set_token("");
    let mending = async {
        until("Pinot's list", || !broker.lists().is_empty()).await;
        sidecar.set_token(TOKEN);
    };

    let (swept, ()) = tokio::join!(through_sidecar([&broker], json!({})).run(), mending);

    swept.succeeded().has("/deleted", 20);
    assert_eq!(broker.lists().len(), 1);
}

#[tokio::test]
async fn a_sidecar_on_the_wrong_directory_is_found_out() {
    let broker = Broker::holding(5, 5);
    let _sidecar =
        Sidecar::start(broker.address().ip(), &scratch().join("wrong"), &scratch()).await;

    let swept = through_sidecar([&broker], json!({})).run().await;

    swept.succeeded().has("/deleted", 5).says("--data-dir");
}

#[tokio::test]
async fn anothers_responses_are_deleted_when_they_expire_and_count_only_on_a_shared_store() {
    for (shared, left) in [(false, 9), (true, 4)] {
        let broker = Broker::start();
        let departed = broker.sharing_its_store();
        departed.add(2, Response::expired());
        departed.add(9, Response::live().bytes((1 << 20) - 8192));
        broker.add(1, Response::live());
        let _sidecar = Sidecar::beside(&broker).await;
        let spec = json!({"sharedStore": shared, "retention": {"maxAge": "1m"}});

        let aged = through_sidecar([&broker], spec.clone()).run().await;
        let freed = through_sidecar([&broker], spec)
            .args(["--free-to", "4608Ki"])
            .run()
            .await;

        aged.succeeded().has("/deleted", 3).has("/reclaimed", 2);
        assert_eq!(aged.to_string().contains("set sharedStore: true"), !shared);
        freed.succeeded().has("/reclaimed", 9 - left);
        assert_eq!(departed.live(), left);
    }
}

#[tokio::test]
async fn being_the_only_writer_does_not_make_anothers_responses_the_brokers_own() {
    let broker = Broker::start();
    let stranger = broker.sharing_its_store();
    stranger.add(20, Response::live());
    let _sidecar = Sidecar::beside(&broker).await;

    let swept = through_sidecar([&broker], json!({"retention": {"maxAge": "5m"}}))
        .run()
        .await;

    swept.succeeded().says("set sharedStore: true");
    assert_eq!(stranger.live(), 20);
}

#[tokio::test]
async fn responses_under_another_host_are_the_brokers_own_if_pinots_list_has_their_broker_id() {
    let broker = Broker::start();
    broker.set_host("alias");
    broker.add(5, Response::live());
    let _sidecar = Sidecar::beside(&broker).await;

    let swept = through_sidecar([&broker], json!({"retention": {"maxAge": "5m"}}))
        .run()
        .await;

    swept.succeeded().has("/deleted", 5).has("/reclaimed", 0);
}

/// Reads a result as its query does, and then as a client's page does.
fn page(broker: &Broker, id: &str) {
    for _ in 0..2 {
        fs::read(broker.on_disk().join(format!("data/{id}/resultTable.json"))).unwrap();
    }
}

#[tokio::test]
async fn an_expired_cursor_that_is_being_read_is_kept_for_up_to_an_hour() {
    let broker = Broker::start();
    let expired = || Response::live().expires_in(Duration::ZERO);
    let read = [broker.add(1, expired()), broker.add(1, Response::expired())].concat();
    let sidecar = Sidecar::beside(&broker).await;
    for id in &read {
        page(&broker, id);
    }
    broker.add(1, expired());
    sidecar.until_it_holds(|count| count == 3).await;

    through_sidecar([&broker], json!({}))
        .run()
        .await
        .succeeded();

    assert_eq!(broker.ids(), read[..1]);
}

#[tokio::test]
async fn inspect_shows_what_only_the_sidecar_knows() {
    let broker = Broker::start();
    let ids = broker.add(3, Response::live());
    let sidecar = Sidecar::beside(&broker).await;
    page(&broker, &ids[0]);
    broker.add(1, Response::live());
    sidecar.until_it_holds(|count| count == 4).await;

    let inspect = Sweep::command(BINARY, "inspect").env("SIDECAR_TOKEN", TOKEN);
    let shown = inspect
        .args(["--broker", &broker.url(), "--sidecar-port", "8199"])
        .run()
        .await;

    let (_, from_sidecar) = shown.exited(0).stdout.split_once("BEING READ").unwrap();
    assert!(
        row(from_sidecar, &broker.url()).contains(" 1 0 0 "),
        "{shown}"
    );
}

#[tokio::test]
async fn it_takes_up_a_new_token_refuses_all_without_one_and_ends_on_sigterm() {
    let broker = Broker::holding(0, 1);
    let sidecar = Sidecar::beside(&broker).await;
    let is_used = async |token| {
        let swept = through_sidecar([&broker], json!({}))
            .env("SIDECAR_TOKEN", token)
            .run()
            .await;
        !swept.succeeded().to_string().contains("through Pinot")
    };

    sidecar.set_token("rotated");
    assert_eq!(
        [is_used(TOKEN).await, is_used("rotated").await],
        [false, true]
    );
    sidecar.set_token("");
    assert_eq!(
        Client::of(sidecar.address())
            .get("/v1/responses")
            .await
            .status,
        401
    );

    sidecar.process.signal(Signal::TERM);
    assert!(sidecar.process.until_exit().await.success());
}

#[tokio::test]
async fn it_serves_tls_and_takes_up_a_new_certificate() {
    let (broker, folder) = (Broker::holding(0, 1), scratch());
    let (ip, root) = (broker.address().ip(), broker.on_disk());
    let [crt, key] = ["tls.crt", "tls.key"].map(|name| folder.join(name).display().to_string());
    let flags = ["--tls-cert-file", &crt, "--tls-key-file", &key];
    let sidecar = Sidecar::spawn(ip, &root.join("data"), &root.join("temp"), &flags);
    sidecar.process.until_logged("listening").await;

    for authority in [Authority::generate(), Authority::generate()] {
        let certificate = authority.certify(ip);
        fs::write(&crt, certificate.pem).unwrap();
        fs::write(&key, certificate.key_pem).unwrap();
        let sweep = through_sidecar([&broker], json!({"sidecar": {"scheme": "https"}}));
        let swept = sweep.file("--ca-file", authority.pem()).run().await;
        assert!(swept.succeeded().status["notes"].is_null(), "{swept}");
    }
}
