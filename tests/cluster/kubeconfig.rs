//! The plugin finds the cluster, the user and the namespace that kubectl finds.

use std::convert::Infallible;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use testkit::cluster::{Namespace, Output, operator_binary, scratch, tool};
use testkit::pinot::{Authority, Certificate};
use tokio::net::TcpListener;

/// Runs a command in `folder`, which is also its home, and may have its trusted `roots.pem`.
async fn run(program: &Path, folder: &Path, kubeconfig: &str, args: &[&str]) -> Output {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("HOME", folder)
        .env("KUBECONFIG", kubeconfig);
    let roots = Some(folder.join("roots.pem")).filter(|file| file.exists());
    command.envs(roots.map(|file| ("SSL_CERT_FILE", file)));
    command.current_dir(folder).args(args);
    Output::of(command).await
}

async fn own_kubeconfig(ns: &Namespace) -> Value {
    let view = ns
        .kubectl(&["config", "view", "--raw", "--flatten", "-o=json"])
        .await;
    serde_json::from_str(&view).unwrap()
}

/// What kubectl and the plugin each say when they cannot get a policy with this kubeconfig.
async fn errors_of_both(folder: &Path, config: &Value) -> [String; 2] {
    let error = async |program: &Path, verb| {
        // kubectl writes a refreshed token into the file.
        fs::write(folder.join("config"), config.to_string()).unwrap();
        run(program, folder, "config", &[verb, "rsp/x"])
            .await
            .failed()
    };
    [
        error(&tool("kubectl"), "get").await,
        error(&operator_binary(), "inspect").await,
    ]
}

/// The token of a new user who may do nothing, so that an error names them.
async fn token_of(ns: &Namespace, user: &str) -> String {
    ns.kubectl(&["create", "serviceaccount", user]).await;
    ns.kubectl(&["create", "token", user]).await.trim().into()
}

/// Answers each request on loopback with a status and some JSON, until the test ends.
async fn serve(
    certificate: Option<Certificate>,
    answer: impl Fn(&Request<Incoming>) -> (u16, Value) + Clone + Send + Sync + 'static,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let tls = certificate.map(|it| it.acceptor(None, rustls::DEFAULT_VERSIONS));
    let service = service_fn(move |request| {
        let (status, body) = answer(&request);
        let reply = Response::builder()
            .status(status)
            .header("content-type", "application/json");
        std::future::ready(Ok::<_, Infallible>(reply.body(body.to_string()).unwrap()))
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (http, service) = (http1::Builder::new(), service.clone());
            match &tls {
                None => drop(tokio::spawn(
                    http.serve_connection(TokioIo::new(stream), service),
                )),
                Some(tls) => {
                    if let Ok(stream) = tls.accept(stream).await {
                        tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
                    }
                }
            }
        }
    });
    address
}

/// An API server's refusal: `Unauthorized` if the request has credentials, and else `Forbidden`.
fn refusal(request: &Request<Incoming>) -> (u16, Value) {
    let (code, reason) = match request.headers().contains_key("authorization") {
        true => (401, "Unauthorized"),
        false => (403, "Forbidden"),
    };
    let status = json!({"status": "Failure", "code": code, "reason": reason, "message": reason});
    (code, status)
}

fn kubeconfig_with_a_token(cluster: Value) -> Value {
    json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": {"token": "secret"}}],
    })
}

#[tokio::test]
async fn of_several_credentials_the_plugin_uses_the_one_that_kubectl_uses() {
    let (ns, folder) = (Namespace::new().await, scratch());
    let mut config = own_kubeconfig(&ns).await;
    let (inline, in_file) = (token_of(&ns, "inline").await, token_of(&ns, "file").await);
    let (file, with_newline) = (folder.join("token"), folder.join("line"));
    fs::write(&file, &in_file).unwrap();
    fs::write(&with_newline, format!("{in_file}\n")).unwrap();
    let version = "client.authentication.k8s.io/v1";
    let status = json!({"token": token_of(&ns, "helper").await});
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
    let args = [credential.to_string()];
    let exec = json!({"apiVersion": version, "command": "/bin/echo", "args": args, "interactiveMode": "Never"});

    for (credentials, user) in [
        (json!({"token": inline, "exec": exec}), "inline"),
        (json!({"tokenFile": file, "exec": exec}), "file"),
        (json!({"token": "", "exec": exec}), "helper"),
        (json!({"token": "stale", "tokenFile": file}), "file"),
        (json!({"token": "", "tokenFile": file}), "file"),
        (json!({"token": inline, "tokenFile": "absent"}), "inline"),
        (json!({"tokenFile": with_newline}), "file"),
    ] {
        config["users"][0]["user"] = credentials;
        let named = format!("User \"system:serviceaccount:{}:{user}\"", ns.name());
        for error in errors_of_both(&folder, &config).await {
            assert!(error.contains(&named), "expected {user}: {error}");
        }
    }
}

#[tokio::test]
async fn credentials_that_kubectl_refuses_are_refused_with_the_cause() {
    let (ns, folder) = (Namespace::new().await, scratch());
    let mut config = own_kubeconfig(&ns).await;
    fs::write(folder.join("empty"), "").unwrap();

    for (credentials, cause) in [
        (json!({"token": "a\n"}), "a line break"),
        (json!({"tokenFile": "empty"}), "is empty"),
        (
            json!({"token": "a", "username": "b", "password": "c"}),
            "both a token and a password",
        ),
    ] {
        config["users"][0]["user"] = credentials;
        let [_, error] = errors_of_both(&folder, &config).await;
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_flag_replaces_only_that_part_of_the_kubeconfigs_impersonation_which_it_gives() {
    let (ns, folder) = (Namespace::new().await, scratch());
    let mut config = own_kubeconfig(&ns).await;
    config["users"][0]["user"]["as"] = "nobody".into();
    let errors = async |config: &Value, flag| {
        fs::write(folder.join("config"), config.to_string()).unwrap();
        let kubectl = run(&tool("kubectl"), &folder, "config", &["get", "rsp/x", flag]).await;
        let plugin = run(
            &operator_binary(),
            &folder,
            "config",
            &["inspect", "x", flag],
        )
        .await;
        [kubectl.failed(), plugin.failed()].map(|error| error.contains("forbidden"))
    };

    assert_eq!(errors(&config, "--as=").await, [true; 2]);
    config["users"][0]["user"]["as-groups"] = json!(["system:masters"]);
    assert_eq!(errors(&config, "--as=other").await, [false; 2]);
}

#[tokio::test]
async fn an_expired_oidc_token_is_refreshed_or_else_the_user_is_told() {
    let (ns, folder, authority) = (Namespace::new().await, scratch(), Authority::generate());
    fs::write(folder.join("roots.pem"), authority.pem()).unwrap();
    let fresh = token_of(&ns, "refreshed").await;
    // One document serves as the provider's metadata and as its answer to a refresh.
    let provider = serve(Some(authority.certify("127.0.0.1")), move |request| {
        let endpoint = format!(
            "https://{}/token",
            request.headers()["host"].to_str().unwrap()
        );
        (
            200,
            json!({"token_endpoint": endpoint, "access_token": "unused", "id_token": fresh}),
        )
    });
    let settings = json!({
        "idp-issuer-url": format!("https://{}", provider.await),
        "client-id": "kubectl",
        "id-token": format!("e30.{}.e30", BASE64_URL_SAFE_NO_PAD.encode(r#"{"exp":1}"#)),
        "refresh-token": "refresh",
    });
    let mut config = own_kubeconfig(&ns).await;
    config["users"][0]["user"] = json!({"auth-provider": {"name": "oidc", "config": settings}});

    for error in errors_of_both(&folder, &config).await {
        assert!(error.contains(":refreshed\" cannot get"), "{error}");
    }

    let settings = config["users"][0]["user"]["auth-provider"]["config"].as_object_mut();
    settings.unwrap().remove("refresh-token");
    let [_, error] = errors_of_both(&folder, &config).await;
    assert!(
        error.contains("ID token expired") && error.contains("renew the login"),
        "{error}"
    );
}

#[tokio::test]
async fn a_server_with_no_scheme_is_spoken_to_in_the_clear_and_is_sent_no_credentials() {
    let server = serve(None, refusal).await.to_string();
    let config = kubeconfig_with_a_token(json!({"server": server}));

    for error in errors_of_both(&scratch(), &config).await {
        assert!(error.contains("Forbidden"), "{error}");
    }
}

#[tokio::test]
async fn a_proxy_that_serves_its_ca_as_its_certificate_is_answered_with_what_to_do() {
    let (folder, authority) = (scratch(), Authority::generate());
    fs::write(folder.join("ca.pem"), authority.pem()).unwrap();
    let server = format!("https://{}", serve(Some(authority.itself()), refusal).await);
    let config =
        kubeconfig_with_a_token(json!({"server": server, "certificate-authority": "ca.pem"}));

    let [_, error] = errors_of_both(&folder, &config).await;

    assert!(
        error.contains("run `kubectl proxy`") && !error.contains("CaUsed"),
        "{error}"
    );
}

#[tokio::test]
async fn every_kubeconfig_gives_the_namespace_that_it_gives_kubectl_or_fails_for_both() {
    let (ns, folder) = (Namespace::new().await, scratch());
    let mut whole = own_kubeconfig(&ns).await;
    let context = |name: &str, namespace: Option<&str>| {
        let mut context = whole["contexts"][0]["context"].clone();
        context["namespace"] = namespace.into();
        json!({"name": name, "context": context})
    };
    whole["contexts"] = json!([
        context("a", Some("ns-a")),
        context("b", Some("ns-b")),
        context("c", None)
    ]);
    whole["current-context"] = "a".into();
    let only = |name: &str| {
        json!({"apiVersion": "v1", "kind": "Config", "current-context": name}).to_string()
    };
    for (name, text) in [
        ("whole", whole.to_string()),
        ("to-b", only("b")),
        ("to-c", only("c")),
        ("to-none", only("")),
        ("to-unknown", only("unknown")),
        ("empty", String::new()),
        ("broken", "clusters: [".into()),
    ] {
        fs::write(folder.join(name), text).unwrap();
    }

    for (kubeconfig, flag, namespace) in [
        ("whole", None, Some("ns-a")),
        ("whole:absent", None, Some("ns-a")),
        ("absent::whole", None, Some("ns-a")),
        ("empty:whole", None, Some("ns-a")),
        ("to-none:whole", None, Some("ns-a")),
        ("to-b:whole", None, Some("ns-b")),
        ("whole:to-b", None, Some("ns-a")),
        ("to-c:whole", None, Some("default")),
        ("to-none:whole", Some("--context=b"), Some("ns-b")),
        ("broken", Some("--kubeconfig=whole"), Some("ns-a")),
        ("whole", Some("-nelsewhere"), Some("elsewhere")),
        ("whole", Some("--kubeconfig=absent"), None),
        ("whole", Some("--context=unknown"), None),
        ("whole:broken", None, None),
        ("to-unknown:whole", None, None),
    ] {
        // An error for a user who may do nothing names the user and the namespace.
        let flags = Vec::from_iter(flag.into_iter().chain(["--as=nobody", "--as-group=none"]));
        for (program, args) in [
            (tool("kubectl"), ["get", "rsp/x"]),
            (operator_binary(), ["inspect", "rsp/x"]),
        ] {
            let said = run(&program, &folder, kubeconfig, &[&flags[..], &args].concat())
                .await
                .failed();
            let reached = said
                .split_once(r#"in the namespace ""#)
                .and_then(|(_, rest)| rest.split('"').next());
            assert_eq!(
                reached, namespace,
                "{program:?} with {kubeconfig} {flag:?}: {said}"
            );
            assert_eq!(said.contains(r#"User "nobody""#), namespace.is_some());
        }
    }
}

#[tokio::test]
async fn a_credential_helper_runs_once_and_a_missing_one_is_named() {
    let (ns, folder) = (Namespace::new().await, scratch());
    let (mut config, version) = (own_kubeconfig(&ns).await, "client.authentication.k8s.io/v1");
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": config["users"][0]["user"]["token"]}});
    let helper = folder.join("helper");
    let exec = json!({"apiVersion": version, "command": helper, "interactiveMode": "Never"});
    config["users"][0]["user"] = json!({"exec": exec});
    fs::write(folder.join("config"), config.to_string()).unwrap();
    let inspect = async || {
        run(&operator_binary(), &folder, "config", &["inspect", "x"])
            .await
            .failed()
    };

    assert!(inspect().await.contains(helper.to_str().unwrap()));

    fs::write(
        &helper,
        format!("#!/bin/sh\necho ran >>runs\necho '{credential}'\n"),
    )
    .unwrap();
    fs::set_permissions(&helper, PermissionsExt::from_mode(0o755)).unwrap();
    assert!(inspect().await.contains("there is no policy x"));
    assert_eq!(fs::read_to_string(folder.join("runs")).unwrap(), "ran\n");
}

#[tokio::test]
async fn kubectl_completes_the_plugins_commands_and_flags() {
    let folder = scratch();
    for name in ["kubectl-response_store", "kubectl_complete-response_store"] {
        symlink(operator_binary(), folder.join(name)).unwrap();
    }
    for (typed, offered) in [
        (&["ins"][..], "inspect\t"),
        (&["wh"], "why\t"),
        (&["free", "--dr"], "--dry-run\t"),
    ] {
        let mut kubectl = Command::new(tool("kubectl"));
        kubectl
            .env_clear()
            .env("PATH", &folder)
            .env("KUBECONFIG", folder.join("none"));
        kubectl.args(["__complete", "response-store"]).args(typed);
        let shown = Output::of(kubectl).await.succeeded();
        assert!(shown.starts_with(offered), "{shown}");
    }
}
