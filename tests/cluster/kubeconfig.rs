//! The plugin finds the cluster, the user and the namespace that kubectl finds.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use testkit::cluster::{Namespace, Output, operator_binary, scratch, tool};

/// Runs a command in `folder`, which is also its home.
async fn run(program: &Path, folder: &Path, kubeconfig: &str, args: &[&str]) -> Output {
    let mut command = Command::new(program);
    command
        .env_clear()
        .env("HOME", folder)
        .env("KUBECONFIG", kubeconfig);
    command.current_dir(folder).args(args);
    Output::of(command).await
}

async fn own_kubeconfig(ns: &Namespace) -> Value {
    let view = ns
        .kubectl(&["config", "view", "--raw", "--flatten", "-o=json"])
        .await;
    serde_json::from_str(&view).unwrap()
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
