//! Whatever the API server admits, the operator reads: generated values, put to both.

use fastrand::Rng;
use serde_json::{Value, json};
use testkit::cluster::{Kind, Namespace, operator_binary};
use testkit::sweep::{Sweep, policy};

/// How many values of each kind.
const CASES: usize = 80;

/// One choice from each list, joined. `|` parts the choices.
fn spell(rng: &mut Rng, parts: &[&str]) -> String {
    let lists = parts.iter().map(|part| part.split('|').collect::<Vec<_>>());
    lists.filter_map(|choices| rng.choice(choices)).collect()
}

fn size(rng: &mut Rng) -> Value {
    let digits = "1|0|007|1024|1048576|1181116006400|2000000000000000|99999999999999999999999|";
    let units = "|n|u|m|k|K|M|G|T|P|E|Ki|Mi|Gi|Ti|Pi|Ei|GB|e6|E6|e+9|e-3|e400|e-4294967290";
    spell(rng, &["|||||+|-", digits, "|||.|.1|.0000000001", units]).into()
}

fn duration(rng: &mut Rng) -> Value {
    let digits = "1|0|007|59|500|1000|2000|999999999|999999999|1000000000";
    let part = |rng: &mut Rng| spell(rng, &[digits, "ms|ms|s|m|h|d|ms|s|m|h|d|w|"]);
    let parts = rng.usize(1..4);
    (0..parts).map(|_| part(rng)).collect::<String>().into()
}

fn name(rng: &mut Rng) -> Value {
    let parts = ["a|z|0|1|80|000|65535|A", "||-|-|.|--|_", "|1|1|b|80"];
    spell(rng, &parts).into()
}

fn url(rng: &mut Rng) -> Value {
    let hosts = "broker|a_b.|A.b|127.1|10.0.0.256|a.1|<host>|[::1]|[fe80::1%25a]|bücher|xn--a|a:b";
    let paths = format!("||/|/a/../b|/%41|/\u{a0}|/é|/{}", "é".repeat(300));
    let ports = "||:|:0|:8099|:008099|:65536";
    spell(rng, &["http://|https://", hosts, ports, &paths]).into()
}

fn number(rng: &mut Rng) -> Value {
    let digits = "1|0|64|99|65535|1048576|9007199254740993|9223372036854775807|9223372036854775808";
    let text = spell(rng, &["|||||-", digits, "||||.0|.5|e0|e3"]);
    serde_json::from_str(&text).unwrap()
}

/// Puts generated values where `$` is in each spec, in turn. Those that are admitted must be read,
/// or refused in words that have `excuse` in them.
async fn admitted_is_read(generate: fn(&mut Rng) -> Value, specs: &[&str], excuse: Option<&str>) {
    let (ns, mut rng) = (Namespace::new().await, Rng::with_seed(7));
    let path = format!("{}?dryRun=All", Kind::POLICY.path(ns.name()));
    let mut admitted = 0;
    for spec in specs.iter().cycle().take(CASES) {
        let spec = spec.replace('$', &generate(&mut rng).to_string());
        let mut spec: Value = serde_json::from_str(&spec).unwrap();
        if spec["brokers"].is_null() {
            spec["brokers"] = json!({"service": {"name": "a"}});
        }
        let stored = match ns.api().post(&path, &policy(spec.clone())).await {
            Ok(stored) => stored,
            Err(kube::Error::Api(refusal)) if refusal.code == 422 => continue,
            Err(error) => panic!("{spec}: {error}"),
        };
        admitted += 1;
        // The file is read first, and the missing CA then ends the command before it dials.
        let sweep = Sweep::new(operator_binary()).args(["-f", "-", "--ca-file", "missing"]);
        let said = sweep.input(stored.to_string()).run().await.stderr;
        let excused = excuse.is_some_and(|words| said.contains(words));
        let read = said.contains("cannot read missing");
        assert!(read || excused, "{spec}: {said}");
    }
    assert!((CASES / 8..CASES).contains(&admitted), "{admitted}");
}

#[tokio::test]
async fn every_admitted_size_is_read() {
    let specs = [
        r#"{"retention": {"maxSizePerBroker": $}}"#,
        r#"{"guard": {"capacity": $}}"#,
    ];
    admitted_is_read(size, &specs, None).await;
}

#[tokio::test]
async fn every_admitted_duration_is_read() {
    let specs = [
        r#"{"interval": $}"#,
        r#"{"limits": {"runTimeout": $}}"#,
        r#"{"retention": {"tables": [{"name": "a", "maxAge": $}]}}"#,
    ];
    admitted_is_read(duration, &specs, None).await;
}

#[tokio::test]
async fn every_admitted_name_and_port_is_read() {
    let specs = [
        r#"{"brokers": {"service": {"name": $}}}"#,
        r#"{"brokers": {"service": {"name": "a", "port": $}}}"#,
    ];
    admitted_is_read(name, &specs, None).await;
}

#[tokio::test]
async fn every_admitted_number_is_read() {
    let specs = [
        r#"{"retention": {"maxSizePerBroker": $}}"#,
        r#"{"retention": {"maxResponsesPerBroker": $}}"#,
        r#"{"brokers": {"service": {"name": "a", "port": $}}}"#,
        r#"{"limits": {"deletesPerSecond": $}}"#,
        r#"{"guard": {"capacity": "auto", "highPercent": $}}"#,
    ];
    admitted_is_read(number, &specs, None).await;
}

#[tokio::test]
async fn every_admitted_url_is_read_and_only_an_impossible_host_is_invalid() {
    let specs = [
        r#"{"brokers": {"urls": [$]}}"#,
        r#"{"brokers": {"controllers": {"urls": [$]}}}"#,
    ];
    admitted_is_read(url, &specs, Some("urls: URL 1: invalid ")).await;
}
