//! The metrics of real runs, and the chart's queries on them.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use testkit::cluster::{
    Kind, Link, Metrics, Namespace, Prometheus, RELEASE, Replica, chart, eventually, repository,
    short_lease, text,
};
use testkit::pinot::{Broker, Fault, On, Response};
use testkit::sidecar::Sidecar;

const MI: u64 = 1 << 20;
const POLICY: (&str, &str) = ("policy", "pinot");

/// Waits until a replica's metrics satisfy `holds`. They may lag the status by a moment.
async fn until_metrics(replica: &Replica, what: &str, holds: impl Fn(&Metrics) -> bool) -> Metrics {
    eventually(what, || async {
        let metrics = replica.metrics().await;
        if holds(&metrics) {
            Ok(metrics)
        } else {
            Err(metrics.0)
        }
    })
    .await
}

fn has_succeeded(metrics: &Metrics) -> bool {
    metrics.value("response_store_policy_ready", &[POLICY]) == Some(1.0)
}

/// The names of this operator's metrics in a text.
fn names_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with("response_store_"))
        .collect()
}

/// A run that succeeds after a retry, and stays over budget.
async fn busy_policy(ns: &Namespace) -> Vec<Broker> {
    let brokers = ns.brokers(2, 10, 3).await;
    brokers[0].fail_times(1, On::List, Fault::status(503, "starting"));
    ns.policy(
        "pinot",
        json!({"retention": {"maxResponsesPerBroker": 1, "maxSizePerBroker": "1Gi", "minAge": "1h"}}),
    )
    .await;
    ns.until_ready("pinot").await;
    brokers
}

/// The policy `guarded`, whose guard has to evict young responses.
async fn guarded_policy(ns: &Namespace) -> (Broker, Sidecar) {
    let broker = Broker::start();
    let (sidecar, ()) = tokio::join!(Sidecar::beside(&broker), ns.sidecar_token());
    let mut spec = json!({"brokers": {"urls": [broker.url()]}, "guard": {"capacity": "100Mi"}, "interval": "1d"});
    spec["sidecar"] = json!({"tokenSecret": "response-store-sidecar"});
    ns.apply(Kind::POLICY, "guarded", json!({"spec": spec}))
        .await;
    ns.until_ready("guarded").await;
    ns.until_condition("guarded", "Guarded", "True").await;
    broker.add(
        85,
        Response::live()
            .age(Duration::ZERO)
            .bytes(MI)
            .tables(&["exports"]),
    );
    (broker, sidecar)
}

#[tokio::test]
async fn the_metrics_of_a_run_equal_the_brokers_own_counts() {
    let ns = Namespace::new().await;
    let leader = ns.install(json!({})).await.leader().await;
    let brokers = busy_policy(&ns).await;

    let metrics = until_metrics(&leader, "a success", has_succeeded).await;

    let freed = brokers.iter().map(Broker::bytes_freed).sum::<u64>();
    for (name, label, wanted) in [
        ("runs_total", ("phase", "Succeeded"), 1),
        ("deletes_total", ("outcome", "deleted"), 20),
        ("freed_bytes_total", ("policy_namespace", ns.name()), freed),
        ("retries_total", POLICY, 1),
        ("consecutive_failures", POLICY, 0),
        ("broker_listed", POLICY, 2),
        ("broker_responses", ("broker", "pinot-broker-1"), 3),
        (
            "broker_bytes",
            ("broker", "pinot-broker-1"),
            brokers[1].bytes(),
        ),
        ("broker_over_budget", ("broker", "pinot-broker-1"), 1),
    ] {
        let value = metrics.value(&format!("response_store_{name}"), &[POLICY, label]);
        assert_eq!(value, Some(wanted as f64), "{name} in {}", metrics.0);
    }
}

#[tokio::test]
async fn a_failing_run_shows_in_the_metrics() {
    let ns = Namespace::new().await;
    let brokers = ns.brokers(2, 4, 0).await;
    brokers[0].add(1, Response::expired().undeletable());
    brokers[1].fail(On::List, Fault::html(404));
    let leader = ns.install(json!({})).await.leader().await;

    ns.policy("pinot", json!({})).await;

    let failing =
        |metrics: &Metrics| metrics.value("response_store_policy_ready", &[POLICY]) == Some(0.0);
    let metrics = until_metrics(&leader, "a failure", failing).await;
    let value = |name: &str, label| metrics.value(&format!("response_store_{name}"), &[label]);
    assert!(value("runs_total", ("phase", "PartiallyFailed")) >= Some(1.0));
    assert!(value("deletes_total", ("outcome", "failed")) >= Some(1.0));
    assert!(value("consecutive_failures", POLICY) >= Some(1.0));
    assert_eq!(
        value("broker_listed", ("broker", "pinot-broker-1")),
        Some(0.0)
    );
    assert_eq!(value("broker_bytes", ("broker", "pinot-broker-1")), None);
    assert_eq!(value("last_success_timestamp_seconds", POLICY), None);
}

#[tokio::test]
async fn a_store_is_shown_as_it_was_found_and_what_was_evicted_by_rule() {
    let ns = Namespace::new().await;
    let (broker, minutes) = (ns.broker(0, 0).await, |n: u64| Duration::from_secs(60 * n));
    let cursor = |table, age| {
        Response::live()
            .bytes(MI - 8192)
            .tables(&[table])
            .age(minutes(age))
    };
    broker.add(2, cursor("exports", 50));
    broker.add(8, cursor("exports", 20));
    broker.add(1, cursor("say \"hi\"\\", 5));
    let found = broker.disk_bytes() as f64;
    let leader = ns.install(json!({})).await.leader().await;

    ns.policy(
        "pinot",
        json!({"retention": {"maxAge": "40m", "maxSizePerBroker": "4Mi"}}),
    )
    .await;

    let metrics = until_metrics(&leader, "a success", has_succeeded).await;
    let value = |name: &str, label| metrics.value(&format!("response_store_{name}"), &[label]);
    let evictions =
        ["too_old", "over_budget", "pressure"].map(|rule| value("evictions_total", ("rule", rule)));
    assert_eq!(evictions, [2.0, 5.0, 0.0].map(Some));
    assert_eq!(value("broker_disk_bytes", POLICY), Some(found));
    assert_eq!(
        value("table_disk_bytes", ("table", "exports")),
        Some(found / 11.0 * 10.0)
    );
    assert_eq!(
        value("broker_bytes", POLICY).map(|written| written + 4.0 * 8192.0),
        value("broker_budget_bytes", POLICY)
    );
    assert_eq!(value("broker_capacity_bytes", POLICY), None);
    let youngest = value("youngest_evicted_age_seconds", POLICY).expect("an age");
    assert!((1200.0..1500.0).contains(&youngest), "{youngest}");
    assert!(
        metrics.0.contains(r#"table="say \"hi\"\\""#),
        "{}",
        metrics.0
    );
}

#[tokio::test]
async fn a_dry_run_evicts_nothing_and_its_first_failure_is_counted_up_from_zero() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 5).await;
    let leader = ns.install(json!({})).await.leader().await;
    let retention = json!({"maxResponsesPerBroker": 1, "minAge": "0s"});
    ns.policy("pinot", json!({"dryRun": true, "retention": retention}))
        .await;
    let failures = |metrics: &Metrics| {
        metrics.value(
            "response_store_runs_total",
            &[("phase", "Failed"), ("reason", "Unauthorized")],
        )
    };

    let before = until_metrics(&leader, "a success", has_succeeded).await;
    assert_eq!(
        before.value("response_store_evictions_total", &[]),
        Some(0.0)
    );
    assert_eq!(
        before.value("response_store_youngest_evicted_age_seconds", &[]),
        None
    );
    assert_eq!(failures(&before), Some(0.0));

    broker.fail(On::List, Fault::status(401, ""));
    ns.run("refused", json!({"policy": "pinot"})).await;
    until_metrics(&leader, "a failure", |metrics| {
        failures(metrics) >= Some(1.0)
    })
    .await;
}

#[tokio::test]
async fn looks_keep_a_guarded_brokers_size_fresh_between_runs() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 0).await;
    let leader = ns.install(json!({})).await.leader().await;
    ns.policy(
        "pinot",
        json!({"guard": {"capacity": "100Mi"}, "interval": "1d"}),
    )
    .await;
    ns.until_ready("pinot").await;
    ns.until_condition("pinot", "Guarded", "True").await;

    broker.add(30, Response::live().bytes(MI));

    let value =
        |metrics: &Metrics, name: &str| metrics.value(&format!("response_store_{name}"), &[POLICY]);
    let metrics = until_metrics(&leader, "the new size", |metrics| {
        value(metrics, "broker_disk_bytes") == Some(broker.disk_bytes() as f64)
            && value(metrics, "policy_guarded") == Some(1.0)
    })
    .await;
    assert_eq!(value(&metrics, "broker_responses"), Some(30.0));
    assert_eq!(
        value(&metrics, "broker_capacity_bytes"),
        Some((100 * MI) as f64)
    );
    assert_eq!(value(&metrics, "runs_total"), Some(1.0));
}

#[tokio::test]
async fn series_go_with_their_broker_and_then_with_their_policy() {
    let ns = Namespace::new().await;
    let _brokers = ns.brokers(2, 5, 1).await;
    let leader = ns.install(json!({})).await.leader().await;
    ns.policy(
        "pinot",
        json!({"interval": "1s", "limits": {"retryFor": "1s"}}),
    )
    .await;
    until_metrics(&leader, "both brokers", |metrics| {
        metrics.0.contains("pinot-broker-1")
    })
    .await;

    ns.delete(Kind::POD, "pinot-broker-1").await;
    let metrics = until_metrics(&leader, "one broker", |metrics| {
        !metrics.0.contains("pinot-broker-1")
    })
    .await;
    assert!(metrics.0.contains("pinot-broker-0"));

    ns.delete(Kind::POLICY, "pinot").await;
    until_metrics(&leader, "no policy", |metrics| {
        !metrics.0.contains("\"pinot\"")
    })
    .await;
}

#[tokio::test]
async fn series_move_with_the_leadership() {
    let ns = Namespace::new().await;
    let _broker = ns.broker(5, 1).await;
    let release = ns.install(short_lease(2)).await;
    ns.policy("pinot", json!({"interval": "1h"})).await;
    let deposed = release.leader().await;
    let before = until_metrics(&deposed, "a success", has_succeeded).await;

    deposed.set_link(Link::Cut);

    let successor = release.successor(&deposed).await;
    until_metrics(&deposed, "no policy", |metrics| {
        !metrics.0.contains("\"pinot\"")
    })
    .await;
    let after = until_metrics(&successor, "the same success", has_succeeded).await;
    for name in [
        "last_success_timestamp_seconds",
        "next_run_timestamp_seconds",
    ] {
        let value = |metrics: &Metrics| metrics.value(&format!("response_store_{name}"), &[POLICY]);
        assert_eq!(value(&after), Some(value(&before).expect(name)), "{name}");
    }
}

#[tokio::test]
async fn every_query_of_the_dashboard_and_the_alerts_finds_a_real_runs_series() {
    let ns = Namespace::new().await;
    let leader = ns.install(json!({})).await.leader().await;
    let prometheus = Prometheus::scraping(leader.operator().address(), ns.name(), RELEASE);
    let _brokers = (busy_policy(&ns).await, guarded_policy(&ns).await);

    let dashboard =
        fs::read_to_string(format!("{}/files/dashboard.json", chart())).expect("a dashboard");
    let dashboard = [
        ("$__rate_interval", "1m"),
        ("$__range", "1h"),
        ("$namespace", ns.name()),
        ("$policy_namespace", ns.name()),
        ("$policy", ".*"),
    ]
    .iter()
    .fold(dashboard, |json, (variable, value)| {
        json.replace(variable, value)
    });
    let dashboard: Value = serde_json::from_str(&dashboard).expect("JSON");
    for target in items(&dashboard["panels"])
        .iter()
        .flat_map(|panel| items(&panel["targets"]))
    {
        let series = prometheus.until_found(text(&target["expr"])).await;
        for legend in text(&target["legendFormat"]).split("{{").skip(1) {
            let label = legend.split("}}").next().unwrap_or_default();
            assert!(series[label].is_string(), "no {label} in {target}");
        }
    }
    for variable in &items(&dashboard["templating"]["list"])[1..] {
        let call = text(&variable["query"])
            .trim_start_matches("label_values(")
            .trim_end_matches(')');
        let (selector, label) = call.rsplit_once(", ").expect("a selector and a label");
        assert!(
            prometheus.until_found(selector).await[label].is_string(),
            "{variable}"
        );
    }

    // Its exports came all at once, which is too large a surge for the store.
    let unguarded = r#"response_store_policy_guarded{policy="guarded"} == 0"#;
    prometheus.until_found(unguarded).await;
    for rule in items(&ns.alert_rules().await["groups"][0]["rules"]) {
        let query = text(&rule["expr"]);
        for selector in query
            .split_inclusive('}')
            .filter_map(|part| Some(&part[part.find("response_store_")?..]))
        {
            prometheus.until_found(selector).await;
        }
        let holds = !prometheus.query(query).await.expect("an answer").is_empty();
        // The subquery of MostlyOverBudget holds only once a minute has turned.
        if rule["alert"] != "ResponseStoreMostlyOverBudget" {
            // Nor does EvictingYoungCursors hold, since the sidecar saw none of the exports paged.
            let expected = ["ResponseStoreOverBudget", "ResponseStoreNotGuarded"];
            assert_eq!(holds, expected.contains(&text(&rule["alert"])), "{query}");
        }
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array()
        .filter(|items| !items.is_empty())
        .expect("a list with items")
}

#[tokio::test]
async fn the_manual_lists_exactly_the_metrics_that_are_served() {
    let ns = Namespace::new().await;
    let leader = ns.install(json!({})).await.leader().await;
    let _brokers = (busy_policy(&ns).await, guarded_policy(&ns).await);

    let metrics = until_metrics(&leader, "an eviction", |metrics| {
        metrics
            .value("response_store_youngest_evicted_age_seconds", &[])
            .is_some()
    })
    .await;

    let samples = metrics.0.lines().filter(|line| !line.starts_with('#'));
    let family = |line: &str| {
        ["_bucket", "_sum", "_count"]
            .iter()
            .fold(line.to_owned(), |line, part| line.replace(part, ""))
    };
    let served: String = samples.map(|line| family(line) + "\n").collect();
    let manual = fs::read_to_string(repository().join("docs/reference.md")).expect("the manual");
    assert_eq!(names_in(&served), names_in(&manual));
}

#[tokio::test]
async fn a_policy_with_credentials_exports_no_tables_name_unless_that_is_turned_on() {
    for names in [false, true] {
        let ns = Namespace::new().await;
        let _broker = ns.broker(0, 3).await;
        crate::connection::secret(&ns, "pinot-login", json!({"token": "t0ken"})).await;
        let leader = ns
            .install(json!({"metrics": {"tableNames": names}}))
            .await
            .leader()
            .await;

        let connection = json!({"credentialsSecret": "pinot-login"});
        ns.policy(
            "pinot",
            json!({"connection": connection, "retention": {"maxResponsesPerBroker": 1}}),
        )
        .await;

        let metrics = until_metrics(&leader, "a success", has_succeeded).await;
        assert_eq!(metrics.0.contains(r#""events""#), names, "{}", metrics.0);
    }
}

#[tokio::test]
async fn a_broker_that_can_no_longer_be_listed_keeps_its_last_size() {
    let ns = Namespace::new().await;
    let broker = ns.broker(0, 3).await;
    let leader = ns.install(json!({})).await.leader().await;
    ns.policy("pinot", json!({"guard": {"capacity": "100Mi"}}))
        .await;
    ns.until_ready("pinot").await;

    broker.stop();

    let is_unlisted = |it: &Metrics| it.value("response_store_broker_listed", &[]) == Some(0.0);
    let metrics = until_metrics(&leader, "a failed listing", is_unlisted).await;
    let size = metrics.value("response_store_broker_disk_bytes", &[]);
    assert_eq!(size, Some(broker.disk_bytes() as f64));
}
