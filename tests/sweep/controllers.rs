//! Finding brokers through controllers: a reachable one is always found.

use serde_json::json;
use testkit::pinot::{Authority, Broker, Controller, Fault, On};

use crate::{impatient, sweep_through, unresolvable};

/// A controller that only ever answers with `fault`.
fn faulty(fault: Fault) -> Controller {
    let controller = Controller::of([]);
    controller.fail(On::Any, fault);
    controller
}

fn stopped() -> Controller {
    let controller = Controller::of([]);
    controller.stop();
    controller
}

/// Asserts that a sweep which tries `first` goes on to a healthy controller, and does its job.
async fn assert_passed_over(first: String) {
    let broker = Broker::holding(5, 1);
    let healthy = Controller::of([&broker]);

    let swept = sweep_through([first, healthy.url()], impatient())
        .run()
        .await;

    swept.succeeded().has("/deleted", 5);
}

#[tokio::test]
async fn online_brokers_of_all_tenants_are_swept_once_under_their_instance_names() {
    let [both, other, offline] = [(); 3].map(|()| Broker::holding(5, 0));
    let controller = Controller::of([&both, &offline]);
    controller.tag("Analytics", &both);
    controller.tag("Analytics", &other);
    offline.stop();

    let swept = sweep_through([controller.url()], json!({})).run().await;

    swept.succeeded().has("/brokerCount", 2).has("/deleted", 10);
    assert!(swept.stdout.contains(&both.instance_name()), "{swept}");
    assert_eq!(both.lists().len(), 1);
}

#[tokio::test]
async fn a_tenant_limits_the_sweep_to_its_brokers() {
    let (ours, theirs) = (Broker::holding(5, 0), Broker::holding(5, 0));
    let controller = Controller::of([&theirs]);
    controller.tag("Analytics", &ours);

    let spec = json!({"brokers": {"controllers": {"tenant": "Analytics"}}});
    sweep_through([controller.url()], spec)
        .run()
        .await
        .succeeded();

    assert_eq!((ours.expired(), theirs.requests().len()), (0, 0));
}

#[tokio::test]
async fn a_live_broker_in_no_tenant_is_mentioned_and_left_alone() {
    let [tagged, elsewhere, untagged, dead] = [(); 4].map(|()| Broker::holding(5, 0));
    let controller = Controller::of([&tagged]);
    controller.tag("Analytics", &elsewhere);
    controller.join_untagged(&untagged);
    controller.join_untagged(&dead);
    dead.stop();

    for source in [json!({}), json!({"tenant": "DefaultTenant"})] {
        let spec = json!({"brokers": {"controllers": source}});
        let swept = sweep_through([controller.url()], spec).run().await;

        let note = format!(
            "{} is live but in no tenant, and so not swept: add a tenant's tag, or find brokers by service or pods",
            untagged.instance_name()
        );
        swept.succeeded().has("/notes", json!([note]));
    }
    assert_eq!(untagged.connections(), 0);
}

#[tokio::test]
async fn a_controller_that_keeps_its_live_instances_to_itself_fails_nothing() {
    let controller = Controller::of([&Broker::holding(5, 0)]);
    controller.fail(On::Path("/liveinstances"), Fault::status(403, ""));

    let swept = sweep_through([controller.url()], json!({})).run().await;

    swept.succeeded().has("/deleted", 5);
    assert!(!swept.stdout.contains("notes"), "{swept}");
}

#[tokio::test]
async fn an_unknown_tenant_is_named() {
    let controller = Controller::of([&Broker::start()]);

    let spec = json!({"brokers": {"controllers": {"tenant": "Analytcis"}}});
    let swept = sweep_through([controller.url()], spec).run().await;

    swept.ended("Failed", "DiscoveryFailed").says("Analytcis");
}

#[tokio::test]
async fn finding_no_broker_is_a_failure() {
    let controller = Controller::of([]);
    controller.join_untagged(&Broker::start());
    controller.join_untagged(&Broker::start());

    let swept = sweep_through([controller.url()], impatient()).run().await;

    swept
        .ended("Failed", "NoBrokers")
        .says("and 1 more are live but in no tenant");
}

#[tokio::test]
async fn every_kind_of_redirect_is_followed_on_the_very_first_contact() {
    for status in [301, 302, 303, 307, 308] {
        let target = Controller::of([&Broker::holding(5, 0)]);
        let headers = vec![("location", target.brokers_url())];
        let body = String::new();
        let first = faulty(Fault::Reply {
            status,
            headers,
            body,
        });

        let swept = sweep_through([first.url()], json!({})).run().await;

        swept.succeeded().has("/deleted", 5);
    }
}

#[tokio::test]
async fn a_chain_of_ten_redirects_is_followed_and_one_of_eleven_is_not() {
    let mut chain = vec![Controller::of([&Broker::holding(5, 0)])];
    for hop in 0..11 {
        chain.push(faulty(Fault::redirect(chain[hop].brokers_url())));
    }

    let too_long = sweep_through([chain[11].url()], impatient()).run().await;
    let longest = sweep_through([chain[10].url()], impatient()).run().await;

    too_long.ended("Failed", "DiscoveryFailed").says("redirect");
    longest.succeeded().has("/deleted", 5);
}

#[tokio::test]
async fn a_relative_location_is_followed() {
    let controller = Controller::of([&Broker::holding(5, 0)]);
    let url = controller.url();
    controller.serve_under("/pinot");
    controller.fail_times(
        1,
        On::Any,
        Fault::redirect("../../pinot/v2/brokers/tenants?state=ONLINE"),
    );

    let swept = sweep_through([url], json!({})).run().await;

    swept.succeeded().has("/deleted", 5);
    let second = &controller.requests()[1];
    assert_eq!(second.path, format!("/pinot{}", Controller::BROKERS));
}

#[tokio::test]
async fn a_cycle_of_redirects_is_passed_over() {
    let ping = Controller::of([]);
    let pong = faulty(Fault::redirect(ping.brokers_url()));
    ping.fail(On::Any, Fault::redirect(pong.brokers_url()));

    assert_passed_over(ping.url()).await;

    assert!(!pong.requests().is_empty());
}

#[tokio::test]
async fn a_redirect_with_no_target_or_a_senseless_one_is_passed_over() {
    let senseless = ["http://", "ftp://localhost/", "http://[::1"].map(Fault::redirect);
    for fault in senseless.into_iter().chain([Fault::status(307, "")]) {
        let first = faulty(fault);

        assert_passed_over(first.url()).await;
    }
}

#[tokio::test]
async fn a_redirect_to_a_dead_target_is_passed_over() {
    for target in [stopped().brokers_url(), unresolvable()] {
        let first = faulty(Fault::redirect(target));

        assert_passed_over(first.url()).await;
    }
}

#[tokio::test]
async fn a_redirect_whose_body_breaks_off_is_still_followed() {
    let target = Controller::of([&Broker::holding(5, 0)]);
    // HTTP libraries report this one as an error in the body, with the redirect lost inside it.
    let first = faulty(Fault::BrokenRedirect(target.brokers_url()));

    let swept = sweep_through([first.url()], impatient()).run().await;

    swept.succeeded().has("/deleted", 5);
}

#[tokio::test]
async fn a_controller_that_refuses_connections_is_passed_over() {
    assert_passed_over(stopped().url()).await;
}

#[tokio::test]
async fn a_controller_whose_name_does_not_resolve_is_passed_over() {
    assert_passed_over(unresolvable()).await;
}

#[tokio::test]
async fn a_controller_that_fails_tls_is_passed_over() {
    let untrusted = Controller::of([]);
    untrusted.serve_tls(&Authority::generate().certify(untrusted.ip()));

    assert_passed_over(untrusted.url()).await;

    assert_eq!(untrusted.connections(), 1);
}

#[tokio::test]
async fn a_hung_controller_is_asked_only_once() {
    let hung = faulty(Fault::Hang);

    assert_passed_over(hung.url()).await;

    assert_eq!(hung.requests().len(), 1);
}

#[tokio::test]
async fn a_controller_that_answers_wrongly_in_any_way_is_passed_over() {
    let statuses = [401, 403, 404, 429, 500, 503].map(|status| Fault::status(status, "no"));
    let others = [
        Fault::html(200),
        Fault::Close,
        Fault::CutShort,
        Fault::Truncate,
    ];
    let endless = [Fault::EndlessBody(200), Fault::EndlessBody(500)];
    for fault in statuses.into_iter().chain(others).chain(endless) {
        let first = faulty(fault);

        assert_passed_over(first.url()).await;
    }
}

#[tokio::test]
async fn when_all_controllers_are_down_the_first_to_come_back_is_found() {
    let broker = Broker::holding(5, 0);
    let (first, last) = (faulty(Fault::status(503, "")), Controller::of([&broker]));
    last.stop();

    let urls = [first.url(), stopped().url(), last.url()];
    let sweeping = sweep_through(urls, json!({})).start();
    first.until_asked(2, On::List).await;
    last.restart();

    sweeping.finish().await.succeeded().has("/deleted", 5);
}

#[tokio::test]
async fn when_no_controller_comes_back_the_run_says_why() {
    let controller = stopped();

    let swept = sweep_through([controller.url()], impatient()).run().await;

    swept.ended("Failed", "DiscoveryFailed").says("refused");
    swept.says(&controller.ip().to_string());
}

#[tokio::test]
async fn a_broker_is_looked_up_again_through_another_controller_when_the_first_has_died() {
    let broker = Broker::holding(20, 0);
    let [first, second] = [(); 2].map(|()| Controller::of([&broker]));
    broker.hold_deletes_after(5);

    let sweeping = sweep_through([first.url(), second.url()], json!({})).start();
    broker.until_held(4).await;
    first.stop();
    broker.restart_elsewhere();
    broker.release();

    sweeping.finish().await.succeeded().has("/deleted", 20);
}
