//! `sweep` as a person at a terminal meets it.

use std::process::Command;
use std::time::Duration;

use serde_json::json;
use testkit::pinot::{Broker, Controller, Response};

use testkit::sweep::row;

use crate::{BINARY, bare_sweep, sweep_of};

#[tokio::test]
async fn flags_alone_apply_a_size_budget_and_print_a_table() {
    let (first, second) = (Broker::start(), Broker::holding(3, 0));
    let live = first.add(10, Response::live().bytes((1 << 30) - 8192));

    let brokers = ["--broker", &first.url(), "--broker", &second.url()];
    let swept = bare_sweep()
        .args(brokers)
        .args(["--max-size", "5Gi"])
        .run()
        .await;

    assert_eq!((first.ids(), second.expired()), (live[5..].to_vec(), 0));
    let row = swept
        .exited(0)
        .stdout
        .lines()
        .find(|line| line.contains(&first.url()));
    assert!(row.is_some_and(|row| row.contains("5.0Gi")), "{swept}");
    assert!(
        !swept.to_string().contains('\u{1b}'),
        "escape codes in a pipe"
    );
}

#[tokio::test]
async fn flags_set_the_other_rules_and_the_tenant() {
    let (broker, other) = (Broker::start(), Broker::holding(5, 0));
    let controller = Controller::of([&other]);
    controller.tag("Analytics", &broker);
    broker.add(2, Response::live().age(Duration::from_secs(3000)));
    let young = broker.add(5, Response::live().age(Duration::from_secs(1)));

    let sweep = bare_sweep().args(["--controller", &controller.url(), "--tenant", "Analytics"]);
    let rules = [
        "--max-age",
        "30m",
        "--max-responses",
        "2",
        "--min-age",
        "0s",
    ];
    let swept = sweep.args(rules).args(["-o", "json"]).run().await;

    swept.succeeded().has("/rules/tooOld/responses", 2);
    assert_eq!((broker.ids(), other.expired()), (young[3..].to_vec(), 5));
}

#[tokio::test]
async fn capacity_and_free_to_take_from_the_largest_table_and_say_so() {
    for flags in [["--capacity", "100Mi"], ["--free-to", "60Mi"]] {
        let broker = Broker::start();
        let dashboards = broker.add(5, Response::live().tables(&["clicks"]));
        let exports = broker.add(9, Response::live().bytes(10 << 20).tables(&["exports"]));

        let sweep = bare_sweep().args(["--broker", &broker.url()]);
        let swept = sweep.args(flags).run().await;

        assert_eq!(broker.ids(), [&dashboards, &exports[4..]].concat());
        let (_, lost) = swept.exited(0).stdout.split_once("LOST UNEXPIRED").unwrap();
        assert_eq!(row(&swept.stdout, "pressure"), "pressure 4 40.0Mi");
        assert!(
            row(lost, "exports").starts_with("exports 4 40.0Mi "),
            "{lost}"
        );
        assert!(!lost.contains("clicks"), "{lost}");
    }
}

#[tokio::test]
async fn expired_responses_are_logged_only_when_asked() {
    for (which, lines) in [("unexpired", 0), ("all", 1)] {
        let broker = Broker::start();
        let id = broker.add(1, Response::expired()).remove(0);

        let flags = ["--broker", &broker.url(), "--log-deletes", which];
        let swept = bare_sweep().args(flags).run().await;

        assert_eq!(
            swept.exited(0).stderr.matches(&id).count(),
            lines,
            "{swept}"
        );
    }
}

#[tokio::test]
async fn a_dry_run_says_that_it_was_one() {
    let broker = Broker::holding(3, 0);

    let swept = bare_sweep()
        .args(["--broker", &broker.url(), "--dry-run"])
        .run()
        .await;

    swept.exited(0).says("would");
    assert_eq!(broker.deletes().len(), 0);
}

#[tokio::test]
async fn bad_usage_exits_with_2_and_contacts_nobody() {
    let broker = Broker::holding(3, 0);
    let url = broker.url();
    let with = |flag, value| bare_sweep().args(["--broker", &url, flag, value]).run();

    bare_sweep().run().await.exited(2).says("--broker");
    with("--max-size", "10GB").await.exited(2).says("10Gi");
    with("--max-size", "20").await.exited(2).says("1Mi");
    with("--max-age", "30").await.exited(2).says("30s");
    with("--max-age", "0s").await.exited(2).says("above zero");
    with("--max-responses", "0").await.exited(2);
    with("--controller", &url)
        .await
        .exited(2)
        .says("--controller");
    with("--broker", "localhost:8099")
        .await
        .exited(2)
        .says("http://");

    assert_eq!(broker.connections(), 0);
}

#[tokio::test]
async fn a_url_with_a_password_is_refused_and_not_repeated() {
    let broker = Broker::holding(3, 0);
    let url = format!("http://admin:s3cret@{}", broker.address());

    let swept = bare_sweep().args(["--broker", &url]).run().await;

    assert!(!swept.exited(2).to_string().contains("s3cret"), "{swept}");
    assert_eq!(broker.connections(), 0);
}

#[tokio::test]
async fn ctrl_c_stops_the_sweep_and_reports_what_was_done() {
    let broker = Broker::holding(100, 0);
    broker.hold_deletes_after(30);

    let sweeping = sweep_of([&broker], json!({})).start();
    broker.until_held(4).await;
    sweeping.interrupt();

    let swept = sweeping.finish().await;
    swept.ended("Failed", "Interrupted").has("/deleted", 30);
    assert_eq!((broker.deletes().len(), broker.expired()), (34, 70));
}

#[tokio::test]
async fn help_has_examples() {
    let swept = bare_sweep().args(["--help"]).run().await;

    swept.exited(0).says("Examples").says("sweep --broker http");
}

#[test]
fn completions_know_the_flags_of_sweep() {
    for shell in ["bash", "zsh", "fish"] {
        let output = Command::new(BINARY)
            .args(["completions", shell])
            .output()
            .unwrap();

        assert!(output.status.success(), "{shell}");
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("max-size"),
            "{shell}"
        );
    }
}

#[tokio::test]
async fn free_to_refuses_a_dry_policy_unless_a_dry_run_is_asked_for() {
    let broker = Broker::start();
    broker.add(9, Response::live().bytes(10 << 20));
    let free = || crate::sweep_of([&broker], json!({"dryRun": true})).args(["--free-to=60Mi"]);

    free().run().await.exited(1).says("dryRun: true");
    assert_eq!(broker.connections(), 0);

    let rehearsed = free().args(["--dry-run"]).run().await;
    rehearsed.succeeded().has("/wouldDelete", 4);
    assert_eq!(broker.live(), 9);
}

#[tokio::test]
async fn the_help_of_min_age_names_each_flag_that_takes_younger_responses() {
    let help = bare_sweep().args(["--help"]).run().await.stdout;
    let (_, help) = help.split_once("--min-age <DURATION>").unwrap();
    let (help, _) = help.split_once("[default").unwrap();

    for flag in ["--max-size", "--capacity", "--free-to"] {
        let broker = Broker::start();
        broker.add(9, Response::live().bytes(10 << 20));
        let args = ["--broker", &broker.url(), "--min-age=1h", flag, "60Mi"];

        bare_sweep().args(args).run().await;

        assert_eq!(broker.live() < 9, help.contains(flag), "{flag}: {help}");
    }
}
