//! What a policy's author, and the operator's own account, can and cannot do.

use serde_json::json;
use testkit::cluster::{Kind, Namespace, RELEASE, eventually};
use testkit::pinot::{Broker, Controller, Fault, Login, On};

use crate::connection::{fails_with, secret, spec_for};

/// Asks the API server whether `user` may do `what`, such as `get secrets/login`, in a namespace.
pub async fn can(ns: &Namespace, user: &str, what: &str) -> bool {
    let mut args = vec!["auth", "can-i", "--as", user];
    args.extend(what.split(' '));
    let answer = ns.tool("kubectl", &args).await;
    assert!(
        answer.success || answer.stdout.starts_with("no"),
        "{answer:?}"
    );
    answer.success
}

/// The user name of the operator that was installed in a namespace.
pub fn account(ns: &Namespace) -> String {
    format!("system:serviceaccount:{}:{RELEASE}", ns.name())
}

#[tokio::test]
async fn the_operator_uses_a_secret_without_the_right_to_list_or_watch_any() {
    let (ns, broker) = (Namespace::new().await, Broker::holding(3, 0));
    broker.require(Login::bearer("t0ken"));
    secret(&ns, "pinot-login", json!({"token": "t0ken"})).await;
    let own = json!({"suspend": true, "brokers": {"urls": [broker.url()]}, "connection": {"tlsSecret": "named"}});
    let release = ns
        .install(json!({"logLevel": "debug", "policies": {"own": {"spec": own}}}))
        .await;

    ns.policy(
        "pinot",
        spec_for(&broker, json!({"credentialsSecret": "pinot-login"})),
    )
    .await;
    ns.until_ready("pinot").await;

    assert!(!release.logs().to_lowercase().contains("forbidden"));
    assert!(can(&ns, &account(&ns), "get secrets/named").await);
    ns.policy(
        "other",
        spec_for(&broker, json!({"credentialsSecret": "other"})),
    )
    .await;
    assert!(
        ns.until_failing("other")
            .await
            .1
            .contains("rbac.secretNames")
    );
    for what in [
        "get secrets/other",
        "list secrets",
        "watch secrets",
        "update rsp",
        "create pods",
        "update leases/another",
    ] {
        assert!(!can(&ns, &account(&ns), what).await, "it can {what}");
    }
}

#[tokio::test]
async fn with_secrets_withheld_only_policies_that_name_one_fail() {
    let (ns, broker) = (Namespace::new().await, Broker::holding(3, 0));
    secret(&ns, "login", json!({"token": "t0ken"})).await;
    ns.install(json!({"rbac": {"readSecrets": false}})).await;
    assert!(!can(&ns, &account(&ns), "get secrets/login").await);

    ns.policy(
        "named",
        spec_for(&broker, json!({"credentialsSecret": "login"})),
    )
    .await;
    fails_with(&ns, "named", "SecretUnusable", &["login", "--no-secrets"]).await;
    assert_eq!(broker.connections(), 0);

    ns.policy("open", spec_for(&broker, json!({}))).await;
    ns.until_ready("open").await;
    assert_eq!(broker.deleted(), 3);
}

#[tokio::test]
async fn a_secret_is_usable_only_by_an_allowed_name_in_the_policys_own_namespace() {
    let (ns, other, broker) = (
        Namespace::new().await,
        Namespace::new().await,
        Broker::start(),
    );
    secret(&ns, "allowed", json!({"token": "t0ken"})).await;
    secret(&ns, "unlisted", json!({"token": "t0ken"})).await;
    let values =
        json!({"watchNamespaces": [ns.name(), other.name()], "rbac": {"secretNames": ["allowed"]}});
    ns.install(values).await;

    for (ns, name) in [(&ns, "allowed"), (&ns, "unlisted"), (&other, "allowed")] {
        ns.policy(name, spec_for(&broker, json!({"credentialsSecret": name})))
            .await;
    }

    ns.until_ready("allowed").await;
    fails_with(
        &ns,
        "unlisted",
        "SecretUnusable",
        &["Secret unlisted", "forbidden"],
    )
    .await;
    fails_with(
        &other,
        "allowed",
        "SecretUnusable",
        &["Secret allowed", "not found"],
    )
    .await;
}

#[tokio::test]
async fn allowed_hosts_limit_urls_and_controllers_but_not_pods() {
    let ns = Namespace::new().await;
    let (pod, inside, outside) = (
        ns.broker(2, 0).await,
        Broker::holding(2, 0),
        Broker::holding(2, 0),
    );
    let controller = Controller::of([&inside]);
    ns.install(json!({"allowedHosts": [format!("{}/32", inside.ip()), "*.pinot.example"]}))
        .await;

    ns.policy("pods", json!({})).await;
    ns.policy("inside", spec_for(&inside, json!({}))).await;
    ns.policy("outside", spec_for(&outside, json!({}))).await;
    ns.policy(
        "controller",
        json!({"brokers": {"controllers": {"urls": [controller.url()]}}}),
    )
    .await;

    ns.until_ready("pods").await;
    ns.until_ready("inside").await;
    fails_with(
        &ns,
        "outside",
        "BrokersFailed",
        &[&outside.ip().to_string(), "allowed"],
    )
    .await;
    fails_with(
        &ns,
        "controller",
        "DiscoveryFailed",
        &[&controller.ip().to_string(), "allowed"],
    )
    .await;
    assert_eq!((pod.deleted(), inside.deleted()), (2, 2));
    assert_eq!((outside.connections(), controller.connections()), (0, 0));
}

#[tokio::test]
async fn an_allowed_controller_cannot_lead_the_operator_to_another_host() {
    let (ns, broker) = (Namespace::new().await, Broker::holding(2, 0));
    let [naming, redirecting, outside] = [(); 3].map(|()| Controller::of([&broker]));
    redirecting.fail(On::Any, Fault::redirect(outside.brokers_url()));
    ns.install(json!({"allowedHosts": [naming.ip(), redirecting.ip()]}))
        .await;

    for (name, controller) in [("naming", &naming), ("redirecting", &redirecting)] {
        let source = json!({"controllers": {"urls": [controller.url()]}});
        ns.policy(
            name,
            json!({"brokers": source, "limits": {"retryFor": "1s"}}),
        )
        .await;
        let (_, message) = ns.until_failing(name).await;
        assert!(message.contains("allowed"), "{message}");
    }
    assert_eq!((broker.connections(), outside.connections()), (0, 0));
}

#[tokio::test]
async fn broker_sources_refuse_the_others() {
    let ns = Namespace::new().await;
    let broker = ns.broker(2, 0).await;
    ns.install(json!({"brokerSources": ["urls"]})).await;

    ns.policy("pinot", json!({})).await;
    fails_with(&ns, "pinot", "InvalidSpec", &["only [urls]"]).await;
    assert_eq!(broker.connections(), 0);

    ns.policy("pinot", spec_for(&broker, json!({}))).await;
    ns.until_ready("pinot").await;
}

// One test, because aggregated roles belong to the whole cluster.
#[tokio::test]
async fn tenants_read_then_on_request_write_policies_that_stay_in_their_namespace() {
    let ns = Namespace::new().await;
    let (own, foreign) = (ns.broker(2, 0).await, Broker::holding(2, 0));
    for role in ["view", "edit", "admin"] {
        ns.kubectl(&[
            "create",
            "rolebinding",
            role,
            "--clusterrole",
            role,
            "--user",
            role,
        ])
        .await;
    }
    let gains = |user, what| {
        let ns = &ns;
        eventually(what, move || async move {
            can(ns, user, what)
                .await
                .then_some(())
                .ok_or_else(String::new)
        })
    };

    ns.install(json!({"rbac": {"aggregateToView": true}})).await;
    for user in ["view", "edit", "admin"] {
        gains(user, "list rsp").await;
        assert!(can(&ns, user, "watch rsrun").await);
        assert!(!can(&ns, user, "create rsp").await && !can(&ns, user, "create rsrun").await);
    }

    ns.tool("helm", &["uninstall", RELEASE]).await.succeeded();
    ns.until_count(Kind::POD, 1).await;
    ns.install(json!({"rbac": {"aggregateToEdit": true}})).await;
    for user in ["edit", "admin"] {
        gains(user, "create rsp").await;
        assert!(can(&ns, user, "create rsrun").await);
        assert!(!can(&ns, user, "patch rsp --subresource=status").await);
    }
    assert!(!can(&ns, "view", "create rsp").await);
    ns.policy("own", json!({})).await;
    ns.policy("foreign", spec_for(&foreign, json!({}))).await;
    ns.until_ready("own").await;
    fails_with(&ns, "foreign", "InvalidSpec", &["only [service, pods]"]).await;
    assert_eq!((own.deleted(), foreign.connections()), (2, 0));
}
