//! Port-forwards to pods and Services by name. The pods relay to simulated brokers.

use serde_json::{Value, json};
use testkit::cluster::{Kind, Proxy, text};
use testkit::node::{Laptop, Site};
use testkit::pinot::{Authority, Broker};

/// Starts the pod `NAME.headless.NAMESPACE.svc`, which runs a script.
async fn pod(site: &Site, name: &str, role: &str, script: &str) {
    let security = json!({
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": true,
        "runAsUser": 1,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let container = json!({
        "name": "a",
        "image": "busybox:local",
        "command": ["/busybox", "sh", "-c", script],
        "ports": [{"name": "http", "containerPort": 8099}],
        "securityContext": security,
    });
    let spec = json!({"hostname": name, "subdomain": "headless", "containers": [container], "terminationGracePeriodSeconds": 0});
    let pod = json!({"metadata": {"labels": {"role": role}}, "spec": spec});
    site.apply(Kind::POD, name, pod).await;
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    site.until(Kind::POD, name, ready).await;
}

async fn relay(site: &Site, name: &str, broker: &Broker) -> Proxy {
    let (proxy, _) = Site::expose(broker);
    let (ip, port) = (proxy.address().ip(), proxy.address().port());
    let script = format!("/busybox nc -ll -p 8099 -e /busybox nc {ip} {port}");
    pod(site, name, "broker", &script).await;
    proxy
}

/// A Service on port 80, for the pods of a role.
async fn service(site: &Site, role: &str) {
    let ports = json!([{"port": 80, "targetPort": "http"}]);
    let spec = json!({"spec": {"selector": {"role": role}, "ports": ports}});
    site.apply(Kind::SERVICE, role, spec).await;
}

#[tokio::test]
async fn a_controllers_service_and_the_pods_that_it_names_are_reached_with_tls_intact() {
    let (site, authority) = (Site::new("names").await, Authority::generate());
    // A long list, and more deletes than four connections take.
    let (broker, host) = (
        Broker::holding(1200, 5000),
        "b-0.headless.names.svc.cluster.local",
    );
    broker.serve_tls(&authority.certify(host));
    let named = json!({"T": [{"instanceName": "Broker_0", "host": host, "port": 8099}]});
    let script = format!(
        "cd /dev/shm; /busybox mkdir -p v2/brokers; echo '{named}' >v2/brokers/tenants; /busybox httpd -f -p 8099"
    );
    let (_proxy, (), ()) = tokio::join!(
        relay(&site, "b-0", &broker),
        pod(&site, "c-0", "controller", &script),
        service(&site, "controller"),
    );
    let ca = format!(
        "--ca-file={}",
        testkit::cluster::Namespace::file(&authority.pem())
    );

    let source = [
        "--controller=http://controller.names.svc",
        "--broker-scheme=https",
    ];
    let swept = Laptop(&site)
        .run(&["sweep", source[0], source[1], &ca, "-ojson"])
        .await;

    let status: Value = serde_json::from_str(&swept.succeeded()).unwrap();
    assert_eq!(
        (&status["listed"], &status["deleted"]),
        (&json!(6200), &json!(1200))
    );
    assert_eq!((broker.expired(), broker.live()), (0, 5000));
}

#[tokio::test]
async fn a_host_that_is_not_surely_one_broker_is_not_guessed_at() {
    let (site, broker) = (Site::new("guesses").await, Broker::holding(0, 1));
    let _proxies = tokio::join!(
        relay(&site, "b-0", &broker),
        relay(&site, "b-1", &broker),
        service(&site, "broker"),
    );
    let outcomes = [
        ("http://b-0.headless.guesses:8099", ""),
        ("http://b-0.headless.guesses.svc:1", "connection refused"),
        ("http://b-0.other.guesses.svc:8099", "not the full name"),
        ("http://b-1:8099", "SERVICE.guesses.svc"),
        ("http://broker.guesses.svc", "balances 2 pods"),
    ];
    let brokers = json!({"urls": outcomes.map(|(url, _)| url)});
    site.policy("pinot", json!({"brokers": brokers})).await;

    let shown = Laptop(&site).run(&["inspect", "pinot", "-ojson"]).await;

    let found: Value = serde_json::from_str(&shown.stdout).unwrap();
    let rows = found["brokers"].as_array().unwrap();
    for (url, words) in outcomes {
        let row = rows.iter().find(|row| row["name"] == url).unwrap();
        let error = text(&row["error"]);
        assert!(error.contains(words) && !error.contains("TLS"), "{row}");
        assert_eq!(row["responses"], u8::from(words.is_empty()), "{row}");
    }
    assert_eq!(broker.lists().len(), 1);
}
