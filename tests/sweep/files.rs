//! Policy files as people really keep them, and files that must not lead to a delete.

use serde_json::json;
use testkit::pinot::Broker;
use testkit::sweep::{Swept, policy};

use crate::bare_sweep;

/// `BROKER` stands for a broker's URL.
const POLICY: &str = "\
apiVersion: responsestore.dev/v1alpha1
kind: ResponseStorePolicy
metadata:
  name: pinot
spec:
  brokers:
    urls: [\"BROKER\"]
";

const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: pinot}\ndata: {a: b}\n";

const FROM_KUBECTL: &str = "\
apiVersion: v1
items:
- apiVersion: responsestore.dev/v1alpha1
  kind: ResponseStorePolicy
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {\"kind\":\"ResponseStorePolicy\"}
    creationTimestamp: \"2026-01-05T10:00:00Z\"
    generation: 2
    managedFields:
    - fieldsType: FieldsV1
      fieldsV1:
        f:spec:
          .: {}
      manager: kubectl
    name: pinot
    namespace: pinot
    resourceVersion: \"4711\"
    uid: 5c1f0a52-7d0e-4a57-9a3c-0d6f4f3b1e11
  spec:
    brokers:
      urls:
      - BROKER
  status:
    brokers: 1
    fieldOfALaterVersion: true
kind: List
metadata:
  resourceVersion: \"\"
";

async fn sweep_file(file: &str, broker: &Broker) -> Swept {
    let file = file.replace("BROKER", &broker.url());
    bare_sweep().file("-f", file).run().await
}

/// Asserts that the file is refused with all these words, before any broker is contacted.
async fn assert_refused(file: &str, words: &[&str]) {
    let broker = Broker::holding(5, 0);

    let swept = sweep_file(file, &broker).await;

    swept.exited(2);
    for words in words {
        swept.says(words);
    }
    assert_eq!(broker.connections(), 0);
}

#[tokio::test]
async fn a_file_works_however_it_is_kept() {
    let as_json = policy(json!({"brokers": {"urls": ["BROKER"]}}));
    for file in [
        POLICY.replace('\n', "\r\n"),
        format!("\u{feff}{POLICY}"),
        format!("\u{feff}---\r\n# Owned by the data team.\r\n{POLICY}  interval: 1m # often\n"),
        format!("{as_json:#}"),
        format!("\u{feff}{as_json}"),
        format!("{CONFIG_MAP}---\n# Source: empty.yaml\n---\n{POLICY}---\n{CONFIG_MAP}---\n"),
        format!("{POLICY}  limits: {{requestTimeout: &t 30s, retryFor: *t}}\n"),
        FROM_KUBECTL.to_owned(),
    ] {
        let broker = Broker::holding(5, 1);

        sweep_file(&file, &broker).await.exited(0);

        assert_eq!((broker.expired(), broker.live()), (0, 1), "{file}");
    }
}

#[tokio::test]
async fn a_policy_can_come_from_standard_input() {
    let broker = Broker::holding(5, 0);
    let file = POLICY.replace("BROKER", &broker.url());

    bare_sweep()
        .args(["-f", "-"])
        .input(file)
        .run()
        .await
        .exited(0);

    assert_eq!(broker.expired(), 0);
}

#[tokio::test]
async fn of_several_policies_one_must_be_named() {
    let (first, second) = (Broker::holding(5, 0), Broker::holding(5, 0));
    let named = |name, broker: &Broker| {
        POLICY
            .replace("pinot", name)
            .replace("BROKER", &broker.url())
    };
    let file = format!(
        "{}---\n{}",
        named("staging", &first),
        named("production", &second)
    );
    let sweep = || bare_sweep().file("-f", &file);

    sweep()
        .run()
        .await
        .exited(2)
        .says("--name")
        .says("staging")
        .says("production");
    sweep()
        .args(["--name", "prod"])
        .run()
        .await
        .exited(2)
        .says("production");
    sweep().args(["--name", "production"]).run().await.exited(0);

    assert_eq!((first.connections(), second.expired()), (0, 0));
}

#[tokio::test]
async fn a_misspelt_field_is_named_with_its_place() {
    for (line, words) in [
        ("  dryrun: true", ["dryrun", "spec"]),
        ("  retention: {minage: 1h}", ["minage", "spec.retention"]),
        (
            "  retention: {tables: [{name: a, maxage: 1h}]}",
            ["maxage", "spec.retention.tables[0]"],
        ),
    ] {
        assert_refused(&format!("{POLICY}{line}\n"), &words).await;
    }
}

#[tokio::test]
async fn a_field_that_is_indented_out_of_the_spec_is_not_ignored() {
    assert_refused(&format!("{POLICY}dryRun: true\n"), &["dryRun"]).await;
    let under_metadata = POLICY.replace("spec:", "  dryRun: true\nspec:");
    assert_refused(&under_metadata, &["dryRun"]).await;
}

#[tokio::test]
async fn a_field_that_is_set_twice_is_refused() {
    let file = format!("{POLICY}  dryRun: true\n  dryRun: false\n");

    assert_refused(&file, &["dryRun"]).await;
}

#[tokio::test]
async fn a_bad_value_gets_a_message_that_says_what_to_write() {
    for (line, words) in [
        (
            "retention: {maxSizePerBroker: 10GB}",
            ["maxSizePerBroker", "10Gi"],
        ),
        (
            "retention: {maxSizePerBroker: 500m}",
            ["maxSizePerBroker", "500Mi"],
        ),
        (
            "retention: {maxSizePerBroker: 20}",
            ["maxSizePerBroker", "1Mi"],
        ),
        ("retention: {maxAge: 30}", ["maxAge", "30s"]),
        (
            "retention: {maxResponsesPerBroker: 0}",
            ["maxResponsesPerBroker", "above zero"],
        ),
        ("limits: {concurrency: 0}", ["concurrency", "1 to 64"]),
        (
            "schedule: '@daily'\n  timeZone: Berlin",
            ["timeZone", "IANA"],
        ),
        (
            "schedule: '@daily'\n  interval: 5m",
            ["schedule", "not both"],
        ),
    ] {
        assert_refused(&format!("{POLICY}  {line}\n"), &words).await;
    }
}

#[tokio::test]
async fn a_file_without_a_policy_is_refused() {
    for file in ["", "# nothing\n", CONFIG_MAP] {
        assert_refused(file, &["ResponseStorePolicy"]).await;
    }
}

#[tokio::test]
async fn a_policy_of_another_api_version_is_refused() {
    assert_refused(&POLICY.replace("v1alpha1", "v2"), &["v1alpha1"]).await;
}

#[tokio::test]
async fn broken_yaml_is_refused_with_its_line_even_after_a_good_policy() {
    assert_refused(&format!("{POLICY}---\na: [b\n"), &["line"]).await;
}

#[tokio::test]
async fn a_file_over_a_mebibyte_is_refused() {
    let file = format!("{POLICY}{}", "# padding\n".repeat(110_000));

    assert_refused(&file, &["1 MiB"]).await;
}

#[tokio::test]
async fn an_alias_bomb_is_refused() {
    let mut file = format!("{POLICY}---\na0: &a0 [x, x, x, x, x, x, x, x, x]\n");
    for level in 1..12 {
        let aliases = format!("*a{}, ", level - 1).repeat(9);
        file += &format!("a{level}: &a{level} [{aliases}]\n");
    }

    assert_refused(&file, &["alias"]).await;
}

#[tokio::test]
async fn a_file_that_is_missing_or_not_text_is_refused() {
    let missing = bare_sweep().args(["-f", "missing.yaml"]).run().await;
    let binary = bare_sweep().file("-f", [0x1f, 0x8b, 0xff, 0]).run().await;

    missing.exited(2).says("missing.yaml");
    binary.exited(2).says("UTF-8");
}

#[tokio::test]
async fn a_policy_that_needs_a_cluster_says_so_when_there_is_none() {
    let file = POLICY.replace("urls: [\"BROKER\"]", "service: {name: pinot-broker}");

    let swept = bare_sweep().file("-f", file).run().await;

    assert_ne!(swept.says("cluster").code, Some(0));
}

#[tokio::test]
async fn a_no_break_space_from_a_web_page_is_named_with_its_line() {
    let pasted = POLICY.replace("urls: ", "urls:\u{a0}");

    let swept = bare_sweep().file("-f", pasted).run().await;

    swept.exited(2).says("line 7 has a no-break space");
}

/// Each place where a file has text of its own. `TEXT` stands for it.
fn files_with_text() -> Vec<String> {
    let additions = [
        "? \"TEXT\"\n: 1",
        "  ? \"TEXT\"\n  : 1",
        "  retention:\n    ? \"TEXT\"\n    : 1",
        "  retention: {maxAge: \"TEXT\"}",
        "  retention: {tables: [{name: \"TEXT\", maxAge: 5m}]}",
        "  guard: {capacity: 1Gi, tables: [{name: \"TEXT\", weight: 2}]}",
        "  guard: {capacity: \"TEXT\"}",
        "  dryRun: \"TEXT\"",
        "  schedule: \"TEXT * * * *\"",
        "  schedule: '@daily'\n  timeZone: \"TEXT\"",
    ];
    let sources = [
        "pods: {selector: {matchLabels: {a: \"TEXT\"}}}",
        "pods: {selector: {matchExpressions: [{key: a, operator: \"TEXT\"}]}}",
        "service: {name: \"TEXT\"}",
        "service: {name: a, scheme: \"TEXT\"}",
    ];
    let mut files = Vec::from(additions.map(|lines| format!("{POLICY}{lines}\n")));
    files.extend(sources.map(|source| POLICY.replace("urls: [\"BROKER\"]", source)));
    files.push(POLICY.replace("spec:", "  ? \"TEXT\"\n  : 1\nspec:"));
    files.push(POLICY.replace("spec:", "  namespace: \"TEXT\"\nspec:"));
    files
}

#[tokio::test]
async fn a_files_text_is_shown_briefly_and_never_acts_on_the_terminal() {
    let broker = Broker::holding(0, 1);
    for text in [r"\e[2J\u009b\u202ex".to_owned(), "é ".repeat(50_000)] {
        for file in files_with_text() {
            let swept = sweep_file(&file.replace("TEXT", &text), &broker).await;

            let shown = swept.to_string();
            assert!(matches!(swept.code, Some(0 | 2)), "{file}{shown:.4096}");
            assert!(shown.len() < 4096, "{file}gave {} bytes", shown.len());
            let is_raw = shown.contains(['\u{1b}', '\u{9b}', '\u{202e}']);
            assert!(!is_raw, "{file}{shown:?}");
        }
    }
}

#[tokio::test]
async fn an_error_about_odd_text_still_names_the_field_and_the_remedy() {
    let long = format!("{POLICY}  retention: {{maxAge: {}}}\n", "k".repeat(9000));
    assert_refused(&long, &["spec.retention.maxAge", "30s"]).await;
    let forged = format!("{POLICY}  \"a\\nSucceeded\": 1\n");
    assert_refused(&forged, &[r"unknown field `a\nSucceeded`"]).await;
}
