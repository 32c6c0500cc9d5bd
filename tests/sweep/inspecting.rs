//! `inspect`, with no cluster.

use std::time::Duration;

use serde_json::json;
use testkit::pinot::{Broker, Response};
use testkit::sweep::{Sweep, policy, row};

use crate::BINARY;

const MI: u64 = 1 << 20;

fn inspect(broker: &Broker) -> Sweep {
    Sweep::command(BINARY, "inspect").args(["--broker", &broker.url()])
}

/// A response that takes so many MiB of disk, and is so many minutes old.
fn stored(table: &str, mebibytes: u64, minutes: u64) -> Response {
    let response = Response::live().bytes(mebibytes * MI - 8192);
    (response.tables(&[table])).age(Duration::from_secs(minutes * 60))
}

/// 85Mi, of which 80 are exports.
fn crowded() -> Broker {
    let broker = Broker::start();
    broker.add(5, stored("clicks_OFFLINE", 1, 90));
    broker.add(2, stored("exports", 10, 20));
    broker.add(6, stored("exports", 10, 5));
    broker
}

#[tokio::test]
async fn it_shows_the_store_and_whose_responses_would_go_and_deletes_nothing() {
    let broker = crowded();

    let shown = inspect(&broker).args(["--capacity", "100Mi"]).run().await;

    let (text, url) = (&shown.exited(0).stdout, broker.url());
    // 60Mi, which is the low mark, came at once five minutes ago.
    let store = row(text, &url);
    assert!(
        store.starts_with(&format!("{url} 13 85.0Mi 102.4Ki/s 6.0Mi/s ")),
        "{store}"
    );
    assert!(
        store.ends_with("██████████████░░ 85% of 100.0Mi 1s"),
        "{store}"
    );
    shown
        .says("largest response is 10.0Mi")
        .says("can act, is 60.0Mi");
    shown
        .says("Suggested capacity: 240.0Mi")
        .says("only one moment");
    let exports = "exports 8 80.0Mi ████████████████ - 60.0Mi 20.0Mi -";
    assert_eq!(row(text, "exports"), exports);
    assert_eq!(row(text, "clicks"), "clicks 5 5.0Mi █ - - - 5.0Mi");
    let (_, losses) = text.split_once("WOULD DELETE").unwrap();
    assert_eq!(
        row(losses, "exports"),
        "exports 3 of 8 30.0Mi 5m 3 pressure"
    );
    assert!(!losses.contains("clicks"), "{shown}");
    assert_eq!((broker.deletes().len(), &*shown.stderr), (0, ""));
}

#[tokio::test]
async fn keeps_is_no_longer_than_the_expiry_and_a_budget_shows_where_there_is_no_guard() {
    let broker = Broker::start();
    broker.add(1, stored("clicks", 1, 0));

    let guarded = inspect(&broker).args(["--capacity", "100Gi"]).run().await;
    let budgeted = inspect(&broker).args(["--max-size", "10Mi"]).run().await;

    assert!(
        row(&guarded.stdout, &broker.url()).ends_with(" 60m"),
        "{guarded}"
    );
    assert!(row(&budgeted.stdout, &broker.url()).ends_with("10% of 10.0Mi (budget)"));
}

#[tokio::test]
async fn in_a_locale_without_unicode_it_prints_only_ascii() {
    let broker = crowded();
    let inspect = inspect(&broker).args(["--capacity", "100Mi"]);

    let shown = inspect
        .env("LC_ALL", "C")
        .env("LANG", "C.UTF-8")
        .run()
        .await;

    assert!(shown.exited(0).says("##.. 85%").stdout.is_ascii());
}

#[test]
fn an_error_for_a_reader_that_has_gone_ends_it_quietly() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = std::process::Command::new(BINARY);
    let status = command
        .args(["inspect", "-f", "absent"])
        .stderr(writer)
        .status();
    assert_eq!(status.unwrap().code(), Some(2));
}

#[tokio::test]
async fn json_and_the_list_say_the_same() {
    let broker = crowded();
    let flags = ["--max-age", "1h", "--list"];

    let json = inspect(&broker)
        .args(flags)
        .args(["-o", "json"])
        .run()
        .await;
    let list = inspect(&broker).args(flags).run().await;

    json.exited(0).has("/brokers/0/name", broker.url());
    for (entry, responses, disk, would_delete) in [
        ("/brokers/0", 13, broker.disk_bytes(), 5),
        ("/tables/0", 8, 80 * MI, 0),
        ("/tables/1", 5, 5 * MI, 5),
    ] {
        json.has(&format!("{entry}/responses"), responses)
            .has(&format!("{entry}/diskBytes"), disk)
            .has(&format!("{entry}/wouldDelete"), would_delete);
    }
    let (url, oldest) = (broker.url(), &broker.ids()[0]);
    json.has("/responses/0/id", oldest.as_str());
    let first = format!("{url} {oldest} 1.0Mi 90m - tooOld clicks");
    assert_eq!(row(&list.stdout, &url), first);
    assert_eq!(list.stdout.lines().count(), 1 + 13);
}

#[tokio::test]
async fn a_tables_name_never_reaches_the_terminal_as_control_characters() {
    let broker = Broker::start();
    let name = "a\u{1b}[2J\u{9b}b\u{7}\r\n\tc\u{202e}d";
    broker.add(1, Response::expired().tables(&[name]));

    for flag in ["--output=table", "--output=json", "--list"] {
        let shown = inspect(&broker).args([flag]).run().await;

        let text = shown.exited(0).says("a [2J b c d").to_string();
        assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
    }
}

#[tokio::test]
async fn a_broker_that_is_down_is_named_and_the_others_are_shown() {
    let (up, down) = (crowded(), Broker::start());
    down.stop();

    let shown = inspect(&up).args(["--broker", &down.url()]).run().await;

    assert!(row(&shown.exited(1).stdout, &down.url()).ends_with("not listed"));
    assert!(row(&shown.stdout, &up.url()).contains("85.0Mi"));
    assert!(row(&shown.stderr, "error").contains("connection refused"));
}

#[tokio::test]
async fn a_shared_store_is_set_against_the_capacity_as_a_whole() {
    let first = crowded();
    let second = first.sharing_its_store();
    second.add(5, stored("clicks", 1, 90));
    let brokers = json!({"urls": [first.url(), second.url()]});
    let spec = json!({"brokers": brokers, "sharedStore": true, "guard": {"capacity": "200Mi"}});

    let inspect = Sweep::command(BINARY, "inspect").file("-f", policy(spec).to_string());
    let shown = inspect.run().await;

    assert!(row(&shown.exited(0).stdout, "shared store").contains("45% of 200.0Mi"));
    assert!(!row(&shown.stdout, &first.url()).contains('%'));
}

#[tokio::test]
async fn sizes_that_no_disk_holds_and_an_empty_store_are_shown() {
    let (absurd, empty) = (Broker::start(), Broker::start());
    absurd.add(5, Response::live().bytes(i64::MAX as u64));

    let shown = inspect(&absurd).args(["--broker", &empty.url(), "--capacity", "1Mi"]);
    let shown = shown.run().await;

    assert!(row(&shown.exited(0).stdout, &absurd.url()).contains("8.0Ei"));
    assert!(row(&shown.stdout, &empty.url()).contains(" 0% of 1.0Mi"));
}

#[tokio::test]
async fn a_broken_kubeconfig_is_not_quoted() {
    let broken = "users:\n- user:\n    token: s3cret\n   bad: [\n";
    let inspect = || Sweep::command(BINARY, "inspect").args(["pinot"]);
    let by_flag = inspect().file("--kubeconfig", broken);
    let by_variable = inspect().input(broken).env("KUBECONFIG", "/dev/stdin");

    for inspect in [by_flag, by_variable] {
        let said = inspect.run().await;
        assert!(
            !said.exited(1).says("line 4").stderr.contains("s3cret"),
            "{said}"
        );
    }
}

#[tokio::test]
async fn the_peak_of_writes_that_have_just_begun_is_not_below_their_average() {
    let broker = Broker::start();
    broker.add(20, stored("exports", 1, 0));

    let shown = inspect(&broker).args(["-o", "json"]).run().await;

    let rate = |name: &str| shown.status["brokers"][0][name].as_u64().unwrap();
    assert!(rate("peakWriteBytesPerSecond") >= rate("writeBytesPerSecond"));
}
