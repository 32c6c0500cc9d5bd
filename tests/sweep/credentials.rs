//! Logins: who is given them, and who is not.

use serde_json::json;
use testkit::pinot::{Broker, Controller, Fault, Login, On};
use testkit::sweep::Sweep;

use crate::{sweep_of, sweep_through};

const PASSWORD: &str = "s3cret: wörd";

fn login() -> Login {
    Login::basic("admin", PASSWORD)
}

fn logged_in(sweep: Sweep) -> Sweep {
    sweep
        .env("PINOT_USERNAME", "admin")
        .env("PINOT_PASSWORD", PASSWORD)
}

#[tokio::test]
async fn a_password_opens_controllers_and_brokers() {
    let broker = Broker::holding(5, 0);
    let controller = Controller::of([&broker]);
    broker.require(login());
    controller.require(login());

    let swept = logged_in(sweep_through([controller.url()], json!({})))
        .run()
        .await;

    swept.succeeded().has("/deleted", 5);
}

#[tokio::test]
async fn a_token_works_even_with_a_trailing_newline() {
    let broker = Broker::holding(5, 0);
    broker.require(Login::bearer("t0ken"));

    let sweep = sweep_of([&broker], json!({})).env("PINOT_TOKEN", "t0ken\n");

    sweep.run().await.succeeded().has("/deleted", 5);
}

#[tokio::test]
async fn a_token_with_its_scheme_is_sent_as_written_and_never_shown() {
    let (login, broker) = (login(), Broker::holding(5, 0));
    broker.require(login.clone());
    let sweep = || sweep_of([&broker], json!({})).env("PINOT_TOKEN", login.header());
    sweep().run().await.succeeded().has("/deleted", 5);

    let token = login.header().trim_start_matches("Basic ");
    broker.fail(
        On::List,
        Fault::status(418, &format!("{token} is admin:{PASSWORD}")),
    );

    let swept = sweep().run().await;

    swept
        .exited(1)
        .says("is admin:[redacted]")
        .says("418: [redacted]");
    assert!(swept.stderr.contains("418: [redacted]"), "{swept}");
    for secret in [token.trim_end_matches('='), PASSWORD] {
        assert!(!swept.to_string().contains(secret), "{swept}");
    }
}

#[tokio::test]
async fn a_wrong_password_fails_at_once_and_is_never_shown() {
    let broker = Broker::holding(5, 0);
    broker.require(Login::basic("admin", "another"));

    let swept = logged_in(sweep_of([&broker], json!({}))).run().await;

    swept
        .ended("Failed", "Unauthorized")
        .says("401")
        .says("PINOT_");
    assert_eq!(broker.lists().len(), 1);
    assert!(!swept.to_string().contains("s3cret"), "{swept}");
}

#[tokio::test]
async fn a_broker_that_wants_a_login_says_how_to_give_one() {
    let broker = Broker::holding(5, 0);
    broker.require(login());

    let swept = sweep_of([&broker], json!({})).run().await;

    swept.ended("Failed", "Unauthorized").says("PINOT_USERNAME");
}

#[tokio::test]
async fn a_controller_that_refuses_the_login_fails_the_run_at_once() {
    let controller = Controller::of([&Broker::start()]);
    controller.require(Login::bearer("another"));

    let swept = logged_in(sweep_through([controller.url()], json!({})))
        .run()
        .await;

    swept.ended("Failed", "Unauthorized").says("401");
    assert_eq!(controller.requests().len(), 1);
}

#[tokio::test]
async fn a_user_who_may_list_but_not_delete_is_stopped_when_the_breaker_opens() {
    let broker = Broker::holding(100, 0);
    broker.fail(On::Delete, Fault::status(403, "Permission denied"));

    let swept = logged_in(sweep_of([&broker], json!({}))).run().await;

    swept.ended("PartiallyFailed", "Unauthorized").says("403");
    assert!((48..=52).contains(&broker.deletes().len()));
}

#[tokio::test]
async fn credentials_that_a_reply_echoes_are_not_quoted() {
    let broker = Broker::holding(1, 0);
    let echo = format!("bad header: {}", Login::bearer("t0ken-t0ken").header());
    broker.fail(On::Any, Fault::status(400, &echo));

    let sweep = sweep_of([&broker], json!({})).env("PINOT_TOKEN", "t0ken-t0ken");
    let swept = sweep.run().await;

    assert!(!swept.exited(1).to_string().contains("t0ken"), "{swept}");
}

#[tokio::test]
async fn half_a_login_or_two_logins_are_bad_usage() {
    let broker = Broker::holding(1, 0);
    let sweep = || sweep_of([&broker], json!({}));

    let half = sweep().env("PINOT_USERNAME", "admin").run().await;
    let two = logged_in(sweep()).env("PINOT_TOKEN", "t0ken").run().await;

    half.exited(2).says("PINOT_PASSWORD");
    two.exited(2).says("PINOT_TOKEN");
    assert_eq!(broker.connections(), 0);
}

#[tokio::test]
async fn credentials_follow_a_redirect_to_a_configured_controller() {
    let (first, target) = (Controller::of([]), Controller::of([&Broker::start()]));
    first.fail(
        On::Any,
        Fault::redirect(format!("{}&redirected", target.brokers_url())),
    );
    target.require(login());

    let sweep = sweep_through([first.url(), target.url()], json!({}));
    logged_in(sweep).run().await.succeeded();

    let redirected = &target.requests()[0];
    assert!(redirected.path.ends_with("redirected"));
    assert_eq!(redirected.status, Some(200));
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect_anywhere_else() {
    let (first, stranger) = (Controller::of([]), Controller::of([&Broker::start()]));
    first.fail(On::Any, Fault::redirect(stranger.brokers_url()));

    logged_in(sweep_through([first.url()], json!({})))
        .run()
        .await;

    assert!(first.requests()[0].authorization.is_some());
    assert_eq!(stranger.requests()[0].authorization, None);
}
